"""Whether the API server is there, knows us, and has our time."""

from collector.doctor import clocks
from collector.doctor.findings import Findings, ok
from collector.doctor.subject import Subject


async def credentials(subject: Subject) -> Findings:
    connection = await subject.connection.own()
    who = f" as {connection.user}" if connection.user else ""
    yield ok(f"signed in{who} to Kubernetes {connection.version} at {connection.api.credentials.server}")
    if connection.clock:
        yield clocks.judge("the API server", connection.clock)

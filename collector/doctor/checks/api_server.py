"""Whether the API server is there, knows us, and has our time and our namespaces."""

from collector import wording
from collector.doctor import clocks, cluster
from collector.doctor.findings import Findings, Skipped, ok, warning
from collector.doctor.subject import Subject


async def credentials(subject: Subject) -> Findings:
    connection = await subject.connection.own()
    who = f" as {connection.user}" if connection.user else ""
    yield ok(f"signed in{who} to Kubernetes {connection.version} at {connection.api.credentials.server}")
    if connection.clock:
        yield clocks.judge("the API server", connection.clock)


async def namespaces(subject: Subject) -> Findings:
    """The watch of a misspelt one is healthy, and silent."""
    if not (names := sorted(set(subject.flags.access.namespaces))):
        raise Skipped("--namespace is not given")
    api = (await subject.connection()).api
    if absent := [name for name in names if not await cluster.has_namespace(api, name)]:
        yield warning(f"there is no namespace {wording.listing(absent)}", "check --namespace and --context")
    else:
        yield ok(f"found {wording.listing(names)}")

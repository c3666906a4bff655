"""The messages that `inquest alerts test` sends."""

from datetime import datetime

from msgspec.structs import replace

from collector.alerts.details import Details
from collector.alerts.messages import Message, MessageKind
from collector.incidents.model.bundle import Incident, PodRef, incident_id
from collector.incidents.model.causes import Cause, Certainty
from collector.state.workloads import Workload


def sample_messages(cluster: str, now: datetime) -> tuple[Message, Message]:
    """One message that opens an alert, and one that resolves the alert."""
    incident = Incident(
        id=incident_id(cluster, "inquest-test", now.isoformat()),
        revision=1,
        cluster=cluster,
        category=Cause.MEMORY_LIMIT.category,
        cause=Cause.MEMORY_LIMIT,
        certainty=Certainty.REPORTED,
        summary="This is a test of Inquest's alerts. Nothing has failed.",
        reasoning=["Someone ran `inquest alerts test`."],
        next_steps=["None."],
        namespace="inquest-test",
        pod=PodRef("inquest-test", "sample", None),
        workload=Workload("Pod", "sample"),
        node=None,
        container=None,
        labels={},
        first_seen=now,
        last_seen=now,
        resolved_at=None,
        occurrences=1,
    )
    opened = Message(
        id=f"{incident.id}-1-opened",
        key=incident.id,
        kind=MessageKind.OPENED,
        severity="info",
        at=now,
        since=now,
        incident=incident,
        details=Details(is_oom=True, memory_limit=2**28, peak_memory=2**28, log_lines=("This is a sample log line.",)),
    )
    resolved = replace(incident, revision=2, resolved_at=now)
    return opened, replace(opened, id=f"{incident.id}-2-resolved", kind=MessageKind.RESOLVED, incident=resolved)

"""A job's waits in a queue or as a gang, and its preemptions by Kueue. Each is one incident, which can reopen."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from collector.incidents.evidence.jobs import GRACE, JobEvidence, QueueStatus, Wait
from collector.incidents.evidence.record import FailureRecord
from collector.incidents.model.bundle import PodRef, TimelineEntry
from collector.incidents.model.finding import Finding
from collector.incidents.rules.queue_preemption import explain_preemption
from collector.incidents.rules.queued import explain_wait
from collector.state.jobs import Preemption
from collector.util import humanize

FAILURE_KEY, PREEMPTION_KEY = "queue", "queue_preemption"
# A preempted job gives its quota back, and waits again, when its pods have stopped.
_LONGEST_SHUTDOWN = timedelta(minutes=15)


def findings(record: FailureRecord) -> Iterator[Finding]:
    if evidence := record.job:
        yield from _wait(record, evidence)
        yield from _preemption(record, evidence)


def _wait(record: FailureRecord, evidence: JobEvidence) -> Iterator[Finding]:
    waits = _counted(record, evidence)
    if not waits or evidence.status is None:
        return
    last = waits[-1]
    verdict, explanation = explain_wait(record, evidence, _main_status(evidence, evidence.status, last), waits)
    yield Finding(
        failure_key=FAILURE_KEY,
        verdict=verdict,
        explanation=explanation,
        first_seen=waits[0].start,
        last_seen=last.start,
        resolved_at=last.end,
        occurrences=len(waits),
        timeline=list(_timeline(evidence, waits)),
    )


def _counted(record: FailureRecord, evidence: JobEvidence) -> list[Wait]:
    # Without a rejection, a coscheduling gang's past wait is only the time that its pods took to be created.
    keeps_ended = evidence.latest.system != "coscheduling" or evidence.member or FAILURE_KEY in record.published
    return [
        wait
        for wait in evidence.waits
        if (
            keeps_ended and wait.end - wait.start >= GRACE
            if wait.end
            else evidence.is_from_file or record.has_reached(wait.start + GRACE)
        )
    ]


def _main_status(evidence: JobEvidence, latest: QueueStatus, wait: Wait) -> QueueStatus:
    """For a wait that has ended: what was in its way in the queue, unless a later reason held the job longer."""
    earlier = evidence.obstacle
    if wait.end is None or earlier is None or earlier.at < wait.start:
        return latest
    is_main = earlier.queue.reason == latest.queue.reason or earlier.at - wait.start >= wait.end - earlier.at
    return earlier if is_main else latest


def _preemption(record: FailureRecord, evidence: JobEvidence) -> Iterator[Finding]:
    if not evidence.preemptions:
        return
    last = evidence.preemptions[-1]
    ended_at = _back_at(evidence, last)
    verdict, explanation = explain_preemption(record, evidence)
    yield Finding(
        failure_key=PREEMPTION_KEY,
        verdict=verdict,
        explanation=explanation,
        first_seen=evidence.preemptions[0].at,
        last_seen=last.at,
        resolved_at=ended_at and max(ended_at, last.at),
        occurrences=len(evidence.preemptions),
        timeline=list(_timeline(evidence, [])),
    )


def _back_at(evidence: JobEvidence, preemption: Preemption) -> datetime | None:
    """When the preempted job was admitted again, or else ended."""
    job = evidence.latest
    if wait := next((wait for wait in evidence.waits if wait.end is None or wait.end > preemption.at), None):
        return wait.end
    is_admitted_again = job.phase == "admitted" and preemption.stopped_at and job.preemption is None
    return job.gone_at or (job.since or job.at if job.phase == "finished" or is_admitted_again else None)


def _timeline(evidence: JobEvidence, waits: list[Wait]) -> Iterator[TimelineEntry]:
    job = evidence.latest
    yield TimelineEntry(job.created_at, "queue", f"The {job.kind} was created")
    for preemption in evidence.preemptions:
        yield TimelineEntry(preemption.at, "queue", humanize.one_line(preemption.message, 600))
    for wait in waits:
        if wait.start != job.created_at:
            yield TimelineEntry(wait.start, "queue", "Began to wait")
        if wait.end:
            yield TimelineEntry(wait.end, "queue", f"Stopped waiting after {humanize.duration(wait.end - wait.start)}")


def pod_of(record: FailureRecord, failure_key: str) -> PodRef | None:
    """A wait has a pod only if a scheduler rejected it. A preemption has one if the job is that one pod."""
    if (evidence := record.job) is None:
        return record.ref
    job = evidence.latest
    if failure_key == FAILURE_KEY:
        return evidence.member.pod if evidence.member else None
    is_one_pod = job.owner is not None and job.owner.kind == "Pod" and job.members == 1
    return PodRef(job.namespace, job.owner.name, job.owner.uid or None) if job.owner and is_one_pod else None


def follows_preemption(record: FailureRecord, finding: Finding) -> bool:
    preemptions = record.job.preemptions if record.job and finding.failure_key == FAILURE_KEY else ()
    return any(seen.at <= finding.last_seen <= (seen.stopped_at or seen.at) + _LONGEST_SHUTDOWN for seen in preemptions)

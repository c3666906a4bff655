"""An incident's impact: its workload's replicas, what was not watched meanwhile, and the work that a job lost."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from collector.incidents.detectors import crashes, creation, queue, removal
from collector.incidents.evidence.jobs import JobEvidence
from collector.incidents.evidence.record import FailureRecord
from collector.incidents.model.causes import Cause
from collector.incidents.model.finding import Finding
from collector.incidents.model.impact import Impact, LostWork, Unknown
from collector.kube.meta import latest
from collector.kube.records import PodRecord
from collector.state.replicas.history import Outcome

_NEVER_RAN = (Cause.PRESSURE_ADMISSION, Cause.KUBELET_ADMISSION)
_MAX_PERIODS = 20


def impact_of(record: FailureRecord, finding: Finding) -> Impact | None:
    """None for an incident of a node, which has no workload."""
    if record.about.kind == "Node":
        return None
    if record.job:
        return _of_queued_job(record, record.job, finding)
    lost_work = _lost_work(record, record.pod, finding) if record.pod else None
    if (measured := record.impacts.get(finding.failure_key)) is None:
        return Impact(unknown=_why_unknown(record, finding), lost_work=lost_work)
    impact = measured.impact
    unwatched = [*impact.unwatched, *_gaps(record, "pods", impact.since or finding.first_seen, impact.until)]
    return replace(impact, unwatched=unwatched, lost_work=lost_work)


def _why_unknown(record: FailureRecord, finding: Finding) -> Unknown:
    if finding.failure_key == creation.FAILURE_KEY:
        return "desired_not_known"
    return "not_watched" if record.pod else "pod_not_seen"


def _gaps(
    record: FailureRecord, source: str, since: datetime, until: datetime | None
) -> list[tuple[datetime, datetime | None]]:
    return [(gap.start, gap.end) for gap in record.gaps if gap.source == source and gap.overlaps(since, until)]


def _lost_work(record: FailureRecord, pod: PodRecord, finding: Finding) -> LostWork | None:
    ends, failed_at = record.links.job_ends, finding.last_seen + record.clock.to_cluster_time
    own_end = next((end for end in ends if (end.key, end.failure_key) == (record.key, finding.failure_key)), None)
    if not (own_end or pod.spec.restart_policy in ("Never", "OnFailure")):
        return None
    # The failure that ended the gang's run counts the work of all its pods.
    if not own_end and any(end.stopped(pod.created_at or failed_at, failed_at) for end in ends):
        return None
    if not (runs := [_seconds(end - start) for start, end in _stopped_runs(record, pod, finding) if start < end]):
        return None
    others = own_end.others if own_end else 0
    return LostWork(seconds=sum(runs), pods=1 + others, pod_seconds=sum(runs) + others * runs[-1])


def _stopped_runs(record: FailureRecord, pod: PodRecord, finding: Finding) -> list[tuple[datetime, datetime]]:
    if finding.failure_key == removal.FAILURE_KEY:
        restarts = (kill.at for history in record.kills.values() for kill in history.kept if kill.restarted)
        started_at = latest((pod.ready_at or pod.bound_at, *restarts))
        return [(started_at, finding.first_seen)] if started_at and finding.verdict.cause not in _NEVER_RAN else []
    container = finding.container or ""
    is_crash = finding.failure_key == crashes.failure_key(container)
    history = record.crashes[container].runs if is_crash else record.kills.get(container)
    runs = history.kept if history else []
    return [(run.started_at, run.at) for run in runs if run.started_at and run.at <= finding.last_seen]


def _of_queued_job(record: FailureRecord, evidence: JobEvidence, finding: Finding) -> Impact:
    """A job runs none of its pods while it waits."""
    job, since, until = evidence.latest, finding.first_seen, finding.resolved_at
    periods = [(wait.start, wait.end) for wait in evidence.waits if wait.end is None or wait.end > since]
    periods = [(start, end) for start, end in periods if until is None or start < until]
    outcome = None
    if until and job.gone_at and until >= job.gone_at:
        outcome = Outcome.DELETED
    elif until:
        has_finished = job.phase == "finished" and until >= (job.since or job.at)
        outcome = Outcome.NOT_REPLACED if has_finished else Outcome.ADMITTED
    return Impact(
        since=since,
        until=until,
        outcome=outcome and outcome.value,
        fewest_ready=0,
        desired=job.members,
        desired_source="queue",
        seconds_with_none_ready=sum(_seconds(end - start) for start, end in periods if end),
        periods_with_none_ready=periods[-_MAX_PERIODS:],
        unwatched=_gaps(record, job.resource, since, until),
        lost_work=_lost_by_preemptions(evidence) if finding.failure_key == queue.PREEMPTION_KEY else None,
    )


def _lost_by_preemptions(evidence: JobEvidence) -> LostWork | None:
    admissions = {seen.since for seen in evidence.sightings if seen.is_dated and not seen.is_waiting}
    runs = {
        admitted_at: _seconds(preemption.at - admitted_at)
        for preemption in reversed(evidence.preemptions)
        if (admitted_at := latest(at for at in admissions if at < preemption.at))
    }
    seconds, pods = sum(runs.values()), evidence.latest.members
    return LostWork(seconds=seconds, pods=pods, pod_seconds=seconds * pods) if seconds else None


def _seconds(span: timedelta) -> int:
    return round(span.total_seconds())

"""Sets a workload's versions side by side, and says whether the latest change stopped its failures."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime

from collector.incidents.model.bundle import Incident
from collector.incidents.model.causes import Cause
from collector.usage.envelopes.envelope import VersionEnvelope, envelope_of
from collector.usage.envelopes.record import UsageRecord, WorkloadKey
from collector.usage.envelopes.template import Template, comparable, differences
from collector.usage.envelopes.versions import VersionHistory, without_injected
from collector.usage.fixes import timeline
from collector.usage.fixes.failures import Kind, failures_of
from collector.usage.fixes.judging import Judge
from collector.usage.fixes.model import FailureRate, FixCheck, FixQuestion, VersionPeriod
from collector.usage.fixes.timeline import NEVER, Period, VersionPods, WatchedTime
from collector.util import periods

_MAX_PERIODS = 6


def check_fix(
    cluster: str,
    key: WorkloadKey,
    question: FixQuestion,
    *,
    history: VersionHistory,
    usage: UsageRecord,
    incidents: Iterable[Incident],
    unwatched: Iterable[periods.Period],
) -> FixCheck:
    watched = WatchedTime(_second(question.now), periods.merge((_second(a), _second(b)) for a, b in unwatched))
    versions = [VersionPods(version, watched) for version in history.versions]
    failures = [failure for incident in incidents for failure in failures_of(incident, watched.until)]
    divided = timeline.divide(versions, failures, _second(question.changed_at) if question.changed_at else None)
    timeline.assign(failures, divided)
    judgement = Judge(divided, watched, int(question.min_time.total_seconds()), key.kind == "Job").judgement()
    envelopes = {version.id: version for version in envelope_of(cluster, key, usage).versions} if usage.versions else {}
    rows = [_row(divided, index, watched, usage, envelopes) for index in range(len(divided))]
    return FixCheck(cluster=cluster, **key._asdict(), **judgement._asdict(), periods=rows[::-1][:_MAX_PERIODS])


def _row(
    divided: Sequence[Period],
    index: int,
    watched: WatchedTime,
    usage: UsageRecord,
    envelopes: Mapping[str, VersionEnvelope],
) -> VersionPeriod:
    period, earlier = divided[index], divided[:index]
    stored, pod_seconds = period.version.stored, period.version.pod_seconds(period.start, period.counts_until, watched)
    same = (known.id for known in usage.versions if not _changes(without_injected(known.template), stored.template))
    envelope = envelopes.get(next(same, ""))

    def rate(kind: Kind) -> FailureRate:
        failures = [failure for failure in period.failures if failure.kind == kind]
        seen = sum(failure.number for failure in failures if watched.saw(failure))
        per_hour = round(seen * 3600 / pod_seconds, 4) if pod_seconds else None
        return FailureRate(sum(failure.number for failure in failures), per_hour)

    last_failure = max((failure.end for failure in period.failures), default=None)
    # Usage is kept by version, so after a kill in another of its periods the peak says nothing of this one.
    has_peak = not any(other.version is period.version and _hit_limit(other) for other in divided)
    changes = _changes(earlier[-1].version.stored.template, stored.template) if earlier else None
    return VersionPeriod(
        version=period.hash or next(reversed(stored.owners), None),
        envelope_version=envelope.id if envelope else None,
        since=_time(period.start),
        until=None if period.end == NEVER else _time(period.end),
        changes=[period.change] if period.change else changes,
        is_rollback=any(other.version is period.version for other in earlier[:-1])
        and earlier[-1].version is not period.version,
        pod_seconds=round(pod_seconds),
        kills=rate("kill"),
        evictions=rate("eviction"),
        waits=rate("wait"),
        last_failure_at=None if last_failure is None else _time(last_failure),
        memory_headroom=0 if _hit_limit(period) else _headroom(envelope) if envelope and has_peak else None,
    )


def _hit_limit(period: Period) -> bool:
    return any(failure.incident.cause is Cause.MEMORY_LIMIT for failure in period.failures)


def _changes(old: Template, new: Template) -> list[str]:
    return differences(comparable(old, new), new)


def _headroom(version: VersionEnvelope) -> float | None:
    memories = (container.resources["memory"] for container in version.containers)
    shares = [1 - memory.peak / memory.limit for memory in memories if memory.limit and memory.peak is not None]
    return round(max(0, min(shares)), 4) if shares else None


def _second(at: datetime) -> int:
    return int(at.timestamp())


def _time(second: int) -> datetime:
    return datetime.fromtimestamp(second, UTC)

"""Copies the workload's replicas into a record, and keeps a kill or a removal open until the workload is back."""

import dataclasses

from collector.incidents.detectors import creation, removal
from collector.incidents.enrich import replica_figures
from collector.incidents.enrich.pod import owner_of
from collector.incidents.evidence.impact import MeasuredImpact
from collector.incidents.evidence.record import FailureRecord
from collector.incidents.model.finding import BEFORE, QUIET_PERIOD, Finding
from collector.kube.meta import earliest
from collector.state.cluster_state import ClusterState
from collector.state.replicas.group import ONLY_REFRESH, ReplicaGroup
from collector.state.replicas.history import Outcome, ReplicaHistory
from collector.state.replicas.keys import ReplicaKey, key_of_controller
from collector.state.replicas.tracker import second

# A large workload often lacks a few replicas. Up to one in this many may stay missing, if they were missing before.
_TOLERATED_ONE_IN = 10

_End = tuple[int, Outcome | None]


def follow_replicas(record: FailureRecord, findings: list[Finding], state: ClusterState) -> list[Finding]:
    """Updates `record.impacts`. Returns the findings, each resolved only if its workload is back."""
    if state.now is None or (key := _key_of(record, state)) is None:
        return findings
    state.replicas.stop_waiting(key, record.key)
    is_removed = any(finding.failure_key == removal.FAILURE_KEY for finding in findings)
    for finding in findings:
        known = record.impacts.get(finding.failure_key)
        is_settled = known and known.is_final and known.failed_at == finding.last_seen and finding.resolved_at
        if not (is_settled and state.is_live) and (group := state.replicas.follow(key, second(state.now))):
            is_deleted_by_choice = key.kind == "Pod" and not is_removed
            _Measurement(record, finding, state, group, second(state.now), is_deleted_by_choice).update()
    return [_until_back(finding, record.impacts.get(finding.failure_key)) for finding in findings]


def _key_of(record: FailureRecord, state: ClusterState) -> ReplicaKey | None:
    if record.pod:
        return None if record.pod.dumped else state.replicas.key_of(record.pod)
    owner = None if record.job else owner_of(record)
    return key_of_controller(record.about.namespace, owner, {}) if owner else None


def _until_back(finding: Finding, measured: MeasuredImpact | None) -> Finding:
    """A wait is not held open. It ends with the pod's binding, and the next pod's wait has its own incident."""
    if measured is None or finding.verdict.cause.is_wait or finding.resolved_at is None:
        return finding
    back_at = measured.impact.until
    return dataclasses.replace(finding, resolved_at=back_at and max(back_at, finding.resolved_at), expires_at=None)


@dataclasses.dataclass
class _Measurement:
    record: FailureRecord
    finding: Finding
    state: ClusterState
    group: ReplicaGroup
    now: int
    is_deleted_by_choice: bool  # If the pod is deleted at all: a bare pod, which nothing evicted.

    def update(self) -> None:
        record, finding, group = self.record, self.finding, self.group
        known = record.impacts.get(finding.failure_key)
        earlier = known if known and second(known.impact.points[0][0]) < group.since else None
        self._tell_group(known)
        history, start, tolerance = group.history(self.now), self._start(), ONLY_REFRESH
        if self._is_measurable(history, has_earlier=earlier is not None):
            usual = earlier.tolerance if earlier else _usually_missing(history, start)
            end = self._end(history, usual, known)
            if earlier and end and earlier.impact.until and end[0] <= second(earlier.impact.until):
                impact = earlier.impact
            else:
                until, outcome = end or (None, None)
                impact = replica_figures.measure(history, start, until, outcome, earlier.impact if earlier else None)
            is_final = end is not None and finding.resolved_at is not None
            record.impacts[finding.failure_key] = MeasuredImpact(impact, finding.last_seen, usual, is_final)
            if end and self.state.is_live:
                return
            if end is None and not finding.verdict.cause.is_wait and self._failed_by() is not None:
                tolerance = usual
        else:
            record.impacts.pop(finding.failure_key, None)
            if self.state.is_live:
                return
        group.wait(record.key, tolerance)

    def _tell_group(self, known: MeasuredImpact | None) -> None:
        """After a restart, or if its pods are refused, the pods of a workload do not show how many it wants."""
        group, finding = self.group, self.finding
        before = group.at_least, group.refused_until
        if known and known.impact.until is None:
            at, _, desired = known.impact.points[-1]
            if second(at) < group.since or (self.state.is_live and second(at) == group.since):
                group.at_least = max(group.at_least, desired)
        if finding.failure_key == creation.FAILURE_KEY:
            group.refused_until = second(finding.resolved_at or finding.last_seen + QUIET_PERIOD)
        if before != (group.at_least, group.refused_until):
            group.touch()

    def _is_measurable(self, history: ReplicaHistory, *, has_earlier: bool) -> bool:
        if has_earlier:
            return True
        if (pod := self.record.pod) is None and not history.is_desired_known:
            return False
        over_at = earliest((self.finding.resolved_at, self.state.replicas.stopped_at(pod) if pod else None))
        return over_at is None or second(over_at) >= history.times[0]

    def _start(self) -> int:
        """The pods of a lost node cease to be ready some minutes before they are evicted."""
        first_seen, pod, replicas = self.finding.first_seen, self.record.pod, self.state.replicas
        if pod and self.finding.failure_key == removal.FAILURE_KEY:
            for _, end in list(replicas.readiness.periods(pod, replicas.stopped_at(pod)))[-1:]:
                if end and first_seen - BEFORE <= end < first_seen:
                    return second(end)
        return second(first_seen)

    def _failed_by(self) -> int | None:
        """When the counts show the failure. None while a removed pod still counts as a replica."""
        finding, pod = self.finding, self.record.pod
        if finding.failure_key != removal.FAILURE_KEY:
            return second(finding.last_seen)
        stopped_at = (pod and self.state.replicas.stopped_at(pod)) or self.record.gone_at or finding.resolved_at
        return second(max(stopped_at, finding.last_seen)) if stopped_at else None

    def _end(self, history: ReplicaHistory, tolerance: int, known: MeasuredImpact | None) -> _End | None:
        finding, since = self.finding, history.times[0]
        over_at = second(finding.resolved_at) if finding.resolved_at else None
        if finding.verdict.cause.is_wait:
            return None if over_at is None else (over_at, None)
        if (failed_by := self._failed_by()) is None:
            return None
        end: _End | None = history.back_after(failed_by, tolerance)
        if known and known.impact.until and known.failed_at == finding.last_seen and failed_by < since:
            end = second(known.impact.until), Outcome(known.impact.outcome or Outcome.BACK)
        deleted_at = earliest((self.record.pod.deleting_since if self.record.pod else None, self.record.gone_at))
        if self.is_deleted_by_choice and deleted_at:
            return end if end and end[0] < second(deleted_at) else (second(deleted_at), Outcome.DELETED)
        # The workload came back, but may be down again by the time that the failure itself is over.
        if end and end[1] is not Outcome.DELETED and over_at is not None and over_at > end[0] and over_at >= since:
            later = history.back_after(over_at, tolerance)
            return end if later and later[0] == over_at else later
        return end


def _usually_missing(history: ReplicaHistory, start: int) -> int:
    first, last = history.index_at(start - int(BEFORE.total_seconds())), history.index_at(start - 1)
    return min(*history.missing[first : last + 1], history.desired[last] // _TOLERATED_ONE_IN)

"""Finds the failure that ended a job whose pods run together. Nearness in time is not enough.

The pods must belong to one gang, the failure must be the first, every other running pod must then stop, at least one of
them for no cause of its own, and the controller must not have replaced the failed pod alone.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from functools import cache
from typing import NamedTuple

import msgspec

from collector.kube.kinds import Kinds
from collector.kube.meta import earliest, latest
from collector.kube.records import PodRecord
from collector.util.set_index import SetIndex

# A controller deletes the other pods at once. A worker that lost a peer waits for NCCL's timeout of 10 minutes.
_CONTROLLER_ACTS, _PEERS_TIME_OUT = timedelta(seconds=60), timedelta(minutes=11)
# A restart waits until the old pods are gone, and a LeaderWorkerSet makes its workers after their leader.
_RESTARTED_WITHIN, _CLOCK_SLACK = timedelta(minutes=3), timedelta(seconds=2)
_INDEXED_JOB_LABEL = "batch.kubernetes.io/job-completion-index"


class GangKey(NamedTuple):
    namespace: str
    kind: str
    name: str
    instance: tuple[str, ...]  # Tells the groups of a LeaderWorkerSet apart, and a job from an earlier one of its name.
    has_peers: bool  # Whether the pods talk to each other. Those of a plain Job may not.


class WorkerFailure(NamedTuple):
    failure_key: str
    at: datetime
    has_own_cause: bool  # Lack of memory, or a removal. No other worker's failure brings these about.


class JobEnd(msgspec.Struct, frozen=True):
    key: str  # Of the record with the failure that ended the job.
    failure_key: str
    pod: str
    job: str
    at: datetime
    others: int  # The other pods that were running.
    stopped_at: datetime  # When the last of those stopped, or was told to.
    gone_at: datetime

    def stopped(self, created_at: datetime, killed_at: datetime) -> bool:
        return created_at <= self.at and self.at - _CLOCK_SLACK <= killed_at <= self.gone_at + _CLOCK_SLACK

    def restarted(self, created_at: datetime) -> bool:
        return self.at <= created_at <= self.gone_at + _RESTARTED_WITHIN


class Gangs:
    def __init__(self, pods: Mapping[str, PodRecord], kinds: Kinds) -> None:
        self._pods, self._kinds = pods, kinds
        self._members: SetIndex[GangKey] = SetIndex()
        self._gang_of: dict[str, GangKey] = {}
        self._failures: dict[GangKey, dict[str, WorkerFailure]] = {}
        self._ends: dict[GangKey, list[JobEnd]] = {}  # A cache.

    def of(self, pod_key: str) -> GangKey | None:
        return self._gang_of.get(pod_key)

    def pods_of(self, gang: GangKey) -> list[PodRecord]:
        return [self._pods[key] for key in self._members[gang]]

    def add_pod(self, pod: PodRecord) -> GangKey | None:
        """Call this when the pod starts or stops. Returns the gang if a failure of its pods must be judged again."""
        if (gang := self._gang_of.get(pod.key) or self.key_of(pod)) is None:
            return None
        self._gang_of[pod.key] = gang
        self._members.add(gang, pod.key)
        self._ends.pop(gang, None)
        return gang if gang in self._failures else None

    def put_failure(self, pod_key: str, failure: WorkerFailure | None) -> GangKey | None:
        """Returns the gang if the failure is news."""
        if (gang := self.of(pod_key)) is None or self.failure(pod_key) == failure:
            return None
        if failure:
            self._failures.setdefault(gang, {})[pod_key] = failure
        else:
            del self._failures[gang][pod_key]
            if not self._failures[gang]:
                del self._failures[gang]
        self._ends.pop(gang, None)
        return gang

    def failure(self, pod_key: str) -> WorkerFailure | None:
        return self._failures.get(gang, {}).get(pod_key) if (gang := self.of(pod_key)) else None

    def ends(self, gang: GangKey) -> list[JobEnd]:
        if gang not in self._failures:
            return []
        if gang not in self._ends:
            self._ends[gang] = list(self._find_ends(gang))
        return self._ends[gang]

    def can_judge(self, gang: GangKey, end: JobEnd) -> bool:
        """False once the pods are forgotten, or after a restart of Inquest. The stored link then stands."""
        failure = self.failure(end.key)
        pods = (self._pods[key] for key in self._members[gang] if key != end.key)
        older = sum(bool(pod.node and pod.created_at and pod.created_at <= end.at) for pod in pods)
        return failure is not None and failure.at <= end.gone_at and older >= end.others

    def forget(self) -> None:
        for key in [key for key in self._gang_of if key not in self._pods]:
            self.put_failure(key, None)
            gang = self._gang_of.pop(key)
            self._members.discard(gang, key)
            self._ends.pop(gang, None)

    def key_of(self, pod: PodRecord) -> GangKey | None:
        if (owner := pod.owner) is None:
            return None
        if member := self._kinds.member(owner, pod.labels):
            row = member.kind
            uid = "" if row.child_kinds else owner.uid
            instance = (uid, *(pod.labels.get(label, "") for label in row.gang_labels))
            return GangKey(pod.namespace, row.kind, member.name, instance, True)
        if owner.kind == "Job" and _INDEXED_JOB_LABEL in pod.labels:
            return GangKey(pod.namespace, owner.kind, owner.name, (owner.uid,), False)
        return None

    def _find_ends(self, gang: GangKey) -> Iterator[JobEnd]:
        pods, failures, end = [self._pods[key] for key in self._members[gang]], self._failures[gang], None
        for at, key in sorted((failure.at, key) for key, failure in failures.items() if failure.has_own_cause):
            is_part_of_end = end and end.stopped(self._pods[key].created_at or at, at)
            if not is_part_of_end and (found := _end_by(self._pods[key], gang, pods, failures)):
                yield (end := found)


def _end_by(
    failed: PodRecord, gang: GangKey, pods: list[PodRecord], failures: Mapping[str, WorkerFailure]
) -> JobEnd | None:
    at, stops = failures[failed.key].at, list[tuple[datetime, str]]()
    # Most failures are ruled out by the first pod that goes on, so nothing reads all the pods before that.
    births = cache(lambda: sorted(pod.created_at for pod in pods if pod.created_at and pod.key != failed.key))

    def has_new_pod(since: datetime, until: datetime) -> bool:
        return bisect_left(births(), since) < bisect_left(births(), until)

    others = (pod for pod in pods if pod.key != failed.key and pod.node and pod.created_at and pod.created_at < at)
    for pod in others:
        own = failures.get(pod.key)
        has_own_cause = own is not None and own.has_own_cause and own.at >= at - _CONTROLLER_ACTS
        if own and has_own_cause and (own.at, pod.key) < (at, failed.key):
            return None
        killed_at = own.at if own and own.at >= at - _CLOCK_SLACK else None
        if (stop := earliest((pod.deleting_since, pod.ended_at, pod.gone_at, killed_at))) is None:
            return None
        has_succeeded = pod.phase == "Succeeded" and stop != pod.deleting_since
        if stop >= at - _CLOCK_SLACK:
            if has_succeeded:
                return None
            stops.append((stop, pod.key))
        elif not has_succeeded and stop >= at - _PEERS_TIME_OUT and not has_new_pod(stop, at):
            return None  # That pod stopped first, and was not replaced.
    results = [stop for stop, key in stops if not (key in failures and failures[key].has_own_cause)]
    if not results or has_new_pod(at, min(results) - _CLOCK_SLACK):
        return None
    # A controller may act only when the failed pod has stopped, which takes up to its grace period.
    last = min(latest((at, failed.ended_at)) or at, at + failed.spec.grace_period)
    by_key = {pod.key: pod for pod in pods}
    for stop, key in sorted(stops):
        is_deletion = stop in (by_key[key].deleting_since, by_key[key].gone_at)
        has_own_cause = key in failures and failures[key].has_own_cause
        if is_deletion or has_own_cause:
            if stop > last + _CONTROLLER_ACTS:
                return None
        elif not gang.has_peers or stop > at + _PEERS_TIME_OUT:
            return None
        last = last if has_own_cause else max(last, stop)
    stopped_at = max(at, *(stop for stop, _ in stops))
    ends = (by_key[key].gone_at or by_key[key].ended_at for _, key in stops)
    gone_at = min(latest((stopped_at, *ends)) or stopped_at, stopped_at + _PEERS_TIME_OUT)
    job = f"{gang.kind}/{gang.name}"
    return JobEnd(
        failed.key, failures[failed.key].failure_key, failed.qualified_name, job, at, len(stops), stopped_at, gone_at
    )

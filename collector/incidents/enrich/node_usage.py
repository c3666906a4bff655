"""Records what each pod on the node was using when the node ran short."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice

import msgspec

from collector.incidents import detectors
from collector.incidents.enrich.disruption_index import DisruptionIndex
from collector.incidents.enrich.node_pods import left_at
from collector.incidents.evidence.record import FailureRecord
from collector.kube import requests
from collector.kube.records import PodRecord
from collector.signals import names
from collector.signals.node_usage import (
    GROWTH_WINDOW,
    VOLUME_STATS_DELAY,
    NodeUsageSnapshot,
    PodUsage,
    UsageBreakdown,
    UsageMetric,
    key_points,
    latest_point,
)
from collector.signals.recent import NodeAndPodSeries
from collector.signals.sample import Point
from collector.signals.series import SeriesSet, points_in_holes
from collector.state import template_history
from collector.state.cluster_state import ClusterState

_CRITICAL_PRIORITY = 2_000_000_000
# The kubelet's maxPods is far lower.
_MAX_PODS = 1000
# The kubelet's default maxPods. A pod without a sample adds only its name.
_MAX_UNSAMPLED = 110


def copy_node_usage(
    record: FailureRecord, failures: detectors.Failures, state: ClusterState, disruptions: DisruptionIndex
) -> None:
    record.node_usage = {
        failure_key: snapshot
        for failure_key, measure, at in failures.shortages
        if (
            snapshot := _SnapshotBuilder(record, state, disruptions, measure, at).snapshot(
                record.node_usage.get(failure_key)
            )
        )
    }


def follow_node(record: FailureRecord, disruptions: DisruptionIndex, *, is_recent: bool) -> None:
    """While the record's samples are in memory, news of another pod on the node can change its snapshots."""
    second = max((snapshot.at for snapshot in record.node_usage.values() if is_recent), default=None)
    at = (
        None if second is None else datetime.fromtimestamp(second, UTC) + max(record.clock.to_cluster_time, timedelta())
    )
    disruptions.node_pods.snapshots.put(record.key, record.node, at)


def with_spec(pod_usage: PodUsage, pod: PodRecord, measure: UsageMetric, kubelet_minor: int | None) -> PodUsage:
    """Adds what the kubelet ranks the pod by."""
    resource = measure.requested_as
    return msgspec.structs.replace(
        pod_usage,
        request=requests.for_eviction(pod.spec, resource, kubelet_minor=kubelet_minor) if resource else None,
        limit=pod.spec.total_limit(resource) if resource else None,
        priority=pod.spec.priority,
        exempt=pod.is_static or pod.spec.priority >= _CRITICAL_PRIORITY,
    )


class _SnapshotBuilder:
    def __init__(
        self,
        record: FailureRecord,
        state: ClusterState,
        disruptions: DisruptionIndex,
        measure: UsageMetric,
        at: datetime,
    ) -> None:
        self._record, self._state, self._disruptions, self._measure = record, state, disruptions, measure
        self._time, self._at = at, int(at.timestamp())
        self._windows = [(self._at - GROWTH_WINDOW, self._at + VOLUME_STATS_DELAY)]
        self._offset = record.clock.to_cluster_time
        node = record.node_history.node_at(at)
        self._kubelet_minor = node.kubelet_minor if node else None
        self._sampled = self._by_pod(state.series.for_node(record.node, self._windows, record.clock.shift))
        self._backfilled = self._by_pod(state.backfill.for_node(record.node, self._windows))

    def snapshot(self, stored: NodeUsageSnapshot | None) -> NodeUsageSnapshot | None:
        known = {usage.key: usage for usage in stored.pods} if stored and stored.measure is self._measure else {}
        if not (known or self._sampled or self._backfilled):
            return None
        same_moment, own_key = stored is not None and stored.at == self._at, self._record.key
        keys = {*known, *self._sampled, *self._backfilled, *([own_key] if self._pod(own_key) else [])}
        keys.update(list(islice((key for key in self._running() if key not in keys), _MAX_UNSAMPLED + 1)))
        pods = [self._pod_usage(key, known.get(key), keep_parts=same_moment) for key in sorted(keys)]
        pods = [usage for usage in pods if self._was_there(usage)]
        if not any(usage.last(self._at) for usage in pods):
            return None
        kept = self._within_bounds(pods)
        return NodeUsageSnapshot(self._measure, self._at, kept, is_cut=len(kept) < len(pods))

    def _within_bounds(self, pods: list[PodUsage]) -> list[PodUsage]:
        """Keeps the failed pod, and the pods that used the most."""
        others = [usage for usage in pods if usage.key != self._record.key]
        dropped = [usage for usage in others if not usage.points][_MAX_UNSAMPLED:]
        if len(others) > _MAX_PODS:
            sampled = (usage for usage in others if usage.points)
            dropped += sorted(sampled, key=lambda usage: -(usage.usage(self._at) or 0))[_MAX_PODS:]
        keys = {usage.key for usage in dropped}
        return [usage for usage in pods if usage.key not in keys]

    def _running(self) -> Iterator[str]:
        for key in self._disruptions.node_pods.running(self._record.node or "", self._time, self._offset):
            if pod := self._pod(key):
                left = left_at(pod, self._disruptions.get(key), self._offset)
                if left is None or int(left.timestamp()) > self._at:
                    yield key

    def _pod(self, key: str) -> PodRecord | None:
        """None unless the pod is on the node, and existed at the time."""
        pod = self._state.pods.get(key)
        if pod is None or pod.node != self._record.node:
            return None
        is_later = pod.created_at and pod.created_at - self._offset > self._time and key != self._record.key
        return None if is_later else pod

    def _by_pod(self, recent: NodeAndPodSeries) -> dict[str, list[SeriesSet]]:
        sets = defaultdict(list)
        for key, series in sorted(recent.pods.items()):
            sets[self._key_for(key)].append(series)
        return sets

    def _key_for(self, name: str) -> str:
        """Static pods, and all pods in Prometheus, are identified by name and not by UID."""
        if name == self._record.qualified_name:
            return self._record.key
        if not (uids := self._state.same_name_pods(name)):
            return name
        pods = filter(None, map(self._pod, (name, *uids)))
        return max(((pod.created_at or pod.at, pod.key) for pod in pods), default=(None, name))[1]

    def _pod_usage(self, key: str, stored: PodUsage | None, *, keep_parts: bool) -> PodUsage:
        pod = self._pod(key) or (self._record.pod if key == self._record.key else None)
        named = pod or stored or (self._sampled.get(key) or self._backfilled[key])[0]
        pod_usage = stored or PodUsage(key=key, namespace=named.namespace, name=named.name)
        ended = left_at(pod, self._disruptions.get(key), self._offset)
        left = min(filter(None, (pod_usage.left, int(ended.timestamp()) if ended else None)), default=None)
        return msgspec.structs.replace(
            self._with_spec(pod_usage, pod) if pod else pod_usage,
            points=key_points((*self._points(key, self._measure), *pod_usage.points), self._at),
            parts=self._parts(key, pod) or (pod_usage.parts if keep_parts else None),
            # A later end would revise the incident without changing what happened at this time.
            left=left if left is not None and left <= self._at and key != self._record.key else None,
        )

    def _with_spec(self, pod_usage: PodUsage, pod: PodRecord) -> PodUsage:
        workload = template_history.key_of(pod)
        return msgspec.structs.replace(
            with_spec(pod_usage, pod, self._measure, self._kubelet_minor),
            caps_empty_dirs=all(
                volume.empty_dir.size_limit for volume in pod.spec.volumes if volume.empty_dir is not None
            ),
            template=str(workload[1]) if workload else None,
            began=int((pod.created_at - self._offset).timestamp()) if pod.created_at else None,
        )

    def _points(self, key: str, name: str) -> list[Point]:
        shift = self._record.clock.shift
        own = sorted(
            point for series in self._sampled.get(key, ()) for point in series.within(name, self._windows, shift)
        )
        return own + points_in_holes(
            own, (point for series in self._backfilled.get(key, ()) for point in series.within(name, self._windows))
        )

    def _parts(self, key: str, pod: PodRecord | None) -> UsageBreakdown | None:
        def last(name: str) -> int | None:
            point = latest_point(self._points(key, name), self._at)
            return point[1] if point else None

        def empty_dirs(in_memory: bool) -> int | None:
            sizes = [last(names.volume(name)) for name in _empty_dirs(pod, in_memory=in_memory)]
            return None if pod is None or None in sizes else sum(filter(None, sizes))

        if self._measure is UsageMetric.DISK and last(names.POD_STORAGE) is not None:
            return UsageBreakdown(last(names.WRITABLE_LAYERS), last(names.LOGS), empty_dirs(in_memory=False))
        if self._measure is UsageMetric.MEMORY and (in_memory := empty_dirs(in_memory=True)):
            return UsageBreakdown(empty_dir=in_memory)
        return None

    def _was_there(self, pod_usage: PodUsage) -> bool:
        if pod_usage.left is not None:
            return pod_usage.left >= self._at - GROWTH_WINDOW and bool(pod_usage.points)
        # A pod that had not started has no sample, and used nothing.
        pod = self._pod(pod_usage.key)
        never_ran = pod is not None and pod.phase == "Pending" and pod_usage.key != self._record.key
        return pod_usage.last(self._at) is not None or (pod_usage.priority is not None and not never_ran)


def _empty_dirs(pod: PodRecord | None, *, in_memory: bool) -> Iterator[str]:
    volumes = pod.spec.volumes if pod else ()
    return (
        volume.name
        for volume in volumes
        if volume.empty_dir is not None and (volume.empty_dir.medium == "Memory") == in_memory
    )

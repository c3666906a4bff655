"""For a node that is running short: who is growing, whether that can go on, and which pod the kubelet would evict."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from collector.forecasts.nodes import CAUSES, ComingShortage
from collector.incidents.enrich.node_usage import with_spec
from collector.incidents.model.causes import Cause
from collector.kube import quantity
from collector.kube.decoding import Decoder
from collector.kube.records import PodRecord
from collector.kube.summary import Summary
from collector.observations import Sampled
from collector.signals import names
from collector.signals.node_usage import NodeUsageSnapshot, PodUsage, UsageMetric
from collector.signals.ranking import rank
from collector.signals.sample import Sample
from collector.signals.series import SeriesSet
from collector.state.cluster_state import ClusterState

_METRICS = {
    Cause.MEMORY_PRESSURE: UsageMetric.MEMORY,
    Cause.DISK_PRESSURE: UsageMetric.DISK,
    Cause.INODE_PRESSURE: UsageMetric.INODES,
}
_MAX_LOOKBACK = 780  # The daemon keeps the samples of pods for 15 minutes.
_SLACK_SECONDS = 60
_MOST = 0.7
_MIN_SHARE_OF_A_HALF = 0.25
# A pod with a smaller share of the growth may be noise, so its distance from its own limit proves nothing.
_MIN_SHARE = 0.02
_MAX_SECONDS_TO_REFILL = 1800
_SUMMARY = Decoder(Summary)


class Suspects(NamedTuple):
    victim: PodRecord
    culprit: PodRecord | None  # None if the growth is outside all pods.
    possible_delay: float  # The seconds that the kubelet gains if it can delete every image.


def pod_of(state: ClusterState, key: str, node: str) -> PodRecord | None:
    """A summary has no usable UID for a static pod, which is then known by its name."""
    pods = filter(None, map(state.pods.get, (key, *state.same_name_pods(key))))
    return next((pod for pod in pods if pod.node == node and not pod.gone_at), None)


@dataclass
class _History:
    """One pod's usage at the start, the middle and the end of the period."""

    key: str
    pod: PodRecord | None
    series: SeriesSet
    times: tuple[int, int, int]

    def values(self, name: str) -> list[int]:
        """Zero where there is no sample, so a new pod makes a step."""
        windows = ([(time - _SLACK_SECONDS, time + _SLACK_SECONDS)] for time in self.times)
        nearby = zip(self.times, (self.series.within(name, window) for window in windows), strict=True)
        return [min(((abs(at - time), value) for at, value in points), default=(0, 0))[1] for time, points in nearby]

    def growth(self, name: str) -> int:
        first, _, last = self.values(name)
        return last - first


class _Inquiry:
    def __init__(self, state: ClusterState, sample: Sample, shortage: ComingShortage) -> None:
        self._shortage, self._metric = shortage, _METRICS[CAUSES[shortage.signal]]
        history = state.nodes[sample.node]
        self._node = history.node_at(sample.at)
        self.has_separate_imagefs = history.thresholds_at(sample.at).has_separate_imagefs
        self.seconds, end = min(shortage.trend.seconds, _MAX_LOOKBACK), shortage.second
        times = end - self.seconds, end - self.seconds // 2, end
        recent = state.series.for_node(sample.node, [(at - _SLACK_SECONDS, at + _SLACK_SECONDS) for at in times])
        self.pods = [
            _History(key, pod_of(state, key, sample.node), recent.pods[key], times)
            for key in sorted(sample.pods.keys() & recent.pods.keys())
        ]

    def usage(self, pod: _History) -> list[int]:
        """What the pod has of the resource that runs short."""
        whole = pod.values(self._metric)
        if self._metric is not UsageMetric.DISK or not self.has_separate_imagefs:
            return whole
        layers = pod.values(names.WRITABLE_LAYERS)
        return _minus(whole, layers) if self._shortage.signal.startswith("nodefs") else layers

    def steady_growth(self, pod: _History) -> int:
        """Zero for a step. Logs are left out, because the kubelet rotates them."""
        values = self.usage(pod)
        if self._metric is UsageMetric.DISK and self._shortage.signal.startswith("nodefs"):
            values = _minus(values, pod.values(names.LOGS))
        first, middle, last = values
        is_steady = min(middle - first, last - middle) >= (last - first) * _MIN_SHARE_OF_A_HALF > 0
        return last - first if is_steady else 0

    def room(self, history: _History, pod: PodRecord) -> float:
        """How much more the pod can take before one of its own limits stops it."""
        if self._metric is UsageMetric.INODES:
            return float("inf")
        growth = history.growth(self._metric)
        limits = ((name, limit) for name, limit in self._limits(pod) if limit)
        rooms = (limit - history.values(name)[-1] for name, limit in limits if history.growth(name) >= growth * _MOST)
        return max(0, min(rooms, default=float("inf")))

    def is_expected(self, history: _History, pod: PodRecord) -> bool:
        """A pod is expected to take the memory that it requests, and the scheduler has left room for that."""
        request = self._with_spec(history, pod, 0).request or 0
        return self._metric is UsageMetric.MEMORY and self.usage(history)[-1] <= request

    def first_to_go(self) -> PodRecord | None:
        """Ranks the pods by their usage at the time of the eviction. None if the first is exempt or is not watched."""
        ahead, usages = self._shortage.seconds_left / self.seconds, {}
        for history in self.pods:
            pod, named = history.pod, history.series
            if pod and (pod.ended_at or pod.deleting_since):
                continue
            more = min(self.steady_growth(history) * ahead, self.room(history, pod)) if pod else 0
            usage = self._with_spec(history, pod, self.usage(history)[-1] + round(more))
            usages[named.namespace, named.name] = usage, pod
        snapshot = NodeUsageSnapshot(self._metric, self._shortage.second, [usage for usage, _ in usages.values()])
        ranking = rank(snapshot, None, separate_imagefs=False, victim="")
        return usages[ranking[0].namespace, ranking[0].name][1] if ranking and not ranking[0].exempt else None

    def _with_spec(self, history: _History, pod: PodRecord | None, used: int) -> PodUsage:
        points = ((self._shortage.second, used),)
        usage = PodUsage(key=history.key, namespace=history.series.namespace, name=history.series.name, points=points)
        return with_spec(usage, pod, self._metric, self._node.kubelet_minor if self._node else None) if pod else usage

    def _limits(self, pod: PodRecord) -> Iterator[tuple[str, int | None]]:
        """The name of each series that has a limit, with the limit."""
        spec, is_memory = pod.spec, self._metric is UsageMetric.MEMORY
        yield self._metric, spec.total_limit(self._metric.requested_as or "")
        for container in (*spec.containers, *spec.init_containers) if is_memory else ():
            yield names.container_memory(container.name), container.limit("memory")
        for volume in spec.volumes:
            if volume.empty_dir is not None and (volume.empty_dir.medium == "Memory") == is_memory:
                yield names.volume(volume.name), quantity.to_int(volume.empty_dir.size_limit)


def find_suspects(state: ClusterState, sampled: Sampled, shortage: ComingShortage) -> Suspects | None:
    """None unless steady growth that nothing will stop explains most of the node's loss."""
    inquiry, signal, rate = _Inquiry(state, sampled.sample, shortage), shortage.signal, shortage.trend.per_second
    lost, cause = rate * inquiry.seconds, CAUSES[signal]
    has_images = cause is not Cause.MEMORY_PRESSURE and signal.startswith("imagefs") == inquiry.has_separate_imagefs
    # The kubelet deletes unused images before it evicts, and the summary does not say how many are unused.
    images = _used_by_images(sampled, inodes=cause is Cause.INODE_PRESSURE) if has_images else 0
    if images > rate * _MAX_SECONDS_TO_REFILL:
        return None
    growing = [
        (growth, history, history.pod)
        for history in inquiry.pods
        if history.pod and (growth := inquiry.steady_growth(history)) >= lost * _MIN_SHARE
    ]
    culprit = None
    if sum(growth for growth, _, _ in growing) >= lost * _MOST:
        unexpected = [
            (growth, history, pod) for growth, history, pod in growing if not inquiry.is_expected(history, pod)
        ]
        # Each pod can go on at its own rate, up to its own limit. Together they must get there in twice the time.
        ahead = 2 * (shortage.headroom + images) / lost
        reach = [(min(growth * ahead, inquiry.room(history, pod)), growth, pod) for growth, history, pod in unexpected]
        if not reach or sum(amount for amount, _, _ in reach) < shortage.headroom + images:
            return None
        culprit = max(reach, key=lambda row: row[:2])[2]
    else:
        by_pods = sum(max(0, values[-1] - values[0]) for values in map(inquiry.usage, inquiry.pods))
        if signal == names.ALLOCATABLE_MEMORY or lost - by_pods - images < lost * _MOST:
            return None
    victim = inquiry.first_to_go()
    return Suspects(victim, culprit, images / rate) if victim else None


def _used_by_images(sampled: Sampled, *, inodes: bool) -> int:
    """A sample does not keep this figure, and only a disk that is filling needs it."""
    runtime = _SUMMARY.decode(sampled.reply).node.runtime if sampled.reply else None
    images = runtime.image_fs if runtime else None
    return max(0, (images.inodes_used if inodes else images.used_bytes) or 0) if images else 0


def _minus(values: list[int], parts: list[int]) -> list[int]:
    return [value - part for value, part in zip(values, parts, strict=True)]

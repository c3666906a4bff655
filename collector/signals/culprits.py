"""Finds what used up a node's resource. The culprit can differ from the evicted pod, and can be outside all pods."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import msgspec

from collector.signals import names, node_usage
from collector.signals.node_usage import NodeUsageSnapshot, PodUsage, UsageBreakdown, UsageMetric
from collector.signals.sample import Point
from collector.signals.thresholds import Thresholds

SeriesByName = Mapping[str, Sequence[Point]]

# Losing a smaller fraction of the capacity within the growth window is ordinary drift.
_MIN_LOSS = 0.05
# Pods and node are measured at different times, so usage counts as outside the pods only if the pods explain little.
_MAX_PODS_SHARE = 0.3
# A pod with a smaller fraction of the total usage is not the pod to change, whatever its request.
_MIN_SHARE = 0.1
# A signal is low below this fraction of the capacity, or below this multiple of a threshold.
_LOW_FRACTION, _THRESHOLD_MARGIN = 0.3, 1.5
_FRESH_SECONDS = 30
# A culprit is obvious only if the pods explain this much of the shortage, and it leads the next pod by this factor.
_MIN_PODS_SHARE, _LEAD = 0.5, 2


class Consumer(msgspec.Struct, kw_only=True):
    namespace: str
    name: str
    usage: int
    request: int | None
    growth: int | None
    growth_seconds: int | None
    parts: UsageBreakdown | None


class OutsidePods(msgspec.Struct, kw_only=True):
    """Usage on the node outside all pods. `lost` is how much that usage grew in the minutes before the failure."""

    usage: int | None
    lost: int | None


@dataclass(frozen=True)
class Culprits:
    top: PodUsage | None = None
    fastest: PodUsage | None = None
    unsampled: list[PodUsage] = field(default_factory=list)
    saw_shortage: bool = False
    top_is_notable: bool = False
    outside: OutsidePods | None = None
    blamed: PodUsage | None = None  # The pod to change.
    is_node_sampled: bool = True
    obvious: PodUsage | None = None  # The blamed pod, if nothing else comes close.


def shows_shortage(signal: str, series: SeriesByName, thresholds: Thresholds, at: int) -> bool:
    """Whether the samples show the shortage. A shortage between two samples has no known culprit."""
    points = [point for point in series.get(signal, ()) if point[0] <= at]
    if (last := node_usage.latest_point(points, at)) is None:
        return False
    available = float(last[1])
    if len(points) > 1 and at - last[0] <= _FRESH_SECONDS:
        available -= max(0, points[-2][1] - last[1]) / (last[0] - points[-2][0]) * (at - last[0])
    levels = [threshold.value * _THRESHOLD_MARGIN for threshold in thresholds.of(signal)]
    return available < max([thresholds.capacity.get(signal, 0) * _LOW_FRACTION, *levels])


def find_culprits(
    snapshot: NodeUsageSnapshot, signals: Sequence[str], series: SeriesByName, thresholds: Thresholds
) -> Culprits:
    """`signals` are the signals that may have run low."""
    at = snapshot.at
    sampled = [pod for pod in snapshot.present if pod.last(at)]
    unsampled = [pod for pod in snapshot.present if not pod.last(at)]
    top = max(sampled, key=lambda pod: (pod.usage(at), pod.key), default=None)
    fastest = _fastest(sampled, at)
    signal = next((name for name in signals if shows_shortage(name, series, thresholds, at)), None)
    if signal is None or top is None:
        is_node_sampled = any(map(series.get, signals))
        return Culprits(top, fastest, unsampled, saw_shortage=signal is not None, is_node_sampled=is_node_sampled)

    points = [point for point in series[signal] if at - node_usage.GROWTH_WINDOW <= point[0] <= at]
    capacity = thresholds.capacity.get(signal)
    filesystem = signal if snapshot.measure is UsageMetric.DISK and thresholds.has_separate_imagefs else None
    used = capacity - points[-1][1] if capacity else sum(pod.usage(at) or 0 for pod in sampled)

    def is_notable(pod: PodUsage) -> bool:
        # An unsampled pod could be the culprit, unless this pod uses at least half.
        min_share = 0.5 if unsampled else _MIN_SHARE
        return (pod.usage(at, filesystem) or 0) >= used * min_share and bool(capacity or not unsampled)

    above_request = partial(_above_request, snapshot)
    # Allocatable memory is the cgroup of all pods, so none of it is used outside the pods.
    can_compare = all(pod.points for pod in unsampled) and signal != names.ALLOCATABLE_MEMORY
    outside = _outside(snapshot, points, capacity, filesystem) if capacity and can_compare else None
    over = [] if outside else [pod for pod in sampled if is_notable(pod) and above_request(pod) > 0]
    # A fast-growing pod comes first, because a large pod with steady usage took nothing new.
    is_growing = fastest in over and fastest and (fastest.growth(at) or (0, 0))[0] > (fastest.usage(at) or 0) * 0.2
    blamed = fastest if is_growing else max(over, key=lambda pod: (above_request(pod), pod.key), default=None)
    is_shared = capacity and can_compare and _outside(snapshot, points, capacity, filesystem, _MIN_PODS_SHARE)
    obvious = blamed if blamed and not is_shared and _leads(snapshot, blamed, sampled, used) else None
    return Culprits(top, fastest, unsampled, True, is_notable(top), outside, blamed, obvious=obvious)


def suspects(snapshot: NodeUsageSnapshot) -> list[PodUsage]:
    """The pods that can be an obvious culprit: the one furthest above its request, and the fastest to grow."""
    sampled = [pod for pod in snapshot.present if pod.last(snapshot.at)]
    furthest = max(sampled, key=lambda pod: (_above_request(snapshot, pod), pod.key), default=None)
    return [pod for pod in (furthest, _fastest(sampled, snapshot.at)) if pod]


def stands_out(amount: int, others: Iterable[int], total: int) -> bool:
    """Whether `amount` is a notable part of `total`, more than all the others together, and far above the next."""
    rest = [other for other in others if other > 0]
    return amount >= total * _MIN_SHARE and amount > sum(rest) and amount >= _LEAD * max(rest, default=0)


def consumer(snapshot: NodeUsageSnapshot, pod_usage: PodUsage | None) -> Consumer | None:
    if pod_usage is None or (usage := pod_usage.usage(snapshot.at)) is None:
        return None
    growth, seconds = pod_usage.growth(snapshot.at) or (None, None)
    return Consumer(
        namespace=pod_usage.namespace,
        name=pod_usage.name,
        usage=usage,
        request=pod_usage.request if snapshot.measure.is_ranked_by_request else None,
        growth=growth,
        growth_seconds=seconds,
        parts=pod_usage.parts,
    )


def _fastest(pods: Iterable[PodUsage], at: int) -> PodUsage | None:
    rates = [(growth[0] / growth[1], pod) for pod in pods if (growth := pod.growth(at)) and growth[0] > 0]
    return max(rates, key=lambda rate: (rate[0], rate[1].key), default=(0, None))[1]


def _above_request(snapshot: NodeUsageSnapshot, pod: PodUsage) -> int:
    return (pod.usage(snapshot.at) or 0) - (pod.request or 0) * snapshot.measure.is_ranked_by_request


def _leads(snapshot: NodeUsageSnapshot, pod: PodUsage, sampled: Sequence[PodUsage], used: int) -> bool:
    """Whether the pod stands out by its usage above its request, or by the part of that usage that is new."""
    if pod.request is None and snapshot.measure.is_ranked_by_request:
        return False  # The pod's spec was not seen, so it may be within its request.

    def new_above_request(candidate: PodUsage) -> int:
        return min((candidate.growth(snapshot.at) or (0, 0))[0], _above_request(snapshot, candidate))

    others = [other for other in sampled if other is not pod]
    measures = (partial(_above_request, snapshot), new_above_request)
    return any(stands_out(measure(pod), map(measure, others), used) for measure in measures)


def _outside(
    snapshot: NodeUsageSnapshot,
    points: Sequence[Point],
    capacity: int,
    filesystem: str | None,
    pods_share: float = _MAX_PODS_SHARE,
) -> OutsidePods | None:
    """None if the pods explain at least `pods_share` of the shortage."""
    (start, before), (end, available) = points[0], points[-1]
    used, lost = capacity - available, before - available

    def cap_to_filesystem(pod: PodUsage, amount: int) -> int:
        on_filesystem = pod.usage(snapshot.at, filesystem) if filesystem else None
        return amount if on_filesystem is None else min(amount, on_filesystem)

    sampled = [pod for pod in snapshot.pods if pod.points]
    remaining = (pod for pod in sampled if pod.left is None or pod.left >= end - _FRESH_SECONDS)
    by_pods = sum(cap_to_filesystem(pod, max(value for _, value in pod.points)) for pod in remaining)
    if lost > capacity * _MIN_LOSS:
        grown = sum(cap_to_filesystem(pod, _max_growth_since(pod, start)) for pod in sampled)
        return OutsidePods(usage=max(0, used - by_pods), lost=lost - grown) if grown < lost * pods_share else None
    return OutsidePods(usage=used - by_pods, lost=None) if by_pods < used * pods_share else None


def _max_growth_since(pod: PodUsage, start: int) -> int:
    """A pod that had no sample at `start` may have used nothing at that time."""
    first_time, first = pod.points[0]
    is_new = first_time > start + _FRESH_SECONDS or (pod.began is not None and pod.began > start - _FRESH_SECONDS)
    return max(value for _, value in pod.points) - (0 if is_new else first)

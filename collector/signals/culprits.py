"""Who used up the node. That need not be the pod that the kubelet evicted, nor a pod at all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec

from collector.signals import names
from collector.signals.census import GROWTH_WINDOW, Census, Measure, Parts, Resident, latest_point
from collector.signals.sample import Point
from collector.signals.thresholds import Thresholds

# Less than this share of a resource, lost within the window, is ordinary drift.
_NOTABLE_LOSS = 0.05
# The figures of pods and node are measured at different moments, so pods are cleared only by a wide margin.
_PODS_EXPLAIN = 0.3
_SHORT, _NEAR_THE_LINE = 0.3, 1.5


class Consumer(msgspec.Struct, kw_only=True):
    namespace: str
    name: str
    usage: int
    request: int | None
    growth: int | None
    growth_seconds: int | None
    parts: Parts | None


class OutsidePods(msgspec.Struct, kw_only=True):
    """What no pod accounts for. `lost` is how much of it went in the minutes before the failure."""

    usage: int | None
    lost: int | None


@dataclass(frozen=True)
class Culprits:
    top: Resident | None = None
    fastest: Resident | None = None
    outside: OutsidePods | None = None


def shows_shortage(signal: str, series: Mapping[str, Sequence[Point]], thresholds: Thresholds, at: int) -> bool:
    """Whether the samples saw it coming. Where it came between two of them, they say nothing of who brought it."""
    last = latest_point(series.get(signal, ()), at)
    lines = [
        thresholds.capacity.get(signal, 0) * _SHORT,
        *(each.value * _NEAR_THE_LINE for each in thresholds.of(signal)),
    ]
    return last is not None and last[1] < max(lines)


def find_culprits(
    census: Census, signal: str | None, series: Mapping[str, Sequence[Point]], thresholds: Thresholds
) -> Culprits:
    sampled = [each for each in census.present if each.last(census.at)]
    top = max(sampled, key=lambda each: (each.usage(census.at), each.key), default=None)
    rates = [(growth[0] / growth[1], each) for each in sampled if (growth := each.growth(census.at)) and growth[0] > 0]
    fastest = max(rates, key=lambda rate: (rate[0], rate[1].key), default=(0, None))[1]
    # A pod with no figure could be the one, and the cgroup of all pods has nothing outside them.
    all_known = sampled and all(each.points for each in census.present)
    if (
        all_known
        and signal
        and signal != names.ALLOCATABLE_MEMORY
        and shows_shortage(signal, series, thresholds, census.at)
    ):
        return Culprits(top, fastest, _outside(census, signal, series, thresholds.capacity.get(signal)))
    return Culprits(top, fastest)


def consumer(census: Census, resident: Resident | None) -> Consumer | None:
    if resident is None or (usage := resident.usage(census.at)) is None:
        return None
    growth, seconds = resident.growth(census.at) or (None, None)
    return Consumer(
        namespace=resident.namespace,
        name=resident.name,
        usage=usage,
        request=resident.request if census.measure in (Measure.MEMORY, Measure.DISK) else None,
        growth=growth,
        growth_seconds=seconds,
        parts=resident.parts,
    )


def _outside(
    census: Census, signal: str, series: Mapping[str, Sequence[Point]], capacity: int | None
) -> OutsidePods | None:
    points = [point for point in series.get(signal, ()) if census.at - GROWTH_WINDOW <= point[0] <= census.at]
    last = latest_point(points, census.at)
    if last is None or not capacity:
        return None
    used, lost = capacity - last[1], points[0][1] - last[1]
    by_pods = sum(
        max(value for _, value in each.points) for each in census.residents if each.points and _counts(each, last[0])
    )
    if lost > capacity * _NOTABLE_LOSS:
        grown = sum(_taken_since(each, points[0][0]) for each in census.residents)
        if grown >= lost * _PODS_EXPLAIN:
            return None
        return OutsidePods(usage=max(0, used - by_pods), lost=lost - grown)
    return OutsidePods(usage=used - by_pods, lost=None) if by_pods < used * _PODS_EXPLAIN else None


def _counts(resident: Resident, at: int) -> bool:
    return resident.left is None or resident.left >= at - 30


def _taken_since(resident: Resident, start: int) -> int:
    """The most that the pod can have added. One that was not yet sampled then may have had nothing."""
    if not resident.points:
        return 0
    first_time, first = resident.points[0]
    is_new = first_time > start + 30 or (resident.began is not None and resident.began > start - 30)
    return max(value for _, value in resident.points) - (0 if is_new else first)

"""Follows the eviction signals of one node, and finds those that will cross a threshold."""

from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

from collector.forecasts.curve import HORIZON_SECONDS, Curve, Trend
from collector.incidents.model.causes import Cause
from collector.signals import names
from collector.signals.sample import Sample
from collector.signals.thresholds import Threshold, Thresholds
from collector.state.node_history import NodeHistory
from collector.util.durations import parse_duration

CAUSES = {
    names.MEMORY: Cause.MEMORY_PRESSURE,
    names.ALLOCATABLE_MEMORY: Cause.MEMORY_PRESSURE,
    "nodefs.available": Cause.DISK_PRESSURE,
    "imagefs.available": Cause.DISK_PRESSURE,
    "nodefs.inodesFree": Cause.INODE_PRESSURE,
    "imagefs.inodesFree": Cause.INODE_PRESSURE,
}
# After a fall of this many levels, the high is forgotten once the node's pods change, or after this long.
_FALL, _HIGH_SECONDS = 50, 3600


class ComingShortage(NamedTuple):
    signal: str
    second: int  # When the signal was measured, by the node's clock.
    threshold: Threshold
    headroom: int
    trend: Trend
    seconds_left: float  # With the grace period of a soft threshold.


class _Signal(Curve):
    __slots__ = ("pods_at_high",)

    def __init__(self, capacity: int) -> None:
        super().__init__(capacity)
        self.pods_at_high = 0


class NodeCurves:
    __slots__ = ("_signals",)

    def __init__(self) -> None:
        self._signals: dict[str, _Signal] = {}

    def add(self, sample: Sample, history: NodeHistory) -> list[ComingShortage]:
        """The soonest comes first."""
        rising = [signal for signal in CAUSES if self._add(signal, sample)]
        if not rising:
            return []
        thresholds = history.thresholds_at(sample.at)
        coming = [shortage for signal in rising for shortage in self._crossings(signal, sample, thresholds)]
        too_late = set(_past_a_hard_threshold(sample, thresholds)) if coming else ()
        coming = [shortage for shortage in coming if CAUSES[shortage.signal] not in too_late]
        return sorted(coming, key=lambda shortage: shortage.seconds_left)

    def _add(self, signal: str, sample: Sample) -> bool:
        """Returns whether usage has risen, and is at a new high."""
        capacity = sample.capacity.get(signal)
        if not capacity or (signal.startswith("imagefs") and Thresholds(None, sample.capacity).is_on_nodefs(signal)):
            return False
        second, available = sample.available[signal]
        curve = self._signals.get(signal)
        if curve is None or abs(curve.capacity - capacity) > capacity / 100:
            curve = self._signals[signal] = _Signal(capacity)
        level = curve.level(capacity - available)
        if level < curve.high - _FALL and (
            curve.seconds_at_high > _HIGH_SECONDS or curve.pods_at_high != _pods(sample)
        ):
            curve = self._signals[signal] = _Signal(capacity)
        if not curve.add(second, level):
            return False
        curve.pods_at_high = _pods(sample)
        return curve.has_risen

    def _crossings(self, signal: str, sample: Sample, thresholds: Thresholds) -> Iterator[ComingShortage]:
        second, available = sample.available[signal]
        for threshold in thresholds.of(signal):
            headroom = available - threshold.value
            if trend := self._signals[signal].trend(headroom):
                grace_period = parse_duration(threshold.grace_period or "") or timedelta()
                seconds_left = headroom / trend.per_second + grace_period.total_seconds()
                if 0 < seconds_left <= HORIZON_SECONDS:
                    yield ComingShortage(signal, second, threshold, max(0, headroom), trend, seconds_left)


def _past_a_hard_threshold(sample: Sample, thresholds: Thresholds) -> Iterator[Cause]:
    """The kubelet is already evicting for these causes, even if their other signal still has room."""
    for signal in CAUSES.keys() & sample.available.keys():
        _, available = sample.available[signal]
        if any(threshold.kind == "hard" and available < threshold.value for threshold in thresholds.of(signal)):
            yield CAUSES[signal]


def _pods(sample: Sample) -> int:
    return hash(frozenset(sample.pods))

"""The highest usage so far, over time, and whether it rises steadily enough to be extended to a limit.

Only new highs count. So a sawtooth is flat after its first peak, and a leak under a sawtooth still shows.
"""

from array import array
from bisect import bisect_left
from itertools import pairwise
from typing import NamedTuple

FULL = 1000  # A level is usage in thousandths of the capacity.
# A forecast looks no further ahead, because the longer growth is watched, the more warm-ups have levelled off.
HORIZON_SECONDS = 900
MAX_HOLE_SECONDS = 180

_PACKING, _MAX_POINTS = 1024, 24
_MIN_SECONDS, _MIN_RISE = 180, 50
# The rise that was seen, over the rise still to come. A curve that only nears a plateau halves its rate over this much.
_MIN_SEEN_RATIO = 1.5
# A cache that fills at an even rate looks like a leak until it is full. So a forecast waits until this much time is
# left, which is two minutes of warning at the slowest sampling, unless the growth has already gone on far longer.
_SHORT_NOTICE_SECONDS, _SEEN_RATIO_FOR_LONG_NOTICE = 180, 5
# The rise in each quarter of the period, over the average. A step is too fast in one quarter and too slow in the rest.
_SLOWEST, _FASTEST = 0.5, 1.75
_MIN_LATE_OVER_EARLY = 0.8


class Trend(NamedTuple):
    per_second: float
    seconds: int


class Curve:
    # Any container in the cluster may have a curve, so a point is one packed integer.
    __slots__ = ("_points", "capacity")

    def __init__(self, capacity: int) -> None:
        self.capacity, self._points = capacity, array("q")

    @property
    def high(self) -> int:
        return self._points[-1] % _PACKING if self._points else 0

    @property
    def seconds_at_high(self) -> int:
        points = self._points
        is_flat = len(points) > 1 and points[-2] % _PACKING == self.high
        return (points[-1] - points[-2]) // _PACKING if is_flat else 0

    @property
    def has_risen(self) -> bool:
        """A cheap test that every curve with a trend passes."""
        return bool(self._points) and self.high - self._points[0] % _PACKING >= _MIN_RISE

    def level(self, used: int) -> int:
        return max(0, min(FULL, used * FULL // self.capacity))

    def add(self, second: int, level: int) -> bool:
        """Returns whether the level is a new high."""
        points = self._points
        last, high = divmod(points[-1], _PACKING) if points else (second - 1, -1)
        if second <= last:  # The kubelet repeats a cached value with its old time.
            return False
        if second - last > MAX_HOLE_SECONDS:  # What happened in the hole may have been a step.
            del points[:]
        elif level <= high and len(points) > 1 and points[-2] % _PACKING == high:
            points.pop()
        points.append(second * _PACKING + max(level, high))
        if len(points) > _MAX_POINTS:
            self._drop_a_point(second)
        return level > high

    def trend(self, headroom: int) -> Trend | None:
        """None unless usage has long risen at a rate that is not falling, compared with the `headroom` that is left."""
        if trend := self._trend_over(headroom * _SEEN_RATIO_FOR_LONG_NOTICE):
            return trend
        trend = self._trend_over(headroom * _MIN_SEEN_RATIO)
        return trend if trend and headroom <= trend.per_second * _SHORT_NOTICE_SECONDS else None

    def _trend_over(self, rise: float) -> Trend | None:
        """The trend of the period in which usage made its latest `rise`."""
        times = [point // _PACKING for point in self._points]
        levels = [point % _PACKING for point in self._points]
        start_level = levels[-1] - max(_MIN_RISE, rise * FULL / self.capacity)
        if start_level <= levels[0]:
            return None
        seconds = max(_MIN_SECONDS, times[-1] - _interpolate(start_level, levels, times))
        if times[-1] - seconds < times[0]:
            return None
        marks = [_interpolate(times[-1] - seconds * quarters / 4, times, levels) for quarters in (4, 3, 2, 1, 0)]
        rises = [after - before for before, after in pairwise(marks)]
        average, early, late = sum(rises) / 4, sum(rises[:2]), sum(rises[2:])
        is_even = _SLOWEST * average <= min(rises) and max(rises) <= _FASTEST * average
        if not is_even or late < early * _MIN_LATE_OVER_EARLY:
            return None
        return Trend(late / (seconds / 2) * self.capacity / FULL, round(seconds))

    def _drop_a_point(self, now: int) -> None:
        """Older points are kept further apart, so the same few points serve a leak of minutes and one of weeks."""
        times = [point // _PACKING for point in self._points]
        spans = [
            (after - before) / (now - before + _MIN_SECONDS) for before, after in zip(times, times[2:], strict=False)
        ]
        del self._points[1 + spans.index(min(spans))]


def _interpolate(x: float, xs: list[int], ys: list[int]) -> float:
    index = min(bisect_left(xs, x), len(xs) - 1)
    if index == 0:
        return ys[0]
    return ys[index - 1] + (ys[index] - ys[index - 1]) * (x - xs[index - 1]) / (xs[index] - xs[index - 1])

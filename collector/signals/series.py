"""The recent samples of every node and pod, in bounded memory."""

import sys
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping

from collector.signals.sample import Point, Sample

# From and until, in seconds since the epoch, both included.
Window = tuple[int, int]


class Series:
    """The newest points, in order of time whatever order they came in. A point costs 12 bytes."""

    __slots__ = ("_times", "_values")

    def __init__(self) -> None:
        self._times = array("I")
        self._values = array("q")

    def add(self, point: Point, capacity: int) -> None:
        time, value = point
        if not 0 <= time < 2**32:
            return
        index = bisect_left(self._times, time)
        # The kubelet repeats a cached figure under its old time.
        if index < len(self._times) and self._times[index] == time:
            self._values[index] = max(self._values[index], value)
            return
        self._times.insert(index, time)
        self._values.insert(index, value)
        if len(self._times) > capacity:
            del self._times[0], self._values[0]

    def within(self, windows: Iterable[Window]) -> Iterator[Point]:
        for start, end in windows:
            span = slice(bisect_left(self._times, start), bisect_right(self._times, end))
            yield from zip(self._times[span], self._values[span], strict=True)


class SeriesSet:
    """The series of one node or one pod."""

    __slots__ = ("by_name", "sampled_at")

    def __init__(self) -> None:
        self.by_name: dict[str, Series] = {}
        self.sampled_at = 0.0


class RecentSeries:
    def __init__(self, *, points_per_series: int) -> None:
        self._capacity = points_per_series
        self._nodes: dict[str, SeriesSet] = {}
        self._pods: dict[str, SeriesSet] = {}

    def add(self, sample: Sample) -> None:
        at = sample.at.timestamp()
        self._extend(self._nodes, sample.node, sample.available, at)
        for uid, usage in sample.pods.items():
            self._extend(self._pods, uid, usage, at)

    def of(self, node: str | None, pod_uid: str | None) -> dict[str, Series]:
        sets = (self._nodes.get(node or ""), self._pods.get(pod_uid or "") if pod_uid else None)
        return {name: series for each in sets if each for name, series in each.by_name.items()}

    def forget(self, *, before: float) -> None:
        """Drops the nodes and pods that no sample has mentioned since."""
        for owners in (self._nodes, self._pods):
            for key in [key for key, each in owners.items() if each.sampled_at < before]:
                del owners[key]

    def _extend(self, owners: dict[str, SeriesSet], key: str, points: Mapping[str, Point], at: float) -> None:
        if (owner := owners.get(key)) is None:
            owner = owners[key] = SeriesSet()
        owner.sampled_at = max(owner.sampled_at, at)
        for name, point in points.items():
            if (series := owner.by_name.get(name)) is None:
                series = owner.by_name[sys.intern(name)] = Series()
            series.add(point, self._capacity)


def union(points: Iterable[Point], windows: list[Window]) -> list[Point]:
    """The points that lie in a window, one for each time, by the same rule as `Series.add`."""
    inside = (point for point in sorted(points) if any(start <= point[0] <= end for start, end in windows))
    return list(dict(inside).items())

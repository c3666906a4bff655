"""The recent samples of every node and pod, in bounded memory."""

import sys
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping

from collector.signals.sample import Point, Sample

# From and until, in seconds since the epoch, both included.
Window = tuple[int, int]

# With no sample of the kubelet's this near, a second source fills in.
_HOLE_SECONDS = 40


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

    def within(self, windows: Iterable[Window], shift: int = 0) -> Iterator[Point]:
        """`shift` is added to each time first."""
        for start, end in windows:
            span = slice(bisect_left(self._times, start - shift), bisect_right(self._times, end - shift))
            yield from (
                (time + shift, value) for time, value in zip(self._times[span], self._values[span], strict=True)
            )


class SeriesSet:
    """The series of one node or one pod."""

    __slots__ = ("by_name", "name", "namespace", "sampled_at")

    def __init__(self, namespace: str = "", name: str = "") -> None:
        self.namespace, self.name = sys.intern(namespace), name
        self.by_name: dict[str, Series] = {}
        self.sampled_at = 0.0

    def extend(self, points: Mapping[str, Point], at: float, capacity: int) -> None:
        self.sampled_at = max(self.sampled_at, at)
        for name, point in points.items():
            if (series := self.by_name.get(name)) is None:
                series = self.by_name[sys.intern(name)] = Series()
            series.add(point, capacity)

    def within(self, name: str, windows: Iterable[Window], shift: int = 0) -> Iterator[Point]:
        series = self.by_name.get(name)
        return series.within(windows, shift) if series else iter(())


class NodeSeries:
    __slots__ = ("clock_lag", "node", "pods")

    def __init__(self) -> None:
        self.node = SeriesSet()
        self.pods: dict[str, SeriesSet] = {}
        self.clock_lag = Series()  # By our clock, how old the freshest figure of each reply was.


class RecentSeries:
    def __init__(self, *, points_per_series: int) -> None:
        self._capacity = points_per_series
        self._nodes: dict[str, NodeSeries] = {}

    def add(self, sample: Sample, *, at: float) -> None:
        if (known := self._nodes.get(sample.node)) is None:
            known = self._nodes[sample.node] = NodeSeries()
        known.node.extend(sample.available, at, self._capacity)
        if sample.available:
            received = int(sample.at.timestamp())
            known.clock_lag.add((received, received - max(sample.available.values())[0]), self._capacity)
        for key, pod in sample.pods.items():
            if key not in known.pods:
                known.pods[key] = SeriesSet(pod.namespace, pod.name)
            known.pods[key].extend(pod.points, at, self._capacity)

    def on(self, node: str | None) -> NodeSeries:
        return self._nodes.get(node or "") or NodeSeries()

    def forget(self, *, before: float) -> None:
        """Drops the nodes and pods that no sample has mentioned since."""
        self._nodes = {name: each for name, each in self._nodes.items() if each.node.sampled_at >= before}
        for each in self._nodes.values():
            each.pods = {key: pod for key, pod in each.pods.items() if pod.sampled_at >= before}


def union(points: Iterable[Point], windows: list[Window]) -> list[Point]:
    """The points that lie in a window, one for each time, by the same rule as `Series.add`."""
    inside = (point for point in sorted(points) if any(start <= point[0] <= end for start, end in windows))
    return list(dict(inside).items())


def joined(windows: Iterable[Window]) -> list[Window]:
    merged: list[Window] = []
    for start, end in sorted(windows):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def filling(own: list[Point], second_source: Iterable[Point]) -> list[Point]:
    """The second source's points that fall where there are none of our own."""
    times = [time for time, _ in own]
    return [
        point
        for point in second_source
        if bisect_left(times, point[0] - _HOLE_SECONDS) == bisect_right(times, point[0] + _HOLE_SECONDS)
    ]

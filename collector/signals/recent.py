"""Keeps the recent samples of every node in bounded memory. A sample stays compressed until a failure needs it."""

import math
import zlib
from bisect import bisect_left
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice

import msgspec

from collector.signals.sample import Sample
from collector.signals.series import SeriesSet, TimeRange, TimeSeries
from collector.util.compression import compress_small

SAMPLES_PER_NODE = 2000
# Covers the series before a failure, and a few minutes for the failure to be reported.
_LIVE_SECONDS = 900
# A live run calls `forget` once a minute, unless failures are queued, as they are while the database is down.
_OVERDUE_SECONDS = 120
_MAX_OVERDUE_BYTES = 32 * 2**20
_PACKED_OVERHEAD = 500
_MAX_UNPACKED = 4
# The times and the values of all points. Kept apart, the times compress to almost nothing.
_COLUMNS = msgspec.msgpack.Decoder(tuple[list[int], list[int]])
# A pod's key, namespace and name.
_POD = msgspec.msgpack.Decoder(tuple[str, str, str])
_encode = msgspec.msgpack.Encoder().encode


class _Layout(msgspec.Struct, gc=False):
    """What the points of a sample stand for. A node's samples share one until its pods change."""

    pods: tuple[bytes, ...] = ()  # Packed, which takes a third of the memory of three strings.
    series: tuple[tuple[str, ...], ...] = ()  # The names of the node's series, then those of each pod.


class _PackedSample(msgspec.Struct, gc=False):
    received_at: float
    first: int  # The time of the oldest value, by the node's clock.
    seconds: int  # From then until the newest value.
    arrived: int  # By our clock.
    lag: int | None  # By our clock: the age of the node's newest value when the sample arrived.
    layout: _Layout
    compressed_points: bytes


class NodeAndPodSeries:
    def __init__(self, samples: Iterable[_PackedSample]) -> None:
        self.node, self.pods = SeriesSet(), dict[str, SeriesSet]()
        layout, pods = None, list[SeriesSet]()
        for sample in samples:
            if sample.layout is not layout:
                layout, pods = sample.layout, list(map(self._series_of, sample.layout.pods))
            points = zip(*_COLUMNS.decode(zlib.decompress(sample.compressed_points)), strict=True)
            for series, names in zip((self.node, *pods), sample.layout.series, strict=True):
                series.add(names, list(islice(points, len(names))))

    def _series_of(self, pod: bytes) -> SeriesSet:
        key, namespace, name = _POD.decode(pod)
        return self.pods.get(key) or self.pods.setdefault(key, SeriesSet(namespace, name))


class RecentSeries:
    def __init__(self, *, live: bool = False) -> None:
        """Only a live run drops samples by age, because files come in any order."""
        self._live = live
        self._nodes: dict[str, list[_PackedSample]] = {}
        self._needed_from, self._overdue_bytes = math.inf, 0
        self._dropped_until: dict[str, float] = {}
        # Pods that fail together need the same samples, one after another.
        self._unpacked: dict[tuple[str, tuple[int, ...]], NodeAndPodSeries] = {}
        self._lag: tuple[str | None, TimeSeries] | None = None

    def add(self, sample: Sample, *, at: float) -> None:
        samples = self._nodes.setdefault(sample.node, [])
        packed = _pack(sample, at, samples[-1].layout if samples else _Layout())
        index = bisect_left(samples, at, key=lambda sample: sample.received_at)
        if packed in samples[index:]:
            return
        samples.insert(index, packed)
        surplus = max(0, len(samples) - SAMPLES_PER_NODE)
        if at - _LIVE_SECONDS > self._needed_from + _OVERDUE_SECONDS and self._overdue_bytes < _MAX_OVERDUE_BYTES:
            self._overdue_bytes += len(packed.compressed_points) + _PACKED_OVERHEAD
        elif self._live:
            surplus = max(surplus, bisect_left(samples, at - _LIVE_SECONDS, key=lambda sample: sample.received_at))
        if surplus:
            self._dropped_until[sample.node] = max(samples[surplus - 1].received_at, self.dropped_until(sample.node))
        del samples[:surplus]
        self._unpacked.clear()
        self._lag = None

    def for_node(self, node: str | None, windows: Iterable[TimeRange], shift: int = 0) -> NodeAndPodSeries:
        """The result includes every point that lies in one of the windows after `shift` is added to its time."""
        samples = self._nodes.get(node or "", [])
        indexes = {
            index
            for start, end in windows
            for index, sample in enumerate(samples)
            if sample.first <= end - shift and start - shift <= sample.first + sample.seconds
        }
        key = node or "", tuple(sorted(indexes))
        if key not in self._unpacked:
            if len(self._unpacked) >= _MAX_UNPACKED:
                self._unpacked.clear()
            self._unpacked[key] = NodeAndPodSeries(samples[index] for index in key[1])
        return self._unpacked[key]

    def dropped_until(self, node: str | None) -> float:
        """The arrival time of the newest sample that was dropped."""
        return self._dropped_until.get(node or "", -math.inf)

    def clock_lag(self, node: str | None) -> TimeSeries:
        if self._lag is None or self._lag[0] != node:
            samples = self._nodes.get(node or "", ())
            self._lag = node, TimeSeries([(sample.arrived, sample.lag) for sample in samples if sample.lag is not None])
        return self._lag[1]

    def forget(self, *, before: float) -> None:
        """Drops the nodes with no sample since `before`. No queued failure needs an earlier sample."""
        self._needed_from, self._overdue_bytes = before, 0
        self._nodes = {name: samples for name, samples in self._nodes.items() if samples[-1].received_at >= before}
        self._dropped_until = {name: at for name, at in self._dropped_until.items() if name in self._nodes}
        self._unpacked.clear()
        self._lag = None


def _pack(sample: Sample, at: float, previous: _Layout) -> _PackedSample:
    groups = [sample.available, *[pod.points for pod in sample.pods.values()]]
    points = [point for group in groups for point in group.values()]
    times, values = [time for time, _ in points], [value for _, value in points]
    arrived = int(sample.at.timestamp())
    distinct = set(times) or {arrived}
    return _PackedSample(
        received_at=at,
        first=min(distinct),
        seconds=max(distinct) - min(distinct),
        arrived=arrived,
        lag=arrived - max(times[: len(sample.available)]) if sample.available else None,
        layout=_layout_of(sample, tuple(map(tuple, groups)), previous),
        compressed_points=compress_small(_encode((times, values))),
    )


def _layout_of(sample: Sample, series: tuple[tuple[str, ...], ...], previous: _Layout) -> _Layout:
    pods = tuple([_encode((key, pod.namespace, pod.name)) for key, pod in sample.pods.items()])
    if pods == previous.pods and series == previous.series:
        return previous
    known = {pod: pod for pod in previous.pods}
    return _Layout(tuple([known.get(pod, pod) for pod in pods]), tuple(map(_interned, series)))


@lru_cache(maxsize=16_384)
def _interned(names: tuple[str, ...]) -> tuple[str, ...]:
    return names

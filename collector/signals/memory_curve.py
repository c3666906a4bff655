"""A container's memory usage over one run of any length, in a fixed number of bytes.

Time is cut into at most 48 periods, and each keeps its lowest and highest reading. When the run outgrows them, the
periods double in length. The result does not depend on the order of the readings, or on how often each is added.
"""

import math
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

MAX_PERIODS = 48
_SHORTEST_PERIOD = 60
# A size is kept as its logarithm in 16 bits, which is exact to 0.04%. Zero stands for a period with no reading.
_PAIR, _LEVELS_PER_DOUBLING, _MAX_LEVEL = struct.Struct("<HH"), 1024, 0xFFFF
# The kubelet and Prometheus round a container's start time differently.
_SAME_START_SECONDS = 2


class UsageRange(NamedTuple):
    """The lowest and highest usage in bytes, between two seconds since the epoch."""

    start: int
    end: int
    low: int
    high: int


class MemoryCurve(msgspec.Struct, array_like=True, gc=False):
    started: int  # When the container started, by the source of the readings.
    first: int  # The times of the first and the last reading.
    last: int
    period: int = _SHORTEST_PERIOD
    levels: bytearray = msgspec.field(default_factory=lambda: bytearray(_PAIR.size))

    def add(self, second: int, value: int) -> None:
        if value <= 0:
            return
        # Every reading comes here, so the usual cases call nothing, not even `min` or `max`.
        level = round(math.log2(value) * _LEVELS_PER_DOUBLING) or 1
        level = level if level < _MAX_LEVEL else _MAX_LEVEL
        index, count = second // self.period - self.first // self.period, len(self.levels) // _PAIR.size
        if index == count < MAX_PERIODS:
            self.last = second
            self.levels += _PAIR.pack(level, level)
            return
        if second < self.first or index >= count:
            self._extend(min(second, self.first), max(second, self.last))
        elif second > self.last:
            self.last = second
        self._put(second, level, level)

    def ranges(self) -> Iterator[UsageRange]:
        """The periods that have a reading, oldest first."""
        for start, low, high in self._filled():
            low, high = (round(2 ** (level / _LEVELS_PER_DOUBLING)) for level in (low, high))
            yield UsageRange(max(start, self.first), min(start + self.period - 1, self.last), low, high)

    def merged(self, other: "MemoryCurve") -> "MemoryCurve":
        first, last = min(self.first, other.first), max(self.last, other.last)
        both = MemoryCurve(min(self.started, other.started), first, first, max(self.period, other.period))
        both._extend(first, last)
        for start, low, high in (*self._filled(), *other._filled()):
            both._put(start, low, high)
        return both

    def is_of_run(self, started: int) -> bool:
        return abs(self.started - started) <= _SAME_START_SECONDS

    def _filled(self) -> Iterator[tuple[int, int, int]]:
        for index, (low, high) in enumerate(_PAIR.iter_unpack(self.levels), self.first // self.period):
            if low:
                yield index * self.period, low, high

    def _extend(self, first: int, last: int) -> None:
        moved: list[tuple[int, int, int]] = []
        if first < self.first or last // self.period - first // self.period >= MAX_PERIODS:
            moved, self.levels = list(self._filled()), bytearray()
        while (count := last // self.period - first // self.period + 1) > MAX_PERIODS:
            self.period *= 2
        self.first, self.last = first, last
        self.levels += bytes(count * _PAIR.size - len(self.levels))
        for start, low, high in moved:
            self._put(start, low, high)

    def _put(self, second: int, low: int, high: int) -> None:
        offset = (second // self.period - self.first // self.period) * _PAIR.size
        lowest, highest = _PAIR.unpack_from(self.levels, offset)
        _PAIR.pack_into(self.levels, offset, lowest if 0 < lowest < low else low, high if high > highest else highest)


def merge_runs(curves: Iterable[MemoryCurve]) -> list[MemoryCurve]:
    """One curve for each run, oldest first."""
    runs: list[MemoryCurve] = []
    for curve in sorted(curves, key=lambda curve: curve.started):
        runs.append(runs.pop().merged(curve) if runs and runs[-1].is_of_run(curve.started) else curve)
    return runs

"""Follows the containers of one node that are near their memory limit, and finds those that will reach it."""

from collections.abc import Iterator
from typing import NamedTuple

from collector.forecasts.curve import FULL, HORIZON_SECONDS, Curve, Trend
from collector.forecasts.summary_details import SummaryDetails
from collector.observations import Sampled
from collector.signals.readings import ContainerReading

_FOLLOWED_FROM = 600
# A limit is set a little above what a program needs, so a heap or cache that is filling looks like a leak until here.
_FORECAST_FROM = 900
_NOTABLE_CACHE = 20


class ComingKill(NamedTuple):
    reading: ContainerReading
    limit: int
    headroom: int
    trend: Trend


class _Run(Curve):
    """The anonymous memory of one run of a container."""

    __slots__ = ("started", "working_set_high")

    def __init__(self, limit: int, started: int | None) -> None:
        super().__init__(limit)
        self.started, self.working_set_high = started, 0


class ContainerCurves:
    __slots__ = ("_runs",)

    def __init__(self) -> None:
        self._runs: dict[int, _Run] = {}  # By a hash of the names, which take more memory than the curve.

    def add(self, sampled: Sampled, details: SummaryDetails) -> list[ComingKill]:
        known, self._runs, coming = self._runs, {}, []
        for reading, working_set, limit in _limited(sampled):
            key, level = hash((reading.pod, reading.container)), working_set * FULL // limit
            run = known.get(key)
            if run is None or run.started != reading.started or run.capacity != limit:
                if level < _FOLLOWED_FROM:
                    continue
                run = _Run(limit, reading.started)
            self._runs[key] = run
            # At the limit a leak pushes out page cache, and the working set does not rise.
            may_hide_growth = level >= _FORECAST_FROM and level > run.high + _NOTABLE_CACHE
            if level <= run.working_set_high and not may_hide_growth:
                run.add(reading.second, 0)
                continue
            run.working_set_high = max(level, run.working_set_high)
            rss = details.rss(reading.pod, reading.container)
            used = working_set if rss is None else min(rss, working_set)
            if run.add(reading.second, run.level(used)) and run.high >= _FORECAST_FROM:
                trend = run.trend(headroom := limit - used)
                if trend and 0 < headroom <= trend.per_second * HORIZON_SECONDS:
                    coming.append(ComingKill(reading, limit, headroom, trend))
        return coming


def _limited(sampled: Sampled) -> Iterator[tuple[ContainerReading, int, int]]:
    """Each running container that has a memory limit, with its working set and the limit."""
    pods = sampled.sample.pods
    for reading in sampled.readings:
        if reading.memory and (room := pods[reading.pod].room.get(reading.container)):
            yield reading, reading.memory, room[1]

"""Follows the containers of one node that are near their memory limit, and finds those that will reach it."""

from typing import NamedTuple

from collector.forecasts.curve import FULL, HORIZON_SECONDS, Curve, Trend
from collector.observations import Sampled
from collector.signals.readings import ContainerReading

_FOLLOWED_FROM = 550
# A limit is set a little above what a program needs, so a heap or cache that is filling looks like a leak until here.
_FORECAST_FROM = 900
_SETTLED_SECONDS = 3600


class ComingKill(NamedTuple):
    reading: ContainerReading
    limit: int
    headroom: int
    trend: Trend


class _Run(Curve):
    """The anonymous memory of one run of a container. Page cache is left out, because the kernel can reclaim it."""

    __slots__ = ("started",)

    def __init__(self, limit: int, started: int | None) -> None:
        super().__init__(limit)
        self.started = started

    def continues(self, reading: ContainerReading, limit: int) -> bool:
        """A high near the limit is kept for the whole run, because reaching it again is no reason for a forecast."""
        is_settled = self.high < _FORECAST_FROM and self.seconds_at_high > _SETTLED_SECONDS
        return self.started == reading.started and self.capacity == limit and not is_settled


class ContainerCurves:
    __slots__ = ("_runs",)

    def __init__(self) -> None:
        # By a hash of the names. Until its usage rises, a container has only its lowest percentage of the limit.
        self._runs: dict[int, _Run | int] = {}

    def add(self, sampled: Sampled) -> list[ComingKill]:
        known, self._runs, coming, pods = self._runs, {}, [], sampled.sample.pods
        for reading in sampled.readings:
            used, room = reading.memory, pods[reading.pod].room.get(reading.container)
            if not (used and room):
                continue
            if reading.rss and 0 < reading.rss < used:
                used = reading.rss
            limit = room[1]
            level = used * FULL // limit
            if level < _FOLLOWED_FROM and not known:
                continue
            key = hash((reading.pod, reading.container))
            run = known.get(key, FULL)
            if isinstance(run, _Run) and not run.continues(reading, limit):
                run = FULL
            if isinstance(run, int):
                if level < _FOLLOWED_FROM:
                    continue
                if level < _FORECAST_FROM and level // 10 <= run + 1:
                    self._runs[key] = min(run, level // 10)
                    continue
                run = _Run(limit, reading.started)
            self._runs[key] = run
            if run.add(reading.second, run.level(used)) and level >= _FORECAST_FROM:
                trend = run.trend(headroom := limit - used)
                if trend and 0 < headroom <= trend.per_second * HORIZON_SECONDS:
                    coming.append(ComingKill(reading, limit, headroom, trend))
        return coming

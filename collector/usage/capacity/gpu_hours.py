"""Adds up the GPU-hours that were stranded, waited for and lost to preemption. The types are API replies."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from itertools import accumulate, groupby
from typing import NamedTuple

import msgspec

from collector.usage.capacity.cards import Cards
from collector.usage.capacity.gpus import GpuLevels
from collector.usage.capacity.owners import GpuOwner
from collector.usage.capacity.prices import Prices
from collector.usage.capacity.spans import GpuSpan
from collector.util.periods import Period

CHECKPOINT_NOTE = (
    "A preempted run counts whole, from its start to the preemption, as if it wrote no checkpoint. "
    "A job that resumes from a checkpoint lost less."
)
NO_CAUSE = {"in_queue": "no reason seen", "for_node": "no rejection seen"}


class GpuHours(msgspec.Struct, kw_only=True):
    gpu_hours: float
    cost: float | None  # Null unless every model in the figure has a price.
    priced_cost: float | None  # The cost of the models that have a price.
    unpriced_gpu_hours: float


class GpuFigure(GpuHours, kw_only=True):
    by_cause: dict[str, GpuHours]
    by_model: dict[str, GpuHours]
    unwatched_gpu_hours: float  # The part that lies in unwatched time, and is known from the objects' own times.
    earlier_gpu_hours: float  # Not a part: what the same waits or runs add up to before the period.


class GpuFigures(msgspec.Struct, kw_only=True):
    """A pod's wait and the GPUs that it strands overlap, so the figures are not added up."""

    stranded: GpuFigure
    in_queue: GpuFigure
    for_node: GpuFigure
    preempted: GpuFigure


class TeamGpuFigures(GpuFigures, kw_only=True):
    team: str | None  # Null for the stranded GPUs that release 0.1.0 stored.


class GpuHoursReport(msgspec.Struct, kw_only=True):
    team_label: str
    total: GpuFigures
    by_team: list[TeamGpuFigures]
    unwatched_seconds: dict[str, int]  # By cluster.
    unmeasured_preemptions: int  # Of GPU jobs whose start Inquest did not see.
    checkpoint_note: str = CHECKPOINT_NOTE


FIGURES = GpuFigures.__struct_fields__


class WatchedTime:
    def __init__(self, periods: Sequence[Period]) -> None:
        """The periods are sorted, and do not overlap."""
        self._periods, self._starts = periods, [start for start, _ in periods]
        self._before = [0.0, *accumulate((end - start).total_seconds() for start, end in periods)]

    def seconds_in(self, start: datetime, end: datetime) -> float:
        return max(0, self._until(end) - self._until(start))

    def _until(self, at: datetime) -> float:
        if (index := bisect_right(self._starts, at) - 1) < 0:
            return 0
        start, end = self._periods[index]
        return self._before[index] + (min(at, end) - start).total_seconds()


class _Key(NamedTuple):
    team: str | None
    figure: str
    cause: str
    model: str


class _Hours(msgspec.Struct):
    counted: float = 0
    unwatched: float = 0
    earlier: float = 0


class GpuHourSums:
    """Takes the levels and the spans of each cluster for one period."""

    def __init__(self, window: Period, team_label: str) -> None:
        self._window, self._label = window, team_label
        self._hours = defaultdict[_Key, _Hours](_Hours)
        self._unwatched: dict[str, int] = {}
        self._unmeasured = 0

    def add_cluster(
        self,
        cluster: str,
        periods: Sequence[Period],
        changes: Sequence[tuple[datetime, GpuLevels]],
        spans: Iterable[GpuSpan],
        is_visible: Callable[[GpuOwner | None], bool],
    ) -> None:
        watched, (since, until) = WatchedTime(periods), self._window
        self._unwatched[cluster] = round((until - since).total_seconds() - watched.seconds_in(since, until))
        for (start, levels), end in zip(changes, [*(at for at, _ in changes[1:]), until], strict=False):
            parts = (part for name, level in levels.items() if level.stranded for part in level.in_cards(name).stranded)
            for part in (part for part in parts if is_visible(part.owner)):
                self._add(part.owner, "stranded", part.cause, part.cards, _Hours(watched.seconds_in(start, end)))
        ordered = sorted(spans, key=lambda span: (span.figure, span.subject, span.start, span.part))
        for _, own in groupby(ordered, key=lambda span: (span.figure, span.subject)):
            self._add_spans(own, watched)

    def report(self, prices: Prices) -> GpuHoursReport:
        by_team = defaultdict[str | None, dict[_Key, _Hours]](dict)
        for key, hours in self._hours.items():
            by_team[key.team][key] = hours
        teams = sorted(by_team, key=lambda team: (-sum(hours.counted for hours in by_team[team].values()), team or ""))
        return GpuHoursReport(
            team_label=self._label,
            total=GpuFigures(**_figures(self._hours, prices)),
            by_team=[TeamGpuFigures(team=team, **_figures(by_team[team], prices)) for team in teams],
            unwatched_seconds=self._unwatched,
            unmeasured_preemptions=self._unmeasured,
        )

    def _add_spans(self, spans: Iterable[GpuSpan], watched: WatchedTime) -> None:
        """Takes one subject's spans in the order of their starts. Time that an earlier one covers is left out."""
        (since, until), reached, cause = self._window, None, None
        for span in spans:
            self._unmeasured += span.is_start_unknown and since <= span.end < until
            if span.end <= span.start:
                continue
            cause = span.cause or (cause if reached and span.start <= reached else None)
            first, reached = max(span.start, reached or span.start), max(span.end, reached or span.end)
            start, end = max(first, since), min(span.end, until)
            certain_until = min(max(span.certain_until or end, start), end)
            seconds = (certain_until - start).total_seconds() + watched.seconds_in(certain_until, end)
            time = _Hours(seconds, seconds - watched.seconds_in(start, end), (start - first).total_seconds())
            self._add(span.owner, span.figure, cause or NO_CAUSE.get(span.figure, "other"), span.cards, time)

    def _add(self, owner: GpuOwner | None, figure: str, cause: str, cards: Cards, seconds: _Hours) -> None:
        for model, count in cards.items() if seconds.counted > 0 else ():
            hours = self._hours[_Key(owner.team(self._label) if owner else None, figure, cause, model)]
            hours.counted += count * seconds.counted / 3600
            hours.unwatched += count * max(0, seconds.unwatched) / 3600
            hours.earlier += count * seconds.earlier / 3600


def _figures(hours: Mapping[_Key, _Hours], prices: Prices) -> dict[str, GpuFigure]:
    return {name: _figure({key: hours[key] for key in hours if key.figure == name}, prices) for name in FIGURES}


def _figure(hours: Mapping[_Key, _Hours], prices: Prices) -> GpuFigure:
    def total(keys: Iterable[_Key]) -> GpuHours:
        days = defaultdict[str, float](float)
        for key in keys:
            days[key.model] += hours[key].counted / 24
        cost = prices.cost(days)
        return GpuHours(
            gpu_hours=round(sum(days.values()) * 24, 4),
            cost=cost.total and round(cost.total, 2),
            priced_cost=cost.of_priced and round(cost.of_priced, 2),
            unpriced_gpu_hours=round(cost.unpriced_days * 24, 4),
        )

    def split(name_of: Callable[[_Key], str]) -> dict[str, GpuHours]:
        parts = {name: total(keys) for name, keys in groupby(sorted(hours, key=name_of), key=name_of)}
        return dict(sorted(parts.items(), key=lambda part: -part[1].gpu_hours))

    return GpuFigure(
        **msgspec.structs.asdict(total(hours)),
        by_cause=split(lambda key: key.cause),
        by_model=split(lambda key: key.model),
        unwatched_gpu_hours=round(sum(part.unwatched for part in hours.values()), 4),
        earlier_gpu_hours=round(sum(part.earlier for part in hours.values()), 4),
    )

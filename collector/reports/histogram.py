"""Computes the geometry of the overview's chart. A bar has the incidents that began in its interval."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from collector.incidents.model.causes import Category
from collector.reports import charts
from collector.reports.charts import Band, Frame, GridLine, LabelledPeriod, TimeTick
from collector.util import periods
from collector.util.periods import Period

# In pixels. The chart is low, so that the first screen also holds several incidents.
TOP, BOTTOM, HEIGHT = 14, 70, 100
_MAX_BARS = 60
_MAX_WIDTH = 6  # In percent.


@dataclass(frozen=True)
class Bar:
    x: float
    width: float
    period: Period
    parts: list[tuple[Category, float, float, int]]  # Category, top, height and count.


@dataclass(frozen=True)
class Histogram:
    interval: timedelta
    bars: list[Bar]
    unwatched: list[Band]
    outside: list[Band]  # The parts of the axis that are not in the period.
    grid_lines: list[GridLine]
    ticks: list[TimeTick]


def interval_for(period: Period) -> timedelta:
    return max(charts.step_of((period[1] - period[0]) / _MAX_BARS), timedelta(minutes=1))


def histogram(
    period: Period, counts: Mapping[datetime, Mapping[Category, int]], unwatched: Iterable[LabelledPeriod]
) -> Histogram:
    interval = interval_for(period)
    top = charts.round_up(max((sum(bar.values()) for bar in counts.values()), default=0), "count")
    first = charts.floor(period[0], interval)
    last = max([charts.floor(period[1] - timedelta(microseconds=1), interval), *counts]) + interval
    frame, scale = Frame((first, last), top), (BOTTOM - TOP) / top
    bars = []
    for start, by_category in sorted(counts.items()):
        parts, bottom = [], float(BOTTOM)
        for category, count in by_category.items():
            # A minimum height keeps one incident visible next to thousands.
            height = round(max(count * scale, 1, 2.5 / len(by_category)), 1)
            parts.append((category, bottom := round(bottom - height, 1), height, count))
        width = min(round(80 * (interval / (last - first)), 2), _MAX_WIDTH)
        bars.append(Bar(round(frame.x(start + interval / 2) - width / 2, 2), width, (start, start + interval), parts))
    # A short gap in a long period is still drawn.
    shortest = (frame.period[1] - first) / 1000
    bands = frame.bands((start, max(end, start + shortest), reason) for start, end, reason in unwatched)
    outside = frame.bands((start, end, "") for start, end in periods.subtract([frame.period], [period]))
    grid_lines = [GridLine(round(BOTTOM - value * scale, 1), f"{value:,.0f}") for value in (top / 2, top)]
    return Histogram(interval, bars, bands, outside, grid_lines, frame.ticks)


def tick_labels(tick: TimeTick) -> list[str]:
    """The time above the date. Side by side, they would not fit on a phone."""
    return [tick.label.split()[-1], f"{tick.at:%m-%d}"] if ":" in tick.label else [tick.label]

"""Computes the geometry of charts. X is in percent, so a chart fills any width while its text keeps its size."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import pairwise

from collector.incidents.model.bundle import Bundle, Signal
from collector.incidents.model.causes import Cause
from collector.incidents.model.finding import AFTER, BEFORE
from collector.reports import figures
from collector.reports.main_signals import main_signals
from collector.signals import names
from collector.util import humanize
from collector.util.periods import Period

# In pixels. They leave room for a label above the plot and for the times below it.
TOP, BOTTOM, HEIGHT = 22, 150, 172
EPOCH = datetime.fromtimestamp(0, UTC)
_MINUTES = (1, 2, 5, 10, 15, 30, 60, 180, 360, 720, 1440, 2 * 1440, 7 * 1440, 28 * 1440, 91 * 1440, 364 * 1440)
_STEPS = (timedelta(seconds=15), timedelta(seconds=30), *(timedelta(minutes=count) for count in _MINUTES))
_MAX_TICKS, _MAX_DOTS = 6, 60
_MAX_DATES = 4  # More would overlap on a phone.
# A line breaks where samples are further apart, or it would show values that were never measured.
_MAX_SAMPLE_INTERVAL = timedelta(seconds=90)
_MARKER_LABELS = {
    Cause.PRESSURE_ADMISSION: "refused",
    Cause.KUBELET_ADMISSION: "refused",
    Cause.PREEMPTED: "preempted",
    Cause.RUNTIME_OOM: "ended",
    Cause.STORAGE_LIMIT: "evicted",
}
LabelledPeriod = tuple[datetime, datetime, str]


@dataclass(frozen=True)
class GridLine:
    y: float
    label: str


@dataclass(frozen=True)
class TimeTick:
    x: float
    at: datetime
    label: str = ""


@dataclass(frozen=True)
class Band:
    x: float
    width: float
    label: str


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    label: str
    at: datetime


@dataclass(frozen=True)
class Frame:
    period: Period
    top: float
    unit: str = "count"

    def x(self, at: datetime) -> float:
        start, end = self.period
        return round(min(max((at - start) / (end - start), 0), 1) * 100, 2)

    def y(self, value: float) -> float:
        return round(BOTTOM - max(value, 0) / self.top * (BOTTOM - TOP), 1)

    @property
    def ticks(self) -> list[TimeTick]:
        start, end = self.period
        step = step_of((end - start) / _MAX_TICKS)
        times = (floor(start, step) + step * count for count in range(_MAX_TICKS + 2))
        form = "%H:%M:%S" if step < timedelta(minutes=1) else "%H:%M" if step < timedelta(days=1) else "%Y-%m-%d"
        if step < timedelta(days=1) < end - start:
            form = "%m-%d %H:%M"
        # A label near an edge would be clipped.
        ticks = [TimeTick(self.x(at), at, at.strftime(form)) for at in times if 7 < self.x(at) < 93]
        return ticks[::2] if "%d" in form and len(ticks) > _MAX_DATES else ticks

    @property
    def grid_lines(self) -> list[GridLine]:
        return [GridLine(self.y(value), humanize.amount(round(value), self.unit)) for value in (self.top / 2, self.top)]

    def bands(self, periods: Iterable[LabelledPeriod]) -> list[Band]:
        placed = ((self.x(start), self.x(end), label) for start, end, label in periods)
        return [Band(left, max(round(right - left, 2), 0.3), label) for left, right, label in placed if right > left]


@dataclass(frozen=True)
class Curve:
    name: str
    description: str
    frame: Frame
    lines: list[str]  # The `points` attribute of each polyline.
    dots: list[Dot]
    threshold: GridLine | None
    failures: list[TimeTick]
    unwatched: list[Band]


def floor(at: datetime, step: timedelta) -> datetime:
    return at - (at - EPOCH) % step


def curves(bundle: Bundle) -> tuple[list[Curve], list[Curve]]:
    """Returns the curves that support the verdict, and the other curves."""
    signals = figures.distinct(bundle.signals)
    signals += filter(None, [figures.culprit_signal(bundle)])
    times = [at for signal in signals for at, _ in signal.points]
    # If OOM kills have repeated for hours, draw only the latest.
    if times and max(times) - min(times) > 4 * BEFORE:
        times = [at for at in times if at >= bundle.last_seen - BEFORE] or times
    if not times:
        return [], []
    period = min(*times, bundle.last_seen), max(*times, bundle.last_seen + AFTER / 4)
    kills = [kill.at for kill in bundle.oom.kills] if bundle.oom else []
    label = _MARKER_LABELS.get(bundle.cause) or ("killed" if kills else "evicted" if bundle.eviction else "failed")
    failures = [(at, label) for at in kills or [bundle.last_seen]]
    unwatched = [(gap.start, gap.end or period[1], gap.reason) for gap in bundle.gaps if gap.source == "summary"]
    drawn = list(filter(None, (curve(signal, period, failures, unwatched) for signal in signals)))
    by_name = {chart.name: chart for chart in drawn}
    wanted = (name for signal in main_signals(bundle) for name in (signal, names.estimate_of(signal)))
    main = [by_name[name] for name in dict.fromkeys(wanted) if name in by_name]
    return main, [chart for chart in drawn if chart not in main]


def curve(
    signal: Signal,
    period: Period,
    failures: Sequence[tuple[datetime, str]],
    unwatched: Iterable[LabelledPeriod] = (),
    max_interval: timedelta = _MAX_SAMPLE_INTERVAL,
) -> Curve | None:
    points = [(at, value) for at, value in signal.points if period[0] <= at <= period[1]]
    if not points:
        return None
    highest_value = max(signal.threshold or 0, *(value for _, value in points))
    frame = Frame(period, round_up(highest_value, signal.unit), signal.unit)
    # Break a container's line at each kill, or its usage would seem to shrink towards the kill.
    kills = [at for at, _ in failures] if names.is_of_container(signal.name) else []
    runs = [points[:1]]
    for (before, _), (at, value) in pairwise(points):
        if at - before > max_interval or any(before <= kill < at for kill in kills):
            runs.append([])
        runs[-1].append((at, value))
    dotted = points if len(points) <= _MAX_DOTS else [run[0] for run in runs if len(run) == 1]
    lowest, highest, threshold = figures.extremes(signal)
    show = partial(humanize.amount, unit=signal.unit)
    kind = signal.threshold_source if signal.threshold_source in ("limit", "request") else "threshold"
    return Curve(
        name=signal.name,
        description=f"{lowest} to {highest}" + ("" if signal.source == "kubelet" else f", from {signal.source}"),
        frame=frame,
        lines=[" ".join(f"{frame.x(at)},{frame.y(value)}" for at, value in run) for run in runs],
        dots=[Dot(frame.x(at), frame.y(value), show(value), at) for at, value in dotted],
        threshold=None if signal.threshold is None else GridLine(frame.y(signal.threshold), f"{kind} {threshold}"),
        failures=[TimeTick(frame.x(at), at, label) for at, label in failures if period[0] <= at <= period[1]],
        unwatched=frame.bands(unwatched),
    )


def step_of(at_least: timedelta) -> timedelta:
    return next((step for step in _STEPS if step >= at_least), _STEPS[-1] * math.ceil(at_least / _STEPS[-1]))


def round_up(value: float, unit: str) -> float:
    """Rounds up to a number whose half is also round, for the two grid lines."""
    value = max(value, 2)
    scale = 1024 ** int(math.log(value, 1024)) if unit == "bytes" else 1
    magnitude = 10 ** int(math.log10(value / scale))
    tops = (scale * magnitude * factor for factor in (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10))
    return float(next((top for top in tops if top >= value and top % 2 == 0), value))

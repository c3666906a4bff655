"""Which signal crossed which threshold, and when. The kubelet's message names only the resource."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from collector.signals import names
from collector.signals.sample import Point
from collector.signals.thresholds import Threshold, Thresholds

# The figure that the kubelet evicted on is often in the first sample after the event.
_SHORTLY_AFTER = 15
_RECENT = 90
# Percentages of a capacity that was read at another moment.
_TOLERANCE = 0.001


@dataclass(frozen=True)
class Crossing:
    signal: str | None
    threshold: Threshold | None
    matched_message: bool = False  # A sample holds the very figure that the message gives as available.
    crossed_at: int | None = None
    lowest: int | None = None  # Of the samples around the eviction.


def find_crossing(
    candidates: Sequence[str],
    series: Mapping[str, Sequence[Point]],
    thresholds: Thresholds,
    *,
    at: int,
    stated_threshold: int | None,
    stated_available: int | None,
) -> Crossing:
    """`candidates` are the signals of the resource that ran short, the usual one first."""
    distinct = dict.fromkeys(_plain_name(each, thresholds) for each in candidates)
    near = {
        name: [value for time, value in series.get(name, ()) if at - _RECENT <= time <= at + _SHORTLY_AFTER]
        for name in distinct
    }
    lines = {
        name: _threshold(name, thresholds, stated_threshold, min(values, default=None)) for name, values in near.items()
    }
    matching = [name for name, values in near.items() if stated_available in values]
    # A threshold that is configured for one signal alone, as a soft one is, names it.
    configured = [name for name, line in lines.items() if line and line.kind and stated_threshold is not None]
    possible = matching or configured or list(distinct)

    def room(name: str) -> int:
        line = lines[name]
        return min(near[name]) - (line.value if line else 0)

    signal = (
        possible[0] if len(possible) == 1 else min((name for name in possible if near[name]), key=room, default=None)
    )
    if signal is None:
        return Crossing(None, lines[possible[0]])
    line = lines[signal]
    crossed_at = _crossed_at(series.get(signal, ()), line.value, at) if line else None
    return Crossing(signal, line, bool(matching), crossed_at, min(near[signal], default=None))


def _plain_name(signal: str, thresholds: Thresholds) -> str:
    filesystem, _, measure = signal.partition(".")
    if filesystem in names.FILESYSTEMS and thresholds.is_on_nodefs(signal):
        return f"nodefs.{measure}"
    return signal


def _threshold(signal: str, thresholds: Thresholds, stated: int | None, lowest: int | None) -> Threshold | None:
    known = thresholds.of(signal)
    if stated is not None:
        # Equal to a default is no proof that it is hard.
        same = (each for each in known if each.source == "configz" and abs(each.value - stated) <= stated * _TOLERANCE)
        return replace(next(same, Threshold(stated, "message")), value=stated, source="message")
    crossed = (each for each in known if lowest is not None and lowest < each.value)
    return next(crossed, None) or max(known, key=lambda each: each.value, default=None)


def _crossed_at(points: Sequence[Point], threshold: int, at: int) -> int | None:
    """The start of the last stretch below the line."""
    before = [point for point in points if point[0] <= at + _SHORTLY_AFTER]
    while before and before[-1][1] >= threshold and before[-1][0] >= at - _RECENT:
        before.pop()
    below = list(takewhile(lambda point: point[1] < threshold, reversed(before)))
    return below[-1][0] if below and below[0][0] >= at - _RECENT else None

"""Healthy memory curves from formulas. Each is an hour long, and has a little noise."""

import math
import random

from benchmarks.curves.node import Usage
from benchmarks.curves.record import INTERVAL

_PEAK, _NOISE, _SECONDS = 1000, 0.005, 3600


def warm_up(plateau: float, seconds: float) -> Usage:
    """Nears the plateau ever more slowly, as a cache with random keys does."""
    return lambda second: plateau * (1 - 0.9 * math.exp(-second / seconds))


def sawtooth(low: float, high: float, period: float) -> Usage:
    return lambda second: low + (high - low) * (second % period) / period


def _ramp(seconds: float) -> Usage:
    """Rises at an even rate, and stops at once. Until then, nothing tells it from a leak."""
    return lambda second: _PEAK * min(1, 0.1 + 0.9 * second / seconds)


def _steps(seconds: float) -> Usage:
    """A heap that grows by half each time it is full."""
    return lambda second: min(_PEAK, 100 * 1.5 ** (second // seconds))


def _from_a_peak(usage: Usage, period: float) -> Usage:
    return lambda second: usage(second + period - 30)


def _times(first: Usage, second: Usage) -> Usage:
    return lambda at: first(at) * second(at)


def healthy_curves() -> dict[str, list[float]]:
    """In Mi."""
    shapes = {
        **{f"sawtooth-{period}s": sawtooth(400, _PEAK, period) for period in (45, 150)},
        "sawtooth-600s-from-a-peak": _from_a_peak(sawtooth(400, _PEAK, 600), 600),
        "sawtooth-600s-from-a-trough": sawtooth(400, _PEAK, 600),
        **{f"warm-up-{seconds}s": warm_up(_PEAK, seconds) for seconds in (60, 300, 900)},
        "warm-up-under-a-sawtooth": _times(warm_up(_PEAK, 300), sawtooth(0.6, 1, 90)),
        "steps-120s": _steps(120),
        **{f"ramp-{seconds}s": _ramp(seconds) for seconds in (120, 1200)},
    }
    noise, seconds = random.Random(1), range(0, _SECONDS, INTERVAL)
    return {name: [usage(at) * noise.gauss(1, _NOISE) for at in seconds] for name, usage in shapes.items()}

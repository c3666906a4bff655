"""Sorts a container's readings into start-up, bursts and steady state."""

from collections.abc import Sequence

from collector.usage.envelopes.record import RESOURCES, STOPPING, UNKNOWN, UNREADY, PhaseSketches, Trend

_MIN_STARTUP_SECONDS, _STARTUP_SECONDS, _UNREADY_STARTUP_SECONDS = 30, 120, 900
_STARTUP_END_DROP = 0.25  # Start-up ends early if usage falls this share below its peak.
_BURST_RATIO = 1.5
_MAX_BURST_SECONDS = 300  # Usage that stays high for longer is the new steady state.
# A smaller change is noise, even when the usage is very low.
_NOISE = {"cpu": 50, "memory": 8 * 2**20, "ephemeral-storage": 8 * 2**20}
_COLUMNS = [(index, resource, _NOISE[resource]) for index, resource in enumerate(RESOURCES)]
_SMOOTHING = 0.3

# The time, the seconds that it stands for, the container's age, the pod's state, and the value of each resource.
CountedReading = tuple[int, int, int, int, tuple[int, int, int]]


def add_readings(usage: dict[str, PhaseSketches], trends: dict[str, Trend], readings: Sequence[CountedReading]) -> None:
    """Adds the readings of one run, oldest first. `usage` and `trends` are by resource."""
    for index, resource, noise in _COLUMNS:
        sketches, trend = usage.get(resource), trends.get(resource)
        for second, weight, age, state, values in readings:
            if (value := values[index]) == UNKNOWN:
                continue
            if sketches is None:
                sketches = usage[resource] = PhaseSketches()
            if trend is None:
                trend = trends[resource] = Trend(value, value if _is_starting(age, state) else None)
            if state == STOPPING:
                sketches.other_peak = max(value, sketches.other_peak or 0)
            elif trend.startup_peak is not None and _continues_startup(trend, value, noise, age, state):
                sketches.startup.add(value, weight)
            elif value - trend.baseline > noise and _continues_burst(sketches, trend, value, second):
                sketches.bursts.add(value, weight)
            else:
                if value != trend.baseline:
                    trend.baseline = round(trend.baseline + _SMOOTHING * (value - trend.baseline))
                trend.burst_since = None
                sketches.steady.add(value, weight)


def _continues_startup(trend: Trend, value: int, noise: int, age: int, state: int) -> bool:
    peak = trend.startup_peak or 0
    has_dropped = age >= _MIN_STARTUP_SECONDS and peak - value > max(noise, _STARTUP_END_DROP * peak)
    if _is_starting(age, state) and (state == UNREADY or not has_dropped):
        trend.baseline, trend.startup_peak = value, max(value, peak)
        return True
    trend.baseline, trend.startup_peak = min(value, trend.baseline), None
    return False


def _continues_burst(sketches: PhaseSketches, trend: Trend, value: int, second: int) -> bool:
    """Also true for the first reading of a burst."""
    if value <= trend.baseline * _BURST_RATIO:
        return False
    if trend.burst_since is None:
        trend.burst_since = second
        sketches.burst_count += 1
    if second - trend.burst_since <= _MAX_BURST_SECONDS:
        return True
    trend.baseline = value
    return False


def _is_starting(age: int, state: int) -> bool:
    return age < (_UNREADY_STARTUP_SECONDS if state == UNREADY else _STARTUP_SECONDS)

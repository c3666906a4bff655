"""Keeps the memory curve of each container's run in its workload's record, until no incident can need the curve."""

from collections.abc import Iterable

from collector.signals.container_usage import LOOKBACK
from collector.signals.memory_curve import MemoryCurve
from collector.usage.envelopes import intervals
from collector.usage.envelopes.record import UsageRecord

# The current run, and the killed ones that are not yet copied to their incident.
_MAX_RUNS = 4
# How long a curve outlives its last reading. Only time in which the workload was sampled counts, so that an outage of
# Inquest drops no curve.
_SHORT_RUN_KEPT_SECONDS, _LONG_RUN_KEPT_SECONDS = 3600, 6 * 3600


def add_readings(record: UsageRecord, name: str, readings: Iterable[tuple[int, int, int]]) -> None:
    """`name` is `pod/container`. A reading is its time, the container's start time and the memory usage."""
    curves = record.runs.get(name, [])
    curve = curves[0] if curves else None
    for second, started, memory in readings:
        if memory <= 0:
            continue
        if curve is None or not curve.is_of_run(started):
            curve = next((known for known in curves if known.is_of_run(started)), None)
        if curve is None:
            curves.append(curve := MemoryCurve(started, second, second))
        curve.add(second, memory)
    if len(curves) > 1:
        *ended, current = sorted(curves, key=lambda curve: curve.last)
        curves = [*filter(is_long, ended), current][-_MAX_RUNS:]
    if curves:
        record.runs[name] = curves


def drop_ended(record: UsageRecord) -> None:
    sampled: intervals.Intervals = []
    for version in record.versions:
        for container in version.containers.values():
            for start, end in container.window:
                intervals.add(sampled, start, end)
    short, long = (_seconds_back(sampled, kept) for kept in (_SHORT_RUN_KEPT_SECONDS, _LONG_RUN_KEPT_SECONDS))
    for name in [name for name, curves in record.runs.items() if curves[0].last < short]:
        record.runs[name] = [curve for curve in record.runs[name] if curve.last >= (long if is_long(curve) else short)]
        if not record.runs[name]:
            del record.runs[name]


def is_long(curve: MemoryCurve) -> bool:
    """An incident has every sample of a shorter run."""
    return curve.last - curve.started > LOOKBACK.total_seconds()


def _seconds_back(sampled: intervals.Intervals, seconds: int) -> int:
    """The time after which the intervals hold this many seconds, or 0."""
    for start, end in reversed(sampled):
        if end - start >= seconds:
            return end - seconds
        seconds -= end - start
    return 0

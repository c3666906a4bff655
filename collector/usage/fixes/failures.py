"""Turns a workload's incidents into failures with a time, a kind and a count."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from collector.incidents.evidence.kills import LATEST_KEPT
from collector.incidents.model.bundle import Bundle, Incident
from collector.incidents.model.causes import Category, Cause

Kind = Literal["kill", "eviction", "wait"]

_KILLS = (Cause.RUNTIME_OOM, Cause.PROBE_KILL, Cause.UNEXPLAINED_SIGKILL)
# Drains, spot interruptions and lost nodes are left out: no change to the workload stops them.
_EVICTIONS = (Cause.STORAGE_LIMIT, Cause.PREEMPTED, Cause.KUBELET_PREEMPTION, Cause.UNEXPLAINED_EVICTION)
_MAX_RUNS = 200


class Failure(NamedTuple):
    """Times are seconds since the epoch. Only a wait, or kills whose single times are not known, have a length."""

    incident: Incident
    kind: Kind
    start: int
    end: int
    number: int = 1

    @property
    def is_open_wait(self) -> bool:
        return self.kind == "wait" and self.incident.resolved_at is None


def kind_of(cause: Cause) -> Kind | None:
    if cause.is_wait:
        return "wait"
    if cause.category is Category.CONTAINER_OOM or cause in _KILLS:
        return "kill"
    return "eviction" if cause.category is Category.NODE_PRESSURE_EVICTION or cause in _EVICTIONS else None


def has_hidden_kills(incident: Incident) -> bool:
    """Whether only the incident's bundle has the times of some of its kills."""
    return kind_of(incident.cause) == "kill" and incident.occurrences > 2


def failures_of(incident: Incident, watched_until: int) -> Iterator[Failure]:
    first, last = int(incident.first_seen.timestamp()), int(incident.last_seen.timestamp())
    match kind_of(incident.cause):
        case "wait":
            end = int(incident.resolved_at.timestamp()) if incident.resolved_at else max(last, watched_until)
            yield Failure(incident, "wait", first, end)
        case "eviction":
            yield Failure(incident, "eviction", first, first)
        case "kill":
            kills = incident.oom.kills if isinstance(incident, Bundle) and incident.oom else ()
            times = [int(kill.at.timestamp()) for kill in kills] or [last, first][: incident.occurrences][::-1]
            yield from (Failure(incident, "kill", second, second) for second in times)
            if (omitted := incident.occurrences - len(times)) > 0:
                yield from _omitted_kills(incident, times, omitted)


def _omitted_kills(incident: Incident, times: list[int], omitted: int) -> Iterator[Failure]:
    """A bundle has the first and the latest kills. Those between are taken to come in runs like the latest.

    If they were spread evenly, a container that fails only at night would seem to fail all day.
    """
    if len(times) <= LATEST_KEPT:
        yield Failure(incident, "kill", times[0], times[-1], omitted)
        return
    start, end = times[-LATEST_KEPT - 1], times[-LATEST_KEPT]
    runs = min(math.ceil(omitted / LATEST_KEPT), _MAX_RUNS)
    spacing = (end - start) // runs
    length = min(spacing, (times[-1] - end) * omitted // (runs * (LATEST_KEPT - 1)))
    for run in range(runs):
        number = omitted * (run + 1) // runs - omitted * run // runs
        yield Failure(incident, "kill", start + run * spacing, start + run * spacing + length, number)

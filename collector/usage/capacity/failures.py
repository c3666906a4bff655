"""Counts the kills of one incident that fall into a period."""

from collections import Counter

from collector.incidents.evidence.kills import FIRST_KEPT
from collector.incidents.model.bundle import Bundle
from collector.util.periods import Period

# By the name of the figure: incidents, failures, kills, estimated, still_waiting and waited_longer.
FailureTally = Counter[str]


def kills_in(bundle: Bundle, window: Period) -> tuple[int, bool]:
    """Also returns whether the count is an estimate: kills whose times were not kept are taken as evenly spread."""
    listed = sorted(kill.at for kill in bundle.oom.kills) if bundle.oom else []
    times = listed if len(listed) > 1 else [bundle.first_seen, bundle.last_seen][: bundle.occurrences]
    count = sum(window[0] <= at <= window[1] for at in times)
    if (omitted := bundle.occurrences - len(times)) <= 0:
        return count, False
    start, end = times[FIRST_KEPT - 1 : FIRST_KEPT + 1] if len(times) > FIRST_KEPT else (times[0], times[-1])
    if window[0] <= start and end <= window[1]:
        return count + omitted, False
    if end < window[0] or window[1] < start:
        return count, False
    return count + round(omitted * ((min(end, window[1]) - max(start, window[0])) / (end - start))), True

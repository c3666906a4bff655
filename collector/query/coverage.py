"""Works out when a cluster was watched and its nodes were sampled, for `inquest coverage`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta

import msgspec

from collector.observations import Cursor, Gap
from collector.util.errors import InquestError
from collector.util.periods import Period, subtract

# Several sampling intervals of a node that is not under pressure.
SAMPLING_SLACK = timedelta(minutes=3)
# An idle watch confirms its cursor, and a healthy node is sampled, at least this often.
_STILL_CURRENT = timedelta(seconds=90)
EXPIRED, BRIEF_WAITS_EXPIRED = "retention", "brief-waits"
# The sources of gaps that can hide a whole incident.
INCIDENT_HIDING_SOURCES = ("pods", "events", "nodes", "investigator", EXPIRED)
NOT_RUNNING = "Inquest was not running."
_NOT_SAMPLED = "The node was not sampled: Inquest was not running, sampling was off, or the node did not exist."


class SampledPeriod(msgspec.Struct):
    """A period in which a node was sampled or, without a node, in which a recording ran."""

    node: str | None
    start: datetime
    end: datetime


class UnwatchedPeriod(msgspec.Struct):
    start: datetime
    end: datetime
    reason: str


class NodeCoverage(msgspec.Struct, kw_only=True):
    name: str
    incidents: int
    seen_seconds: int
    seen_share: float
    blind: list[UnwatchedPeriod]


class Coverage(msgspec.Struct, kw_only=True):
    cluster: str
    since: datetime
    until: datetime
    namespaces: list[str] | None  # None if all were watched.
    watch: NodeCoverage
    nodes: list[NodeCoverage]


def window_of(since: datetime | None, until: datetime | None, now: datetime) -> Period:
    """The period ends no later than now, and is one day long by default."""
    end = min(until or now, now)
    if since and since >= now:
        raise InquestError("since must be in the past; give an age such as 24h")
    return since or end - timedelta(days=1), end


def measure(
    cluster: str,
    window: Period,
    cursors: Mapping[str, Cursor],
    spans: Sequence[SampledPeriod],
    gaps: Sequence[Gap],
    incidents: Mapping[str | None, int],
) -> Coverage:
    watched = [period for _, period in _watched(cursors, window[1])]
    watched += [(span.start, span.end) for span in spans if span.node is None]
    watch_gaps = [gap for gap in gaps if gap.node is None and gap.source in INCIDENT_HIDING_SOURCES]
    watch = _coverage_of(cluster, window, watched, watch_gaps, sum(incidents.values()), NOT_RUNNING)

    sampled: defaultdict[str, list[Period]] = defaultdict(list)
    sample_gaps: defaultdict[str, list[Gap]] = defaultdict(list)
    for span in spans:
        if span.node:
            sampled[span.node].append(_extend_if_current((span.start, span.end), window[1]))
    for gap in gaps:
        if gap.node and gap.source == "summary":
            sample_gaps[gap.node].append(gap)
    names = sorted({*sampled, *sample_gaps, *filter(None, incidents)})
    nodes = [
        _coverage_of(name, window, sampled[name], sample_gaps[name], incidents.get(name, 0), _NOT_SAMPLED)
        for name in names
    ]
    namespaces = watched_namespaces(cursors, window)
    return Coverage(cluster=cluster, since=window[0], until=window[1], namespaces=namespaces, watch=watch, nodes=nodes)


def is_current(cursors: Mapping[str, Cursor], now: datetime) -> bool:
    return any(end >= now for _, (_, end) in _watched(cursors, now))


def watched_namespaces(cursors: Mapping[str, Cursor], window: Period) -> list[str] | None:
    current = [namespace for namespace, (_, end) in _watched(cursors, window[1]) if end >= window[0]]
    return sorted(current) if current and "" not in current else None


def _watched(cursors: Mapping[str, Cursor], until: datetime) -> Iterator[tuple[str, Period]]:
    """For each namespace ("" means all), the period in which both pods and events were watched."""
    for namespace in {stream.partition("/")[2] for stream in cursors}:
        pods, events = (cursors.get(f"{name}/{namespace}".rstrip("/")) for name in ("pods", "events"))
        if pods and events:
            yield namespace, _extend_if_current((max(pods.since, events.since), min(pods.at, events.at)), until)


def _extend_if_current(period: Period, until: datetime) -> Period:
    return (period[0], until) if timedelta(0) < until - period[1] < _STILL_CURRENT else period


def _period(gap: Gap, window: Period) -> Period:
    return gap.start, gap.end or window[1]


def _coverage_of(
    name: str, window: Period, running: list[Period], gaps: Sequence[Gap], incidents: int, default_reason: str
) -> NodeCoverage:
    unexplained = subtract([window], subtract(running, [_period(gap, window) for gap in gaps]))
    unwatched: list[UnwatchedPeriod] = []
    # Where gaps overlap, the reason shown is that of the pods, because their gap hides the most.
    for gap in sorted(gaps, key=lambda gap: (gap.source != "pods", gap.identity)):
        rest, reason = subtract(unexplained, [_period(gap, window)]), f"{gap.source}: {gap.reason}"
        unwatched += (UnwatchedPeriod(start, end, reason) for start, end in subtract(unexplained, rest))
        unexplained = rest
    unwatched += (UnwatchedPeriod(start, end, default_reason) for start, end in unexplained)
    unwatched.sort(key=lambda period: period.start)
    length = (window[1] - window[0]).total_seconds()
    seconds = length - sum((period.end - period.start).total_seconds() for period in unwatched)
    share = round(seconds / length, 6) if length else 0
    return NodeCoverage(name=name, incidents=incidents, seen_seconds=round(seconds), seen_share=share, blind=unwatched)

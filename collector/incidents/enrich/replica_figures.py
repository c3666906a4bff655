"""Cuts one incident's figures from its workload's history, and joins them to those that were stored."""

from datetime import UTC, datetime

from collector.incidents.model.impact import Impact
from collector.state.replicas.history import Outcome, ReplicaHistory
from collector.state.replicas.tracker import second

_SHOWN_BEFORE = 60
_MAX_POINTS, _MAX_PERIODS = 48, 20

_Point = tuple[datetime, int, int]
_Period = tuple[datetime, datetime | None]


def time_of(at: int) -> datetime:
    return datetime.fromtimestamp(at, UTC)


def measure(
    history: ReplicaHistory, start: int, end: int | None, outcome: Outcome | None, earlier: Impact | None
) -> Impact:
    """`earlier` has the figures from before the history begins. Its last point holds until then."""
    began = max(start, history.times[0], second(earlier.points[-1][0]) if earlier else start)
    end = None if end is None else max(end, began)
    first = history.index_at(began)
    last = len(history.times) - 1 if end is None else history.index_at(end)
    # The point at the end is the one that ended the shortage.
    ready = history.ready[first : max(first + 1, last if history.times[last] == end else last + 1)]
    fewest = min(ready)
    desired = history.desired[first + ready.index(fewest)]
    if earlier and earlier.fewest_ready is not None and earlier.fewest_ready <= fewest:
        fewest, desired = earlier.fewest_ready, earlier.desired or 0
    periods, seconds = _outages(history, began, end, earlier)
    shown_from = max(start - _SHOWN_BEFORE, history.times[0], min(start, history.first_pod_at))
    points = _points(history, began if earlier else shown_from, last)
    if earlier:
        points = _thinned([point for point in earlier.points if point[0] < points[0][0]], points)
    if end is not None and points[-1][0] < time_of(end):
        points.append((time_of(end), *points[-1][1:]))
    return Impact(
        since=earlier.since if earlier else time_of(start),
        until=None if end is None else time_of(end),
        outcome=outcome and outcome.value,
        fewest_ready=fewest,
        desired=desired,
        desired_source="deployment" if history.is_desired_known else "pods",
        seconds_with_none_ready=seconds,
        periods_with_none_ready=periods[-_MAX_PERIODS:],
        points=points,
        unwatched=_unwatched(history, start, earlier),
    )


def _unwatched(history: ReplicaHistory, start: int, earlier: Impact | None) -> list[_Period]:
    since = time_of(history.times[0])
    if earlier is None:
        return [(time_of(start), since)] if time_of(start) < since else []
    # Nothing follows a workload that is back, so it may have been down again for longer than the history shows.
    if earlier.until and earlier.until < since and history.missing[0]:
        return [*earlier.unwatched, (earlier.until, since)][-_MAX_PERIODS:]
    return earlier.unwatched


def _outages(history: ReplicaHistory, start: int, end: int | None, earlier: Impact | None) -> tuple[list[_Period], int]:
    """The latest periods with no ready replica, and the seconds of all that have ended."""
    starts, ends = history.outages(start, end)
    periods = list(earlier.periods_with_none_ready) if earlier else []
    if earlier and (open_since := earlier.none_ready_since):
        del periods[-1]
        if starts[:1] == [start]:
            starts[0] = second(open_since)
        else:
            starts, ends = [second(open_since), *starts], [start, *ends]
    seconds = sum(ends) - sum(starts[: len(ends)]) + ((earlier and earlier.seconds_with_none_ready) or 0)
    latest = range(max(0, len(starts) - _MAX_PERIODS), len(starts))
    periods += ((time_of(starts[index]), time_of(ends[index]) if index < len(ends) else None) for index in latest)
    return periods, seconds


def _points(history: ReplicaHistory, start: int, last: int) -> list[_Point]:
    """The first and the last change, and the worst of each run of changes between them."""
    first = history.index_at(start)
    run = -(-(last - first) // _MAX_POINTS) or 1
    cuts = sorted({first, *range(first + 1, last, run), last})
    return [
        (time_of(max(start, history.times[left])), min(history.ready[left:right]), max(history.desired[left:right]))
        for left, right in zip(cuts, [*cuts[1:], last + 1], strict=True)
    ]


def _thinned(old: list[_Point], new: list[_Point]) -> list[_Point]:
    points = old + (new[1:] if old and old[-1][1:] == new[0][1:] else new)
    while len(points) > _MAX_POINTS + 2:
        # Joins the two points that cover the least time. The first and the last stay.
        index = min(range(1, len(points) - 2), key=lambda index: points[index + 2][0] - points[index][0])
        one, other = points[index : index + 2]
        points[index : index + 2] = [(one[0], min(one[1], other[1]), max(one[2], other[2]))]
    return points

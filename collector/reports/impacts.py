"""An incident's impact in sentences, for the terminal, pages, reports and alerts."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from collector.incidents.model.impact import Impact, LostWork
from collector.reports.table import Table, and_more
from collector.state.replicas.history import Outcome
from collector.util import humanize, periods

_MAX_ROWS = 10
_UNKNOWN = {
    "not_watched": "Inquest did not watch the workload's pods at the time",
    "pod_not_seen": "Inquest saw only events of the pod",
    "desired_not_known": "Inquest did not see how many replicas the controller wants",
}
# The sentence for each outcome, and its words in a table.
_OUTCOMES: dict[str | None, tuple[str, str]] = {
    Outcome.BACK: ("The workload was back after {}.", "back"),
    Outcome.ADMITTED: ("The job was admitted after {}.", "admitted"),
    Outcome.COMPLETED: ("The remaining pods completed after {}.", "completed"),
    Outcome.SCALED_DOWN: ("The workload was scaled down or deleted after {}.", "scaled down or deleted"),
    Outcome.DELETED: ("The workload was deleted after {}.", "deleted"),
    Outcome.NOT_REPLACED: ("The workload did not come back: nothing had replaced the pod after {}.", "not replaced"),
}
_OF_WAIT = "The wait ended after {}.", "the wait ended"
_NOT_BACK = (Outcome.SCALED_DOWN, Outcome.DELETED, Outcome.NOT_REPLACED)


def describe(impact: Impact | None) -> str | None:
    return " ".join(_sentences(impact)) if impact else None


def changes(impact: Impact) -> Table:
    """For where no chart can be drawn."""
    rows = [(humanize.timestamp(at), ready, desired) for at, ready, desired in impact.points]
    shown = rows[-_MAX_ROWS:] if len(rows) > 1 else []
    return Table(("From", "Ready", "Desired"), shown, and_more(len(rows) - _MAX_ROWS, " before these, in the JSON"))


def ended_without_return(impact: Impact | None) -> bool:
    return impact is not None and impact.outcome in _NOT_BACK


def outcome_words(impact: Impact) -> str:
    return _OUTCOMES.get(impact.outcome, _OF_WAIT)[1] if impact.until else "not back yet"


def seconds(count: int) -> str:
    return humanize.duration(timedelta(seconds=count))


def _sentences(impact: Impact) -> Iterator[str]:
    if impact.unknown or impact.since is None:
        reason = _UNKNOWN.get(impact.unknown or "")
        yield f"Ready replicas are not known{f': {reason}' if reason else ''}."
    else:
        yield from _replicas(impact, impact.since)
    if impact.lost_work:
        yield _lost(impact.lost_work)
    if impact.unwatched:
        yield _unwatched(impact)


def _replicas(impact: Impact, since: datetime) -> Iterator[str]:
    fewest, desired = impact.fewest_ready or 0, impact.desired or 0
    of_desired = f"{fewest:,} of {humanize.plural(desired, 'replica')}"
    is_whole = fewest >= desired > 0
    if is_whole:
        yield f"No replica was seen missing: {of_desired} stayed ready."
    elif desired:
        yield f"At the worst, {of_desired} {'was' if 1 in (fewest, desired) else 'were'} ready."
    none_for, none_since = impact.seconds_with_none_ready, impact.none_ready_since
    if none_for and not none_since:
        yield f"None was ready for {seconds(none_for)}."
    if none_since:
        earlier = f", and none was for {seconds(none_for)} before that" if none_for else ""
        yield f"None has been ready since {humanize.timestamp(none_since)}{earlier}."
    elif impact.until is None and impact.points and impact.points[-1][1] < impact.points[-1][2]:
        at, ready, wanted = impact.points[-1]
        yield f"The workload is not back: {ready:,} of {wanted:,} ready at {humanize.timestamp(at)}."
    if impact.until and not (is_whole and impact.outcome in (None, Outcome.BACK)):
        yield _OUTCOMES.get(impact.outcome, _OF_WAIT)[0].format(humanize.duration(impact.until - since))


def _lost(work: LostWork) -> str:
    pods = f" on {work.pods:,} pods" if work.pods > 1 else ""
    return f"Up to {seconds(work.seconds)} of work was lost{pods}."


def _unwatched(impact: Impact) -> str:
    if ongoing := [start for start, end in impact.unwatched if end is None]:
        return f"Inquest has not watched since {humanize.timestamp(min(ongoing))}, so the impact may be larger."
    cut = ((max(start, impact.since or start), min(end, impact.until or end)) for start, end in impact.unwatched if end)
    length = sum((end - start for start, end in periods.merge(cut)), timedelta())
    return f"Inquest did not watch {humanize.duration(length)} of this time, so the impact may be larger."

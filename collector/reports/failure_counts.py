"""Builds the tables and notes on failures, for `inquest stats` and the stats page."""

from collections.abc import Iterator, Mapping

from collector.incidents.model.causes import KILL_CAUSES, Cause
from collector.reports import linking
from collector.reports.gpu_hours import number
from collector.reports.linking import Link, Target
from collector.reports.table import Table, and_more
from collector.usage.capacity.stats import FailureCount, Failures, StatsPeriod
from collector.util import humanize

Filters = Mapping[str, object]
_WAITS = tuple(cause for cause in Cause if cause.is_wait)


def notes(report: Failures) -> Iterator[str]:
    labels = ("This period: ", "Comparison period: ") if report.other_period else ("",)
    periods = list(filter(None, (report.period, report.other_period)))
    for label, period in zip(labels, periods, strict=True):
        length, seconds = (period.until - period.since).total_seconds(), period.watched_seconds
        watched = f"watched for {seconds / length:.0%} of the time" if seconds else "not watched"
        times = f"{humanize.timestamp(period.since)} to {humanize.timestamp(period.until)}"
        kills = f" and {humanize.plural(period.kills, 'kill')}" if period.kills else ""
        yield f"{label}{times}, {watched}, with {humanize.plural(period.incidents, 'incident')}{kills}."
    if any(period.failures not in (None, period.incidents) for period in periods):
        yield "Each kill is one failure. Any other incident is one failure, in the period in which it began."
    if estimated := max(period.estimated_incidents for period in periods):
        yield (
            f"The kills of {humanize.plural(estimated, 'incident')} are an estimate, "
            "because an incident keeps the times of only its first and its latest kills."
        )


def tables(report: Failures, given: Filters | None = None) -> dict[str, Table]:
    """`given` has the page's filters, which each link keeps."""
    filters = linking.subject_filters(given or {})
    lists = {"team": report.by_team, "workload": report.by_workload, "node": report.by_node, "cause": report.by_cause}
    return {f"By {field}": _table(report, field, counts, filters) for field, counts in lists.items()}


def _table(report: Failures, field: str, counts: list[FailureCount], filters: Filters) -> Table:
    rows = [_row(report, field, count, filters) for count in counts]
    # A column that is 0 in every row is left out.
    unused = [name for name in ("Kills", "Still waiting") if all(row.get(name) == "0" for row in rows)]
    columns = [name for row in rows[:1] for name in row if name not in unused]
    note = and_more(report.omitted.get(f"by_{field}", 0), "; narrow the filters to see them")
    return Table([name.strip() for name in columns], [[row[name] for name in columns] for row in rows], note)


def _row(report: Failures, field: str, count: FailureCount, filters: Filters) -> dict[str, str | None]:
    namespace, _, workload = count.name.partition("/")
    own = {"namespace": namespace, "workload": workload} if field == "workload" else {field: count.name}
    selected, period = {**filters, **own}, linking.between(report.period.since, report.period.until)
    row: dict[str, str | None] = {field.capitalize(): Link(count.name, _page(field, count.name, selected | period))}
    rates = _rates(count)
    this = _failures(count.failures, count.incidents, report.period, selected)
    if other := report.other_period:
        earlier = _failures(count.other_failures, count.other_incidents or 0, other, selected)
        row |= {"Comparison period": earlier, "Per day": number(rates[0]), "This period": this}
        row |= {"Per day ": number(rates[1]), "Change": _change(count)}
    else:
        row |= {"Failures": this, "Kills": _figure(count.kills, {"cause": KILL_CAUSES, **selected, **period})}
    waits = {"cause": _WAITS, **selected, "state": "open", "until": period["until"]}
    return row | {"Still waiting": _figure(count.still_waiting, waits)}


def _page(field: str, name: str, filters: Filters) -> Target:
    if field == "node":
        return linking.to_node(name, **{key: value for key, value in filters.items() if key != "node"})
    if field == "workload":
        namespace, _, workload = name.partition("/")
        others = {key: value for key, value in filters.items() if key not in ("namespace", "workload")}
        return linking.to_workload(namespace, workload, **others)
    return linking.to_incidents(**filters)


def _failures(failures: int | None, incidents: int, period: StatsPeriod, filters: Filters) -> str:
    """Also gives the number of incidents, which is what the list behind the link counts."""
    text = f"{incidents:,}"
    if failures not in (None, incidents):
        text = f"{failures:,} ({humanize.plural(incidents, 'incident')})"
    target = linking.to_incidents(**filters, **linking.between(period.since, period.until))
    return Link(text, target) if incidents else text


def _figure(count: int, filters: Filters) -> str:
    return Link(f"{count:,}", linking.to_incidents(**filters)) if count else "0"


def _rates(count: FailureCount) -> tuple[float | None, float | None]:
    if count.failures is None:
        return count.other_per_day, count.per_day
    return count.other_failures_per_day, count.failures_per_day


def _change(count: FailureCount) -> str | None:
    """Compares the daily rates. Neither an unwatched period nor a pod that waits may look like an improvement."""
    before, now = _rates(count)
    if before is None or now is None:
        return None
    if now <= before and (count.still_waiting or count.waited_longer):
        return "still waiting" if count.still_waiting else "waiting at the period's end"
    return f"{now / before - 1:+.0%}" if before else "new" if now else "none"

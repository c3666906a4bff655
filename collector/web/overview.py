"""Reads the data of the overview page. The node and workload pages show the same data, filtered."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import chain

from collector.incidents.model.causes import CATEGORY_LABELS, Category
from collector.query.coverage import NOT_RUNNING, UnwatchedPeriod
from collector.query.filters import Filter
from collector.query.folding import IncidentRow
from collector.query.grouping import IncidentState
from collector.query.replies import Count
from collector.reports import charts, histogram
from collector.store.incidents.coverage import ClusterStatus
from collector.store.incidents.folded import Folding, PagePosition
from collector.store.reader import Reader
from collector.util import humanize, periods
from collector.util.periods import Period

_BRIEF_ROWS, _TOP_ROWS = 10, 5


@dataclass(frozen=True)
class Overview:
    position: int  # The feed's position before the first query, so that the page misses no later change.
    watches: list[ClusterStatus]
    period: Period
    totals: dict[Category, int]
    still_open: int
    earlier: int  # How many began before the period. They are in the totals, but in no bar.
    chart: histogram.Histogram
    unwatched: list[UnwatchedPeriod]
    workloads: list[Count]
    nodes: list[Count]
    rows: list[IncidentRow]
    older: PagePosition | None
    brief_waits: int
    brief_rows: list[IncidentRow]

    @property
    def unwatched_time(self) -> timedelta:
        merged = periods.merge((gap.start, gap.end) for gap in self.unwatched)
        return sum((end - start for start, end in merged), timedelta())


async def read_overview(
    reader: Reader, filters: Filter, now: datetime, *, folding: Folding, position: PagePosition, limit: int
) -> Overview:
    head, watches = await reader.feed.head(fresh=True), await reader.cluster_statuses(filters)
    with_brief, by = replace(filters, without_brief=False), ["category", "state"]
    period = _period(filters, await reader.time_range(with_brief), watches, now)
    earlier = await reader.counts(with_brief.began_in(None, period[0]), by)
    during = await reader.counts(with_brief.began_in(period[0], None), by, interval=histogram.interval_for(period))

    over_time: defaultdict[datetime | None, Counter[Category]] = defaultdict(Counter)
    states: Counter[str | None] = Counter()
    for row in (*earlier.counts, *during.counts):
        states[row.key["state"]] += row.count
        if not (filters.without_brief and row.key["state"] == IncidentState.BRIEF):
            over_time[row.start][Category(row.key["category"] or "")] += row.count
    kinds = dict.fromkeys(chain(CATEGORY_LABELS, *over_time.values()))
    stacked = {at: {kind: counts[kind] for kind in kinds if counts[kind]} for at, counts in over_time.items() if at}

    rows, older = await reader.grouped(filters, limit=limit, folding=folding, position=position)
    brief_waits = states[IncidentState.BRIEF] if filters.without_brief else 0
    brief: list[IncidentRow] = []
    if brief_waits:
        only_brief = replace(with_brief, states=(IncidentState.BRIEF,))
        brief, _ = await reader.grouped(only_brief, limit=_BRIEF_ROWS, folding=Folding.NONE)
    unwatched = await _unwatched(reader, filters, period)
    return Overview(
        position=head,
        watches=watches,
        period=period,
        totals={kind: sum(counts[kind] for counts in over_time.values()) for kind in kinds},
        still_open=states[IncidentState.OPEN],
        earlier=over_time[None].total(),
        chart=histogram.histogram(period, stacked, ((gap.start, gap.end, gap.reason) for gap in unwatched)),
        unwatched=unwatched,
        workloads=[] if filters.workloads else await _top(reader, filters, "namespace", "family"),
        nodes=[] if filters.nodes else await _top(reader, filters, "node"),
        rows=rows,
        older=older,
        brief_waits=brief_waits,
        brief_rows=brief,
    )


def _period(filters: Filter, incidents: Period | None, watches: list[ClusterStatus], now: datetime) -> Period:
    """Covers all watched time. For a live cluster the period ends now, so that a stopped collector is noticed."""
    bounds = filters.began_in(filters.since, filters.until)
    since, until = bounds.began_from, bounds.began_before
    watched = [min(at, now) for watch in watches for at in watch.period or ()]
    is_live = since or any(watch.cursors for watch in watches)
    times = [*(incidents or ()), *watched, *([now] if is_live else [])] or [now]
    end = min(until, max(times)) if until else max(times)
    start = since or min(*times, end)
    return max(start, min(end, charts.EPOCH)), max(end, start + timedelta(seconds=1))


async def _unwatched(reader: Reader, filters: Filter, period: Period) -> list[UnwatchedPeriod]:
    reports = await reader.coverage(filters, period, with_nodes=False)
    unwatched = [] if reports else [UnwatchedPeriod(*period, NOT_RUNNING)]
    for report in reports:
        gaps, watched = report.watch.blind, report.namespaces
        asked_for = filter(reader.scope.has_pods_of, filters.namespaces)
        if watched is not None and (others := [name for name in asked_for if name not in watched]):
            gaps = [UnwatchedPeriod(*period, f"Inquest did not watch namespace {humanize.and_list(others)}.")]
        where = f"cluster {report.cluster}: " if len(reports) > 1 else ""
        unwatched += (UnwatchedPeriod(gap.start, gap.end, where + gap.reason) for gap in gaps)
    return sorted(unwatched, key=lambda gap: gap.start)


async def _top(reader: Reader, filters: Filter, field: str, *more: str) -> list[Count]:
    # Ask for one extra row: pending pods have no node, and may be the largest count.
    counts = await reader.largest(filters, [field, *more], limit=_TOP_ROWS + 1)
    return [row for row in counts if row.key[field]][:_TOP_ROWS]

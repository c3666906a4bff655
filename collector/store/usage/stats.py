"""Reads the figures for `inquest stats`."""

import asyncio
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from collector.kube.teams import DEFAULT_TEAM_LABEL
from collector.query.filters import BadFilter, Filter, StatsQuery
from collector.store.db.search import Search
from collector.store.incidents import coverage, listing
from collector.store.usage import capacity, gpu_spans
from collector.store.usage.failures import CountedFailures, count_failures
from collector.usage.capacity import stats
from collector.usage.capacity.gpu_days import gpus_over
from collector.usage.capacity.gpu_hours import FIGURES, GpuHoursReport, GpuHourSums
from collector.usage.capacity.owners import GpuOwner
from collector.usage.capacity.stats import Failures, GpuPrice, Gpus, Pending, Stats, StatsPeriod
from collector.util.periods import Period, subtract

_SHOWN_ROWS = 20


async def read_stats(search: Search, query: StatsQuery) -> Stats:
    window, known_until = await _window(search, query.now)
    other = _comparison_window(query, window)
    gpus, hours = await _gpus(search, window, query)
    other_hours = (await _gpus(search, other, query))[1] if other else None
    prices, models = query.prices, {part.model for resource in gpus for part in resource.by_model}
    for report in filter(None, (hours, other_hours)):
        models.update(model for name in FIGURES for model in getattr(report.total, name).by_model)

    async def pending(period: Period) -> Pending:
        if search.filters.teams:
            none = stats.percentiles({})
            return Pending(all=none, by_cause=[], until_running=none, until_ready=none)
        # A pod that was Pending when a recording ended may not have stayed Pending.
        return await capacity.read_pending(search, (period[0], min(period[1], known_until)))

    return Stats(
        since=window[0],
        until=window[1],
        pending=await pending(window),
        other_pending=other and await pending(other),
        gpus=gpus,
        gpu_day_cost=query.gpu_day_cost,
        failures=await _failures(search, window, other),
        gpu_hours=hours,
        other_gpu_hours=other_hours,
        gpu_prices=[
            GpuPrice(model=model, day_cost=prices.of(model), given_for=prices.name_for(model))
            for model in sorted(models)
        ],
        unused_prices=sorted(prices.by_model.keys() - set(map(prices.name_for, models))),
        teams=list(search.filters.teams),
    )


async def _gpus(search: Search, window: Period, query: StatsQuery) -> tuple[list[Gpus], GpuHoursReport]:
    """The sums of a long period take seconds, so they run in a thread while the watches go on."""
    label = query.team_label or DEFAULT_TEAM_LABEL
    gpus, prices, sums = list[Gpus](), query.prices, GpuHourSums(window, label)
    is_visible, teams = partial(_is_visible, search, label), search.filters.teams
    for cluster, periods in (await _watched_periods(search, window)).items():
        in_cluster = search.with_filters(clusters=(cluster,))
        levels = await capacity.read_unscoped_gpu_levels(in_cluster, window)
        stored = map(gpu_spans.decode, await gpu_spans.read_spans(in_cluster, window))
        spans = (span for span in stored if not teams or span.owner.team(label) in teams)
        await asyncio.to_thread(sums.add_cluster, cluster, periods, levels, spans, is_visible)
        if search.scope.namespaces is None:
            gpus += await asyncio.to_thread(gpus_over, cluster, levels, periods, window, prices)
    return gpus, sums.report(prices)


def _is_visible(search: Search, team_label: str, owner: GpuOwner | None) -> bool:
    """What `Search.in_workloads` does in SQL. Stranded GPUs without an owner are only in the unfiltered figures."""
    filters = search.filters
    if owner is None:
        return search.scope.namespaces is None and not (filters.namespaces or filters.workloads or filters.teams)
    if filters.teams and owner.team(team_label) not in filters.teams:
        return False
    is_named = any(name == owner.name and kind in (None, owner.kind.lower()) for kind, name in filters.workloads)
    is_in_namespace = owner.namespace in (filters.namespaces or (owner.namespace,))
    return search.scope.has_pods_of(owner.namespace) and is_in_namespace and (is_named or not filters.workloads)


async def _window(search: Search, now: datetime) -> tuple[Period, datetime]:
    """The period to report, which defaults to all that is stored, and the time at which the stored data ends."""
    filters, statuses = search.filters, await coverage.read_statuses(search)
    times = [at for status in statuses for at in status.period or ()]
    if not all(status.period for status in statuses) or not times:
        times += await listing.read_time_range(_whole_clusters(search)) or ()
        times = times + await capacity.read_time_range(search) or [now]
    is_live = any(status.cursors for status in statuses)
    end = min(filters.until or (now if is_live or filters.since else max(times)), max(now, *times))
    start = filters.since or min(*times, end)
    if start > end:
        raise BadFilter("since is in the future; give an age such as 7d")
    return (start, end), max(now, *times) if is_live else max(times)


def _comparison_window(query: StatsQuery, window: Period) -> Period | None:
    """If only one end is given, the comparison is as long as `window`."""
    length, since, until = window[1] - window[0], query.compare_since, query.compare_until
    if since is None and until is None:
        return (window[0] - length, window[0] - timedelta(microseconds=1)) if query.compare else None
    return (since, until or since + length) if since else ((until or window[0]) - length, until or window[0])


def _whole_clusters(search: Search) -> Search:
    return replace(search, filters=Filter(clusters=search.filters.clusters))


async def _watched_periods(search: Search, window: Period) -> dict[str, list[Period]]:
    return {
        report.cluster: subtract([window], [(unwatched.start, unwatched.end) for unwatched in report.watch.blind])
        for report in await coverage.read_coverage(_whole_clusters(search), window, with_nodes=False)
    }


async def _failures(search: Search, window: Period, other: Period | None) -> Failures:
    period, counts = await _count_failures(search, window)
    other_period, others = await _count_failures(search, other) if other else (None, CountedFailures())
    lists, omitted = {}, {}
    for field, by_name in counts.by_field.items():
        compared = stats.compare_counts(by_name, period, others.by_field[field], other_period, _SHOWN_ROWS)
        lists[f"by_{field}"], omitted[f"by_{field}"] = compared
    return Failures(period=period, other_period=other_period, omitted=omitted, **lists)


async def _count_failures(search: Search, window: Period) -> tuple[StatsPeriod, CountedFailures]:
    # With several clusters, time counts as watched if any cluster was watched.
    by_cluster = await _watched_periods(search, window)
    watched = subtract([period for periods in by_cluster.values() for period in periods], [])
    seconds = round(sum((end - start).total_seconds() for start, end in watched))
    counted = await count_failures(search, window, is_watched=seconds > 0)
    period = StatsPeriod(
        since=window[0],
        until=window[1],
        watched_seconds=seconds,
        incidents=counted.total["incidents"],
        failures=counted.total["failures"],
        kills=counted.total["kills"],
        estimated_incidents=counted.total["estimated"],
    )
    return period, counted

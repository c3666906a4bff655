"""Counts incidents. Whole time buckets come from the tallies, and the edges of the period from the incidents."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Integer, Select, Table, case, cast, func, literal_column, select, union_all

from collector.incidents.model.causes import Cause
from collector.kube.teams import TEAM_KEY
from collector.query import stand_ins
from collector.query.filters import LABEL_FIELD
from collector.query.replies import Count, Counts
from collector.query.words import OneOfCauses
from collector.store.db import tables
from collector.store.db.search import Search
from collector.store.incidents import tallies
from collector.store.incidents.rows import minute_of

# The name of a workload or pod is unique only within its namespace.
_COLUMNS = {"workload": ("namespace", "workload_kind", "workload_name"), "pod": ("namespace", "pod")}


async def count(
    search: Search,
    by: Sequence[str] = (),
    *,
    interval: timedelta | None = None,
    limit: int | None = None,
    full_total: bool = True,
) -> Counts:
    """An incident counts in the interval in which it began, or in the first interval if it began before the period.

    Without `full_total`, the total omits the rows that `limit` cuts off, which saves one pass over all rows.
    """
    names = list(dict.fromkeys(column for field in by for column in _COLUMNS.get(field, (field,))))
    step = interval // timedelta(minutes=1) if interval else None
    with_total = bool(limit) and full_total
    async with search.tuned_transaction() as connection:
        query = _sums(await search.parts(connection), names, step, with_total=with_total)
        rows = (await connection.execute(query.limit(limit))).all()
    counts = [Count(_key_of(names, row), _time_of(row.start) if step else None, row.n) for row in rows]
    return Counts(rows[0].total if rows and with_total else sum(row.n for row in rows), counts)


def _sums(searches: list[Search], names: list[str], step: int | None, *, with_total: bool) -> Select[Any]:
    parts = union_all(*(query for search in searches for query in _partial_counts(search, names, step))).subquery()
    keys = [parts.c[f"k{index}"] for index in range(len(names))]
    starts = [_interval_start(parts.c.minute, step, searches[0])] if step else []
    total = cast(func.sum(parts.c.n), Integer)
    overall = [cast(func.sum(total).over(), Integer).label("total")] if with_total else []
    by_time: list[Any] = [literal_column(start.name) for start in starts]
    query = select(*keys, *starts, total.label("n"), *overall).select_from(parts).group_by(*keys, *by_time)
    return query.having(total > 0).order_by(*by_time, total.desc(), *(key.nulls_first() for key in keys))


def _partial_counts(search: Search, names: list[str], step: int | None) -> Iterator[Select[Any]]:
    incidents, tally = tables.incidents, tables.tallies.c
    columns = [*_key_columns(incidents, names), incidents.c.minute, literal_column("1").label("n")]
    is_queued, has_stand_ins = incidents.c.cause == str(Cause.QUEUED), stand_ins.are_wanted(search.filters)
    if has_stand_ins and "cause" in names:
        index = names.index("cause")
        columns[index] = case((is_queued, str(Cause.UNSCHEDULABLE)), else_=incidents.c.cause).label(f"k{index}")
    facet = tallies.facet_with([*names, *_filtered_columns(search)])
    grains = tuple(grain for grain in (facet.grains if facet else ()) if not step or step % grain == 0)
    start, end = _whole_buckets(search, grains[-1]) if grains else (0, 0)
    if facet is None or start >= end:
        yield from search.queries(columns)
        return
    for grain, first, last in tallies.bucket_ranges(start, end, grains):
        buckets = tally.facet == facet.number, tally.grain == grain, tally.minute >= first, tally.minute < last
        yield select(*_key_columns(tables.tallies, names), tally.minute, tally["count"].label("n")).where(
            # Without `likely`, SQLite expects few rows here, and ignores the index on namespace or family.
            *map(search.likely, buckets),
            *search.conditions(tables.tallies),
        )
    if has_stand_ins:  # A tally cannot tell which queued jobs have a pod.
        in_buckets = incidents.c.minute >= start, incidents.c.minute < end
        yield from search.with_filters(since=None).queries(columns, is_queued, *in_buckets)
    if start > 0:
        yield from search.began_in(None, _time_of(start)).queries(columns)
    if end < tallies.END_OF_TIME:
        yield from search.began_in(_time_of(end), None).queries(columns)


def _filtered_columns(search: Search) -> Iterator[str]:
    """The columns that a tally must have to serve the search."""
    filters = search.filters
    if filters.namespaces or search.scope.namespaces is not None:
        yield "namespace"
    if filters.categories or filters.causes or filters.excluded_causes or search.meanings:
        yield "cause"
    # No tally has an id. One workload or node has fewer incidents than tallies, so its incidents are counted directly.
    selective = (filters.workloads, filters.nodes, filters.pods, filters.episodes, filters.ids)
    has_names = not all(isinstance(meaning, OneOfCauses) for meaning in search.meanings)
    if any((*selective, has_names, filters.selector, filters.words, filters.reason, filters.pinned)):
        yield "id"


def _whole_buckets(search: Search, grain: int) -> tuple[int, int]:
    bounds = search.filters.began_in(search.filters.since, search.filters.until)
    since, until = bounds.began_from, bounds.began_before
    start = max(0, -(-minute_of(since + timedelta(minutes=1, microseconds=-1)) // grain) * grain) if since else 0
    return start, minute_of(until) // grain * grain if until else tallies.END_OF_TIME


def _key_columns(table: Table, names: list[str]) -> Iterator[ColumnElement[Any]]:
    labels = tables.labels.c
    for index, name in enumerate(names):
        if name == "team" or name.startswith(LABEL_FIELD):
            key = TEAM_KEY if name == "team" else name.removeprefix(LABEL_FIELD)
            is_label = (labels.label_set == table.c.label_set, labels.key == key)
            yield select(labels.value).where(*is_label).scalar_subquery().label(f"k{index}")
        else:
            yield table.c[name].label(f"k{index}")


def _interval_start(minute: ColumnElement[int], step: int, search: Search) -> Any:
    first = max(0, minute_of(search.filters.since)) if search.filters.since else 0
    return (case((minute < first, first), else_=minute) // step * step).label("start")


def _time_of(minute: int) -> datetime:
    return datetime.fromtimestamp(minute * 60, UTC)


def _key_of(names: list[str], row: Sequence[Any]) -> dict[str, str | None]:
    key = dict(zip(names, row, strict=False))
    if "workload_name" in key:
        kind, name = key.pop("workload_kind"), key.pop("workload_name")
        key["workload"] = name and f"{kind}/{name}"
    return key

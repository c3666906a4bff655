"""Lists and loads incidents. The time to read a page does not depend on how many incidents match."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec
from sqlalchemy import ARRAY, Select, Text, func, literal, or_, select, tuple_
from sqlalchemy.ext.asyncio import AsyncConnection

from collector.incidents.model.bundle import Bundle, Incident, Pin
from collector.query.filters import PageCursor, storable
from collector.query.grouping import IncidentState
from collector.query.related import MAX_LINKED
from collector.query.replies import Page
from collector.query.words import OneOfCauses
from collector.store.db import tables
from collector.store.db.database import chunked
from collector.store.db.search import Condition, Search
from collector.store.incidents import documents
from collector.util.periods import Period

IncidentT = TypeVar("IncidentT", bound=Incident)

# An incident from input without any timestamp is dated 1971.
_FIRST_REAL_DATE = datetime(1972, 1, 1, tzinfo=UTC)
# With more label sets than this, scanning the list fills a page sooner than reading a page for each set.
_MAX_LABEL_SETS = 64
# Decoding this many bundles blocks the collector's watches for a few milliseconds.
_BUNDLES_PER_BATCH = 20
# Reading the list in order soon finds this many incidents with a common word.
_FEW_ROWS = 1001
_MAX_CHAIN_DEPTH = 8
_incidents = tables.incidents.c


async def read_page(search: Search, limit: int, after: PageCursor | None) -> Page:
    rows = await newest(search, limit + 1, after)
    cursor = str(PageCursor(*rows[limit - 1])) if len(rows) > limit else None
    return Page(await load(search, [row.id for row in rows[:limit]], Incident), cursor)


async def read_bundle_batches(search: Search) -> AsyncIterator[list[Bundle]]:
    after = None
    while rows := await newest(search, 50 * _BUNDLES_PER_BATCH, after):
        for batch in chunked(rows, _BUNDLES_PER_BATCH):
            yield await load(search, [row.id for row in batch], Bundle)
        after = PageCursor(*rows[-1])


async def read_bundle(search: Search, incident_id: str) -> Bundle | None:
    search = search.with_filters(states=tuple(IncidentState))
    rows = await newest(search, 1, None, _incidents.id == storable(incident_id), by_id=True)
    return next(iter(await load(search, [row.id for row in rows], Bundle)), None)


async def read_linked(search: Search, incident: Incident) -> list[Incident]:
    """The other incidents that are linked to `incident` through causes, effects and node episodes."""
    found, frontier = {incident.id: incident}, [incident]
    for _ in range(_MAX_CHAIN_DEPTH):
        is_linked = or_(
            _incidents.id.in_({known.caused_by for known in frontier if known.caused_by}),
            _incidents.caused_by.in_({known.id for known in frontier}),
            _incidents.episode.in_({known.episode.id for known in frontier if known.episode}),
        )
        rows = await newest(search, MAX_LINKED, None, is_linked, by_id=True)
        if not (frontier := await load(search, [row.id for row in rows if row.id not in found], Incident)):
            break
        found |= {linked.id: linked for linked in frontier}
    return list(found.values())[1:]


async def read_time_range(search: Search) -> Period | None:
    """When the first and the last matching incident began."""
    search, times = search.began_in(search.filters.since or _FIRST_REAL_DATE, None), []
    async with search.tuned_transaction() as connection:
        for part in await search.parts(connection, reads_many=False):
            (query,) = part.queries([_incidents.first_seen])
            if first := await connection.scalar(query.order_by(_incidents.first_seen).limit(1)):
                last = await connection.scalar(query.order_by(_incidents.first_seen.desc()).limit(1))
                times += [first, last or first]
    return (min(times), max(times)) if times else None


async def load(search: Search, ids: list[str], kind: type[IncidentT]) -> list[IncidentT]:
    """Keeps the order of `ids`, which must come from a query with the same search."""
    document, pins = (tables.bundles.c.bundle if kind is Bundle else _incidents.headline), tables.pins.c
    table = document.table
    query = select(document, pins.at, pins.note).select_from(table.outerjoin(tables.pins, pins.id == table.c.id))
    found: dict[str, IncidentT] = {}
    for chunk in chunked(ids):
        async with search.database.transaction() as connection:
            rows = (await connection.execute(query.where(table.c.id.in_(chunk)))).all()
            incidents = await documents.load(connection, (row[0] for row in rows), kind)
            await documents.attach_sheets(connection, (bundle for bundle in incidents if isinstance(bundle, Bundle)))
        for row, incident in zip(rows, incidents, strict=True):
            found[incident.id] = msgspec.structs.replace(incident, pin=row.at and Pin(row.at, row.note))
    return [found[incident_id] for incident_id in ids if incident_id in found]


async def newest(
    search: Search,
    limit: int,
    after: PageCursor | None,
    *extra: Condition,
    columns: Sequence[Any] = (),
    by_id: bool = False,
) -> list[Any]:
    """Rows of `first_seen`, `id` and `columns`, newest first. Set `by_id` if `extra` matches only a few incidents."""
    columns = [_incidents.first_seen, _incidents.id, *columns]
    if after:
        extra = (*extra, tuple_(_incidents.first_seen, _incidents.id) < (after.first_seen, after.id))
    rows: list[Any] = []
    async with search.tuned_transaction() as connection:
        search = replace(search, is_paging=True, label_sets=await _few_label_sets(connection, search))
        for part in await search.parts(connection, reads_many=limit > _FEW_ROWS):
            end = len(rows) + limit
            for query in _page_queries(part, columns, extra, limit, by_id=by_id):
                if len(rows) < end:
                    rows += await connection.execute(_newest_first(query, end - len(rows)))
    return sorted(rows, key=lambda row: (row[0], row[1]), reverse=True)[:limit]


def _page_queries(
    search: Search, columns: Sequence[Any], extra: Sequence[Condition], limit: int, *, by_id: bool
) -> list[Select[Any]]:
    queries = search.queries(columns, *extra)
    if by_id or search.text_matches is not None or not all(isinstance(one, OneOfCauses) for one in search.meanings):
        # Filter first and sort afterwards, or the planner would scan the whole list in order.
        return [select(query.cte().prefix_with("MATERIALIZED")) for query in queries]
    if search.label_sets and search.database.path is None:
        # Read one page for each label set, or PostgreSQL would sort all their incidents. SQLite stops early anyway.
        sets = func.unnest(literal(list(search.label_sets), ARRAY(Text))).table_valued("name").render_derived()
        recent = replace(search, label_sets=None).queries(columns, *extra)[0]
        page = _newest_first(recent.where(_incidents.label_set == sets.c.name), limit).lateral()
        queries[0] = select(page).select_from(sets.join(page, literal(True)))
    return queries


def _newest_first(query: Select[Any], limit: int) -> Select[Any]:
    return query.order_by(*(column.desc() for column in query.selected_columns[:2])).limit(limit)


async def _few_label_sets(connection: AsyncConnection, search: Search) -> tuple[str, ...] | None:
    """If only a few label sets match one of the selector's requirements, returns those sets."""
    for requirement in search.filters.selector:
        if requirement.operator in ("In", "Exists"):
            sets = tuple(await connection.scalars(search.label_sets_with(requirement).limit(_MAX_LABEL_SETS + 1)))
            if len(sets) <= _MAX_LABEL_SETS:
                return sets
    return None

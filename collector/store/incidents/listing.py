"""Lists and loads incidents. The time to read a page does not depend on how many incidents match."""

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec
from sqlalchemy import ARRAY, Select, Text, func, literal, or_, select, tuple_
from sqlalchemy.ext.asyncio import AsyncConnection

from collector.incidents.model.bundle import Bundle, Incident, Pin
from collector.query.filters import PageCursor, storable
from collector.query.grouping import MIN_GROUP_SIZE, GroupKey, IncidentState
from collector.query.related import MAX_LINKED
from collector.query.replies import Page
from collector.store.db import tables
from collector.store.db.database import chunked
from collector.store.db.search import Condition, Search
from collector.store.incidents import counting, documents
from collector.util.periods import Period

IncidentT = TypeVar("IncidentT", bound=Incident)

# An incident from input without any timestamp is dated 1971.
_FIRST_REAL_DATE = datetime(1972, 1, 1, tzinfo=UTC)
# With more label sets than this, scanning the list fills a page sooner than reading a page for each set.
_MAX_LABEL_SETS = 64
# Decoding this many bundles blocks the collector's watches for a few milliseconds.
_BUNDLES_PER_BATCH = 20
_MAX_CHAIN_DEPTH = 8
_incidents = tables.incidents.c
_GROUP_COLUMNS = tuple(_incidents[name] for name in GroupKey._fields)


async def read_page(search: Search, limit: int, after: PageCursor | None) -> Page:
    rows = await _newest(search, limit + 1, after)
    cursor = str(PageCursor(*rows[limit - 1])) if len(rows) > limit else None
    return Page(await load(search, [row.id for row in rows[:limit]], Incident), cursor)


async def group_newest(search: Search, limit: int) -> tuple[dict[str, int], bool]:
    """Maps the id of the newest incident of each group to the group's size. Also returns whether more groups follow."""
    sizes: Counter[GroupKey] = Counter()
    groups: dict[object, tuple[str, int]] = {}
    after = None
    while len(groups) <= limit:
        listed = [key for key in groups if isinstance(key, GroupKey)]
        not_listed = [tuple_(*_GROUP_COLUMNS).not_in(listed)] if listed else []
        rows = await _newest(search, 4 * limit, after, *not_listed, columns=_GROUP_COLUMNS)
        keys = [GroupKey(*row[2:]) for row in rows]
        # Each key makes at least one group, so later keys cannot be on the page.
        if uncounted := [key for key in dict.fromkeys(keys) if key not in sizes][: limit + 1]:
            counts = (await counting.count(search, GroupKey._fields, groups=uncounted)).counts
            sizes |= Counter({GroupKey(*map(str, count.key.values())): count.count for count in counts})
        for row, key in zip(rows, keys, strict=True):
            is_grouped = sizes[key] >= MIN_GROUP_SIZE
            groups.setdefault(key if is_grouped else row.id, (row.id, sizes[key] if is_grouped else 1))
        if len(rows) < 4 * limit:
            break
        after = PageCursor(*rows[-1][:2])
    return dict(list(groups.values())[:limit]), len(groups) > limit


async def read_bundle_batches(search: Search) -> AsyncIterator[list[Bundle]]:
    after = None
    while rows := await _newest(search, 50 * _BUNDLES_PER_BATCH, after):
        for batch in chunked(rows, _BUNDLES_PER_BATCH):
            yield await load(search, [row.id for row in batch], Bundle)
        after = PageCursor(*rows[-1])


async def read_bundle(search: Search, incident_id: str) -> Bundle | None:
    search = search.with_filters(states=tuple(IncidentState))
    rows = await _newest(search, 1, None, _incidents.id == storable(incident_id), by_id=True)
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
        rows = await _newest(search, MAX_LINKED, None, is_linked, by_id=True)
        if not (frontier := await load(search, [row.id for row in rows if row.id not in found], Incident)):
            break
        found |= {linked.id: linked for linked in frontier}
    return list(found.values())[1:]


async def read_time_range(search: Search) -> Period | None:
    """When the first and the last matching incident began."""
    async with search.tuned_transaction() as connection:
        search = await search.with_text_matches(connection)
        (query,) = search.with_filters(since=None).queries([_incidents.first_seen])
        query = query.where(_incidents.first_seen >= (search.filters.since or _FIRST_REAL_DATE)).limit(1)
        first = await connection.scalar(query.order_by(_incidents.first_seen))
        last = first and await connection.scalar(query.order_by(_incidents.first_seen.desc()))
    return (first, last) if first and last else None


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


async def _newest(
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
    async with search.tuned_transaction() as connection:
        search = await search.with_text_matches(connection)
        search = replace(search, is_paging=True, label_sets=await _few_label_sets(connection, search))
        queries = search.queries(columns, *extra)
        if by_id or search.text_matches is not None:
            # Filter first and sort afterwards, or the planner would scan the whole list in order.
            queries = [select(query.cte().prefix_with("MATERIALIZED")) for query in queries]
        elif search.label_sets and search.database.path is None:
            # Read one page for each label set, or PostgreSQL would sort all their incidents. SQLite stops early anyway.
            sets = func.unnest(literal(list(search.label_sets), ARRAY(Text))).table_valued("name").render_derived()
            recent = replace(search, label_sets=None).queries(columns, *extra)[0]
            page = _newest_first(recent.where(_incidents.label_set == sets.c.name), limit).lateral()
            queries[0] = select(page).select_from(sets.join(page, literal(True)))
        rows: list[Any] = []
        for query in queries:
            if len(rows) < limit:
                rows += await connection.execute(_newest_first(query, limit - len(rows)))
    return rows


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

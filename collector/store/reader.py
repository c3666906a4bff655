"""Queries for people and programs. No transaction stays open while a reader is slow."""

from collections.abc import AsyncIterator, Iterator
from typing import Any, TypeVar

import msgspec
from sqlalchemy import Column, ColumnElement, Select, and_, func, or_, select, tuple_

from collector.incidents.bundle import Bundle, Headline
from collector.observations import Cursor, Gap
from collector.store import tables
from collector.store.database import Database
from collector.store.documents import attach_sheets, load
from collector.store.filters import Filter, Position, storable

H = TypeVar("H", bound=Headline)

_incidents = tables.incidents.c
_EXPORT_PAGE = 100
_LONGEST_CHAIN, _MAX_RELATED = 8, 2000
_MAX_GAPS = 10_000


class Page(msgspec.Struct):
    incidents: list[Headline]
    next: str | None


class Reader:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def page(self, wanted: Filter, *, limit: int, after: Position | None = None) -> Page:
        """Newest first, without the withdrawn."""
        rows = await self._fetch(select(_incidents.headline), Headline, wanted, limit + 1, after)
        return Page(rows[:limit], str(_position(rows[limit - 1])) if len(rows) > limit else None)

    async def bundles(self, wanted: Filter) -> AsyncIterator[Bundle]:
        query = select(tables.bundles.c.bundle).join(tables.incidents, _incidents.id == tables.bundles.c.id)
        after = None
        while rows := await self._fetch(query, Bundle, wanted, _EXPORT_PAGE, after):
            for bundle in rows:
                yield bundle
            after = _position(rows[-1])

    async def count(self, wanted: Filter) -> int:
        async with self._database.transaction() as connection:
            return (
                await connection.scalar(select(func.count()).select_from(tables.incidents).where(*_conditions(wanted)))
                or 0
            )

    async def bundle(self, incident_id: str) -> Bundle | None:
        query = select(tables.bundles.c.bundle).where(tables.bundles.c.id == storable(incident_id))
        async with self._database.transaction() as connection:
            found = await load(connection, await connection.scalars(query), Bundle)
            await attach_sheets(connection, found)
        return found[0] if found else None

    async def related(self, incident: Headline) -> list[Headline]:
        """All that it is linked to by causes and effects, and the other incidents of those ones' episodes."""
        found, frontier = {incident.id: incident}, [incident]
        for _ in range(_LONGEST_CHAIN):
            linked = or_(
                _incidents.id.in_({each.caused_by for each in frontier if each.caused_by}),
                _incidents.caused_by.in_({each.id for each in frontier}),
                _incidents.episode.in_({each.episode.id for each in frontier if each.episode}),
            )
            rows = await self._fetch(select(_incidents.headline).where(linked), Headline, Filter(), _MAX_RELATED, None)
            if not (frontier := [each for each in rows if each.id not in found]):
                break
            found |= {each.id: each for each in frontier}
        return list(found.values())

    async def count_by_node(self, wanted: Filter) -> dict[str | None, int]:
        query = select(_incidents.node, func.count()).where(*_conditions(wanted)).group_by(_incidents.node)
        async with self._database.transaction() as connection:
            return {node: count for node, count in await connection.execute(query)}  # noqa: C416

    async def cursors(self, cluster: str) -> dict[str, Cursor]:
        async with self._database.transaction() as connection:
            rows = await connection.execute(select(tables.cursors).where(tables.cursors.c.cluster == cluster))
        return {row.stream: Cursor(row.version, row.at, row.since) for row in rows}

    async def ids_starting_with(self, prefix: str, *, limit: int) -> list[str]:
        query = select(_incidents.id).where(_incidents.id.startswith(storable(prefix), autoescape=True))
        async with self._database.transaction() as connection:
            return list(await connection.scalars(query.order_by(_incidents.id).limit(limit)))

    async def gaps(self, wanted: Filter) -> list[Gap]:
        """The blind periods that could hide an incident that the filter asks for, newest first."""
        gaps = tables.gaps.c
        query = select(tables.gaps).where(*_overlapping(gaps.started_at, gaps.ended_at, wanted))
        if wanted.clusters:
            query = query.where(gaps.cluster.in_(wanted.clusters))
        for column, values in ((gaps.namespace, wanted.namespaces), (gaps.node, wanted.nodes)):
            if values:
                query = query.where(column.in_(("", *values)))
        async with self._database.transaction() as connection:
            rows = await connection.execute(query.order_by(gaps.started_at.desc()).limit(_MAX_GAPS))
        return [
            Gap(
                source=row.source,
                node=row.node or None,
                namespace=row.namespace or None,
                start=row.started_at,
                end=row.ended_at,
                reason=row.reason,
            )
            for row in rows
        ]

    async def _fetch(
        self, query: Select[Any], kind: type[H], wanted: Filter, limit: int, after: Position | None
    ) -> list[H]:
        query = query.where(*_conditions(wanted)).order_by(_incidents.first_seen.desc(), _incidents.id.desc())
        if after:
            query = query.where(tuple_(_incidents.first_seen, _incidents.id) < (after.first_seen, after.id))
        async with self._database.transaction() as connection:
            found = await load(connection, await connection.scalars(query.limit(limit)), kind)
            await attach_sheets(connection, (each for each in found if isinstance(each, Bundle)))
        return found


def _position(headline: Headline) -> Position:
    return Position(headline.first_seen, headline.id)


def _overlapping(start: Column[Any], end: Column[Any], wanted: Filter) -> Iterator[ColumnElement[bool]]:
    if wanted.since:
        yield or_(end.is_(None), end >= wanted.since)
    if wanted.until:
        yield start <= wanted.until


def _conditions(wanted: Filter) -> Iterator[ColumnElement[bool]]:
    yield ~_incidents.withdrawn
    yield from _overlapping(_incidents.first_seen, _incidents.lasted_until, wanted)
    choices = (
        (_incidents.cluster, wanted.clusters),
        (_incidents.namespace, wanted.namespaces),
        (_incidents.pod, wanted.pods),
        (_incidents.node, wanted.nodes),
        (_incidents.category, wanted.categories),
        (_incidents.cause, wanted.causes),
        (_incidents.episode, wanted.episodes),
    )
    yield from (column.in_(map(str, values)) for column, values in choices if values)
    if wanted.workloads:
        yield or_(*(_is_workload(kind, name) for kind, name in wanted.workloads))


def _is_workload(kind: str | None, name: str) -> ColumnElement[bool]:
    named = _incidents.workload_name == name
    return and_(named, _incidents.workload_kind == kind) if kind else named

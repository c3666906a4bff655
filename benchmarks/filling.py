"""Fills databases with a month of failures. The rows are those that the writer would make, but loaded much faster."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from itertools import islice
from typing import Protocol, TypeVar

import asyncpg
from sqlalchemy import Table
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.schema import CreateIndex

from benchmarks.month import CLUSTER, NODES, Failure
from collector.store.db import tables, text_index
from collector.store.db.database import Row
from collector.store.db.packing import pack
from collector.store.db.schema import open_for_writing
from collector.store.incidents import tallies
from collector.store.incidents.indexing import FEED_LENGTH
from collector.store.incidents.rows import headline_row, indexed_labels, label_rows

T = TypeVar("T")

_BATCH_SIZE = 20_000
_INDEXES = [index for table in (tables.incidents, tables.tallies) for index in table.indexes]
_INCIDENT_COLUMNS = ", ".join(tables.incidents.c.keys())


class Loader(Protocol):
    async def run(self, statement: str) -> None: ...

    async def insert(self, table: Table, rows: Sequence[Row]) -> None: ...

    async def finish(self) -> None: ...


class _Sqlite:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection, self._dialect = connection, sqlite.dialect()
        connection.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA cache_size=-500000")

    async def run(self, statement: str) -> None:
        with self._connection:
            self._connection.execute(statement)

    async def insert(self, table: Table, rows: Sequence[Row]) -> None:
        columns = []
        for column in table.c:
            values = (row[column.name] for row in rows)
            convert = column.type.dialect_impl(self._dialect).bind_processor(self._dialect)
            columns.append(list(map(convert, values) if convert else values))
        statement = f"INSERT INTO {table.name} ({', '.join(table.c.keys())}) VALUES ({', '.join('?' * len(columns))})"
        with self._connection:
            self._connection.executemany(statement, zip(*columns, strict=True))

    async def finish(self) -> None:
        for index in _INDEXES:
            await self.run(str(CreateIndex(index, if_not_exists=True).compile(dialect=self._dialect)))
        await self.run("PRAGMA journal_mode=WAL")


class _Postgres:
    def __init__(self, connection: asyncpg.Connection) -> None:
        self._connection = connection

    async def run(self, statement: str) -> None:
        await self._connection.execute(statement)

    async def insert(self, table: Table, rows: Sequence[Row]) -> None:
        names = table.c.keys()
        records = [[row[name] for name in names] for row in rows]
        await self._connection.copy_records_to_table(table.name, records=records, columns=names)

    async def finish(self) -> None:
        await self.run("SET maintenance_work_mem = '512MB'")
        for index in _INDEXES:
            await self.run(str(CreateIndex(index, if_not_exists=True).compile(dialect=postgresql.dialect())))  # type: ignore[no-untyped-call]
        # Autovacuum would have done this. Inquest never runs ANALYZE on SQLite, so the SQLite loader does not either.
        await self.run("VACUUM ANALYZE incidents, tallies, labels, changes, pins")
        await self.run("ANALYZE bundles")


@asynccontextmanager
async def loader(location: str) -> AsyncIterator[Loader]:
    async with AsyncExitStack() as stack:
        if location.startswith("postgresql://"):
            connection = await asyncpg.connect(location)
            stack.push_async_callback(connection.close)
            yield _Postgres(connection)
        else:
            yield _Sqlite(stack.enter_context(closing(sqlite3.connect(location))))


def fill(locations: Sequence[str], failures: Iterable[Failure], *, own_bundle_every: int = 1) -> None:
    """Packing bundles is most of the work, so only one incident in `own_bundle_every` gets its own bundle."""
    asyncio.run(_fill(locations, failures, own_bundle_every))


async def _fill(locations: Sequence[str], failures: Iterable[Failure], own_bundle_every: int) -> None:
    async with AsyncExitStack() as stack:
        stores = []
        for location in locations:
            async with open_for_writing(location) as database:
                await text_index.drop(database)
            stores.append(await stack.enter_async_context(loader(location)))
            for index in _INDEXES:
                await stores[-1].run(f"DROP INDEX {index.name}")
        for table, rows in _rows(failures, own_bundle_every):
            for store in stores:
                await store.insert(table, rows)
        for store in stores:
            await store.finish()
            await _fill_feed(store)
    for location in locations:
        async with open_for_writing(location) as database:
            await text_index.build(database)


def _rows(failures: Iterable[Failure], own_bundle_every: int) -> Iterator[tuple[Table, list[Row]]]:
    labels: dict[str, list[Row]] = {}
    counts, shared = TallyAccumulator(), b""
    for batch in batches(enumerate(failures)):
        incidents, bundles = [], []
        for number, failure in batch:
            incidents.append(row := headline_row(failure.headline, failure.texts(), None))
            if row["label_set"] not in labels:
                labels[row["label_set"]] = label_rows(indexed_labels(failure.headline))
            own = pack(failure.bundle()) if number % own_bundle_every == 0 else None
            shared = min(filter(None, (shared, own)), key=len)
            bundles.append({"id": row["id"], "bundle": own or shared})
        yield from ((tables.incidents, incidents), (tables.bundles, bundles), (tables.tallies, counts.add(incidents)))
    yield tables.tallies, counts.rest()
    yield tables.labels, [row for rows in labels.values() for row in rows]
    yield tables.clusters, [{"name": CLUSTER, "nodes": NODES}]


class TallyAccumulator:
    """Sums the tallies of incidents that come oldest first, so that each is inserted once."""

    def __init__(self) -> None:
        self._open: dict[tuple[object, ...], Row] = {}

    def add(self, incidents: Sequence[Row]) -> list[Row]:
        """Returns the tallies whose time bucket has ended."""
        for row in tallies.deltas((), incidents):
            key = row["facet"], row["grain"], row["minute"], row["key"]
            if (known := self._open.setdefault(key, row)) is not row:
                known["count"] += row["count"]
        now = incidents[-1]["minute"]
        ended = [key for key, row in self._open.items() if row["minute"] + row["grain"] <= now]
        return [self._open.pop(key) for key in ended]

    def rest(self) -> list[Row]:
        return list(self._open.values())


async def _fill_feed(store: Loader) -> None:
    newest = f"SELECT * FROM incidents ORDER BY first_seen DESC, id DESC LIMIT {FEED_LENGTH}"
    await store.run(
        f"INSERT INTO changes (number, {_INCIDENT_COLUMNS}) "
        f"SELECT row_number() OVER (ORDER BY first_seen, id), {_INCIDENT_COLUMNS} FROM ({newest}) AS newest"
    )
    await store.run("UPDATE feed SET head = (SELECT max(number) FROM changes)")


def batches(items: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, _BATCH_SIZE)), [])

"""Runs transactions on SQLite or PostgreSQL, and turns every driver error into a `StoreError`."""

import asyncio
import copy
import os
import shutil
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import asyncpg
from sqlalchemy import Executable, Insert, Table, func, inspect, text
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.ext.asyncio import AsyncConnection

from collector.store.db import engines
from collector.store.db.errors import DiskFull, StoreError
from collector.store.db.traffic import Traffic
from collector.util import humanize
from collector.util.errors import error_text

T = TypeVar("T")
Row = dict[str, Any]
Fence = Callable[[AsyncConnection], Awaitable[None]]

_ASYNCPG_ERRORS = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
# Deleting rows and opening the file both need free space. A tiny volume reserves 5% of its size instead.
_RESERVE_BYTES = 32 * 2**20
_DISK_FULL_FIX = "free disk space or expand the volume, or run `inquest db prune` with a lower --retention-size"


def chunked(items: Sequence[T], size: int = 5000) -> Iterator[Sequence[T]]:
    """The default size keeps an IN list below both databases' limits on query parameters."""
    return (items[start : start + size] for start in range(0, len(items), size))


async def has_table(connection: AsyncConnection, table: Table) -> bool:
    """A database that 0.1.0 still runs on can be read and pruned, and lacks the tables that were added later."""
    return await connection.run_sync(lambda sync: inspect(sync).has_table(table.name))


async def upsert(
    connection: AsyncConnection, table: Table, rows: Sequence[Row], *, increment: str = "", skip_nulls: bool = False
) -> None:
    """Inserts or updates rows. With `increment`, an update only adds to that column."""
    if rows:
        statement = _upsert_statement(connection.dialect.name, table, tuple(rows[0]), increment, skip_nulls)
        await connection.execute(statement, rows)


@cache  # Building the statement takes longer than running it.
def _upsert_statement(dialect: str, table: Table, columns: tuple[str, ...], increment: str, skip_nulls: bool) -> Insert:
    insert = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    values: Row = {name: insert.excluded[name] for name in columns if not table.c[name].primary_key}
    if increment:
        values = {increment: table.c[increment] + values[increment]}
    if skip_nulls:
        values = {name: func.coalesce(value, table.c[name]) for name, value in values.items()}
    if not values:
        return insert.on_conflict_do_nothing(index_elements=table.primary_key)
    return insert.on_conflict_do_update(index_elements=table.primary_key, set_=values)


class Database:
    def __init__(self, location: str, traffic: Traffic | None = None, *, exclusive: bool = False) -> None:
        """`location` is a path, or a sqlite:// or postgresql:// URL."""
        target, self._location = engines.parse_location(location), location
        self._sqlite_writer = asyncio.Lock()
        self._fence: Fence | None = None
        self.traffic = traffic or Traffic()
        self.path = target if isinstance(target, Path) else None  # None for PostgreSQL.
        self.name = str(target) if isinstance(target, Path) else target.name
        if isinstance(target, Path):
            self._engine = engines.sqlite_engine(target, exclusive=exclusive)
        else:
            self._engine = engines.postgresql_engine(target)

    @asynccontextmanager
    async def transaction(self, *, writing: bool = False) -> AsyncIterator[AsyncConnection]:
        """A read transaction sees one snapshot, so a document and the parts that it refers to always match."""
        options: dict[str, str] = {}
        if self.path:
            options["begin"] = "BEGIN IMMEDIATE" if writing else "BEGIN"
        elif not writing:
            options["isolation_level"] = "REPEATABLE READ"
        with self.traffic.transaction():
            async with self._writer_lock(writing), self._connection(**options) as connection, connection.begin():
                if writing and self._fence:
                    await self._fence(connection)
                yield connection

    @asynccontextmanager
    async def autocommit(self, *, writing: bool = True) -> AsyncIterator[AsyncConnection]:
        """The database holds no lock between statements, even if this process is paused."""
        options = {} if self.path else {"isolation_level": "AUTOCOMMIT"}
        async with self._writer_lock(writing), self._connection(**options) as connection:
            yield connection

    async def fetch(self, query: Executable) -> Sequence[Any]:
        """Returns the rows of one query, read in its own transaction."""
        async with self.transaction() as connection:
            return (await connection.execute(query)).all()

    def with_own_pool(self) -> "aclosing[Database]":
        """The same database, with a separate connection pool."""
        return aclosing(Database(self._location, self.traffic))

    def with_fence(self, fence: Fence) -> "Database":
        """The same connection pool, but every write transaction calls `fence` first."""
        fenced = copy.copy(self)
        fenced._fence = fence
        return fenced

    def check_free_space(self) -> None:
        """Raises `DiskFull` if SQLite's disk is too full for more evidence."""
        if self.path is None:
            return
        try:
            disk = shutil.disk_usage(self.path.parent)
        except OSError:  # The write that follows reports the error.
            return
        if disk.free < min(_RESERVE_BYTES, disk.total // 20):
            raise DiskFull(f"the disk of {self.name} is full, with {humanize.size(disk.free)} left; {_DISK_FULL_FIX}")

    def create_file(self) -> None:
        """Only the owner may read the evidence. SQLite gives its journals the same mode as the file."""
        if self.path is None:
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            # Opening and closing an existing file would drop this process's locks on it.
            if not self.path.is_file():
                os.close(os.open(self.path, os.O_CREAT | os.O_RDWR, 0o600))
        except OSError as error:
            cause = f"cannot write the database {self.path}: {error.strerror}"
            raise StoreError(f"{cause}; give another --database") from None

    async def prepare_for_writing(self) -> None:
        if self.path:
            async with self.autocommit() as connection:
                # auto_vacuum lets retention shrink the file. Setting it again is a write, which fails on a full disk.
                if not await connection.scalar(text("PRAGMA auto_vacuum")):
                    await connection.exec_driver_sql("PRAGMA auto_vacuum=INCREMENTAL")
                await connection.exec_driver_sql("PRAGMA journal_mode=WAL")

    async def aclose(self) -> None:
        await self._engine.dispose()

    def _writer_lock(self, writing: bool) -> AbstractAsyncContextManager[None]:
        """SQLite allows one writer at a time. Without this lock, the other writers would sleep and retry."""
        return self._sqlite_writer if writing and self.path else nullcontext()

    @asynccontextmanager
    async def _connection(self, **options: Any) -> AsyncIterator[AsyncConnection]:
        try:
            async with self._engine.connect() as connection:
                yield await connection.execution_options(**options)
        except (SQLAlchemyError, OSError, sqlite3.Error, *_ASYNCPG_ERRORS) as error:
            cause = error_text(getattr(error, "orig", None) or error)
            if isinstance(error, TimeoutError):
                # After a failover the other pooled connections are half-open too, and each would time out in turn.
                await self._engine.dispose(close=False)
                cause = "timed out"
            fix = "check the file, its permissions and the disk" if self.path else "check the server and the URL"
            if "disk is full" in cause or "No space left" in cause:
                raise DiskFull(f"cannot use the database {self.name}: {cause}; {_DISK_FULL_FIX}") from None
            raise StoreError(f"cannot use the database {self.name}: {cause}; {fix}") from None

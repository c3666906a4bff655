"""Connections to SQLite or PostgreSQL, and all that differs between the two."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import asyncpg
from sqlalchemy import URL, Connection, Insert, Table, event, func, make_url, text
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from collector.errors import one_line
from collector.store.records import StoreError
from collector.store.traffic import Traffic

_FAILURES = (SQLAlchemyError, OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
_BUSY_TIMEOUT_MS = 10_000
_CONNECT_TIMEOUT, _COMMAND_TIMEOUT = 10, 60
_MIGRATION_LOCK = 0x1C0E57


class Database:
    def __init__(self, location: str, traffic: Traffic | None = None) -> None:
        """`location` is a path, or a sqlite:// or postgresql:// URL."""
        url, self._location = _url(location), location
        self._writing = asyncio.Lock()
        self.traffic = traffic or Traffic()
        self.path = Path(url.database or "") if url.get_backend_name() == "sqlite" else None
        if self.path:
            self.name = str(self.path)
            self._engine = create_async_engine(url, hide_parameters=True)
            event.listen(self._engine.sync_engine, "connect", _configure_sqlite)
            event.listen(self._engine.sync_engine, "begin", _begin_sqlite)
            return
        public = url.set(drivername="postgresql", query={})
        self.name = public.render_as_string(hide_password=True)
        # asyncpg reads libpq's parameters, such as sslmode, only from a DSN.
        dsn = url.set(drivername="postgresql").render_as_string(hide_password=False)
        self._engine = create_async_engine(
            "postgresql+asyncpg://",
            async_creator=lambda: asyncpg.connect(dsn, timeout=_CONNECT_TIMEOUT, command_timeout=_COMMAND_TIMEOUT),
            pool_pre_ping=True,
            hide_parameters=True,
        )

    @asynccontextmanager
    async def transaction(self, *, writing: bool = False) -> AsyncIterator[AsyncConnection]:
        # SQLite has one writer at a time, and would have the others sleep and try again.
        turn = self._writing if writing and self.path else nullcontext()
        begin = "BEGIN IMMEDIATE" if writing else "BEGIN"
        with self.traffic.passing():
            async with turn, self._connection(begin=begin) as connection, connection.begin():
                yield connection

    async def upsert(
        self,
        connection: AsyncConnection,
        table: Table,
        rows: Sequence[dict[str, Any]],
        *,
        adding: str | None = None,
        keeping_known: bool = False,
    ) -> None:
        """A row that is there takes the values given, or only has the column `adding` raised by its value.

        With `keeping_known`, a null replaces nothing.
        """
        if not rows:
            return
        statement = _upsert(table, tuple(rows[0]), adding, keeping_known=keeping_known, is_sqlite=bool(self.path))
        await connection.execute(statement, rows)

    def twin(self) -> "aclosing[Database]":
        """The same database, through connections of its own."""
        return aclosing(Database(self._location, self.traffic))

    def create_file(self) -> None:
        """Evidence is for its owner's eyes, and SQLite gives its journals the mode of the file."""
        if self.path is None:
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            # Opening a file that exists would drop this process's locks on it when it is closed.
            if not self.path.is_file():
                os.close(os.open(self.path, os.O_CREAT | os.O_RDWR, 0o600))
        except OSError as error:
            raise StoreError(
                f"cannot write the database {self.path}: {error.strerror}; give another --database"
            ) from None

    async def prepare_for_writing(self) -> None:
        if self.path:
            async with self._connection(begin=None) as connection:
                # Takes effect only before the first table, and lets retention give space back.
                await connection.exec_driver_sql("PRAGMA auto_vacuum=INCREMENTAL")
                await connection.exec_driver_sql("PRAGMA journal_mode=WAL")

    async def lock_schema(self, connection: AsyncConnection) -> None:
        """In SQLite the writing transaction is the lock."""
        if self.path is None:
            await connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _MIGRATION_LOCK})

    async def aclose(self) -> None:
        await self._engine.dispose()

    @asynccontextmanager
    async def _connection(self, *, begin: str | None) -> AsyncIterator[AsyncConnection]:
        try:
            async with self._engine.connect() as connection:
                yield await connection.execution_options(begin=begin)
        except _FAILURES as error:
            cause = one_line(getattr(error, "orig", None) or error)
            fix = "check the file, its permissions and the disk" if self.path else "check the server and the URL"
            raise StoreError(f"cannot use the database {self.name}: {cause}; {fix}") from None


@cache
def _upsert(
    table: Table, columns: tuple[str, ...], adding: str | None, *, keeping_known: bool, is_sqlite: bool
) -> Insert:
    """Building it takes longer than running it."""
    insert = sqlite.insert(table) if is_sqlite else postgresql.insert(table)
    values: dict[str, Any] = {name: insert.excluded[name] for name in columns if not table.c[name].primary_key}
    if adding:
        values = {adding: table.c[adding] + values[adding]}
    if keeping_known:
        values = {name: func.coalesce(value, table.c[name]) for name, value in values.items()}
    keys = table.primary_key
    return (
        insert.on_conflict_do_update(index_elements=keys, set_=values)
        if values
        else insert.on_conflict_do_nothing(index_elements=keys)
    )


def _url(location: str) -> URL:
    if "://" not in location:
        return URL.create("sqlite+aiosqlite", database=str(Path(location).expanduser().absolute()))
    try:
        url = make_url(location)
    except (SQLAlchemyError, ValueError):
        raise StoreError("--database is not a valid URL; give a path or postgresql://USER:PASSWORD@HOST/NAME") from None
    backend = url.drivername.partition("+")[0]
    if backend == "sqlite" and url.database and url.database != ":memory:":
        return _url(url.database)
    if backend in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+asyncpg")
    raise StoreError(
        f"--database cannot be this {backend}:// URL; give the path of a SQLite file, or a postgresql:// URL"
    )


def _configure_sqlite(connection: Any, _: object) -> None:
    connection.isolation_level = None
    cursor = connection.cursor()
    cursor.execute(f"PRAGMA busy_timeout={_BUSY_TIMEOUT_MS}")
    # Failing nodes are our subject, so a commit must outlive a loss of power.
    cursor.execute("PRAGMA synchronous=FULL")
    cursor.close()


def _begin_sqlite(connection: Connection) -> None:
    """A read that turns into a write fails at once if another came between, so a writer says so at the start."""
    if statement := connection.get_execution_options().get("begin"):
        connection.exec_driver_sql(statement)

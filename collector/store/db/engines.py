"""Parses `--database`, and configures the connections to SQLite and PostgreSQL."""

import asyncio
import re
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, event, make_url
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine
from sqlalchemy.pool import ConnectionPoolEntry

from collector.store.db import postgresql_url, sqlite_driver
from collector.store.db.errors import StoreError
from collector.store.db.postgresql_connect import connect
from collector.store.db.postgresql_url import NOT_A_URL, PostgresqlUrl

_BUSY_TIMEOUT_MS = 10_000
_COMMAND_TIMEOUT = 60
_STEPS_BETWEEN_CHECKS = 1_000_000  # Of SQLite's virtual machine. Each check takes the GIL.
# A long read lets the write-ahead log grow. Afterwards the log is cut to twice SQLite's checkpoint size.
_WAL_KEPT_BYTES = 8 * 2**20
# A mistyped URL must not be used as a path: that would create a SQLite file with the password in its name.
_MEANT_FOR_POSTGRESQL = re.compile(r"\s*(postgres(ql)?:|(host|port|dbname|user|password)=)", re.IGNORECASE)


def parse_location(location: str) -> Path | PostgresqlUrl:
    """`location` is a path, or a sqlite:// or postgresql:// URL."""
    scheme, is_url, _ = location.partition("://")
    if not is_url:
        if _MEANT_FOR_POSTGRESQL.match(location):
            raise StoreError(NOT_A_URL)
        return Path(location).expanduser().absolute()
    backend = scheme.partition("+")[0]
    if backend in ("postgres", "postgresql"):
        return postgresql_url.parse(location)
    try:
        path = make_url(location).database
    except (SQLAlchemyError, ValueError):
        raise StoreError(NOT_A_URL) from None
    if backend == "sqlite" and path and path != ":memory:":
        return parse_location(path)
    raise StoreError(
        f"--database does not support this {backend}:// URL; give the path of a SQLite file, or a postgresql:// URL"
    )


def sqlite_engine(path: Path, *, exclusive: bool = False) -> AsyncEngine:
    """An `exclusive` connection needs no `-shm` file, and allows no second connection."""
    url = URL.create("sqlite+aiosqlite", database=str(path))
    engine = create_async_engine(url, connect_args={"async_creator_fn": sqlite_driver.connect}, hide_parameters=True)
    if exclusive:
        event.listen(engine.sync_engine, "connect", _lock_sqlite)
    event.listen(engine.sync_engine, "connect", _stop_cancelled_queries)
    event.listen(engine.sync_engine, "checkout", _note_user)
    event.listen(engine.sync_engine, "connect", _configure_sqlite)
    event.listen(engine.sync_engine, "begin", _begin_sqlite)
    return engine


def postgresql_engine(url: PostgresqlUrl) -> AsyncEngine:
    """Keeps no session state, not even prepared statements, so that any connection pooler works."""
    settings = {
        "command_timeout": _COMMAND_TIMEOUT,
        "statement_cache_size": 0,
        "prepared_statement_cache_size": 0,
        "async_creator_fn": partial(connect, url),
    }
    return create_async_engine("postgresql+asyncpg://", connect_args=settings, pool_pre_ping=True, hide_parameters=True)


def _lock_sqlite(connection: Any, _: object) -> None:
    connection.cursor().execute("PRAGMA locking_mode=EXCLUSIVE")


def _stop_cancelled_queries(connection: Any, entry: ConnectionPoolEntry) -> None:
    """A query runs in a thread, which would finish it even after its task is cancelled."""
    info = entry.info

    def is_cancelled() -> bool:
        task, cancellations = info.get("user", (None, 0))
        return task is not None and task.cancelling() > cancellations

    connection.run_async(lambda driver: driver.set_progress_handler(is_cancelled, _STEPS_BETWEEN_CHECKS))


def _note_user(_: object, entry: ConnectionPoolEntry, __: object) -> None:
    if task := asyncio.current_task():
        entry.info["user"] = task, task.cancelling()


def _configure_sqlite(connection: Any, _: object) -> None:
    connection.isolation_level = None
    cursor = connection.cursor()
    cursor.execute(f"PRAGMA busy_timeout={_BUSY_TIMEOUT_MS}")
    cursor.execute(f"PRAGMA journal_size_limit={_WAL_KEPT_BYTES}")
    # The collector's own node may fail, so a commit must survive a power loss.
    cursor.execute("PRAGMA synchronous=FULL")
    cursor.close()


def _begin_sqlite(connection: Connection) -> None:
    """A writer must begin with BEGIN IMMEDIATE. A read that turns into a write fails if another writer came first."""
    if statement := connection.get_execution_options().get("begin"):
        connection.exec_driver_sql(statement)

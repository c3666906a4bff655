"""Runs each SQLite statement with one call to aiosqlite's thread.

aiosqlite calls its thread to open a cursor, to execute, to fetch and to close. Each call costs more than a small query.
"""

import sqlite3
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import aiosqlite
from aiosqlite.context import contextmanager

# A longer result keeps its cursor open, so that it can be streamed.
_PREFETCHED_ROWS = 256


def connect(*arguments: Any, **options: Any) -> aiosqlite.Connection:
    return _Connection(partial(sqlite3.connect, *arguments, **options))


class _Connection(aiosqlite.Connection):
    def __init__(self, connector: Callable[[], sqlite3.Connection]) -> None:
        super().__init__(connector, _PREFETCHED_ROWS)
        self._thread.daemon = True  # As SQLAlchemy does, so that an open connection does not block the exit.

    @contextmanager
    async def cursor(self) -> aiosqlite.Cursor:
        return _Cursor(self, self._conn.cursor())

    async def rollback(self) -> None:
        """The pool rolls back every connection that it gets back, even after a commit."""
        if self.in_transaction:
            await super().rollback()


class _Cursor(aiosqlite.Cursor):
    def __init__(self, connection: aiosqlite.Connection, cursor: sqlite3.Cursor) -> None:
        super().__init__(connection, cursor)
        self._rows: list[sqlite3.Row] = []
        self._is_open = False

    async def execute(self, sql: str, parameters: Iterable[Any] | None = None) -> aiosqlite.Cursor:
        return await self._start(sqlite3.Cursor.execute, sql, parameters or ())

    async def executemany(self, sql: str, parameters: Iterable[Iterable[Any]]) -> aiosqlite.Cursor:
        return await self._start(sqlite3.Cursor.executemany, sql, parameters)

    async def fetchone(self) -> sqlite3.Row | None:
        return next(iter(await self.fetchmany(1)), None)

    async def fetchmany(self, size: int | None = None) -> list[sqlite3.Row]:
        size = size or self.arraysize
        if self._is_open and size > len(self._rows):
            self._rows += await super().fetchmany(size - len(self._rows))
        rows, self._rows = self._rows[:size], self._rows[size:]
        return rows

    async def fetchall(self) -> list[sqlite3.Row]:
        rows, self._rows = self._rows, []
        return [*rows, *await super().fetchall()] if self._is_open else rows

    async def close(self) -> None:
        if self._is_open:
            # After a cancellation the thread may not have started, so it must look up the cursor itself.
            await self._execute(lambda: self._cursor.close())  # type: ignore[no-untyped-call]

    async def _start(self, execute: Callable[..., sqlite3.Cursor], *arguments: Any) -> aiosqlite.Cursor:
        def run() -> list[sqlite3.Row]:
            self._cursor = self._cursor.connection.cursor()  # An earlier statement may have closed the last one.
            rows = execute(self._cursor, *arguments).fetchmany(_PREFETCHED_ROWS)
            if len(rows) < _PREFETCHED_ROWS:
                self._cursor.close()
            return rows

        self._is_open = True
        self._rows = await self._execute(run)  # type: ignore[no-untyped-call]
        self._is_open = len(self._rows) == _PREFETCHED_ROWS
        return self

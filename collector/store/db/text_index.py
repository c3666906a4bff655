"""Finds the few incidents that have rare words, without reading the others.

The index only makes a search faster, and never changes its result. Not every database can have one, and building it can
take minutes, so it is no part of the migrations.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Protocol

from sqlalchemy import ColumnElement, FromClause, Select, func, or_, select
from sqlalchemy.ext.asyncio import AsyncConnection

from collector.store.db import postgresql_text_index, sqlite_text_index, tables
from collector.store.db.database import Database
from collector.store.db.errors import StoreError

log = logging.getLogger(__name__)

# Indexing this many incidents takes about a second, so it can be done at start-up.
_SMALL = 2000
# With more matches than this, reading the list in order soon fills a page.
_MAX_MATCHES = 1000
# Words are common if about 1 incident in 200 has them.
_SAMPLE_SIZE, _COMMON_IN_SAMPLE, _COMMON_WITH_OTHERS = 500, 3, 25
_incidents = tables.incidents.c


class _Backend(Protocol):
    async def obstacle(self, connection: AsyncConnection) -> str | None:
        """What the user must do before the index can be built."""

    async def is_ready(self, connection: AsyncConnection) -> bool:
        """Whether the index has every incident."""

    async def candidates(self, connection: AsyncConnection, words: Sequence[str]) -> Select[str] | None:
        """Selects the ids of at least the incidents that have all the words. None if the index cannot help."""

    async def build(self, database: Database, *, is_small: bool) -> None: ...

    async def drop(self, connection: AsyncConnection) -> None: ...


def has_word(table: FromClause, word: str, *, with_private: bool = True) -> ColumnElement[bool]:
    searched = (table.c.text, table.c.private_text) if with_private else (table.c.text,)
    return or_(*(column.contains(word, autoescape=True) for column in searched))


async def few_matches(
    connection: AsyncConnection, words: Sequence[str], *others: ColumnElement[bool]
) -> tuple[str, ...] | None:
    """The ids of all incidents that have the words and meet `others`. None if there are many, or the index cannot tell.

    `others` may leave few of many incidents with the words. The lookup reads them all, but that is quicker than a scan.
    """
    if await _are_common(connection, words, _COMMON_WITH_OTHERS if others else _COMMON_IN_SAMPLE):
        return None
    if (candidates := await _backend(connection).candidates(connection, words)) is None:
        return None
    query = candidates.where(*others, *(has_word(tables.incidents, word) for word in words)).limit(_MAX_MATCHES + 1)
    if connection.dialect.name == "sqlite":
        ids = tuple(await connection.scalars(query))
    else:  # Because of the limit, the planner may expect a scan of the table to end early.
        await connection.exec_driver_sql("SET LOCAL enable_seqscan = off")
        ids = tuple(await connection.scalars(query))
        await connection.exec_driver_sql("SET LOCAL enable_seqscan TO DEFAULT")
    return ids if len(ids) <= _MAX_MATCHES else None


async def missing(database: Database) -> str | None:
    """If the database has no complete index, returns the fix."""
    async with database.transaction() as connection:
        if await _backend(connection).is_ready(connection):
            return None
        obstacle = await _backend(connection).obstacle(connection)
    return f"{obstacle}, then run `inquest db upgrade`" if obstacle else "run `inquest db upgrade`"


async def build_if_small(database: Database) -> None:
    """A failure is left for `build` and `inquest doctor` to report."""
    await sqlite_text_index.disable_if_unsupported(database)
    with suppress(StoreError):
        if (backend := await _backend_to_build(database)) and await _is_small(database):
            await backend.build(database, is_small=True)


async def build(database: Database) -> None:
    """Builds the index if it is missing, while others read and write. A failure is only logged."""
    try:
        if backend := await _backend_to_build(database):
            log.info("building the text index; until it is complete, a search for rare text reads every incident")
            await backend.build(database, is_small=await _is_small(database))
            log.info("the text index is complete")
        elif fix := await missing(database):
            log.warning("there is no text index, so a search for rare text reads every incident; %s", fix)
    except StoreError as error:
        log.warning("the text index was not built: %s", error)


async def drop(database: Database) -> None:
    async with database.transaction(writing=True) as connection:
        await _backend(connection).drop(connection)


def is_in_migrations(name: str | None, *_: Any) -> bool:
    """Alembic's `include_name`, which makes it ignore the tables of the index."""
    return not (name or "").startswith("text_index")


def _backend(connection: AsyncConnection) -> _Backend:
    return sqlite_text_index if connection.dialect.name == "sqlite" else postgresql_text_index


async def _backend_to_build(database: Database) -> _Backend | None:
    async with database.transaction() as connection:
        backend = _backend(connection)
        return None if await backend.is_ready(connection) or await backend.obstacle(connection) else backend


async def _is_small(database: Database) -> bool:
    return not await database.fetch(select(_incidents.id).offset(_SMALL).limit(1))


async def _are_common(connection: AsyncConnection, words: Sequence[str], in_sample: int) -> bool:
    """An id is a hash, so the first ids are a random sample. PostgreSQL's index would read every match."""
    sample = select(_incidents.text, _incidents.private_text).order_by(_incidents.id).limit(_SAMPLE_SIZE).subquery()
    matches = select(1).select_from(sample).where(*(has_word(sample, word) for word in words)).limit(in_sample)
    return await connection.scalar(select(func.count()).select_from(matches.subquery())) == in_sample

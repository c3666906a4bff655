"""Adds incidents to the list, the tallies and the feed, and removes them, in the caller's transaction."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import bindparam, exists, select
from sqlalchemy.ext.asyncio import AsyncConnection

from collector.store.db import tables
from collector.store.db.database import Row, upsert
from collector.store.incidents import tallies

# How many changes a client of the stream may fall behind.
FEED_LENGTH = 100_000
_LOCK = tables.feed.update().values(head=tables.feed.c.head).returning(tables.feed.c.head)
_INCIDENTS_BY_ID = select(tables.incidents).where(tables.incidents.c.id.in_(bindparam("ids", expanding=True)))
_ADD_CHANGE, _SET_HEAD = tables.changes.insert(), tables.feed.update()
_TRIM_FEED = tables.changes.delete().where(tables.changes.c.number <= bindparam("last"))
_TALLY_KEY = tables.tallies.primary_key.columns.keys()
_DELETE_EMPTY_TALLY = tables.tallies.delete().where(
    tables.tallies.c["count"] == 0, *(tables.tallies.c[name] == bindparam(f"own_{name}") for name in _TALLY_KEY)
)


@dataclass(frozen=True)
class IndexEntry:
    row: Row
    labels: list[Row]
    only_if_newer: bool  # Set for an import, which must not undo a later revision.


async def lock_for_writing(connection: AsyncConnection) -> int:
    """Takes the write lock until the transaction ends, and returns the number of the feed's last change.

    A sequence would not number the changes in commit order, so a client of the stream would miss some.
    The lock also keeps the tallies exact.
    """
    return await connection.scalar(_LOCK) or 0


async def index_incidents(connection: AsyncConnection, entries: Sequence[IndexEntry]) -> dict[str, Row | None]:
    """Maps the id of each incident that changed to its previous row."""
    if not entries:
        return {}
    head = await lock_for_writing(connection)
    stored = await connection.execute(_INCIDENTS_BY_ID, {"ids": [entry.row["id"] for entry in entries]})
    before = {row["id"]: dict(row) for row in stored.mappings()}
    after: dict[str, Row] = {}
    for entry in entries:
        if _is_change(entry, after.get(entry.row["id"]) or before.get(entry.row["id"])):
            after[entry.row["id"]] = entry.row
    if not after:
        return {}
    labels = {(row["label_set"], row["key"]): row for entry in entries for row in entry.labels}
    await upsert(connection, tables.labels, list(labels.values()))
    await upsert(connection, tables.incidents, list(after.values()))
    await _update_tallies(connection, tallies.deltas((before[key] for key in after if key in before), after.values()))
    changes = [{**row, "number": number} for number, row in enumerate(after.values(), head + 1)]
    await connection.execute(_ADD_CHANGE, changes)
    head = changes[-1]["number"]
    await connection.execute(_SET_HEAD, {"head": head})
    if head > FEED_LENGTH:
        await connection.execute(_TRIM_FEED, {"last": head - FEED_LENGTH})
    return {key: before.get(key) for key in after}


async def remove_incidents(connection: AsyncConnection, rows: Sequence[Row]) -> None:
    """Call under the write lock."""
    incidents, changes, labels = tables.incidents, tables.changes, tables.labels
    ids = [row["id"] for row in rows]
    await connection.execute(incidents.delete().where(incidents.c.id.in_(ids)))
    earlier = await connection.scalars(changes.delete().where(changes.c.id.in_(ids)).returning(changes.c.label_set))
    label_sets = {*earlier, *(row["label_set"] for row in rows)}
    is_used = exists().where(incidents.c.label_set == labels.c.label_set)
    await connection.execute(labels.delete().where(labels.c.label_set.in_(label_sets), ~is_used))
    await _update_tallies(connection, tallies.deltas(rows, ()))


async def _update_tallies(connection: AsyncConnection, deltas: list[Row]) -> None:
    await upsert(connection, tables.tallies, deltas, increment="count")
    if lowered := [{f"own_{name}": delta[name] for name in _TALLY_KEY} for delta in deltas if delta["count"] < 0]:
        await connection.execute(_DELETE_EMPTY_TALLY, lowered)


def _is_change(entry: IndexEntry, stored: Row | None) -> bool:
    if stored is None:
        return True
    # A commit is repeated if its reply was lost, and must not add the same change to the feed twice.
    return bool(entry.row["revision"] > stored["revision"] if entry.only_if_newer else entry.row != stored)

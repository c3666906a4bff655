"""Tracks which document uses which, so that shared data is deleted with its last user. Call under the write lock."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Set
from typing import Any

from sqlalchemy import ColumnElement, bindparam, exists, literal, select
from sqlalchemy.ext.asyncio import AsyncConnection

from collector.query.filters import storable
from collector.store.db import tables
from collector.store.db.database import chunked

# A document's name is a prefix and the document's key.
INCIDENT, SHEET, PART = "incident/", "sheet/", "part/"
_uses = tables.uses.c
_USES_OF = select(tables.uses).where(_uses.holder.in_(bindparam("holders", expanding=True)))
_ADD_USE = tables.uses.insert()
_DELETE_USE = tables.uses.delete().where(_uses.holder == bindparam("of"), _uses.target == bindparam("to"))


def record_prefix(cluster: str) -> str:
    return f"dossier/{storable(cluster)}/"


def names_of(prefix: str, keys: Iterable[str]) -> set[str]:
    return {prefix + key for key in keys}


def keys_of(prefix: str, names: Iterable[str]) -> list[str]:
    return sorted(name.removeprefix(prefix) for name in names if name.startswith(prefix))


def is_unused(prefix: str, key: ColumnElement[str]) -> ColumnElement[Any]:
    return ~exists().where(_uses.target == literal(prefix) + key)


async def replace(connection: AsyncConnection, targets: Mapping[str, Set[str]]) -> set[str]:
    """Sets what each document uses, and deletes unused sheets and parts. Returns the names that lost a user."""
    stored = defaultdict[str, set[str]](set)
    for holders in chunked(sorted(targets)):
        for holder, target in await connection.execute(_USES_OF, {"holders": holders}):
            stored[holder].add(target)
    added = [{"holder": name, "target": target} for name, used in targets.items() for target in used - stored[name]]
    removed = [{"of": name, "to": target} for name, used in targets.items() for target in stored[name] - used]
    if added:
        await connection.execute(_ADD_USE, added)
    if not removed:
        return set()
    await connection.execute(_DELETE_USE, removed)
    released = {use["to"] for use in removed}
    await release(connection, names_of(SHEET, await _delete_unused(connection, SHEET, tables.sheets.c.id, released)))
    await _delete_unused(connection, PART, tables.parts.c.digest, released)
    return released


async def release(connection: AsyncConnection, holders: Collection[str]) -> set[str]:
    """Drops all references of documents that were deleted."""
    return await replace(connection, dict.fromkeys(holders, frozenset[str]()))


async def _delete_unused(connection: AsyncConnection, prefix: str, key: Any, names: Set[str]) -> list[str]:
    deleted: list[str] = []
    for keys in chunked(keys_of(prefix, names)):
        deletion = key.table.delete().where(key.in_(keys), is_unused(prefix, key))
        deleted += await connection.scalars(deletion.returning(key))
    return deleted

"""Reads documents back together with the parts that they share."""

from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from collector.incidents.bundle import Bundle
from collector.placement.findings import NodeRow
from collector.store import tables
from collector.store.packing import Shared, unpack

T = TypeVar("T")

_DIGESTS_PER_QUERY = 5000


class StoredSheet(msgspec.Struct):
    rows: list[NodeRow]


async def load(connection: AsyncConnection, stored: Iterable[bytes], kind: type[T]) -> list[T]:
    documents = [Shared(data) for data in stored]
    digests = sorted({digest for each in documents for digest in each.digests})
    parts: dict[str, list[Any]] = {}
    for start in range(0, len(digests), _DIGESTS_PER_QUERY):
        wanted = tables.parts.c.digest.in_(digests[start : start + _DIGESTS_PER_QUERY])
        parts |= {
            row.digest: unpack(row.content, list)
            for row in await connection.execute(select(tables.parts).where(wanted))
        }
    return [each.whole(parts, kind) for each in documents]


async def attach_sheets(connection: AsyncConnection, bundles: Iterable[Bundle]) -> None:
    """A bundle that came from an export has its own rows, since a file must not replace those that others share."""
    waits = [each for bundle in bundles if (each := bundle.scheduling) and each.sheet and not each.nodes]
    if waits:
        wanted = tables.sheets.c.id.in_({key for each in waits for key in each.sheet_ids})
        stored = (await connection.execute(select(tables.sheets).where(wanted))).all()
        sheets = await load(connection, (row.sheet for row in stored), StoredSheet)
        for each in waits:
            each.attach({row.id: sheet.rows for row, sheet in zip(stored, sheets, strict=True)})

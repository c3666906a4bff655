"""Deletes one small batch of a cluster's old data, and stores a gap for the deleted period.

Each step runs under the write lock, and returns how many rows it deleted.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Table, func, select, tuple_
from sqlalchemy.ext.asyncio import AsyncConnection

from collector.query.coverage import BRIEF_WAITS_EXPIRED, EXPIRED
from collector.query.grouping import IncidentState
from collector.store.db import tables
from collector.store.db.database import has_table
from collector.store.db.search import Condition
from collector.store.incidents import indexing, references
from collector.store.retention.pins import is_kept_during

_INCIDENTS_PER_BATCH, _ROWS_PER_BATCH = 50, 1000
_GAP_REASONS = {
    EXPIRED: "Retention deleted the incidents that ended in this period, unless they were pinned.",
    BRIEF_WAITS_EXPIRED: "Incidents of pods Pending for up to 2 minutes were deleted to limit the database size.",
}
_incidents, _gaps, _spans, _outbox = tables.incidents.c, tables.gaps.c, tables.spans.c, tables.outbox.c
IS_BRIEF = _incidents.state == IncidentState.BRIEF.value
_IS_PINNED = _incidents.id.in_(select(tables.kept.c.id))
_IS_UNDELIVERED = _incidents.id.in_(select(_outbox.key).where(_outbox.state != "overtaken"))


@dataclass(frozen=True)
class ExpiryBatch:
    connection: AsyncConnection
    cluster: str
    before: datetime


Step = Callable[[ExpiryBatch], Awaitable[int]]


def expirable_incidents(cluster: str, before: datetime) -> list[Condition]:
    ended = (_incidents.cluster == cluster, _incidents.first_seen < before, _incidents.lasted_until < before)
    return [*ended, ~_IS_PINNED, ~_IS_UNDELIVERED]


def expirable_starts(before: datetime) -> list[Condition]:
    starts, second = tables.starts.c, int(before.timestamp())
    return [starts.created < second, func.coalesce(starts.bound, starts.abandoned) < second]


async def incidents(batch: ExpiryBatch) -> int:
    return await _delete_incidents(batch, EXPIRED)


async def brief_waits(batch: ExpiryBatch) -> int:
    return await _delete_incidents(batch, BRIEF_WAITS_EXPIRED, IS_BRIEF)


async def records(batch: ExpiryBatch, keys: Sequence[str] | None = None) -> int:
    """A record stays as long as its incidents. Otherwise partial evidence, seen again, would replace the full one."""
    columns, prefix = tables.records.c, references.record_prefix(batch.cluster)
    in_cluster = columns.cluster == batch.cluster
    ended = (columns.as_of < batch.before,) if keys is None else (columns.key.in_(keys), columns.as_of.is_not(None))
    query = select(columns.key).where(in_cluster, *ended, references.is_unused(prefix, columns.key))
    if unused := list(await batch.connection.scalars(query.limit(_INCIDENTS_PER_BATCH))):
        await batch.connection.execute(tables.records.delete().where(in_cluster, columns.key.in_(unused)))
        await references.release(batch.connection, references.names_of(prefix, unused))
    return len(unused)


async def samples(batch: ExpiryBatch) -> int:
    """A bundle has its own copy of the samples that matter to its incident."""
    columns = tables.samples.c
    is_kept = is_kept_during(batch.cluster, columns.at, columns.at, columns.node)
    return await _delete(batch, tables.samples, columns.at < batch.before, ~is_kept)


async def coverage(batch: ExpiryBatch) -> int:
    """A period without gaps looks watched, so one gap for the whole period is stored before the others are deleted."""
    starts = [
        await batch.connection.scalar(select(func.min(column)).where(column.table.c.cluster == batch.cluster))
        for column in (tables.cursors.c.since, _spans.started_at)
    ]
    if (first := min(filter(None, starts), default=batch.before)) < batch.before:
        await _extend_gap(batch, EXPIRED, first, batch.before)
    deleted = 0
    for table, *extra in ((tables.gaps, _gaps.source != EXPIRED), (tables.spans,)):
        start, end = table.c.started_at, table.c.ended_at
        is_kept = is_kept_during(batch.cluster, start, end, table.c.node)
        deleted += await _delete(batch, table, start < batch.before, end < batch.before, ~is_kept, *extra)
    return deleted


async def capacity(batch: ExpiryBatch) -> int:
    levels = tables.gpu_levels.c
    # The last levels before the cutoff still apply after the cutoff.
    query = select(func.max(levels.at)).where(levels.cluster == batch.cluster, levels.at <= batch.before)
    last = await batch.connection.scalar(query)
    deleted = await _delete(batch, tables.gpu_levels, levels.at < last) if last else 0
    if await has_table(batch.connection, tables.gpu_spans):
        deleted += await _delete(batch, tables.gpu_spans, tables.gpu_spans.c.ended_at < batch.before)
    return deleted + await _delete(batch, tables.starts, *expirable_starts(batch.before), order=tables.starts.c.created)


async def forecasts(batch: ExpiryBatch) -> int:
    """A forecast stays as long as its incident, which would otherwise count as not foretold."""
    if not await has_table(batch.connection, tables.forecasts):
        return 0
    columns = tables.forecasts.c
    has_incident = select(_incidents.id).where(_incidents.id == columns.incident).exists()
    return await _delete(batch, tables.forecasts, columns.until < batch.before, ~has_incident)


async def overtaken_alerts(batch: ExpiryBatch) -> int:
    return await _delete(batch, tables.outbox, _outbox.state == "overtaken", _outbox.created_at < batch.before)


ALL_STEPS: tuple[Step, ...] = (incidents, records, samples, coverage, capacity, forecasts, overtaken_alerts)


async def _delete_incidents(batch: ExpiryBatch, gap_source: str, *extra: Condition) -> int:
    connection = batch.connection
    query = select(tables.incidents).where(*extra, *expirable_incidents(batch.cluster, batch.before))
    found = await connection.execute(query.order_by(_incidents.first_seen).limit(_INCIDENTS_PER_BATCH))
    if rows := [dict(row) for row in found.mappings()]:
        ids = [row["id"] for row in rows]
        await indexing.remove_incidents(connection, rows)
        await connection.execute(tables.bundles.delete().where(tables.bundles.c.id.in_(ids)))
        released = await references.release(connection, references.names_of(references.INCIDENT, ids))
        await records(batch, references.keys_of(references.record_prefix(batch.cluster), released))
        await _extend_gap(batch, gap_source, rows[0]["first_seen"], max(row["lasted_until"] for row in rows))
    return len(rows)


async def _extend_gap(batch: ExpiryBatch, source: str, start: datetime, end: datetime) -> None:
    """Each source has one gap, which only grows."""
    deletion = tables.gaps.delete().where(_gaps.cluster == batch.cluster, _gaps.source == source)
    previous = await batch.connection.execute(deletion.returning(_gaps.started_at, _gaps.ended_at))
    times = [start, end, *(at for row in previous for at in row)]
    row = {"cluster": batch.cluster, "source": source, "node": "", "namespace": "", "reason": _GAP_REASONS[source]}
    await batch.connection.execute(tables.gaps.insert().values(started_at=min(times), ended_at=max(times), **row))


async def _delete(batch: ExpiryBatch, table: Table, *conditions: Condition, order: Any = None) -> int:
    """`order` makes SQLite use the index on that column."""
    keys = select(*table.primary_key).where(table.c.cluster == batch.cluster, *conditions)
    keys = keys.order_by(order).limit(_ROWS_PER_BATCH)
    deletion = table.delete().where(tuple_(*table.primary_key).in_(keys.correlate(None)))
    return (await batch.connection.execute(deletion)).rowcount

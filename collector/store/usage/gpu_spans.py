"""Writes and reads the waits and the lost runs of GPU workloads."""

from collections.abc import Sequence

from sqlalchemy import and_, select
from sqlalchemy.ext.asyncio import AsyncConnection

from collector.query.filters import storable
from collector.store.db import tables
from collector.store.db.database import Row, chunked, has_table, upsert
from collector.store.db.packing import pack, unpack
from collector.store.db.search import Search
from collector.usage.capacity.spans import GpuSpan
from collector.usage.capacity.starts import GATED
from collector.util.periods import Period

_spans, _starts = tables.gpu_spans.c, tables.starts.c


async def write_spans(connection: AsyncConnection, cluster: str, spans: Sequence[GpuSpan]) -> None:
    known: dict[str, GpuSpan] = {}
    for keys in chunked(sorted({storable(span.key) for span in spans})):
        query = select(_spans.key, _spans.span).where(_spans.cluster == cluster, _spans.key.in_(keys))
        known |= {row.key: unpack(row.span, GpuSpan) for row in await connection.execute(query)}
    merged = dict(known)
    for span in spans:
        merged[storable(span.key)] = span.merged(merged.get(storable(span.key)))
    rows = [_row(cluster, key, span) for key, span in merged.items() if span != known.get(key)]
    await upsert(connection, tables.gpu_spans, rows)


async def read_spans(search: Search, window: Period) -> list[tuple[bytes, str | None]]:
    """Returns rows for `decode`. The cause of a pod's wait for a node is stored with the pod's start."""
    of_same_pod = and_(_starts.cluster == _spans.cluster, _starts.key == _spans.pod)
    query = select(_spans.span, _starts.cause).select_from(tables.gpu_spans.outerjoin(tables.starts, of_same_pod))
    conditions = search.in_workloads(tables.gpu_spans, "workload_kind", "workload_name")
    query = query.where(_spans.ended_at >= window[0], _spans.started_at <= window[1], *conditions)
    async with search.database.transaction() as connection:
        if not await has_table(connection, tables.gpu_spans):
            return []
        return [(row.span, row.cause) for row in await connection.execute(query)]


def decode(row: tuple[bytes, str | None]) -> GpuSpan:
    span = unpack(row[0], GpuSpan)
    span.cause = span.cause or (None if row[1] == GATED else row[1])  # The time behind a gate is not in the span.
    return span


def _row(cluster: str, key: str, span: GpuSpan) -> Row:
    owner = span.owner
    names = {"namespace": owner.namespace, "workload_kind": owner.kind, "workload_name": owner.name}
    return {
        "cluster": cluster,
        "key": key,
        **{column: storable(name) for column, name in names.items()},
        "pod": storable(span.subject) if span.figure == "for_node" else None,
        "started_at": span.start,
        "ended_at": span.end,
        "span": pack(span),
    }

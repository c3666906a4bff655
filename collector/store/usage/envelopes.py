"""Writes and reads the usage records from which envelopes are made."""

import asyncio
import hashlib
import hmac
import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from functools import cache, lru_cache, partial

from sqlalchemy import Executable, Table, bindparam, select, tuple_
from sqlalchemy.ext.asyncio import AsyncConnection

from collector.query.filters import decode_envelope_cursor, encode_envelope_cursor, storable
from collector.query.replies import Envelopes
from collector.store.db import tables
from collector.store.db.database import Database, Row, upsert
from collector.store.db.packing import pack, unpack
from collector.store.db.search import Condition, Search
from collector.store.incidents.indexing import lock_for_writing
from collector.store.usage.large_records import LargeRecords
from collector.usage.envelopes import aggregation
from collector.usage.envelopes.envelope import Envelope, envelope_of
from collector.usage.envelopes.record import UsageDelta, UsageRecord, WorkloadKey
from collector.usage.envelopes.template import Template

# The record of a monthly CronJob must outlast a month. A bare pod or a Job does not run again.
_MAX_IDLE, _MAX_IDLE_RUN_ONCE = timedelta(days=45), timedelta(days=7)
_EXPIRY_BATCH_SIZE = 200
_envelopes = tables.envelopes.c
_KEY = (_envelopes.namespace, _envelopes.kind, _envelopes.name)
_HASH_KEY = select(tables.hash_key.c.key)


async def add_usage(
    connection: AsyncConnection, cluster: str, deltas: Sequence[UsageDelta], large_records: LargeRecords
) -> None:
    """Call under the write lock, which keeps an import that runs beside the daemon from counting anything twice."""
    if not deltas:
        return
    by_key = defaultdict[WorkloadKey, list[UsageDelta]](list)
    for delta in deltas:
        by_key[storable_key(delta.key)].append(delta)
    hasher, stored = await env_hasher(connection), await fetch(connection, tables.envelopes, cluster, by_key)

    def add_deltas(key: WorkloadKey, record: UsageRecord) -> None:
        for delta in by_key[key]:
            aggregation.aggregate(record, delta, hasher)

    def updated_rows() -> list[Row]:
        changed = ((key, *large_records.rewrite(key, stored.get(key), partial(add_deltas, key))) for key in by_key)
        return [_row(cluster, key, record, packed) for key, record, packed in changed if record.versions]

    rows = await asyncio.to_thread(updated_rows) if any(delta.size for delta in deltas) else updated_rows()
    await upsert(connection, tables.envelopes, rows)


async def expire(database: Database, cluster: str, now: datetime) -> None:
    query = select(tables.envelopes).where(_envelopes.cluster == cluster, _envelopes.expires_at <= now)
    async with database.transaction(writing=True) as connection:
        await lock_for_writing(connection)
        for row in await connection.execute(query.limit(_EXPIRY_BATCH_SIZE)):
            key, record = WorkloadKey(row.namespace, row.kind, row.name), unpack(row.record, UsageRecord)
            aggregation.keep_versions(
                record, (version for version in record.versions if version.last_seen + max_idle(key) > now)
            )
            if record.versions:
                await upsert(connection, tables.envelopes, [_row(cluster, key, record, pack(record))])
            else:
                deletion = tables.envelopes.delete().where(*_has_key(tables.envelopes))
                await connection.execute(deletion, _key_parameters(cluster, [key]))


async def read_by_key(connection: AsyncConnection, cluster: str, keys: Collection[WorkloadKey]) -> list[Envelope]:
    stored = await fetch(connection, tables.envelopes, cluster, keys)
    return [envelope_of(cluster, key, unpack(record, UsageRecord)) for key, record in stored.items()]


async def read_page(
    search: Search, limit: int, after: str | None = None, candidate: Template | None = None
) -> Envelopes:
    order = (_envelopes.cluster, *_KEY)
    query = select(*order, _envelopes.record).where(*search.in_workloads(tables.envelopes, "kind", "name", roles=True))
    if after is not None:
        query = query.where(tuple_(*order) > decode_envelope_cursor(after))
    async with search.database.transaction() as connection:
        candidate = candidate and candidate.with_env(await env_hasher(connection))
        rows = (await connection.execute(query.order_by(*order).limit(limit + 1))).all()
    found = [
        envelope_of(cluster, WorkloadKey(*key), unpack(record, UsageRecord), candidate)
        for cluster, *key, record in rows[:limit]
    ]
    return Envelopes(found, encode_envelope_cursor(rows[limit - 1][:4]) if len(rows) > limit else None)


async def read_namespaces(search: Search) -> list[str]:
    """The namespaces that have envelopes or pod start times."""
    columns = tables.namespaces.c
    query = select(columns.name).where(*search.in_clusters(columns.cluster), *search.in_namespaces(columns.name))
    return [row.name for row in await search.database.fetch(query)]


async def env_hasher(connection: AsyncConnection) -> aggregation.KeyedHash:
    """INQUEST_HASH_KEY keeps part of the key out of the database, so a stolen copy cannot be used to guess values."""
    stored = await connection.scalar(_HASH_KEY) or b""
    return _hasher(stored + os.environ.get("INQUEST_HASH_KEY", "").encode(errors="replace"))


@lru_cache(maxsize=1)
def _hasher(key: bytes) -> aggregation.KeyedHash:
    name = hashlib.sha256(key).hexdigest()[:4]

    @lru_cache(maxsize=4096)  # Each commit for a workload hashes the same values again.
    def keyed(digest: str) -> str:
        return f"{name}:{hmac.digest(key, digest.encode(), 'sha256').hex()[:12]}"

    return keyed


async def fetch(
    connection: AsyncConnection, table: Table, cluster: str, keys: Collection[WorkloadKey]
) -> dict[WorkloadKey, bytes]:
    """The packed records, from a table that has one for each workload."""
    rows = await connection.execute(_select_by_key(table), _key_parameters(cluster, keys))
    return {WorkloadKey(*key): record for *key, record in rows}


@cache  # Building the statement takes longer than running it.
def _select_by_key(table: Table) -> Executable:
    return select(table.c.namespace, table.c.kind, table.c.name, table.c.record).where(*_has_key(table))


def _has_key(table: Table) -> tuple[Condition, ...]:
    # SQLite uses no index for a list of tuples, so the names are also matched alone.
    columns = table.c
    is_listed = tuple_(columns.namespace, columns.kind, columns.name).in_(bindparam("keys", expanding=True))
    return columns.name.in_(bindparam("names", expanding=True)), columns.cluster == bindparam("of"), is_listed


def _key_parameters(cluster: str, keys: Collection[WorkloadKey]) -> Row:
    stored = list({storable_key(key) for key in keys})
    return {"of": cluster, "keys": stored, "names": list({key.name for key in stored})}


def storable_key(key: WorkloadKey) -> WorkloadKey:
    return WorkloadKey(storable(key.namespace, 63), storable(key.kind, 63), storable(key.name, 253))


def max_idle(key: WorkloadKey) -> timedelta:
    return _MAX_IDLE_RUN_ONCE if key.kind in ("Pod", "Job") else _MAX_IDLE


def _row(cluster: str, key: WorkloadKey, record: UsageRecord, packed: bytes) -> Row:
    expires_at = min(version.last_seen for version in record.versions) + max_idle(key)
    return {"cluster": cluster, **key._asdict(), "expires_at": expires_at, "record": packed}

"""Writes and reads the history of each workload's pod templates, and what a killed pod needs of the stored usage."""

import asyncio
from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import select, tuple_
from sqlalchemy.ext.asyncio import AsyncConnection

from collector.incidents.evidence.stored_usage import StoredUsage
from collector.store.db import tables
from collector.store.db.database import Database, Row, has_table, upsert
from collector.store.db.packing import pack, unpack
from collector.store.incidents.indexing import lock_for_writing
from collector.store.usage.envelopes import env_hasher, fetch, max_idle, storable_key
from collector.store.usage.large_records import LargeRecords
from collector.usage.envelopes.recall import KilledPod, recall
from collector.usage.envelopes.record import WorkloadKey
from collector.usage.envelopes.sightings import Sighting
from collector.usage.envelopes.versions import VersionHistory

_EXPIRY_BATCH_SIZE = 1000
_SIGHTINGS_WITHOUT_THREAD = 25  # These block the watches for a few milliseconds.
_TABLE = tables.workload_versions


async def add_sightings(connection: AsyncConnection, cluster: str, sightings: Sequence[Sighting]) -> None:
    """Call under the write lock."""
    if not sightings:
        return
    hasher, stored = await env_hasher(connection), await fetch(connection, _TABLE, cluster, dict(sightings))

    def updated_rows() -> list[Row]:
        histories = {key: unpack(record, VersionHistory) for key, record in stored.items()}
        for key, version in sightings:
            histories.setdefault(storable_key(key), VersionHistory()).add(version, hasher)
        return [_row(cluster, key, history) for key, history in histories.items()]

    rows = await asyncio.to_thread(updated_rows) if len(sightings) > _SIGHTINGS_WITHOUT_THREAD else updated_rows()
    await upsert(connection, _TABLE, rows)


async def read_for(
    connection: AsyncConnection, cluster: str, pods: Sequence[KilledPod], large_records: LargeRecords
) -> list[StoredUsage]:
    keys, hasher = {storable_key(pod.workload) for pod in pods}, await env_hasher(connection)
    records, versions = [await fetch(connection, table, cluster, keys) for table in (tables.envelopes, _TABLE)]
    usage = {key: large_records.runs(key, records.get(key)) for key in keys}
    histories = {key: unpack(versions[key], VersionHistory) if key in versions else VersionHistory() for key in keys}
    return [recall(pod, usage[key := storable_key(pod.workload)], histories[key], hasher) for pod in pods]


async def expire(database: Database, cluster: str, now: datetime) -> None:
    expired = select(*_TABLE.primary_key).where(_TABLE.c.cluster == cluster, _TABLE.c.expires_at <= now)
    batch = expired.limit(_EXPIRY_BATCH_SIZE).correlate(None)
    async with database.transaction(writing=True) as connection:
        if not await has_table(connection, _TABLE):
            return
        await lock_for_writing(connection)
        await connection.execute(_TABLE.delete().where(tuple_(*_TABLE.primary_key).in_(batch)))


def _row(cluster: str, key: WorkloadKey, history: VersionHistory) -> Row:
    """A workload that still runs is written again and again, which drops its expired versions."""
    last_seen = history.versions[-1].seen_until
    history.versions = [version for version in history.versions if version.seen_until + max_idle(key) > last_seen]
    return {"cluster": cluster, **key._asdict(), "expires_at": last_seen + max_idle(key), "record": pack(history)}

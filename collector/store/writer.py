"""The collector's side of the store."""

import asyncio
from collections import deque
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Protocol

from msgspec import Raw
from msgspec.structs import replace
from sqlalchemy import Table, select
from sqlalchemy.ext.asyncio import AsyncConnection

from collector.envelopes.envelope import Envelope
from collector.envelopes.record import WorkloadKey
from collector.incidents.bundle import Bundle, Headline
from collector.incidents.evidence.dossier import Dossier
from collector.incidents.investigator import Outcome
from collector.observations import Gap
from collector.placement.findings import NodeRow
from collector.signals.sample import Sample
from collector.store import capacity, envelopes, tables
from collector.store.database import Database
from collector.store.documents import StoredSheet, load
from collector.store.filters import Filter, storable
from collector.store.indexing import Entry, enter
from collector.store.packing import pack, pack_sharing, unpack
from collector.store.pins import Pins, keeps_sample
from collector.store.reader import Reader
from collector.store.records import Batch, Checkpoint, Revision
from collector.store.rows import Row, incident_row, label_rows
from collector.store.sight import read_cursors


class Companion(Protocol):
    """Writes what follows from revisions in their own transaction, as the outbox does."""

    async def record(self, connection: AsyncConnection, revisions: Sequence[Revision]) -> None: ...

    def committed(self, batch: Batch) -> None: ...


class Writer:
    def __init__(self, database: Database, companion: Companion | None = None) -> None:
        self._database, self._companion = database, companion
        self._stored_sheets: deque[str] = deque(maxlen=64)

    async def commit(self, batch: Batch) -> None:
        """Revisions, their evidence and the cursors, all or nothing."""
        cluster, measured = batch.cluster, batch.measured
        namespaces = {each.key.namespace for each in measured.usage} | {each.namespace for each in measured.starts}
        revisions = [bundle for outcome in batch.outcomes for bundle in outcome.revisions]
        parts: dict[str, bytes] = {}
        bundles = [{"id": bundle.id, "bundle": pack_sharing(bundle, parts)} for bundle in revisions]
        dossiers = [_dossier_row(cluster, outcome, parts) for outcome in batch.outcomes]
        sheets = {
            key: rows
            for outcome in batch.outcomes
            for key, rows in outcome.sheets.items()
            if key not in self._stored_sheets
        }
        # A large sheet takes long enough to pack that the watches should go on meanwhile.
        packed = await asyncio.to_thread(_sheet_rows, sheets, parts) if sheets else []
        rows: dict[Table, list[Row]] = {
            tables.clusters: [{"name": cluster} | ({} if batch.nodes is None else {"nodes": batch.nodes})],
            tables.namespaces: [{"cluster": cluster, "name": storable(each)} for each in sorted(namespaces)],
            tables.bundles: bundles,
            tables.dossiers: dossiers,
            tables.sheets: packed,
            tables.parts: _part_rows(parts),
            tables.spans: [
                {"cluster": cluster, "node": storable(span.node or ""), "started_at": span.start, "ended_at": span.end}
                for span in batch.spans
            ],
            tables.gaps: [_gap_row(cluster, gap) for gap in batch.gaps],
            tables.samples: [
                {"cluster": cluster, "node": storable(sample.node), "at": sample.at, "sample": pack(sample)}
                for sample in batch.samples
            ],
            tables.cursors: [
                {
                    "cluster": cluster,
                    "stream": stream,
                    "version": storable(cursor.version),
                    "since": cursor.since,
                    "at": cursor.at,
                }
                for stream, cursor in batch.cursors.items()
            ],
        }
        entries = [_entry(bundle, batch.known_until) for bundle in revisions]
        async with self._database.transaction(writing=True) as connection:
            changed = await enter(self._database, connection, entries)
            if self._companion:
                news = [_revision(changed[each.id], each) for each in revisions if each.id in changed]
                await self._companion.record(connection, news)
            await envelopes.fold(self._database, connection, cluster, measured.usage)
            await capacity.write(self._database, connection, cluster, measured.starts, measured.gpus)
            for table, values in rows.items():
                await self._database.upsert(connection, table, values)
        self._stored_sheets.extend(sheets)
        if self._companion:
            self._companion.committed(batch)

    async def adopt(self, bundles: list[Bundle]) -> list[Bundle]:
        given = {each.id: each for each in sorted(bundles, key=lambda each: each.revision)}
        bare = [replace(each, pin=None, digests={}) for each in given.values()]
        entries = [_entry(each, each.last_seen, only_if_newer=True) for each in bare]
        database, parts = self._database, dict[str, bytes]()
        async with database.transaction(writing=True) as connection:
            news = await enter(database, connection, entries)
            packed = [{"id": each.id, "bundle": pack_sharing(each, parts)} for each in bare if each.id in news]
            clusters = [{"name": name} for name in sorted({each.row["cluster"] for each in entries})]
            await database.upsert(connection, tables.bundles, packed)
            await database.upsert(connection, tables.parts, _part_rows(parts))
            await database.upsert(connection, tables.clusters, clusters)
        adopted = [each for each in given.values() if each.id in news]
        for bundle in adopted:
            if bundle.pin:
                await Pins(database).pin(bundle, bundle.pin)
        return adopted

    async def dossiers(self, cluster: str, keys: list[str]) -> list[Dossier]:
        columns = tables.dossiers.c
        query = select(columns.dossier).where(columns.cluster == cluster, columns.key.in_(map(storable, keys)))
        async with self._database.transaction() as connection:
            return await load(connection, await connection.scalars(query), Dossier)

    async def envelopes(self, cluster: str, keys: Collection[WorkloadKey]) -> list[Envelope]:
        async with self._database.transaction() as connection:
            return await envelopes.of_workloads(connection, cluster, keys)

    async def expire_envelopes(self, cluster: str, now: datetime) -> None:
        await envelopes.expire(self._database, cluster, now)

    async def unfinished(self, cluster: str, *, or_since: datetime | None = None) -> list[Dossier]:
        columns = tables.dossiers.c
        wanted = columns.as_of.is_(None) | (columns.as_of >= or_since) if or_since else columns.as_of.is_(None)
        async with self._database.transaction() as connection:
            return await load(
                connection,
                await connection.scalars(select(columns.dossier).where(columns.cluster == cluster, wanted)),
                Dossier,
            )

    async def checkpoint(self, cluster: str, *, since: datetime) -> Checkpoint:
        reader, columns = Reader(self._database), tables.samples.c
        async with self._database.transaction() as connection:
            samples = await connection.scalars(
                select(columns.sample).where(columns.cluster == cluster, columns.at >= since)
            )
            cursors = await read_cursors(connection, cluster)
        return Checkpoint(
            cursors=cursors,
            dossiers=await self.unfinished(cluster, or_since=since),
            gaps=await reader.gaps(Filter(since=since, clusters=(cluster,))),
            samples=[unpack(data, Sample) for data in samples],
        )

    async def drop_samples(self, cluster: str, *, before: datetime) -> None:
        """Those that bear on an incident are in its bundle, and those around a pinned one are spared."""
        await Pins(self._database).refresh(since=before)
        expired = (tables.samples.c.cluster == cluster, tables.samples.c.at < before, ~keeps_sample())
        async with self._database.transaction(writing=True) as connection:
            await connection.execute(tables.samples.delete().where(*expired))


def _entry(bundle: Bundle, known_until: datetime | None, *, only_if_newer: bool = False) -> Entry:
    return Entry(incident_row(bundle, known_until), label_rows(bundle.labels), only_if_newer)


def _revision(before: Row | None, bundle: Bundle) -> Revision:
    return Revision(unpack(before["headline"], Headline) if before else None, bundle.headline())


def _part_rows(parts: dict[str, bytes]) -> list[Row]:
    return [{"digest": digest, "content": pack(Raw(content))} for digest, content in sorted(parts.items())]


def _sheet_rows(sheets: dict[str, list[NodeRow]], parts: dict[str, bytes]) -> list[Row]:
    return [{"id": key, "sheet": pack_sharing(StoredSheet(rows), parts)} for key, rows in sheets.items()]


def _dossier_row(cluster: str, outcome: Outcome, parts: dict[str, bytes]) -> Row:
    dossier = outcome.dossier
    as_of = None if outcome.unfinished else dossier.as_of
    return {"cluster": cluster, "key": storable(dossier.key), "as_of": as_of, "dossier": pack_sharing(dossier, parts)}


def _gap_row(cluster: str, gap: Gap) -> Row:
    texts = {"source": gap.source, "node": gap.node or "", "namespace": gap.namespace or "", "reason": gap.reason}
    return {"cluster": cluster, "started_at": gap.start, "ended_at": gap.end} | {
        name: storable(text) for name, text in texts.items()
    }

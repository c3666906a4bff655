"""The collector's side of the store."""

import asyncio
from collections import deque
from datetime import datetime
from typing import Any

from msgspec import Raw
from sqlalchemy import Table, select

from collector.incidents.bundle import Bundle
from collector.incidents.evidence.dossier import Dossier
from collector.incidents.investigator import Outcome
from collector.observations import Gap
from collector.placement.findings import NodeRow
from collector.signals.sample import Sample
from collector.store import tables
from collector.store.database import Database
from collector.store.documents import StoredSheet, load
from collector.store.filters import Filter, storable
from collector.store.packing import pack, pack_sharing, unpack
from collector.store.reader import Reader
from collector.store.records import Batch, Checkpoint

Row = dict[str, Any]


class Writer:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._stored_sheets: deque[str] = deque(maxlen=64)

    async def commit(self, batch: Batch) -> None:
        """Revisions, their evidence and the cursors, all or nothing."""
        cluster = batch.cluster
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
            tables.incidents: [_incident_row(bundle, batch.known_until) for bundle in revisions],
            tables.bundles: bundles,
            tables.dossiers: dossiers,
            tables.sheets: packed,
            tables.parts: [
                {"digest": digest, "content": pack(Raw(content))} for digest, content in sorted(parts.items())
            ],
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
        async with self._database.transaction(writing=True) as connection:
            for table, values in rows.items():
                await self._database.upsert(connection, table, values)
        self._stored_sheets.extend(sheets)

    async def dossiers(self, cluster: str, keys: list[str]) -> list[Dossier]:
        columns = tables.dossiers.c
        query = select(columns.dossier).where(columns.cluster == cluster, columns.key.in_(map(storable, keys)))
        async with self._database.transaction() as connection:
            return await load(connection, await connection.scalars(query), Dossier)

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
        return Checkpoint(
            cursors=await reader.cursors(cluster),
            dossiers=await self.unfinished(cluster, or_since=since),
            gaps=await reader.gaps(Filter(since=since, clusters=(cluster,))),
            samples=[unpack(data, Sample) for data in samples],
        )

    async def drop_samples(self, cluster: str, *, before: datetime) -> None:
        """Those that bear on an incident are in its bundle."""
        columns = tables.samples.c
        async with self._database.transaction(writing=True) as connection:
            await connection.execute(tables.samples.delete().where(columns.cluster == cluster, columns.at < before))


def _incident_row(bundle: Bundle, known_until: datetime | None) -> Row:
    end = bundle.resolved_at or known_until
    names = {
        "namespace": bundle.namespace,
        "pod": bundle.pod.name if bundle.pod else None,
        "workload_kind": bundle.workload.kind.lower() if bundle.workload else None,
        "workload_name": bundle.workload.name if bundle.workload else None,
        "node": bundle.node,
    }
    return {
        **{column: None if name is None else storable(name) for column, name in names.items()},
        "id": bundle.id,
        "revision": bundle.revision,
        "cluster": bundle.cluster,
        "category": bundle.category.value,
        "cause": bundle.cause.value,
        "caused_by": bundle.caused_by,
        "episode": bundle.episode.id if bundle.episode else None,
        "withdrawn": bundle.withdrawn,
        "first_seen": bundle.first_seen,
        "lasted_until": end and max(end, bundle.last_seen),
        "headline": pack(bundle.headline()),
    }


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

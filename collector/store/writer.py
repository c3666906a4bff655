"""The collector's side of the store."""

from datetime import datetime
from typing import Any

from sqlalchemy import select

from collector.incidents.bundle import Bundle
from collector.incidents.evidence.dossier import Dossier
from collector.observations import Cursor, Gap
from collector.signals.sample import Sample
from collector.store import tables
from collector.store.database import Database
from collector.store.filters import Filter, storable
from collector.store.reader import Reader
from collector.store.records import Batch, Checkpoint
from collector.store.tables import pack, unpack

Row = dict[str, Any]


class Writer:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def commit(self, batch: Batch) -> None:
        """Revisions, their evidence and the cursors, all or nothing."""
        cluster = batch.cluster
        revisions = [bundle for outcome in batch.outcomes for bundle in outcome.revisions]
        rows = {
            tables.incidents: [_incident_row(bundle, batch.known_until) for bundle in revisions],
            tables.bundles: [{"id": bundle.id, "bundle": pack(bundle)} for bundle in revisions],
            tables.dossiers: [
                {
                    "cluster": cluster,
                    "key": storable(each.dossier.key),
                    "unresolved": each.unresolved,
                    "dossier": pack(each.dossier),
                }
                for each in batch.outcomes
            ],
            tables.gaps: [_gap_row(cluster, gap) for gap in batch.gaps],
            tables.samples: [
                {"cluster": cluster, "node": storable(sample.node), "at": sample.at, "sample": pack(sample)}
                for sample in batch.samples
            ],
            tables.cursors: [
                {"cluster": cluster, "stream": stream, "version": storable(cursor.version), "at": cursor.at}
                for stream, cursor in batch.cursors.items()
            ],
        }
        async with self._database.transaction(writing=True) as connection:
            for table, values in rows.items():
                await self._database.upsert(connection, table, values)

    async def dossiers(self, cluster: str, keys: list[str]) -> list[Dossier]:
        columns = tables.dossiers.c
        query = select(columns.dossier).where(columns.cluster == cluster, columns.key.in_(map(storable, keys)))
        async with self._database.transaction() as connection:
            return [unpack(data, Dossier) for data in await connection.scalars(query)]

    async def checkpoint(self, cluster: str, *, samples_since: datetime) -> Checkpoint:
        cursors, dossiers, samples = tables.cursors.c, tables.dossiers.c, tables.samples.c
        async with self._database.transaction() as connection:
            rows = await connection.execute(select(tables.cursors).where(cursors.cluster == cluster))
            positions = {row.stream: Cursor(row.version, row.at) for row in rows}
            unresolved = await connection.scalars(
                select(dossiers.dossier).where(dossiers.cluster == cluster, dossiers.unresolved)
            )
            recent = await connection.scalars(
                select(samples.sample).where(samples.cluster == cluster, samples.at >= samples_since)
            )
        gaps = await Reader(self._database).gaps(Filter(since=samples_since, clusters=(cluster,)))
        return Checkpoint(
            positions, [unpack(data, Dossier) for data in unresolved], gaps, [unpack(data, Sample) for data in recent]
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
        "withdrawn": bundle.withdrawn,
        "first_seen": bundle.first_seen,
        "lasted_until": end and max(end, bundle.last_seen),
        "headline": pack(bundle.headline()),
    }


def _gap_row(cluster: str, gap: Gap) -> Row:
    texts = {"source": gap.source, "node": gap.node or "", "namespace": gap.namespace or "", "reason": gap.reason}
    return {"cluster": cluster, "started_at": gap.start, "ended_at": gap.end} | {
        name: storable(text) for name, text in texts.items()
    }

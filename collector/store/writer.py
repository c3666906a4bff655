"""Commits what the pipeline finds, and reads back what the pipeline needs to continue."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import Protocol

from msgspec.structs import replace
from sqlalchemy import Select, Table, bindparam, select
from sqlalchemy.ext.asyncio import AsyncConnection

from collector.incidents.evidence.record import FailureRecord
from collector.incidents.evidence.stored_usage import StoredUsage
from collector.incidents.model.bundle import Bundle, Incident
from collector.observations import Cursor, Gap
from collector.privacy.scope import EVERYTHING
from collector.query.filters import Filter, storable
from collector.signals.sample import Sample
from collector.store.batch import Batch, Checkpoint, ForecastChange, Revision
from collector.store.db import tables
from collector.store.db.database import Database, Row, upsert
from collector.store.db.packing import pack, unpack
from collector.store.db.search import Search
from collector.store.incidents.coverage import expired_until, read_cursors, read_gaps
from collector.store.incidents.documents import DocumentBatch, load
from collector.store.incidents.indexing import IndexEntry, index_incidents, lock_for_writing
from collector.store.incidents.rows import incident_row, indexed_labels, label_rows
from collector.store.retention.pins import Pins
from collector.store.retention.policy import MIN_RETENTION
from collector.store.usage import capacity, envelopes, forecasts, gpu_spans, versions
from collector.store.usage.large_records import LargeRecords
from collector.usage.envelopes.envelope import Envelope
from collector.usage.envelopes.recall import KilledPod
from collector.usage.envelopes.record import WorkloadKey
from collector.util import instruments

_records = tables.records.c
_NAMES_PER_QUERY = 1000
_RECORDS = select(_records.dossier).where(_records.cluster == bindparam("cluster"))
_RECORDS_BY_KEY = _RECORDS.where(_records.key.in_(bindparam("keys", expanding=True)))


class CommitHook(Protocol):
    """Writes more rows, such as those of the outbox, in the transaction that stores the revisions."""

    async def record(self, connection: AsyncConnection, revisions: Sequence[Revision]) -> None: ...

    async def record_forecasts(self, connection: AsyncConnection, changes: Sequence[ForecastChange]) -> None: ...

    def committed(self, batch: Batch) -> None: ...


class Writer:
    def __init__(self, database: Database, hook: CommitHook | None = None) -> None:
        self._database, self._hook = database, hook
        self._large_records = LargeRecords()

    async def commit(self, batch: Batch) -> None:
        """Stores the revisions, their evidence and the cursors in one transaction."""
        cluster, documents, other_rows = batch.cluster, DocumentBatch(), _other_rows(batch)
        for outcome in batch.outcomes:
            documents.add_outcome(cluster, outcome)
        bundles = [bundle for outcome in batch.outcomes for bundle in outcome.revisions]
        entries = [_index_entry(bundle, batch.known_until) for bundle in bundles]
        self._database.check_free_space()
        async with self._database.transaction(writing=True) as connection:
            expired = set() if batch.known_until else await _expired_ids(connection, batch)
            documents.drop_bundles(expired)
            changed = await index_incidents(connection, [entry for entry in entries if entry.row["id"] not in expired])
            if not changed and (batch.outcomes or batch.measured.usage or batch.measured.sightings):
                await lock_for_writing(connection)
            await documents.write(connection)
            if self._hook:
                revisions = [_revision(changed[bundle.id], bundle) for bundle in bundles if bundle.id in changed]
                await self._hook.record(connection, revisions)
            if (changes := await forecasts.write(connection, cluster, batch.forecasts)) and self._hook:
                await self._hook.record_forecasts(connection, changes)
            await envelopes.add_usage(connection, cluster, batch.measured.usage, self._large_records)
            await versions.add_sightings(connection, cluster, batch.measured.sightings)
            await capacity.write_starts(connection, cluster, batch.measured.starts)
            await capacity.write_gpu_levels(connection, cluster, batch.measured.gpus)
            await gpu_spans.write_spans(connection, cluster, batch.measured.gpu_spans)
            nodes = {} if batch.nodes is None else {"nodes": batch.nodes}
            await upsert(connection, tables.clusters, [{"name": cluster, **nodes}])
            for table, rows in other_rows.items():
                await upsert(connection, table, [{"cluster": cluster, **row} for row in rows])
        for change in (change for change in changes if change.has_ended):
            instruments.FORECASTS_ENDED.add(1, {"outcome": change.forecast.outcome.value})
        if self._hook:
            self._hook.committed(batch)

    async def import_bundles(self, bundles: list[Bundle]) -> list[Bundle]:
        latest = {bundle.id: bundle for bundle in sorted(bundles, key=lambda bundle: bundle.revision)}
        stripped = [replace(bundle, pin=None, digests={}) for bundle in latest.values()]
        entries = [_index_entry(bundle, bundle.last_seen, only_if_newer=True) for bundle in stripped]
        documents = DocumentBatch()
        self._database.check_free_space()
        async with self._database.transaction(writing=True) as connection:
            changed = await index_incidents(connection, entries)
            for bundle in stripped:
                if bundle.id in changed:
                    documents.add_bundle(bundle)
            await documents.write(connection)
            clusters = sorted({entry.row["cluster"] for entry in entries})
            await upsert(connection, tables.clusters, [{"name": name} for name in clusters])
        imported = [bundle for bundle in latest.values() if bundle.id in changed]
        for bundle in imported:
            if bundle.pin:
                await Pins(self._database).pin(bundle, bundle.pin)
        return imported

    async def records(self, cluster: str, keys: list[str]) -> list[FailureRecord]:
        return await self._load_records(_RECORDS_BY_KEY, cluster=cluster, keys=list(map(storable, keys)))

    async def envelopes(self, cluster: str, keys: Collection[WorkloadKey]) -> list[Envelope]:
        async with self._database.transaction() as connection:
            return await envelopes.read_by_key(connection, cluster, keys)

    async def stored_usage(self, cluster: str, pods: list[KilledPod]) -> list[StoredUsage]:
        async with self._database.transaction() as connection:
            return await versions.read_for(connection, cluster, pods, self._large_records)

    async def records_for_import(self, cluster: str, pods: Collection[tuple[str, str]]) -> list[FailureRecord]:
        columns, names, uids = tables.incidents.c, sorted({storable(name) for _, name in pods}), set[str]()
        async with self._database.transaction() as connection:
            for start in range(0, len(names), _NAMES_PER_QUERY):
                named = columns.pod.in_(names[start : start + _NAMES_PER_QUERY])
                rows = await connection.scalars(select(columns.headline).where(columns.cluster == cluster, named))
                refs = filter(None, (unpack(row, Incident).pod for row in rows))
                uids.update(ref.uid for ref in refs if ref.uid and (ref.namespace, ref.name) in pods)
        query = _RECORDS.where(_records.as_of.is_(None) | _records.key.contains("/"))
        records = await self._load_records(query, cluster=cluster)
        keys = sorted(uids - {record.key for record in records})
        for start in range(0, len(keys), _NAMES_PER_QUERY):
            records += await self.records(cluster, keys[start : start + _NAMES_PER_QUERY])
        return records

    async def cursors(self, cluster: str) -> dict[str, Cursor]:
        async with self._database.transaction() as connection:
            return await read_cursors(connection, cluster)

    async def samples(self, cluster: str, *, since: datetime) -> Iterator[Sample]:
        columns = tables.samples.c
        recent = select(columns.sample).where(columns.cluster == cluster, columns.at >= since)
        async with self._database.transaction() as connection:
            packed = await connection.scalars(recent)
        return (unpack(data, Sample) for data in packed)

    async def checkpoint(self, cluster: str, *, since: datetime, samples_since: datetime | None = None) -> Checkpoint:
        recent = _RECORDS.where(_records.as_of.is_(None) | (_records.as_of >= since))
        async with self._database.transaction() as connection:
            open_forecasts = await forecasts.read_open(connection, cluster)
        return Checkpoint(
            forecasts=open_forecasts,
            cursors=await self.cursors(cluster),
            records=await self._load_records(recent, cluster=cluster),
            gaps=await read_gaps(Search(self._database, EVERYTHING, Filter(since=since, clusters=(cluster,)))),
            samples=await self.samples(cluster, since=samples_since or since),
        )

    async def _load_records(self, query: Select[bytes], **parameters: object) -> list[FailureRecord]:
        async with self._database.transaction() as connection:
            return await load(connection, await connection.scalars(query, parameters), FailureRecord)


async def _expired_ids(connection: AsyncConnection, batch: Batch) -> set[str]:
    """A pod's status can show a kill after retention deleted its incident. The incident must not be stored again."""
    resolved = [
        bundle
        for outcome in batch.outcomes
        for bundle in outcome.revisions
        if bundle.resolved_at and outcome.record.has_reached(bundle.last_seen + MIN_RETENTION)
    ]
    if not resolved or (cutoff := await expired_until(connection, batch.cluster)) is None:
        return set()
    old, stored_id = {bundle.id for bundle in resolved if bundle.last_seen <= cutoff}, tables.incidents.c.id
    return old and old - set(await connection.scalars(select(stored_id).where(stored_id.in_(old))))


def _index_entry(bundle: Bundle, known_until: datetime | None, *, only_if_newer: bool = False) -> IndexEntry:
    return IndexEntry(incident_row(bundle, known_until), label_rows(indexed_labels(bundle)), only_if_newer)


def _revision(before: Row | None, bundle: Bundle) -> Revision:
    awaits_status = bool(bundle.oom and bundle.oom.kills and bundle.oom.kills[-1].is_unseen_child)
    return Revision(unpack(before["headline"], Incident) if before else None, bundle.headline(), awaits_status, bundle)


def _other_rows(batch: Batch) -> dict[Table, list[Row]]:
    """The rows that are stored as they are, without their `cluster` column."""
    namespaces = {delta.key.namespace for delta in batch.measured.usage}
    namespaces |= {start.namespace for start in batch.measured.starts}
    return {
        tables.namespaces: [{"name": storable(name)} for name in sorted(namespaces)],
        tables.spans: [
            {"node": storable(span.node or ""), "started_at": span.start, "ended_at": span.end} for span in batch.spans
        ],
        tables.gaps: list(map(_gap_row, batch.gaps)),
        tables.samples: [
            {"node": storable(sample.node), "at": sample.at, "sample": pack(sample)} for sample in batch.samples
        ],
        tables.cursors: [
            {"stream": stream, "version": storable(cursor.version)}
            | {"since": cursor.since, "at": cursor.at, "confirmed_at": cursor.confirmed_at}
            for stream, cursor in batch.cursors.items()
        ],
    }


def _gap_row(gap: Gap) -> Row:
    texts = {"source": gap.source, "node": gap.node or "", "namespace": gap.namespace or "", "reason": gap.reason}
    return {"started_at": gap.start, "ended_at": gap.end} | {name: storable(text) for name, text in texts.items()}

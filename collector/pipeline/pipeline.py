"""Runs the investigator's loop and commits the results. A cursor is never stored ahead of its incidents."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from opentelemetry import trace

from collector.forecasts.forecaster import Forecaster
from collector.incidents.engine.investigator import Investigator, Missing, Stored
from collector.incidents.evidence.stored_usage import StoredUsage
from collector.incidents.model.bundle import Bundle
from collector.kube.availability import Unavailable
from collector.kube.event import Event
from collector.kube.records import PodRecord
from collector.kube.resources import PODS
from collector.observations import Change, Cursor, Gap, Observation, RecordedPeriod, Sampled, Tick
from collector.pipeline.sample_buffer import SampleBuffer
from collector.signals.sample import Sample
from collector.state import kernel_reports, losses
from collector.state.node_history import NodeHistory
from collector.store.batch import Batch, Checkpoint, IncidentStore
from collector.usage.capacity.starts import PodStart
from collector.usage.envelopes.buffer import MAX_BUFFERED
from collector.usage.envelopes.keys import envelope_key
from collector.usage.envelopes.recall import KilledPod
from collector.usage.envelopes.recommendations import measured_requests
from collector.usage.measurer import Measurements, Measurer
from collector.util import instruments

log = logging.getLogger(__name__)

_WORKLOADS_PER_BATCH, _CONTROLLERS_PER_BATCH = 25, 100
# Reconciling and encoding this many takes some tens of milliseconds, during which no watch is read.
RECORDS_PER_BATCH = 50
# No watch waits for an import. Its batches grow with its size, because each batch rewrites its workloads' envelopes.
_BATCHES_PER_IMPORT, _MAX_RECORDS_PER_IMPORT_BATCH = 50, 250
# With more queued records than this the watches stop, and later resume from their cursors.
_MAX_BACKLOG = 10_000
# The watches also stop at this many deleted pods, because no pod leaves memory while a commit waits.
MAX_GONE_UNFLUSHED = 50_000
_SAMPLES_BETWEEN_YIELDS = 200
_FOR_FORECASTS = Sampled | Tick


class Unstored(NamedTuple):
    """What a flush would have taken, apart from the records."""

    gaps: list[Gap]
    starts: list[PodStart]
    gone: int  # The number of deleted pods.


class Pipeline:
    def __init__(
        self, investigator: Investigator, store: IncidentStore, subscribers: Sequence[Callable[[Bundle], object]] = ()
    ) -> None:
        self.investigator, self._state, self._cluster = investigator, investigator.state, investigator.cluster
        self.measurer, self.samples = Measurer(investigator.state, investigator.redactor), SampleBuffer()
        self.forecaster = Forecaster(self._cluster, self._state, investigator.redactor)
        self.has_work = asyncio.Event()
        self.current_at: dict[str, datetime] = {}  # For each watch, when it was last known to be current.
        self._store, self._subscribers = store, subscribers
        self._cursors: dict[str, Cursor] = {}
        self._gaps: dict[object, Gap] = {}
        self._stored_node_count = self._gone_unflushed = 0
        self._uncommitted: list[str] = []  # The keys of the records that are reconciled, and not yet stored.
        self._latest_losses: dict[str, datetime] = {}  # By source, the start of the latest gap.
        self._checkpoint_samples: Iterable[Sample] = ()

    def resume(self, checkpoint: Checkpoint, now: datetime) -> None:
        self.investigator.resume(checkpoint.records)
        self.forecaster.resume(checkpoint.forecasts, now)
        self._checkpoint_samples = checkpoint.samples
        for gap in (gap for gap in checkpoint.gaps if gap.source not in losses.SOURCES):
            # A gap that the last run left open ends now. Its source opens a new one if the problem remains.
            ended = gap if gap.end else msgspec.structs.replace(gap, end=now)
            self.investigator.observe(ended)
            self._add_gap(ended)

    async def restore_samples(self) -> None:
        """Apart from `resume`, because a large cluster's samples take seconds, in which the watches can list."""
        samples, self._checkpoint_samples = self._checkpoint_samples, ()
        await self.add_stored_samples(samples)

    async def add_stored_samples(self, samples: Iterable[Sample]) -> datetime | None:
        """Returns the time of the newest."""
        newest = None
        for count, sample in enumerate(samples):
            self.investigator.observe(Sampled(sample.at, sample))
            newest = max(sample.at, newest or sample.at)
            if count % _SAMPLES_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)
        return newest

    def store_in(self, store: IncidentStore, subscribers: Sequence[Callable[[Bundle], object]]) -> None:
        self._store, self._subscribers = store, subscribers

    def hold(self, now: datetime) -> Unstored:
        """A standby calls this in place of `flush`."""
        self.investigator.held.hold(now)
        self._add_losses(is_counted=False)
        unstored = Unstored(list(self._gaps.values()), self.measurer.starts.take(None), self._gone_unflushed)
        self._gaps, self._gone_unflushed = {}, 0
        return unstored

    def put_back(self, unstored: Unstored, at: datetime, *, is_stored: bool) -> None:
        """Start times go back even if the leader's cursors have passed them, because it stores them later."""
        for gap in () if is_stored else unstored.gaps:
            self._add_gap(gap)
        for start in unstored.starts:
            # The leader may have stored a better cause since.
            self.measurer.starts.add_update(msgspec.structs.replace(start, cause=None) if is_stored else start, at)

    def forget_held(self, *, stored_until: datetime, now: datetime) -> None:
        self.investigator.forget_held(stored_until=stored_until, now=now)
        self.measurer.forget()
        # The last level before that time stays, because the leader stores levels later than its cursors.
        levels = self.measurer.gpus.changes
        del levels[: max(0, sum(at < stored_until for at, _ in levels) - 1)]

    def observe(self, observation: Observation) -> None:
        if isinstance(observation, Gap) and observation.identity not in self._state.gaps:
            instruments.GAPS.add(1, {"source": observation.source})
        try:
            self.measurer.gpus.flush(observation.at)
            self.investigator.observe(observation)
            self.measurer.observe(observation)
            if isinstance(observation, _FOR_FORECASTS):
                self.forecaster.observe(observation)
        except Exception as error:  # One odd object must not end the recording of all the others.
            self._report_bug(error, observation.at, "an observation")
            return
        if self.investigator.backlog:
            self.has_work.set()
        if isinstance(observation, Change):
            self._gone_unflushed += observation.deleted and observation.resource is PODS
            if isinstance(event := observation.object, Event) and (gap := kernel_reports.gap_in(event, observation.at)):
                self._add_gap(gap)
        elif isinstance(observation, Sampled):
            if gap := self.samples.add(observation, self._state.nodes.get(observation.sample.node, NodeHistory())):
                self._add_gap(gap)
        elif isinstance(observation, Gap):
            self._add_gap(self._state.gaps[observation.identity])
        elif isinstance(observation, RecordedPeriod):
            self.samples.add_recorded_period(observation)
        elif isinstance(observation, Unavailable):  # A watch that has stopped does not lag.
            self.current_at.pop("/".join(filter(None, (observation.resource, observation.namespace))), None)

    def advance(self, stream: str, cursor: Cursor) -> None:
        self._cursors[stream], self.current_at[stream] = cursor, cursor.current_at

    @property
    def depths(self) -> dict[str, int]:
        """By the `queue` label of `inquest_queue_depth`, whose values are fixed."""
        readings = self.measurer.meter.buffer.size
        return {"dossiers": self.unstored, "samples": len(self.samples), "readings": readings}

    @property
    def unstored(self) -> int:
        """How many failing pods have news that is not in the store."""
        return self.investigator.backlog + sum(not self.investigator.is_queued(key) for key in self._uncommitted)

    @property
    def is_full(self) -> bool:
        return self.investigator.backlog > _MAX_BACKLOG or self._gone_unflushed > MAX_GONE_UNFLUSHED

    @property
    def is_behind_with_usage(self) -> bool:
        """Readings are cheaper to store in large batches, but a full buffer drops them."""
        return self.measurer.meter.buffer.size > MAX_BUFFERED / 2

    async def flush(self, *, known_until: datetime | None = None, unload: bool = False) -> None:
        """Stores everything that was observed before the call. The cursors go into the last transaction.

        With `unload`, quiet records leave memory. The store must be one that gives records back.
        """
        cursors, self._cursors, self._gone_unflushed = self._cursors, {}, 0
        size = RECORDS_PER_BATCH
        if known_until:
            size = min(max(size, self.investigator.backlog // _BATCHES_PER_IMPORT), _MAX_RECORDS_PER_IMPORT_BATCH)
        # A flush of cursors alone is not worth a trace.
        with instruments.tracer.start_as_current_span("flush") if self.investigator.backlog else nullcontext():
            for work in self.investigator.batches(size):
                stored = await self._load(self.investigator.missing(work))
                # No await from here until the commit encodes the batch, so a record is stored as it was reconciled.
                with _span("investigate", {"inquest.dossiers": len(work.keys)}):
                    result = self.investigator.reconcile(work, stored)
                for key, error in result.errors.items():
                    self._report_bug(error, self._state.now, f"pod {key}")
                outcomes = [outcome for outcome in result.outcomes if outcome.worth_storing]
                batch = Batch(self._cluster, outcomes, known_until=known_until)
                if work.is_last:
                    self._add_losses()
                    batch.samples, batch.spans = self.samples.take()
                    batch.gaps, self._gaps = list(self._gaps.values()), {}
                    batch.cursors, batch.nodes = cursors, self._changed_node_count() if cursors else None
                self._uncommitted = [outcome.record.key for outcome in outcomes]
                await self._commit(batch)
                self._uncommitted = []
                if unload and (result.outcomes or work.is_last):
                    await self._unload_quiet()
                for job in result.jobs:
                    with suppress(Exception):  # The next batch does the job again, and reports the error.
                        await asyncio.to_thread(job)

    async def store_usage(self, *, waited_since: datetime | None = None) -> None:
        """Stores all readings. With `waited_since`, stores one batch of the readings that are at least that old."""
        buffer = self.measurer.meter.buffer
        while measured := self.measurer.take(buffer.take(buffer.due(waited_since, _WORKLOADS_PER_BATCH))):
            await self._commit(Batch(self._cluster, measured=measured))
            if waited_since:
                break
        while sightings := self.measurer.meter.sightings.take_due(waited_since, _CONTROLLERS_PER_BATCH):
            await self._commit(Batch(self._cluster, measured=Measurements(sightings=sightings)))
            if waited_since:
                break

    async def store_gap(self, gap: Gap) -> None:
        await self._commit(Batch(self._cluster, gaps=[gap]))

    def forget(self) -> None:
        self.investigator.forget()
        self.measurer.forget()
        self.forecaster.forget()
        self.samples.keep_nodes(self._state.nodes)

    async def _unload_quiet(self) -> None:
        with self.investigator.unloading_quiet() as unstored:
            if unstored:
                await self._commit(Batch(self._cluster, unstored))

    async def _load(self, missing: Missing) -> Stored:
        records = await self._store.records(self._cluster, missing.records) if missing.records else []
        workloads = {pod.key: envelope_key(pod, self._state) for pod in missing.requests}
        requests = {}
        if keys := sorted(set(workloads.values())):
            # The envelopes must include the readings that are still in memory.
            await self._commit(Batch(self._cluster, measured=Measurements(self.measurer.meter.buffer.take(keys))))
            envelopes = await self._store.envelopes(self._cluster, keys)
            requests = {envelope.key: measured_requests(envelope) for envelope in envelopes}
        return Stored(
            dict.fromkeys(missing.records) | {record.key: record for record in records},
            {key: requests.get(workload) for key, workload in workloads.items()},
            await self._load_usage(missing.usage) if missing.usage else {},
        )

    async def _load_usage(self, pods: list[PodRecord]) -> dict[str, StoredUsage]:
        meter, killed = self.measurer.meter, []
        for pod in pods:
            containers = [container.name for container in pod.spec.containers + pod.spec.init_containers]
            killed.append(KilledPod(envelope_key(pod, self._state), pod.name, containers, meter.sightings.of_pod(pod)))
        # What is still in memory is stored first, so that the answer has all of it.
        keys = sorted({pod.workload for pod in killed})
        measured = Measurements(meter.buffer.take(keys), sightings=meter.sightings.take_of(keys))
        await self._commit(Batch(self._cluster, measured=measured))
        stored = await self._store.stored_usage(self._cluster, killed)
        return {pod.key: usage for pod, usage in zip(pods, stored, strict=True)}

    async def _commit(self, batch: Batch) -> None:
        revisions = [bundle for outcome in batch.outcomes for bundle in outcome.revisions]
        batch.measured.usage += self.measurer.of_incidents(revisions)
        batch.measured.gpu_spans += self.measurer.gpu_spans.of_incidents(revisions)
        batch.forecasts = self.forecaster.take(revisions)
        if batch:
            began = time.monotonic()
            with _span("commit", {"inquest.incident.ids": [bundle.id for bundle in revisions]}):
                await self._store.commit(batch)
            instruments.COMMIT_SECONDS.record(time.monotonic() - began)
        for bundle in revisions:
            for subscriber in self._subscribers:
                subscriber(bundle)
        await asyncio.sleep(0)  # Lets the watches read between batches.

    def _changed_node_count(self) -> int | None:
        count = sum(bool(node.states) and node.gone_at is None for node in self._state.nodes.values())
        before, self._stored_node_count = self._stored_node_count, count
        return count if count != before else None

    def _report_bug(self, error: Exception, at: datetime | None, subject: str) -> None:
        log.error("could not investigate %s; this is a bug in Inquest", subject, exc_info=error)
        if at:
            instruments.GAPS.add(1, {"source": "investigator"})
            minute, reason = at.replace(second=0, microsecond=0), "A bug in Inquest lost some evidence."
            self._add_gap(Gap(source="investigator", start=minute, end=at, reason=reason))

    def _add_losses(self, *, is_counted: bool = True) -> None:
        for gap in (*self.investigator.dropped_events.take(), *self.measurer.take_gaps()):
            if is_counted and self._latest_losses.get(gap.source) != gap.start:
                self._latest_losses[gap.source] = gap.start
                instruments.GAPS.add(1, {"source": gap.source})
            self._add_gap(gap)

    def _add_gap(self, gap: Gap) -> None:
        self._gaps[gap.identity] = gap


def _span(name: str, attributes: dict[str, Any]) -> AbstractContextManager[object]:
    is_traced = trace.get_current_span().is_recording()
    return instruments.tracer.start_as_current_span(name, attributes=attributes) if is_traced else nullcontext()

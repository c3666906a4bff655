"""Carries observations through the investigator into the store, so that no cursor is ever ahead of its incidents."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from datetime import datetime

import msgspec

from collector.incidents.bundle import Bundle
from collector.incidents.investigator import Investigator, Outcome
from collector.observations import Cursor, Gap, Observation, Sampled
from collector.signals.sample import Sample
from collector.store.records import Batch, Checkpoint, Ledger

log = logging.getLogger(__name__)

# Settling and encoding this many takes some tens of milliseconds, during which no watch is read.
_DOSSIERS_PER_BATCH = 50
# Past this many unsettled dossiers the watches stop, and later resume from their cursors.
_MAX_BACKLOG = 10_000
_MAX_UNSTORED_SAMPLES = 20_000


class Pipeline:
    def __init__(
        self, investigator: Investigator, ledger: Ledger, on_stored: Callable[[Bundle], object] = bool
    ) -> None:
        self.investigator = investigator
        self._ledger, self._on_stored = ledger, on_stored
        self._cursors: dict[str, Cursor] = {}
        self._gaps: dict[object, Gap] = {}
        self._samples: deque[Sample] = deque()
        self._unstored_since: datetime | None = None

    def resume(self, checkpoint: Checkpoint, now: datetime) -> None:
        for dossier in checkpoint.unresolved:
            self.investigator.recall(dossier)
        for sample in checkpoint.samples:
            self.investigator.observe(Sampled(sample.at, sample))
        for gap in checkpoint.gaps:
            # A gap that the last run left open is opened anew if it still holds.
            self.observe(gap if gap.end else msgspec.structs.replace(gap, end=now))

    def observe(self, observation: Observation) -> None:
        try:
            self.investigator.observe(observation)
        except Exception:  # One odd object must not end the recording of all the others.
            self._report_fault(observation.at, "an observation")
            return
        if isinstance(observation, Sampled):
            self._keep(observation.sample)
        elif isinstance(observation, Gap):
            self._gaps[observation.identity] = self.investigator.picture.gaps[observation.identity]

    def advance(self, stream: str, cursor: Cursor) -> None:
        self._cursors[stream] = cursor

    @property
    def is_full(self) -> bool:
        return self.investigator.backlog > _MAX_BACKLOG

    async def flush(self, *, known_until: datetime | None = None) -> None:
        """Stores all that was observed before the call. The cursors go last, with the last of the incidents."""
        cluster = self.investigator.cluster
        cursors, self._cursors = self._cursors, {}
        keys = self.investigator.take_changed()
        while len(keys) > _DOSSIERS_PER_BATCH:
            some, keys = keys[:_DOSSIERS_PER_BATCH], keys[_DOSSIERS_PER_BATCH:]
            await self._commit(Batch(cluster, await self._settle(some), known_until=known_until))
        outcomes = await self._settle(keys)
        batch = Batch(cluster, outcomes, list(self._gaps.values()), list(self._samples), cursors, known_until)
        self._gaps.clear()
        self._samples.clear()
        self._unstored_since = None
        await self._commit(batch)

    async def _settle(self, keys: list[str]) -> list[Outcome]:
        if unrecalled := self.investigator.unrecalled(keys):
            for dossier in await self._ledger.dossiers(self.investigator.cluster, unrecalled):
                self.investigator.recall(dossier)
        outcomes = []
        for key in keys:
            try:
                outcomes.append(self.investigator.settle(key))
            except Exception:
                self._report_fault(self.investigator.now, f"pod {key}")
        return [outcome for outcome in outcomes if outcome.worth_storing]

    async def _commit(self, batch: Batch) -> None:
        if batch:
            await self._ledger.commit(batch)
        for outcome in batch.outcomes:
            for bundle in outcome.revisions:
                self._on_stored(bundle)
        await asyncio.sleep(0)

    def _keep(self, sample: Sample) -> None:
        at_risk = sample.at_risk or self.investigator.picture.is_under_pressure(sample.node, sample.at)
        self._samples.append(sample if at_risk else msgspec.structs.replace(sample, pods={}))
        if len(self._samples) > _MAX_UNSTORED_SAMPLES:
            dropped = self._samples.popleft()
            self._unstored_since = self._unstored_since or dropped.at
            self._note(
                Gap(
                    source="store",
                    start=self._unstored_since,
                    end=dropped.at,
                    reason="Nodes' samples were not stored while the database was away.",
                )
            )

    def _report_fault(self, at: datetime | None, what: str) -> None:
        log.exception("could not investigate %s; this is a fault in Inquest", what)
        if at:
            minute = at.replace(second=0, microsecond=0)
            self._note(
                Gap(source="investigator", start=minute, end=at, reason="A fault in Inquest lost some evidence.")
            )

    def _note(self, gap: Gap) -> None:
        self._gaps[gap.identity] = gap

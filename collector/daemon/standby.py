"""Runs the watches of a standby. It only reads: no kubelet, log or Prometheus query, and no search of history."""

import asyncio
import gc
import logging
import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta

from collector.incidents.engine.investigator import Investigator
from collector.incidents.engine.reconciler import LINGER
from collector.kubeclient.streams import streams_for
from collector.observations import Cursor
from collector.pipeline.pipeline import Pipeline
from collector.pipeline.standby import StandbyState
from collector.sources.live.cluster import LiveCluster
from collector.sources.live.handover import Handover
from collector.store.db.errors import StoreError
from collector.store.writer import Writer
from collector.util import clock, heap
from collector.util.health import Health
from collector.util.tasks import race

log = logging.getLogger(__name__)

_MARK_SECONDS, _SAMPLES_SECONDS, _CLEANUP_SECONDS = 1, 10, 60
# A leader stores samples in the order of their time, but two leaders' clocks differ.
_SAMPLES_OVERLAP = timedelta(seconds=5)


class Standby:
    def __init__(
        self, live: LiveCluster, store: Writer, cluster: str, new_investigator: Callable[[], Investigator]
    ) -> None:
        self._live, self._store, self._cluster, self._new_investigator = live, store, cluster, new_investigator
        self._health = Health()  # Its own, because a standby that cannot watch still serves the pages.
        self._state: StandbyState | None = None
        self._samples_until = clock.now() - LINGER
        self.is_warm = False

    async def run(self) -> None:
        """Runs until it is cancelled."""
        while (cursors := await self._stored_cursors()) is None:  # noqa: ASYNC110
            await asyncio.sleep(_MARK_SECONDS)
        gc.collect()  # Frees the state of an earlier term.
        state = self._state = StandbyState(self._new_investigator(), streams_for(self._live.access.namespaces), cursors)
        watches = self._live.watches_only().observe(state, self._health, cursors)
        await race(watches, self._keep_marking(state), self._follow_leader(state))

    @property
    def samples_since(self) -> datetime:
        """The stored samples from before this time are in memory."""
        return max(self._samples_until - _SAMPLES_OVERLAP, clock.now() - LINGER)

    def take_over(self, stored: Mapping[str, Cursor]) -> tuple[Pipeline, Handover] | None:
        """Call it after `run`, with the lease held. None if the new leader must start from the stored state alone."""
        state, self._state, self.is_warm = self._state, None, False
        if state is None:
            return None
        if reason := self._why_not_warm(state, stored):
            log.info("listing the cluster again, because in the standby %s", reason)
            del state
            gc.collect()
            return None
        log.info("continuing from the standby's watches, without a new list")
        return state.pipeline, state.hand_over(stored, clock.now())

    def _why_not_warm(self, state: StandbyState, stored: Mapping[str, Cursor]) -> str | None:
        problems = (f"{component} is not current ({problem})" for component, problem in self._health.problems.items())
        return next(problems, None) or state.why_not_warm(stored)

    async def _stored_cursors(self) -> dict[str, Cursor] | None:
        with suppress(StoreError):  # The election reports database errors.
            return await self._store.cursors(self._cluster)
        return None

    async def _keep_marking(self, state: StandbyState) -> None:
        cleaned = time.monotonic()
        while True:
            await asyncio.sleep(_MARK_SECONDS)
            state.mark(clock.now())
            if time.monotonic() - cleaned > _CLEANUP_SECONDS:
                state.forget(clock.now())
                heap.release_unused()
                cleaned = time.monotonic()

    async def _follow_leader(self, state: StandbyState) -> None:
        """Reads the leader's samples as they come, because those of a large cluster would delay a takeover."""
        read_at = -math.inf
        while True:
            await asyncio.sleep(_MARK_SECONDS)
            if time.monotonic() - read_at > _SAMPLES_SECONDS:
                with suppress(StoreError):
                    samples = await self._store.samples(self._cluster, since=self.samples_since)
                    newest = await state.pipeline.add_stored_samples(samples)
                    self._samples_until = max(self._samples_until, newest or self._samples_until)
                read_at = time.monotonic()
            if (stored := await self._stored_cursors()) is not None:
                was_warm, self.is_warm = self.is_warm, self._why_not_warm(state, stored) is None
                if self.is_warm and not was_warm:
                    log.info("the standby is warm: it can take over without listing the cluster")

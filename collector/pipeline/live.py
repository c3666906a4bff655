"""Decides when the daemon flushes the pipeline, stores usage and frees memory."""

import asyncio
import logging
import time
from contextlib import suppress
from datetime import timedelta

from collector.observations import Gap, Tick
from collector.pipeline.pipeline import RECORDS_PER_BATCH, Pipeline
from collector.state.losses import USAGE
from collector.usage.envelopes.versions import SIGHTING_SECONDS
from collector.util import clock, heap
from collector.util.health import Health

log = logging.getLogger(__name__)

COMPONENT = "investigator"
# Evidence that arrives together is reconciled together, and stored in one transaction.
_FLUSH_INTERVAL = 0.1
# With this many records queued, a flush waits longer for a full batch, because much of a commit's cost is fixed.
_FLOOD, _FLOOD_INTERVAL = 10, 0.3
# The first failure after a quiet period waits only this long, since its alert waits too.
_FIRST_FLUSH_DELAY = 0.01
# After a crash the watches replay this much. A healthy cluster causes no other write.
_CURSOR_INTERVAL = 2
# Older cursors may expire, and a crash would then lose what is not yet stored.
_BEHIND_SECONDS = 60
_STORING, _BEHIND = "storing", "over a minute behind the watches; check the database and Inquest's CPU usage"
_CLEANUP_INTERVAL = 60
_USAGE_BATCHING = timedelta(seconds=10)
# A large cluster has more readings in memory than can be stored in a pod's grace period.
_LAST_USAGE_SECONDS = 10
# A verdict from before the events and nodes are listed would only have to be revised.
_FIRST_LISTS_TIMEOUT = 15


class FlushLoop:
    def __init__(self, pipeline: Pipeline, health: Health) -> None:
        self._pipeline, self._health = pipeline, health
        self._finishing = False

    async def run(self) -> None:
        """Returns after `finish` is called, once everything that was observed is stored."""
        await asyncio.gather(self._pipeline.restore_samples(), self._wait_for_first_lists())
        await self._flush()
        self._health.healthy(COMPONENT)
        flushed = measured = cleaned = sighted = time.monotonic()
        while not self._finishing:
            await self._wait_for_work(flushed)
            if time.monotonic() - flushed >= self._interval():
                flushed = time.monotonic()
                await self._flush()
            # Usage is stored when no failure is queued, or after a longer wait if failures never stop.
            usage_interval = _CURSOR_INTERVAL * (5 if self._pipeline.investigator.backlog else 1)
            if self._pipeline.is_behind_with_usage or time.monotonic() - measured > usage_interval:
                await self._pipeline.store_usage(waited_since=clock.now() - _USAGE_BATCHING)
                measured = time.monotonic()
            if flushed - cleaned > _CLEANUP_INTERVAL and not self._health.problems:
                self._pipeline.forget()
                heap.release_unused()
                cleaned = flushed
            if flushed - sighted > SIGHTING_SECONDS and not self._health.problems:
                self._pipeline.measurer.meter.sightings.note_running_pods()
                sighted = flushed
        await self._flush()
        await self._store_last_usage()

    def finish(self) -> None:
        self._finishing = True
        self._pipeline.has_work.set()

    async def _store_last_usage(self) -> None:
        pipeline, now = self._pipeline, clock.now()
        pipeline.measurer.gpus.flush(None)
        pipeline.measurer.meter.sightings.note_running_pods()
        since = pipeline.measurer.meter.buffer.waiting_since or now
        try:
            await asyncio.wait_for(pipeline.store_usage(), _LAST_USAGE_SECONDS)
        except TimeoutError:
            log.warning("stopping with %d usage readings not stored", pipeline.depths["readings"])
            reason = "Inquest stopped before it had stored all usage readings."
            await pipeline.store_gap(Gap(source=USAGE, start=since, end=now, reason=reason))

    async def _wait_for_work(self, flushed: float) -> None:
        pipeline = self._pipeline
        if not (pipeline.investigator.backlog or pipeline.is_behind_with_usage):
            pipeline.has_work.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(flushed + _CURSOR_INTERVAL - time.monotonic()):
                    await pipeline.has_work.wait()
        is_batching = pipeline.investigator.backlog and not pipeline.is_behind_with_usage
        until_due = flushed + self._interval() - time.monotonic() if is_batching else 0
        await asyncio.sleep(max(_FIRST_FLUSH_DELAY, until_due))

    def _interval(self) -> float:
        if not (backlog := self._pipeline.investigator.backlog):
            return _CURSOR_INTERVAL
        return _FLOOD_INTERVAL if _FLOOD <= backlog < RECORDS_PER_BATCH else _FLUSH_INTERVAL

    async def _wait_for_first_lists(self) -> None:
        for _ in range(int(_FIRST_LISTS_TIMEOUT / _FLUSH_INTERVAL)):
            await asyncio.sleep(_FLUSH_INTERVAL)
            if self._finishing or self._pipeline.is_full or list(self._health.problems) == [COMPONENT]:
                return

    async def _flush(self) -> None:
        # While a watch is down, failures may go unseen, so no incident resolves by the clock alone.
        if not self._health.problems:
            self._pipeline.observe(Tick(clock.now()))
        alarm = asyncio.get_running_loop().call_later(_BEHIND_SECONDS, self._health.failing, _STORING, _BEHIND)
        try:
            await self._pipeline.flush(unload=True)
        finally:
            alarm.cancel()
        self._health.healthy(_STORING)

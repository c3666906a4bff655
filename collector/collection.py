"""The daemon's rhythm: when the pipeline is flushed, and when memory is tidied."""

import asyncio
import time
from datetime import timedelta

from collector import clock
from collector.health import Health
from collector.observations import Tick
from collector.pipeline import Pipeline

COMPONENT = "investigator"
# Evidence that arrives together is judged together, and stored in one transaction.
_BATCHING = 0.1
# After a quiet spell a failure waits only this long, since its alert waits with it.
_POLL = 0.02
# What a crash makes the watches replay. A healthy cluster causes no other write.
_CURSOR_INTERVAL = 2
_TIDY_INTERVAL = 60
_USAGE_BATCHING = timedelta(seconds=10)
# A verdict drawn before the events and nodes are listed would only have to be revised.
_FIRST_LISTS_PATIENCE = 15


class Collection:
    def __init__(self, pipeline: Pipeline, health: Health) -> None:
        self._pipeline, self._health = pipeline, health
        self._finishing = False

    async def run(self) -> None:
        """Returns after `finish`, once all that was observed is stored."""
        await self._wait_for_first_lists()
        await self._flush()
        self._health.well(COMPONENT)
        flushed = measured = tidied = time.monotonic()
        while not self._finishing:
            await asyncio.sleep(_POLL)
            if time.monotonic() - flushed > (_BATCHING if self._pipeline.investigator.backlog else _CURSOR_INTERVAL):
                flushed = time.monotonic()
                await self._flush()
            # When no failure waits, unless they never stop.
            if time.monotonic() - measured > _CURSOR_INTERVAL * (5 if self._pipeline.investigator.backlog else 1):
                await self._pipeline.store_usage(waited_since=clock.now() - _USAGE_BATCHING)
                measured = time.monotonic()
            if flushed - tidied > _TIDY_INTERVAL and not self._health.problems:
                self._pipeline.investigator.review()
                self._pipeline.forget()
                tidied = flushed
        await self._flush()
        self._pipeline.measurer.gpus.settle(None)
        await self._pipeline.store_usage()

    def finish(self) -> None:
        self._finishing = True

    async def _wait_for_first_lists(self) -> None:
        for _ in range(int(_FIRST_LISTS_PATIENCE / _BATCHING)):
            await asyncio.sleep(_BATCHING)
            if self._finishing or self._pipeline.is_full or list(self._health.problems) == [COMPONENT]:
                return

    async def _flush(self) -> None:
        # While a watch is away, quiet may be blindness, so nothing resolves by the clock alone.
        if not self._health.problems:
            self._pipeline.observe(Tick(clock.now()))
        await self._pipeline.flush()

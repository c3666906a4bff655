"""Runs alerting in the daemon: the planner, its timer and one worker for each sink. A reload restarts the workers."""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from sqlalchemy.ext.asyncio import AsyncConnection

from collector.alerts import forecast_planner
from collector.alerts.cutoff import AlertCutoff
from collector.alerts.outbox import Outbox
from collector.alerts.planner import Planner
from collector.alerts.setup import AlertSetup
from collector.alerts.sink_worker import LeaseCheck, SinkWorker
from collector.observations import Cursor
from collector.store.batch import Batch, ForecastChange
from collector.store.db.database import Database
from collector.store.db.errors import StoreError
from collector.util import clock
from collector.util.health import Health
from collector.util.tasks import run_until

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.5
# A Pending pod may have been scheduled while the watches were down, so the timer waits this long for the watches.
_WAIT_FOR_WATCHES_SECONDS = 60


class AlertService:
    def __init__(
        self,
        database: Database,
        cluster: str,
        setup: AlertSetup,
        cursors: Mapping[str, Cursor],
        health: Health,
        wait_for_lease: LeaseCheck,
        *,
        has_logs: bool = False,
    ) -> None:
        self._cutoff = AlertCutoff(clock.now())
        self._cutoff.add_cursors(cursors)
        self._planner = Planner(database, cluster, setup, self._cutoff, has_logs=has_logs)
        self.record = self._planner.record  # With `committed`, this is the store's `CommitHook`.
        self._outbox, self._health, self._wait_for_lease = Outbox(database, [cluster]), health, wait_for_lease
        self._workers: list[SinkWorker] = []
        self._reconfigured = asyncio.Event()

    async def record_forecasts(self, connection: AsyncConnection, changes: Sequence[ForecastChange]) -> None:
        self._planner.sinks_to_wake |= await forecast_planner.plan(connection, self._planner.setup, changes)

    def committed(self, batch: Batch) -> None:
        self._cutoff.add_cursors(batch.cursors)
        self._wake_workers()

    def replace(self, setup: AlertSetup) -> None:
        self._planner.setup = setup
        self._reconfigured.set()

    async def run(self) -> None:
        while True:
            self._reconfigured.clear()
            setup = self._planner.setup
            sinks, give_up_after = setup.sinks.values(), setup.give_up_after
            self._workers = [SinkWorker(sink, self._outbox, give_up_after, self._wait_for_lease) for sink in sinks]
            with suppress(StoreError):
                await self._planner.sync_sinks()
                await self._outbox.retry_now()
            if not sinks:
                await self._reconfigured.wait()
                continue
            log.info("sending alerts to %s", ", ".join(setup.sinks))
            await run_until(self._reconfigured, self._run_timer(), *(worker.run() for worker in self._workers))

    async def _run_timer(self) -> None:
        healthy_at = time.monotonic()
        while True:
            if not self._health.problems:
                healthy_at = time.monotonic()
            if not self._health.problems or time.monotonic() - healthy_at > _WAIT_FOR_WATCHES_SECONDS:
                with suppress(StoreError):  # The pipeline reports database errors.
                    while await self._planner.plan_due():
                        self._wake_workers()
            await asyncio.sleep(_TICK_SECONDS)

    def _wake_workers(self) -> None:
        # A worker makes a query each time it wakes, and most commits add no message.
        for worker in self._workers:
            if worker.sink.name in self._planner.sinks_to_wake:
                worker.wakeup.set()
        self._planner.sinks_to_wake.clear()

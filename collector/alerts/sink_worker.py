"""Delivers the outbox's messages at least once. Each sink has its own worker, so a failing sink delays no other."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta

from collector.alerts.forecast_messages import ForecastMessage
from collector.alerts.outbox import FailedAttempt, Outbox, OutboxRow
from collector.alerts.sink_client import SinkClient, sink_client_for
from collector.alerts.sinks.base import Delivered, DeliveryResult, Refused, RetryLater, Sink
from collector.store.db.errors import LeadershipLost, StoreError
from collector.util import clock, humanize, instruments
from collector.util.backoff import Backoff

log = logging.getLogger(__name__)

LeaseCheck = Callable[[], Awaitable[None]]

_REQUESTS_PER_ROUND = 64  # After a crash, at most this many requests are sent twice.
_CONCURRENT_REQUESTS = 8
_POLL_SECONDS = 1  # Polling finds the retries that are due, and the rows that another process has requeued.
_MAX_PAUSE_SECONDS, _MAX_RETRY_SECONDS = 15, 45


@dataclass
class _Round:
    delivered: list[OutboxRow] = field(default_factory=list)
    failures: list[FailedAttempt] = field(default_factory=list)
    is_aborted: bool = False  # The remaining requests of the round would fail too.
    pause_seconds: float = 0


class SinkWorker:
    def __init__(self, sink: Sink, outbox: Outbox, give_up_after: timedelta, wait_for_lease: LeaseCheck) -> None:
        self.sink, self._outbox, self._give_up_after, self._wait_for_lease = sink, outbox, give_up_after, wait_for_lease
        self.wakeup, self._is_failing = asyncio.Event(), False

    async def run(self) -> None:
        sink, backoff = self.sink, Backoff(1, _MAX_PAUSE_SECONDS)
        requests = 1 if sink.seconds_between_requests else _REQUESTS_PER_ROUND
        async with sink_client_for(sink) as client:
            while True:
                self.wakeup.clear()
                try:
                    rows = await self._outbox.due(sink.name, clock.now(), requests * sink.batch_size)
                except StoreError:  # The pipeline reports database errors.
                    rows = []
                if not rows:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self.wakeup.wait(), _POLL_SECONDS)
                    continue
                round_ = await self._run_round(client, rows)
                # One message that keeps failing does not show that the sink is down.
                is_down = round_.is_aborted or (len(round_.failures) > 1 and not round_.delivered)
                if round_.delivered:
                    backoff.reset()
                backoff_seconds = backoff.next() if is_down else 0
                await asyncio.sleep(max(round_.pause_seconds, backoff_seconds, sink.seconds_between_requests))

    async def _run_round(self, client: SinkClient, rows: list[OutboxRow]) -> _Round:
        round_, size = _Round(), self.sink.batch_size
        forecasts = [[row] for row in rows if isinstance(row.message, ForecastMessage)]  # Each is sent alone.
        rows = [row for row in rows if not isinstance(row.message, ForecastMessage)]
        batches = iter([*(rows[start : start + size] for start in range(0, len(rows), size)), *forecasts])

        async def send_batches() -> None:
            for batch in batches:
                await self._wait_for_lease()
                self._record_result(round_, batch, await self._send(client, batch))
                if round_.is_aborted:
                    return

        try:
            await asyncio.gather(*(send_batches() for _ in range(_CONCURRENT_REQUESTS)))
            while True:
                with suppress(StoreError):
                    await self._outbox.record_attempts(self.sink.name, round_.delivered, round_.failures)
                    return round_
                await asyncio.sleep(_POLL_SECONDS)
        except asyncio.CancelledError:
            # Save the results, so that the delivered messages are not sent again after a stop or a reload.
            with suppress(StoreError, LeadershipLost, TimeoutError):
                await asyncio.wait_for(
                    self._outbox.record_attempts(self.sink.name, round_.delivered, round_.failures), 2
                )
            raise

    async def _send(self, client: SinkClient, batch: list[OutboxRow]) -> DeliveryResult:
        labels = {"inquest.sink": self.sink.name, "inquest.message.ids": [row.message.id for row in batch[:20]]}
        started_at = time.monotonic()
        with instruments.tracer.start_as_current_span("deliver", kind=instruments.CLIENT, attributes=labels) as span:
            try:
                result = await client.deliver([row.message for row in batch])
            except Exception as error:  # A message that cannot be rendered must not block the other messages.
                result = Refused(f"internal error in Inquest ({type(error).__name__})")
            if not isinstance(result, Delivered):
                span.set_status(instruments.ERROR, result.reason)
        instruments.DELIVERY_SECONDS.record(time.monotonic() - started_at, {"sink": self.sink.name})
        return result

    def _record_result(self, round_: _Round, batch: list[OutboxRow], result: DeliveryResult) -> None:
        name, now = self.sink.name, clock.now()
        was_failing, self._is_failing = self._is_failing, not isinstance(result, Delivered)
        if isinstance(result, Delivered):
            round_.delivered += batch
            instruments.DELIVERIES.add(len(batch), {"sink": name, "outcome": "delivered"})
            if was_failing:
                log.info("sink %s: recovered", name)
            return
        is_refused = isinstance(result, Refused)
        if not was_failing:
            next_step = "run `inquest alerts retry` to resend refused messages" if is_refused else "retrying"
            log.warning("sink %s: %s; %s", name, result.reason, next_step)
        pause = result.retry_after or timedelta(0)
        round_.pause_seconds = max(round_.pause_seconds, pause.total_seconds())
        round_.is_aborted |= result.retry_after is not None or (isinstance(result, RetryLater) and result.pauses_sink)
        for row in batch:
            error, retry_at = result.reason, None
            if not is_refused and now - row.created_at > self._give_up_after:
                error += f", gave up after {humanize.duration(self._give_up_after)}"
            elif not is_refused:
                seconds = min(2 ** min(row.attempts + 1, 10), _MAX_RETRY_SECONDS) * random.uniform(0.5, 1)
                retry_at = now + max(timedelta(seconds=seconds), pause)
            round_.failures.append(FailedAttempt(row, error, retry_at))
            instruments.DELIVERIES.add(1, {"sink": name, "outcome": "retried" if retry_at else "dead"})

"""Reads and updates the outbox table. A message stays in the table from its commit until its delivery."""

import zlib
from collections.abc import Sequence
from datetime import datetime

import msgspec
from sqlalchemy import Delete, Update, bindparam, delete, exists, select, update

from collector.alerts.forecast_messages import KIND, ForecastMessage
from collector.alerts.messages import Message
from collector.store.db.database import Database
from collector.store.db.packing import unpack
from collector.store.db.search import Condition
from collector.store.db.tables import outbox

_other = outbox.alias()
_IS_OLDEST_OF_KEY = ~exists().where(
    *(_other.c[name] == outbox.c[name] for name in ("cluster", "sink", "key", "state")),
    _other.c.number < outbox.c.number,
)
# After a rollback, a row that the later release wrote may not decode.
DECODE_ERRORS = (msgspec.DecodeError, zlib.error)


class OutboxRow(msgspec.Struct, frozen=True):
    number: int
    message: Message | ForecastMessage
    attempts: int
    created_at: datetime


class FailedAttempt(msgspec.Struct, frozen=True):
    row: OutboxRow
    error: str
    retry_at: datetime | None  # None makes the row a dead letter.


class Outbox:
    def __init__(self, database: Database, clusters: Sequence[str]) -> None:
        self._database, self._clusters = database, clusters  # No clusters means all clusters.

    async def due(self, sink: str, now: datetime, limit: int) -> list[OutboxRow]:
        """Returns only the oldest message of each key, so that the messages of a key are delivered in order."""
        query = select(outbox).where(*self._filter([sink], "pending"), outbox.c.due_at <= now, _IS_OLDEST_OF_KEY)
        async with self._database.transaction() as connection:
            rows = await connection.execute(query.order_by(outbox.c.due_at, outbox.c.number).limit(limit))
        due, unreadable = [], []
        for row in rows:
            try:
                message = unpack(row.message, ForecastMessage) if row.kind == KIND else unpack(row.message, Message)
                due.append(OutboxRow(row.number, message, row.attempts, row.created_at))
            except DECODE_ERRORS:
                unreadable.append(row.number)
        if unreadable:
            mark_dead = update(outbox).values(state="dead", error="this release of Inquest cannot read the message")
            await self._write(mark_dead.where(outbox.c.number.in_(unreadable)))
        return due

    async def record_attempts(
        self, sink: str, delivered: Sequence[OutboxRow], failures: Sequence[FailedAttempt]
    ) -> None:
        # A failed resend is not kept as a dead letter, because the next resend replaces it.
        dropped = [failure.row for failure in failures if failure.retry_at is None and failure.row.message.is_resend]
        updates = [
            {
                "row": failure.row.number,
                "attempts": failure.row.attempts + 1,
                "error": failure.error,
                "state": "pending" if failure.retry_at else "dead",
                "due_at": failure.retry_at or failure.row.created_at,
            }
            for failure in failures
        ]
        async with self._database.transaction(writing=True) as connection:
            if updates:
                await connection.execute(update(outbox).where(outbox.c.number == bindparam("row")), updates)
            if delivered:
                await connection.execute(self._mark_overtaken(sink, delivered))
            if finished := [row.number for row in (*delivered, *dropped)]:
                await connection.execute(delete(outbox).where(outbox.c.number.in_(finished)))

    async def retry_now(self, sinks: Sequence[str] = ()) -> None:
        waiting = update(outbox).where(*self._filter(sinks, "pending"), outbox.c.attempts > 0)
        await self._write(waiting.values(due_at=outbox.c.created_at))

    async def requeue(self, sinks: Sequence[str], now: datetime) -> int:
        """Makes dead letters pending again. `give_up_after` then counts from now."""
        dead = update(outbox).where(*self._filter(sinks, "dead"))
        return await self._write(dead.values(state="pending", created_at=now, due_at=now))

    async def discard(self, sinks: Sequence[str], *states: str) -> int:
        return await self._write(delete(outbox).where(*self._filter(sinks, *states)))

    async def _write(self, statement: Update | Delete) -> int:
        async with self._database.transaction(writing=True) as connection:
            return (await connection.execute(statement)).rowcount

    def _mark_overtaken(self, sink: str, delivered: Sequence[OutboxRow]) -> Update:
        """A trigger sent after its resolution would page forever. A pending row counts too: a user may requeue one."""
        numbers, keys = [row.number for row in delivered], [row.message.key for row in delivered]
        is_newer_schema = (
            _other.c.number.in_(numbers),
            _other.c.key == outbox.c.key,
            _other.c.number > outbox.c.number,
        )
        same_keys = update(outbox).where(*self._filter([sink], "dead", "pending"), outbox.c.key.in_(keys))
        return same_keys.where(exists().where(*is_newer_schema)).values(state="overtaken")

    def _filter(self, sinks: Sequence[str], *states: str) -> list[Condition]:
        choices = ((outbox.c.cluster, self._clusters), (outbox.c.sink, sinks), (outbox.c.state, states))
        return [column.in_(values) for column, values in choices if values]

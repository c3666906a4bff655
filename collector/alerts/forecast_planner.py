"""Puts the messages of forecasts in the outbox, in the transaction that stores the forecasts."""

from collections.abc import Sequence

import msgspec
from sqlalchemy import insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from collector.alerts.forecast_messages import KIND, ForecastMessage
from collector.alerts.setup import AlertSetup
from collector.forecasts import wording
from collector.forecasts.model import Outcome
from collector.incidents.model.causes import Severity
from collector.store.batch import ForecastChange
from collector.store.db.packing import pack
from collector.store.db.tables import forecasts, outbox
from collector.util import clock


async def plan(connection: AsyncConnection, setup: AlertSetup, changes: Sequence[ForecastChange]) -> set[str]:
    """Returns the sinks with new messages. An end goes to the sinks that were told, whatever the routes now say."""
    now, rows = clock.now(), []
    for change in changes if setup.sinks else ():
        forecast = change.forecast
        is_this = forecasts.c.cluster == forecast.cluster, forecasts.c.id == forecast.id
        severities: dict[str, Severity] = {}  # By the name that routes use.
        if forecast.outcome is Outcome.OPEN and change.before is None:
            if severities := setup.router.forecast_severities(forecast):
                told = msgspec.json.encode(severities).decode()
                await connection.execute(update(forecasts).where(*is_this).values(sinks=told))
        elif change.has_ended:
            severities = msgspec.json.decode(await connection.scalar(select(forecasts.c.sinks).where(*is_this)) or "{}")
        for name, sink in setup.sinks.items():
            if severity := severities.get(sink.route):
                seen = wording.as_seen_by(forecast)
                message = ForecastMessage(
                    id=f"{forecast.id}-{forecast.outcome}", severity=severity, at=now, forecast=seen
                )
                row = {"cluster": forecast.cluster, "sink": name, "key": message.key, "message": pack(message)}
                rows.append(row | {"kind": KIND, "state": "pending", "attempts": 0, "created_at": now, "due_at": now})
    if rows:
        await connection.execute(insert(outbox), rows)
    return {str(row["sink"]) for row in rows}

"""Exports the daemon's state as gauges. No label holds a name from the cluster, so the series are few."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from opentelemetry.metrics import CallbackOptions, Observation

from collector.daemon.config_reload import Reloader
from collector.daemon.standby import Standby
from collector.forecasts.model import CONFIRMED_BY, Outcome
from collector.incidents.model.causes import Cause
from collector.pipeline.pipeline import Pipeline
from collector.query.coverage import EXPIRED, INCIDENT_HIDING_SOURCES
from collector.query.filters import Filter
from collector.query.replies import Backlog
from collector.store.db.errors import StoreError
from collector.store.reader import Reader
from collector.util import clock, instruments
from collector.util.health import Health

_READ_SECONDS, _READ_SECONDS_WITHOUT_SINKS = 2, 15
_GAUGES = {
    "inquest.ready": ("", "1 if every watch is synced and the database is reachable."),
    "inquest.leader": ("", "1 in the leader, and 0 in a standby."),
    "inquest.standby.warm": ("", "1 in a standby that can take over without listing the cluster."),
    "inquest.watch.lag": ("s", "Seconds since a watch was last known to be up to date."),
    "inquest.queue.depth": ("{item}", "Items waiting in an in-memory queue."),
    "inquest.nodes": ("{node}", "Nodes, by whether their kubelet can be sampled."),
    "inquest.forecasts.open": ("{forecast}", "Evictions and OOM kills that are forecast now."),
    "inquest.outbox.messages": ("{message}", "Alert messages that have not been delivered."),
    "inquest.outbox.age": ("s", "Age of the oldest pending alert message, in seconds."),
    "inquest.config.valid": ("", "0 if the last configuration reload failed, otherwise 1."),
}


@dataclass
class Gauges:
    """Exporters run in other threads, so they get the values that the event loop read last."""

    cluster: str
    health: Health
    store: Reader
    reloader: Reloader
    sources: Callable[[], Mapping[str, int]]  # Counts of queued `logs`, and of `sampled` and `failing` nodes.
    pipeline: Pipeline | None = None  # None in a standby.
    standby: Standby | None = None
    _backlogs: list[Backlog] = field(default_factory=list)
    _readings: dict[str, list[Observation]] = field(default_factory=dict)

    def register(self) -> None:
        for name, (unit, description) in _GAUGES.items():
            instruments.meter.create_observable_gauge(name, [partial(self._last_reading, name)], unit, description)
        # Start the counters at 0, because PromQL's increase() misses a series that first appears at 1.
        for cause in Cause:
            instruments.INCIDENTS.add(0, {"category": cause.category.value, "cause": cause.value})
        for source in sorted({*INCIDENT_HIDING_SOURCES, "summary"} - {EXPIRED}):
            instruments.GAPS.add(0, {"source": source})
        for outcome in set(Outcome) - {Outcome.OPEN}:
            instruments.FORECASTS_ENDED.add(0, {"outcome": outcome.value})
        for result in ("ok", "failed"):
            instruments.SAMPLES.add(0, {"result": result})

    async def run(self) -> None:
        await asyncio.gather(self._read_backlogs(), self._read_regularly())

    def read(self) -> None:
        now, sources = clock.now(), self.sources()
        backlogs = {name: Backlog(cluster=self.cluster, sink=name) for name in self.reloader.setup.sinks}
        backlogs |= {backlog.sink: backlog for backlog in self._backlogs}
        lags: dict[str, float] = {}
        for stream, at in self.pipeline.current_at.items() if self.pipeline else ():
            resource = stream.partition("/")[0]
            lags[resource] = max(lags.get(resource, 0), (now - at).total_seconds())
        depths = {**(self.pipeline.depths if self.pipeline else {}), "logs": sources.get("logs", 0)}
        ages = {name: (now - (backlog.oldest or now)).total_seconds() for name, backlog in backlogs.items()}
        coming = [forecast.cause for forecast in self.pipeline.forecaster.open] if self.pipeline else []
        self._readings = {
            "inquest.forecasts.open": _labelled("cause", {cause.value: coming.count(cause) for cause in CONFIRMED_BY}),
            "inquest.ready": [Observation(float(not self.health.problems))],
            "inquest.leader": [Observation(float(self.pipeline is not None))],
            "inquest.standby.warm": [Observation(float(self.standby is not None and self.standby.is_warm))],
            "inquest.config.valid": [Observation(float(self.reloader.is_valid))],
            "inquest.watch.lag": _labelled("resource", lags),
            "inquest.queue.depth": _labelled("queue", depths),
            "inquest.nodes": _labelled("state", {state: sources.get(state, 0) for state in ("sampled", "failing")}),
            "inquest.outbox.age": _labelled("sink", ages),
            "inquest.outbox.messages": [
                Observation(float(count), {"sink": name, "state": state})
                for name, backlog in backlogs.items()
                for state, count in (("pending", backlog.pending), ("dead", backlog.dead))
            ],
        }

    async def _read_regularly(self) -> None:
        while True:
            self.read()
            await asyncio.sleep(_READ_SECONDS)

    async def _read_backlogs(self) -> None:
        while True:
            started_at = time.monotonic()
            with suppress(StoreError):  # The pipeline reports database errors. The ages keep rising.
                self._backlogs = await self.store.backlogs(Filter(clusters=(self.cluster,)))
            # Count less often if counting is slow, or if there is no sink that could have a backlog.
            interval = _READ_SECONDS if self.reloader.setup.sinks or self._backlogs else _READ_SECONDS_WITHOUT_SINKS
            await asyncio.sleep(max(interval, 50 * min(time.monotonic() - started_at, 1)))

    def _last_reading(self, name: str, _options: CallbackOptions) -> list[Observation]:
        return self._readings.get(name, [])


def _labelled(label: str, values: Mapping[str, float]) -> list[Observation]:
    return [Observation(float(value), {label: key}) for key, value in values.items()]

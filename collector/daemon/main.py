"""Wires the sources, the investigator, the store, the alerts and the web server together, and supervises them."""

import asyncio
import logging
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

from collector.alerts.service import AlertService
from collector.daemon import startup
from collector.daemon.config_reload import Reloader
from collector.daemon.leader_election import LeaderElection
from collector.daemon.standby import Standby
from collector.daemon.telemetry.gauges import Gauges
from collector.daemon.telemetry.sdk import telemetry
from collector.incidents.engine.investigator import Investigator
from collector.incidents.engine.reconciler import LINGER
from collector.incidents.model.bundle import Bundle
from collector.pipeline.backfill import Backfill
from collector.pipeline.live import COMPONENT, FlushLoop
from collector.pipeline.pipeline import Pipeline
from collector.query.filters import Filter
from collector.sources.live.cluster import ClusterAccess, LiveCluster, connect
from collector.store.db.errors import LeadershipLost
from collector.store.db.leases import lease_on
from collector.store.db.schema import open_for_writing
from collector.store.reader import Reader
from collector.store.retention.policy import Retention, RetentionPolicy
from collector.store.retrying_writer import RetryingWriter
from collector.store.writer import Writer
from collector.util import clock, humanize, instruments
from collector.util.errors import InquestError
from collector.util.health import Health
from collector.util.tasks import abandoned_on, race, run_until
from collector.web.server import WebServer

log = logging.getLogger(__name__)

# Well inside a pod's default grace period of 30 s.
_LAST_FLUSH_SECONDS = 15


class FailuresNotStored(InquestError):
    exit_code = 1


async def run(
    access: ClusterAccess,
    *,
    database: str,
    cluster: str | None,
    retention: RetentionPolicy,
    server: WebServer,
    reloader: Reloader,
    backfill: Backfill | None,
    stop: asyncio.Event,
) -> None:
    health = Health()
    async with AsyncExitStack() as stack:
        async with abandoned_on(stop):
            live = await stack.enter_async_context(connect(access, may_narrow=True))
            cluster = cluster or live.name
            scrape = await stack.enter_async_context(telemetry(cluster))
            store = await stack.enter_async_context(open_for_writing(database))
            await startup.confirm_scope(live, store, cluster, has_sinks=bool(reloader.setup.sinks))
        if stop.is_set():
            log.info("stopped before watching began")
            return
        leadership = LeaderElection(lease_on(store, cluster), health, live.can_watch)
        gauges = Gauges(cluster, health, Reader(store), reloader, live.gauges)
        gauges.register()
        collector = _Collector(cluster, live, leadership, retention, health, gauges, reloader, backfill, server.url)

        def metrics() -> bytes:
            gauges.read()
            return scrape()

        async with server.serving(
            store,
            health,
            kubeconfig=access.kubeconfig,
            context=access.context,
            cluster=cluster,
            metrics=metrics,
            add_activity=backfill.add_activity if backfill else None,
            config=reloader.config,
        ):
            log.info("storing incidents in %s and serving them at %s", store.name, server.url)
            while not stop.is_set():
                try:
                    await run_until(stop, collector.lead_one_term(), reloader.run(), gauges.run())
                except LeadershipLost:
                    collector.unstored = 0
                    log.warning("another collector has taken over as leader, and resumes from the stored positions")
                finally:
                    gauges.pipeline = gauges.standby = None
                    await leadership.release()
                health.clear()
        if collector.unstored:
            raise FailuresNotStored(
                f"stopped with the failures of {humanize.plural(collector.unstored, 'pod')} not stored, because "
                f"{store.name} did not take them within {_LAST_FLUSH_SECONDS} s; fix the database and start Inquest "
                "soon, while the API server can still replay them"
            )


@dataclass
class _Collector:
    cluster: str
    live: LiveCluster
    leadership: LeaderElection
    retention: RetentionPolicy
    health: Health
    gauges: Gauges
    reloader: Reloader
    backfill: Backfill | None
    url: str
    unstored: int = 0  # The failing pods whose news the last term could not store.

    async def lead_one_term(self) -> None:
        """No state passes from one term to the next, because another collector may have led in between."""
        standby = self.gauges.standby = Standby(
            self.live, Writer(self.leadership.store), self.cluster, self._investigator
        )
        await race(self.leadership.acquire(), self._stay_warm(standby))
        await race(self._collect(standby), self.leadership.keep_renewing())

    async def _stay_warm(self, standby: Standby) -> None:
        await self.leadership.is_standby.wait()
        await (standby.run() if self.live.access.config.standby.warm else asyncio.Future())

    def _investigator(self) -> Investigator:
        config = self.live.access.config
        return Investigator(
            self.cluster, config.redactor(), live=True, kinds=config.kinds(), team_label=config.team_label
        )

    async def _collect(self, standby: Standby) -> None:
        cluster, live, health, backfill = self.cluster, self.live, self.health, self.backfill
        store = self.leadership.store
        health.busy(COMPONENT, "starting")
        stored = RetryingWriter(Writer(store), health)
        cursors = await stored.cursors(cluster)
        warm = standby.take_over(cursors)
        samples_since = standby.samples_since if warm else None
        checkpoint = await stored.checkpoint(cluster, since=clock.now() - LINGER, samples_since=samples_since)
        has_logs = live.access.logs and live.access.config.logs.lines > 0
        alerting = AlertService(
            store,
            cluster,
            self.reloader.setup,
            cursors,
            health,
            self.leadership.wait_for_fresh_lease,
            has_logs=has_logs,
        )
        writer = RetryingWriter(Writer(store, alerting), health)
        pipeline, handover = warm or (Pipeline(self._investigator(), writer), None)
        pipeline.store_in(writer, [_log_incident, *([backfill.consider] if backfill else [])])
        self.gauges.pipeline = pipeline
        pipeline.resume(checkpoint, clock.now())
        del checkpoint

        scope = ", ".join(live.access.namespaces) or "all namespaces"
        log.info("watching %s of cluster %s at %s", scope, cluster, live.server)
        watched = Filter(clusters=(cluster,), namespaces=live.access.namespaces)
        collection = FlushLoop(pipeline, health)
        storing = asyncio.create_task(collection.run())
        try:
            with self.reloader.applying(alerting.replace):
                await race(
                    live.observe(pipeline, health, cursors, handover),
                    alerting.run(),
                    startup.log_open_incidents(
                        Reader(store), watched, self.url, lambda: health.problems or pipeline.investigator.backlog
                    ),
                    Retention(store, cluster, self.retention).run(),
                    *([backfill.run(pipeline.observe), backfill.keep_usage(pipeline, health)] if backfill else []),
                    *([backfill.xids.run(pipeline, health)] if backfill else []),
                    _wait_without_cancelling(storing),
                )
        finally:
            collection.finish()
            with suppress(LeadershipLost):
                self.unstored = await _last_flush(storing, pipeline)


async def _wait_without_cancelling(task: asyncio.Task[None]) -> None:
    await asyncio.wait([task])
    task.result()


async def _last_flush(storing: asyncio.Task[None], pipeline: Pipeline) -> int:
    """Returns the number of failing pods whose news was not stored."""
    try:
        await asyncio.wait_for(storing, _LAST_FLUSH_SECONDS)
    except TimeoutError:
        log.warning("stopped while the database was unreachable; the next start resumes from the last stored positions")
        return pipeline.unstored
    log.info("stopped; all data is stored")
    return 0


def _log_incident(bundle: Bundle) -> None:
    verdict = {"category": bundle.category.value, "cause": bundle.cause.value}
    if bundle.revision == 1:
        instruments.INCIDENTS.add(1, verdict)
    if bundle.revision == 1 or bundle.withdrawn:
        fields = {"incident": bundle.id, "namespace": bundle.namespace, **verdict}
        log.info("incident %s %s: %s", bundle.id, bundle.cause, bundle.summary, extra=fields)

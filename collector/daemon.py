"""Wires the sources, the investigator, the store, the alerts and the web server together, and supervises them."""

import asyncio
import logging

from collector import clock, instruments
from collector.alerts.alerting import Alerting
from collector.backfill import Backfill
from collector.collection import Collection
from collector.health import Health
from collector.incidents.bundle import Bundle
from collector.incidents.investigator import LINGER, Investigator
from collector.pipeline import Pipeline
from collector.reloading import Reloader
from collector.sources.live import Access, connect
from collector.stopping import run_until
from collector.store.patient import PatientWriter
from collector.store.reader import Reader
from collector.store.schema import open_for_writing
from collector.store.writer import Writer
from collector.telemetry.gauges import Gauges
from collector.telemetry.sdk import telemetry
from collector.web.serving import Server

log = logging.getLogger(__name__)

# Well inside a pod's default grace period of 30 s.
_LAST_FLUSH_SECONDS = 15


async def run(
    access: Access,
    *,
    database: str,
    cluster: str | None,
    server: Server,
    reloader: Reloader,
    backfill: Backfill | None,
    stop: asyncio.Event,
) -> None:
    health = Health()
    async with connect(access) as live, telemetry(cluster or live.name) as scrape, open_for_writing(database) as store:
        cluster = cluster or live.name
        checkpoint = await Writer(store).checkpoint(cluster, since=clock.now() - LINGER)
        alerting = Alerting(store, cluster, reloader.setup, checkpoint.cursors, health)
        writer = PatientWriter(Writer(store, alerting), health)
        pipeline = Pipeline(
            Investigator(cluster, access.config.redactor(), live=True),
            writer,
            [_announce, *([backfill.consider] if backfill else [])],
        )
        pipeline.resume(checkpoint, clock.now())
        cursors, collection = checkpoint.cursors, Collection(pipeline, writer, health)
        del checkpoint
        gauges = Gauges(
            cluster, health, pipeline, Reader(store), lambda: alerting.sinks, live.figures, lambda: reloader.is_valid
        )
        gauges.register()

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
        ):
            scope = ", ".join(access.namespaces) or "all namespaces"
            log.info("watching %s of cluster %s at %s", scope, cluster, live.server)
            log.info("storing in %s and serving %s", store.name, server.url)
            storing = asyncio.create_task(collection.run())
            try:
                work = [
                    live.observe(pipeline, health, cursors),
                    alerting.run(),
                    reloader.run(alerting.replace),
                    gauges.run(),
                    *([backfill.run(pipeline.observe), backfill.keep_usage(pipeline, health)] if backfill else []),
                ]
                await run_until(stop, *work, _outlive(storing))
            finally:
                collection.finish()
                await _last_flush(storing)


async def _outlive(task: asyncio.Task[None]) -> None:
    await asyncio.shield(task)


async def _last_flush(storing: asyncio.Task[None]) -> None:
    try:
        await asyncio.wait_for(storing, _LAST_FLUSH_SECONDS)
        log.info("stopped, with everything stored")
    except TimeoutError:
        log.warning("stopped while the database was away; the next start resumes from the last stored cursors")


def _announce(bundle: Bundle) -> None:
    verdict = {"category": bundle.category.value, "cause": bundle.cause.value}
    if bundle.revision == 1:
        instruments.INCIDENTS.add(1, verdict)
    if bundle.revision == 1 or bundle.withdrawn:
        fields = {"incident": bundle.id, "namespace": bundle.namespace, **verdict}
        log.info("incident %s %s: %s", bundle.id, bundle.cause, bundle.summary, extra=fields)

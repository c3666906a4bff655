"""Wires the sources, the investigator, the store and the web server together, and supervises them."""

import asyncio
import logging

from collector import clock
from collector.backfill import Backfill
from collector.collection import Collection
from collector.health import Health
from collector.incidents.bundle import Bundle
from collector.incidents.finding import BEFORE
from collector.incidents.investigator import LINGER, Investigator
from collector.pipeline import Pipeline
from collector.sources.live import Access, connect
from collector.stopping import run_until
from collector.store.patient import PatientWriter
from collector.store.schema import open_for_writing
from collector.store.writer import Writer
from collector.web.serving import Server

log = logging.getLogger(__name__)

# Well inside a pod's default grace period of 30 s.
_LAST_FLUSH_SECONDS = 15
# The curve before a failure, and some minutes for the failure to be reported. The kubelet's figures repeat below 10 s.
_POINTS_PER_SERIES = int(BEFORE.total_seconds() / 10) + 15


async def run(
    access: Access,
    *,
    database: str,
    cluster: str | None,
    server: Server,
    backfill: Backfill | None,
    stop: asyncio.Event,
) -> None:
    health = Health()
    async with connect(access) as live, open_for_writing(database) as store:
        cluster = cluster or live.name
        checkpoint = await Writer(store).checkpoint(cluster, since=clock.now() - LINGER)
        writer = PatientWriter(Writer(store), health)
        pipeline = Pipeline(
            Investigator(cluster, access.config.redactor(), points_per_series=_POINTS_PER_SERIES),
            writer,
            [_announce, *([backfill.consider] if backfill else [])],
        )
        pipeline.resume(checkpoint, clock.now())
        cursors, collection = checkpoint.cursors, Collection(pipeline, writer, health)
        del checkpoint

        async with server.serving(store, health, kubeconfig=access.kubeconfig, context=access.context, cluster=cluster):
            scope = ", ".join(access.namespaces) or "all namespaces"
            log.info("watching %s of cluster %s at %s", scope, cluster, live.server)
            log.info("storing in %s and serving %s", store.name, server.url)
            storing = asyncio.create_task(collection.run())
            try:
                sources = [
                    live.observe(pipeline, health, cursors),
                    *([backfill.run(pipeline.observe)] if backfill else []),
                ]
                await run_until(stop, *sources, _outlive(storing))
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
    if bundle.revision == 1 or bundle.withdrawn:
        log.info("incident %s %s: %s", bundle.id, bundle.cause, bundle.summary)

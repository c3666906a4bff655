"""`inquest serve`: serves the pages and the API without watching a cluster."""

import asyncio
import logging
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import click

from collector.cli.async_command import AsyncCommand
from collector.cli.flags import options, prometheus, serving
from collector.cli.inputs import input_files
from collector.cli.output import logs
from collector.config.file import Config
from collector.pipeline.replay import replay
from collector.store.db.database import Database
from collector.store.db.errors import StoreError
from collector.store.db.schema import open_for_reading, open_for_writing
from collector.store.reader import Reader
from collector.store.writer import Writer
from collector.util.errors import InquestError
from collector.util.health import Health
from collector.util.tasks import run_until, stop_event
from collector.web.server import WebServer

log = logging.getLogger(__name__)

_CHECK_SECONDS = 2


@click.command("serve", cls=AsyncCommand)
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=options.FILE)
@options.database
@options.cluster(None, "The cluster name for incidents from files, and the cluster that --auth kubernetes covers.")
@options.kubeconfig
@options.config
@options.log_format
@prometheus.flags
@serving.flags
async def command(
    paths: tuple[Path, ...], database: str, cluster: str | None, config: Config, server: WebServer, **flags: Any
) -> None:
    """Serve the pages and the API from a database, or from recordings, dumps and exports. Watches no cluster."""
    if paths and options.is_on_command_line("database"):
        raise InquestError("cannot serve both files and --database; add the files with `inquest import` first")
    logs.start(flags.pop("log_format"))
    prometheus_flags = prometheus.PrometheusFlags.pop_from(flags)
    async with AsyncExitStack() as stack:
        if paths:
            contents = input_files.contents(paths)
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="inquest-"))
            store = await stack.enter_async_context(open_for_writing(f"{scratch}/files.db"))
            name = cluster or options.DEFAULT_CLUSTER
            await replay(
                contents,
                Writer(store),
                cluster=name,
                redactor=config.redactor(),
                kinds=config.kinds(),
                team_label=config.team_label,
            )
        else:
            store = await stack.enter_async_context(open_for_reading(database))
        backfill = await stack.enter_async_context(prometheus_flags.backfill(config))
        add_activity = backfill.add_activity if backfill else None
        stop, health = stop_event(), Health()
        async with server.serving(store, health, cluster=cluster, add_activity=add_activity, config=config, **flags):
            log.info("serving %s at %s", "the files" if paths else store.name, server.url)
            await run_until(stop, _monitor_database(store, health))


async def _monitor_database(database: Database, health: Health) -> None:
    """Keeps /readyz accurate. No collector runs here, so nothing else would notice a database outage."""
    feed = Reader(database).feed
    while True:
        try:
            await feed.head()
            health.healthy("database")
        except StoreError as error:
            health.failing("database", str(error))
        await asyncio.sleep(_CHECK_SECONDS)

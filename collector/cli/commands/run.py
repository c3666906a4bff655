"""`inquest run`: prepares the process and starts the daemon."""

import asyncio
import gc
import resource
from contextlib import suppress
from typing import Any

import click

from collector.cli.flags import options, prometheus, serving
from collector.cli.flags import retention as retention_flags
from collector.cli.flags import sinks as sink_flags
from collector.cli.output import logs
from collector.daemon import main
from collector.daemon.config_reload import Reloader
from collector.sources.live.cluster import ClusterAccess
from collector.store.retention.policy import RetentionPolicy
from collector.util import heap
from collector.util.tasks import stop_event
from collector.web.server import WebServer


@click.command("run")
@options.access
@options.audit_log
@options.cluster(None, "The cluster name to store incidents under.  [default: the name in the kubeconfig]")
@options.database
@retention_flags.flags
@options.log_format
@prometheus.flags
@prometheus.history
@serving.flags
@sink_flags.flags
def command(
    cluster: str | None, database: str, retention: RetentionPolicy, log_format: str, server: WebServer, **flags: Any
) -> None:
    """Watch a cluster, store and serve its incidents, and send alerts. Runs until SIGTERM or Ctrl-C."""
    logs.start(log_format)
    sinks, prometheus_flags = sink_flags.SinkFlags.pop_from(flags), prometheus.PrometheusFlags.pop_from(flags)

    async def run() -> None:
        reloader = Reloader(lambda: sinks.load(server.url))
        async with prometheus_flags.backfill(reloader.config) as backfill:
            await main.run(
                ClusterAccess(config=reloader.config, **flags),
                database=database,
                cluster=cluster,
                retention=retention,
                server=server,
                reloader=reloader,
                backfill=backfill,
                stop=stop_event(),
            )

    # The daemon keeps its connections to the kubelets open, and the usual soft limit is 1,024 open files.
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    heap.use_one_arena()
    gc.freeze()  # Collections skip the imported modules.
    with heap.rare_collections():
        asyncio.run(run())

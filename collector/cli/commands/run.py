import asyncio
from typing import Any

import click

from collector import daemon
from collector.cli import options, prometheus, serving, terminal
from collector.config import Config
from collector.sources.live import Access
from collector.stopping import stop_signal
from collector.web.serving import Server


@click.command("run")
@options.access
@options.cluster(None, "The name that incidents are filed under.  [default: the kubeconfig's name for the cluster]")
@options.database
@options.config
@prometheus.flags
@serving.flags
def command(cluster: str | None, database: str, server: Server, config: Config, **flags: Any) -> None:
    """Watch a cluster, and store and serve its incidents, until SIGTERM or Ctrl-C."""
    terminal.start_logging(timed=True)
    second_source = prometheus.Flags(**{name: flags.pop(name) for name in list(flags) if name.startswith("prometheus")})

    async def run() -> None:
        async with second_source.backfill(config) as backfill:
            access = Access(config=config, **flags)
            await daemon.run(
                access, database=database, cluster=cluster, server=server, backfill=backfill, stop=stop_signal()
            )

    asyncio.run(run())

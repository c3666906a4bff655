import asyncio
from contextlib import closing
from typing import Any

import click

from collector import daemon
from collector.cli import options, terminal
from collector.config import Config
from collector.sources.live import Access
from collector.stopping import stop_signal
from collector.web.server import Listener


@click.command("run")
@options.access
@options.cluster(None, "The name that incidents are filed under.  [default: the kubeconfig's name for the cluster]")
@options.database
@options.listen
@options.config
def command(cluster: str | None, database: str, listen: str, config: Config, **access: Any) -> None:
    """Watch a cluster, and store and serve its incidents, until SIGTERM or Ctrl-C."""
    terminal.start_logging(timed=True)

    async def run(listener: Listener) -> None:
        await daemon.run(
            Access(sampling=config.sampling, **access),
            database=database,
            cluster=cluster,
            listener=listener,
            redactor=config.redactor(),
            stop=stop_signal(),
        )

    with closing(Listener(listen)) as listener:
        asyncio.run(run(listener))

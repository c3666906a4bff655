"""`inquest demo`: replays the packaged recordings and serves their incidents."""

import shutil
import sys
import tempfile
from pathlib import Path

import click

import collector
from collector.cli.async_command import AsyncCommand
from collector.cli.flags import serving
from collector.cli.output import listing
from collector.pipeline.replay import replay
from collector.query.filters import Filter
from collector.query.folding import IncidentRow
from collector.redaction.redactor import Redactor
from collector.sources.files import inputs
from collector.store.db.schema import open_for_writing
from collector.store.reader import Reader
from collector.store.writer import Writer
from collector.util import shell
from collector.util.health import Health
from collector.util.tasks import stop_event
from collector.web.server import WebServer

RECORDINGS = Path(collector.__file__).parent / "demo"


@click.command("demo", cls=AsyncCommand)
@click.option("--database", metavar="URL-or-PATH", help="Store the incidents here.  [default: a temporary file]")
@serving.flags
async def command(server: WebServer, database: str | None) -> None:
    """Replay recordings of real failures and serve their incidents. Needs no cluster."""
    scratch = click.get_current_context().with_resource(tempfile.TemporaryDirectory(prefix="inquest-demo-"))
    stop, health = stop_event(), Health()
    health.busy("demo", "replaying")
    async with open_for_writing(database or f"{scratch}/demo.db") as store, server.serving(store, health):
        for recording in inputs.find([RECORDINGS]):
            recorded = inputs.observations([recording])
            await replay(recorded, Writer(store), cluster="demo", redactor=Redactor(), independent=True)
        incidents = (await Reader(store).page(Filter(clusters=("demo",)), limit=100)).incidents
        listing.print_table(list(map(IncidentRow, incidents)), wide=False)
        example = next(incident for incident in incidents if incident.occurrences > 1)
        click.echo("\nThese failures were caused and recorded on a real cluster. In another terminal, try:\n")
        click.echo(f"  {_inquest('show', example.id, '--server', server.url)}")
        click.echo(f"  {_inquest('export', '-o', 'html', '--server', server.url)} > postmortem.html\n")
        click.echo(f"Serving until Ctrl-C. Open {server.url}/")
        health.healthy("demo")
        await stop.wait()


def _inquest(*arguments: str) -> str:
    """`make demo` runs Inquest from a virtual environment that is not on PATH."""
    program = ["inquest"] if shutil.which("inquest") else [sys.executable, "-m", "collector"]
    return shell.command(*program, *arguments)

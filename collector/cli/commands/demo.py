import asyncio
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import click

import collector
from collector.cli import listing, serving
from collector.health import Health
from collector.incidents.likeness import unfolded
from collector.incidents.redaction import Redactor
from collector.replay import replay
from collector.sources import files
from collector.stopping import stop_signal
from collector.store.filters import Filter
from collector.store.reader import Reader
from collector.store.schema import open_for_writing
from collector.store.writer import Writer
from collector.web.serving import Server

RECORDINGS = Path(collector.__file__).parent / "demo"


@click.command("demo")
@click.option("--database", metavar="URL-or-PATH", help="Keep the incidents here.  [default: a scratch file]")
@serving.flags
def command(server: Server, database: str | None) -> None:
    """Replay recordings of real failures into a scratch database, and serve it. Needs no cluster."""
    with tempfile.TemporaryDirectory(prefix="inquest-demo-") as scratch:
        asyncio.run(_demonstrate(server, database or str(Path(scratch) / "demo.db")))


async def _demonstrate(server: Server, location: str) -> None:
    stop, health = stop_signal(), Health()
    health.busy("demo", "replaying")
    async with open_for_writing(location) as database, server.serving(database, health):
        # Each was made on its own, so each is replayed on its own.
        for recording in files.find([RECORDINGS]):
            await replay(files.observations([recording]), Writer(database), cluster="demo", redactor=Redactor())
        incidents = (await Reader(database).page(Filter(clusters=("demo",)), limit=100)).incidents
        listing.print_table(unfolded(incidents).rows, wide=False)
        example = next(each for each in incidents if each.occurrences > 1)
        click.echo("\nThese failures were caused and recorded on a real cluster. In another terminal, try:\n")
        click.echo(f"  {_program()} show {example.id} --server {server.url}")
        click.echo(f"  {_program()} export -o html --server {server.url} > postmortem.html\n")
        click.echo(f"Serving until Ctrl-C. Open {server.url}/")
        health.well("demo")
        await stop.wait()


def _program() -> str:
    """`make demo` runs it from an environment that is not on the path."""
    return "inquest" if shutil.which("inquest") else shlex.join([sys.executable, "-m", "collector"])

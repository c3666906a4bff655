import asyncio
import shlex
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import click

import collector
from collector.cli import listing, options
from collector.health import Health
from collector.incidents.redaction import Redactor
from collector.replay import replay
from collector.sources import files
from collector.stopping import stop_signal
from collector.store.filters import Filter
from collector.store.reader import Reader
from collector.store.schema import open_for_writing
from collector.store.writer import Writer
from collector.web.app import MAX_LIMIT, create_app
from collector.web.server import Listener

RECORDINGS = Path(collector.__file__).parent / "demo"


@click.command("demo")
@options.listen
@click.option("--database", metavar="URL-or-PATH", help="Keep the incidents here.  [default: a scratch file]")
def command(listen: str, database: str | None) -> None:
    """Replay recordings of real failures into a scratch database, and serve it. Needs no cluster."""
    with closing(Listener(listen)) as listener, tempfile.TemporaryDirectory(prefix="inquest-demo-") as scratch:
        asyncio.run(_demonstrate(listener, database or str(Path(scratch) / "demo.db")))


async def _demonstrate(listener: Listener, location: str) -> None:
    stop, health = stop_signal(), Health()
    health.busy("demo", "replaying")
    async with open_for_writing(location) as database, listener.serving(create_app(Reader(database), health)):
        # Each was made on its own, so each is replayed on its own.
        for recording in files.find([RECORDINGS]):
            await replay(files.observations([recording]), Writer(database), cluster="demo", redactor=Redactor())
        incidents = (await Reader(database).page(Filter(clusters=("demo",)), limit=MAX_LIMIT)).incidents
        listing.print_table(incidents, wide=False)
        example = next(each for each in incidents if each.occurrences > 1)
        click.echo("\nThese failures were caused and recorded on a real cluster. In another terminal, try:\n")
        click.echo(f"  {_program()} show {example.id} --database {database.name}")
        click.echo(f"  curl {listener.url}/api/v1/incidents/{example.id}\n")
        click.echo(f"Serving until Ctrl-C at {listener.url}/api/v1/incidents")
        health.well("demo")
        await stop.wait()


def _program() -> str:
    """`make demo` runs it from an environment that is not on the path."""
    return "inquest" if shutil.which("inquest") else shlex.join([sys.executable, "-m", "collector"])

import asyncio

import click

from collector.cli import detail, documents, lookup, options
from collector.incidents.bundle import Bundle
from collector.store.reader import Reader
from collector.store.schema import open_for_reading


@click.command("show")
@click.argument("incident_id", metavar="ID")
@options.output("text", *documents.FORMATS)
@options.database
def command(incident_id: str, output: str, database: str) -> None:
    """Show one incident: its verdict, numbers, signals and timeline. The start of an ID is enough."""
    bundle = asyncio.run(_find(database, incident_id))
    if output == "text":
        click.echo("\n".join(detail.render(bundle)))
    else:
        documents.write(bundle, output)


async def _find(location: str, incident_id: str) -> Bundle:
    async with open_for_reading(location) as database:
        return await lookup.find(Reader(database), incident_id)

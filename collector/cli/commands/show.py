import asyncio

import click

from collector.cli import detail, documents, lookup, options
from collector.incidents.bundle import Bundle, Headline
from collector.store.reader import Reader
from collector.store.schema import open_for_reading


@click.command("show")
@click.argument("incident_id", metavar="ID")
@options.output("text", *documents.FORMATS)
@options.database
def command(incident_id: str, output: str, database: str) -> None:
    """Show one incident: its verdict, numbers, chain, signals and timeline. The start of an ID is enough."""
    bundle, related = asyncio.run(_find(database, incident_id))
    if output == "text":
        click.echo("\n".join(detail.render(bundle, related)))
    else:
        documents.write(bundle, output)


async def _find(location: str, incident_id: str) -> tuple[Bundle, list[Headline]]:
    async with open_for_reading(location) as database:
        reader = Reader(database)
        bundle = await lookup.find(reader, incident_id)
        return bundle, await reader.related(bundle)

import asyncio
from typing import Any

import click

from collector import clock
from collector.cli import documents, lookup, options, terminal
from collector.store.filters import Filter
from collector.store.reader import Reader
from collector.store.schema import open_for_reading


@click.command("export")
@click.argument("ids", metavar="[ID]...", nargs=-1)
@options.filters
@options.output(*documents.FORMATS)
@options.database
def command(ids: tuple[str, ...], output: str, database: str, **filters: Any) -> None:
    """Write whole bundles: those with these IDs, or with none, every one that matches the filters."""
    asyncio.run(_export(database, ids, Filter.parse(clock.now(), **filters), documents.ExportWriter(output)))


async def _export(location: str, ids: tuple[str, ...], wanted: Filter, export: documents.ExportWriter) -> None:
    async with open_for_reading(location) as database:
        reader = Reader(database)
        if ids:
            # All are found first, so that a wrong id leaves no half-written export.
            for bundle in {each.id: each for each in [await lookup.find(reader, prefix) for prefix in ids]}.values():
                export.add(bundle)
        else:
            with terminal.progress("exported", await reader.count(wanted)) as advance:
                async for bundle in reader.bundles(wanted):
                    export.add(bundle)
                    advance(1)
    export.finish()

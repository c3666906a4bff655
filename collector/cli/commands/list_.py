import asyncio
from typing import Any

import click

from collector import clock
from collector.cli import documents, listing, options
from collector.incidents.bundle import SCHEMA_VERSION
from collector.store.filters import Filter
from collector.store.reader import Reader
from collector.store.schema import open_for_reading

_ALL = 2**30


@click.command("list")
@options.filters
@options.option("--limit", type=click.IntRange(1, _ALL), metavar="N", help="Only the newest N.  [default: all]")
@options.output("table", "wide", *documents.FORMATS)
@options.database
def command(limit: int | None, output: str, database: str, **filters: Any) -> None:
    """List stored incidents, newest first, and the periods in which Inquest was blind."""
    asyncio.run(_list(database, Filter.parse(clock.now(), **filters), limit or _ALL, output))


async def _list(location: str, wanted: Filter, limit: int, output: str) -> None:
    async with open_for_reading(location) as database:
        reader = Reader(database)
        page, gaps = await reader.page(wanted, limit=limit), await reader.gaps(wanted)
    if output in documents.FORMATS:
        documents.write({"schema_version": SCHEMA_VERSION, "incidents": page.incidents, "gaps": gaps}, output)
        return
    if page.incidents:
        listing.print_table(page.incidents, wide=output == "wide")
    else:
        click.echo("No incidents found.", err=True)
    listing.print_gaps(gaps)

"""`inquest list`: prints stored incidents and gaps."""

from collections.abc import AsyncIterator
from tempfile import SpooledTemporaryFile
from typing import Any

import click

from collector.cli.async_command import AsyncCommand
from collector.cli.flags import data_source, options
from collector.cli.output import documents, listing
from collector.cli.output.spool import SpooledRows
from collector.incidents.model.bundle import SCHEMA_VERSION, Incident
from collector.query.coverage import window_of
from collector.query.filters import Filter, PageCursor
from collector.query.interface import IncidentReader
from collector.reports import titles
from collector.reports.formats import as_json, as_yaml
from collector.util import clock, humanize

_NO_LIMIT = 2**30
_PAGE_SIZE = 1000
_SPOOLED_IN_MEMORY = 8 * 2**20  # More goes to a temporary file.


@click.command("list", cls=AsyncCommand)
@options.filters
@options.option("--limit", type=click.IntRange(1, _NO_LIMIT), metavar="N", help="List only the newest N.")
@options.option("--unfolded", is_flag=True, help="Do not group similar incidents or hide brief waits.")
@options.output("table", "wide", *documents.FORMATS)
@data_source.flags
async def command(limit: int | None, unfolded: bool, output: str, source: data_source.DataSource, **flags: Any) -> None:
    """List stored incidents, newest first, and the gaps in which incidents may have been missed."""
    filters = Filter.parse(now := clock.now(), **flags)
    async with source.open() as reader:
        pages = _pages(reader, filters, limit or _NO_LIMIT)
        if output in documents.FORMATS:
            await _write_document(pages, reader, filters, output)
            return
        with SpooledTemporaryFile(_SPOOLED_IN_MEMORY) as file:
            rows = SpooledRows(file, unfolded=unfolded, keep_brief=not filters.hides_brief_waits)
            async for incidents in pages:
                rows.add(incidents)
            gaps = await reader.gaps(filters)
            _print_rows(rows, wide=output == "wide")
        listing.print_gaps(gaps)
        if filters.since and filters.since < now:
            window = window_of(filters.since, filters.until, now)
            listing.print_unwatched(await reader.coverage(Filter(clusters=filters.clusters), window))


async def _pages(reader: IncidentReader, filters: Filter, limit: int) -> AsyncIterator[list[Incident]]:
    after = None
    while limit > 0:
        page = await reader.page(filters, limit=min(limit, _PAGE_SIZE), after=after)
        if page.incidents:
            yield page.incidents
        if page.next is None:
            return
        limit, after = limit - len(page.incidents), PageCursor.parse(page.next)


async def _write_document(
    pages: AsyncIterator[list[Incident]], reader: IncidentReader, filters: Filter, output: str
) -> None:
    """Writes a page at a time what `documents.write` would write at once."""
    is_yaml, has_begun = output == "yaml", False
    version = {"schema_version": SCHEMA_VERSION}
    async for incidents in pages:
        if is_yaml:
            text = as_yaml(incidents if has_begun else version | {"incidents": incidents}) + "\n"
        else:
            text = as_json(version | {"incidents": incidents}).removesuffix("\n  ]\n}")
            text = "," + text.partition("[")[2] if has_begun else text
        documents.write_text(text)
        has_begun = True
    gaps = {"gaps": await reader.gaps(filters)}
    if not has_begun:
        documents.write({**version, "incidents": [], **gaps}, output)
    elif is_yaml:
        documents.write(gaps, output)
    else:
        documents.write_text(f"\n  ],{as_json(gaps).removeprefix('{')}\n")


def _print_rows(rows: SpooledRows, *, wide: bool) -> None:
    if rows:
        listing.print_table(rows, wide=wide)
    elif not rows.brief_waits:
        click.echo("No incidents found.", err=True)
    notes = [f"Hidden: {titles.brief_waits(rows.brief_waits)}."] * bool(rows.brief_waits)
    if sizes := rows.group_sizes:
        notes.append(f"Grouped: {sum(sizes):,} similar incidents in {humanize.plural(len(sizes), 'row')}.")
    if notes:
        click.echo(f"{' '.join(notes)} Use --unfolded to list every incident.")

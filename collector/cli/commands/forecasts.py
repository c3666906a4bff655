"""`inquest forecasts`: lists the evictions and OOM kills that were forecast, and how the forecasts turned out."""

from typing import Any

import click

from collector.cli.async_command import AsyncCommand
from collector.cli.flags import data_source, options
from collector.cli.output import documents, layout
from collector.forecasts import wording
from collector.forecasts.model import Outcome
from collector.query.filters import Filter
from collector.query.forecasts import DEFAULT_LIMIT, FILTERS, MAX_LIMIT, parse_outcomes
from collector.reports import forecasts as tables
from collector.util import clock


@click.command("forecasts", cls=AsyncCommand)
@options.some_filters(*FILTERS)
@options.option("--outcome", metavar="NAME", multiple=True, help=f"{', '.join(Outcome)}. May be repeated.")
@options.option(
    "--limit", type=click.IntRange(1, MAX_LIMIT), default=DEFAULT_LIMIT, metavar="N", help="List at most N."
)
@options.output("table", "wide", *documents.FORMATS)
@data_source.flags
async def command(
    outcome: tuple[str, ...], limit: int, output: str, source: data_source.DataSource, **flags: Any
) -> None:
    """List the evictions and OOM kills that were forecast, open ones first, and how the forecasts turned out.

    The filters apply to the pod that would go.
    """
    filters, outcomes = Filter.parse(clock.now(), **flags), parse_outcomes(outcome)
    async with source.open() as reader:
        reply = await reader.forecasts(filters, outcomes=outcomes, limit=limit)
    if output in documents.FORMATS:
        documents.write(reply, output)
        return
    is_wide = output == "wide"
    detailed = (forecast for forecast in reply.forecasts if is_wide or forecast.outcome is Outcome.OPEN)
    parts = (
        [line.removeprefix("  ") for line in layout.table(tables.listing(reply, wide=is_wide))]
        or ["No forecasts found."],
        list(layout.bullets(f"{forecast.summary} {wording.result(forecast)}" for forecast in detailed)),
        layout.wrapped(wording.score(reply.score)),
    )
    click.echo("\n\n".join("\n".join(lines) for lines in parts if lines))

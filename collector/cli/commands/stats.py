"""`inquest stats`: prints time spent Pending, GPU allocation and failure counts."""

from collections.abc import Iterable, Iterator
from typing import Any

import click

from collector.cli.async_command import AsyncCommand
from collector.cli.flags import data_source, options, prometheus
from collector.cli.output import documents, layout, terminal
from collector.config.file import Config
from collector.query.filters import STATS_FILTERS, Filter, StatsQuery
from collector.reports import failure_counts, gpu_hours
from collector.reports import stats as tables
from collector.usage.capacity.stats import Stats
from collector.util import clock, humanize


@click.command("stats", cls=AsyncCommand)
@options.some_filters(*STATS_FILTERS)
@options.option("--compare", is_flag=True, help="Compare with the previous period of the same length.")
@options.option("--compare-since", metavar="WHEN", help="Compare with a period that starts at this time.")
@options.option("--compare-until", metavar="WHEN", help="Compare with a period that ends at this time.")
@options.option("--gpu-day-cost", metavar="AMOUNT", help="The cost of one GPU for one day, in any currency.")
@options.option(
    "--gpu-model-day-cost",
    metavar="MODEL=AMOUNT",
    multiple=True,
    help="The same for one model, such as H100=70. May be repeated.",
)
@options.option("--team-label", metavar="KEY", help="The label that names a workload's team.  [default: team]")
@prometheus.flags
@options.config
@options.output("text", *documents.FORMATS)
@data_source.flags
async def command(output: str, config: Config, source: data_source.DataSource, **flags: Any) -> None:
    """Report time spent Pending, GPU use and cost, and failure counts for one period, or compare two periods."""
    now, prometheus_flags = clock.now(), prometheus.PrometheusFlags.pop_from(flags)
    query = StatsQuery.parse(now, Filter.parse(now, **{name: flags.pop(name) for name in STATS_FILTERS}), **flags)
    async with prometheus_flags.backfill(config) as backfill, source.open() as reader:
        stats = await reader.stats(config.stats_query(query))
        if backfill:
            await backfill.add_activity(stats)
    if output in documents.FORMATS:
        documents.write(stats, output)
    else:
        click.echo("\n".join(_render(stats)))


def _render(stats: Stats) -> Iterator[str]:
    yield click.style(f"{humanize.timestamp(stats.since)} to {humanize.timestamp(stats.until)}", bold=True)
    sections: dict[str, Iterable[str]] = {}
    for suffix, pending in (("", stats.pending), (", in the comparison period", stats.other_pending)):
        if pending:
            waits = list(layout.table(tables.pending(pending))) or [f"  {tables.no_waits(stats)}"]
            sections[f"Time Pending, from creation to scheduling{suffix}"] = waits
            sections[f"Start-up delay, after scheduling{suffix}"] = layout.table(tables.startup(pending))
            sections[f"The whole wait, from submission to running{suffix}"] = layout.table(tables.whole_wait(pending))
    for gpus in stats.gpus:
        title = terminal.text(f"{gpus.resource} in cluster {gpus.cluster}")
        sections[title] = [*layout.table(tables.gpus(gpus)), *layout.bullets(tables.gpu_notes(gpus))]
    for is_other, report in gpu_hours.reports(stats):
        suffix, notes = ", in the comparison period" * is_other, layout.bullets(gpu_hours.notes(report))
        sections[f"GPU-hours by team{suffix}"] = [*layout.table(gpu_hours.by_team(report)), *notes]
        sections[f"GPU-hours by cause{suffix}"] = layout.table(gpu_hours.by_cause(report))
    if stats.gpus or stats.gpu_prices:
        sections["GPU prices"] = layout.bullets(gpu_hours.price_notes(stats))
    elif stats.gpu_day_cost is not None or stats.unused_prices:
        sections["GPUs"] = ["  No node advertised a GPU while the cluster was watched."]
    sections["GPU activity"] = layout.bullets(filter(None, [tables.activity(stats)]))
    sections["Failures, excluding brief scheduling waits"] = layout.bullets(failure_counts.notes(stats.failures))
    sections |= {title: layout.table(table) for title, table in failure_counts.tables(stats.failures).items()}
    yield from layout.sections(sections)

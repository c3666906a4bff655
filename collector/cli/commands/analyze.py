"""`inquest analyze`: finds the incidents in files and prints them, without a database."""

from pathlib import Path
from typing import Any

import click

from collector.cli.async_command import AsyncCommand
from collector.cli.flags import options, prometheus
from collector.cli.inputs import input_files
from collector.cli.output import detail, documents, listing
from collector.cli.output.other_findings import OtherFindings
from collector.config.file import Config
from collector.incidents.model.bundle import Bundle
from collector.pipeline import replay
from collector.query.folding import folded
from collector.reports.formats import FORMATS
from collector.reports.postmortem import PostmortemBuilder
from collector.util import humanize

_MAX_IN_FULL = 5


@click.command("analyze", cls=AsyncCommand)
@options.paths
@options.output("text", "table", "wide", *FORMATS)
@options.cluster(options.DEFAULT_CLUSTER, "The cluster name to give the incidents.")
@options.config
@prometheus.flags
async def command(paths: tuple[Path, ...], output: str, cluster: str, config: Config, **flags: Any) -> None:
    """Find the incidents in recordings, kubectl dumps, pasted text or exports, and print them. Nothing is stored.

    \b
    A PATH is a file, a folder, an archive or - for standard input:
      kubectl get pods,events,nodes -A -o json | inquest analyze -
    """
    others, redactor = OtherFindings(), config.redactor()
    async with prometheus.PrometheusFlags(**flags).backfill(config) as backfill:
        contents = others.collect(input_files.contents(paths))
        bundles = await replay.analyze(
            contents, cluster=cluster, redactor=redactor, backfill=backfill, team_label=config.team_label
        )
    if output in FORMATS:
        writer = FORMATS[output].writer(PostmortemBuilder(keep_brief=True))
        for bundle in bundles:
            documents.write_text(writer.add(bundle))
        documents.write_text(writer.finish())
    elif not bundles:
        click.echo("No incidents found.", err=True)
    elif output == "text":
        _print_in_full(bundles)
    else:
        listing.print_table(folded(bundles), wide=output == "wide")
    for line in others.lines(bundles, redactor):
        click.echo(humanize.printable(line), err=True)


def _print_in_full(bundles: list[Bundle]) -> None:
    if len(bundles) > 1:
        listing.print_table(folded(bundles), wide=False)
    separator = ["", "-" * 60] if len(bundles) > 1 else []
    for bundle in bundles[:_MAX_IN_FULL]:
        click.echo("\n".join([*separator, *detail.render(bundle, bundles)]))
    if len(bundles) > _MAX_IN_FULL:
        hint = "To see the others, use -o html, -o json or `inquest import`."
        click.echo(f"\nOnly the newest {_MAX_IN_FULL} incidents are shown in full. {hint}", err=True)

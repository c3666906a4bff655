"""`inquest show`: prints one incident in full."""

import click

from collector.cli.async_command import AsyncCommand
from collector.cli.flags import data_source, options
from collector.cli.output import detail, documents
from collector.incidents.model.digests import with_digests
from collector.reports.exporting import find_bundle


@click.command("show", cls=AsyncCommand)
@click.argument("incident_id", metavar="ID")
@options.output("text", *documents.FORMATS)
@options.cluster(None, "Look only in this cluster.")
@data_source.flags
async def command(incident_id: str, output: str, cluster: str | None, source: data_source.DataSource) -> None:
    """Show one incident: its cause, next steps, evidence and timeline. A unique prefix of the ID is enough."""
    async with source.open() as reader:
        bundle = await find_bundle(reader, incident_id, cluster)
        related = await reader.related(bundle)
    if output == "text":
        click.echo("\n".join(detail.render(bundle, related)))
    else:
        documents.write(with_digests(bundle), output)

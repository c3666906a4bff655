"""`inquest mcp`: offers read-only tools to an assistant, on standard input and output."""

import logging
import sys

import click

from collector.cli.async_command import AsyncCommand
from collector.cli.flags import data_source
from collector.mcp.sdk import require_sdk

log = logging.getLogger(__name__)


@click.command("mcp", cls=AsyncCommand)
@data_source.flags
async def command(source: data_source.DataSource) -> None:
    """Offer read-only tools to an assistant, over the Model Context Protocol on standard input and output.

    The assistant's program starts this command. A running Inquest offers the same tools at /mcp.
    """
    require_sdk()
    from collector.mcp.server import serve_stdio

    if sys.stdin.isatty():
        log.info("waiting for an MCP client on standard input; press Ctrl-D to stop")
    await serve_stdio(source.open)

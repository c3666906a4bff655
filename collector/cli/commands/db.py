import asyncio
from contextlib import aclosing

import click

from collector.cli import options
from collector.store import schema
from collector.store.database import Database


@click.group("db")
def command() -> None:
    """Look after the database."""


@command.command()
@options.database
def upgrade(database: str) -> None:
    """Create the database, or migrate it to this release. `run` and `import` do so too."""
    asyncio.run(_upgrade(database))


async def _upgrade(location: str) -> None:
    async with aclosing(Database(location)) as database:
        before, now = await schema.upgrade(database), schema.REVISIONS[-1]
    done = "is already at" if before == now else f"was migrated from {before} to" if before else "was created with"
    click.echo(f"{database.name} {done} schema {now}")

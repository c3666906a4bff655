"""Writes this release's set of files, which every later release must open."""

import asyncio
import json
import re
import shutil
import sys
import tempfile
import tomllib
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import click

from collector.redaction.redactor import Redactor
from collector.sources.files import recording
from collector.store import copying
from collector.store.db.leases import lease_on
from collector.store.db.schema import open_for_writing
from lab.postgres import Postgres, programs
from tests.formats import filling, reading, releases
from tests.formats.releases import Release
from tests.support.commands import inquest

# Comments, and what only some versions of PostgreSQL or its psql understand.
_UNPORTABLE = re.compile(r"^(?:--|\\|SET transaction_timeout).*\n", re.MULTILINE)


@click.command()
@click.option("--replace", is_flag=True, help="Write it again. Only for a version that is not yet published.")
def main(replace):
    version = tomllib.loads((releases.FOLDER.parents[2] / "pyproject.toml").read_text())["project"]["version"]
    if (folder := releases.FOLDER / version).exists() and not replace:
        sys.exit(f"{version} is frozen already; raise the version in pyproject.toml, or give --replace")
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        found = programs() or sys.exit("PostgreSQL's initdb is not installed; install the postgresql package")
        postgres = Postgres(found, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        postgres.start()
        stack.callback(postgres.stop)
        (scratch / version).mkdir()
        _write(Release(scratch / version), scratch, postgres)
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(scratch / version, folder)
    click.echo(f"froze {version} in {sum(file.stat().st_size for file in folder.iterdir()):,} bytes; commit {folder}")


def _write(release, scratch, postgres):
    before, after = map(_as_recording, filling.recorded())
    release.write("recording.jsonl", before + after)
    release.write("sequel.jsonl", after)
    url, sqlite = postgres.new_database(), scratch / "frozen.db"
    answers = asyncio.run(_stores(release, scratch / "filled.db", sqlite, url))
    release.write("sqlite.db", sqlite.read_bytes())
    release.write("postgresql.sql", _UNPORTABLE.sub("", postgres.dump(url)).encode())
    release.write("export.json", inquest("export", "--database", sqlite).stdout.encode())
    release.write("answers.json", json.dumps({**answers, "migrations": releases.migration_digests()}).encode())
    release.write("surface.txt", releases.surface())


def _as_recording(observations):
    lines = b"".join(recording.write_line(observation, Redactor()) for observation in observations)
    # The scheduler signs its events with the name of its host.
    return re.sub(rb'"default-scheduler-[^"]+"', b'"default-scheduler-lab"', lines)


async def _stores(release, filled, sqlite, url):
    async with open_for_writing(str(filled)) as store, open_for_writing(url) as postgresql:
        await filling.fill(store)
        await copying.back_up(store, sqlite)
        await copying.copy(store, postgresql)
        await filling.add_what_no_copy_has(postgresql)
        async with open_for_writing(str(sqlite)) as backup:
            await filling.add_what_no_copy_has(backup)
        with mock.patch("socket.gethostname", return_value="inquest-0"):
            await lease_on(postgresql, reading.LIVE).take(if_cannot_watch=False)
        return {
            "store": await reading.of_store(store),
            "sequel": await reading.after_the_sequel(store, release.path("sequel.jsonl")),
            "recording": await reading.of_recording(release.path("recording.jsonl")),
        }


if __name__ == "__main__":
    main()

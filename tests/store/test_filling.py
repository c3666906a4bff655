import asyncio

import pytest
from sqlalchemy import select

from benchmarks import filling, month
from collector.store.db import tables
from collector.store.db.schema import open_for_reading, open_for_writing
from collector.store.incidents.indexing import IndexEntry, index_incidents
from collector.store.incidents.rows import incident_row, indexed_labels, label_rows
from tests.support.objects import at


async def contents(store):
    found = []
    async with store.transaction() as connection:
        for table in (tables.incidents, tables.labels, tables.tallies, tables.changes, tables.feed):
            # The benchmark makes the searched text from a template.
            columns = [column for column in table.c if not column.name.endswith("text")]
            found.append({tuple(row) for row in await connection.execute(select(*columns))})
    return found


@pytest.mark.slow(seconds=2)
async def test_the_benchmark_fills_a_store_as_the_writer_would(database, tmp_path, monkeypatch):
    monkeypatch.setattr(filling, "_BATCH_SIZE", 70)
    failures = await asyncio.to_thread(lambda: list(month.failures(400, at(0))))
    await asyncio.to_thread(filling.fill, [database], failures)
    entries = [
        IndexEntry(incident_row(failure.bundle(), None), label_rows(indexed_labels(failure.headline)), False)
        for failure in failures
    ]
    async with open_for_writing(str(tmp_path / "written.db")) as written, open_for_reading(database) as filled:
        async with written.transaction(writing=True) as connection:
            await index_incidents(connection, entries)
        assert await contents(filled) == await contents(written)

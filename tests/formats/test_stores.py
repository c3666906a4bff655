"""What a release stored opens whole in this one."""

from datetime import timedelta

import pytest
from sqlalchemy import LargeBinary, func, inspect, select, table

from collector.alerts.messages import Message
from collector.alerts.outbox import Outbox
from collector.alerts.state import Alert, AlertGroup
from collector.forecasts.model import Forecast
from collector.incidents.evidence.record import FailureRecord
from collector.incidents.model.bundle import Bundle, Incident
from collector.query.filters import Filter
from collector.signals.sample import Sample
from collector.store.db import space, tables
from collector.store.db.leases import read_leaders
from collector.store.db.schema import revision_of, upgrade
from collector.store.incidents.documents import StoredSheet, load
from collector.store.reader import Reader
from collector.store.retention.policy import Retention, RetentionPolicy
from collector.usage.capacity.gpus import GpuLevels
from collector.usage.capacity.spans import GpuSpan
from collector.usage.envelopes.record import UsageRecord
from collector.usage.envelopes.versions import VersionHistory
from collector.util import clock
from tests.formats import reading, releases
from tests.formats.releases import export_losses, losses

_DOCUMENTS = {
    "incidents.headline": Incident,
    "changes.headline": Incident,
    "bundles.bundle": Bundle,
    "sheets.sheet": StoredSheet,
    "dossiers.dossier": FailureRecord,
    "samples.sample": Sample,
    "alert_states.state": Alert | AlertGroup,
    "outbox.message": Message,
    "envelopes.record": UsageRecord,
    "workload_versions.record": VersionHistory,
    "gpu_levels.levels": GpuLevels,
    "gpu_spans.span": GpuSpan,
    "forecasts.forecast": Forecast,
}
# A part is read with the document that uses it.
_NO_DOCUMENTS = {"parts.content", "tallies.key", "hash_key.key", "sessions.sealed"}


@pytest.fixture(params=releases.ALL, ids=str)
def release(request):
    return request.param


@pytest.fixture
async def as_released(release, database):
    opened = await release.restore(database)
    yield opened
    await opened.aclose()


@pytest.fixture
async def store(as_released):
    await upgrade(as_released)
    return as_released


async def test_every_table_has_rows_and_migrating_loses_none(as_released):
    async def counts():
        async with as_released.transaction() as connection:
            names = await connection.run_sync(lambda sync: inspect(sync).get_table_names())
            return {name: await connection.scalar(select(func.count()).select_from(table(name))) for name in names}

    before = await counts()
    # SQLite's lease is a lock on a file.
    assert [name for name, count in before.items() if not count] == (["leaders"] if as_released.path else [])
    await upgrade(as_released)
    assert losses(before, await counts()) == []


async def test_it_is_pruned_without_a_migration_for_which_a_full_disk_has_no_room(as_released):
    revision, (status, *_) = await revision_of(as_released), await Reader(as_released).cluster_statuses(Filter())
    before, policy = await space.size_in_use(as_released), RetentionPolicy(size=2**40)
    deleted = await Retention(as_released, status.cluster, policy).apply(clock.now() + timedelta(days=365))
    assert deleted["incidents"] > 0
    assert await space.size_in_use(as_released) < before
    assert await revision_of(as_released) == revision


async def test_it_gives_the_bundles_and_the_answers_that_it_gave(store, release):
    bundles = [bundle async for bundle in Reader(store).bundles(Filter())]
    assert export_losses(release, reading.as_json(bundles)) == []
    assert losses(release.json("answers.json")["store"], await reading.of_store(store)) == []


async def test_no_field_of_a_stored_document_is_passed_over(store):
    """A decoder ignores a field that it does not know, so one that was renamed would vanish without an error."""
    columns = [
        column for one in tables.metadata.tables.values() for column in one.c if isinstance(column.type, LargeBinary)
    ]
    async with store.transaction() as connection:
        for column in (column for column in columns if str(column) not in _NO_DOCUMENTS):
            stored = list(await connection.scalars(select(column)))
            written, read = [await load(connection, stored, kind) for kind in (object, _DOCUMENTS[str(column)])]
            assert losses(written, reading.as_json(read), str(column)) == []


async def test_a_collector_goes_on_where_the_old_one_stopped(store, release):
    assert [leader.name.partition(":")[0] for leader in await read_leaders(store)] == (
        [] if store.path else ["inquest-0"]
    )
    assert await Outbox(store, []).requeue([], clock.now()) > 0
    now = await reading.after_the_sequel(store, release.path("sequel.jsonl"))
    assert losses(release.json("answers.json")["sequel"], now) == []


async def test_without_its_records_it_would_not(store, release):
    async with store.transaction(writing=True) as connection:
        await connection.execute(tables.records.delete())
    now = await reading.after_the_sequel(store, release.path("sequel.jsonl"))
    assert losses(release.json("answers.json")["sequel"], now) != []

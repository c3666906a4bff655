"""Every query of `Reader` applies the viewer's scope."""

import asyncio
import inspect
from contextlib import aclosing
from dataclasses import dataclass

import pytest
from sqlalchemy import select

from collector.observations import Cursor
from collector.privacy.scope import Scope
from collector.query.filters import Filter, StatsQuery
from collector.store.batch import Batch
from collector.store.db import tables
from collector.store.db.database import upsert
from collector.store.db.packing import pack
from collector.store.db.schema import open_for_writing
from collector.store.reader import Reader
from collector.store.writer import Writer
from collector.usage.envelopes.record import WorkloadKey
from collector.usage.fixes.model import FixQuestion
from tests.support.forecasts import add_forecasts
from tests.support.incidents import incident
from tests.support.objects import at
from tests.support.site import REFUSAL

ALL, EVER = Filter(), (at(-(10**8)), at(10**8))


@dataclass
class Viewer:
    scope: Scope

    async def scope_with(self, namespaces):
        return self.scope


async def first_event(reader):
    async with aclosing(reader.follow(ALL, 0)) as events:
        return await anext(events)


async def results(reader, known):
    """The part of each query's result that is empty if the viewer may see nothing."""
    stats = await reader.stats(StatsQuery(at(10**8), ALL))
    return {
        "page": (await reader.page(ALL, limit=5)).incidents,
        "grouped": (await reader.grouped(ALL, limit=5))[0],
        "bundles": [bundle async for bundle in reader.bundles(ALL)],
        "bundle": await reader.bundle(known.id),
        "related": [other for other in await reader.related(known) if other.id != known.id],
        "time_range": await reader.time_range(ALL),
        "count": await reader.count(ALL),
        "counts": (await reader.counts(ALL, ["node"])).counts,
        "largest": await reader.largest(ALL, ["node"], limit=5),
        "gaps": await reader.gaps(ALL),
        "cluster_statuses": await reader.cluster_statuses(ALL),
        "unsampled": await reader.unsampled(at(0)),
        "coverage": await reader.coverage(ALL, EVER),
        "series": await reader.series("real-node", ALL),
        "backlogs": await reader.backlogs(ALL),
        "envelopes": (await reader.envelopes(ALL, limit=5)).envelopes,
        "envelope": await reader.envelope(WorkloadKey("shop", "Deployment", "checkout")),
        "fix_checks": await reader.fix_checks(
            WorkloadKey("shop", "Deployment", "checkout"), (), FixQuestion(at(10**8))
        ),
        "forecasts": (await reader.forecasts(ALL, limit=5)).forecasts,
        "missed_by_forecasts": await reader.missed_by_forecasts(ALL, limit=5),
        "measured_namespaces": await reader.measured_namespaces("demo"),
        "pending": (await reader.pending(ALL, EVER)).by_cause,
        "gpu_levels": await reader.gpu_levels("demo", EVER),
        "stats": stats.failures.by_cause or stats.pending.by_cause or stats.gpus,
        "changes": [event for event in await reader.changes(ALL, 0, await reader.feed.head()) if event.incident],
        "follow": (await first_event(reader)).incident,
    }


@pytest.fixture
async def reader(own_demo_database):
    """The demo's data, and a row in each table that the demo may leave empty."""
    message = {"sink": "s", "key": "k", "kind": "opened", "state": "pending", "attempts": 0, "message": b""}
    gap = {"started_at": at(0), "source": "pods", "node": "", "namespace": "shop", "reason": "410"}
    of_node = {"source": "summary", "node": "real-node", "namespace": ""}
    cursors = dict.fromkeys(("pods", "events"), Cursor("1", at(0), at(-100)))
    await asyncio.to_thread(add_forecasts, own_demo_database, "demo")
    async with open_for_writing(own_demo_database) as database:
        await Writer(database).commit(Batch("demo", cursors=cursors))
        async with database.transaction(writing=True) as connection:
            await upsert(connection, tables.gaps, [{"cluster": "demo", **gap}, {"cluster": "demo", **gap, **of_node}])
            await connection.execute(
                tables.outbox.insert().values(cluster="demo", created_at=at(0), due_at=at(0), **message)
            )
            if not await connection.scalar(select(tables.gpu_levels.c.at)):
                await upsert(connection, tables.gpu_levels, [{"cluster": "demo", "at": at(0), "levels": pack({})}])
        yield Reader(database)


async def test_no_query_returns_anything_outside_the_viewers_scope(reader):
    known = await reader.bundle(REFUSAL)
    unrestricted = await results(reader, known)
    public = {name for name, _ in inspect.getmembers(Reader, inspect.isfunction) if not name.startswith("_")}
    # `stored` takes an incident that a query has returned, and reads through the same filter as `bundle`.
    assert public - {"for_viewer", "stored"} == {name for name, result in unrestricted.items() if result}

    other_cluster = await results(reader.for_viewer(Viewer(Scope(cluster="other"))), known)
    assert [name for name, result in other_cluster.items() if result] == []

    no_namespaces = await results(reader.for_viewer(Viewer(Scope(namespaces=frozenset(), nodes=False))), known)
    # Whether the cluster was watched is not a secret of any namespace.
    shown = {name for name, result in no_namespaces.items() if result}
    assert shown - {"gaps"} == {"cluster_statuses", "coverage", "unsampled"}
    assert [gap for gap in no_namespaces["gaps"] if gap.namespace] == []
    assert [report.nodes for report in no_namespaces["coverage"]] == [[]]


async def test_every_query_that_returns_incidents_hides_the_pods_of_other_namespaces(tmp_path):
    cause = incident("cause", summary="Pod shop/cause made room for secret/payroll.")
    effect = incident("effect", caused_by=cause.id, summary="Pod shop/effect made room for secret/payroll.")
    async with open_for_writing(str(tmp_path / "inquest.db")) as database:
        await Writer(database).import_bundles([cause, effect])
        everything = await results(Reader(database), effect)
        limited = await results(Reader(database, Viewer(Scope(namespaces=frozenset({"shop"})))), effect)
    with_incidents = {"page", "grouped", "bundles", "bundle", "related", "changes", "follow", "missed_by_forecasts"}
    assert {name for name, result in everything.items() if "payroll" in repr(result)} == with_incidents
    assert [name for name in with_incidents if not limited[name] or "payroll" in repr(limited[name])] == []

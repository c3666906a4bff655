"""Fills a store through the product's own writers, so that every table has rows."""

from datetime import timedelta
from types import SimpleNamespace
from unittest import mock

import msgspec

from collector.alerts.cutoff import AlertCutoff
from collector.alerts.outbox import FailedAttempt, Outbox
from collector.alerts.planner import Planner
from collector.cli.commands.demo import RECORDINGS
from collector.incidents.model.bundle import Pin
from collector.kube.resources import NODES
from collector.observations import Change, Cursor, Gap, Listed, LogTail, Tick
from collector.pipeline.replay import replay
from collector.query.filters import Filter
from collector.redaction.redactor import Redactor
from collector.sources.files import inputs
from collector.store.batch import Batch
from collector.store.db import sqlite_text_index, text_index
from collector.store.reader import Reader
from collector.store.retention.pins import Pins
from collector.store.sessions import SessionStore
from collector.store.writer import Writer
from collector.util import clock
from tests.alerts.conftest import setup_of, sink
from tests.formats.reading import LIVE
from tests.support.cases import case

_CASES = (
    "memory-eviction-of-a-bystander",
    "disk-eviction-cascade",
    "preemption",
    "system-oom-below-the-limit",
    "node-lost-phase-running",
    "old-liveness-kill-wording",
    "karpenter-and-scheduler-both-refuse",
)
# A sheet with this many rows is stored in parts.
_MANY_NODES = 40


def recorded():
    """A kill loop with a line of every source, cut where the first kill's log has been fetched."""
    seen = case("oom-leak-restarts").observations()[:-1]
    start, end = seen[0].at, seen[-1].at
    gap = Gap(source="events", start=start - timedelta(minutes=1), end=start, reason="The watch could not resume.")
    cut = 1 + next(place for place, observation in enumerate(seen) if isinstance(observation, LogTail))
    return [gap, Listed(start, "nodes"), *seen[:cut]], [*seen[cut:], Tick(end)]


async def fill(store):
    for name in _CASES:
        await _import(case(name).observations(), Writer(store), "imported")
    await _import(_among_many_nodes(), Writer(store), "gpus")
    await _import(inputs.observations(inputs.find([RECORDINGS / "queued-gang.jsonl.gz"])), Writer(store), "queues")
    await _import(case("slow-leak").observations(), Writer(store), "forecasts")
    await _collect(store)
    chained = next(
        incident for incident in (await Reader(store).page(Filter(), limit=100)).incidents if incident.caused_by
    )
    await Pins(store).pin(chained, Pin(chained.last_seen, "For the postmortem"))
    await add_what_no_copy_has(store)


async def add_what_no_copy_has(store):
    await SessionStore(store).add("0" * 64, clock.now(), b"sealed")
    await text_index.drop(store)
    # With the usual batch, all of these few incidents would still wait to be indexed.
    with mock.patch.object(sqlite_text_index, "_MAX_PENDING", 5):
        await text_index.build(store)


async def _import(observations, writer, cluster):
    await replay(observations, writer, cluster=cluster, redactor=Redactor())


def _among_many_nodes():
    seen = case("scheduler-free-gpu-without-cpu-or-memory").observations()
    model = next(
        observation for observation in seen if isinstance(observation, Change) and observation.resource is NODES
    )
    for number in range(_MANY_NODES):
        node = model.manifest()
        node["metadata"] |= {"name": f"cordoned-{number}", "uid": f"cordoned-{number}"}
        node["spec"] = {"unschedulable": True}
        yield Change.from_item(NODES, msgspec.json.encode(node), model.at)
    yield from seen


async def _collect(store):
    """As a collector leaves it whose sinks are away."""
    seen, _ = recorded()
    start, end = seen[0].at, seen[-1].at
    cursors = dict.fromkeys(("pods", "events"), Cursor("4711", end, start, end))
    cutoff = AlertCutoff(start)
    cutoff.add_cursors(dict.fromkeys(cursors, Cursor("1", start, start)))
    planner = Planner(store, LIVE, setup_of(*map(sink, ("webhook", "slack", "alertmanager", "pagerduty"))), cutoff)
    writer = Writer(store, SimpleNamespace(record=planner.record, committed=bool))
    with mock.patch.object(clock, "now", return_value=end) as now:
        await _import(seen, writer, LIVE)
        await writer.commit(Batch(LIVE, cursors=cursors, nodes=1))
        now.return_value = end + timedelta(minutes=1)
        await planner.plan_due()
        outbox = Outbox(store, [LIVE])
        for name, retry_at in (("webhook", None), ("pagerduty", end + timedelta(hours=1))):
            letters = await outbox.due(name, clock.now(), 1)
            await outbox.record_attempts(name, [], [FailedAttempt(row, "it answered 503", retry_at) for row in letters])

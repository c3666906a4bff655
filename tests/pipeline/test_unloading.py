"""A quiet record leaves memory. Its incidents go on as if it had stayed."""

from datetime import timedelta

import msgspec
import pytest

from collector.incidents.engine import cache, node_news
from collector.incidents.engine.investigator import Investigator
from collector.incidents.evidence.record import FailureRecord
from collector.incidents.model.finding import QUIET_PERIOD
from collector.observations import Gap, Listed, Tick
from collector.pipeline.pipeline import Pipeline
from collector.pipeline.replay import MemoryStore
from collector.redaction.redactor import Redactor
from collector.store.db.packing import pack, unpack
from collector.store.writer import Writer
from tests.support import cases, crowds
from tests.support.objects import at, event, killed, pending, pod, seen
from tests.support.random_cluster import RandomCluster


class StoreWithRecords(MemoryStore):
    def __init__(self):
        super().__init__()
        self.packed, self.during_commit = {}, lambda: None

    async def commit(self, batch):
        self.packed |= {outcome.record.key: pack(outcome.record) for outcome in batch.outcomes}
        await super().commit(batch)
        self.during_commit()

    async def records(self, cluster, keys):
        return [unpack(self.packed[key], FailureRecord) for key in keys if key in self.packed]


class Run:
    def __init__(self, store):
        self.revisions = []
        self.pipeline = Pipeline(Investigator("test", Redactor(), live=True), store, [self.revisions.append])

    async def add(self, *observations, unload=True):
        await crowds.feed(self.pipeline, observations, unload=unload)
        return self

    @property
    def in_memory(self):
        return [entry.key for entry in self.pipeline.investigator._cache.in_memory()]


KILL = seen(pod(containerStatuses=killed()))


async def test_a_quiet_incident_leaves_memory_and_resolves_on_time(store):
    run = await Run(Writer(store)).add(KILL, Tick(at(59)))
    assert run.in_memory == ["uid-api"]
    await run.add(Tick(at(60)), Tick(at(1000)), Tick(at(-1) + QUIET_PERIOD))
    assert (run.in_memory, len(run.revisions)) == ([], 1)
    await run.add(Tick(at(0) + QUIET_PERIOD))
    first, last = run.revisions
    assert (last.revision, last.resolved_at, last.evidence) == (2, at(0) + QUIET_PERIOD, first.evidence)


async def test_a_flood_keeps_only_the_latest_records_in_memory(monkeypatch):
    monkeypatch.setattr(cache, "_MAX_RECENT", 2)
    monkeypatch.setattr(cache, "_UNLOADED_TOGETHER", 1)
    run = await Run(StoreWithRecords()).add(*crowds.killed_replicas(5))
    assert (len(run.revisions), run.in_memory) == (5, [bundle.pod.uid for bundle in run.revisions[-2:]])


async def resolved_with_late_event(store):
    """The event is in no bundle, until another kill reopens the incident."""
    run = await Run(store).add(KILL, Tick(at(0) + QUIET_PERIOD), seen(event("Unhealthy", "late", 2000), 2000))
    assert not run.revisions[-1].evidence.events
    return run


async def test_evidence_that_is_in_no_bundle_is_stored_before_its_record_leaves(store):
    run = await (await resolved_with_late_event(Writer(store))).add(Tick(at(2060)))
    assert run.in_memory == []
    await run.add(seen(pod(containerStatuses=killed(2100, run=1)), 2100))
    assert [event["message"] for event in run.revisions[-1].evidence.events] == ["late"]


async def test_a_kill_that_arrives_while_its_record_is_stored_for_unloading_is_kept():
    run = await resolved_with_late_event(store := StoreWithRecords())
    arrivals = [seen(pod(containerStatuses=killed(2060, run=1)), 2060)]
    store.during_commit = lambda: arrivals and run.pipeline.observe(arrivals.pop())
    await run.add(Tick(at(2060)))
    assert (arrivals, run.revisions[-1].occurrences) == ([], 2)


@pytest.mark.slow(seconds=6)
async def test_every_case_gives_the_same_revisions_if_records_leave_memory_at_once(monkeypatch):
    monkeypatch.setattr(cache, "_QUIET_AFTER", timedelta())
    for case in cases.ALL:
        observations = list(case.observations())
        observations.append(Tick(max(observation.at for observation in observations) + QUIET_PERIOD))
        runs = [await Run(StoreWithRecords()).add(*observations, unload=unload) for unload in (False, True)]
        kept, unloaded = (sorted(msgspec.json.encode(one, order="sorted") for one in run.revisions) for run in runs)
        assert kept == unloaded, case


@pytest.mark.parametrize("seed", range(3))
async def test_a_random_cluster_gives_the_same_incidents_without_unloading_or_skipping_node_news(seed, monkeypatch):
    async def incidents(unload):
        run = await Run(StoreWithRecords()).add(*RandomCluster(seed).observations(30), unload=unload)
        return {bundle.id: msgspec.structs.replace(bundle, revision=0) for bundle in run.revisions}

    quick = await incidents(unload=True)
    monkeypatch.setattr(node_news, "matters_from", lambda *_: at(-(10**6)))
    assert quick == await incidents(unload=False)


async def test_the_cursor_does_not_wait_for_every_open_incident_to_take_an_outage():
    store = StoreWithRecords()
    run = await Run(store).add(*crowds.killed_replicas(120))
    pipeline, now = run.pipeline, run.pipeline.investigator.state.now + timedelta(minutes=2)
    await run.add(Tick(now - timedelta(minutes=1)), Tick(now))
    del run.revisions[:]
    pipeline.observe(Gap(source="pods", start=now, end=now + timedelta(seconds=5), reason="410"))
    pipeline.observe(Listed(now + timedelta(seconds=5), "pods"))
    await pipeline.flush()
    assert len(run.revisions) == 50
    while pipeline.investigator.backlog:
        await pipeline.flush()
    assert len({bundle.id for bundle in run.revisions if any(gap.reason == "410" for gap in bundle.gaps)}) == 120


async def test_a_list_that_repeats_an_event_loads_no_record_and_a_new_occurrence_does(store):
    unhealthy = event("Unhealthy", "Readiness probe failed", 0)
    run = await Run(Writer(store)).add(KILL, seen(unhealthy), Tick(at(60)))
    await run.add(seen(unhealthy, 70, "ADDED"))
    assert run.in_memory == []
    await run.add(seen(unhealthy | {"count": 2}, 71))
    assert run.in_memory == ["uid-api"]


async def test_a_change_of_the_pod_itself_is_stored_before_the_cursor_even_in_a_crowd():
    waiting = pending("0/1 nodes are available: 1 Insufficient cpu.")
    run = await Run(StoreWithRecords()).add(*crowds.killed_replicas(120), seen(waiting))
    pipeline, now = run.pipeline, run.pipeline.investigator.state.now + timedelta(minutes=2)
    await run.add(Tick(now - timedelta(minutes=1)), Tick(now))
    assert run.in_memory == []
    pipeline.observe(Gap(source="pods", start=now, end=now, reason="410"))
    pipeline.observe(msgspec.structs.replace(seen(waiting, change="DELETED"), at=now))
    await pipeline.flush()
    assert [bundle for bundle in run.revisions if bundle.cause == "unschedulable"][-1].resolved_at

"""Many failures with one node, workload or container in common cost the same each. Calls are counted, not time."""

import cProfile
from datetime import timedelta
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collector.incidents.engine.investigator import Investigator
from collector.incidents.engine.queue import WorkQueue
from collector.incidents.engine.reconciler import Reconciler
from collector.incidents.enrich import node_usage
from collector.pipeline.pipeline import Pipeline
from collector.pipeline.replay import MemoryStore, analyze
from collector.redaction.redactor import Redactor
from collector.usage.envelopes import sightings
from collector.util.time_index import PeriodIndex
from tests.support import crowds
from tests.support.objects import Investigation, at, condition, deleting, node, pod, seen
from tests.support.scenes import Scene, ScenePod, evicted


async def from_files(observations):
    return await analyze(observations, cluster="test", redactor=Redactor())


async def live(observations):
    store = MemoryStore()
    await crowds.feed(Pipeline(Investigator("test", Redactor(), live=True), store), observations)
    return store.current_bundles()


@pytest.mark.slow(seconds=2)
@pytest.mark.parametrize(
    ("run", "crowd"),
    [
        (from_files, crowds.evicted_dump),
        (live, crowds.eviction_loop),
        (from_files, crowds.pending_replicas),
        (from_files, crowds.drained_replicas),
        (from_files, partial(crowds.drained_replicas, kind="StatefulSet")),
        (from_files, partial(crowds.drained_replicas, kind="DaemonSet")),
    ],
)
async def test_four_times_the_failures_take_four_times_the_calls(run, crowd):
    async def calls(count):
        observations = list(crowd(count))
        with cProfile.Profile() as profile:
            bundles = await run(observations)
        assert len(bundles) == count
        return sum(entry.callcount for entry in profile.getstats())

    await calls(1)
    assert await calls(80) < 4.5 * await calls(20)


def counted(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: calls.append(given) or function(*given, **named))
    return calls


def test_an_eviction_on_a_sampled_node_revisits_neither_old_records_nor_old_pods(monkeypatch):
    investigation = Investigation(Scene([]).evidence(seconds=[])[0])
    for number in range(30):
        investigation.investigator.observe(seen(crowds.evicted_pod(f"old-{number}", number - 900, number - 899), -800))
    investigation.add(*Scene([ScenePod("a"), ScenePod("b")]).evidence(seconds=[-10, 0]), evicted("a"))
    builds, pods = counted(monkeypatch, Reconciler, "build"), counted(monkeypatch, node_usage, "left_at")
    investigation.add(seen(crowds.evicted_pod("new", 2, 3), 3))
    assert ([entry.record.key for _, entry in builds], len(pods) < 10) == (["uid-new"], True)


async def test_kills_of_many_replicas_read_the_replicas_once(monkeypatch):
    monkeypatch.setattr(sightings, "_LARGE_CONTROLLER", 10)
    reads = counted(monkeypatch, sightings.Sightings, "_seen_until")
    await from_files(crowds.killed_replicas(80))
    assert len(reads) <= 3 * 80  # For the kills, for each pod's own version, and at the end.


async def test_kills_of_many_workloads_read_the_namespace_once(monkeypatch):
    reads = counted(monkeypatch, sightings, "envelope_key")
    await from_files(crowds.killed_workloads(80))
    assert len(reads) <= 3 * 80  # To find the controllers, for the kills, and at the end.


async def test_a_workload_does_not_read_its_ended_pods_again_and_again(monkeypatch):
    monkeypatch.setattr(sightings, "_LARGE_CONTROLLER", 3)
    monkeypatch.setattr(sightings, "_REUSE_FOR", timedelta())
    reads = counted(monkeypatch, sightings.Sightings, "_seen_until")
    await live(crowds.eviction_loop(30, per_second=1))
    assert len(reads) < 6 * 30


def test_a_burst_on_one_topic_reads_its_subscribers_once(monkeypatch):
    keys = [str(number) for number in range(50)]
    queue, added = WorkQueue(keys), counted(monkeypatch, WorkQueue, "add")
    for key in keys:
        queue.subscribe(key, {("node", "n")})
    for key in keys:
        queue.notify(("node", "n"))
        assert all(queue.queued[other] for other in keys)
        queue.mark_indexed(key)
    assert sum(len(given[1]) for given in added) == 99


def test_a_ranking_that_is_cut_keeps_the_victim_and_the_largest_and_says_so(monkeypatch):
    monkeypatch.setattr(node_usage, "_MAX_PODS", 2)
    monkeypatch.setattr(node_usage, "_MAX_UNSAMPLED", 1)
    sampled = [ScenePod(name, memory) for name, memory in zip("abcz", (20, 300, 400, 10), strict=True)]
    evidence = [*Scene(sampled).evidence(seconds=[0]), pod("x"), pod("y"), pod("w"), evicted("z")]
    bundle = Investigation(*evidence).only
    assert [row.name for row in bundle.eviction.ranking][:-1] == ["c", "b", "z"]
    assert any("too many pods to list" in step for step in bundle.reasoning)


@given(st.lists(st.tuples(st.sampled_from("abcdef"), st.integers(0, 40), st.none() | st.integers(0, 40))), st.data())
@settings(max_examples=30)
def test_the_period_index_finds_what_a_scan_finds(puts, data):
    index, at_second = PeriodIndex(), data.draw(st.integers(0, 40))
    for put in puts:
        index.put(*put)
    latest = {name: (start, 99 if end is None else end) for name, start, end in puts}
    wanted = [name for name, (start, end) in sorted(latest.items()) if start <= at_second < end]
    assert sorted(index.find(began_by=at_second, ends_after=at_second)) == wanted


SECONDS = st.sampled_from([0, 1, 2, 50, 100, 700, 701, 800])
LIVES = st.lists(st.tuples(SECONDS, st.sampled_from(["ready", "evicted", "drained"]), SECONDS), max_size=7)


def life(number, created, fate, lasted):
    name, ended = f"web-{number}", created + lasted
    if fate == "evicted":
        return crowds.evicted_pod(name, created, ended)
    if fate == "ready":
        return pod(name, created=created, metadata=crowds.owned_by(), conditions=[condition("Ready", "True", ended)])
    target = condition("DisruptionTarget", "True", ended, "EvictionByEvictionAPI", "Eviction API: evicting")
    return pod(name, created=created, metadata=crowds.owned_by() | deleting(ended), conditions=[target])


@pytest.mark.slow(seconds=3)
@given(LIVES)
@settings(max_examples=40, deadline=None)
def test_groups_that_are_kept_up_to_date_equal_those_made_at_once(lives):
    host = node() | {"spec": {"unschedulable": True}}
    evidence = [seen(item, 1600) for item in (host, *(life(number, *story) for number, story in enumerate(lives)))]
    at_once, stepwise = Investigation(), Investigation(*evidence)
    for observation in evidence:
        at_once.investigator.observe(observation)
    at_once.reconcile()
    assert [bundle.episode for bundle in stepwise.current_bundles] == [
        bundle.episode for bundle in at_once.current_bundles
    ]
    ours, theirs = (run.investigator._disruptions.replacements("uid-web") for run in (stepwise, at_once))
    assert (ours and ours.successors) == (theirs and theirs.successors)


async def test_a_loop_of_evictions_gives_the_same_links_live_and_from_files():
    def links(bundles):
        return [(bundle.id, bundle.recovery, bundle.episode) for bundle in bundles]

    observations = list(crowds.eviction_loop(12, per_second=1))
    bundles = await live(observations)
    assert links(bundles) == links(await from_files(observations))
    assert {bundle.episode.started_at for bundle in bundles} == {bundles[-1].first_seen} <= {at(1), at(2)}

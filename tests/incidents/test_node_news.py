"""News of a node rebuilds only the incidents that it can change, and the others take it later."""

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from collector.incidents.engine import node_news, updates
from collector.incidents.engine.investigator import Investigator
from collector.incidents.model.finding import AFTER, BEFORE
from collector.observations import Gap, Tick
from collector.pipeline.pipeline import Pipeline
from collector.pipeline.replay import MemoryStore
from collector.redaction.redactor import Redactor
from collector.state.events import ObservedEvent
from collector.state.node_history import NodeHistory
from tests.support import crowds
from tests.support.objects import at, condition, killed, node, node_event, pod, seen

SECONDS = st.sampled_from(range(0, 1000, 50))
NEWS = st.tuples(st.sampled_from(["True", "False", "SystemOOM", "NodeHasSufficientMemory"]), SECONDS, SECONDS)


def history(kind, one, other):
    first, last = sorted((one, other))
    if kind in ("True", "False"):
        change = seen(node(condition("MemoryPressure", kind, first)), last)
        return NodeHistory.of_node(change.object, change.at, deleted=False)
    change = seen(node_event(kind, "", last, first=first // 500 * 500), last)
    return NodeHistory.of_event(ObservedEvent.of(change.object, change.at, Redactor()))


@given(st.lists(NEWS, min_size=2, max_size=6))
@settings(max_examples=50, deadline=None)
def test_news_changes_nothing_but_an_events_repeats_for_a_failure_that_it_skips(news):
    def kept_for(failed_at, whole):
        kept = whole.around([failed_at], BEFORE, AFTER)
        events = {event.identity: [time for time in event.times if time <= failed_at + AFTER] for event in kept.events}
        return msgspec.structs.replace(kept, events=[]), events

    known = NodeHistory()
    for update in (history(*item) for item in news):
        since, merged = node_news.matters_from(known, update), known.merged(update)
        for failed_at in (at(second) for second in range(-100, 1000, 70) if at(second) + AFTER < since):
            assert kept_for(failed_at, known) == kept_for(failed_at, merged)
        known = merged


async def evicted(count):
    store = MemoryStore()
    pipeline = Pipeline(Investigator("test", Redactor(), live=True), store)
    await crowds.feed(pipeline, [*crowds.eviction_loop_with_node_news(count), *crowds.node_news(100)])
    return pipeline, store


def repeats(store):
    events = (event for bundle in store.current_bundles() for event in bundle.evidence.events)
    return [event["count"] for event in events if event["reason"] == "EvictionThresholdMet"]


async def test_old_evictions_take_a_repeated_event_when_they_resolve():
    pipeline, store = await evicted(2)
    for news in (*crowds.node_news(200), Gap(source="summary", node="node-1", start=at(200), end=at(210), reason="")):
        pipeline.observe(news)
    assert (pipeline.investigator.backlog, repeats(store)) == (0, [101, 101])
    await crowds.feed(pipeline, [seen(node(condition("MemoryPressure", "False", 300)), 300)])
    assert (repeats(store), {bundle.resolved_at for bundle in store.current_bundles()}) == ([201, 201], {at(300)})


async def test_a_resolved_eviction_takes_a_repeated_event_once_and_is_then_forgotten():
    pipeline, store = await evicted(1)
    await crowds.feed(pipeline, [seen(node(condition("MemoryPressure", "False", 150)), 150)])
    for second in range(600, 3000, 600):
        await crowds.feed(pipeline, [crowds.node_news(second)[1], Tick(at(second + 1))])
    assert (repeats(store), pipeline.investigator._cache.entries) == ([1201], {})


async def test_a_new_failure_is_stored_before_a_crowd_that_resolves(monkeypatch):
    monkeypatch.setattr(updates, "_MAX_AT_ONCE", 2)
    pipeline, store = await evicted(3)
    pipeline.observe(seen(node(condition("MemoryPressure", "False", 300)), 300))
    assert not pipeline.investigator.is_queued(f"uid-{crowds.name_of(0)}")
    pipeline.store_in(store, [(order := []).append])
    await crowds.feed(pipeline, [seen(pod(node="node-2", containerStatuses=killed(300)), 300)])
    assert [bundle.resolved_at for bundle in order] == [None, at(300), at(300), at(300)]


async def test_a_crowd_takes_news_and_samples_with_fewer_revisions_and_ends_the_same(monkeypatch):
    async def revisions_and_bundles(at_once):
        monkeypatch.setattr(updates, "_MAX_AT_ONCE", at_once)
        news = (item for second in range(10, 60, 10) for item in crowds.node_news(second))
        samples = (crowds.sample(second, [crowds.name_of(0), crowds.name_of(1)]) for second in range(5, 60, 10))
        later = sorted((*news, *samples), key=lambda observation: observation.at)
        store = MemoryStore()
        pipeline = Pipeline(Investigator("test", Redactor(), live=True), store)
        await crowds.feed(pipeline, [*crowds.eviction_loop(2, sampled=True), *later, Tick(at(600))])
        bundles = store.current_bundles()
        return [one.revision for one in bundles], [msgspec.structs.replace(one, revision=0) for one in bundles]

    (many, expected), (few, bundles) = await revisions_and_bundles(100), await revisions_and_bundles(1)
    assert (min(many) > 5, few, bundles) == (True, [2, 2], expected)

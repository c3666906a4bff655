import pytest

from collector.incidents.engine.investigator import Investigator
from collector.kube.resources import EVENTS, PODS
from collector.kubeclient.streams import Stream
from collector.observations import Cursor, Gap, Listed
from collector.pipeline import standby as standby_module
from collector.pipeline.pipeline import Pipeline
from collector.pipeline.standby import StandbyState
from collector.query.filters import Filter
from collector.redaction.redactor import Redactor
from collector.store.reader import Reader
from collector.store.writer import Writer
from tests.support.objects import at, event, killed, node, pod, seen

HOUR = 3600


def cursor(version, when=0):
    return Cursor(str(version), at(when), at(-HOUR))


def stored_at(pods, events=10, when=0):
    return {"pods": cursor(pods, when), "events": cursor(events, when)}


def investigator():
    return Investigator("test", Redactor(), live=True)


@pytest.fixture
def standby():
    state = StandbyState(investigator(), [Stream(EVENTS), Stream(PODS)], stored_at(10))
    for name in ("events", "pods"):
        state.observe(Listed(at(0), name, fresh=False))
    return state


def deliver(handler, item, version, when, change="MODIFIED"):
    handler.observe(seen(item, when, change))
    handler.advance("events" if item["kind"] == "Event" else "pods", cursor(version, when))


def kill_and_delete(handler, name, version, when):
    failed = pod(name, containerStatuses=killed(int(when)))
    deliver(handler, failed, version - 1, when)
    deliver(handler, failed, version, when + 0.5, "DELETED")


async def take_over(standby, store, when):
    writer, revisions = Writer(store), []
    checkpoint = await writer.checkpoint("test", since=at(when - 900))
    assert standby.why_not_warm(checkpoint.cursors) is None
    standby.hand_over(checkpoint.cursors, at(when))
    standby.pipeline.store_in(writer, [revisions.append])
    standby.pipeline.resume(checkpoint, at(when))
    await standby.pipeline.flush()
    return revisions


async def test_a_takeover_stores_what_the_leader_did_not_and_revises_nothing_that_it_did(store, standby):
    leader = Pipeline(investigator(), Writer(store))
    leader.observe(Listed(at(0), "pods", fresh=False))
    kill_and_delete(leader, "stored", 12, 1.2)
    await leader.flush()
    kill_and_delete(standby, "stored", 12, 1.1)
    standby.mark(at(2))
    kill_and_delete(standby, "in-flight", 14, 3)
    standby.forget(at(600))
    assert [(bundle.pod.name, bundle.revision) for bundle in await take_over(standby, store, 601)] == [("in-flight", 1)]


async def test_a_kill_after_the_standby_forgot_the_first_adds_to_the_stored_incident(store, standby):
    leader = Pipeline(investigator(), Writer(store))
    for handler in (leader, standby):
        deliver(handler, pod(containerStatuses=killed(1)), 11, 1)
    await leader.flush()
    standby.mark(at(2))
    standby.forget(at(903))
    standby.pipeline.investigator.held.release()
    assert not standby.pipeline.investigator.backlog
    deliver(standby, pod(containerStatuses=killed(904, run=1, started=890)), 12, 904)
    await take_over(standby, store, 905)
    assert sum([bundle.occurrences async for bundle in Reader(store).bundles(Filter())]) == 2


async def test_a_late_event_finds_the_pod_whose_deletion_the_leader_had_passed(store, standby):
    leader = Pipeline(investigator(), Writer(store))
    for handler in (leader, standby):
        kill_and_delete(handler, "api", 12, 1)
    leader.advance("events", cursor(10))
    await leader.flush()
    standby.mark(at(2))
    deliver(standby, event("Evicted", "The node was low on resource: memory. ", 1), 13, 3)
    await take_over(standby, store, 4)
    bundles = [bundle async for bundle in Reader(store).bundles(Filter())]
    assert [bundle.evidence.pod["metadata"]["name"] for bundle in bundles if bundle.eviction] == ["api"]


def test_a_hole_in_the_pod_watch_matters_until_the_leader_has_passed_it_and_is_no_gap(standby):
    standby.observe(Listed(at(5), "pods"))
    standby.observe(Gap(source="pods", start=at(0), end=at(5), reason="The watch could not resume."))
    standby.advance("pods", cursor(20, 5))
    assert "did not see everything" in standby.why_not_warm(stored_at(19))
    assert standby.why_not_warm(stored_at(20)) is None
    assert not standby.pipeline.investigator.state.gaps


def test_another_kind_with_a_hole_resumes_from_the_stored_cursor(standby):
    standby.observe(Listed(at(5), "events"))
    standby.advance("events", cursor(20, 5))
    deliver(standby, pod(), 21, 6)
    assert standby.why_not_warm(stored_at(10)) is None
    assert standby.hand_over(stored_at(10), at(7)).cursors == {"pods": cursor(21, 6)}


@pytest.mark.parametrize(("seconds", "limit"), [(903, 100), (3, 0)], ids=["by age", "by number"])
def test_memory_is_bounded_and_what_was_forgotten_must_have_been_stored(standby, monkeypatch, seconds, limit):
    monkeypatch.setattr(standby_module, "MAX_GONE_UNFLUSHED", limit)
    kill_and_delete(standby, "api", 12, 1)
    standby.mark(at(2))
    standby.forget(at(seconds))
    assert not standby.pipeline.investigator.state.pods
    assert (bool(standby.why_not_warm(stored_at(11))), standby.why_not_warm(stored_at(12))) == (True, None)


def test_a_standby_is_not_warm_far_behind_the_leader_or_after_versions_went_back(standby):
    assert standby.why_not_warm(stored_at(50, when=5)) is None
    assert "far behind" in standby.why_not_warm(stored_at(50, when=120))
    standby.advance("pods", cursor(3))
    assert "gone back" in standby.why_not_warm(stored_at(10))


def test_the_new_leaders_sources_learn_the_nodes_and_the_pods_that_may_have_a_log(standby):
    for item in (node(), node(name="gone"), pod("healthy"), pod("killed", containerStatuses=killed())):
        standby.observe(seen(item, 1))
    standby.observe(seen(node(name="gone"), 2, "DELETED"))
    kill_and_delete(standby, "deleted", 12, 2)
    changes = standby.hand_over(stored_at(10), at(3)).for_sources
    assert [change.object.metadata.name for change in changes] == ["node-1", "killed"]

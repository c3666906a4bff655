"""A new leader lacks the pods that were deleted before it led. What was stored about them must stand."""

from collector.incidents.evidence.record import FailureRecord
from collector.kube.resources import PODS
from collector.kubeclient.streams import Stream
from collector.observations import Listed, Tick
from collector.pipeline.standby import StandbyState
from collector.store.db.packing import pack, unpack
from collector.store.writer import Writer
from tests.pipeline.test_standby import cursor, investigator, take_over
from tests.pipeline.test_unloading import Run
from tests.support import crowds
from tests.support import replicas as r
from tests.support.objects import at, event, seen
from tests.support.replicas import Watched

WEB, DB = r.deployment(), crowds.owned_by("db", "StatefulSet")


async def revisions_around_a_takeover(store, observations, when):
    leader = await Run(Writer(store)).add(*observations, Tick(at(when)))
    standby = StandbyState(investigator(), [Stream(PODS)], {"pods": cursor(1)})
    standby.observe(Listed(at(-1000), "pods", fresh=False))
    for version, observation in enumerate(observations, 2):
        standby.observe(observation)
        for handler in (leader.pipeline, standby):
            handler.advance("pods", cursor(version))
        standby.mark(observation.at)
    await leader.pipeline.flush()
    return leader.revisions, await take_over(standby, store, when)


def listed(*objects):
    return *(seen(item, -1000, "ADDED") for item in objects), Listed(at(-1000), "pods", fresh=False)


async def test_a_takeover_keeps_the_replicas_that_deleted_pods_were(store):
    observations = *listed(r.replica_set(2), r.ready("a", WEB), r.ready("b", WEB)), *r.preempted("a", WEB)
    before, after = await revisions_around_a_takeover(store, observations, 100)
    assert (before[-1].impact.points, after) == ([(at(-60), 2, 2), (at(0), 1, 2)], [])


async def test_a_takeover_keeps_the_time_at_which_a_list_first_lacked_a_replica(store):
    observations = *listed(r.replica_set(2), r.ready("a", WEB), r.ready("b", WEB)), *r.preempted("a", WEB)
    lists = Listed(at(20), "pods"), Listed(at(100), "pods")
    before, after = await revisions_around_a_takeover(store, (*observations, *lists), 100)
    assert (before + after)[-1].impact.none_ready_since == at(20)


async def test_a_takeover_keeps_an_eviction_that_only_an_event_without_a_uid_showed(store):
    marked = seen(event("TaintManagerEviction", "Marking for deletion Pod shop/a", name="a", uid=""))
    observations = *listed(r.ready("a", WEB)), marked, seen(r.ready("a", WEB), 1, "DELETED")
    before, after = await revisions_around_a_takeover(store, observations, 2000)
    last = (before + after)[-1]
    assert (last.cause, last.withdrawn, len(last.evidence.events)) == ("taint_eviction", False, 1)


def records_of(run):
    return [unpack(pack(entry.record), FailureRecord) for entry in run.investigator._cache.entries.values()]


def test_a_restart_keeps_a_deleted_pods_events_that_have_no_uid():
    unhealthy = event("Unhealthy", "Liveness probe failed", -5, name="a", uid="")
    first = Watched(r.ready("a", WEB)).add(seen(unhealthy, -5), *r.preempted("a", WEB))
    second = Watched(unhealthy, listed_at=100, stored=records_of(first)).until(200)
    assert [event["reason"] for event in (first.revisions + second.revisions)[-1].evidence.events] == ["Unhealthy"]


def test_a_later_pod_does_not_take_the_place_of_a_replacement_that_is_gone():
    first, third = Watched(r.ready("db-0", DB, uid="first")), r.starting("db-0", DB, 52, uid="third")
    first.add(*r.preempted("db-0", DB, uid="first"), seen(r.starting("db-0", DB, 2, uid="second"), 2))
    first.add(*r.preempted("db-0", DB, 50, uid="second", created=2), seen(third, 52))
    second = Watched(third, listed_at=100, stored=records_of(first)).until(200)
    latest = {bundle.pod.uid: bundle.recovery for bundle in first.revisions + second.revisions}
    assert {uid: recovery.replacement.uid for uid, recovery in latest.items()} == {"first": "second", "second": "third"}


def test_a_replacement_that_is_listed_after_the_first_reconcile_is_still_followed():
    first = Watched(r.ready("db-0", DB, uid="first")).add(*r.preempted("db-0", DB, uid="first"))
    first.add(seen(r.starting("db-0", DB, 200, uid="second"), 200))
    second = Watched(listed_at=300, stored=records_of(first))
    second.add(seen(r.ready("db-0", DB, 310, uid="second", created=200), 310))
    assert second.only.recovery.ready_at == at(310)

"""Ready replicas against desired, the work that a job lost, and when an incident resolves."""

import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collector.incidents.evidence.record import FailureRecord
from collector.incidents.model.impact import Impact, LostWork
from collector.observations import Gap, Listed, Tick
from collector.reports import impacts
from collector.state.replicas.tracker import ReplicaTracker
from collector.store.db.packing import pack, unpack
from tests.support import replicas as r
from tests.support.crowds import evicted_pod, owned_by
from tests.support.objects import Investigation, at, condition, deleting, event, killed, pending, pod, seen
from tests.support.replicas import Watched

WEB, JOB, DB = r.deployment(), owned_by("train", "Job"), owned_by("db", "StatefulSet")
GANG = owned_by("train", "PyTorchJob", labels={"training.kubeflow.org/job-name": "train"})
NEVER = {"spec": {"restartPolicy": "Never"}}


def ending(bundle):
    return bundle.resolved_at, bundle.impact.outcome


def counts(bundle):
    return [(int((when - at(0)).total_seconds()), ready, desired) for when, ready, desired in bundle.impact.points]


@pytest.mark.parametrize("owner", [WEB, JOB, DB, GANG, owned_by("logs", "DaemonSet"), {}], ids=str)
def test_a_preempted_pod_resolves_when_another_is_ready_in_its_place(owner):
    run = Watched(r.ready("a", owner)).add(*r.preempted("a", owner)).until(20)
    assert (ending(run.only), run.only.impact.none_ready_since) == ((None, None), at(0))
    run.add(seen(r.starting("a", owner, 30, uid="new"), 30)).until(900)
    assert run.only.resolved_at is None
    run.add(seen(r.ready("a", owner, 1000, uid="new", created=30), 1000))
    assert (ending(run.only), run.only.impact.seconds_with_none_ready) == ((at(1000), "back"), 1000)
    assert counts(run.only) == [(-60, 1, 1), (0, 0, 1), (1000, 1, 1)]
    assert [bool(bundle.resolved_at) for bundle in run.revisions].count(True) == 1


@pytest.mark.parametrize("owner", [JOB, GANG, {}], ids=str)
def test_a_pod_that_nothing_replaces_is_closed_after_half_an_hour_and_says_so(owner):
    run = Watched(r.ready("a", owner, **NEVER)).add(*r.preempted("a", owner, **NEVER)).until(1800)
    assert run.only.resolved_at is None
    assert ending(run.until(1801).only) == (at(1801), "not_replaced")
    assert impacts.describe(run.only.impact) == (
        "At the worst, 0 of 1 replica was ready. None was ready for 30m1s. The workload did not come back: "
        "nothing had replaced the pod after 30m1s. Up to 33m20s of work was lost."
    )


@pytest.mark.parametrize("owner", [WEB, JOB], ids=str)
def test_a_new_workload_is_not_shown_as_down_before_its_first_pod(owner):
    run = Watched().add(seen(r.ready("a", owner, -20, created=-30), -20), *r.preempted("a", owner, created=-30))
    assert counts(run.until(20).only)[0] == (-30, 0, 1)


def test_a_job_that_is_deleted_or_completes_ends_its_incident():
    job = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"namespace": "shop", "name": "train", "uid": "uid-train"},
    }
    done = pod(
        "b",
        metadata=JOB,
        created=5,
        phase="Succeeded",
        containerStatuses=killed(40, reason="Completed", code=0, restarted=False),
        **NEVER,
    )
    for last, outcome in ((seen(job, 40, "DELETED"), "deleted"), (seen(done, 40), "completed")):
        run = Watched(r.ready("a", JOB)).add(*r.preempted("a", JOB), last)
        assert ending(run.only) == (at(40), outcome)


@pytest.mark.parametrize(
    ("change", "outcome"),
    [
        (seen(r.replica_set(1, revision=2), 500), "scaled_down"),
        (seen(r.replica_set(2, revision=2), 500, "DELETED"), "deleted"),
        (Listed(at(500), "replicasets"), "deleted"),
    ],
)
def test_a_deployment_says_how_many_it_wants_even_if_it_cannot_create_them(change, outcome):
    old = r.replica_set(9, revision=1, template="5c6f7b8d9c")
    run = Watched(r.replica_set(2, revision=2), old, r.ready("a", WEB), r.ready("b", WEB)).add(*r.preempted("a", WEB))
    run.add(seen(old, 100, "DELETED")).until(499)
    assert (run.only.resolved_at, run.only.impact.desired, run.only.impact.desired_source) == (None, 2, "deployment")
    assert ending(run.add(change).only) == (at(500), outcome)


def test_a_new_replica_set_brings_a_deployment_back_and_its_surge_is_not_desired():
    fixed = r.deployment("5c6f7b8d9c")
    run = Watched(r.replica_set(1), r.ready("a", WEB)).add(*r.preempted("a", WEB), seen(r.starting("b", WEB, 1), 1))
    run.add(seen(r.replica_set(1, 2, "5c6f7b8d9c"), 50), seen(r.ready("c", fixed, 60), 60))
    assert ending(run.only) == (at(60), "back")


def test_a_stateful_set_is_scaled_down_only_once_its_pod_is_gone_and_none_is_refused():
    stopping, gone = r.preempted("db-1", DB)
    stuck = Watched(r.ready("db-0", DB), r.ready("db-1", DB)).add(stopping).until(4000)
    assert stuck.only.resolved_at is None
    scaled = Watched(r.ready("db-0", DB), r.ready("db-1", DB)).add(stopping, gone)
    assert (scaled.until(120).only.resolved_at, ending(scaled.until(121).only)) == (None, (at(1), "scaled_down"))
    refusal = event("FailedCreate", 'pods "db-1" is forbidden: exceeded quota: q', 2, name="db", kind="StatefulSet")
    refused = Watched(r.ready("db-0", DB), r.ready("db-1", DB)).add(stopping, gone, seen(refusal, 2)).until(900)
    assert {(bundle.resolved_at, bundle.impact.unknown) for bundle in refused.current_bundles} == {
        (None, None),
        (None, "desired_not_known"),
    }


def test_a_gang_is_back_when_all_its_pods_are_and_loses_the_work_of_all():
    run = Watched(*(r.ready(name, GANG, -600, **NEVER) for name in "abc")).add(
        *r.preempted("a", GANG, created=-605, **NEVER)
    )
    for name in "bc":
        run.add(seen(r.ready(name, GANG | deleting(2), -600, **NEVER), 3, "DELETED"))
    for name, second in zip("xyz", (20, 30, 40), strict=True):
        assert run.only.resolved_at is None
        run.add(seen(r.ready(name, GANG, second, **NEVER), second))
    impact = run.only.impact
    assert (ending(run.only), impact.fewest_ready, impact.desired) == ((at(40), "back"), 0, 3)
    assert (impact.seconds_with_none_ready, impact.lost_work) == (18, LostWork(seconds=600, pods=3, pod_seconds=1800))


def test_kills_add_up_their_outages_and_resolve_only_if_the_container_runs_again():
    run = Watched(r.ready("a", WEB))
    for number, second in enumerate((0, 1500)):
        run.until(second).add(seen(r.oom_killed("a", WEB, second, number), second + 1))
        run.add(seen(r.restarted("a", WEB, second, second + 40, number), second + 40))
    assert (run.only.resolved_at, run.only.impact.seconds_with_none_ready) == (None, 80)
    assert ending(run.until(3300).only) == (at(3300), "back")
    run.add(seen(r.oom_killed("a", WEB, 3400, 2), 3401)).until(9000)
    assert (run.only.resolved_at, run.only.impact.none_ready_since) == (None, at(3400))
    run.add(seen(r.restarted("a", WEB, 3400, 9000, 2), 9000))
    assert (ending(run.only), run.only.impact.seconds_with_none_ready) == ((at(9000), "back"), 80 + 5600)


def test_a_workload_that_is_down_again_when_the_kills_are_over_keeps_the_incident_open():
    run = Watched(r.ready("a", WEB)).add(seen(r.restarted("a", WEB, 0, 5), 5)).until(1700)
    assert run.only.impact.periods_with_none_ready == [(at(0), at(5))]
    unready = pod("a", metadata=WEB, conditions=[condition("Ready", "False", 1700)], containerStatuses=killed(0))
    assert run.add(seen(unready, 1700)).until(2000).only.resolved_at is None
    assert ending(run.add(seen(r.restarted("a", WEB, 0, 2100), 2100)).only) == (at(2100), "back")


def test_an_outage_that_began_while_nothing_followed_the_workload_is_marked_as_partly_unwatched():
    run = Watched(r.ready("a", WEB), r.ready("b", WEB)).add(seen(r.restarted("a", WEB, 0, 5), 5)).until(300)
    run.add(seen(pod("b", metadata=WEB, conditions=[condition("Ready", "False", 300)]), 300)).until(1800)
    assert (run.only.resolved_at, run.only.impact.unwatched) == (None, [(at(5), at(840))])


def test_deleting_a_killed_bare_pod_ends_its_incident_at_once():
    down = r.oom_killed("a", {}, 0, **NEVER)
    run = Watched(r.ready("a", {})).add(seen(down, 1), seen(down, 50, "DELETED"))
    assert (ending(run.only), run.only.impact.lost_work.seconds) == ((at(50), "deleted"), 100)


def test_a_large_workload_need_not_regain_the_replicas_that_it_lacked_before():
    for size, resolved_at in ((20, at(9)), (3, None)):
        run = Watched(*(r.ready(f"p{number}", WEB) for number in range(size - 1)), r.starting("stuck", WEB, -2000))
        run.add(*r.preempted("p0", WEB), seen(r.ready("new", WEB, 9, created=1), 9))
        assert run.only.resolved_at == resolved_at


def test_a_wait_has_an_impact_and_ends_with_the_binding():
    waiting = pending("0/1 nodes are available: 1 Insufficient cpu.", name="b", metadata=WEB, created=0)
    bound = pod("b", metadata=WEB, created=0, conditions=[condition("PodScheduled", "True", 70)])
    run = Watched(r.ready("a", WEB)).add(seen(waiting), seen(bound, 70))
    assert (run.only.resolved_at, impacts.describe(run.only.impact)) == (
        at(70),
        "At the worst, 1 of 2 replicas was ready. The wait ended after 1m10s.",
    )


def test_what_was_not_watched_is_said_and_never_counted_as_healthy():
    assert Investigation(*r.preempted("a", WEB)).only.impact == Impact(unknown="not_watched")
    assert Watched(evicted_pod("a", -9000, -8000)).only.impact == Impact(unknown="not_watched")
    assert Watched().add(event("Preempted", "Preempted by pod x on node n")).only.impact.unknown == "pod_not_seen"
    run = Watched(r.oom_killed("a", WEB, -1100))
    run.add(Gap(source="pods", start=at(-900), end=at(-880), reason="The watch could not resume."))
    assert run.only.impact.unwatched == [(at(-1100), at(-1000)), (at(-900), at(-880))]
    assert impacts.describe(run.only.impact).endswith("did not watch 2m of this time, so the impact may be larger.")


def test_a_pod_that_a_later_list_lacks_is_no_longer_ready():
    run = Watched(r.replica_set(2), r.ready("a", WEB), r.ready("b", WEB)).add(*r.preempted("a", WEB))
    assert run.add(Listed(at(100), "pods")).only.impact.none_ready_since == at(100)


def test_a_second_list_does_not_move_the_time_at_which_a_pod_went_missing():
    run = Watched(r.replica_set(2), r.ready("a", WEB), r.ready("b", WEB)).add(*r.preempted("a", WEB))
    run.add(Listed(at(100), "pods")).until(400).add(Listed(at(400), "pods")).until(1200)
    assert run.only.impact.none_ready_since == at(100)


def test_a_restart_neither_resolves_a_job_with_no_pods_nor_loses_its_figures():
    first = Watched(r.ready("a", JOB)).add(*r.preempted("a", JOB))
    stored = unpack(pack(first.investigator._cache.entries["uid-a"].record), FailureRecord)
    second = Watched(listed_at=100, stored=[stored]).until(200)
    assert not any(bundle.resolved_at for bundle in second.revisions)
    second.add(seen(r.ready("b", JOB, 300), 300))
    assert (ending(second.only), counts(second.only)) == ((at(300), "back"), [(-60, 1, 1), (0, 0, 1), (300, 1, 1)])
    assert second.only.impact.periods_with_none_ready == [(at(0), at(300))]


@given(st.lists(st.tuples(st.sampled_from("bc"), st.sampled_from([1, 2, 40, 700, 2000])), max_size=70))
@settings(max_examples=8, deadline=None)
def test_the_time_with_none_ready_is_exact_however_long_the_workload_flaps(flips):
    run = Watched(r.replica_set(3), *(r.ready(name, WEB) for name in "abc")).add(*r.preempted("a", WEB))
    now, up, none = 1, {"b", "c"}, 0
    for name, wait in flips:
        now, none, up = now + wait, none + wait * (not up), up ^ {name}
        flipped = pod(name, metadata=WEB, created=-2005, conditions=[condition("Ready", str(name in up), now)])
        run.until(now).add(seen(flipped, now))
    run.add(seen(r.replica_set(3), now + 1, "DELETED"))
    impact = run.only.impact
    assert (impact.seconds_with_none_ready, impact.until) == (none + (not up), at(now + 1))
    assert (len(impact.points) <= 51, impact.points == sorted(impact.points)) == (True, True)


def test_the_order_of_a_recording_does_not_change_the_impact():
    story = [
        *(seen(item, r.LISTED_AT, "ADDED") for item in (r.replica_set(2), r.ready("a", WEB), r.ready("b", WEB))),
        *(Listed(at(r.LISTED_AT), "pods"), seen(r.oom_killed("b", WEB, 5), 6), seen(r.restarted("b", WEB, 5, 50), 50)),
        *(*r.preempted("a", WEB), seen(r.starting("c", WEB, 1), 1), seen(r.ready("c", WEB, 80, created=1), 80)),
    ]
    for seed in range(10):
        for bundle in Investigation(*random.Random(seed).sample(story, len(story))).current_bundles:
            assert counts(bundle)[1:] == [(0, 1, 2), (5, 0, 2), (50, 1, 2), (80, 2, 2)]


def test_replicas_that_fail_at_once_are_not_revised_at_each_change_of_the_count():
    names = [f"p{number}" for number in range(40)]
    run = Watched(r.replica_set(len(names)), *(r.ready(name, WEB) for name in names))
    for name in names:
        run.investigator.observe(seen(r.oom_killed(name, WEB, 0), 1))
    for second, name in enumerate(names, 2):
        run.add(seen(r.restarted(name, WEB, 0, second), second))
    assert {bundle.impact.until for bundle in run.current_bundles} == {at(41)}
    assert max(Counter(bundle.id for bundle in run.revisions).values()) <= 4


def test_a_healthy_pod_costs_no_work_and_no_memory_and_a_recovered_workload_is_forgotten(monkeypatch):
    run = Watched(r.ready("a", WEB), r.ready("b", WEB)).add(*r.preempted("a", WEB), seen(r.ready("c", WEB, 9), 9))
    tracker = run.until(2000).investigator.state.replicas
    assert (tracker._groups, tracker._controllers, tracker.readiness._transitions) == ({}, {}, {})
    calls = []
    monkeypatch.setattr(ReplicaTracker, "add_pod", lambda *given: calls.append(given))
    run.add(seen(r.ready("b", WEB), 2001), Tick(at(2002)))
    assert calls == []

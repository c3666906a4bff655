"""Jobs that Kueue holds or preempts."""

import msgspec
import pytest

from collector.incidents.engine.investigator import Investigator
from collector.incidents.evidence.record import FailureRecord
from collector.kube.availability import Unavailable
from collector.observations import Listed, Tick
from collector.pipeline.replay import analyze
from collector.privacy.namespace_filter import filter_incident
from collector.redaction.redactor import Redactor
from collector.state.job_links import jobs_of
from collector.state.queues import FRONT
from lab import queues as q
from tests.privacy.support import anonymized, as_json, only
from tests.support import gangs, objects
from tests.support.objects import Investigation, at
from tests.support.queues import holder, kueue_queues, owner, seen, stored, workload

WORKLOADS = "workloads.kueue.x-k8s.io"
TRAIN = workload("train")
WAITING = q.pending(TRAIN, q.short_by(4), at=at(0))
HOLDERS = [holder("pretrain", 8, "hushhush"), holder("sweep", 4)]
POD_SET = "couldn't assign flavors to pod set main: "
TOO_SMALL = f"insufficient quota for {q.GPU} in flavor t4, request > maximum capacity (8 > 2)"


def live(*evidence):
    investigation = Investigation()
    investigation.investigator = Investigator("test", Redactor(), live=True)
    return investigation.add(*evidence)


def of_job(investigation, name="train", cause="queued"):
    (bundle,) = [one for one in investigation.current_bundles if (one.workload.name, one.cause) == (name, cause)]
    return bundle


def scene():
    ahead = q.pending(workload("distill", 6, created=5, priority=100), q.short_by(2), at=at(5))
    return [*kueue_queues(), *(seen(item, -600) for item in HOLDERS), seen(WAITING), seen(ahead, 5)]


def test_a_waiting_workload_names_its_queue_its_shortage_the_holders_and_the_jobs_ahead_in_any_order():
    steps = scene()
    bundles = [of_job(Investigation(*order)) for order in (steps, steps[::-1], steps[3:] + steps[:3])]
    assert len({msgspec.json.encode(msgspec.structs.replace(bundle, revision=0)) for bundle in bundles}) == 1
    bundle, queue = bundles[0], bundles[0].scheduling.queue
    (short,) = queue.shortages
    assert (bundle.pod, str(bundle.workload), bundle.certainty) == (None, "Job/train", "reported")
    assert (queue.name, queue.cluster_queue, queue.reason, queue.ahead) == ("training", "gpu", "quota", 1)
    assert (short.resource, short.flavor, short.requested, short.missing) == (q.GPU, "a100", 8, 4)
    assert (short.quota, short.used, [held.amount for held in short.holders]) == (16, 12, [8, 4])
    assert "Job/pretrain in hushhush (8)" in bundle.summary
    assert "The jobs ahead take free quota first" in bundle.next_steps[0]


def test_another_namespaces_holder_is_hidden_from_a_reader_of_one_namespace_and_by_the_anonymizer():
    bundle = of_job(Investigation(*scene()))
    shown = filter_incident(bundle, only("shop"))
    assert [held.amount for held in shown.scheduling.queue.shortages[0].holders] == [8, 4]
    assert "Job/sweep in shop" in shown.summary
    assert not {word for word in ("hushhush", "pretrain") if word in as_json([shown, anonymized([bundle])])}


def test_a_job_of_another_queue_that_borrows_the_quota_is_a_holder():
    lender = seen(q.cluster_queue("other", 2, cohortName="all"))
    borrower = seen(holder("greedy", 14, "lab", "other"))
    bundle = Investigation(*kueue_queues(cohortName="all"), lender, borrower, seen(WAITING)).only
    assert [(str(held), held.borrows) for held in bundle.scheduling.queue.shortages[0].holders] == [
        ("Job/greedy in lab", True)
    ]


def with_checks():
    reserved = q.admitted(TRAIN, "gpu", at=at(0))
    reserved["status"]["conditions"].pop()
    reserved["status"]["admissionChecks"] = [{"name": "provision", "state": "Pending", "message": "token=abcd1234efgh"}]
    return reserved


@pytest.mark.parametrize(
    ("item", "reason", "step"),
    [
        (POD_SET + TOO_SMALL, "never_fits", f"raise the nominalQuota of ClusterQueue gpu by 6 {q.GPU}"),
        (
            f"{POD_SET}insufficient quota for cpu in flavor a100, previously considered podsets requests (1) + "
            "current podset request (8) > maximum capacity (8500m)",
            "never_fits",
            "by 500m cpu",
        ),
        (f"{POD_SET}resource memory unavailable in ClusterQueue", "never_fits", "Waiting will not help"),
        (f"{q.short_by(4)}, {TOO_SMALL}", "quota", f"by 4 {q.GPU} of flavor a100"),
        (f"{q.short_by(4)}; {POD_SET}{TOO_SMALL}", "never_fits", "of flavor t4"),
        (f"{q.short_by(4)}. Pending the preemption of 1 workload(s)", "preempting", "preempted jobs"),
        (f"{POD_SET}flavor a100 doesn't match node affinity", "no_flavor", "node selector"),
        (f'{POD_SET}topology "racks" allows to fit only 6 out of 8 pod(s)', "topology", "topology level"),
        ("ClusterQueue gpu is inactive", "inactive_queue", "kubectl describe clusterqueue gpu"),
        ("LocalQueue training doesn't exist", "missing_queue", "kueue.x-k8s.io/queue-name"),
        ("A message of a later Kueue", "unknown", "check that Kueue is running"),
        (with_checks(), "admission_check", "admission check"),
        (WAITING | {"spec": TRAIN["spec"] | {"active": False}}, "deactivated", "spec.active"),
    ],
)
def test_the_first_step_fits_the_reason(item, reason, step):
    item = q.pending(TRAIN, item, at=at(0)) if isinstance(item, str) else item
    bundle = Investigation(*kueue_queues(), seen(item)).only
    assert (bundle.scheduling.queue.reason, step in bundle.next_steps[0]) == (reason, True)
    assert "abcd1234efgh" not in as_json([bundle])


def test_a_workload_that_kueue_has_not_tried_is_inferred_to_wait_behind_the_others():
    bundle = of_job(Investigation(*kueue_queues(), seen(WAITING), seen(workload("later", created=9), 9)), "later")
    assert (bundle.scheduling.queue.reason, bundle.certainty) == ("behind", "inferred")


def test_a_job_that_is_admitted_within_moments_is_no_incident():
    investigation = live(seen(WAITING), Tick(at(3)), seen(q.admitted(TRAIN, "gpu", at=at(4)), 4), Tick(at(60)))
    assert investigation.revisions == []
    assert [bundle.first_seen for bundle in live(seen(WAITING), Tick(at(9)), Tick(at(10))).revisions] == [at(0)]


@pytest.mark.parametrize(
    "end",
    [
        seen(q.admitted(TRAIN, "gpu", at=at(300)), 301),
        seen(TRAIN | {"status": {"conditions": [q.condition("Finished", True, "Failed", at=at(300))]}}, 301),
        seen(WAITING, 300, "DELETED"),
        Listed(at(300), WORKLOADS),
    ],
    ids=["admitted", "finished", "deleted", "missing from a list"],
)
def test_a_wait_resolves(end):
    bundle = live(seen(WAITING), Tick(at(20)), end).only
    assert (bundle.resolved_at, bundle.scheduling.queue.waited_seconds) == (at(300), 300)


async def test_a_wait_that_has_ended_keeps_who_was_in_the_way_live_and_from_a_recording():
    steps = [*kueue_queues(), *(seen(item, -600) for item in HOLDERS), seen(WAITING), Tick(at(20))]
    steps += seen(HOLDERS[0], 299, "DELETED"), seen(q.admitted(TRAIN, "gpu", at=at(300)), 300)
    (recorded,) = await analyze(steps, cluster="test", redactor=Redactor())
    assert msgspec.structs.replace(live(*steps).only, revision=1) == recorded
    assert "Job/pretrain in hushhush (8)" in recorded.summary


def restarted(before, *evidence):
    records = [entry.record for entry in before.investigator._cache.entries.values()]
    after = live()
    after.investigator.resume(msgspec.msgpack.decode(msgspec.msgpack.encode(records), type=list[FailureRecord]))
    for step in evidence:
        after.investigator.observe(step)
    return after.add(Tick(at(500))).revisions


def test_a_restart_revises_nothing_and_finds_a_job_that_went_meanwhile():
    before = live(*scene(), Tick(at(30)))
    assert restarted(before, *scene()) == []
    assert {bundle.resolved_at for bundle in restarted(before, Listed(at(400), WORKLOADS))} == {at(400)}
    forbidden = restarted(before, Unavailable(at(400), WORKLOADS, "forbidden"))
    assert {(bundle.resolved_at, bundle.gaps[0].source) for bundle in forbidden} == {(None, WORKLOADS)}


def test_a_preemption_names_the_preemptor_and_causes_the_next_wait():
    urgent = seen(q.admitted(workload("urgent", namespace="hushhush", created=99, priority=9), "gpu", at=at(101)), 101)
    steps = [seen(q.admitted(TRAIN, "gpu", at=at(1)), 1), seen(q.preempted(TRAIN, "uid-job-urgent", at(100)), 100)]
    for order in ([urgent, *steps], [*steps[::-1], urgent]):
        investigation = Investigation(*kueue_queues(), *order)
        preempted, queued = of_job(investigation, cause="preempted"), of_job(investigation)
        assert str(preempted.scheduling.queue.preemptor) == "Job/urgent in hushhush"
        assert (preempted.scheduling.preemptor.uid, preempted.resolved_at) == ("uid-job-urgent", None)
        assert (queued.first_seen, queued.caused_by) == (at(100), preempted.id)
        back = of_job(investigation.add(seen(q.admitted(TRAIN, "gpu", at=at(400)), 400)), cause="preempted")
        assert (back.resolved_at, back.impact.outcome, back.impact.seconds_with_none_ready) == (
            at(400),
            "admitted",
            300,
        )
        assert back.impact.lost_work.seconds == 99
    shown = filter_incident(preempted, only("shop"))
    assert "urgent" not in as_json([shown]).replace("uid-job-urgent", "")  # A real UID is hidden by its form.


def test_a_preempted_plain_pod_has_one_incident():
    item = stored(q.kueue_workload("shop/pod-api", "training", 1, ownerReferences=owner("Pod", "api")))
    item["metadata"]["ownerReferences"][0]["uid"] = "uid-api"
    stopped = objects.event("Stopped", "Preempted to accommodate a workload (UID: 1)", 100, by="kueue")
    steps = [objects.pod(), stopped, seen(q.preempted(item, "1", at(100)), 100, "DELETED")]
    for order in (steps, steps[::-1]):
        bundle = Investigation(*order).only
        assert (bundle.cause, bundle.pod.name, bundle.scheduling.queue.system) == ("preempted", "api", "kueue")


def test_a_second_wait_reopens_the_incident():
    admitted, again = q.admitted(TRAIN, "gpu", at=at(60)), q.preempted(TRAIN, "other", at(900))
    bundle = of_job(live(seen(WAITING), Tick(at(20)), seen(admitted, 60), seen(again, 900), Tick(at(920))))
    assert (bundle.occurrences, bundle.first_seen, bundle.last_seen, bundle.resolved_at) == (2, at(0), at(900), None)


def test_when_a_long_queue_moves_only_its_front_is_revised():
    jobs = [workload(f"j{number}", created=number) for number in range(60)]
    investigation = live(*kueue_queues(), *(seen(q.pending(job, q.short_by(4), at=at(60)), 60) for job in jobs))
    investigation.add(Tick(at(100))).revisions.clear()
    investigation.add(seen(q.admitted(jobs[0], "gpu", at=at(101)), 101))
    investigation.add(*(seen(q.pending(job, q.short_by(8), at=at(60)), 102) for job in jobs[1:]))
    assert len({bundle.id for bundle in investigation.revisions}) == 1 + FRONT
    assert of_job(investigation, "j59").scheduling.queue.ahead == 59
    assert of_job(investigation.add(Tick(at(500))), "j59").scheduling.queue.ahead == 58


@pytest.mark.parametrize(
    ("message", "reason", "step"),
    [
        (f"{q.short_by(1)}; {q.short_by(5).replace('main', 'worker')}", "quota", f"by 5 {q.GPU} of flavor a100:"),
        (
            q.short_by(2).replace(q.GPU, "cpu") + q.short_by(4).replace(POD_SET, ", "),
            "quota",
            f"by 4 {q.GPU} and 2 cpu of flavor a100:",
        ),
        (f"{POD_SET}borrowing limit for {q.GPU} in flavor a100 exceeded", "quota", "Wait for a holder"),
        (f"{POD_SET}resource ephemeral-storage unavailable in ClusterQueue", "never_fits", "coveredResources"),
        (f"{POD_SET}a new cause in flavor a100", "unknown", "Read the conditions"),
        ("ClusterQueue gpu not found", "missing_queue", "Create the missing queue"),
        ("Workload namespace doesn't match ClusterQueue selector", "namespace", "namespaceSelector"),
        ("resources didn't satisfy LimitRange constraints: spec.podSets[0]", "invalid_requests", "LimitRange"),
        ("waiting for all admitted workloads to be in PodsReady condition", "pods_ready", "not ready"),
    ],
)
def test_the_first_step_removes_all_that_kueue_says_is_in_the_way(message, reason, step):
    bundle = Investigation(*kueue_queues(), seen(q.pending(TRAIN, message, at=at(0)))).only
    assert bundle.scheduling.queue.reason == reason
    assert step in bundle.next_steps[0]


@pytest.mark.parametrize(
    ("kind", "of"),
    [
        ("JobSet", gangs.of_job_set()),
        ("TrainJob", gangs.of_job_set()),
        ("RayJob", gangs.owned("RayCluster", "train-raycluster-x7k2p", {"ray.io/cluster": "train-raycluster-x7k2p"})),
    ],
)
def test_a_pod_belongs_to_the_workload_of_whatever_made_its_owner(kind, of):
    item = q.admitted(q.kueue_workload("shop/any", "training", 1, ownerReferences=owner(kind, "train")), "gpu")
    pods = objects.pod("own", metadata=of), objects.pod("other", metadata=gangs.of_pytorch())
    state = Investigation(seen(item), *pods).investigator.state
    assert [len(jobs_of(state.pods[uid], state)) for uid in ("uid-own", "uid-other")] == [1, 0]

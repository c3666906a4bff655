import asyncio
import json
import threading

from sqlalchemy import func, select

from collector.incidents.engine.investigator import Investigator
from collector.incidents.enrich import sheets
from collector.observations import Tick
from collector.pipeline.pipeline import Pipeline
from collector.pipeline.replay import MemoryStore, replay
from collector.query.filters import Filter
from collector.redaction.redactor import Redactor
from collector.store.db import tables
from collector.store.db.schema import open_for_writing
from collector.store.reader import Reader
from collector.store.writer import Writer
from tests.support.objects import Investigation, at, condition, deleting, event, seen
from tests.support.placing import node, pod

NO_CPU = "0/1 nodes are available: 1 Insufficient cpu."
FULL = (seen(node("a"), -100), seen(pod("holder", "a", cpu=3), -100))


def rejected(name="p", when=0, message=NO_CPU, **requests):
    status = {"conditions": [condition("PodScheduled", "False", 0, "Unschedulable", message)]}
    return seen(pod(name, labels={"app": "p"}, status=status, **(requests or {"cpu": 2})), when)


def blockers_by_node(rows):
    return {row.name: [blocker.resource or blocker.filter for blocker in row.blockers] for row in rows}


def in_both_orders(*evidence):
    forward, backward = (Investigation(*order).only for order in (evidence, evidence[::-1]))
    assert forward.scheduling == backward.scheduling
    return forward


def test_the_sheet_is_of_the_time_of_the_rejection_and_says_what_changed_since():
    later = (seen(pod("holder", "a", cpu=3), 20, "DELETED"), seen(node("b"), 21), seen(pod("p", "a", cpu=2), 22))
    scheduling = in_both_orders(*FULL, rejected(), *later).scheduling
    assert (blockers_by_node(scheduling.nodes), scheduling.sheet.at, scheduling.sheet.agreement.result) == (
        {"a": ["cpu"]},
        at(0),
        "agrees",
    )
    assert (scheduling.changes_at_binding, scheduling.first_sheet) == (["ai/holder left a"], None)


def test_the_first_and_the_latest_sheet_are_kept_through_a_cordon_that_comes_and_goes():
    cordoned = "0/1 nodes are available: 1 node(s) were unschedulable."
    evidence = (
        seen(node("a", spec={"unschedulable": True}), -50),
        rejected(message=cordoned),
        seen(node("a"), 10),
        rejected(when=11),
    )
    scheduling = in_both_orders(*FULL, *evidence).scheduling
    assert (blockers_by_node(scheduling.first_nodes), blockers_by_node(scheduling.nodes)) == (
        {"a": ["NodeUnschedulable", "cpu"]},
        {"a": ["cpu"]},
    )


def test_a_message_that_returns_has_a_new_sheet_that_is_kept_after_the_pod_is_deleted():
    tainted = seen(node("a", spec={"taints": [{"key": "x", "effect": "NoSchedule"}]}), 10)
    other = rejected(when=11, message="0/1 nodes are available: 1 node(s) had untolerated taint(s).")
    deleted = json.loads(rejected().line)["object"]
    deleted["metadata"] |= deleting(40, grace=0)
    evidence = (rejected(), tainted, other, seen(node("a"), 20), rejected(when=21), seen(deleted, 40, "DELETED"))
    sheet = in_both_orders(*FULL, *evidence).scheduling.sheet
    assert (sheet.at, sheet.agreement.result) == (at(21), "agrees")


def test_a_preemptor_is_advised_to_wait_for_its_victim():
    victim = pod("holder", "a", cpu=3)
    victim["metadata"] |= deleting(-1)
    nominee = json.loads(rejected(spec={"priority": 9}, cpu=2).line)["object"]
    nominee["status"]["nominatedNodeName"] = "a"
    bundle = Investigation(*FULL, seen(victim, -1), nominee).only
    assert (
        "waits for ai/holder to terminate" in bundle.summary,
        bundle.scheduling.remedies,
        len(bundle.next_steps),
    ) == (
        True,
        [],
        1,
    )


def pod_event(reason, message, by):
    item = event(reason, message, 5, name="p", uid="p", by=by)
    item["involvedObject"]["namespace"] = "ai"
    return seen(item, 5)


def test_a_pool_that_is_scaling_up_from_zero_is_no_broken_plugin():
    pending = rejected(message="0/1 nodes are available: 1 Insufficient nvidia.com/gpu.", gpu=1)
    coming = pod_event("TriggeredScaleUp", "pod triggered scale-up: [{gpu 0->1 (max: 4)}]", "cluster-autoscaler")
    bundle = Investigation(seen(node("a", gpu=0), -9), pending, coming).only
    assert "cannot be scheduled: cluster-autoscaler is adding a node" in bundle.summary
    assert (len(bundle.next_steps), "plugin" in " ".join(bundle.next_steps + bundle.reasoning)) == (1, False)
    refusal = pod_event(
        "NotTriggerScaleUp", "pod didn't trigger scale-up: 1 max node group size reached", "cluster-autoscaler"
    )
    assert "max node group size" in Investigation(*FULL, pending, refusal).only.next_steps[0]


def test_victim_and_preemptor_name_each_other_with_their_priorities():
    preempted = event(
        "Preempted", "Preempted by pod p on node a", 1, name="holder", uid="holder", by="default-scheduler"
    )
    urgent = rejected(spec={"priority": 1000}, cpu=2)
    for order in ([*FULL, urgent, seen(preempted, 1)], [seen(preempted, 1), urgent, *FULL]):
        by_cause = {bundle.cause: bundle.scheduling for bundle in Investigation(*order).current_bundles}
        victim = by_cause["preempted"]
        assert (victim.priority, victim.preemptor.name, victim.preemptor_priority) == (0, "p", 1000)
        assert [(entry.name, entry.priority) for entry in by_cause["unschedulable"].victims] == [("holder", 0)]


async def test_replicas_share_one_sheet_which_a_restart_keeps(database, monkeypatch):
    calls, assess = [], sheets.assess
    monkeypatch.setattr(sheets, "assess", lambda *arguments, **more: calls.append(1) or assess(*arguments, **more))
    nodes = [seen(node(f"n{number}", cpu=1), -100) for number in range(100)]
    replicas = [rejected(f"p{number}", number) for number in range(60)]
    async with open_for_writing(database) as store:
        await replay(nodes + replicas, Writer(store), cluster="test", redactor=Redactor())
        await replay([nodes[0], *replicas], Writer(store), cluster="test", redactor=Redactor())
        bundles = [bundle async for bundle in Reader(store).bundles(Filter())]
        async with store.transaction() as connection:
            assert (len(calls), await connection.scalar(select(func.count()).select_from(tables.sheets))) == (1, 1)
    assert [(len(bundle.scheduling.nodes), bundle.revision) for bundle in bundles] == [(100, 1)] * 60


async def test_the_watches_continue_while_a_sheet_is_built(monkeypatch):
    started, observed, assess = threading.Event(), threading.Event(), sheets.assess

    def slow(*arguments, **more):
        started.set()
        assert observed.wait(10)
        return assess(*arguments, **more)

    monkeypatch.setattr(sheets, "assess", slow)
    store = MemoryStore()
    pipeline = Pipeline(Investigator("test", Redactor()), store)
    for observation in (*FULL, rejected()):
        pipeline.observe(observation)
    flushing = asyncio.create_task(pipeline.flush())
    await asyncio.to_thread(started.wait, 10)
    pipeline.observe(seen(pod("holder", "a", cpu=3), 5, "DELETED"))
    observed.set()
    await flushing
    assert blockers_by_node(store.current_bundles()[0].scheduling.nodes) == {"a": ["cpu"]}


def test_what_changed_stays_after_the_pod_that_left_is_forgotten():
    full = (seen(node("a"), -100), *(seen(pod(name, "a", cpu=1.5), -100) for name in ("early", "late")))
    early, late = (seen(pod(name, "a", cpu=1.5), when, "DELETED") for name, when in (("early", 20), ("late", 500)))
    run = Investigation(*full, rejected(cpu=3), early, late, seen(pod("p", "a", cpu=3), 501), Tick(at(1000)))
    run.investigator.forget()
    assert run.add(seen(pod("p", "a", cpu=3), 1001)).only.scheduling.changes_at_binding == [
        "ai/early and ai/late left a"
    ]

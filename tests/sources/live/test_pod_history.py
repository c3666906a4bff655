"""The search's claim, on random histories: when no version is left to read, every failure has been seen."""

import random
from itertools import combinations

import orjson
import pytest

from collector.kube.resources import PODS
from collector.observations import Change
from collector.sources.live.pod_history import PodHistory
from tests.support.objects import Investigation, at, condition, deleting, killed, pending, pod, seen

START = 1000


def change(uid, version, restarts=0, phase="Running", created=0):
    meta = {"namespace": "web", "name": uid, "uid": uid, "resourceVersion": str(version)}
    status = {"phase": phase, "containerStatuses": [{"name": "main", "restartCount": restarts}]}
    item = {"metadata": meta | {"creationTimestamp": at(created)}, "spec": {"nodeName": "n"}, "status": status}
    return Change.from_item(PODS, orjson.dumps(item), at(0))


def failures_in(changes):
    """A restart count stands for the kill that `lastState` shows."""
    states = [(found.object.metadata.uid, found.object.status) for found in changes]
    return {(uid, status.containers[0].restart_count, status.phase) for uid, status in states} - {
        (uid, 0, "Running") for uid, _ in states
    }


def random_history(rng, writes=120):
    pods = {f"old-{number}": change(f"old-{number}", number + 1) for number in range(8)}
    lists = {START: list(pods.values())}
    for version in range(START + 1, START + writes):
        uid = rng.choice([*pods][-rng.choice((1, 3, 20)) :] or [None])
        step = rng.choice(("other", "other", "create", "update", "restart", "fail", "delete")) if uid else "create"
        if step == "create":
            pods[f"new-{version}"] = change(f"new-{version}", version)
        elif step == "delete":
            del pods[uid]
        elif step != "other" and (status := pods[uid].object.status).phase == "Running":
            restarts = status.containers[0].restart_count + (step == "restart")
            pods[uid] = change(uid, version, restarts, "Failed" if step == "fail" else "Running")
        lists[version] = list(pods.values())
    return lists


def searched(lists, after_each=lambda history: None):
    history, read = PodHistory(START), []
    for item in lists[max(lists)]:
        history.add_current(item)
    history.end_at(max(lists))
    while version := history.next_version() if read else START:
        after_each(history)
        states = [history.add_item(version, item) for item in lists[version]]
        history.add_list(version, {state.uid: state for state in states if state})
        read.append(version)
    return history, read


@pytest.mark.parametrize("seed", range(30))
def test_a_finished_search_has_seen_every_kill_and_every_failed_pod(seed):
    def kills_and_ends(changes):
        found = failures_in(changes)
        return {(uid, restarts) for uid, restarts, _ in found if restarts}, {row for row in found if "Failed" in row}

    lists = random_history(random.Random(seed))
    history, read = searched(lists)
    seen = [*history.take_changes(at(0), at(60)), *lists[max(lists)]]
    assert kills_and_ends(seen) == kills_and_ends([item for items in lists.values() for item in items])
    assert len(read) == len(set(read)) < len(lists) - 1


@pytest.mark.parametrize("seed", range(15))
def test_changes_taken_during_the_search_are_complete_so_far_and_the_same_as_at_its_end(seed):
    lists, taken = random_history(random.Random(seed)), []

    def take(history):
        taken.extend(history.take_changes(at(0), at(60), only_searched=True))
        written = [item for version, items in lists.items() if version <= history.searched for item in items]
        known = failures_in([*taken, *lists[START], *lists[max(lists)]])
        assert {row[0] for row in failures_in(written) if "Failed" in row} <= {row[0] for row in known}

    history, _ = searched(lists, take)
    assert taken
    assert [*taken, *history.take_changes(at(0), at(60))] == list(searched(lists)[0].take_changes(at(0), at(60)))


def test_writes_that_the_two_ends_explain_need_no_further_list():
    lists = {START: [change("a", 1), change("b", 2), change("c", 3)], START + 2: [change("a", START + 2, 1)]}
    assert searched(lists | {START + 2: [*lists[START + 2], change("c", 3)]})[1] == [START]


def test_changes_are_in_order_dated_within_the_outage_and_end_with_the_deletion():
    first, killed = change("brief", START + 1, created=20), change("brief", START + 2, 1, created=20)
    late = change("late", START + 3, created=500)
    lists = {START: [], START + 1: [first], START + 2: [killed], START + 3: [killed, late], START + 4: [late]}
    history = PodHistory(START)
    history.end_at(START + 5)
    for version, items in lists.items():
        for item in items:
            history.add_item(version, item)
    changes = list(history.take_changes(at(10), at(60)))
    found = [(item.object.metadata.name, item.type, item.at) for item in changes]
    assert found == [
        ("brief", "MODIFIED", at(20)),
        ("brief", "MODIFIED", at(20)),
        ("late", "MODIFIED", at(60)),
        ("brief", "DELETED", at(60)),
        ("late", "DELETED", at(60)),
    ]
    assert [orjson.loads(item.line)["type"] for item in changes] == [row[1] for row in found]


REJECTED, KILLED = pending("0/1 nodes are available: 1 Insufficient cpu."), pod(containerStatuses=killed(5))
(_CRASH,) = killed(9, reason="Error", code=1, run=1)
BACKING_OFF = pod(
    containerStatuses=[_CRASH | {"restartCount": 1, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]
)


def stopping(reason):
    return pod(metadata=deleting(0), conditions=[condition("DisruptionTarget", "True", 0, reason)])


# The pod before the outage, and then its writes. None is no pod.
HISTORIES = {
    "comes, is killed and goes": ("memory_limit", None, pod(), KILLED, None),
    "is killed and goes": ("memory_limit", pod(), KILLED, None),
    "is killed, and its next run crashes": ("memory_limit", pod(), KILLED, BACKING_OFF),
    "is rejected and bound": ("unschedulable", pod(node=None), REJECTED, pod()),
    "comes, is rejected and bound": ("unschedulable", None, pod(node=None), REJECTED, pod()),
    "has its reason replaced": (
        "preempted",
        pod(),
        stopping("PreemptionByScheduler"),
        stopping("TerminationByKubelet"),
    ),
}


def lists_of(writes, length=7):
    """`writes` has the pod that was written at each version. Other kinds take the versions between."""
    lists, items = {}, []
    for version in range(START, START + length + 1):
        if version in writes:
            item, written = writes[version], {"resourceVersion": str(version)}
            items = [seen(item | {"metadata": item["metadata"] | written})] if item else []
        lists[version] = items
    return lists


@pytest.mark.parametrize("name", HISTORIES)
def test_wherever_its_writes_fall_the_failure_is_found_if_a_pod(name):
    cause, before, *writes = HISTORIES[name]
    for versions in combinations(range(START + 1, START + 8), len(writes)):
        history, _ = searched(lists_of({START: before} | dict(zip(versions, writes, strict=True))))
        found = list(history.take_changes(at(0), at(60)))
        assert writes[-2]["status"] in [item.manifest()["status"] for item in found], versions
    assert Investigation(*found).causes == [cause]

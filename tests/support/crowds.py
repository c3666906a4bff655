"""Any number of failures that have one thing in common, such as their node or their workload."""

import hashlib
import json
from itertools import groupby

from collector.observations import Cursor, Sampled, Tick
from tests.support.objects import (
    MI,
    at,
    condition,
    deleting,
    event,
    killed,
    node,
    node_event,
    pending,
    pod,
    seen,
    stamp,
    summary,
)

WATCHING = {name: Cursor("1", at(0), at(-100)) for name in ("pods", "events")}
LOW_ON_MEMORY = "The node was low on resource: memory. Threshold quantity: 100Mi, available: 90Mi. "


def name_of(number, prefix="web"):
    """Like a generated name, it says nothing of the pod's age."""
    return f"{prefix}-{hashlib.sha256(str(number).encode()).hexdigest()[:10]}"


def owned_by(name="web", kind="ReplicaSet", **more):
    return {"ownerReferences": [{"kind": kind, "name": name, "uid": f"uid-{name}", "controller": True}], **more}


def evicted_pod(name, created, when):
    target = condition("DisruptionTarget", "True", when, "TerminationByKubelet", LOW_ON_MEMORY)
    status = {"phase": "Failed", "reason": "Evicted", "message": LOW_ON_MEMORY, "conditions": [target]}
    ended = killed(when, reason="Error", code=143, restarted=False, started=created)
    return pod(name, created=created, metadata=owned_by(), containerStatuses=ended, **status)


def evicted_dump(count):
    """What the pod garbage collector leaves of a loop with one eviction a second, in the order of the names."""
    pods = sorted((name_of(number), number) for number in range(count))
    yield seen(node(condition("MemoryPressure", "True", -5)), count, "ADDED")
    yield from (seen(evicted_pod(name, number - 1, number), count, "ADDED") for name, number in pods)


def eviction_loop(count, *, sampled=False, per_second=5):
    """A controller keeps putting pods on a node that evicts them. The event is a second older than the status."""
    yield seen(node(condition("MemoryPressure", "True", -5)), -5, "ADDED")
    for second, numbers in groupby(range(count), lambda number: number // per_second):
        names = [name_of(number) for number in numbers]
        for name in names:
            yield seen(pod(name, created=second, metadata=owned_by()), second, "ADDED")
        if sampled and second % 10 == 0:
            yield sample(second, names)
        for name in names:
            yield seen(event("Evicted", LOW_ON_MEMORY, second + 1, name=name), second + 1)
            yield seen(evicted_pod(name, second, second + 2), second + 1)


def eviction_loop_with_node_news(count, *, per_second=5):
    """Every ten seconds, the node's event repeats and a label of the node changes."""
    for now, together in groupby(eviction_loop(count, per_second=per_second), lambda observation: observation.at):
        if (second := int((now - at(0)).total_seconds())) % 10 == 0:
            yield from node_news(second)
        yield from together


def node_news(second):
    host = node(condition("MemoryPressure", "True", -5))
    host["metadata"]["labels"] = {"changed": str(second)}
    repeat = node_event("EvictionThresholdMet", "Attempting to reclaim memory", second, first=0, count=second + 1)
    return seen(host, second), seen(repeat, second)


def drained_replicas(count, kind="ReplicaSet"):
    """Each replica is on its own node, and is evicted and replaced at the same moment as the others."""
    target = condition("DisruptionTarget", "True", 0, "EvictionByEvictionAPI", "Eviction API: evicting")
    for number in range(count):
        name, owner, host = name_of(number), owned_by(kind=kind), f"node-{number}"
        yield seen(pod(name, node=host, metadata=owner | deleting(0), conditions=[target]), 1)
        new_name, ready = name if kind == "StatefulSet" else f"{name}-new", [condition("Ready", "True", 2)]
        yield seen(pod(new_name, uid=f"new-{number}", node=host, created=1, metadata=owner, conditions=ready), 2)


def killed_replicas(count):
    for number in range(count):
        yield seen(pod(name_of(number), node=f"node-{number}", metadata=owned_by(), containerStatuses=killed()), 1)


def pending_replicas(count):
    yield seen(node(allocatable={"memory": "10Mi", "pods": "110"}), -10, "ADDED")
    for number in range(count):
        message = "0/1 nodes are available: 1 Insufficient memory."
        yield seen(pending(message, name=name_of(number), metadata=owned_by()), 1)


def kill_loop(count):
    for run in range(count):
        yield seen(pod(metadata=owned_by(), containerStatuses=killed(run * 120, run=run)), run * 120 + 1)


def killed_workloads(count):
    for number in range(count):
        yield seen(pod(name_of(number), metadata=owned_by(f"app{number}"), containerStatuses=killed()), 1)


def killed_namespaces(count):
    for number in range(count):
        owner, second = owned_by(f"app{number}", namespace=f"team-{number}"), number // 5
        yield seen(pod(name_of(number), metadata=owner, containerStatuses=killed(second)), second + 1)


async def feed(pipeline, observations, *, unload=False):
    """As the daemon does: flushes after each second of the cluster's time, and frees memory once a minute."""
    cleaned_at = None
    for now, together in groupby(observations, lambda observation: observation.at):
        for observation in (*together, Tick(now)):
            pipeline.observe(observation)
        await pipeline.flush(unload=unload)
        if cleaned_at is None or (now - cleaned_at).total_seconds() >= 60:
            await pipeline.store_usage()
            pipeline.forget()
            cleaned_at = now
    while pipeline.investigator.backlog:
        await pipeline.flush(unload=unload)


def sample(second, names):
    memory = {"time": stamp(second), "workingSetBytes": 150 * MI}
    pods = [{"podRef": {"namespace": "shop", "name": name, "uid": f"uid-{name}"}, "memory": memory} for name in names]
    reply = summary(second, available=90 * MI) | {"pods": pods}
    return Sampled.from_reply("node-1", json.dumps(reply).encode(), at(second))

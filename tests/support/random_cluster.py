"""What the watches deliver of a small cluster in which anything fails, with pauses from a second to half an hour."""

import random
from collections import Counter
from dataclasses import dataclass

from collector.kube.audit import CORDON, EVICT, UNCORDON, AuditRequest
from collector.observations import Audited, Gap, Listed, LogTail, Tick
from tests.support import crowds, replicas
from tests.support.objects import at, condition, deleting, event, killed, node, node_event, pending, pod, seen

_OWNERS = {
    "web": replicas.deployment(),
    "db": crowds.owned_by("db", "StatefulSet"),
    "train": crowds.owned_by("train", "Job"),
}
_NO_ROOM = "0/1 nodes are available: 1 Insufficient memory."


@dataclass
class _Pod:
    workload: str
    name: str
    uid: str
    created: int
    ready_since: int | None = None
    is_bound: bool = True
    runs: int = 0
    killed_at: int = 0


class RandomCluster:
    def __init__(self, seed):
        self._random, self._now, self._pods, self._names = random.Random(seed), 0, [], []
        self._pressure, self._ready = ("False", -5000), ("True", -5000)
        self._is_cordoned, self._labels, self._repeats = False, {}, Counter()

    def observations(self, steps):
        yield self._node()
        yield seen(replicas.replica_set(2), 0, "ADDED")
        for workload in ("web", "web", "db", "train"):
            yield self._seen(self._create(workload, created=-2000, ready_since=-1990))
        yield from (Listed(at(0), kind) for kind in ("nodes", "replicasets", "pods"))
        actions = [getattr(self, name) for name in dir(self) if name.startswith("_do_")]
        for _ in range(steps):
            yield from self._wait(self._random.choice((1, 1, 2, 5, 20, 70, 70, 200, 1000, 1900)))
            yield from self._random.choice(actions)(self._random.choice(self._pods))
        yield from self._wait(4000)

    def _wait(self, seconds):
        yield from (Tick(at(second)) for second in range(self._now + 61, self._now + seconds, 61))
        self._now += seconds
        yield Tick(at(self._now))

    def _create(self, workload, **state):
        uid = f"uid-{len(self._names)}"
        self._names.append(name := "db-0" if workload == "db" else f"{workload}-{len(self._names)}")
        self._pods.append(_Pod(workload, name, uid, **state))
        return self._pods[-1]

    def _seen(self, one, change="MODIFIED", *, metadata=None, conditions=(), **status):
        known = {"name": one.name, "uid": one.uid, "created": one.created}
        known["metadata"] = _OWNERS[one.workload] | (metadata or {})
        if not one.is_bound:
            return seen(pending(_NO_ROOM, one.created, **known), self._now, change)
        ready = condition("Ready", "True", one.ready_since) if one.ready_since else condition("Ready", "False")
        if one.runs:
            status.setdefault("containerStatuses", killed(one.killed_at, run=one.runs - 1))
        return seen(pod(**known, conditions=[ready, *conditions], **status), self._now, change)

    def _node(self):
        host = node(
            condition("MemoryPressure", *self._pressure),
            condition("Ready", *self._ready),
            allocatable={"memory": "400Mi", "pods": "110"},
        )
        host["metadata"]["labels"], host["spec"] = self._labels, {"unschedulable": self._is_cordoned}
        return seen(host, self._now)

    def _event(self, one, reason, message, **more):
        return seen(event(reason, message, self._now, name=one.name, **{"uid": one.uid} | more), self._now)

    def _audited(self, action, namespace, name, when):
        return Audited(at(self._now), AuditRequest(at(when), at(when), action, namespace, name, "alice"))

    def _remove(self, one, reason, message, **status):
        if one.is_bound:
            state = {"conditions": [condition("DisruptionTarget", "True", self._now, reason, message)], **status}
            state["metadata"] = None if status else deleting(self._now)
            yield self._seen(one, **state)
            yield from self._wait(self._random.choice((1, 1, 90)))
        yield self._seen(one, "DELETED", **state) if one.is_bound else self._seen(one, "DELETED")
        self._pods.remove(one)
        yield self._seen(self._create(one.workload, created=self._now, is_bound=self._random.random() < 0.6), "ADDED")

    def _do_kill(self, one):
        if one.is_bound:
            one.runs, one.killed_at = one.runs + 1, self._now
            one.ready_since = self._random.choice((None, self._now))
            yield self._seen(one)

    def _do_recover(self, _):
        for one in self._pods:
            one.is_bound, one.ready_since = True, one.ready_since or self._now
            yield self._seen(one)

    def _do_evict(self, one):
        message = crowds.LOW_ON_MEMORY
        if one.is_bound:
            yield self._event(one, "Evicted", message)
        yield from self._remove(one, "TerminationByKubelet", message, phase="Failed")

    def _do_preempt(self, one):
        preemptor = self._random.choice(self._pods)
        if one.is_bound:
            yield self._event(one, "Preempted", f"Preempted by pod {preemptor.uid} on node node-1")
        yield from self._remove(one, "PreemptionByScheduler", "default-scheduler: preempting")

    def _do_drain(self, one):
        when = self._now
        yield from self._remove(one, "EvictionByEvictionAPI", "Eviction API: evicting")
        yield from self._wait(self._random.choice((1, 130)))
        yield self._audited(EVICT, "shop", one.name, when)

    def _do_lose(self, one):
        yield from self._remove(one, "DeletionByTaintManager", "Taint manager: deleting due to NoExecute taint")

    def _do_evict_by_name(self, one):
        yield self._event(one, "TaintManagerEviction", f"Marking for deletion Pod shop/{one.name}", uid="")

    def _do_events(self, one):
        yield self._event(one, "Pulled", "Container image is present", type="Normal")
        yield self._event(one, "Unhealthy", "Liveness probe failed", type="Warning")

    def _do_log(self, one):
        yield LogTail(at(self._now), one.uid, "main", "last line\n", f"containerd://{one.runs - 1}")

    def _do_pressure(self, _):
        self._pressure = "False" if self._pressure[0] == "True" else "True", self._now
        yield self._node()

    def _do_readiness(self, _):
        self._ready = "Unknown" if self._ready[0] == "True" else "True", self._now
        yield self._node()

    def _do_cordon(self, _):
        self._is_cordoned = not self._is_cordoned
        yield self._audited(CORDON if self._is_cordoned else UNCORDON, "", "node-1", self._now)
        yield self._node()

    def _do_label_node(self, _):
        self._labels = {"changed": str(self._now)}
        yield self._node()

    def _do_node_event(self, _):
        reason = self._random.choice(("SystemOOM", "EvictionThresholdMet", "Rebooted"))
        late = self._random.choice((0, 0, 100, 300))
        yield seen(node_event(reason, "System OOM encountered", self._now - late), self._now)

    def _do_sample(self, _):
        yield crowds.sample(self._now, [one.uid.removeprefix("uid-") for one in self._pods])

    def _do_change_team(self, _):
        metadata = {"name": "shop", "labels": {"team": f"team-{self._now}"}}
        yield seen({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}, self._now)

    def _do_scale(self, _):
        yield seen(replicas.replica_set(self._random.randint(1, 3)), self._now)

    def _do_gap(self, _):
        source, host = self._random.choice((("events", None), ("summary", "node-1")))
        yield Gap(source=source, node=host, start=at(self._now - 100), end=at(self._now), reason="Not seen.")

    def _do_list_without(self, one):
        self._pods.remove(one)
        self._create(one.workload, created=self._now, ready_since=self._now)
        yield from (self._seen(other, "ADDED") for other in self._pods)
        yield Listed(at(self._now), "pods")

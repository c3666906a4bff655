"""A made-up node whose pods follow given curves. It kills a container at its limit, and evicts at a threshold."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from collector.kube.resources import BY_KIND
from collector.observations import Change, KubeletConfigured, Observation, Sampled

Usage = Callable[[float], float]  # Mi, or a number of inodes, at a second.
Object = dict[str, Any]
MI = 2**20
START = datetime(2026, 3, 1, 12, tzinfo=UTC)
NODE = "node-1"
_RESOURCES = {"memory.available": "memory", "nodefs.available": "ephemeral-storage", "nodefs.inodesFree": "inodes"}


def steady(amount: float) -> Usage:
    return lambda _: amount


def stamp(second: float) -> str:
    return f"{START + timedelta(seconds=second):%Y-%m-%dT%H:%M:%SZ}"


def change(item: Object, second: float, kind: str = "MODIFIED") -> Change:
    line = json.dumps({"type": kind, "object": item}).encode()
    return Change.from_line(BY_KIND[item["kind"]], line, START + timedelta(seconds=second))


@dataclass
class CurvePod:
    ref: str
    memory: Usage = field(default=steady(10))  # By the age of the container's run.
    cache: Usage = field(default=steady(0))  # Active page cache, as far as the limit leaves room.
    scratch: Usage = field(default=steady(0))
    logs: Usage = field(default=steady(0))
    inodes: Usage = field(default=steady(0))
    request: int = 0
    limit: int | None = None
    scratch_limit: int | None = None
    priority: int = 0
    since: int = 0
    restarts: int = 0
    is_gone: bool = False
    node: str = NODE

    @property
    def metadata(self) -> Object:
        namespace, name = self.ref.split("/")
        return {"namespace": namespace, "name": name, "uid": f"uid-{name}", "labels": {"app": name}}

    def manifest(self, **status: Any) -> Object:
        limits = {"memory": f"{self.limit}Mi"} if self.limit else {}
        container = {"name": "main", "resources": {"requests": {"memory": f"{self.request}Mi"}, "limits": limits}}
        volume = {"name": "scratch", "emptyDir": {"sizeLimit": f"{self.scratch_limit}Mi"} if self.scratch_limit else {}}
        spec = {"nodeName": self.node, "priority": self.priority, "containers": [container], "volumes": [volume]}
        metadata = self.metadata | {"creationTimestamp": stamp(0)}
        return {"kind": "Pod", "metadata": metadata, "spec": spec, "status": {"phase": "Running", **status}}

    def working_set(self, second: int) -> int:
        age = second - self.since
        return int(min(self.memory(age) + self.cache(age), self.limit or float("inf")) * MI)

    def stats(self, second: int) -> Object:
        time, used = {"time": stamp(second)}, self.working_set(second)
        memory = {**time, "workingSetBytes": used, "rssBytes": int(self.memory(second - self.since) * MI)}
        room = {"availableBytes": self.limit * MI - used} if self.limit else {}
        scratch, logs = int(self.scratch(second) * MI), int(self.logs(second) * MI)
        files = {"rootfs": {"usedBytes": 0}, "logs": {"usedBytes": logs}}
        return {
            "podRef": self.metadata,
            "memory": memory,
            "containers": [{"name": "main", "startTime": stamp(self.since), "memory": memory | room, **files}],
            "volume": [{"name": "scratch", "usedBytes": scratch}],
            "ephemeral-storage": {**time, "usedBytes": scratch + logs, "inodesUsed": int(self.inodes(second))},
        }

    def killed(self, second: int) -> Change:
        ended = {"reason": "OOMKilled", "exitCode": 137, "startedAt": stamp(self.since), "finishedAt": stamp(second)}
        self.since, self.restarts = second, self.restarts + 1
        status = {"name": "main", "restartCount": self.restarts, "state": {"running": {"startedAt": stamp(second)}}}
        last = {"terminated": ended | {"containerID": f"containerd://{self.restarts}"}}
        return change(self.manifest(containerStatuses=[status | {"lastState": last}]), second)

    def evicted(self, resource: str, second: int) -> Change:
        self.is_gone, message = True, f"The node was low on resource: {resource}. "
        condition = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
        conditions = [condition | {"message": message, "lastTransitionTime": stamp(second)}]
        return change(self.manifest(phase="Failed", reason="Evicted", message=message, conditions=conditions), second)

    def deleted(self, second: int) -> Change:
        self.is_gone = True
        return change(self.manifest(), second, "DELETED")


@dataclass
class CurveNode:
    """The disk has 10,000Mi and 10,000 inodes. The pods are listed in the order in which they are evicted."""

    pods: list[CurvePod]
    memory: int = 100_000
    daemons: Usage = field(default=steady(0))
    host_files: Usage = field(default=steady(0))
    images: Usage = field(default=steady(0))
    soft_memory: tuple[int, int] | None = None  # The threshold in Mi, and its grace period in seconds.
    interval: int = 10
    _below_soft_since: int | None = None

    @property
    def name(self) -> str:
        return self.pods[0].node

    def observations(self, until: int, since: int = 0) -> Iterator[Observation]:
        """The hard thresholds are 100Mi of memory, and 10% of the disk and of its inodes."""
        if not since:
            yield change({"kind": "Node", "metadata": {"name": self.name}}, 0)
            config = json.dumps({"kubeletconfig": self._config()}).encode()
            yield KubeletConfigured.from_reply(self.name, config, START)
            yield from (change(pod.manifest(), 0) for pod in self.pods)
        for second in range(since, until, self.interval):
            running = [pod for pod in self.pods if not pod.is_gone and pod.since <= second]
            for pod in running:
                if pod.limit and pod.memory(second - pod.since) >= pod.limit:
                    yield pod.killed(second)
            reply = json.dumps(self._summary(running, second)).encode()
            yield (sampled := Sampled.from_reply(self.name, reply, START + timedelta(seconds=second)))
            if running and (signal := self._crossed(sampled, second)):
                yield running[0].evicted(_RESOURCES[signal], second)

    def _config(self) -> Object:
        hard = {"evictionHard": {"memory.available": "100Mi", "nodefs.available": "10%", "nodefs.inodesFree": "10%"}}
        if self.soft_memory is None:
            return hard
        soft, grace = ({"memory.available": text} for text in (f"{self.soft_memory[0]}Mi", f"{self.soft_memory[1]}s"))
        return hard | {"evictionSoft": soft, "evictionSoftGracePeriod": grace}

    def _crossed(self, sampled: Sampled, second: int) -> str | None:
        available = {name: value for name, (_, value) in sampled.sample.available.items()}
        if self.soft_memory and available["memory.available"] < self.soft_memory[0] * MI:
            self._below_soft_since = self._below_soft_since or second
            if second - self._below_soft_since >= self.soft_memory[1]:
                return "memory.available"
        else:
            self._below_soft_since = None
        thresholds = zip(_RESOURCES, (100 * MI, 1000 * MI, 1000), strict=True)
        return next((signal for signal, threshold in thresholds if available[signal] < threshold), None)

    def _summary(self, running: list[CurvePod], second: int) -> Object:
        pods, time, images = [pod.stats(second) for pod in running], {"time": stamp(second)}, self.images(second)
        used = sum(pod["memory"]["workingSetBytes"] for pod in pods) + int(self.daemons(second) * MI)
        on_disk = sum(pod["ephemeral-storage"]["usedBytes"] for pod in pods) + (self.host_files(second) + images) * MI
        disk = {**time, "capacityBytes": 10_000 * MI, "availableBytes": int(10_000 * MI - on_disk), "inodes": 10_000}
        disk["inodesFree"] = 10_000 - sum(pod["ephemeral-storage"]["inodesUsed"] for pod in pods)
        memory = {**time, "workingSetBytes": used, "availableBytes": max(0, self.memory * MI - used)}
        runtime = {"imageFs": disk | {"usedBytes": int(images * MI)}}
        return {"node": {"memory": memory, "fs": disk, "runtime": runtime}, "pods": pods}

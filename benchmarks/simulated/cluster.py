"""The objects of the simulated cluster and their changes. Each workload has ten replicas, on ten nodes."""

import random
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from benchmarks.simulated import json_templates
from lab.churn import PODS_PER_NODE

TemplateValues = dict[str, Any]

_REPLICAS, _NAMESPACES = 10, 200
_HEARTBEAT_SECONDS, _EVENT_SECONDS, _HISTORY_SECONDS = 300, 3600, 120
_LIMIT = 512 * 2**20


@dataclass(frozen=True)
class Load:
    changes: float  # Pods changed per second.
    replaced: float = 0  # The share of changed pods that are replaced by a new pod. The rest get a new status.
    killed: float = 0  # The share whose container is OOM-killed.


class WatchEvent(NamedTuple):
    version: int
    at: float
    type: str
    template: str
    values: TemplateValues

    def content(self) -> str:
        return self.template % {"version": self.version, "now": _timestamp(self.at), **self.values}

    def line(self) -> str:
        return f'{{"type":"{self.type}","object":{self.content()}}}\n'


class SimulatedCluster:
    def __init__(self, endpoints: list[tuple[str, int]], load: Load, clock: Callable[[], float] = time.time) -> None:
        """The initial state, events included, is the state after one hour of `load`."""
        self._clock = clock
        self.version, self._began, self._random = 1, self._clock(), random.Random(0)
        self._endpoints, self._pod_count, self._change_count, self._heartbeats = endpoints, 0, 0, 0
        count, self._created = len(endpoints) * PODS_PER_NODE, _timestamp(self._began - 86400)
        self.pods = [self._pod(slot, self._created) for slot in range(count)]
        self._order = self._random.sample(range(count), count)
        self.logs: dict[str, deque[WatchEvent]] = {name: deque() for name in ("pods", "events", "nodes")}
        self._events: deque[WatchEvent] = deque()
        replacements = int(load.changes * load.replaced * _EVENT_SECONDS)
        for number in range(replacements):
            self._replace(self._next_slot(), self._began - _EVENT_SECONDS * (1 - number / replacements))
        for log in self.logs.values():
            log.clear()
        self._listed_events = list(self._events)

    def page(self, resource: str, start: int, limit: int) -> list[str]:
        """One page of the current state. Pages are consistent only if the cluster does not change between them."""
        # An object that is newer than the watch's last line would look like a stalled watch.
        version = log[-1].version if (log := self.logs.get(resource)) else 1
        common, span = {"version": version, "now": _timestamp(self._clock())}, slice(start, start + limit)
        match resource:
            case "pods":
                return [json_templates.RUNNING % (pod | common) for pod in self.pods[span]]
            case "nodes":
                return [
                    json_templates.NODE % (self._node(number) | common) for number in range(len(self._endpoints))[span]
                ]
            case "replicasets":
                firsts = self.pods[::_REPLICAS][span]
                return [
                    json_templates.REPLICA_SET % (pod | common | {"name": pod["app"], "uid": pod["owner"]})
                    for pod in firsts
                ]
            case "events":
                self._listed_events = self._listed_events if start else list(self._events)
                events = self._listed_events[span]
                return [event.content() for event in events]
        return []

    def summary(self, node: int) -> str:
        now, noise, pods = _timestamp(self._clock()), self._random.getrandbits, []
        template = _pod_stats(now)
        for slot in range(node, len(self.pods), len(self._endpoints)):
            used = (100 + slot // _REPLICAS % 200) * 2**20 + noise(22)
            figures = {"used": used, "left": _LIMIT - used, "total": 2 * used, "cpu": noise(27), "disk": noise(24)}
            pods.append(template % (self.pods[slot] | figures))
        used = 20 * 2**30 + noise(26)
        node_figures = {
            "used": used,
            "left": 256 * 2**30 - used,
            "free": 400 * 2**30 + noise(26),
            "cpu": 10**9,
            "disk": 2**36,
        }
        node_stats = json_templates.NODE_STATS % (node_figures | {"now": now, "created": self._created})
        return f'{{"node":{node_stats},"pods":[{",".join(pods)}]}}'

    def change(self, load: Load) -> None:
        slot, now, roll = self._next_slot(), self._clock(), self._random.random()
        if roll < load.replaced:
            self._replace(slot, now)
        else:
            template = json_templates.OOM_KILLED if roll < load.replaced + load.killed else json_templates.RUNNING
            self._append("pods", now, "MODIFIED", template, self.pods[slot])

    def oom_kill(self) -> str:
        """Returns the name of the pod."""
        pod = self.pods[self._next_slot()]
        self._append("pods", self._clock(), "MODIFIED", json_templates.OOM_KILLED, pod)
        return str(pod["name"])

    def advance_time(self) -> None:
        """Sends the node heartbeats that are due, expires old events and trims the watch history."""
        now, nodes = self._clock(), len(self._endpoints)
        while self._heartbeats < (now - self._began) / _HEARTBEAT_SECONDS * nodes:
            self._append("nodes", now, "MODIFIED", json_templates.NODE, self._node(self._heartbeats % nodes))
            self._heartbeats += 1
        while self._events and self._events[0].at < now - _EVENT_SECONDS:
            event = self._events.popleft()
            self._append("events", now, "DELETED", event.template, event.values | {"now": _timestamp(event.at)})
        for log in self.logs.values():
            while log and log[0].at < now - _HISTORY_SECONDS:
                log.popleft()

    def _replace(self, slot: int, at: float) -> None:
        old, new = self.pods[slot], self._pod(slot, _timestamp(at))
        self.pods[slot] = new
        for kind, template, pod in (
            ("MODIFIED", json_templates.TERMINATING, old),
            ("DELETED", json_templates.TERMINATING, old),
            ("ADDED", json_templates.PENDING, new),
            ("MODIFIED", json_templates.BOUND, new),
            ("MODIFIED", json_templates.RUNNING, new),
        ):
            self._append("pods", at, kind, template, pod)
        for events, pod in ((json_templates.STOP_EVENTS, old), (json_templates.START_EVENTS, new)):
            self._events += (self._append("events", at, "ADDED", template, pod) for template in events)

    def _append(self, resource: str, at: float, kind: str, template: str, values: TemplateValues) -> WatchEvent:
        self.version += 1
        self.logs[resource].append(entry := WatchEvent(self.version, at, kind, template, values))
        return entry

    def _next_slot(self) -> int:
        self._change_count += 1
        return self._order[self._change_count % len(self._order)]

    def _pod(self, slot: int, created: str) -> TemplateValues:
        self._pod_count += 1
        workload = slot // _REPLICAS
        return {
            "name": f"app-{workload}-7d9c8b6f5d-{self._pod_count:05x}",
            "namespace": f"team-{workload % _NAMESPACES}",
            "uid": _uid(self._random.getrandbits(128)),
            "app": f"app-{workload}",
            "owner": _uid(workload),
            "node": f"node-{slot % len(self._endpoints)}",
            "created": created,
        }

    def _node(self, number: int) -> TemplateValues:
        address, port = self._endpoints[number]
        return {
            "name": f"node-{number}",
            "uid": _uid(number),
            "created": self._created,
            "address": address,
            "port": port,
        }


def _timestamp(at: float) -> str:
    return _whole_second(int(at))


@lru_cache(maxsize=_EVENT_SECONDS)
def _whole_second(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(second))


@lru_cache(maxsize=1)
def _pod_stats(now: str) -> str:
    return json_templates.POD_STATS.replace(json_templates.NOW, now)


def _uid(number: int) -> str:
    text = f"{number:032x}"
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"

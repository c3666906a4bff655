"""Measures whether the daemon keeps up while one node evicts pods: python -m benchmarks.evictions [PODS [PER SECOND]]

The node's event repeats, and its pressure ends some minutes after the last eviction. While pods are evicted, and while
their incidents resolve, one other pod a second is killed. The CPU time includes those kills, but not the idle daemon's.
"""

import asyncio
import json
import sqlite3
import sys
import tempfile
import time
import uuid
from contextlib import closing
from pathlib import Path

from benchmarks.flood import load_average, percentiles
from benchmarks.simulated import json_templates
from benchmarks.simulated.cluster import Load, SimulatedCluster, WatchEvent
from benchmarks.simulated.daemon import MIB, running_daemon
from benchmarks.simulated.server import serving
from lab import churn
from lab.cluster import Object

# The pod garbage collector's threshold, and the rate limit of the ReplicaSet controller.
PODS, PER_SECOND = 12_500, 20
_NODES, _NODE = 50, "node-0"
_MESSAGE = "The node was low on resource: memory. Threshold quantity: 100Mi, available: 90Mi. "
_REPEAT_SECONDS, _POLL_SECONDS, _TIMEOUT_SECONDS = 10, 0.05, 1800
# A failure takes samples for 2 minutes. Without this wait, a short storm would end before it has paid for them.
_SETTLING_SECONDS, _IDLE_SECONDS = 130, 20
_EVICTIONS = "SELECT count(*) FROM incidents WHERE category = 'node_pressure_eviction' AND state = ?"


class ShortNode:
    """Writes what the kubelet of a node under memory pressure writes."""

    def __init__(self, cluster: SimulatedCluster) -> None:
        self._cluster, self._began, self._repeats = cluster, churn.now(), 0
        self._node = json.loads(cluster.page("nodes", 0, 1)[0])

    def set_pressure(self, status: str) -> None:
        self._node["status"]["conditions"][0] |= {"status": status, "lastTransitionTime": churn.now()}
        self._write("nodes", "MODIFIED", self._node)

    def repeat_event(self) -> None:
        self._repeats += 1
        event = _event({"kind": "Node", "name": _NODE}, "EvictionThresholdMet", "Attempting to reclaim memory")
        self._write("events", "MODIFIED", event | {"firstTimestamp": self._began, "count": self._repeats})

    def evict_new_pod(self) -> None:
        uid, now = str(uuid.uuid4()), churn.now()
        values = {"name": f"evicted-{uid[-12:]}", "uid": uid, "node": _NODE, "created": now, "now": now, "version": 0}
        pod = json.loads(json_templates.BOUND % (self._cluster.pods[0] | values))
        self._write("pods", "ADDED", pod)
        reference = {"kind": "Pod"} | {name: pod["metadata"][name] for name in ("namespace", "name", "uid")}
        self._write("events", "ADDED", _event(reference, "Evicted", _MESSAGE))
        pod["status"] |= {"phase": "Failed", "reason": "Evicted", "message": _MESSAGE}
        self._write("pods", "MODIFIED", pod)

    def _write(self, resource: str, kind: str, item: Object) -> None:
        self._cluster.version += 1
        item["metadata"]["resourceVersion"] = str(self._cluster.version)
        template = json.dumps(item, separators=(",", ":")).replace("%", "%%")
        self._cluster.logs[resource].append(WatchEvent(self._cluster.version, time.time(), kind, template, {}))


def _event(about: Object, reason: str, message: str) -> Object:
    name, now = f"{about['name']}.{reason.lower()}", churn.now()
    metadata = {"name": name, "uid": name, "namespace": about.get("namespace", "default")}
    fields = {"involvedObject": about, "reason": reason, "message": message, "type": "Warning", "count": 1}
    source = {"component": "kubelet", "host": _NODE}
    return {"metadata": metadata, **fields, "source": source, "firstTimestamp": now, "lastTimestamp": now}


async def _evict(node: ShortNode, pods: int, per_second: int, database: sqlite3.Connection) -> float:
    """Returns the seconds from the last eviction until all are stored."""
    node.set_pressure("True")
    began = time.monotonic()
    for number in range(pods):
        await asyncio.sleep(began + number / per_second - time.monotonic())
        if number % (_REPEAT_SECONDS * per_second) == 0:
            node.repeat_event()
        node.evict_new_pod()
    return await _seconds_until("open", pods, database)


async def _seconds_until(state: str, pods: int, database: sqlite3.Connection) -> float:
    since = time.monotonic()
    while database.execute(_EVICTIONS, (state,)).fetchone()[0] < pods:  # noqa: ASYNC110
        await asyncio.sleep(0.25)
    return time.monotonic() - since


async def _kill_others(
    cluster: SimulatedCluster, database: sqlite3.Connection, until: asyncio.Task[float]
) -> list[float]:
    """The time from each kill until it is stored."""
    delays, waiting, killed_at = [], dict[str, float](), 0.0
    while waiting or not until.done():
        if not until.done() and time.monotonic() - killed_at >= 1:
            waiting[cluster.oom_kill()] = killed_at = time.monotonic()
        await asyncio.sleep(_POLL_SECONDS)
        for name in list(waiting):
            if database.execute("SELECT 1 FROM incidents WHERE pod = ?", (name,)).fetchone():
                delays.append(time.monotonic() - waiting.pop(name))
    return delays


async def measure(pods: int, per_second: int, folder: Path) -> float:
    """Returns the daemon's CPU time."""
    path = folder / "inquest.db"
    async with serving(folder, _NODES, Load(0)) as server, running_daemon(server, path) as daemon:
        await daemon.wait_until_ready()
        idle = await daemon.measure(Load(0), _IDLE_SECONDS)
        node, cluster = ShortNode(server.cluster), server.cluster
        server.worst_lag, began, cpu = 0, time.monotonic(), daemon.process.cpu_seconds()
        with closing(sqlite3.connect(path)) as database:
            async with asyncio.timeout(pods / per_second + _TIMEOUT_SECONDS), asyncio.TaskGroup() as tasks:
                evicting = tasks.create_task(_evict(node, pods, per_second, database))
                during_storm = await _kill_others(cluster, database, until=evicting)
                await asyncio.sleep(_SETTLING_SECONDS)
                node.set_pressure("False")
                resolving = tasks.create_task(_seconds_until("resolved", pods, database))
                during_resolving = await _kill_others(cluster, database, until=resolving)
        cpu = daemon.process.cpu_seconds() - cpu - idle.cores * (time.monotonic() - began)
        peak = daemon.process.peak_bytes()
    print(f"{pods:,} evictions, {per_second} a second; {load_average()}")
    print(f"  {cpu:.1f} s of CPU, at most {peak / MIB:.0f} MiB; the longest lag of a watch: {server.worst_lag:.1f} s")
    print(f"  All stored {evicting.result():.1f} s after the last")
    print(f"    {len(during_storm)} other kills, until each is stored: {percentiles(during_storm)}")
    print(f"  All resolved {resolving.result():.1f} s after the pressure ended")
    print(f"    {len(during_resolving)} other kills, until each is stored: {percentiles(during_resolving)}", flush=True)
    return cpu


def main(pods: int = PODS, per_second: int = PER_SECOND) -> None:
    costs = []
    for count in (pods // 10, pods):
        with tempfile.TemporaryDirectory() as scratch:
            costs.append(asyncio.run(measure(count, per_second, Path(scratch))))
    print(f"Ten times the evictions cost {costs[1] / costs[0]:.1f} times the CPU")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:3]))

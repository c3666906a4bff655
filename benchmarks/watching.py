"""Measures CPU per update and memory per pod of both releases and their peers, on the lab's real API server.

With options: python -m benchmarks.watching --help
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import NamedTuple

from benchmarks.processes import Process, program, python, wait_until_idle
from benchmarks.releases import CURRENT, Release, both_releases
from lab import churn
from lab.cluster import Cluster
from lab.control import Lab

PODS, UPDATES = 3000, 6000
_BARE = "bare reader"


class _Row(NamedTuple):
    title: str
    replicas: int
    client: type[Cluster]
    has_peers: bool


_ROWS = {
    "replicas": _Row("in workloads of ten", 10, churn.KeepAliveCluster, True),
    "different": _Row("all different", 1, churn.KeepAliveCluster, True),
    # The updates come more slowly, so fewer of them share a read.
    "churn": _Row("in workloads of ten, with a new connection for each update", 10, Cluster, False),
}


def inquest(k: Cluster, database: Path, release: Release = CURRENT) -> AbstractContextManager[Process]:
    flags = ("--kubeconfig", k.kubeconfig, "--database", database, "--listen", "127.0.0.1:0", "--kubelet", "off")
    return python("collector", "run", *flags, release=release)


def main(arguments: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.watching")
    parser.add_argument("--rows", nargs="+", choices=_ROWS, default=list(_ROWS))
    parser.add_argument("--pods", type=int, default=PODS)
    parser.add_argument("--updates", type=int, default=UPDATES)
    parser.add_argument("--no-peers", action="store_true", help="skip kubectl, kubernetes-asyncio and kopf")
    options = parser.parse_args(arguments)
    with both_releases() as releases:
        for row in map(_ROWS.__getitem__, options.rows):
            print(f"{options.pods:,} pods, {row.title}, and {options.updates:,} updates")
            with tempfile.TemporaryDirectory() as scratch, Lab(Path(scratch)) as lab, ExitStack() as running:
                k = row.client(lab.kubeconfig)
                commands = {own.name: inquest(k, Path(scratch, f"{own.name}.db"), own) for own in releases}
                commands[_BARE] = python("benchmarks.bare_watch", k.kubeconfig)
                commands |= _peers(lab) if row.has_peers and not options.no_peers else {}
                watchers = {name: running.enter_context(command) for name, command in commands.items()}
                _compare(watchers, k, row, options.pods, options.updates)


def _peers(lab: Lab) -> dict[str, AbstractContextManager[Process]]:
    return {
        "kubectl": program(lab.kubectl, "--kubeconfig", lab.kubeconfig, "get", "pods", "-A", "-w", "-o", "name"),
        "kubernetes-asyncio": python("benchmarks.client_watch", lab.kubeconfig),
        "kopf": python("benchmarks.kopf_watch", lab.kubeconfig),
    }


def _compare(watchers: Mapping[str, Process], k: Cluster, row: _Row, pods: int, updates: int) -> None:
    empty = _measure_when_idle(watchers, Process.heap_bytes)
    churn.fill(churn.KeepAliveCluster(k.kubeconfig), pods, row.replicas)
    before, began = _measure_when_idle(watchers, Process.cpu_seconds), time.monotonic()
    churn.in_parallel(lambda number: churn.touch(k, number % pods), range(updates))
    print(f"  {updates / (time.monotonic() - began):.0f} updates a second")
    after = _measure_when_idle(watchers, Process.cpu_seconds)
    cpu = {name: (after[name] - before[name]) / updates for name in watchers}
    for name, watcher in watchers.items():
        print(
            f"  {name}: {cpu[name] * 1e6:.0f} µs an update, {cpu[name] / cpu[_BARE]:.2f} times the {_BARE}'s; "
            f"{CURRENT.name} takes {cpu[CURRENT.name] / cpu[name]:.2f} of that; "
            f"{(watcher.heap_bytes() - empty[name]) / pods / 1024:.1f} KiB a pod"
        )


def _measure_when_idle(watchers: Mapping[str, Process], measure: Callable[[Process], float]) -> dict[str, float]:
    wait_until_idle(*watchers.values())
    return {name: measure(watcher) for name, watcher in watchers.items()}


if __name__ == "__main__":
    main(sys.argv[1:])

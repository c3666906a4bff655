"""CPU for each update and memory for each pod, of the whole daemon on the lab's real API server."""

import tempfile
from contextlib import AbstractContextManager
from pathlib import Path

from benchmarks.processes import Process, python
from lab import churn
from lab.cluster import Cluster
from lab.control import Lab

PODS, UPDATES = 3000, 6000


def inquest(k: Cluster, database: Path) -> AbstractContextManager[Process]:
    flags = ("--kubeconfig", k.kubeconfig, "--database", database, "--listen", "127.0.0.1:0", "--kubelet", "off")
    return python("collector", "run", *flags)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, Lab(Path(scratch)) as lab:
        k = Cluster(lab.kubeconfig)
        with inquest(k, Path(scratch, "a.db")) as daemon, python("benchmarks.bare_watch", k.kubeconfig) as peer:
            daemon.wait_until_idle()
            empty = daemon.resident_bytes()
            churn.fill(k, PODS)
            before = [_settled_cpu(each) for each in (daemon, peer)]
            churn.each(lambda number: churn.touch(k, number % PODS), range(UPDATES))
            ours, theirs = (
                (_settled_cpu(each) - start) / UPDATES for each, start in zip((daemon, peer), before, strict=True)
            )
            watched = daemon.resident_bytes() - empty
        with inquest(k, Path(scratch, "b.db")) as daemon:
            daemon.wait_until_idle()
            listed = daemon.resident_bytes() - empty
    print(f"{PODS:,} pods and {UPDATES:,} updates")
    print(f"CPU for each update: {ours * 1e6:.0f} µs, {ours / theirs:.2f} times the bare watch's {theirs * 1e6:.0f} µs")
    print(
        f"Memory for each pod: {watched / PODS / 1024:.1f} KiB when watched, {listed / PODS / 1024:.1f} KiB when listed"
    )


def _settled_cpu(process: Process) -> float:
    process.wait_until_idle()
    return process.cpu_seconds()

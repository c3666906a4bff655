"""Measures the cost of 10,000 OOM kills a minute, in 0.1.0 and now: python -m benchmarks.flood [KILLS [SINK...]]"""

import asyncio
import math
import os
import sqlite3
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import NamedTuple

from benchmarks.flood_server import Flood, write_kubeconfig
from benchmarks.processes import Process, python
from benchmarks.releases import CURRENT, Release, both_releases
from lab import churn
from lab.cluster import Cluster, Object
from lab.control import Lab
from lab.loopback import serving

KILLS_PER_MINUTE = 10_000
# A sink that is down answers 503 until the last kill is stored.
SINKS = ("none", "up", "down")
_READINGS = 4
_TIMEOUT_SECONDS = 600


class Cost(NamedTuple):
    """For each kill."""

    cpu_seconds: float
    heap_bytes: float


def main(kills: int = KILLS_PER_MINUTE, *sinks: str) -> None:
    if unknown := set(sinks) - set(SINKS):
        raise SystemExit(f"no sink {', '.join(unknown)}; choose from {', '.join(SINKS)}")
    sample_pod = _sample_pod()
    with both_releases() as releases:
        for sink in sinks or SINKS:
            print(f"{kills:,} kills in {60 * kills / KILLS_PER_MINUTE:.0f} s, with the sink {sink}")
            old, new = (asyncio.run(flood(sample_pod, kills, sink, release)) for release in releases)
            cpu, memory = new.cpu_seconds / old.cpu_seconds, new.heap_bytes / old.heap_bytes
            print(f"  Against {releases[0].name}: {cpu:.2f} of the CPU, {memory:.2f} of the memory")


async def flood(sample_pod: Object, kills: int, sink: str, release: Release) -> Cost:
    seconds = 60 * kills / KILLS_PER_MINUTE
    server = Flood(sample_pod, kills, seconds)
    server.webhook_status = 503 if sink == "down" else 200
    with tempfile.TemporaryDirectory() as scratch:
        kubeconfig, database = Path(scratch, "kubeconfig"), Path(scratch, "inquest.db")
        async with serving(server.handle) as port, asyncio.timeout(_TIMEOUT_SECONDS):
            write_kubeconfig(kubeconfig, f"http://127.0.0.1:{port}")
            flags = () if sink == "none" else ("--webhook", f"http://127.0.0.1:{port}/webhook")
            with inquest(kubeconfig, database, *flags, release=release) as daemon:
                await server.is_watched.wait()
                await asyncio.to_thread(daemon.wait_until_idle)
                memory, cpu = [daemon.heap_bytes()], daemon.cpu_seconds()
                server.begin()
                for _ in range(_READINGS):
                    await asyncio.sleep(seconds / _READINGS)
                    memory.append(daemon.heap_bytes())
                load = load_average()
                await _until_stored(database, kills)
                stored_at, server.webhook_status = time.monotonic(), 200
                while sink != "none" and len(server.received) < kills:  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
                memory.append(daemon.heap_bytes())
                cost = Cost((daemon.cpu_seconds() - cpu) / kills, (memory[-1] - memory[0]) / kills)
    print(f"  {release.name}: all stored after {stored_at - server.began:.1f} s; {load}")
    print(f"    For each kill: {cost.cpu_seconds * 1000:.2f} ms of CPU and {cost.heap_bytes / 1024:.1f} KiB")
    readings = ", ".join(f"{size / 2**20:.0f}" for size in memory)
    print(f"    MiB of heap at the start, every {seconds / _READINGS:.0f} s and at the end: {readings}")
    if server.received:
        last = max(server.received.values()) - server.began
        print(f"    {len(server.received):,} delivered after {last:.1f} s, {server.duplicates} of them twice")
    if sink == "up":
        print(f"    From kill to receipt: {percentiles(at - server.killed_at(n) for n, at in server.received.items())}")
    return cost


def inquest(
    kubeconfig: Path, database: Path, *more: str, release: Release = CURRENT
) -> AbstractContextManager[Process]:
    flags = ("--kubeconfig", kubeconfig, "--database", database, "--listen", "127.0.0.1:0", "--kubelet", "off")
    return python("collector", "run", *flags, *more, release=release)


def percentiles(seconds: Iterable[float]) -> str:
    ranked = sorted(seconds)
    shares = {"median": 0.5, "p99": 0.99, "worst": 1}
    return ", ".join(
        f"{name} {ranked[math.ceil(share * len(ranked)) - 1] * 1000:,.0f} ms" for name, share in shares.items()
    )


def load_average() -> str:
    return f"load average {os.getloadavg()[0]:.1f}"


def _sample_pod() -> Object:
    """With all that a real API server adds to a pod."""
    with tempfile.TemporaryDirectory() as scratch, Lab(Path(scratch)) as lab:
        k = Cluster(lab.kubeconfig)
        churn.fill(k, 1)
        return k.pod(churn.ref(0))


async def _until_stored(path: Path, kills: int) -> None:
    with closing(sqlite3.connect(path)) as database:
        while database.execute("SELECT count(*) FROM incidents").fetchone()[0] < kills:  # noqa: ASYNC110
            await asyncio.sleep(0.2)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else KILLS_PER_MINUTE, *sys.argv[2:])

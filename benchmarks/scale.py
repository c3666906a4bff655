"""The daemon at Kubernetes' limit of 5,000 nodes and 150,000 pods, and at a tenth of that."""

import asyncio
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import orjson

from benchmarks.paper.cluster import Load
from benchmarks.paper.server import serving
from benchmarks.paper.trial import trial
from lab.churn import PODS_PER_NODE

SIZES = (500, 5000)
# Until the series and the pods that have gone fill the 15 minutes for which they are remembered.
_MINUTES = 18
_STEP_SECONDS, _MOST_LAG, _FASTEST = 20, 1, 20_000


def usual_load(nodes: int) -> Load:
    """A tenth of the pods change each minute. One in ten of those is replaced, and one in a thousand OOM-killed."""
    return Load(nodes * PODS_PER_NODE / 600, replaced=0.1, killed=0.001)


async def sampled(nodes: int, folder: Path) -> None:
    load, database = usual_load(nodes), folder / "sampled.db"
    async with serving(folder, nodes, load) as server:
        async with trial(server, database) as daemon:
            print(" ", await daemon.start())
            for minute in range(2, _MINUTES + 1, 2):
                print(f"  to minute {minute}: {await daemon.hold(load, 120)}")
                if minute in (_MINUTES - 6, _MINUTES):
                    print("   ", await asyncio.to_thread(daemon.tables))
            print(f"  {_yardstick(server.cluster.summary(0).encode())}")
        async with trial(server, database) as daemon:
            print("  restarted:", await daemon.start())


async def unsampled(nodes: int, folder: Path) -> None:
    load = usual_load(nodes)
    async with serving(folder, nodes, load) as server, trial(server, folder / "unsampled.db", "off") as daemon:
        print(" ", await daemon.start())
        print("  the first minute:", await daemon.hold(load, 60))
        print("  the second:", await daemon.hold(load, 60))
        for rate in range(2000, _FASTEST, 1000) if nodes == max(SIZES) else ():
            spell = await daemon.hold(replace(load, changes=rate, replaced=0, killed=0), _STEP_SECONDS)
            print(f"  {rate:,} updates a second: {spell}")
            if spell.lag > _MOST_LAG:
                break


def _yardstick(summary: bytes) -> str:
    began = time.thread_time()
    for _ in range(200):
        orjson.loads(summary)
    return f"orjson parses a summary of {len(summary) / 1024:.0f} KiB in {(time.thread_time() - began) * 5:.2f} ms"


def measure(nodes: int, *, sampling: bool) -> None:
    print(f"{nodes:,} nodes and {nodes * PODS_PER_NODE:,} pods, {'sampling' if sampling else '--kubelet off'}")
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run((sampled if sampling else unsampled)(nodes, Path(scratch)))


def main() -> None:
    for nodes in SIZES:
        measure(nodes, sampling=False)
        measure(nodes, sampling=True)

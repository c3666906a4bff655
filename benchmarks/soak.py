"""Memory over an hour in which a tenth of the pods are replaced each minute, with sampling on."""

import asyncio
import tempfile
from pathlib import Path

from benchmarks.paper.cluster import Load
from benchmarks.paper.server import serving
from benchmarks.paper.trial import MIB, trial
from lab.churn import PODS_PER_NODE

NODES = 100
# The hour begins once the pods that have gone fill the 15 minutes for which they are remembered.
_WARMING, _MINUTES, _STEP = 16, 60, 4


async def soak(folder: Path) -> None:
    load = Load(NODES * PODS_PER_NODE / 600, replaced=0.998, killed=0.002)
    async with serving(folder, NODES, load) as server, trial(server, folder / "soak.db") as daemon:
        print(f"{NODES} nodes and {NODES * PODS_PER_NODE:,} pods: {await daemon.start()}")
        heap = {}
        for minute in range(_STEP, _WARMING + _MINUTES + 1, _STEP):
            spell = await daemon.hold(load, _STEP * 60)
            heap[minute] = daemon.process.heap_bytes()
            print(f"  to minute {minute}: {spell}, heap {heap[minute] / MIB:.1f} MiB")
        print(f"After the hour, the heap is {heap[minute] / heap[_WARMING]:.3f} times what it was before")
        print(daemon.tables())


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(soak(Path(scratch)))

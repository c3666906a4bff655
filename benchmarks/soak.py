"""Measures the heap of both releases over an hour in which a tenth of the pods are replaced each minute.

Sampling is on, and the releases run side by side. With options: python -m benchmarks.soak --help
"""

import argparse
import asyncio
import sys
import tempfile
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from benchmarks.releases import Release, both_releases
from benchmarks.simulated.cluster import Load
from benchmarks.simulated.daemon import MIB, WARM_UP_MINUTES, Measurement, heap_growth, running_daemon
from benchmarks.simulated.server import serving
from lab.churn import PODS_PER_NODE


async def soak(folder: Path, releases: Sequence[Release], nodes: int, minutes: int) -> None:
    load, daemons = Load(nodes * PODS_PER_NODE / 600, replaced=0.998, killed=0.002), {}
    async with serving(folder, nodes, load) as server, AsyncExitStack() as stack:
        for release in releases:
            daemon = running_daemon(server, folder / f"{release.name}.db", release=release)
            daemons[release.name] = await stack.enter_async_context(daemon)
            print(f"{release.name}: {await daemons[release.name].wait_until_ready()}")
        measured: dict[str, list[Measurement]] = {name: [] for name in daemons}
        for minute in range(1, WARM_UP_MINUTES + minutes + 1):
            latest = await asyncio.gather(*(own.measure(load, 60) for own in daemons.values()))
            for name, measurement in zip(daemons, latest, strict=True):
                measured[name].append(measurement)
            heaps = (f"{name} {own[-1].heap / MIB:.1f} MiB" for name, own in measured.items())
            print(f"  minute {minute}: {', '.join(heaps)}", flush=True)
        for name, own in measured.items():
            print(f"{name}: {heap_growth(own)}\n  {daemons[name].table_sizes()}")


def main(arguments: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.soak")
    parser.add_argument("--nodes", type=int, default=100, help=f"each has {PODS_PER_NODE} pods")
    parser.add_argument("--minutes", type=int, default=60, help=f"after a warm-up of {WARM_UP_MINUTES}")
    options = parser.parse_args(arguments)
    print(f"{options.nodes:,} nodes and {options.nodes * PODS_PER_NODE:,} pods")
    with both_releases() as releases, tempfile.TemporaryDirectory() as scratch:
        asyncio.run(soak(Path(scratch), releases, options.nodes, options.minutes))


if __name__ == "__main__":
    main(sys.argv[1:])

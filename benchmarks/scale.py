"""Measures the daemon on a simulated cluster, up to Kubernetes' limit of 5,000 nodes and 150,000 pods.

The releases run one after the other. With options: python -m benchmarks.scale --help
"""

import argparse
import asyncio
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.releases import CURRENT, Release, both_releases
from benchmarks.simulated.cluster import Load
from benchmarks.simulated.daemon import MIB, WARM_UP_MINUTES, Measurement, Start, heap_growth, running_daemon
from benchmarks.simulated.server import serving
from lab.churn import PODS_PER_NODE

_STEP_SECONDS, _MAX_LAG_SECONDS, _MAX_RATE = 15, 2, 20_000


@dataclass(frozen=True)
class _Result:
    start: Start
    cores: float
    peak: int


def usual_load(nodes: int) -> Load:
    """A tenth of the pods change each minute. One in ten of those is replaced, and one in a thousand OOM-killed."""
    return Load(nodes * PODS_PER_NODE / 600, replaced=0.1, killed=0.001)


async def _run(release: Release, folder: Path, options: argparse.Namespace) -> _Result:
    load, minutes = usual_load(options.nodes), list[Measurement]()
    async with (
        serving(folder, options.nodes, load) as server,
        running_daemon(server, folder / "inquest.db", options.kubelet, release) as daemon,
    ):
        print(f"{release.name}: {(start := await daemon.wait_until_ready())}")
        for minute in range(1, options.minutes + 1):
            minutes.append(await daemon.measure(load, 60))
            print(f"  minute {minute}: {minutes[-1]}", flush=True)
        # A run that ends within the warm-up is judged by its second half.
        first = WARM_UP_MINUTES if options.minutes > WARM_UP_MINUTES else options.minutes // 2
        cores, peak = sum(minute.cores for minute in minutes[first:]) / len(minutes[first:]), minutes[-1].peak
        print(f"  after minute {first}: {cores:.2f} cores, at most {peak / MIB:.0f} MiB resident")
        if first == WARM_UP_MINUTES:
            print(" ", heap_growth(minutes))
        print(" ", await asyncio.to_thread(daemon.table_sizes))
        for rate in range(1000, _MAX_RATE, 1000) if options.find_limit else ():
            print(f"  {rate:,} updates a second: {(step := await daemon.measure(Load(rate), _STEP_SECONDS))}")
            if step.lag > _MAX_LAG_SECONDS:
                break
    return _Result(start, cores, peak)


def _measure(release: Release, options: argparse.Namespace) -> _Result:
    with tempfile.TemporaryDirectory() as scratch:
        return asyncio.run(_run(release, Path(scratch), options))


def main(arguments: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scale")
    parser.add_argument("--nodes", type=int, default=500, help=f"each has {PODS_PER_NODE} pods")
    parser.add_argument("--minutes", type=int, default=4, help=f"memory grows for the first {WARM_UP_MINUTES}")
    parser.add_argument("--kubelet", choices=("direct", "off"), default="direct")
    parser.add_argument("--this-tree-only", action="store_true")
    parser.add_argument("--find-limit", action="store_true", help="then raise the update rate until a watch lags")
    options = parser.parse_args(arguments)
    if options.minutes < 1:
        parser.error("--minutes must be at least 1")
    print(f"{options.nodes:,} nodes and {options.nodes * PODS_PER_NODE:,} pods")
    if options.this_tree_only:
        _measure(CURRENT, options)
        return
    with both_releases() as releases:
        old, new = (_measure(release, options) for release in releases)
    print(
        f"Against 0.1.0: time to ready {new.start.seconds / old.start.seconds:.2f}, "
        f"CPU until ready {new.start.cpu_seconds / old.start.cpu_seconds:.2f}, "
        f"CPU {new.cores / old.cores:.2f}, peak resident memory {new.peak / old.peak:.2f}"
    )


if __name__ == "__main__":
    main(sys.argv[1:])

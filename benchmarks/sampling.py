"""Measures the CPU for one sample of a kubelet, from the request until it is stored, beside release 0.1.0.

python -m benchmarks.sampling [NODES]
"""

import asyncio
import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from benchmarks.releases import Release, both_releases
from benchmarks.simulated.cluster import Load
from benchmarks.simulated.daemon import Daemon, running_daemon
from benchmarks.simulated.server import serving

# With fewer nodes, each is sampled so often that the noise in its usage looks like a risk, and more is stored.
_NODES = 240
# At this rate an envelope is written for about every sample, as in the largest cluster.
_SAMPLES_A_SECOND = 15
_MAX_INTERVAL = 60
# With fewer of the samples, each would bear more of the envelopes' cost, and fewer would need a handshake.
_MIN_SHARE = 0.85
# In seconds for each node. By then every workload's envelope has been written once.
_WARM_UP, _MEASURED = 0.33, 0.5


@dataclass(frozen=True)
class _Run:
    daemon: Daemon
    database: Path

    def progress(self) -> tuple[float, int]:
        """The CPU seconds used, and the samples stored."""
        with closing(sqlite3.connect(self.database)) as connection:
            return self.daemon.process.cpu_seconds(), connection.execute("SELECT count(*) FROM samples").fetchone()[0]


def _as_in_largest_cluster(first: Release, nodes: int, folder: Path) -> Release:
    """0.1.0 keeps connections to 2,500 kubelets, so of 5,000 it keeps half. This copy keeps half of `nodes`."""
    shutil.copytree(first.folder, folder)
    pool = folder / "collector/sources/kept_alive.py"
    before, limit, after = pool.read_text().partition("_MAX_IDLE = 2500")
    if not limit:
        raise RuntimeError("the limit on connections was not found, so the results would be invalid")
    pool.write_text(f"{before}_MAX_IDLE = {nodes // 2}{after}")
    return Release(f"{first.name} with connections to half of the kubelets, as at 5,000 nodes", folder)


async def _measure(releases: list[Release], nodes: int, folder: Path) -> list[float]:
    """All daemons run at once, so that other work on the machine affects them alike."""
    interval, config = min(nodes / _SAMPLES_A_SECOND, _MAX_INTERVAL), folder / "inquest.yaml"
    config.write_text(f"sampling: {{interval_seconds: {interval}, calm_interval_seconds: {interval}}}")
    async with serving(folder, nodes, Load(0)) as server, AsyncExitStack() as stack:
        print(f"{nodes:,} nodes, each with a summary of {len(server.cluster.summary(0)) / 1024:.0f} KiB")
        stack.enter_context(mock.patch.dict(os.environ, INQUEST_CONFIG=str(config)))
        runs: list[_Run] = []
        for release in releases:
            for kubelet in ("direct", "off"):
                database = folder / f"{len(runs)}.db"
                daemon = await stack.enter_async_context(running_daemon(server, database, kubelet, release))
                runs.append(_Run(daemon, database))
        await asyncio.gather(*(run.daemon.wait_until_ready() for run in runs))
        await asyncio.sleep(_WARM_UP * nodes)
        before = [run.progress() for run in runs]
        await asyncio.sleep(_MEASURED * nodes)
        after = [run.progress() for run in runs]
    used = [(end[0] - start[0], end[1] - start[1]) for start, end in zip(before, after, strict=True)]
    if min(samples for _, samples in used[::2]) < _MIN_SHARE * _MEASURED * nodes * nodes / interval:
        raise RuntimeError("the machine is too busy to take all samples, so the results would be invalid")
    return [(cpu - idle) / samples for (cpu, samples), (idle, _) in zip(used[::2], used[1::2], strict=True)]


def main(nodes: int = _NODES) -> None:
    with both_releases() as (first, current), tempfile.TemporaryDirectory() as scratch:
        releases = [first, _as_in_largest_cluster(first, nodes, Path(scratch, "copy")), current]
        *earlier, ours = asyncio.run(_measure(releases, nodes, Path(scratch)))
    print(f"{current.name}: {ours * 1000:.2f} ms of CPU for a sample, above that of --kubelet off")
    for release, seconds in zip(releases, earlier, strict=False):
        print(f"{release.name}: {seconds * 1000:.2f} ms, of which this tree takes {ours / seconds:.2f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

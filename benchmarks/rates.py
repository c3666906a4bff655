"""CPU for each update against the bare reader's, at rates that the lab's API server cannot be held to."""

import asyncio
import tempfile
from pathlib import Path

from benchmarks.paper.cluster import Load
from benchmarks.paper.server import serving
from benchmarks.paper.trial import trial
from benchmarks.processes import python

_NODES, _SECONDS = 100, 20


async def compare(folder: Path) -> None:
    async with serving(folder, _NODES, Load(0)) as server, trial(server, folder / "rates.db", "off") as daemon:
        with python("benchmarks.bare_watch", server.kubeconfig) as peer:
            await daemon.start()
            await daemon.hold(Load(100), _SECONDS)
            for rate in (0, 30, 100, 250, 1000):
                watchers = daemon.process, peer
                before, server.load = [each.cpu_seconds() for each in watchers], Load(rate)
                await asyncio.sleep(_SECONDS)
                ours, bare = ((each.cpu_seconds() - cpu) / _SECONDS for each, cpu in zip(watchers, before, strict=True))
                ratio = f", {ours / bare:.2f} times" if rate else ""
                print(f"{rate:,} updates a second: {ours:.3f} cores, the bare reader {bare:.3f}{ratio}")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(compare(Path(scratch)))

"""Compares the CPU use of both releases with the bare reader's, at steady update rates on a simulated cluster.

With options: python -m benchmarks.rates --help
"""

import argparse
import asyncio
import sys
import tempfile
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from benchmarks.processes import python
from benchmarks.releases import Release, both_releases
from benchmarks.simulated.cluster import Load
from benchmarks.simulated.daemon import running_daemon
from benchmarks.simulated.server import serving

_NODES = 100
# The daemon first stores what it has listed, which takes it this long.
_WARM_UP_SECONDS = 20


async def compare(folder: Path, releases: Sequence[Release], rates: Sequence[int], seconds: float) -> None:
    async with serving(folder, _NODES, Load(0)) as server, AsyncExitStack() as stack:
        peer, watchers = stack.enter_context(python("benchmarks.bare_watch", server.kubeconfig)), {}
        for release in releases:
            database = folder / f"{release.name}.db"
            daemon = await stack.enter_async_context(running_daemon(server, database, "off", release))
            await daemon.wait_until_ready()
            watchers[release.name] = daemon.process
        server.load = Load(100)
        await asyncio.sleep(_WARM_UP_SECONDS)
        for rate in rates:
            before, server.load = {own: own.cpu_seconds() for own in (peer, *watchers.values())}, Load(rate)
            await asyncio.sleep(seconds)
            cores = {own: (own.cpu_seconds() - cpu) / seconds for own, cpu in before.items()}
            print(f"{rate:,} updates a second: the bare reader {cores[peer]:.4f} cores")
            for name, own in watchers.items():
                print(f"  {name}: {cores[own]:.4f} cores" + (f", {cores[own] / cores[peer]:.2f} times" if rate else ""))


def main(arguments: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.rates")
    parser.add_argument("--rates", nargs="+", type=int, default=[0, 30, 100, 250, 1000], help="updates a second")
    # Watches are renewed every 30 to 45 s, so a much shorter time would count too many renewals, or none.
    parser.add_argument("--seconds", type=float, default=40, help="for each rate")
    options = parser.parse_args(arguments)
    with both_releases() as releases, tempfile.TemporaryDirectory() as scratch:
        asyncio.run(compare(Path(scratch), releases, options.rates, options.seconds))


if __name__ == "__main__":
    main(sys.argv[1:])

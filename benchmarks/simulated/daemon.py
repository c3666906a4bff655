"""Runs the daemon against the simulated cluster and measures its CPU, memory and lag."""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from benchmarks.processes import Process, python
from benchmarks.releases import CURRENT, Release
from benchmarks.simulated.cluster import Load
from benchmarks.simulated.server import Server
from lab.ports import free_port

MIB = 2**20
_PROBE_SECONDS, _START_TIMEOUT_SECONDS = 0.25, 900


@dataclass(frozen=True)
class Measurement:
    cores: float
    resident: int
    peak: int
    lag: float
    stall: float
    samples_a_second: float

    def __str__(self) -> str:
        return (
            f"{self.cores:.2f} cores, {self.resident / MIB:.0f} MiB (peak {self.peak / MIB:.0f}), "
            f"lag {self.lag:.1f} s, stall {self.stall:.2f} s, {self.samples_a_second:.0f} samples a second"
        )


class Daemon:
    def __init__(self, server: Server, process: Process, session: aiohttp.ClientSession, database: Path) -> None:
        self._server, self.process, self._session, self._database = server, process, session, database
        self._stall = 0.0

    async def wait_until_ready(self) -> str:
        began = time.monotonic()
        async with asyncio.timeout(_START_TIMEOUT_SECONDS):
            while not await self._probe():
                pass
        return (
            f"ready in {time.monotonic() - began:.1f} s, with {self.process.cpu_seconds():.1f} s of CPU, "
            f"{self.process.resident_bytes() / MIB:.0f} MiB, stall {self._stall:.2f} s"
        )

    async def measure(self, load: Load, seconds: float) -> Measurement:
        server, process = self._server, self.process
        server.load, server.worst_lag, server.summaries, self._stall = load, 0, 0, 0
        began, cpu = time.monotonic(), process.cpu_seconds()
        while (elapsed := time.monotonic() - began) < seconds:
            await self._probe()
        server.load = Load(0)
        cores, memory = (process.cpu_seconds() - cpu) / elapsed, (process.resident_bytes(), process.peak_bytes())
        return Measurement(cores, *memory, server.worst_lag, self._stall, server.summaries / elapsed)

    def table_sizes(self) -> str:
        """The sizes of the largest tables, indexes included."""
        query = """SELECT tbl_name, sum(pgsize) FROM dbstat JOIN sqlite_master USING (name)
                   GROUP BY 1 ORDER BY 2 DESC LIMIT 6"""
        with closing(sqlite3.connect(self._database)) as connection:
            return ", ".join(
                f"{name} {size / MIB:.1f} MiB in {connection.execute(f'SELECT count(*) FROM {name}').fetchone()[0]:,}"
                for name, size in connection.execute(query).fetchall()
            )

    async def _probe(self) -> bool:
        """Returns whether the daemon is ready. Its event loop serves /readyz, so the response time shows a stall."""
        await asyncio.sleep(_PROBE_SECONDS)
        asked = time.monotonic()
        with suppress(aiohttp.ClientConnectorError):
            async with self._session.get("/readyz") as response:
                self._stall = max(self._stall, time.monotonic() - asked)
                return response.ok
        return False


@asynccontextmanager
async def running_daemon(
    server: Server, database: Path, kubelet: str = "direct", release: Release = CURRENT
) -> AsyncIterator[Daemon]:
    listen = f"127.0.0.1:{free_port()}"
    flags = ("--kubeconfig", server.kubeconfig, "--database", database, "--listen", listen, "--kubelet", kubelet)
    with python("collector", "run", *flags, "--no-logs", release=release) as process:
        async with aiohttp.ClientSession(f"http://{listen}") as session:
            yield Daemon(server, process, session, database)

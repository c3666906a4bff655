"""Runs the daemon against the simulated cluster and measures its CPU, memory and lag."""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Sequence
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
# The daemon keeps series and deleted pods for 15 minutes, so its memory grows for that long.
WARM_UP_MINUTES = 16
# Answering a probe costs the daemon about as much as ten updates, so it is probed often only until it is ready.
_READY_PROBE_SECONDS, _PROBE_SECONDS, _START_TIMEOUT_SECONDS = 0.25, 1, 900


@dataclass(frozen=True)
class Start:
    seconds: float
    cpu_seconds: float
    resident: int
    stall: float

    def __str__(self) -> str:
        return (
            f"ready in {self.seconds:.1f} s, with {self.cpu_seconds:.1f} s of CPU, "
            f"{self.resident / MIB:.0f} MiB, stall {self.stall:.2f} s"
        )


@dataclass(frozen=True)
class Measurement:
    cores: float
    resident: int
    peak: int
    heap: int
    lag: float
    stall: float
    samples_a_second: float
    server_cores: float

    def __str__(self) -> str:
        return (
            f"{self.cores:.2f} cores, {self.resident / MIB:.0f} MiB (peak {self.peak / MIB:.0f}, "
            f"heap {self.heap / MIB:.1f}), lag {self.lag:.1f} s, stall {self.stall:.2f} s, "
            f"{self.samples_a_second:.0f} samples a second; the server {self.server_cores:.2f} cores"
        )


def heap_growth(minutes: Sequence[Measurement]) -> str:
    before, after = minutes[WARM_UP_MINUTES - 1].heap, minutes[-1].heap
    return (
        f"in the {len(minutes) - WARM_UP_MINUTES} minutes after warming up, the heap went from "
        f"{before / MIB:.1f} to {after / MIB:.1f} MiB, {after / before - 1:+.1%}"
    )


class Daemon:
    def __init__(self, server: Server, process: Process, session: aiohttp.ClientSession, database: Path) -> None:
        self._server, self.process, self._session, self._database = server, process, session, database
        self._stall = 0.0

    async def wait_until_ready(self) -> Start:
        began = time.monotonic()
        async with asyncio.timeout(_START_TIMEOUT_SECONDS):
            while not await self._probe(_READY_PROBE_SECONDS):
                pass
        return Start(time.monotonic() - began, self.process.cpu_seconds(), self.process.resident_bytes(), self._stall)

    async def measure(self, load: Load, seconds: float) -> Measurement:
        """The load goes on afterwards."""
        server, process = self._server, self.process
        server.load, server.worst_lag, server.summaries, self._stall = load, 0, 0, 0
        began, cpu, server_cpu = time.monotonic(), process.cpu_seconds(), time.process_time()
        while (elapsed := time.monotonic() - began) < seconds:
            await self._probe(_PROBE_SECONDS)
        return Measurement(
            cores=(process.cpu_seconds() - cpu) / elapsed,
            resident=process.resident_bytes(),
            peak=process.peak_bytes(),
            heap=process.heap_bytes(),
            lag=server.worst_lag,
            stall=self._stall,
            samples_a_second=server.summaries / elapsed,
            server_cores=(time.process_time() - server_cpu) / elapsed,
        )

    def table_sizes(self) -> str:
        """The sizes of the largest tables, indexes included."""
        query = """SELECT tbl_name, sum(pgsize) FROM dbstat JOIN sqlite_master USING (name)
                   GROUP BY 1 ORDER BY 2 DESC LIMIT 6"""
        with closing(sqlite3.connect(self._database)) as connection:
            return ", ".join(
                f"{name} {size / MIB:.1f} MiB in {connection.execute(f'SELECT count(*) FROM {name}').fetchone()[0]:,}"
                for name, size in connection.execute(query).fetchall()
            )

    async def _probe(self, after_seconds: float) -> bool:
        """Returns whether the daemon is ready. Its event loop serves /readyz, so the response time shows a stall."""
        await asyncio.sleep(after_seconds)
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

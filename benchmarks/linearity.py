"""Measures whether ten times the failures cost ten times the CPU: python -m benchmarks.linearity [NAME[=COUNT]...]"""

import asyncio
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterable
from datetime import UTC, datetime
from functools import partial

import msgspec

from benchmarks import month
from benchmarks.filling import fill
from collector.alerts.service import AlertService
from collector.alerts.setup import AlertSetup
from collector.config.alerts import AlertSettings
from collector.incidents.engine.investigator import Investigator
from collector.observations import Observation
from collector.pipeline.pipeline import Pipeline
from collector.pipeline.replay import analyze
from collector.redaction.redactor import Redactor
from collector.store.db.schema import open_for_writing
from collector.store.writer import Writer
from collector.util import heap
from collector.util.health import Health
from tests.support import crowds

Crowd = Callable[[int], Iterable[Observation]]
# Runs `inquest`, which then prints its own VmHWM.
_REPORT_PEAK = """
import atexit, sys, collector.cli
atexit.register(lambda: sys.stderr.writelines(line for line in open("/proc/self/status") if "VmHWM" in line))
collector.cli.main()
"""


async def from_files(crowd: Crowd, count: int) -> float:
    observations, began = list(crowd(count)), time.process_time()
    await analyze(observations, cluster="test", redactor=Redactor())
    return time.process_time() - began


async def live(crowd: Crowd, count: int, sinks: int = 0) -> float:
    """The daemon's pipeline on SQLite, flushed after each second of the cluster's time. No alert is delivered."""
    webhooks = [{"type": "webhook", "name": f"hook-{n}", "url": "http://127.0.0.1:9"} for n in range(sinks)]
    setup = AlertSetup.build(msgspec.convert({"sinks": webhooks}, AlertSettings), "http://127.0.0.1")
    observations = list(crowd(count))
    with tempfile.TemporaryDirectory() as scratch:
        async with open_for_writing(f"{scratch}/live.db") as database:
            alerting = AlertService(database, "test", setup, crowds.WATCHING, Health(), partial(asyncio.sleep, 0))
            pipeline = Pipeline(Investigator("test", Redactor(), live=True), Writer(database, alerting))
            began = time.process_time()
            with heap.rare_collections():
                await crowds.feed(pipeline, observations, unload=True)
            return time.process_time() - began


# Each with the smaller of its two counts.
CASES: dict[str, tuple[Callable[[int], Awaitable[float]], int]] = {
    "evicted-dump": (partial(from_files, crowds.evicted_dump), 1250),
    "evicted-live": (partial(live, crowds.eviction_loop), 1250),
    "evicted-repeats": (partial(live, crowds.eviction_loop_with_node_news), 1250),
    "evicted-sampled": (partial(from_files, partial(crowds.eviction_loop, sampled=True, per_second=1)), 500),
    "drained-replicas": (partial(from_files, crowds.drained_replicas), 250),
    "killed-replicas": (partial(from_files, crowds.killed_replicas), 250),
    "pending-replicas": (partial(from_files, crowds.pending_replicas), 250),
    "kills": (partial(live, crowds.kill_loop), 50),
    "workloads": (partial(from_files, crowds.killed_workloads), 250),
    "namespaces": (partial(live, crowds.killed_namespaces), 100),
    "sinks": (partial(live, crowds.killed_namespaces, 100), 10),
}


def memory(count: int) -> None:
    """The peak resident memory of the commands that read many incidents."""
    with tempfile.TemporaryDirectory() as scratch:
        fill([location := f"{scratch}/month.db"], month.failures(count, datetime.now(UTC)))
        for command in ("list", "list --unfolded", "list -o json", "export -o html"):
            arguments = [sys.executable, "-c", _REPORT_PEAK, *command.split(), "--database", location]
            peak = subprocess.run(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True).stderr
            print(f"{command}: {int(peak.split()[-2]) / 1024:.0f} MiB for {count:,} incidents", flush=True)


def main(*chosen: str) -> None:
    for name, _, given in (case.partition("=") for case in chosen or (*CASES, "memory")):
        if name == "memory":
            for count in (int(given or 2000), 10 * int(given or 2000)):
                memory(count)
            continue
        measure, count = CASES[name][0], int(given or CASES[name][1])
        # The first run pays for imports and caches.
        _, small, large = (asyncio.run(_run(measure, size)) for size in (1, count, 10 * count))
        print(f"{name}: {small:.2f} s for {count:,}, {large:.2f} s for {10 * count:,}: {large / small:.1f}", flush=True)


async def _run(measure: Callable[[int], Awaitable[float]], count: int) -> float:
    return await measure(count)


if __name__ == "__main__":
    main(*sys.argv[1:])

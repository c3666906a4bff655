"""How soon an OOM kill reaches a webhook, and what 10,000 of them in a minute cost."""

import asyncio
import math
import os
import random
import sqlite3
import tempfile
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Literal

from benchmarks.flood import Flood, write_kubeconfig
from benchmarks.processes import Process, python
from lab import churn
from lab.cluster import Cluster, Object, wait
from lab.control import Lab
from lab.loopback import serving
from tests.support.receivers import Receiver, receiving

KILLS, KILLS_PER_SECOND = 500, 8
FLOOD, FLOOD_SECONDS = 10_000, 60
_READINGS = 4
_PATIENCE = 600

Sink = Literal["none", "up", "down"]
_SINKS: tuple[Sink, ...] = ("none", "up", "down")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        with Lab(Path(scratch)) as lab:
            k = Cluster(lab.kubeconfig)
            churn.fill(k, KILLS)
            model = k.pod(churn.ref(0))
            latency(k, Path(scratch, "latency.db"))
            began = time.monotonic()
            churn.each(lambda number: churn.touch(k, number), range(KILLS))
            print(f"The lab takes {KILLS / (time.monotonic() - began):.0f} writes a second from four threads")
        for sink in _SINKS:
            asyncio.run(flood(model, sink, Path(scratch)))


def latency(k: Cluster, database: Path) -> None:
    sent, chance = {}, random.Random(0)
    with (
        receiving() as ours,
        receiving() as theirs,
        _inquest(k.kubeconfig, database, "--webhook", ours.url) as daemon,
        python("benchmarks.bare_watch", k.kubeconfig, theirs.url) as peer,
    ):
        daemon.wait_until_idle()
        peer.wait_until_idle()
        for number in range(KILLS):
            # At random, so that the kills keep no step with the daemon's batches.
            time.sleep(chance.expovariate(KILLS_PER_SECOND))
            sent[f"app-{number}"] = time.time()
            churn.oom_kill(k, number)
        wait(lambda: min(len(ours.requests), len(theirs.requests)) >= KILLS, _PATIENCE, "the alerts")
    inquest, bare = _delays(ours, sent), _delays(theirs, sent)
    print(f"{KILLS} kills, from the sending of the write to the webhook's receipt; {_load()}")
    print(f"Inquest: {_spread(inquest.values())}")
    print(f"The bare watch: {_spread(bare.values())}")
    print(f"Inquest after the bare watch, kill by kill: {_spread(inquest[name] - bare[name] for name in sent)}")


async def flood(model: Object, sink: Sink, scratch: Path) -> None:
    """A sink that is down answers 503 until the last kill is stored."""
    script, kubeconfig = Flood(model, FLOOD, FLOOD_SECONDS), scratch / "flood-kubeconfig"
    script.webhook_status = 503 if sink == "down" else 200
    async with serving(script.handle) as port:
        write_kubeconfig(kubeconfig, f"http://127.0.0.1:{port}")
        flags = () if sink == "none" else ("--webhook", f"http://127.0.0.1:{port}/webhook")
        with _inquest(kubeconfig, scratch / f"{sink}.db", *flags) as daemon:
            await asyncio.wait_for(script.is_watched.wait(), _PATIENCE)
            await asyncio.to_thread(daemon.wait_until_idle)
            memory, cpu = [daemon.resident_bytes()], daemon.cpu_seconds()
            script.begin()
            for _ in range(_READINGS):
                await asyncio.sleep(FLOOD_SECONDS / _READINGS)
                memory.append(daemon.resident_bytes())
            load = _load()
            async with asyncio.timeout(_PATIENCE):
                await _until_stored(scratch / f"{sink}.db")
                stored_at, script.webhook_status = time.monotonic(), 200
                while sink != "none" and len(script.received) < FLOOD:  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
            memory.append(daemon.resident_bytes())
            cpu = daemon.cpu_seconds() - cpu
    print(f"{FLOOD:,} kills in {FLOOD_SECONDS} s, with the sink {sink}; {load}")
    print(f"  All stored after {stored_at - script.began:.1f} s; CPU for each: {cpu / FLOOD * 1000:.2f} ms")
    readings = ", ".join(f"{each / 2**20:.0f}" for each in memory)
    print(f"  MiB at the start, every {FLOOD_SECONDS // _READINGS} s and at the end: {readings}")
    print(f"  Memory for each: {(memory[-1] - memory[0]) / FLOOD / 1024:.1f} KiB")
    if script.received:
        last = max(script.received.values()) - script.began
        print(f"  {len(script.received):,} delivered after {last:.1f} s, {script.duplicates} of them twice")
    if sink == "up":
        print(f"  From kill to receipt: {_spread(at - script.killed_at(n) for n, at in script.received.items())}")


async def _until_stored(path: Path) -> None:
    with closing(sqlite3.connect(path)) as database:
        while database.execute("SELECT count(*) FROM incidents").fetchone()[0] < FLOOD:  # noqa: ASYNC110
            await asyncio.sleep(0.2)


def _inquest(kubeconfig: Path, database: Path, *more: str) -> AbstractContextManager[Process]:
    flags = ("--kubeconfig", kubeconfig, "--database", database, "--listen", "127.0.0.1:0", "--kubelet", "off")
    return python("collector", "run", *flags, *more)


def _delays(receiver: Receiver, sent: dict[str, float]) -> dict[str, float]:
    first = {each.json["data"]["pod"]["name"]: each.at for each in reversed(receiver.requests)}
    return {name: first[name] - at for name, at in sent.items()}


def _spread(seconds: Iterable[float]) -> str:
    ranked = sorted(seconds)
    shares = {"median": 0.5, "p99": 0.99, "worst": 1}
    return ", ".join(
        f"{name} {ranked[math.ceil(share * len(ranked)) - 1] * 1000:,.0f} ms" for name, share in shares.items()
    )


def _load() -> str:
    return f"load average {os.getloadavg()[0]:.1f}"

"""The faults. Each is given a strength from 0 to 1, and has mended what it broke when it returns."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from lab import disk
from lab.chaos.stage import Stage

# The API server remembers for this long that a token was good.
_TOKEN_CACHE_SECONDS = 10


@dataclass(frozen=True)
class Fault:
    part: str  # Two faults of one part do not overlap.
    inject: Callable[[Stage, float], Awaitable[None]]


async def _kill(stage: Stage, strength: float) -> None:
    (await stage.collectors.leader()).process.kill()
    await asyncio.sleep(3)


async def _pause(stage: Stage, strength: float) -> None:
    """Mostly for longer than its lease."""
    process = (await stage.collectors.leader()).process
    process.send_signal(signal.SIGSTOP)
    try:
        await asyncio.sleep(7 + 10 * strength)
    finally:
        process.send_signal(signal.SIGCONT)


async def _restart_api_server(stage: Stage, strength: float) -> None:
    await asyncio.to_thread(stage.lab, "restart-apiserver", f"{3 * strength:.1f}")


async def _expire_cursors(stage: Stage, strength: float) -> None:
    """As a server does that has dropped its history while the watches were away."""
    relay = stage.relay
    relay.is_throttling = True
    relay.cut()
    await asyncio.sleep(1 + 2 * strength)
    now = await stage.api.call("GET", "api/v1/namespaces?limit=1")
    relay.expired_below, relay.is_throttling = int(now["metadata"]["resourceVersion"]), False


async def _cut(stage: Stage, strength: float) -> None:
    for _ in range(1 + int(3 * strength)):
        stage.relay.cut()
        await asyncio.sleep(1)


async def _half_open(stage: Stage, strength: float) -> None:
    stage.relay.freeze()
    await asyncio.sleep(5 + 25 * strength)


async def _throttle(stage: Stage, strength: float) -> None:
    stage.relay.is_throttling = True
    stage.relay.cut()
    await asyncio.sleep(2 + 8 * strength)
    stage.relay.is_throttling = False


async def _expire_token(stage: Stage, strength: float) -> None:
    """The real server refuses it, and a new one is in the token file some seconds later."""
    await stage.account.revoke()
    await asyncio.sleep(_TOKEN_CACHE_SECONDS)
    stage.relay.cut()
    await asyncio.sleep(1 + 4 * strength)
    await stage.account.issue()


async def _restart_postgresql(stage: Stage, strength: float) -> None:
    assert stage.server is not None
    await asyncio.to_thread(stage.server.stop)
    await asyncio.sleep(1 + 11 * strength)
    await asyncio.to_thread(stage.server.start)


async def _fill_disk(stage: Stage, strength: float) -> None:
    with disk.filled(stage.disk):
        await asyncio.sleep(4 + 10 * strength)
    # PostgreSQL gives up if it is its log that cannot grow.
    await asyncio.sleep(1)
    if stage.server and not stage.server.is_running:
        await asyncio.to_thread(stage.server.start)


async def _kill_sink(stage: Stage, strength: float) -> None:
    stage.receiver.is_dead = True
    await asyncio.sleep(5 + 20 * strength)
    stage.receiver.is_dead = False


async def _hang_kubelet(stage: Stage, strength: float) -> None:
    stage.kubelet.is_hanging = True
    await asyncio.sleep(10 + 10 * strength)
    stage.kubelet.is_hanging = False


FAULTS = {
    "kill-9": Fault("collector", _kill),
    "paused-leader": Fault("collector", _pause),
    "apiserver-restart": Fault("apiserver", _restart_api_server),
    "expired-cursors": Fault("relay", _expire_cursors),
    "cut-connections": Fault("relay", _cut),
    "half-open-connections": Fault("relay", _half_open),
    "429": Fault("relay", _throttle),
    "expired-token": Fault("account", _expire_token),
    "postgresql-restart": Fault("database", _restart_postgresql),
    "full-disk": Fault("database", _fill_disk),
    "dead-sink": Fault("sink", _kill_sink),
    "hanging-kubelet": Fault("kubelet", _hang_kubelet),
}

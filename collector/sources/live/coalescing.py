"""Reads a busy stream many lines at a time, because waking up for a line costs more than decoding the line."""

import asyncio
import math
import socket
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

import aiohttp

# This must stay below the lag between two watches that a sheet allows for.
DELAY_SECONDS = 0.03
# While no other watch has news, none can get ahead. Failures are stored this often, so an alert waits little longer.
LONE_DELAY_SECONDS = 0.1
_LOW_WATER_BYTES = 2**18


class Coalescer:
    """The watches of one cluster share one."""

    def __init__(self) -> None:
        self._waiting: dict[asyncio.Event, float] = {}  # The long waits, each with the time of its last read.

    async def chunks(self, response: aiohttp.ClientResponse, *, may_wait_long: bool = False) -> AsyncGenerator[bytes]:
        """The first chunk after an idle period is not delayed. A chunk of any other stream ends a long wait."""
        transport = response.connection.transport if response.connection else None
        connection, read_at = transport.get_extra_info("socket") if transport else None, -math.inf
        loop, delay = asyncio.get_running_loop(), LONE_DELAY_SECONDS if may_wait_long else DELAY_SECONDS
        async for chunk in response.content.iter_any():
            previous_read_at, read_at = read_at, loop.time()
            while self._waiting:
                is_due, since = self._waiting.popitem()
                loop.call_at(since + DELAY_SECONDS, is_due.set)
            yield chunk
            # A large chunk may be the start of a backlog.
            is_small = len(chunk) < _LOW_WATER_BYTES // 2
            if is_small and read_at - previous_read_at < 1.25 * delay and not response.content.is_eof():
                await self._wait(connection, read_at, delay)

    async def _wait(self, connection: Any, read_at: float, delay: float) -> None:
        is_due = asyncio.Event()
        timer = asyncio.get_running_loop().call_at(read_at + delay, is_due.set)
        if delay > DELAY_SECONDS:
            self._waiting[is_due] = read_at
        # A paused TLS transport still reads, so the kernel is told not to wake the event loop for a few bytes.
        _set_low_water_mark(connection, _LOW_WATER_BYTES)
        try:
            await is_due.wait()
        finally:
            _set_low_water_mark(connection, 1)
            self._waiting.pop(is_due, None)
            timer.cancel()


def _set_low_water_mark(connection: Any, size: int) -> None:
    if connection:
        with suppress(OSError):  # The socket is closed, or the system lacks the option.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)

"""Limits the rate of requests, and lets the most urgent request go first."""

import asyncio
import heapq
import itertools
import time
from collections.abc import Callable

# Enough to catch up after a late timer. A larger burst of samples would starve the watches.
_LATE_TIMER_SECONDS = 0.02


class RateLimiter:
    def __init__(
        self, per_second: float, is_throttled: Callable[[], bool] = bool, *, burst_seconds: float = _LATE_TIMER_SECONDS
    ) -> None:
        """While `is_throttled` returns true, the rate is a tenth of `per_second`.

        The unused requests of the last `burst_seconds` may be made at once.
        """
        self._spacing, self._is_throttled, self._burst_seconds = 1 / per_second, is_throttled, burst_seconds
        self._free_at = 0.0
        self._waiters: list[tuple[float, int, asyncio.Future[None]]] = []
        self._sequence = itertools.count()
        self._timer: asyncio.TimerHandle | None = None

    def acquire(self, defer_seconds: float = 0) -> asyncio.Future[None]:
        """Callers that arrive within `defer_seconds` may go first. Later ones may not, so no caller starves."""
        waiter = asyncio.get_running_loop().create_future()
        self._enqueue(waiter, defer_seconds)
        return waiter

    def prioritize(self, waiter: asyncio.Future[None]) -> None:
        if not waiter.done():
            self._enqueue(waiter, 0)

    def _enqueue(self, waiter: asyncio.Future[None], defer_seconds: float) -> None:
        heapq.heappush(self._waiters, (time.monotonic() + defer_seconds, next(self._sequence), waiter))
        if self._timer is None:
            self._admit()

    def _admit(self) -> None:
        now, self._timer = time.monotonic(), None
        while self._waiters and self._free_at <= now:
            waiter = heapq.heappop(self._waiters)[-1]
            if not waiter.done():
                waiter.set_result(None)
                spacing = self._spacing * (10 if self._is_throttled() else 1)
                self._free_at = max(self._free_at, now - self._burst_seconds) + spacing
        if self._waiters:
            self._timer = asyncio.get_running_loop().call_later(self._free_at - now, self._admit)

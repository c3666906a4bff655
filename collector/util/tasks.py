"""Runs coroutines until a stop signal arrives or one of the coroutines ends."""

import asyncio
import signal
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

Work = Coroutine[Any, Any, object]


def stop_event() -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        with suppress(NotImplementedError):  # Windows has no signal handlers, but Ctrl-C still cancels the work.
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


@asynccontextmanager
async def abandoned_on(stop: asyncio.Event) -> AsyncIterator[None]:
    """Leaves the block early if `stop` is set. Unlike `run_until`, it keeps the work in the caller's task."""
    limit = asyncio.timeout(None)

    async def expire() -> None:
        await stop.wait()
        limit.reschedule(0)

    try:
        async with limit:
            waiting = asyncio.create_task(expire())
            try:
                yield
            finally:
                waiting.cancel()
    except TimeoutError:
        if not limit.expired():
            raise


async def run_until(stop: asyncio.Event, *work: Work) -> None:
    await race(*work, stop.wait())


async def race(*work: Work) -> None:
    """Cancels all coroutines when one ends. Raises the first error itself, not an ExceptionGroup."""
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in (*done, *tasks):
        if not task.cancelled() and (error := task.exception()):
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            raise error

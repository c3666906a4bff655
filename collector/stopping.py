"""Running until a signal says to stop."""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any


def stop_signal() -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


async def run_until(stop: asyncio.Event, *work: Coroutine[Any, Any, None]) -> None:
    """Cancels the work when `stop` is set, or when any part of it ends. A part's error is raised as it is."""
    tasks = [asyncio.create_task(each) for each in (*work, stop.wait())]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for error in filter(None, (task.exception() for task in done)):
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        raise error

"""A bound on CPU time, which a busy machine does not use up as it does time on the clock."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


class TooSlow(KeyboardInterrupt):
    """Of this kind so that neither asyncio nor the product's own handlers keep it."""


@contextmanager
def cpu_limit(seconds: float) -> Iterator[None]:
    def interrupt(*_: object) -> None:
        raise TooSlow(f"over {seconds:g} s of CPU")

    before = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)

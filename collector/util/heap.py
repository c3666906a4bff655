"""Tunes the memory management of a process that holds many objects."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_GC_THRESHOLD = 20_000
_M_ARENA_MAX = -8


def release_unused() -> None:
    """Call this from time to time, because full collections are so rare that dead cycles would wait for hours."""
    gc.collect()
    malloc_trim()


def malloc_trim() -> None:
    """glibc keeps the holes between long-lived samples, so without this RSS would grow for hours."""
    _call_glibc("malloc_trim", 0)


def use_one_arena() -> None:
    """Call this before any thread starts. With an arena for each thread, no thread could use another's free memory."""
    _call_glibc("mallopt", _M_ARENA_MAX, 1)


@contextmanager
def rare_collections() -> Iterator[None]:
    """A full garbage collection reads every record in memory, and pauses the watches and alerts."""
    before = gc.get_threshold()
    gc.set_threshold(_GC_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*before)


def _call_glibc(function: str, *arguments: int) -> None:
    # Python may be built without ctypes, or linked statically, and only glibc has these functions.
    with suppress(ImportError, OSError, AttributeError):
        import ctypes

        getattr(ctypes.CDLL(None), function)(*map(ctypes.c_long, arguments))

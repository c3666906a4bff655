"""Memory that the daemon has freed can be used again."""

import gc
import platform
import subprocess
import sys
import weakref

import pytest

from collector.util import heap

_COUNT_ARENAS = """
import ctypes, sys, threading
from collector.util import heap

if sys.argv[1] == "one":
    heap.use_one_arena()
thread = threading.Thread(target=bytearray, args=(4096,))
thread.start()
thread.join()
ctypes.CDLL(None).malloc_stats()
"""


def test_a_dead_cycle_in_the_oldest_generation_is_released():
    def cycle():
        pass

    with heap.rare_collections():
        cycle.own, reference = cycle, weakref.ref(cycle)
        gc.collect()
        del cycle
        assert reference() is not None
        heap.release_unused()
        assert reference() is None


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc has arenas")
@pytest.mark.parametrize(("setting", "arenas"), [("default", 2), ("one", 1)])
def test_threads_share_one_arena(setting, arenas):
    command = [sys.executable, "-c", _COUNT_ARENAS, setting]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stderr.count("Arena ") == arenas

"""A watcher's process, and what the kernel says it has used."""

import ctypes
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Process:
    pid: int

    def cpu_seconds(self) -> float:
        """Of all its threads, and finer than the ticks in /proc."""
        clock = ctypes.c_int()
        if ctypes.CDLL(None).clock_getcpuclockid(self.pid, ctypes.byref(clock)):
            raise ProcessLookupError(self.pid)
        return time.clock_gettime(clock.value)

    def resident_bytes(self) -> int:
        return self._memory("VmRSS")

    def heap_bytes(self) -> int:
        """What is resident, less the pages of files. The kernel drops those when it likes, which would hide growth."""
        return self._memory("RssAnon")

    def peak_bytes(self) -> int:
        return self._memory("VmHWM")

    def wait_until_idle(self) -> None:
        for _ in range(300):
            before = self.cpu_seconds()
            time.sleep(1)
            if self.cpu_seconds() - before < 0.03:
                return
        raise TimeoutError("the watcher never caught up")

    def _memory(self, field: str) -> int:
        return int(re.findall(rf"{field}:\s*(\d+) kB", Path(f"/proc/{self.pid}/status").read_text())[0]) * 1024


@contextmanager
def program(*command: object) -> Iterator[Process]:
    words = list(map(str, command))
    # In the benchmark's session it would share one turn of the scheduler with the load.
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True) as child:
        try:
            yield Process(child.pid)
            if child.poll() is not None:
                raise RuntimeError(f"{' '.join(words[:3])} ended early, so its figures mean nothing")
        finally:
            child.terminate()


def python(*arguments: object) -> AbstractContextManager[Process]:
    return program(sys.executable, "-m", *arguments)

"""Starts a process and reads its CPU time and memory from the kernel."""

import ctypes
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.releases import CURRENT, Release


@dataclass(frozen=True)
class Process:
    pid: int

    def cpu_seconds(self) -> float:
        """The CPU time of all threads, with a finer resolution than the ticks in /proc."""
        clock = ctypes.c_int()
        if ctypes.CDLL(None).clock_getcpuclockid(self.pid, ctypes.byref(clock)):
            raise ProcessLookupError(self.pid)
        return time.clock_gettime(clock.value)

    def resident_bytes(self) -> int:
        return self._memory("VmRSS")

    def heap_bytes(self) -> int:
        """Resident memory without file pages. The kernel can drop file pages at any time, which would hide growth."""
        return self._memory("RssAnon")

    def peak_bytes(self) -> int:
        return self._memory("VmHWM")

    def wait_until_idle(self) -> None:
        wait_until_idle(self)

    def _memory(self, field: str) -> int:
        return int(re.findall(rf"{field}:\s*(\d+) kB", Path(f"/proc/{self.pid}/status").read_text())[0]) * 1024


def wait_until_idle(*processes: Process) -> None:
    for _ in range(300):
        before = {process: process.cpu_seconds() for process in processes}
        time.sleep(1)
        if all(process.cpu_seconds() - cpu < 0.03 for process, cpu in before.items()):
            return
    raise TimeoutError("a process did not become idle within 300 s")


@contextmanager
def program(*command: object, folder: Path | None = None) -> Iterator[Process]:
    words = list(map(str, command))
    # Linux divides CPU time by session. A separate session keeps the child from sharing with the load generator.
    quiet = subprocess.DEVNULL
    with subprocess.Popen(words, cwd=folder, stdout=quiet, stderr=quiet, start_new_session=True) as child:
        try:
            yield Process(child.pid)
            if child.poll() is not None:
                raise RuntimeError(f"{' '.join(words[:3])} ended early, so its results are invalid")
        finally:
            child.terminate()


def python(*arguments: object, release: Release = CURRENT) -> AbstractContextManager[Process]:
    return program(sys.executable, "-m", *arguments, folder=release.folder)

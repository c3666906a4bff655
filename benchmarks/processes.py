"""A watcher's process, and what the kernel says it has used."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Process:
    pid: int

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def resident_bytes(self) -> int:
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    def wait_until_idle(self) -> None:
        for _ in range(300):
            before = self.cpu_seconds()
            time.sleep(1)
            if self.cpu_seconds() - before < 0.03:
                return
        raise TimeoutError("the watcher never caught up")


@contextmanager
def python(*arguments: object) -> Iterator[Process]:
    with subprocess.Popen([sys.executable, "-m", *map(str, arguments)], stderr=subprocess.DEVNULL) as child:
        try:
            yield Process(child.pid)
            if child.poll() is not None:
                raise RuntimeError(f"{arguments[0]} ended early, so its figures mean nothing")
        finally:
            child.terminate()

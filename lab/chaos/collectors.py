"""A leader and a standby, each started again when it has ended, as a Deployment would."""

import asyncio
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import aiohttp

from lab.ports import free_port


class Collector:
    def __init__(self, command: Sequence[str], log: Path) -> None:
        self.address = f"127.0.0.1:{free_port()}"
        self._command, self.log = [*command, "--listen", self.address], log
        self.process = self._start()

    def start_again(self) -> None:
        self.process = self._start()

    def _start(self) -> subprocess.Popen[bytes]:
        with self.log.open("ab") as log:
            # Linux shares the cores out by session, and each of the lab's servers has its own.
            return subprocess.Popen(self._command, stdout=log, stderr=log, start_new_session=True)


class Collectors:
    def __init__(
        self, session: aiohttp.ClientSession, folder: Path, arguments: Sequence[str], *, resumes: bool
    ) -> None:
        command = [sys.executable, "-m", "collector" if resumes else "lab.chaos.amnesiac", "run", *arguments]
        self.all = [Collector(command, folder / f"collector-{number}.log") for number in range(2)]
        self._session = session
        self._supervising = asyncio.create_task(self._supervise())

    async def leader(self, *, ready: bool = False) -> Collector:
        for _ in range(600):
            for each in self.all:
                with suppress(aiohttp.ClientError, OSError):
                    async with self._session.get(f"http://{each.address}/metrics") as reply:
                        lines = (await reply.text()).splitlines()
                    if "inquest_leader 1.0" in lines and (not ready or "inquest_ready 1.0" in lines):
                        return each
            await asyncio.sleep(0.3)
        raise TimeoutError("no collector leads")

    @property
    def tracebacks(self) -> int:
        return sum(each.log.read_text().count("Traceback (most recent call last)") for each in self.all)

    async def stop(self, number: int = signal.SIGTERM) -> None:
        self._supervising.cancel()
        for each in self.all:
            each.process.send_signal(number)
        for each in self.all:
            await asyncio.to_thread(each.process.wait, 60)

    async def _supervise(self) -> None:
        while True:
            await asyncio.sleep(2)
            for each in self.all:
                if each.process.poll() is not None:
                    each.start_again()

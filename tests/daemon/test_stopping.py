"""SIGTERM ends a command at once while it waits for a server that never answers."""

import asyncio
import signal
import socket
import subprocess
import sys

import pytest

from collector.util.tasks import abandoned_on
from lab.loopback import serving
from tests.sources.live.test_cluster import api_server
from tests.support.lab import write_kubeconfig


@pytest.fixture
def silent():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        yield server


def stop_when_connected(silent, *arguments):
    """Returns the exit code and the log."""
    command = [sys.executable, "-m", "collector", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            with silent.accept()[0]:
                process.send_signal(signal.SIGTERM)
                _, log = process.communicate(timeout=8)
        finally:
            process.kill()
    return process.returncode, log


@pytest.mark.parametrize("command", ["run", "record"])
def test_while_it_connects_to_the_api_server(silent, tmp_path, command):
    path = write_kubeconfig(tmp_path / "config", f"http://127.0.0.1:{silent.getsockname()[1]}", {"token": "t"})
    database = ["--database", tmp_path / "inquest.db", "--listen", "127.0.0.1:0"] if command == "run" else []
    code, log = stop_when_connected(silent, command, "--kubeconfig", path, *database)
    assert (code, "stopped before" in log) == (0, True), log


async def test_while_it_connects_to_the_database(silent, tmp_path):
    async with serving(api_server) as port:
        path = write_kubeconfig(tmp_path / "config", f"http://127.0.0.1:{port}", {"token": "t"})
        url = f"postgresql://inquest@127.0.0.1:{silent.getsockname()[1]}/inquest"
        code, log = await asyncio.to_thread(
            stop_when_connected, silent, "run", "--kubeconfig", path, "--database", url, "--listen", "127.0.0.1:0"
        )
    assert (code, "stopped before" in log) == (0, True), log


async def test_a_timeout_of_the_work_itself_is_not_taken_for_a_stop():
    with pytest.raises(TimeoutError):
        async with abandoned_on(asyncio.Event()):
            raise TimeoutError

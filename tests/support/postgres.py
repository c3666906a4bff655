"""A real PostgreSQL, and a database of either kind."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

from lab.ports import free_port

_FROM_CONDA = Path.home() / ".cache/inquest-lab/postgresql"


class Postgres:
    def __init__(self, programs):
        self._programs = programs
        # PostgreSQL refuses to run as root, and pytest's own folders are closed to anyone else.
        self._user = "nobody" if os.geteuid() == 0 else None
        self.folder = Path(tempfile.mkdtemp(prefix="inquest-postgres-"))
        if self._user:
            shutil.chown(self.folder, self._user)
        self.port = free_port()
        self._run("initdb", "-D", "data", "-U", "inquest", "-A", "trust", "-E", "UTF8", "--no-sync")

    def start(self):
        settings = f"-p {self.port} -k {self.folder} -h 127.0.0.1 -c fsync=off"
        self._run("pg_ctl", "-D", "data", "-l", "log", "-w", "-o", settings, "start")

    def stop(self):
        self._run("pg_ctl", "-D", "data", "-w", "-m", "immediate", "stop")

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        self._run("createdb", "-h", "127.0.0.1", "-p", str(self.port), "-U", "inquest", name)
        return f"postgresql://inquest@127.0.0.1:{self.port}/{name}"

    def _run(self, program, *arguments):
        done = subprocess.run(
            [self._programs / program, *arguments], cwd=self.folder, user=self._user, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr


def _programs():
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), *_FROM_CONDA.glob("bin/initdb")]
    if found or (found := list(filter(None, [shutil.which("initdb")]))):
        return Path(found[-1]).resolve().parent
    if shutil.which("micromamba") and os.geteuid() != 0:
        subprocess.run(
            ["micromamba", "create", "-qy", "-p", _FROM_CONDA, "-c", "conda-forge", "postgresql"], check=True
        )
        return _FROM_CONDA / "bin"
    pytest.skip("PostgreSQL's initdb is not installed; install the postgresql package")


@pytest.fixture(scope="session")
def postgres():
    server = Postgres(_programs())
    server.start()
    yield server
    server.stop()
    shutil.rmtree(server.folder)


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    """The location of an empty database."""
    if request.param == "sqlite":
        return str(tmp_path / "inquest.db")
    return request.getfixturevalue("postgres").new_database()

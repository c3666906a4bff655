"""Starts and stops a private lab cluster, with its own folder and ports."""

import os
import subprocess
from pathlib import Path
from typing import Self

from lab.ports import free_port

_SCRIPT = Path(__file__).parent / "lab"


class Lab:
    def __init__(self, folder: Path, **settings: str) -> None:
        self._environment = {**os.environ, "LAB_RUN": str(folder / "run"), "LAB_PORT": str(free_port(4)), **settings}
        self.kubeconfig = folder / "run" / "kubeconfig"
        self.audit_log = folder / "run" / "audit.log"

    def __call__(self, *arguments: str) -> None:
        done = subprocess.run([_SCRIPT, *arguments], env=self._environment, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)

    @property
    def kubectl(self) -> Path:
        done = subprocess.run([_SCRIPT, "bin"], env=self._environment, capture_output=True, text=True, check=True)
        return Path(done.stdout.strip(), "kubectl")

    def __enter__(self) -> Self:
        try:
            self("up")
        except BaseException:
            self("down")
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self("down")

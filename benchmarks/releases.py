"""Puts release 0.1.0 beside the working tree, so that one run can measure both."""

import compileall
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

_FIRST_COMMIT = "15e6051"


@dataclass(frozen=True)
class Release:
    name: str
    # `python -m collector` runs the code of the folder in which it starts. Both releases use the same libraries.
    folder: Path


CURRENT = Release("this tree", Path(__file__).parent.parent)


@contextmanager
def both_releases() -> Iterator[tuple[Release, Release]]:
    """Yields 0.1.0 and the working tree. Both are compiled, so that neither pays for that while it is timed."""
    archive = subprocess.run(["git", "archive", _FIRST_COMMIT], cwd=CURRENT.folder, capture_output=True, check=False)
    if archive.returncode:
        raise SystemExit(f"the checkout lacks commit {_FIRST_COMMIT}; run git fetch --unshallow")
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["tar", "--extract"], input=archive.stdout, cwd=scratch, check=True)
        releases = Release("0.1.0", Path(scratch)), CURRENT
        for release in releases:
            compileall.compile_dir(release.folder / "collector", quiet=1)
        yield releases

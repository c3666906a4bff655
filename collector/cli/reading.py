"""Reads the files that a command names, showing progress."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from collector import wording
from collector.cli import terminal
from collector.observations import Observation
from collector.sources import files


def read(paths: Sequence[Path]) -> Iterator[Observation]:
    """A path that does not exist is reported at once, before anything else is opened or made."""
    return _with_progress(files.find(paths))


def contents(paths: Sequence[Path]) -> Iterator[Observation]:
    return read(paths)


def _with_progress(inputs: list[files.Input]) -> Iterator[Observation]:
    sizes = [each.size for each in inputs]
    total = None if None in sizes else sum(filter(None, sizes))
    with terminal.progress("read", total, wording.size) as advance:
        yield from files.observations(inputs, advance)

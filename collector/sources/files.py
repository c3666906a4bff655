"""Observations from files and folders: recordings and dumps, told apart by what they hold."""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from collector import wording
from collector.errors import InquestError
from collector.kube.decoding import Unreadable
from collector.observations import Gap, Observation, Watched
from collector.sources import recording
from collector.sources.dumps import json_items, objects, pasted, yaml_items
from collector.sources.dumps.items import CUT_SHORT, Item, Malformed, OverLimit
from collector.sources.framing import MAX_OBJECT_BYTES, LineSplitter
from collector.sources.text import read_text

log = logging.getLogger(__name__)

STDIN = Path("-")
_EXPECTED = "give a recording, or what `kubectl get pods,events,nodes -A -o json` (or yaml) writes"
# A dump's folder also holds containers' logs, which can look like anything.
_NEVER_DATA = (".log", ".md", ".png", ".db")


@dataclass(frozen=True)
class Input:
    path: Path
    size: int | None
    named: bool  # A file that was only found in a folder may be anything.

    def __str__(self) -> str:
        return "standard input" if self.path == STDIN else str(self.path)


@dataclass
class _Tally:
    read: int = 0
    unreadable: int = 0
    first_problem: str = ""
    stopped: str = ""  # Why the rest of the file could not be read.

    def skip(self, where: str, error: Unreadable) -> None:
        self.unreadable += 1
        self.first_problem = self.first_problem or f"{where}: {error}"


def find(paths: Sequence[Path]) -> list[Input]:
    inputs = []
    for path in paths:
        try:
            if path == STDIN:
                inputs.append(Input(path, None, named=True))
            elif path.is_dir():
                inputs += [Input(each, each.stat().st_size, named=False) for each in _files_in(path)]
            else:
                inputs.append(Input(path, path.stat().st_size or None, named=True))
        except OSError as error:
            raise InquestError(f"cannot read {path}: {error.strerror}; check the path") from None
    return inputs


def observations(inputs: Sequence[Input], on_read: Callable[[int], object] = int) -> Iterator[Observation]:
    found = False
    for each in inputs:
        tally = _Tally()
        try:
            with _opened(each) as file:
                start, text = _peeked(read_text(file, on_read))
                yield from (
                    _read_recording(text, tally) if _is_recording(start) else _read_dump(_items(start, text), tally)
                )
        except Malformed as error:
            tally.stopped = str(error)
        _report(each, tally)
        found = found or tally.read > 0
    if not found:
        raise InquestError(f"no file there holds Kubernetes data; {_EXPECTED}")


def documents(inputs: Sequence[Input]) -> Iterator[dict[str, Any]]:
    """The objects of manifests, whole. Unlike evidence, a manifest that is damaged is of no use in part."""
    for each in inputs:
        with _opened(each) as file:
            start, text = _peeked(read_text(file, int))
            try:
                for item in () if _is_recording(start) else _items(start, text):
                    if (kind := objects.kind_of(item)) and isinstance(item.value.get("metadata"), dict):
                        yield {**item.value, "kind": kind}
            except Malformed as error:
                raise InquestError(f"{each} cannot be read: {error}; mend it") from None


@contextmanager
def _opened(source: Input) -> Iterator[BinaryIO]:
    try:
        with nullcontext(sys.stdin.buffer) if source.path == STDIN else source.path.open("rb") as file:
            yield file
    except OSError as error:
        raise InquestError(f"cannot read {source}: {error.strerror}; check the path and its permissions") from None
    except OverLimit as error:
        raise InquestError(f"{source} is refused: {error}; {_EXPECTED}") from None


def _files_in(folder: Path) -> list[Path]:
    visible = (
        path for path in folder.rglob("*") if not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    return sorted(
        path for path in visible if path.is_file() and path.name != "logs.txt" and path.suffix not in _NEVER_DATA
    )


def _report(source: Input, tally: _Tally) -> None:
    if not tally.read:
        why = f" ({problem})" if (problem := tally.first_problem or tally.stopped) else ""
        if source.named:
            raise InquestError(f"{source} holds no Kubernetes data{why}; {_EXPECTED}")
        log.warning("skipped %s, which holds no Kubernetes data%s", source, why)
        return
    if tally.unreadable:
        count = wording.plural(tally.unreadable, "object")
        log.warning("%s: skipped %s that cannot be read; the first is %s", source, count, tally.first_problem)
    if tally.stopped:
        log.warning("%s: %s; using the %s before that", source, tally.stopped, wording.plural(tally.read, "object"))


def _peeked(chunks: Iterator[str]) -> tuple[str, Iterator[str]]:
    """Enough to tell the format, which is the first line that is not blank; and the whole text."""
    head, chunks = "", pasted.without_surroundings(chunks)
    for chunk in chunks:
        head += chunk
        if "\n" in head.lstrip() or len(head) > MAX_OBJECT_BYTES:
            break
    return head.lstrip().partition("\n")[0], chain([head], chunks)


def _is_recording(start: str) -> bool:
    return recording.is_line(start.encode())


def _items(start: str, text: Iterator[str]) -> Iterator[Item]:
    return (json_items.read if start.startswith(("{", "[")) else yaml_items.read)(objects.without_logs(text))


def _read_recording(chunks: Iterator[str], tally: _Tally) -> Iterator[Observation]:
    times: tuple[datetime, ...] = ()
    try:
        for observation in _lines(chunks, tally):
            tally.read += 1
            # A gap is dated by its start, which may be before the recording's.
            if not isinstance(observation, Gap):
                times = min((observation.at, *times)), max((observation.at, *times))
            yield observation
    except Malformed as error:
        tally.stopped = str(error)
    if times:
        yield Watched(at=times[1], since=times[0])


def _lines(chunks: Iterator[str], tally: _Tally) -> Iterator[Observation]:
    splitter = LineSplitter()
    for chunk in chunks:
        for line in filter(bytes.strip, splitter.feed(chunk.encode())):
            try:
                yield recording.read_line(line)
            except Unreadable as error:
                tally.skip(f"line {tally.read + tally.unreadable + 1}", error)
    try:
        yield from map(recording.read_line, filter(bytes.strip, splitter.feed(b"\n")))
    except Unreadable:
        raise Malformed(CUT_SHORT) from None


def _read_dump(items: Iterator[Item], tally: _Tally) -> Iterator[Observation]:
    for item in items:
        if (kind := objects.kind_of(item)) is None:
            continue
        try:
            if change := objects.change_of(item):
                yield change
            tally.read += 1
        except Unreadable as error:
            tally.skip(f"a {kind}", error)

"""Reads an audit log that a command is given. A log with one entry on each line is read without parsing most lines."""

import codecs
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Protocol

from collector.kube.decoding import Unreadable
from collector.kubeclient.framing import LineSplitter
from collector.observations import Audited
from collector.sources.audit import entries
from collector.sources.audit.wrappings import Event
from collector.sources.files.archives import ChunkFile
from collector.sources.files.items import Malformed
from collector.sources.files.size_limits import UselessDataLimit

_HEAD = 2**17


class Report(Protocol):
    entries: int
    stop_reason: str

    def count_unreadable(self, where: str, error: Unreadable) -> None: ...


def has_entry_lines(file: ChunkFile) -> bool:
    """Whether most of the first lines are entries. A ticket that quotes a few is read as any other text."""
    if not entries.looks_like_entry(head := b"".join(_as_utf8(file, [bytes(file.peek(_HEAD))]))):
        return False
    lines = list(filter(bytes.strip, head.split(b"\n")))
    found = list(filter(entries.looks_like_entry, lines))
    for line in islice(found, 3) if 2 * len(found) > len(lines) else ():
        with suppress(Unreadable):
            return bool(entries.events_on(line))
    return False


def read_lines(file: ChunkFile, report: Report, limit: UselessDataLimit) -> Iterator[Audited]:
    splitter = LineSplitter()
    lines = chain.from_iterable(map(splitter.feed, chain(_as_utf8(file, file.chunks()), [b"\n"])))
    try:
        for number, line in enumerate(filter(bytes.strip, lines), 1):
            try:
                if not entries.looks_like_entry(line):
                    if _is_decoration(line, number):
                        limit.count_work()
                        continue
                    raise Unreadable("not an audit event")
                requests = entries.requests_on(line)
            except Unreadable as error:
                limit.count_work()
                report.count_unreadable(f"line {number}", error)
                continue
            limit.count_object(hash(line))
            report.entries += 1
            yield from (Audited(request.completed_at, request) for request in requests)
    except Malformed as error:
        report.stop_reason = str(error)


def _as_utf8(file: ChunkFile, chunks: Iterable[bytes]) -> Iterable[bytes]:
    """Windows PowerShell saves a command's output as UTF-16."""
    is_utf16 = bytes(file.peek(2)) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return map(str.encode, codecs.iterdecode(chunks, "utf-16", "replace")) if is_utf16 else chunks


def _is_decoration(line: bytes, number: int) -> bool:
    """A heading or a command on the first line, a code fence, or the bracket of a list."""
    return (number == 1 and b"}" not in line) or not line.strip(b"[]` \r")


def read_events(events: Iterable[Event], report: Report, limit: UselessDataLimit) -> Iterator[Audited]:
    """For the events of a document in any other layout."""
    for event in events:
        limit.count_object(hash(str(event)))
        try:
            if request := entries.request_of(event):
                yield Audited(request.completed_at, request)
                continue
        except Unreadable as error:
            report.count_unreadable("an audit event", error)
        report.entries += 1  # The caller counts what is yielded.

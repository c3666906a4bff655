"""Reads one file of any supported format, and reports what could not be read."""

import logging
import math
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from itertools import chain
from pathlib import PurePath

from collector.kube.decoding import Unreadable
from collector.kubeclient.framing import LineSplitter
from collector.observations import Gap, Observation, RecordedPeriod
from collector.sources.audit.wrappings import events_in
from collector.sources.files import audit_logs, objects, recording
from collector.sources.files.archives import ChunkFile
from collector.sources.files.container_logs import ContainerLog, LogFinder
from collector.sources.files.dumps import exports, json_items, omissions, yaml_items
from collector.sources.files.dumps.batches import DecodedItem
from collector.sources.files.dumps.completeness import ExportTally
from collector.sources.files.items import CUT_SHORT, Item, Malformed
from collector.sources.files.kubectl_text import reader
from collector.sources.files.kubectl_text.blocks import Block, UnusableText
from collector.sources.files.kubectl_text.pod_names import PodName
from collector.sources.files.kubectl_text.scanner import Scanner
from collector.sources.files.sections import SectionFormat, SectionSplitter, TextSection
from collector.sources.files.size_limits import UselessDataLimit
from collector.util.humanize import plural
from collector.util.text import NotText, read_text

log = logging.getLogger(__name__)

Entry = Observation | Item | DecodedItem | Block | ContainerLog

# Longer than a line of a recording, and far shorter than a dump that is all on one line.
_MAX_FIRST_LINE = 4 * 2**20
_VALUES_PER_DOCUMENT = 25
# JSON or YAML up to this size is read again as loose text if it holds no object.
_MAX_FRAGMENT = 2**20
# Text is given to a pod that it does not name only if no other pod fits, so a dump's first pods are enough to tell.
_MAX_POD_CANDIDATES = 1000
# Prose can begin like JSON or YAML. A section that fails to parse and has none of these words is taken for prose.
_DATA_KEYWORDS = re.compile(r"apiVersion|kind\W{0,2}:|metadata|schema_version|\bName:|LAST SEEN")
_FALSE_INDENT = re.compile("(?m)^[\xa0\u2000-\u200b\u202f\u2060\u3000]")


@dataclass
class ReadReport:
    name: str
    is_argument: bool  # The user named the file. A file found in a folder or an archive may hold anything.
    entries: int = 0
    unreadable: int = 0
    first_unreadable: str = ""
    stop_reason: str = ""  # Why the rest of the file, or of one section, could not be read.
    unusable_text: str = ""  # Describes kubectl output that Inquest cannot use, and the command to run instead.
    skip_reason: str = ""  # Why text that may be only prose was skipped.
    is_export: bool = False  # The file begins like an export, whether or not a bundle follows.
    manifest_problem: str = ""  # Why a manifest in the file may have been passed over.
    tally: ExportTally = field(default_factory=ExportTally)

    def count_unreadable(self, where: str, error: Unreadable) -> None:
        self.unreadable += 1
        self.first_unreadable = self.first_unreadable or f"{where}: {error}"

    @property
    def problem(self) -> str:
        return self.first_unreadable or self.stop_reason or self.skip_reason

    def warn(self) -> None:
        if self.unreadable:
            count = plural(self.unreadable, "object")
            log.warning("%s: skipped %s that cannot be read, starting with %s", self.name, count, self.first_unreadable)
        if self.stop_reason:
            count = plural(self.entries, "object")
            log.warning("%s: %s; using the %s that could be read", self.name, self.stop_reason, count)
        for fault in self.tally.faults()[:1] if not self.stop_reason else ():
            log.warning("%s: %s; using the bundles that could be read", self.name, fault)
        if self.unusable_text:
            log.warning("%s: skipped %s", self.name, self.unusable_text)


class _Copy:
    """Passes on the chunks of a section, and keeps them while they are few."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks, self._kept, self._size = chunks, list[str](), 0

    def __iter__(self) -> "_Copy":
        return self

    def __next__(self) -> str:
        chunk = next(self._chunks)
        self._size += len(chunk)
        if self._size <= _MAX_FRAGMENT:
            self._kept.append(chunk)
        return chunk

    def is_at_end(self) -> bool:
        """The next chunk is read to find out, and is passed on later."""
        if chunk := next(self._chunks, ""):
            self._chunks = chain([chunk], self._chunks)
        return not chunk

    def text(self) -> str:
        deque(self, maxlen=0)
        return "".join(self._kept) if self._size <= _MAX_FRAGMENT else ""


def read_entries(file: ChunkFile, report: ReadReport, limit: UselessDataLimit, *, loose_ok: bool) -> Iterator[Entry]:
    """An item is yielded only if it is a Kubernetes object or part of an export.

    With `loose_ok`, damaged text is repaired, and the text that is in no known format is searched for failures.
    """
    if audit_logs.has_entry_lines(file):
        yield from audit_logs.read_lines(file, report, limit)
        return
    scanner, log_finder = Scanner(limit), LogFinder()
    chunks = log_finder.tap(_decode(file, report)) if loose_ok else _note_false_indent(_decode(file, report), report)
    for whole in SectionSplitter(chunks, limit, scanner.feed if loose_ok else None):
        section = replace(whole, chunks=(copy := _Copy(whole.chunks)))
        head, entries_before = "", report.entries
        for chunk in section.chunks:
            head += chunk
            if "\n" in chunk or len(head) > _MAX_FIRST_LINE:
                break
        report.is_export |= "schema_version" in head[:200]
        is_yaml = section.format is SectionFormat.YAML
        is_shortened = (
            loose_ok and is_yaml and not report.is_export and omissions.has_omission(head) and copy.is_at_end()
        )
        try:
            for entry in (
                _read_shortened(head, report, limit)
                if is_shortened
                else _read_section(section, head, report, limit, _MAX_POD_CANDIDATES if loose_ok else math.inf)
            ):
                if isinstance(entry, UnusableText):
                    report.unusable_text = report.unusable_text or entry.description
                    scanner.feed("\n".join(entry.lines) if loose_ok else "")
                    continue
                report.entries += 1
                if report.entries <= _MAX_POD_CANDIDATES:
                    _mention_pod(entry, scanner)
                yield entry
        except Malformed as error:
            if report.entries > entries_before or _DATA_KEYWORDS.search(head):
                report.stop_reason = report.stop_reason or str(error)
            else:
                report.skip_reason = report.skip_reason or str(error)
        if loose_ok and section.format is not SectionFormat.PRINTED and not report.is_export:
            text = copy.text()
            if (report.entries == entries_before and not is_shortened) or (
                section.format is SectionFormat.JSON and omissions.has_omission(text)
            ):
                scanner.feed(text)
    if scanner.has_skipped:
        report.stop_reason = report.stop_reason or "text was skipped after 1 MiB of it showed no failure"
    # Any object may mention an error, so only a file that is nothing but a log gets a note.
    logs = [found for found in log_finder.finish() if not (found.is_survived and report.entries)]
    blocks = scanner.finish(trust_prose=report.is_argument and not report.entries, keep_crashes=bool(logs))
    if blocks or logs:
        report.entries, report.unusable_text = report.entries + len(blocks) + len(logs), ""
        yield from blocks
        yield from logs


def read_log(file: ChunkFile, report: ReadReport, path: PurePath) -> list[ContainerLog]:
    """A log in a dump's folder is never searched for objects, since it can look like any format."""
    finder = LogFinder(path)
    deque(finder.tap(_decode(file, report)), maxlen=0)
    return finder.finish()


def _read_shortened(text: str, report: ReadReport, limit: UselessDataLimit) -> Iterator[Item | UnusableText]:
    items, rest = omissions.split(text, limit)
    for item in items:
        limit.count_object(objects.identity_of(item))
        yield item
    if rest:
        report.stop_reason = report.stop_reason or "parts of the text are left out"
        yield UnusableText("", tuple(rest.split("\n")))


def _mention_pod(entry: Entry, scanner: Scanner) -> None:
    match entry.value if isinstance(entry, Item) else entry.manifest if isinstance(entry, Block) else None:
        case {"kind": "Pod", "metadata": {"name": str(name)} as metadata, "status": {"phase": str(phase)} as status}:
            scanner.mention(PodName(name, str(metadata.get("namespace", ""))), phase, str(status.get("message") or ""))


def _decode(file: ChunkFile, report: ReadReport) -> Iterator[str]:
    try:
        yield from read_text(file)
        report.stop_reason = str(file.error or report.stop_reason)
    except NotText as error:
        report.stop_reason = str(error)


def _note_false_indent(chunks: Iterator[str], report: ReadReport) -> Iterator[str]:
    line = 1
    for chunk in chunks:
        if not (chunk.isascii() or report.manifest_problem) and (space := _FALSE_INDENT.search(chunk)):
            at = line + chunk.count("\n", 0, space.start())
            report.manifest_problem = f"line {at} is indented with U+{ord(space[0]):04X}, not with plain spaces"
        line += chunk.count("\n")
        yield chunk


def _read_section(
    section: TextSection, head: str, report: ReadReport, limit: UselessDataLimit, whole_items: float
) -> Iterator[Entry | UnusableText]:
    chunks, is_json = chain([head], section.chunks), section.format is SectionFormat.JSON
    if section.format is SectionFormat.PRINTED:
        yield from reader.read(chunks, section.command, limit)
    elif is_json and '"source"' in head and recording.is_line(head.partition("\n")[0].encode()):
        yield from _with_recorded_period(_read_recording(chunks, report, limit))
    else:
        read = partial(json_items.read, whole_items=whole_items) if is_json else yaml_items.read
        for item in read(chunks, section.line):
            if isinstance(item, DecodedItem):
                limit.count_object(item.identity)
                yield item
            elif events := list(events_in(item.value)):
                yield from audit_logs.read_events(events, report, limit)
            elif objects.kind_of(item):
                limit.count_object(objects.identity_of(item))
                yield item
            elif exports.is_exported(item):
                limit.count_object(str(item.value.get("id"))[:64] if isinstance(item.value, dict) else None)
                report.tally.add(item)
                yield item
            else:
                if isinstance(item.value, dict) and "spec" in item.value and item.value.keys() & {"kind", "metadata"}:
                    missing = "metadata" if "kind" in item.value else "kind"
                    report.manifest_problem = report.manifest_problem or f"an object has no {missing}"
                limit.count_work(1 + item.value_count // _VALUES_PER_DOCUMENT)


def _read_recording(chunks: Iterator[str], report: ReadReport, limit: UselessDataLimit) -> Iterator[Observation]:
    splitter = LineSplitter()
    for chunk in chunks:
        for line in filter(bytes.strip, splitter.feed(chunk.encode())):
            try:
                observation = recording.read_line(line)
            except Unreadable as error:
                limit.count_work()
                report.count_unreadable(f"line {report.entries + report.unreadable + 1}", error)
            else:
                limit.count_object(hash(line))
                yield observation
    try:
        yield from map(recording.read_line, filter(bytes.strip, splitter.feed(b"\n")))
    except Unreadable:
        report.stop_reason = report.stop_reason or CUT_SHORT


def _with_recorded_period(observations: Iterator[Observation]) -> Iterator[Observation]:
    times: tuple[datetime, ...] = ()
    for observation in observations:
        # A gap is dated by its start, which may be before the recording began.
        if not isinstance(observation, Gap):
            times = min((observation.at, *times)), max((observation.at, *times))
        yield observation
    if times:
        yield RecordedPeriod(at=times[1], since=times[0])

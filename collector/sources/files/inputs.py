"""Reads the files, folders and archives that a command names: recordings, dumps, kubectl's text and exports."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from collector.incidents.model.bundle import Bundle
from collector.kube.decoding import Unreadable
from collector.observations import Change, Observation
from collector.sources.files import log_matching, objects, repairs
from collector.sources.files.archives import Progress, is_container_log, may_be_data, members
from collector.sources.files.container_logs import ContainerLog
from collector.sources.files.dumps import exports
from collector.sources.files.dumps.batches import DecodedItem
from collector.sources.files.dumps.completeness import ExportTally
from collector.sources.files.entries import Entry, ReadReport, read_entries, read_log
from collector.sources.files.items import CUT_SHORT, Item
from collector.sources.files.kubectl_text.blocks import Block
from collector.sources.files.kubectl_text.pasted_input import PastedInput
from collector.sources.files.size_limits import NoUsefulData, OverLimit, UselessDataLimit
from collector.util.errors import InquestError

log = logging.getLogger(__name__)

STDIN = Path("-")
_GIVE_DUMP = "give a recording, or the output of `kubectl get pods,events,nodes -A -o json` (or yaml)"
_GIVE_EXPORT = "give the output of `inquest export` as JSON, JSON Lines or YAML"
_EXPORT_AGAIN = "export the incident again, or run `inquest verify` to list every problem"
_DOCUMENTS_PER_EMPTY_FILE = 5


@dataclass(frozen=True)
class Input:
    path: Path
    size: int | None
    is_argument: bool  # The user named the file. A file found in a folder may hold anything.

    def __str__(self) -> str:
        return "standard input" if self.path == STDIN else str(self.path)


@dataclass(frozen=True)
class IncompleteExport:
    reason: str  # Why the export could not be read to its end.


def find(paths: Sequence[Path]) -> list[Input]:
    inputs = []
    for path in paths:
        try:
            if path == STDIN:
                inputs.append(Input(path, None, is_argument=True))
            elif path.is_dir():
                files = sorted(file for file in path.rglob("*") if may_be_data(file.relative_to(path)))
                inputs += [Input(file, file.stat().st_size, is_argument=False) for file in files if file.is_file()]
            else:
                inputs.append(Input(path, path.stat().st_size or None, is_argument=True))
        except OSError as error:
            raise InquestError(f"cannot read {path}: {error.strerror}; check the path") from None
    return inputs


def observations(inputs: Sequence[Input], on_read: Progress = int) -> Iterator[Observation]:
    return (content for content in contents(inputs, on_read, exports_ok=False) if not isinstance(content, Bundle))


def contents(
    inputs: Sequence[Input], on_read: Progress = int, *, exports_ok: bool = True
) -> Iterator[Observation | Bundle]:
    """Yields observations, and the bundles of exports. An invalid bundle is an error."""
    pasted, uids, any_has_data = PastedInput(), repairs.ScrubbedUids(), False
    logs: list[tuple[str, ContainerLog]] = []
    for source in inputs:
        has_data = False
        for report, entry in _read_source(source, on_read, _GIVE_DUMP, loose_ok=True):
            if entry is None:
                _warn_or_raise(report, is_rest_of_archive=has_data and report.name == str(source))
                has_data |= report.entries > 0
            elif isinstance(entry, Block):
                pasted.add(entry, report.name)
            elif isinstance(entry, ContainerLog):
                logs.append((report.name, entry))
            elif isinstance(entry, Item) and not objects.kind_of(entry):
                yield from _bundle(entry, report, exports_ok)
            elif observation := _change(entry, report, uids) if isinstance(entry, (DecodedItem, Item)) else entry:
                if isinstance(observation, Change):
                    pasted.known.add(observation)
                yield observation
        if source.is_argument and not has_data:
            raise InquestError(f"no file in {source} holds Kubernetes data; {_GIVE_DUMP}")
        any_has_data |= has_data
    if not any_has_data:
        raise InquestError(f"none of the given files holds Kubernetes data; {_GIVE_DUMP}")
    yield from pasted.observations()
    yield from log_matching.observations(logs, pasted.known)


def documents(inputs: Sequence[Input]) -> Iterator[dict[str, Any]]:
    """Yields the complete objects of manifests. A damaged file is an error, because part of a manifest misleads."""
    for source in inputs:
        for report, entry in _read_source(source, int, _GIVE_DUMP):
            if entry is None:
                problem = report.manifest_problem or report.stop_reason
                if reason := problem or (report.is_argument and not report.entries and report.skip_reason):
                    raise InquestError(f"{report.name} cannot be read: {reason}; fix the file")
            elif isinstance(entry, Item) and (kind := objects.kind_of(entry)):
                value = objects.unwrap_watch_event(entry.value)[1]
                if isinstance(value.get("metadata"), dict):
                    try:
                        yield objects.without_lone_surrogates({**value, "kind": kind})
                    except OverLimit as error:
                        raise InquestError(f"{report.name} is refused: {error}; fix the file") from None
                elif "spec" in value:
                    report.manifest_problem = report.manifest_problem or f"a {kind} has no metadata"


def checked_bundles(
    inputs: Sequence[Input], on_read: Progress = int
) -> Iterator[tuple[str, exports.CheckedBundle | IncompleteExport | ExportTally]]:
    """Yields every bundle, valid or not, with the name of its file."""
    any_has_export = False
    for source in inputs:
        has_export, file_is_export, problem = False, False, ""
        for report, entry in _read_source(source, on_read, _GIVE_EXPORT):
            if isinstance(entry, Item) and exports.is_exported(entry):
                has_export = file_is_export = True
                if checked := exports.check(entry):
                    yield report.name, checked
            elif entry is None:
                problem = report.problem
                if file_is_export and not report.stop_reason:
                    yield report.name, report.tally
                # In an archive of exports, a file that cannot be unpacked may have been one more export.
                if problem and (file_is_export or report.is_export or (has_export and report.stop_reason)):
                    if report.stop_reason or not file_is_export:
                        has_export = True
                        yield report.name, IncompleteExport(problem)
                elif not file_is_export and not report.is_argument:
                    log.warning("skipped %s, which is not an export%s", report.name, _in_brackets(problem))
                file_is_export = False
        if source.is_argument and not has_export:
            raise InquestError(f"{source} is not an export{_in_brackets(problem)}; {_GIVE_EXPORT}")
        any_has_export |= has_export
    if not any_has_export:
        raise InquestError(f"none of the given files is an export; {_GIVE_EXPORT}")


def _read_source(
    source: Input, on_read: Progress, fix: str, *, loose_ok: bool = False
) -> Iterator[tuple[ReadReport, Entry | None]]:
    """Yields the entries of each file in the source, then None at the end of the file."""
    limit, name = UselessDataLimit(), str(source)
    try:
        with nullcontext(sys.stdin.buffer) if source.path == STDIN else source.path.open("rb") as file:
            for member in members(file, limit, on_read):
                name = " in ".join((*reversed(member.names), str(source)))
                report = ReadReport(name, source.is_argument and not member.names)
                path = Path(member.names[-1]) if member.names else source.path
                if not report.is_argument and is_container_log(path):
                    yield from ((report, found) for found in read_log(member.file, report, path) if loose_ok)
                    continue
                try:
                    entries = read_entries(member.file, report, limit, loose_ok=loose_ok)
                    yield from ((report, entry) for entry in entries)
                    limit.count_work(0 if report.entries else _DOCUMENTS_PER_EMPTY_FILE)
                except NoUsefulData as error:
                    if report.is_argument or report.entries or limit.looks_like_bomb:
                        raise
                    report.skip_reason = str(error)
                    limit.reset()
                yield report, None
    except OSError as error:
        raise InquestError(f"cannot read {source}: {error.strerror}; check the path and its permissions") from None
    except OverLimit as error:
        raise InquestError(f"{name} is refused: {error}; {fix}") from None


def _change(item: Item | DecodedItem, report: ReadReport, uids: repairs.ScrubbedUids) -> Change | None:
    if isinstance(item, DecodedItem):
        return item.change if uids.are_real(item.change.object) else _change(item.whole(), report, uids)
    kind, value = objects.kind_of(item) or "", objects.unwrap_watch_event(item.value)[1]
    uids.remove(kind, value)
    # JSON that is cut short does not parse, but YAML may.
    if item.value_count and kind == "Pod" and repairs.name_cut_container(value):
        report.stop_reason = report.stop_reason or CUT_SHORT
    try:
        return objects.change_of(item)
    except Unreadable as error:
        report.entries -= 1
        report.count_unreadable(f"a {objects.kind_of(item)}", error)
        return None
    except OverLimit as error:
        raise InquestError(f"{report.name} is refused: {error}; {_GIVE_DUMP}") from None


def _bundle(item: Item, report: ReadReport, exports_ok: bool) -> Iterator[Bundle]:
    if not exports_ok:
        if report.is_argument:
            raise InquestError(f"{report.name} is an export, but this command needs cluster data; {_GIVE_DUMP}")
        report.entries, report.skip_reason = report.entries - 1, "the file is an export"
    elif checked := exports.check(item):
        if checked.bundle is None:
            fix = "upgrade Inquest" if checked.is_newer_schema else _EXPORT_AGAIN
            raise InquestError(f"{report.name} is refused: {checked.name} {checked.problem}; {fix}")
        yield checked.bundle


def _warn_or_raise(report: ReadReport, *, is_rest_of_archive: bool) -> None:
    if is_rest_of_archive and not report.entries:
        log.warning("%s: %s; using the files before the error", report.name, report.problem)
    elif report.entries or (report.unusable_text and not report.is_argument):
        report.warn()
    elif report.unusable_text:
        raise InquestError(f"{report.name} holds only {report.unusable_text}")
    elif report.is_argument:
        raise InquestError(f"{report.name} holds no Kubernetes data{_in_brackets(report.problem)}; {_GIVE_DUMP}")
    else:
        log.warning("skipped %s, which holds no Kubernetes data%s", report.name, _in_brackets(report.problem))


def _in_brackets(problem: str) -> str:
    return f" ({problem})" if problem else ""

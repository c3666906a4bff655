"""Finds the container logs that end in an out-of-memory error, in pasted text and in `kubectl cluster-info dump`."""

import re
import textwrap
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import PurePath

from collector.incidents.parsers import crash_log, log_lines
from collector.incidents.parsers.crash_log import Ending
from collector.redaction.redactor import MAX_TEXT
from collector.sources.files.kubectl_text import pod_names
from collector.sources.files.sections import LOG_MARKER

# Of each log, and of the text outside the logs of a dump. Only the end is kept.
_MAX_KEPT = 2**19
_MAX_LOGS = 1000
_STORED_LINES = 100
_BOUNDARY = re.compile(r"[ ]{0,8}(?:```|~~~|\{code[:}]|\{noformat\})|[$%] |[\w.-]{1,64}@[\w.-]{1,64}:\S{0,200}[$#] ")
# The lines of an object or a table from kubectl. A message among them is the object's, and no log.
_OBJECT = re.compile(
    r"""[ ]{0,40}+(?:-[ ])?"?(?:
        (?:Name|Namespace|Containers|Init[ ]Containers|Events|Conditions|State|Last[ ]State|Exit[ ]Code|Restart[ ]Count
          |apiVersion|kind|items|metadata|spec|status|containerStatuses|lastState|terminated|exitCode)"?:
        | \{[ ]?"(?:at|apiVersion|kind|metadata|schema_version)":
        | (?:NAMESPACE[ ]{1,80})?(?:NAME|LAST[ ]SEEN)[ ]{2} | Type[ ]{1,80}Reason[ ])""",
    re.VERBOSE,
)
_TERMINATION_MESSAGE = re.compile(r"(?s)Reason: {1,20}Error\n {0,40}Message: {1,20}(.{1,4096}?)\n {0,40}Exit Code:")
_LOGS_COMMAND = re.compile(
    r"\b(?:kubectl|oc|k)(?: {1,8}[^ |;]{1,300}){0,12}? {1,8}logs((?: {1,8}[^ |;>]{1,300}){1,20})"
)
_FLAGS_WITH_VALUE = ("-n", "--namespace", "-c", "--container", "-l", "--selector", "--tail", "--since", "--context")
_PROSE = re.compile(r"\?$|(?:^| )(?:I|[Ww]e|[Mm]y|[Oo]ur|[Tt]hanks|[Pp]lease|[Hh]elp|[Aa]ny idea)\b")


@dataclass(frozen=True)
class ContainerLog:
    text: str = ""
    namespace: str = ""
    pod: str = ""
    container: str = ""
    is_previous: bool = False
    is_dumped: bool = False  # From a dump, which also has the logs of containers that are running.
    is_message: bool = False  # A termination message, which the reader of a fragment leaves out.
    is_survived: bool = False  # The log has an out-of-memory error, but goes on. It then has no text.


class _Tail:
    """The end of a text. The parts are joined only once, because a large dump has thousands of them."""

    def __init__(self) -> None:
        self._parts, self._size = deque[str](), 0

    def add(self, text: str) -> None:
        if text:
            self._parts.append(text)
        self._size += len(text)
        while self._parts and self._size - len(self._parts[0]) >= _MAX_KEPT:
            self._size -= len(self._parts.popleft())

    def text(self) -> str:
        return "".join(self._parts)[-_MAX_KEPT:]


class LogFinder:
    """Reads one file's text on its way to the other readers."""

    def __init__(self, path: PurePath | None = None) -> None:
        """`path` is that of a file in a dump that holds only logs."""
        self._path = path
        self._found: list[ContainerLog] = []
        self._dumped: ContainerLog | None = None
        self._log, self._loose = _Tail(), _Tail()

    def tap(self, chunks: Iterator[str]) -> Iterator[str]:
        for chunk in chunks:
            at = 0
            for marker in LOG_MARKER.finditer(chunk):
                self._keep(chunk[at : marker.start()])
                if self._dumped and len(self._found) < _MAX_LOGS:
                    self._found += _if_out_of_memory(self._dumped, self._log.text())
                namespace, _, pod = marker["pod"].partition("/")
                started = ContainerLog("", namespace, pod, marker["container"], is_dumped=True)
                self._dumped, self._log, at = started if marker[1] == "START" else None, _Tail(), marker.end()
            self._keep(chunk[at:])
            yield chunk

    def finish(self) -> list[ContainerLog]:
        loose = self._loose.text()
        if self._path:
            match self._path.parts[-8:]:
                case ("namespaces", namespace, "pods", pod, container, _, "logs", "previous.log"):
                    owner = ContainerLog("", namespace, pod, container, is_previous=True, is_dumped=True)
                    self._found += _if_out_of_memory(owner, loose)
        elif not crash_log.may_have_signature(loose):
            pass
        elif len(loose) < _MAX_KEPT:
            for message in _TERMINATION_MESSAGE.findall(loose):
                self._found += _if_out_of_memory(ContainerLog(is_message=True), re.sub(r"(?m)^ +", "", message))
            for owner, lines in _passages(loose):
                self._found += _if_out_of_memory(owner, _without_prose(textwrap.dedent("\n".join(lines))))
        else:
            *_, (owner, lines) = _passages(loose.partition("\n")[2])
            self._found += _if_out_of_memory(owner, "\n".join(lines))
        return self._found[:_MAX_LOGS]

    def _keep(self, text: str) -> None:
        (self._log if self._dumped else self._loose).add(text)


def _if_out_of_memory(owner: ContainerLog, text: str) -> Iterator[ContainerLog]:
    if crash_log.may_have_signature(text):
        if (ending := Ending.of(text)).message:
            yield replace(owner, text=ending.excerpt(_STORED_LINES, MAX_TEXT // 2))
        elif ending.has_signature and not (owner.is_dumped or owner.is_message):
            yield replace(owner, is_survived=True)


def _passages(text: str) -> Iterator[tuple[ContainerLog, list[str]]]:
    """The text between commands, code fences and kubectl's objects, each part with the pod that a command names."""
    owner, lines, in_object = ContainerLog(), list[str](), False
    for line in text.split("\n")[-2 * log_lines.MAX_LINES :]:
        command = _LOGS_COMMAND.search(line, 0, 1000) if " logs " in line else None
        is_command = bool(command or ("kubectl " in line and pod_names.in_command(line[:1000])))
        is_object = bool(_OBJECT.match(line)) and (in_object or not lines or not line.startswith(" "))
        if is_command or is_object or _BOUNDARY.match(line):
            yield owner, lines
            owner = _owner(command[1]) if command else ContainerLog() if is_command or any(lines) else owner
            lines, in_object = [], is_object
        elif not (in_object := in_object and (not line or line[0] == " ")):
            lines.append(line)
    yield owner, lines


def _owner(arguments: str) -> ContainerLog:
    words = arguments.replace("=", " ").split()
    before = dict(pairwise(words))
    pairs = pairwise(["", *words])
    operands = [word for previous, word in pairs if word[0] != "-" and previous not in _FLAGS_WITH_VALUE]
    pod, container, *_ = (*operands, "", "")
    pod, container = pod.removeprefix("pod/"), before.get("-c") or before.get("--container") or container
    namespace = before.get("-n") or before.get("--namespace") or ""
    namespace, pod, container = (name if pod_names.is_name(name) else "" for name in (namespace, pod, container))
    return ContainerLog("", namespace, pod, container, is_previous="-p" in words or "--previous" in words)


def _without_prose(text: str) -> str:
    """Drops what a person wrote under the log."""
    paragraphs = text.rstrip().split("\n\n")
    while len(paragraphs) > 1 and _PROSE.search(paragraphs[-1]) and not log_lines.parse(paragraphs[-1]).header:
        if Ending.of(paragraphs[-1]).message:
            break
        paragraphs.pop()
    return "\n\n".join(paragraphs)

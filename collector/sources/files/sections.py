"""Finds the data in text copied from a terminal or a ticket, and skips prompts, warnings, code fences and prose."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cache

from collector.sources.files.kubectl_text import events, normalize
from collector.sources.files.size_limits import UselessDataLimit


class SectionFormat(Enum):
    JSON = "json"
    YAML = "yaml"
    PRINTED = "printed"


# Each pattern begins with the newline before its line, which the regular expression engine finds fastest.
_FENCE = r"(?:```|~~~|\{code[:}]|\{noformat\})"  # Markdown's and Jira's.
_TOOL = r"(?:sudo[ ])?(?:kubectl|kubectl\.exe|k|oc|cat|helm)[ ]"
_PROMPT = rf"""(?:\([^)\n]{{1,80}}\)[ ]?){{0,3}}(?:
      (?:PS[ ]|PS(?=>)|[A-Z]:\\)[^>\n]{{0,200}}>
    | \[[^\]\n{{"]{{1,200}}\][ ]?[$\#%]
    | [\w.-]{{1,64}}@[\w.-]{{1,64}}(?:[ ]MINGW|[^$%\#>\n]{{0,200}}[$%\#>](?![^ \n]))
    | (?:[\w.~/:-]{{0,100}}(?<!:)[ ]?[$%] | [\w.~/:-]{{1,100}}(?:\#|(?<!:)[ ]\#(?=[ ]{_TOOL})))(?![^ \n])
    | [\u276f\u279c\u03bb\u256d\u2570\u250c\u2514] | \^C | (?:[>+][ ])?(?={_TOOL})
)"""
_ROOT_PROMPT = rf"\#[ ](?={_TOOL})"
_STDERR = r"""(?:Warning|WARNING):[ ] | [IWEF]\d{4}[ ]\d\d: | No[ ]resources[ ]found | Error[ ]from[ ]server
    | Unable[ ]to[ ]connect | error:[ ](?:the|You)[ ]"""
_START = re.compile(
    rf"""\n(?P<indent>[ \t]{{0,40}}+)(?:
      (?P<fence>{_FENCE})
    | (?P<prompt>{_PROMPT}|{_ROOT_PROMPT})
    | (?P<printed>Name:[ \t\xa0] | Events:[ ]*\n | Type\s+Reason\s+Age\s | Pod[ ]'\S+':[ ]error
        | (?:EVENT\s+)?(?:NAMESPACE\s+)?(?:LAST[ ]?SEEN|NAME)[ \t\xa0]+[A-Z] | {events.ROW_START})
    | (?P<yaml>---\s{{1,80}}[{{\[] | \{{\s{{0,80}}[A-Za-z]+: | (?:-[ ]+)?(?!https?:)["']?[a-z][\w.-]{{0,80}}["']?:
        (?:[ ]*\n | [ \t]+(?:[&\[{{"'|>\#] | \S{{1,400}}[ \t]*(?:\#|\n|\Z))))
    | (?P<json>\{{\s{{0,400}}(?:["}}]|\Z) | \[\s{{0,400}}(?:[{{\[\]]|\Z))
    )""",
    re.VERBOSE,
)
_KERNEL_LINE = r"""\[[ ]{0,8}\d{1,9}\.\d{1,9}\][ ] | (?![a-z]\w{0,40}:[ ])[^\n{}"]{0,120}?
    (?:[ ]kernel:[ ] | [ ]invoked[ ]oom-killer: | oom-kill:constraint= | ut[ ]of[ ]memory:[ ]Kill)"""
# These end a section when another format follows with no prompt or fence between.
_DUMP_START = r'apiVersion:[ ]\S+\n | \{\s{0,8}"(?:apiVersion|kind|schema_version)"'
_PRINTED_TEXT_START = r"Name:[ \t] | (?:NAMESPACE[ \t]+)?(?:LAST[ ]SEEN|NAME)[ \t]+[A-Z]"
_UNINDENTED = re.compile(r"\n[^ ]")
LOG_MARKER = re.compile(r"==== (START|END) logs for container (?P<container>\S+) of pod (?P<pod>\S+) ====(?:\n|\Z)")
# Searching this many lines costs as much as parsing one empty document.
_LINES_PER_DOCUMENT, _UNINDENTED_LINES_PER_DOCUMENT = 20, 50


@dataclass(frozen=True)
class TextSection:
    format: SectionFormat
    line: int
    command: str  # The prompt line above the section, if any.
    chunks: Iterator[str]


class SectionSplitter:
    def __init__(self, chunks: Iterator[str], limit: UselessDataLimit, on_loose: Callable[[str], None] | None) -> None:
        """With `on_loose` the text is normalized, and what lies between sections is passed to that function."""
        chunks = filter(None, _without_logs(chunks))
        self._chunks, self._limit = filter(None, normalize.normalized(chunks)) if on_loose else chunks, limit
        self._on_loose = on_loose or len
        # The character at `_at` is already consumed, but is kept because the patterns begin with a newline.
        self._text, self._at, self._line = "\n", 0, 1

    def __iter__(self) -> Iterator[TextSection]:
        """Asking for the next section skips the unread rest of the current section."""
        command, fence_indent = "", 0
        while self._has_more():
            start = None if self._text.isspace() else _START.search(self._text, self._at)
            skipped = self._take(start.start() if start else len(self._text) - 1)
            self._limit.count_work(bool(start) + skipped.count("\n") // _LINES_PER_DOCUMENT)
            self._on_loose(skipped)
            if start is None:
                continue
            if start["fence"]:
                fence_indent = len(start["indent"])
                self._take_line()
                self._on_loose("```")
            elif start["prompt"] is not None:
                self._on_loose(command := self._take_line())
            else:
                section_format = SectionFormat(start.lastgroup)
                chunks = self._section_chunks(section_format, fence_indent)
                yield TextSection(section_format, self._line, command, chunks)
                deque(chunks, maxlen=0)
                command = ""

    def _section_chunks(self, section_format: SectionFormat, indent: int) -> Iterator[str]:
        end_pattern, position = _end_pattern(section_format, indent), self._at + 1
        while self._has_more():
            # Most of a large dump is indented, and so cannot end the section.
            if not (indent or _UNINDENTED.search(self._text, self._at)):
                position = 0
                yield self._take(len(self._text) - 1)
                continue
            end = None if self._text.isspace() else end_pattern.search(self._text, max(self._at, position))
            chunk, position = self._take(end.start() if end else len(self._text) - 1), 0
            # Every unindented line was matched against the prompt pattern.
            self._limit.count_work((chunk.count("\n") - chunk.count("\n ")) // _UNINDENTED_LINES_PER_DOCUMENT)
            yield re.sub(rf"(?m)^ {{1,{indent}}}", "", chunk) if indent else chunk
            if end:
                if not end["stderr"]:
                    return
                self._limit.count_work()
                self._on_loose(self._take_line())
                yield "\n"  # Keeps the line numbers in errors correct.

    def _has_more(self) -> bool:
        if self._at < len(self._text) - 1:
            return True
        chunk = next(self._chunks, "")
        self._limit.count_text(len(chunk))
        self._text, self._at = self._text[-1] + chunk, 0
        return bool(chunk)

    def _take(self, last: int) -> str:
        taken, self._at = self._text[self._at + 1 : last + 1], last
        self._line += taken.count("\n")
        return taken

    def _take_line(self) -> str:
        end = self._text.find("\n", self._at + 1)
        return self._take(end if end >= 0 else len(self._text) - 1).strip()


@cache
def _end_pattern(section_format: SectionFormat, indent: int) -> re.Pattern[str]:
    """Matches only unindented lines, because indented text may be part of a value. In YAML, `#` begins a comment."""
    root = "" if section_format is SectionFormat.YAML else f"|{_ROOT_PROMPT}"
    other = _DUMP_START if section_format is SectionFormat.PRINTED else f"{_PRINTED_TEXT_START}|{_KERNEL_LINE}"
    margin = f"[ ]{{0,{indent}}}" if indent else ""
    return re.compile(rf"\n{margin}(?![ \n-])(?:{_FENCE}|(?P<stderr>{_STDERR})|{_PROMPT}{root}|{other})", re.VERBOSE)


def _without_logs(chunks: Iterator[str]) -> Iterator[str]:
    """`kubectl cluster-info dump` prints container logs between its lists. No chunk ends inside a marker."""
    in_log = False
    for chunk in chunks:
        at = 0
        for marker in LOG_MARKER.finditer(chunk):
            # A marker in mid-line is part of a value, unless the marker ends a log that has no final newline.
            if not in_log and marker.start() and chunk[marker.start() - 1] != "\n":
                continue
            if not in_log:
                yield chunk[at : marker.start()]
            in_log, at = marker[1] == "START", marker.end()
        if not in_log:
            yield chunk[at:]

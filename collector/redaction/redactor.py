"""Removes secrets before anything is stored or shown."""

import re
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import msgspec

from collector.kernel.events import ANNOTATION
from collector.redaction.escapes import Span
from collector.redaction.patterns import SECRET_NAME, SENTENCE_RULES, TEXT_RULES, Rule
from collector.redaction.scanner import Scanner

T = TypeVar("T")

MASK = "[REDACTED]"
# Longer than any message that Kubernetes writes. The limit also bounds the time that a pattern can take.
MAX_TEXT = 32_768
# Masking a quoted part can expose the rest of a secret, as in password="a"b, so the patterns run again.
_MAX_PASSES = 8
_MAX_VIEWS = 256
_SEQUENCES = (list, tuple)

_HARMLESS_HEADERS = frozenset({"accept", "accept-encoding", "connection", "content-type", "host", "user-agent"})
# An annotation that holds a copy of the manifest holds its environment values too.
_EMBEDDED_MANIFEST = re.compile(r'"env\\*+"\s*:|^[ \t-]*env:', re.MULTILINE)
_PROCESS_NAME = re.compile(r'(?<="name":")(?:[^"\\]|\\.){1,400}+(?=")')
_DROPPED = frozenset({"managedFields", "kubectl.kubernetes.io/last-applied-configuration"})
# Evidence is joined on these fields, and the API server allows no free text in them.
_IDENTIFIERS = frozenset(
    {"apiVersion", "kind", "name", "namespace", "uid", "resourceVersion", "nodeName", "host", "containerID"}
    | {"fieldPath", "type", "status", "phase", "reason", "requests", "limits", "capacity", "allocatable"}
)
TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-][\d:]+)")


class Redactor:
    def __init__(self, patterns: Iterable[str] = (), *, rules: Iterable[Rule] = TEXT_RULES) -> None:
        """A pattern masks its group named `secret`, or the whole match if there is no such group."""
        self._custom_patterns = tuple(map(re.compile, patterns))
        self._cached_mask = lru_cache(maxsize=4096)(self._mask)
        self._scanner = Scanner(rules)
        self._views: dict[tuple[type, bytes], Any] = {}

    @cached_property
    def for_sentences(self) -> "Redactor":
        """The redactor for what Inquest writes from names, labels, taints and images. Not for a quoted message."""
        return Redactor((custom.pattern for custom in self._custom_patterns), rules=SENTENCE_RULES)

    def text(self, text: str) -> str:
        # Replicas repeat the same short strings over and over.
        return self._cached_mask(text) if len(text) <= 512 else self._mask(text[:MAX_TEXT])

    def whole(self, name: str) -> str:
        """Masks all of a short text that holds a secret."""
        return name if self.text(name) == name else MASK

    def tail(self, log: str) -> str:
        return self.text(last_lines(log, MAX_TEXT))

    def manifest(self, value: Any) -> Any:
        """Copies any Kubernetes object without its secrets."""
        if isinstance(value, dict):
            return self._object(value)
        if isinstance(value, str):
            return value if TIME.fullmatch(value) else self.text(value)
        if isinstance(value, _SEQUENCES):
            return [self.manifest(item) for item in value]
        # A JSON parser with 64-bit integers cannot read a wider integer.
        return str(value) if isinstance(value, int) and abs(value) >= 2**63 else value

    def view(self, view: T) -> T:
        return msgspec.convert(self.manifest(msgspec.to_builtins(view)), type(view))

    def shared_view(self, view: T) -> T:
        """As `view`, for a part that replicas have in common. They share the result, so do not change it."""
        key = type(view), msgspec.msgpack.encode(view)
        if key not in self._views:
            if len(self._views) >= _MAX_VIEWS:
                self._views.clear()
            self._views[key] = self.view(view)
        shared: T = self._views[key]
        return shared

    def _object(self, fields: dict[str, Any]) -> dict[str, Any]:
        """A pod has hundreds of fields, so the common kinds of field cost no further call."""
        copy: dict[str, Any] = {}
        for key, value in fields.items():
            if key in _DROPPED:
                continue
            if not isinstance(value, str):
                is_plain = value is None or isinstance(value, bool)
                copy[key] = value if is_plain else self._field(key, value)
            elif key == "image":
                copy[key] = self.for_sentences.text(value)
            else:
                copy[key] = value if key in _IDENTIFIERS or TIME.fullmatch(value) else self.text(value)
        return copy

    def _field(self, key: str, value: Any) -> Any:
        match key, value:
            case "env", list():
                return [self.manifest(_without_value(variable)) for variable in value]
            case "httpHeaders", list():
                return [self._header(header) for header in value]
            case "command" | "args", list():
                return self._arguments([str(argument) for argument in value])
            case "annotations" | "options" | "volumeAttributes", dict():
                return {name: self._setting(name, item) for name, item in value.items() if name not in _DROPPED}
            case "labels", dict():
                return {name: self.manifest(item) for name, item in value.items()}
            case _, dict():
                return value if key in _IDENTIFIERS and key != "status" else self._object(value)
        return self.manifest(value)

    def _header(self, header: Any) -> Any:
        if isinstance(header, dict) and str(header.get("name")).lower() not in _HARMLESS_HEADERS:
            return {**header, "value": MASK}
        return self.manifest(header)

    def _setting(self, name: str, value: Any) -> Any:
        if SECRET_NAME.search(name) or (isinstance(value, str) and _EMBEDDED_MANIFEST.search(value[:MAX_TEXT])):
            return MASK
        if name == ANNOTATION and isinstance(value, str):
            # A process chooses its name. A mask that ran past the name's end would make the agent's report unreadable.
            value = _PROCESS_NAME.sub(lambda found: self.whole(found[0]), value[:MAX_TEXT])
        return self.manifest(value)

    def _arguments(self, arguments: list[str]) -> list[str]:
        """A secret is often the argument after its flag, so each argument is checked with the earlier ones."""
        masked: list[str] = []
        for argument in arguments:
            flag, equals, _ = argument.partition("=")
            previous = masked[-1] if masked else ""
            if previous.startswith("-") and SECRET_NAME.search(previous) and not argument.startswith("--"):
                masked.append(MASK)
            elif equals and " " not in flag and SECRET_NAME.search(flag):
                masked.append(self.text(f"{flag}={MASK}"))
            else:
                masked.append(self._in_context(masked, argument))
        return masked

    def _in_context(self, before: list[str], argument: str) -> str:
        context = " ".join(before[-12:])[-200:] + " "
        together = self.text(context + argument)
        return self.text(together.removeprefix(context) if together.startswith(context) else argument)

    def _mask(self, text: str) -> str:
        # PostgreSQL cannot store a NUL character.
        text = self._mask_known_secrets(text.replace("\0", "\N{REPLACEMENT CHARACTER}"))
        for pattern in self._custom_patterns:
            text = pattern.sub(_mask_match, text)
        return text

    def _mask_known_secrets(self, text: str) -> str:
        for _ in range(_MAX_PASSES):
            spans = self._scanner.find(text)
            if not spans or (masked := _mask_spans(text, spans)) == text:
                return text
            text = masked
        # Only a text that was built for it gets here, and it may still hold a secret.
        return MASK


def last_lines(text: str, max_bytes: int) -> str:
    """Starts at a whole line, because a cut inside a line could separate a secret from the name that marks it."""
    data = text.encode()
    if len(data) <= max_bytes:
        return text
    end = data[-max_bytes:].decode(errors="ignore")
    return end.partition("\n")[2] or end.partition(" ")[2]


def _without_value(variable: Any) -> Any:
    return {key: item for key, item in variable.items() if key != "value"} if isinstance(variable, dict) else MASK


def _mask_spans(text: str, spans: list[Span]) -> str:
    """Spans that overlap or touch get one mask."""
    parts: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start > position or not parts:
            parts += text[position:start], MASK
        position = max(position, end)
    return "".join(parts) + text[position:]


def _mask_match(match: re.Match[str]) -> str:
    start, end = match.span("secret" if match.groupdict().get("secret") is not None else 0)
    return match.string[match.start() : start] + MASK + match.string[end : match.end()] if start < end else match[0]

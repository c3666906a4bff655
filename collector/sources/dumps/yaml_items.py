"""Reads one or more YAML documents from a stream of text, as the JSON values that they stand for.

It builds values from the parser's events, so that a List is never held whole and a time stays the text that it was.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from collector.sources.dumps.items import CUT_SHORT, MAX_DEPTH, Item, Malformed, OverLimit

_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})")
# A large Pod has a few thousand values. An alias counts as all that it stands for.
_MAX_VALUES = 500_000
_UNPRINTABLE = re.compile("[\x01-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")


def read(chunks: Iterator[str]) -> Iterator[Item]:
    builder = _Builder(yaml.parse(_File(chunks), _Parser))
    try:
        yield from builder.documents()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise Malformed(f"line {line} is cut short or not valid YAML") from None
    except yaml.YAMLError:
        raise Malformed("it is not text") from None


class _File:
    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks = chunks

    def read(self, size: int = -1) -> str:
        # Pasted terminal output holds characters that YAML forbids.
        return _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", next(filter(None, self._chunks), ""))


class _Builder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0

    def documents(self) -> Iterator[Item]:
        for event in self._events:
            if isinstance(event, yaml.MappingStartEvent):
                yield from self._document()
            elif isinstance(event, yaml.SequenceStartEvent):
                yield from map(Item, self._items())
            elif isinstance(event, yaml.ScalarEvent) and event.value:
                yield Item(event.value)

    def _document(self) -> Iterator[Item]:
        fields: dict[str, Any] = {}
        self._values = 0
        for key, event in self._pairs(1):
            # `kubectl get -o yaml >> file` puts nothing between one document and the next.
            if key in fields:
                yield Item(fields)
                fields, self._values = {}, 0
            if key == "items" and isinstance(event, yaml.SequenceStartEvent):
                fields[key] = []
                yield from (Item(item, fields.get("kind")) for item in self._items())
            else:
                fields[key] = self._value(event, 1)
        # YAML is valid wherever it is cut, but kubectl writes a List's kind after its items.
        if "items" in fields and "apiVersion" in fields and "kind" not in fields:
            raise Malformed(CUT_SHORT)
        yield Item(fields)

    def _items(self) -> Iterator[Any]:
        for event in self._until(yaml.SequenceEndEvent):
            self._values = 0
            yield self._value(event, 1)

    def _until(self, end: type[yaml.Event]) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _pairs(self, depth: int) -> Iterator[tuple[str, Any]]:
        for event in self._until(yaml.MappingEndEvent):
            key = event.value if isinstance(event, yaml.ScalarEvent) else str(self._value(event, depth))
            yield key, next(self._events)

    def _value(self, event: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise OverLimit(f"it nests more than {MAX_DEPTH} deep")
        before, size = self._values, 1
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value, size = _scalar(event), 1 + len(event.value) // 32
        elif isinstance(event, yaml.AliasEvent):
            value, size = self._anchors.get(event.anchor or "", (None, 1))
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(each, depth + 1) for each in self._until(yaml.SequenceEndEvent)]
        else:
            value = _with_merges({key: self._value(each, depth + 1) for key, each in self._pairs(depth + 1)})
        self._values += size
        if self._values > _MAX_VALUES:
            raise OverLimit(f"one object in it expands to more than {_MAX_VALUES:,} values")
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self._anchors[event.anchor] = value, self._values - before
        return value


def _scalar(event: yaml.ScalarEvent) -> Any:
    # `True` stays text: it is a condition's status, whose quotes an editor dropped.
    if event.style or event.tag:
        return event.value
    if event.value in _CONSTANTS:
        return _CONSTANTS[event.value]
    return int(event.value) if _INTEGER.fullmatch(event.value) else event.value


def _with_merges(mapping: dict[str, Any]) -> dict[str, Any]:
    merged = mapping.pop("<<", [])
    for base in merged if isinstance(merged, list) else [merged]:
        mapping = base | mapping if isinstance(base, dict) else mapping
    return mapping

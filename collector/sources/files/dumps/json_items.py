"""Reads one or more JSON documents from a stream of text."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from collector.kubeclient.framing import MAX_OBJECT_BYTES
from collector.sources.files.dumps import batches
from collector.sources.files.dumps.batches import DecodedItem
from collector.sources.files.items import CUT_SHORT, STREAMED_KEYS, Item, Malformed, list_kind, most_repeated_key
from collector.sources.files.size_limits import TOO_DEEP, NoUsefulData, OverLimit

# A Kubernetes object has about 5 top-level fields, and a bundle about 30.
_MAX_FIELDS = 10_000
_SPACE = re.compile(r"\s+")
_DECODER = json.JSONDecoder(strict=False)
# This much of a List is decoded at once. The objects of a longer text would not stay in the processor's cache.
_MIN_BATCH, _MAX_BATCH = 2**16, 2**18
_NEXT_ITEM = re.compile(r',\s{0,80}\{\s{0,80}"\w{1,40}"')


def read(chunks: Iterator[str], first_line: int = 1, *, whole_items: float = math.inf) -> Iterator[Item | DecodedItem]:
    """After the first `whole_items` of a List, ordinary objects come as `DecodedItem`, which is much faster."""
    scanner = _Scanner(chunks, first_line, whole_items)
    while opening := scanner.peek():
        if opening == "[":
            yield from scanner.items(None)
        elif opening == "{":
            yield from _read_document(scanner)
        else:
            raise scanner.unexpected()


def _read_document(scanner: "_Scanner") -> Iterator[Item | DecodedItem]:
    fields: dict[str, Any] = {}
    repeated = None
    for count, _ in enumerate(scanner.members("{", "}")):
        if count > _MAX_FIELDS:
            raise NoUsefulData(f"a JSON document has more than {_MAX_FIELDS:,} fields")
        key = str(scanner.value())
        scanner.expect(":")
        repeated = key if key in fields else repeated
        if key in STREAMED_KEYS and scanner.peek() == "[":
            fields[key] = []
            # A List may be huge, and only an export is checked for repeated keys.
            yield from scanner.items(list_kind(key, fields), find_repeats=key != "items")
        else:
            fields[key] = scanner.value()
            repeated = repeated if scanner.repeated_key is None else scanner.repeated_key
    yield Item(fields, repeated_key=repeated)


class _Scanner:
    """Parses the outer brackets, and leaves each value inside the brackets to a library."""

    def __init__(self, chunks: Iterator[str], first_line: int, whole_items: float) -> None:
        self._chunks, self._whole_items = chunks, whole_items
        self._text, self._at, self._lines_before = "", 0, first_line - 1
        self._checking_decoder = json.JSONDecoder(strict=False, object_pairs_hook=self._mapping)
        self.repeated_key: str | None = None  # In the last value.
        self._batch_from = 0  # After a batch fails, the items up to here are read one at a time.

    def peek(self) -> str:
        """Returns the next character that is not whitespace, or "" at the end of the text."""
        skipped = 0
        while True:
            if space := _SPACE.match(self._text, self._at):
                skipped, self._at = skipped + space.end() - self._at, space.end()
            if skipped > MAX_OBJECT_BYTES:
                raise OverLimit("the JSON has more than 16 MiB of whitespace in a row")
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def expect(self, character: str) -> None:
        if self.peek() != character:
            raise self.unexpected()
        self._at += 1

    def members(self, opening: str, closing: str) -> Iterator[None]:
        self.expect(opening)
        first = True
        while self.peek() != closing:
            if not first:
                self.expect(",")
            first = False
            yield
        self.expect(closing)

    def items(self, kind: Any, *, find_repeats: bool = True) -> Iterator[Item | DecodedItem]:
        for _ in self.members("[", "]"):
            yield Item(self.value(find_repeats=find_repeats), kind, repeated_key=self.repeated_key)
            self._whole_items -= 1
            while self._whole_items <= 0 and not find_repeats and (batch := self._batch(kind)):
                yield from batch

    def value(self, *, find_repeats: bool = True) -> Any:
        self.peek()
        decoder, self.repeated_key = self._checking_decoder if find_repeats else _DECODER, None
        while True:
            try:
                value, end = decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                at_end = error.msg.startswith("Unterminated") or self._is_near_the_end(error.pos)
                if not at_end or ("\n" in self._text[error.pos :].lstrip() and "Expecting" in error.msg):
                    raise Malformed(f"line {self._lines_before + error.lineno} is not valid JSON") from None
                if not self._read_more():
                    raise Malformed(CUT_SHORT) from None
            except RecursionError:
                raise OverLimit(TOO_DEEP) from None
            except ValueError:
                raise OverLimit("a JSON number has thousands of digits") from None
            else:
                if not self._is_near_the_end(end) or not self._read_more():
                    self._at = end
                    return value

    def unexpected(self) -> Malformed:
        if not self.peek():
            return Malformed(CUT_SHORT)
        line = self._lines_before + self._text.count("\n", 0, self._at) + 1
        return Malformed(f"line {line} is not valid JSON")

    def _batch(self, kind: Any) -> list[Item | DecodedItem]:
        """The items that follow the end of one, or nothing if the next must be read by itself."""
        if self._at < self._batch_from or not (between := _NEXT_ITEM.match(self._text, self._at)):
            return []
        end = self._batch_end(between[0])
        if not end and len(self._text) - self._at < _MAX_BATCH and self._read_more():
            end = self._batch_end(between[0])
        if end and (batch := batches.decode(f"[{self._text[self._at + 1 : end]}]", kind)):
            self._at = end
            return batch
        self._batch_from = end or self._at + _MAX_BATCH
        return []

    def _batch_end(self, between: str) -> int:
        """Only a guess, but after a wrong guess the batch is not valid JSON."""
        return self._text.find("}" + between, self._at + _MIN_BATCH, self._at + _MAX_BATCH) + 1

    def _mapping(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(mapping := dict(pairs)) < len(pairs):
            self.repeated_key = most_repeated_key(pairs)
        return mapping

    def _is_near_the_end(self, position: int) -> bool:
        """A chunk can end inside a short token, such as `false` or `1e10`."""
        return len(self._text) - position < 8

    def _read_more(self) -> bool:
        if len(self._text) - self._at > MAX_OBJECT_BYTES:
            raise OverLimit("one object is larger than 16 MiB")
        # The value is parsed again after each read, so reads must grow with the value to keep the time linear.
        buffered = len(self._text) - self._at
        read_size, chunk = min(3 * buffered, MAX_OBJECT_BYTES - buffered), ""
        while len(chunk) <= read_size and (more := next(self._chunks, None)) is not None:
            chunk += more
        if not chunk:
            return False
        self._lines_before += self._text.count("\n", 0, self._at)
        self._text, self._at, self._batch_from = self._text[self._at :] + chunk, 0, 0
        return True

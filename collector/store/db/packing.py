"""Packs documents as compressed JSON, and splits their long lists into parts that documents share.

Pods that one node evicts together all have nearly the same eviction ranking. A row's checksum decides whether a part
ends after that row, and each part is stored once under its digest. So lists that differ in a few rows share the rest.
The columns are binary because `jsonb` rejects NUL and reorders keys, which would change digests.
"""

import hashlib
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

# `*` matches every key. A cluster cannot put its own objects at these paths, so none is mistaken for a reference.
_SHARED_LISTS = (
    ("rows",),
    ("scheduling", "nodes"),
    ("scheduling", "first_nodes"),
    ("eviction", "ranking"),
    ("censuses", "*", "residents"),
)
_LIST_STARTS = [f'"{path[-1]}":['.encode() for path in _SHARED_LISTS]
_ROWS_PER_PART = 16
_LEVEL, _ZLIB_HEADER = 3, b"\x78\x5e"


def pack(value: object) -> bytes:
    return _compress(msgspec.json.encode(value))


def unpack(data: bytes, kind: type[T]) -> T:
    return msgspec.json.decode(zlib.decompress(data), type=kind)


def pack_with_parts(value: object) -> tuple[bytes, dict[str, bytes]]:
    """Returns the packed document, and the JSON of its parts by digest."""
    content = msgspec.json.encode(value)
    if not any(start in content for start in _LIST_STARTS):
        return _compress(content), {}
    document, parts = msgspec.to_builtins(value), dict[str, bytes]()
    for parent, key in _shared_lists(document):
        if len(parent[key]) > 2 * _ROWS_PER_PART:
            contents = [b"[" + b",".join(rows) + b"]" for rows in _split(parent[key])]
            digests = [hashlib.sha256(content).hexdigest()[:24] for content in contents]
            parts.update(zip(digests, contents, strict=True))
            parent[key] = {"parts": digests}
    return pack(document), parts


def compress_pieces(content: bytes, separator: bytes, known: Mapping[bytes, bytes]) -> tuple[bytes, dict[bytes, bytes]]:
    """Returns what `unpack` reads, and its compressed pieces. Pass those as `known` for the document's next version."""
    compressor = zlib.compressobj(_LEVEL, wbits=-zlib.MAX_WBITS)
    *earlier, last = content.split(separator)
    # After a full flush the compressor refers to no earlier text, so pieces can be joined in any order.
    pieces = {
        piece: known.get(piece) or compressor.compress(piece + separator) + compressor.flush(zlib.Z_FULL_FLUSH)
        for piece in earlier
    }
    end = compressor.compress(last) + compressor.flush() + zlib.adler32(content).to_bytes(4)
    return b"".join((_ZLIB_HEADER, *map(pieces.__getitem__, earlier), end)), pieces


class PackedDocument:
    """A stored document whose parts have not been read yet."""

    def __init__(self, data: bytes) -> None:
        self._json = zlib.decompress(data)
        self._document = msgspec.json.decode(self._json) if b'{"parts":["' in self._json else None
        self._references = [
            (parent, key) for parent, key in _shared_lists(self._document) if isinstance(parent[key], dict)
        ]

    @property
    def digests(self) -> set[str]:
        return {digest for parent, key in self._references for digest in parent[key]["parts"]}

    def decode(self, parts: Mapping[str, list[Any]], kind: type[T]) -> T:
        for parent, key in self._references:
            parent[key] = [row for digest in parent[key]["parts"] for row in parts[digest]]
        return msgspec.json.decode(msgspec.json.encode(self._document) if self._references else self._json, type=kind)


def _compress(content: bytes) -> bytes:
    """Setting up zlib's default tables takes longer than compressing a small document, so they fit the content."""
    window_bits = min(max(len(content).bit_length(), 10), zlib.MAX_WBITS)
    compressor = zlib.compressobj(_LEVEL, wbits=window_bits, memLevel=window_bits - 8)
    return compressor.compress(content) + compressor.flush()


def _shared_lists(document: Any) -> Iterator[tuple[dict[str, Any], str]]:
    for *path, last in _SHARED_LISTS:
        parents = [document] if document else []
        for step in path:
            children = (parent.values() if step == "*" else [parent.get(step)] for parent in parents)
            parents = [child for values in children for child in values if child]
        yield from ((parent, last) for parent in parents if last in parent)


def _split(rows: list[Any]) -> Iterator[list[bytes]]:
    part: list[bytes] = []
    for row in map(msgspec.json.encode, rows):
        part.append(row)
        if zlib.crc32(row) % _ROWS_PER_PART == 0:
            yield part
            part = []
    if part:
        yield part

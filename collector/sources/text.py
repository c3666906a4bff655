"""The text of a file, whatever it was compressed or encoded with."""

import codecs
import zlib
from collections.abc import Callable, Iterator
from itertools import chain
from typing import BinaryIO

from collector.sources.dumps.items import CUT_SHORT, Malformed

_CHUNK = 2**18
_GZIP_MAGIC = b"\x1f\x8b"
_BYTE_ORDER_MARKS = ((codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16"))


def read_text(file: BinaryIO, on_read: Callable[[int], object]) -> Iterator[str]:
    """Chunks that end at the end of a line, unless the line is very long."""
    first, blocks = _peeked(_blocks(file, on_read))
    if first.startswith(_GZIP_MAGIC):
        first, blocks = _peeked(_gunzip(blocks))
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if first.startswith(mark)), "utf-8-sig")
    held = ""
    try:
        for text in codecs.iterdecode(blocks, encoding, errors="replace"):
            whole, newline, held = (held + text).rpartition("\n")
            if len(held) > _CHUNK:
                whole, newline, held = whole + newline + held, "", ""
            if whole or newline:
                yield whole + newline
    except Malformed:
        yield held
        raise
    yield held


def _blocks(file: BinaryIO, on_read: Callable[[int], object]) -> Iterator[bytes]:
    while block := file.read(_CHUNK):
        on_read(len(block))
        yield block


def _peeked(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    first = next(filter(None, blocks), b"")
    return first, chain([first], blocks)


def _gunzip(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Unlike `gzip.open`, gives all that a stream holds before its cut."""
    inflater = zlib.decompressobj(wbits=31)
    try:
        for pending in blocks:
            while pending:
                if inflater.eof:
                    inflater = zlib.decompressobj(wbits=31)
                yield inflater.decompress(pending, _CHUNK)
                pending = inflater.unused_data.lstrip(b"\0") if inflater.eof else inflater.unconsumed_tail
        yield inflater.flush()
    except zlib.error:
        raise Malformed("its gzip data is damaged") from None
    if not inflater.eof:
        raise Malformed(CUT_SHORT)

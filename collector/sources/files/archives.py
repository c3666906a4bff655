"""Streams the files inside gzip, tar and zip archives. The format is detected from the content, not the name."""

import io
import math
import tarfile
import tempfile
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePath, PurePosixPath
from typing import IO, Any, Self

from collector.sources.files.items import CUT_SHORT, Malformed
from collector.sources.files.size_limits import OverLimit, UselessDataLimit
from collector.util.text import CHUNK_SIZE

# A dump's folder also holds container logs, which can look like any format.
_SKIPPED_SUFFIXES = (".log", ".md", ".png", ".db")
# Enough for gzipped files in a tar.gz that a ticket system has zipped.
_MAX_LAYERS = 4
# `tarfile` holds a file's pax, long-name and sparse headers in memory, whatever their size. A path has at most 4 KiB.
_MAX_TAR_HEADERS = 16 * 2**10
# No Kubernetes object fits in fewer bytes, so a smaller entry counts as empty. So do folders and links.
_MIN_USEFUL_BYTES = 32
# A support bundle has several folders and empty logs for each file with content.
_MAX_EMPTY_ENTRIES, _EMPTY_ENTRIES_PER_FILE = 5000, 20
_GZIP, _ZIP = b"\x1f\x8b", (b"PK\x03\x04", b"PK\x05\x06")
_UNSUPPORTED = {b"\xfd7zXZ\0": "xz", b"BZh9": "bzip2", b"\x28\xb5\x2f\xfd": "zstd", b"7z\xbc\xaf": "7-Zip"}
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OSError)

Progress = Callable[[int], object]  # Called with each number of bytes read.


class ChunkFile(io.RawIOBase):
    """Reads chunks as a file. An error is stored, not raised, or the caller would lose the bytes in its own buffer."""

    def __init__(self, chunks: Iterable[bytes], error: Malformed | None = None) -> None:
        self._chunks, self._buffer, self.error = iter(chunks), bytearray(), error
        self.header_bytes_left = math.inf  # Finite only while `tarfile` reads headers.

    def readable(self) -> bool:
        return True

    def peek(self, size: int) -> bytearray:
        try:
            while len(self._buffer) < size and (chunk := next(self._chunks, None)) is not None:
                self._buffer += chunk
        except Malformed as error:
            self.error = error
        return self._buffer[:size]

    def readinto(self, target: Any) -> int:
        if self.header_bytes_left <= 0:
            raise OverLimit("the tar headers of one file are larger than 16 KiB")
        size = len(data := self.peek(len(target)))
        target[:size] = data
        del self._buffer[:size]
        self.header_bytes_left -= size
        return size

    def chunks(self) -> Iterator[bytes]:
        yield from iter(lambda: self.read(CHUNK_SIZE), b"")
        if self.error:
            raise self.error


@dataclass(frozen=True)
class ArchiveMember:
    names: tuple[str, ...]  # The member's path in every enclosing archive, outermost first.
    file: ChunkFile


def may_be_data(relative_path: PurePath) -> bool:
    hidden = any(part == "__MACOSX" or (part.startswith(".") and part != "..") for part in relative_path.parts)
    is_audit_log = relative_path.suffix in (".log", ".csv") and "audit" in relative_path.name
    is_read_log = is_audit_log or is_container_log(relative_path)
    return not hidden and (relative_path.suffix not in _SKIPPED_SUFFIXES or is_read_log)


def is_container_log(path: PurePath) -> bool:
    """As `kubectl cluster-info dump` names a pod's logs, and must-gather the log of a container's previous run."""
    return path.name == "logs.txt" or path.parts[-2:] == ("logs", "previous.log")


def members(file: IO[bytes], limit: UselessDataLimit, on_read: Progress) -> Iterator[ArchiveMember]:
    """Read each member before asking for the next. A file that is not an archive is its own only member."""

    def count(size: int) -> None:
        limit.count_packed(size)
        on_read(size)

    def chunks() -> Iterator[bytes]:
        while chunk := file.read(CHUNK_SIZE):
            count(len(chunk))
            yield chunk

    if file.seekable() and file.tell() == 0:
        is_zip = file.read(4) in _ZIP
        file.seek(0)
        if is_zip:
            return _Unpacker(limit).unzip(file, (), 1, count)
    return _Unpacker(limit).unpack(chunks(), (), 0)


class _Unpacker:
    def __init__(self, limit: UselessDataLimit) -> None:
        self._limit = limit
        self._empty_entries_left = _MAX_EMPTY_ENTRIES

    def unpack(self, chunks: Iterator[bytes], names: tuple[str, ...], layers: int) -> Iterator[ArchiveMember]:
        if layers > _MAX_LAYERS:
            raise OverLimit(f"the file has more than {_MAX_LAYERS} layers of gzip, tar or zip")
        file = ChunkFile(chunks)
        head = bytes(file.peek(tarfile.BLOCKSIZE))
        try:
            if head.startswith(_GZIP):
                yield from self.unpack(self._gunzip(file), names, layers + 1)
            elif head.startswith(_ZIP):
                # A zip's directory is at its end, so `zipfile` must be able to seek.
                with tempfile.SpooledTemporaryFile(max_size=32 * 2**20) as spool:
                    for chunk in file.chunks():
                        spool.write(chunk)
                    yield from self.unzip(spool, names, layers + 1, int)
            elif head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[:257]:
                yield from self._untar(file, names, layers + 1)
            elif tool := next((name for magic, name in _UNSUPPORTED.items() if head.startswith(magic)), None):
                raise Malformed(f"{tool} compression is not supported, so unpack the file first")
            else:
                yield ArchiveMember(names, file)
        except (Malformed, tarfile.TarError) as error:
            # An error in one archive must not end the enclosing archive.
            cause = error if isinstance(error, Malformed) else Malformed("the tar data is damaged")
            yield ArchiveMember(names, ChunkFile((), file.error or cause))

    def _count_entries(self, sizes: Iterable[int]) -> None:
        self._empty_entries_left += sum(-1 if size < _MIN_USEFUL_BYTES else _EMPTY_ENTRIES_PER_FILE for size in sizes)
        if self._empty_entries_left < 0:
            raise OverLimit(
                f"the archive has more than {_MAX_EMPTY_ENTRIES:,} empty files with no new Kubernetes object"
            )

    def _gunzip(self, file: ChunkFile) -> Iterator[bytes]:
        """`gzip.open` skips padding and empty parts slowly and without a limit, so this calls `zlib` directly."""
        inflater = zlib.decompressobj(wbits=31)
        try:
            for pending in file.chunks():
                while pending:
                    if inflater.eof:
                        self._limit.count_work()
                        inflater = zlib.decompressobj(wbits=31)
                    chunk = inflater.decompress(pending, CHUNK_SIZE)
                    self._limit.count_unpacked(len(chunk))
                    yield chunk
                    pending = inflater.unused_data.lstrip(b"\0") if inflater.eof else inflater.unconsumed_tail
            yield inflater.flush()
        except zlib.error:
            raise Malformed("the gzip data is damaged") from None
        if not inflater.eof:
            raise Malformed(CUT_SHORT)

    def _untar(self, file: ChunkFile, names: tuple[str, ...], layers: int) -> Iterator[ArchiveMember]:
        def read(size: int) -> Iterator[bytes]:
            """Unlike `extractfile`, yields all the bytes before a cut and does not fill a sparse file's holes."""
            while size > 0:
                if not (chunk := stream.read(min(size, CHUNK_SIZE))):
                    raise file.error or Malformed(CUT_SHORT)
                size -= len(chunk)
                yield chunk

        file.header_bytes_left, header_start, previous_name = _MAX_TAR_HEADERS, 0, ""
        # These are reported last, so that an archive of nothing else is refused without a warning for each.
        empty_files: list[ArchiveMember] = []
        with tarfile.open(None, "r|", file, 4096, tarinfo=_StrictTarInfo, encoding="utf-8", errors="replace") as tar:
            stream: Any = tar.fileobj
            while entry := tar.next():
                file.header_bytes_left = math.inf
                # Ordinary headers fill up to 3 blocks. Before Python 3.11.10, longer ones take quadratic time.
                extra_blocks = max(0, (stream.tell() - header_start) // tarfile.BLOCKSIZE - 3)
                self._limit.count_work(extra_blocks**2 + (entry.name == previous_name))
                self._count_entries([entry.size])
                if entry.isreg() and may_be_data(path := PurePosixPath(entry.name)):
                    sparse_map: Any = [(0, entry.size)] if entry.sparse is None else entry.sparse
                    size, member_names = sum(size for _, size in sparse_map), (*names, str(path))
                    if 0 <= size < _MIN_USEFUL_BYTES:
                        empty_files += self.unpack(iter(list(read(size))), member_names, layers)
                    else:
                        yield from self.unpack(read(size), member_names, layers)
                deque(read(tar.offset - stream.tell()), maxlen=0)
                # `tarfile` would keep every entry and every global pax header.
                vars(tar).update(members=[], pax_headers={})
                file.header_bytes_left, header_start, previous_name = _MAX_TAR_HEADERS, tar.offset, entry.name
        yield from empty_files
        # Read to the end, where an enclosing gzip has its checksum.
        file.header_bytes_left = math.inf
        deque(file.chunks(), maxlen=0)

    def unzip(self, file: IO[bytes], names: tuple[str, ...], layers: int, on_read: Progress) -> Iterator[ArchiveMember]:
        try:
            archive = zipfile.ZipFile(file)
        except _ZIP_ERRORS:
            yield ArchiveMember(names, ChunkFile((), Malformed("the zip data is cut short or damaged")))
            return
        self._count_entries(entry.file_size for entry in archive.infolist())
        offsets = set()
        for entry in sorted(archive.infolist(), key=lambda entry: entry.filename):
            if entry.header_offset in offsets:
                raise OverLimit("the files in the zip archive overlap")
            offsets.add(entry.header_offset)
            on_read(entry.compress_size)
            name = entry.filename.replace("\\", "/")  # Windows PowerShell writes backslashes.
            is_link = entry.external_attr >> 28 == 0o12
            if not is_link and not name.endswith("/") and may_be_data(PurePosixPath(name)):
                yield from self.unpack(self._read_zip_entry(archive, entry), (*names, name), layers)

    def _read_zip_entry(self, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[bytes]:
        # With other compression methods, one read from `zipfile` can expand to any size.
        if entry.flag_bits & 1 or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Malformed("the file is encrypted or is not compressed with deflate, so unzip it first")
        try:
            with archive.open(entry) as file:
                while chunk := file.read(CHUNK_SIZE):
                    self._limit.count_unpacked(len(chunk))
                    yield chunk
        except _ZIP_ERRORS:
            raise Malformed("the zip data is damaged") from None


class _StrictTarInfo(tarfile.TarInfo):
    """Reports a missing or damaged header, which `tarfile` would take for the end of the archive."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(tar)
        except (tarfile.EmptyHeaderError, tarfile.TruncatedHeaderError):  # type: ignore[attr-defined]
            raise Malformed(CUT_SHORT) from None
        except (tarfile.InvalidHeaderError, ValueError, IndexError) as error:  # type: ignore[attr-defined]
            raise tarfile.ReadError from error

"""Reads the lines of a log file as it grows, through rotation and truncation. Every call may block."""

import errno
import glob
import os
import stat
from contextlib import suppress
from pathlib import Path

from collector.kubeclient.framing import LineSplitter

MAX_BACKLOG = 2**30
_CHUNK = 2**20
# Longer than the end of a line that every entry shares, so that it includes a time.
_TAIL = 1024
_MAX_BACKUPS = 10


class _OpenFile:
    def __init__(self, path: Path, backlog: int) -> None:
        # Without O_NONBLOCK, opening a pipe waits for a writer.
        self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self.stat = os.fstat(self._descriptor)
        if not stat.S_ISREG(self.stat.st_mode):
            self.close()
            raise OSError(errno.EINVAL, "Not a regular file")
        self.start = self._offset = max(0, self.stat.st_size - backlog)
        self._splitter, self._tail, self._is_mid_line = LineSplitter(), b"", self.start > 0
        self.is_truncated = False

    def read(self) -> list[bytes] | None:
        """Also reads the last bytes again, because a truncated file may have grown past the old offset since."""
        data = os.pread(self._descriptor, len(self._tail) + _CHUNK, self._offset - len(self._tail))
        self.is_truncated |= not data.startswith(self._tail)
        if self.is_truncated or not (chunk := data[len(self._tail) :]):
            return None
        self._offset, self._tail = self._offset + len(chunk), data[-_TAIL:]
        if self._is_mid_line:
            _, newline, chunk = chunk.partition(b"\n")
            self._is_mid_line = not newline
        return self._splitter.feed(chunk)

    def close(self) -> None:
        os.close(self._descriptor)


class LogFollower:
    """Starts with the rotated copies that were written after `since`, so that a restart misses nothing."""

    def __init__(self, path: Path, *, since: float, backlog: int = MAX_BACKLOG) -> None:
        self._path, self._since, self._backlog = path, since, backlog
        self._files: list[_OpenFile] = []  # The last is the log itself.
        self.has_skipped = False  # The caller resets it.

    def read(self) -> list[bytes] | None:
        """The next whole lines, or None at the end. Raises OSError while the log is missing or unreadable."""
        for file in self._files:
            if (lines := file.read()) is not None:
                return lines
        current = self._files[-1] if self._files else None
        if current and not current.is_truncated and os.path.samestat(current.stat, self._path.stat()):
            return None
        self._reopen(current)
        return []

    def close(self) -> None:
        while self._files:
            self._files.pop().close()

    def _reopen(self, previous: _OpenFile | None) -> None:
        log = _OpenFile(self._path, self._backlog)
        known = [file.stat for file in (*self._files, log)]
        # The writer may append to a renamed file until it reopens the log, so that file stays open for one more turn.
        kept = [self._files.pop()] if previous and not previous.is_truncated else []
        self.close()
        self._files, room = [*kept, log], self._backlog - log.stat.st_size
        self.has_skipped |= log.start > 0
        for count, path in enumerate(self._backups(known)):
            try:
                if room <= 0 or count >= _MAX_BACKUPS or path.suffix == ".gz":
                    self.has_skipped |= previous is None or path.suffix != ".gz"
                    continue
                self._files.insert(0, backup := _OpenFile(path, room))
                room, self.has_skipped = room - backup.stat.st_size, self.has_skipped or backup.start > 0
            except OSError:
                self.has_skipped = True
        self._since = max(self._since, log.stat.st_mtime)

    def _backups(self, known: list[os.stat_result]) -> list[Path]:
        """As the API server and logrotate name them, newest first."""
        stem, suffix, found = glob.escape(self._path.stem), glob.escape(self._path.suffix), dict[Path, float]()
        for pattern in (f"{stem}-[0-9]*{suffix}*", f"{stem}{suffix}[.-][0-9]*"):
            for path in self._path.parent.glob(pattern):
                with suppress(OSError):
                    status = path.stat()
                    if status.st_mtime >= self._since and not any(os.path.samestat(status, old) for old in known):
                        found[path] = status.st_mtime
        return sorted(found, key=found.__getitem__, reverse=True)

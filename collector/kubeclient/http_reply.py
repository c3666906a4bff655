"""Parses one HTTP/1.1 response from the bytes that it is fed. `http.client` can only read from a blocking socket."""

import http.client
import re
from collections.abc import Callable

from collector.kubeclient.responses import Unreachable

_MAX_LINE = 8192
# Smaller parts of the body are joined at once, because each costs 40 bytes more than its size.
_SMALL_PART = 256
_STATUS_LINE = re.compile(rb"HTTP/1\.([01]) ([1-9]\d\d)(?: |$)")
_CHUNK_SIZE = re.compile(rb"([0-9A-Fa-f]{1,16}) *(?:;|$)")
_KEPT_HEADERS = frozenset({b"connection", b"content-length", b"retry-after", b"transfer-encoding"})
_UNTIL_CLOSED = 2**64


class HttpReply:
    """Raises `http.client.HTTPException` for a damaged response, and `Unreachable` for one that is too large."""

    def __init__(self, max_body_bytes: int) -> None:
        self.status = self.size = 0
        self.is_complete = self.stays_open = False
        self._max_body_bytes = max_body_bytes
        self._headers: dict[bytes, bytes] = {}
        self._parts: list[bytes] = []
        self._line = b""  # The start of a line whose end has not arrived.
        self._left = 0  # The bytes of the body that come before the next line.
        # A plain function, because a bound method would keep the body until the next garbage collection.
        self._on_line: Callable[[HttpReply, bytes], None] | None = HttpReply._status_line

    @property
    def body(self) -> bytes:
        return b"".join(self._parts)

    @property
    def retry_after(self) -> str:
        return self._headers.get(b"retry-after", b"").decode("latin-1")

    def feed(self, data: bytes) -> None:
        """No data means that the server has closed the connection."""
        if not data:
            self._closed()
        at = 0
        while at < len(data) and not self.is_complete:
            at = self._read_body(data, at) if self._left else self._read_line(data, at)
            self.is_complete = not (self._left or self._on_line)
        if at < len(data):
            self.stays_open = False  # What follows would be taken for the next response.

    def _closed(self) -> None:
        if not self.status:
            raise http.client.RemoteDisconnected("the connection was closed with no response")
        if self._on_line or self._left + self.size != _UNTIL_CLOSED:
            raise http.client.IncompleteRead(b"")
        self.is_complete, self.stays_open = True, False

    def _read_body(self, data: bytes, at: int) -> int:
        part = data[at : at + self._left]
        self._left, self.size = self._left - len(part), self.size + len(part)
        if self.size > self._max_body_bytes:
            raise Unreachable(f"the response is larger than {self._max_body_bytes // 2**20} MiB")
        if self._parts and len(self._parts[-1]) < _SMALL_PART:
            self._parts[-1] += part
        else:
            self._parts.append(part)
        return at + len(part)

    def _read_line(self, data: bytes, at: int) -> int:
        end = data.find(b"\n", at) + 1 or len(data)
        self._line += data[at:end]
        if len(self._line) > _MAX_LINE:
            raise http.client.LineTooLong("line")
        if self._on_line and self._line.endswith(b"\n"):
            line, self._line = self._line.rstrip(b"\r\n"), b""
            self._on_line(self, line)
        return end

    def _status_line(self, line: bytes) -> None:
        if not (found := _STATUS_LINE.match(line)):
            raise http.client.BadStatusLine("")
        self.status, self.stays_open, self._on_line = int(found[2]), found[1] == b"1", HttpReply._header

    def _header(self, line: bytes) -> None:
        name, _, value = line.lower().partition(b":")
        if name in _KEPT_HEADERS:
            self._headers[name] = value.strip()
        elif not line:
            self._begin_body()

    def _begin_body(self) -> None:
        length, self._on_line = self._headers.get(b"content-length", b""), None
        self.stays_open &= b"close" not in self._headers.get(b"connection", b"")
        if self.status < 200:  # The real response follows.
            self.status, self._headers, self._on_line = 0, {}, HttpReply._status_line
        elif self._headers.get(b"transfer-encoding") == b"chunked":
            self._on_line = HttpReply._chunk_size
        elif self.status not in (204, 304):
            self._left = int(length) if length.isdigit() and len(length) < 19 else _UNTIL_CLOSED

    def _chunk_size(self, line: bytes) -> None:
        if not (found := _CHUNK_SIZE.match(line)):
            raise http.client.HTTPException
        self._left = int(found[1], 16)
        self._on_line = HttpReply._chunk_end if self._left else HttpReply._trailer

    def _chunk_end(self, line: bytes) -> None:
        if line:
            raise http.client.HTTPException
        self._on_line = HttpReply._chunk_size

    def _trailer(self, line: bytes) -> None:
        if not line:
            self._on_line = None

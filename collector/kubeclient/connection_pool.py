"""Keeps one TLS connection open to each of thousands of kubelets, as plain non-blocking sockets.

aiohttp's pool cannot do this job. With 1,000 hosts it needs nine times the memory (440 MiB against 50), because asyncio
keeps large buffers for every idle TLS connection. A handshake costs more CPU than all the rest of a sample, and with
OpenSSL 3.0 a resumed session saves only a tenth of that.
"""

import asyncio
import http.client
import logging
import resource
import socket
import ssl
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from collector.kubeclient.http_reply import HttpReply
from collector.kubeclient.responses import (
    ApiError,
    CertificateError,
    Unreachable,
    describe_connect_error,
    describe_error,
)

log = logging.getLogger(__name__)

Endpoint = tuple[str, int]
T = TypeVar("T")

# A kubelet closes a connection that is idle for 90 s.
_IDLE_SECONDS = 89
# Kubernetes supports 5,000 nodes. OpenSSL holds about 30 KiB for each connection.
_MAX_IDLE = 5000
_TLS_RECORD_BYTES = 2**14
# A server that never makes the reader wait must not hold up the event loop.
_READS_BETWEEN_YIELDS = 16
# A lookup cannot be cancelled. While DNS hangs it must not fill the loop's own threads, which the store needs.
_RESOLVER = ThreadPoolExecutor(32, "kubelet-dns")


class ConnectionPool:
    def __init__(self, max_reply_bytes: int) -> None:
        self._max_reply_bytes = max_reply_bytes
        self._idle: OrderedDict[Endpoint, tuple[float, ssl.SSLSocket]] = OrderedDict()  # The oldest first.
        self._max_idle = min(_MAX_IDLE, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)
        self._should_warn = self._max_idle < _MAX_IDLE

    async def get(self, endpoint: Endpoint, path: str, headers: Mapping[str, str], tls: ssl.SSLContext) -> bytes:
        """Follows no redirect, which could send the token to any host. The caller must set a timeout."""
        self.close_idle(_IDLE_SECONDS)
        try:
            request = _request_bytes(endpoint, path, headers)
            if idle := self._idle.pop(endpoint, None):
                with suppress(OSError):  # The kubelet may have closed the connection.
                    return await self._request(idle[1], endpoint, request)
            return await self._request(await _connect(endpoint, tls), endpoint, request)
        except (OSError, http.client.HTTPException) as error:
            is_certificate = isinstance(error, ssl.SSLError) and "CERTIFICATE" in str(getattr(error, "reason", ""))
            raise (CertificateError if is_certificate else Unreachable)(describe_error(error)) from None
        except ValueError:  # The error's text would show the token.
            raise Unreachable("the node's address or the token is not valid in an HTTP request") from None

    def close_idle(self, idle_seconds: float = 0) -> None:
        cutoff = time.monotonic() - idle_seconds
        while self._idle and self._idle[oldest := next(iter(self._idle))][0] <= cutoff:
            self._idle.pop(oldest)[1].close()

    def close(self) -> None:
        self._max_idle, self._should_warn = 0, False
        self.close_idle()

    async def _request(self, sock: ssl.SSLSocket, endpoint: Endpoint, request: bytes) -> bytes:
        try:
            reply = await _exchange(sock, request, self._max_reply_bytes)
        except BaseException:
            sock.close()
            raise
        if reply.stays_open and endpoint not in self._idle and len(self._idle) < self._max_idle:
            self._idle[endpoint] = time.monotonic(), sock
        else:
            sock.close()
            self._warn_if_full()
        return reply.body

    def _warn_if_full(self) -> None:
        if self._should_warn and len(self._idle) >= self._max_idle:
            self._should_warn = False
            log.warning(
                "only %d connections to kubelets stay open, so sampling needs more CPU; "
                "raise the limit on open files (ulimit -n) to twice the number of nodes",
                self._max_idle,
            )


def _request_bytes(endpoint: Endpoint, path: str, headers: Mapping[str, str]) -> bytes:
    host, port = endpoint
    lines = [f"GET {path} HTTP/1.1", f"Host: [{host}]:{port}" if ":" in host else f"Host: {host}:{port}"]
    lines += (f"{name}: {value}" for name, value in headers.items())
    if any("\n" in line or "\r" in line for line in lines):
        raise ValueError("a header has a line break")
    return "\r\n".join((*lines, "", "")).encode("latin-1")


async def _connect(endpoint: Endpoint, tls: ssl.SSLContext) -> ssl.SSLSocket:
    """Leaves the TLS handshake to the first request."""
    loop, failure = asyncio.get_running_loop(), OSError("the host has no address")
    try:
        for family, kind, _, _, address in await _resolve(endpoint):
            with socket.socket(family, kind) as plain:
                plain.setblocking(False)
                try:
                    await loop.sock_connect(plain, address)
                except OSError as error:
                    failure = error
                    continue
                plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                return tls.wrap_socket(plain, server_hostname=endpoint[0], do_handshake_on_connect=False)
    except (OSError, OverflowError) as error:
        failure = OSError(*error.args)
    raise Unreachable(describe_connect_error(failure))


async def _resolve(endpoint: Endpoint) -> Sequence[tuple[int, int, int, str, Any]]:
    look_up = partial(socket.getaddrinfo, *endpoint, type=socket.SOCK_STREAM)
    with suppress(socket.gaierror):
        return look_up(flags=socket.AI_NUMERICHOST)
    return await asyncio.get_running_loop().run_in_executor(_RESOLVER, look_up)


async def _exchange(sock: ssl.SSLSocket, request: bytes, limit: int) -> HttpReply:
    if sock.version() is None:
        await _when_ready(sock, sock.do_handshake)
    while request:
        request = request[await _when_ready(sock, partial(sock.write, request)) :]
    reply, read, reads = HttpReply(limit), partial(sock.read, _TLS_RECORD_BYTES), 0
    while not reply.is_complete:
        reply.feed(await _when_ready(sock, read))
        # The start of an error's text is enough, and its end may never come.
        if reply.status >= 300 and (reply.size or reply.is_complete):
            raise ApiError.from_response(reply.status, reply.body[:4096], reply.retry_after)
        if (reads := reads + 1) % _READS_BETWEEN_YIELDS == 0:
            await asyncio.sleep(0)
    return reply


async def _when_ready(sock: ssl.SSLSocket, step: Callable[[], T]) -> T:
    """Repeats the step until OpenSSL no longer has to wait for the socket."""
    while True:
        try:
            return step()
        except ssl.SSLWantReadError:
            is_writing = False
        except ssl.SSLWantWriteError:
            is_writing = True
        await _wait_for(sock.fileno(), is_writing=is_writing)


async def _wait_for(descriptor: int, *, is_writing: bool) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    (loop.add_writer if is_writing else loop.add_reader)(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        (loop.remove_writer if is_writing else loop.remove_reader)(descriptor)

"""The listening socket. It is taken first of all, so that a busy port is reported before any work is done."""

import errno
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from collector.errors import InquestError


class Listener:
    def __init__(self, address: str) -> None:
        host, colon, port = address.rpartition(":")
        host = host.strip("[]") if colon else "127.0.0.1"
        if not port.isascii() or not port.isdecimal() or int(port) > 65_535:
            raise InquestError(f"--listen is {address!r}; give HOST:PORT, such as 127.0.0.1:8080")
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._socket = socket.create_server((host, int(port)), family=family)
        except (OSError, UnicodeError) as error:
            in_use = getattr(error, "errno", None) == errno.EADDRINUSE
            why = "the port is already in use" if in_use else str(error).partition(" (while")[0]
            raise InquestError(f"cannot listen on {address}: {why}; choose another with --listen") from None

    @property
    def url(self) -> str:
        host, port, *_ = self._socket.getsockname()
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    @asynccontextmanager
    async def serving(self, app: web.Application) -> AsyncIterator[None]:
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=2)
        await runner.setup()
        try:
            await web.SockSite(runner, self._socket).start()
            yield
        finally:
            await runner.cleanup()

    def close(self) -> None:
        self._socket.close()

"""Serves the simulated cluster's API and kubelets over TLS."""

import asyncio
import base64
import gc
import json
import resource
import socket
import ssl
import subprocess
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import takewhile
from pathlib import Path

from aiohttp import web

from benchmarks.simulated import json_templates
from benchmarks.simulated.cluster import Load, SimulatedCluster, WatchEvent

# The kubelets use a separate loopback address, so they do not take ports of 127.0.0.1 from other programs.
_KUBELET_ADDRESS = "127.0.0.2"
_STEP_SECONDS, _IDLE_STEP_SECONDS = 0.01, 0.1


class Server:
    def __init__(self, cluster: SimulatedCluster, ports: list[int], kubeconfig: Path) -> None:
        self.cluster, self.kubeconfig, self.load = cluster, kubeconfig, Load(0)
        self.summaries = 0
        self.worst_lag = 0.0  # The longest time from a change until its write to a watch connection.
        self._changed = {name: asyncio.Event() for name in cluster.logs}
        self._node_at = {port: number for number, port in enumerate(ports)}

    def application(self) -> web.Application:
        app = web.Application()
        app.router.add_get("/stats/summary", self._summary)
        app.router.add_get("/configz", self._configz)
        app.router.add_get("/{path:.*}", self._list_or_watch)
        return app

    async def keep_changing(self) -> None:
        remainder, last, announced = 0.0, time.monotonic(), 0
        while True:
            next_change = (1 - remainder) / self.load.changes if self.load.changes else _IDLE_STEP_SECONDS
            await asyncio.sleep(max(_STEP_SECONDS, min(next_change, _IDLE_STEP_SECONDS)))
            now = time.monotonic()
            due, remainder = divmod(remainder + (now - last) * self.load.changes, 1)
            last = now
            for _ in range(int(due)):
                self.cluster.change(self.load)
            if self.load.changes:
                self.cluster.advance_time()
            for name, log in self.cluster.logs.items():
                if log and log[-1].version > announced:
                    self._changed[name].set()
                    self._changed[name].clear()
            announced = self.cluster.version

    async def _summary(self, request: web.Request) -> web.Response:
        assert request.transport
        body = self.cluster.summary(self._node_at[request.transport.get_extra_info("sockname")[1]])
        self.summaries += 1
        return web.json_response(text=body)

    async def _configz(self, _: web.Request) -> web.Response:
        return web.json_response(text=json_templates.CONFIGZ)

    async def _list_or_watch(self, request: web.Request) -> web.StreamResponse:
        name, query = request.path.rpartition("/")[2], request.query
        if "watch" in query:
            response = web.StreamResponse()
            with suppress(ConnectionError):
                await response.prepare(request)
                version = int(query.get("resourceVersion", self.cluster.version))
                await self._watch(name, version, int(query.get("timeoutSeconds", 3600)), response)
            return response
        start, limit = int(query.get("continue", 0)), int(query.get("limit", 500))
        items = [] if "fieldSelector" in query else self.cluster.page(name, start, limit)
        token = str(start + limit) if len(items) == limit else ""
        metadata = json.dumps({"resourceVersion": str(self.cluster.version), "continue": token})
        return web.json_response(text=f'{{"metadata":{metadata},"items":[{",".join(items)}]}}')

    async def _watch(self, name: str, version: int, seconds: int, response: web.StreamResponse) -> None:
        if (log := self.cluster.logs.get(name)) is None:
            await asyncio.sleep(seconds)
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while True:
                    if not (entries := _after(version, log)):
                        await self._changed[name].wait()
                    for entry in entries:
                        await response.write(entry.line().encode())
                        version, self.worst_lag = entry.version, max(self.worst_lag, time.time() - entry.at)


def _after(version: int, log: deque[WatchEvent]) -> list[WatchEvent]:
    return list(takewhile(lambda entry: entry.version > version, reversed(log)))[::-1]


@asynccontextmanager
async def serving(folder: Path, nodes: int, history: Load) -> AsyncIterator[Server]:
    """The cluster does not change until the caller sets `Server.load`."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    api, kubelets = (
        socket.create_server(("127.0.0.1", 0)),
        [socket.create_server((_KUBELET_ADDRESS, 0)) for _ in range(nodes)],
    )
    ports = [listener.getsockname()[1] for listener in kubelets]
    server = Server(
        SimulatedCluster([(_KUBELET_ADDRESS, port) for port in ports], history), ports, folder / "kubeconfig"
    )
    tls = _credentials(server.kubeconfig, f"https://127.0.0.1:{api.getsockname()[1]}")
    runner = web.AppRunner(
        server.application(), access_log=None, keepalive_timeout=90, shutdown_timeout=2, handler_cancellation=True
    )
    await runner.setup()
    changing = asyncio.create_task(server.keep_changing())
    try:
        for listener in (api, *kubelets):
            await web.SockSite(runner, listener, ssl_context=tls).start()
        # A full garbage collection in this process would be counted as the daemon's lag.
        gc.freeze()
        yield server
    finally:
        changing.cancel()
        await runner.cleanup()


def _credentials(kubeconfig: Path, url: str) -> ssl.SSLContext:
    key, certificate = kubeconfig.with_name("tls.key"), kubeconfig.with_name("tls.crt")
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=sim -addext"
    files = ("-keyout", str(key), "-out", str(certificate))
    subprocess.run(
        [*request.split(), f"subjectAltName=IP:127.0.0.1,IP:{_KUBELET_ADDRESS}", *files],
        check=True,
        capture_output=True,
    )
    authority = base64.b64encode(certificate.read_bytes()).decode()
    # The layout matches the lab's kubeconfig, because `lab.cluster.Cluster` parses that layout.
    kubeconfig.write_text(
        "current-context: sim\n"
        f'clusters: [{{name: sim, cluster: {{server: "{url}", certificate-authority-data: {authority}}}}}]\n'
        'users: [{name: sim, user: {token: "sim"}}]\n'
        "contexts: [{name: sim, context: {cluster: sim, user: sim}}]\n"
    )
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, key)
    return tls

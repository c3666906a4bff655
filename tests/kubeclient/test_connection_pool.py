import asyncio
import resource
import socket
import ssl
import threading
from contextlib import asynccontextmanager, closing

import pytest
from aiohttp import web

from collector.kubeclient.api import ApiError, Unreachable
from collector.kubeclient.connection_pool import ConnectionPool
from lab.loopback import serving
from tests.support.scripted import Script, self_signed, status, stream, until


@pytest.fixture
def kubelet(tmp_path):
    @asynccontextmanager
    async def start(*replies, token="t", limit=100):
        script, tls = Script(*replies), self_signed(tmp_path)
        trust = ssl.create_default_context(cafile=tmp_path / "tls.crt")
        async with serving(script.handle, tls) as port:
            with closing(ConnectionPool(max_reply_bytes=limit)) as connections:
                yield lambda host="127.0.0.1": connections.get((host, port), "/", {"Authorization": token}, trust)

    return start


def own_port(request):
    return web.Response(text=str(request.transport.get_extra_info("peername")[1]))


async def test_one_connection_serves_until_the_kubelet_closes_it(kubelet):
    def hang_up(request):
        request.transport.abort()
        return web.Response()

    async with kubelet(own_port, own_port, hang_up, own_port) as get:
        first, second, third = await get(), await get(), await get()
    assert first == second != third


async def test_a_reply_in_chunks_is_read_whole(kubelet):
    async with kubelet(stream(b"a" * 50, b"b" * 50)) as get:
        assert await get() == b"a" * 50 + b"b" * 50


async def short(request):
    response = web.StreamResponse(headers={"Content-Length": "50"})
    await response.prepare(request)
    await response.write(b"a")
    request.transport.abort()
    return response


@pytest.mark.parametrize(
    ("reply", "error", "text"),
    [
        (stream(b"a" * 60, b"b" * 60, then="hang"), Unreachable, "larger than"),
        (stream(b"a", then="cut"), Unreachable, "closed too early"),
        (short, Unreachable, "closed too early"),
        (status(403, "Forbidden"), ApiError, "HTTP 403: Forbidden"),
        (status(302, Location="/elsewhere"), ApiError, "HTTP 302"),
    ],
)
async def test_a_bad_reply_is_an_error_and_does_not_affect_the_next(kubelet, reply, error, text):
    async with kubelet(reply, status(200, "fine")) as get:
        with pytest.raises(error, match=text):
            await get()
        assert await get() == b"fine"


async def test_a_deadline_closes_the_connection(kubelet):
    transports = []

    async def hang(request):
        transports.append(request.transport)
        await asyncio.Event().wait()

    async with kubelet(hang, status(200, "fine")) as get:
        waiting = asyncio.ensure_future(get())
        await until(lambda: transports, 20)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(waiting, 0.01)
        await until(transports[0].is_closing, 20)
        assert await get() == b"fine"


async def test_a_reply_of_many_tls_records_is_read_whole(kubelet):
    body = bytes(range(256)) * 8192
    async with kubelet(stream(body), own_port, limit=len(body)) as get:
        assert await get() == body
        assert (await get()).isdigit()


async def test_a_token_that_is_not_a_valid_header_is_not_shown(kubelet):
    async with kubelet(token="hunter2\nmore") as get:
        with pytest.raises(Unreachable) as caught:
            await get()
    assert "hunter2" not in str(caught.value)


async def test_a_low_limit_on_open_files_is_reported_once(kubelet, monkeypatch, caplog):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (1, 1))
    async with kubelet(own_port, own_port) as get:
        assert await get() != await get()
    assert caplog.text.count("ulimit -n") == 1


async def test_names_that_do_not_resolve_delay_neither_addresses_nor_other_threads(kubelet, monkeypatch):
    look_up, answered = socket.getaddrinfo, threading.Event()

    def hang_on_names(host, port, *arguments, **options):
        if host != "node.invalid":
            return look_up(host, port, *arguments, **options)
        if not options.get("flags"):
            answered.wait()
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", hang_on_names)
    async with kubelet(status(200, "fine")) as get:
        hanging = asyncio.gather(*(get("node.invalid") for _ in range(40)), return_exceptions=True)
        try:
            async with asyncio.timeout(60):
                assert await get() == b"fine"
                assert await asyncio.to_thread(int, "1") == 1
        finally:
            answered.set()
        assert {type(error) for error in await hanging} == {Unreachable}

import asyncio
from contextlib import aclosing
from types import SimpleNamespace

import aiohttp
import pytest

from collector.sources.live import coalescing
from collector.sources.live.coalescing import Coalescer
from lab.loopback import serving
from tests.support.scripted import stream


@pytest.mark.parametrize("may_wait_long", [False, True])
@pytest.mark.parametrize("then", ["end", "hang"])
async def test_a_busy_stream_comes_whole_in_few_reads_and_its_last_line_is_not_delayed(
    monkeypatch, then, may_wait_long
):
    monkeypatch.setattr(coalescing, "LONE_DELAY_SECONDS" if may_wait_long else "DELAY_SECONDS", 0.2)
    lines = [b"%d\n" % number for number in range(200)]
    chunks = []
    async with (
        serving(stream(*lines, then=then, pause=0.001)) as port,
        aiohttp.ClientSession() as session,
        session.get(f"http://127.0.0.1:{port}") as response,
        asyncio.timeout(20),
    ):
        async for chunk in Coalescer().chunks(response, may_wait_long=may_wait_long):
            chunks.append(chunk)
            if chunk.endswith(lines[-1]):
                break
    assert b"".join(chunks) == b"".join(lines)
    assert len(chunks) < 50


def endless(chunk):
    """A response that always has another chunk."""

    async def iter_any():
        while True:
            yield chunk

    return SimpleNamespace(connection=None, content=SimpleNamespace(iter_any=iter_any, is_eof=lambda: False))


async def test_news_on_another_watch_ends_a_long_wait(monkeypatch):
    monkeypatch.setattr(coalescing, "LONE_DELAY_SECONDS", 3600)
    coalescer = Coalescer()
    async with (
        aclosing(coalescer.chunks(endless(b"pod"), may_wait_long=True)) as pods,
        aclosing(coalescer.chunks(endless(b"node"))) as nodes,
        asyncio.timeout(20),
    ):
        assert [await anext(pods), await anext(pods)] == [b"pod", b"pod"]
        third = asyncio.ensure_future(anext(pods))
        await asyncio.sleep(3 * coalescing.DELAY_SECONDS)
        assert not third.done()
        assert await anext(nodes) == b"node"
        assert await third == b"pod"


async def test_a_backlog_is_read_without_waiting(monkeypatch):
    monkeypatch.setattr(coalescing, "DELAY_SECONDS", 3600)
    async with aclosing(Coalescer().chunks(endless(b"x" * 2**18))) as chunks, asyncio.timeout(20):
        assert [len(await anext(chunks)) for _ in range(5)] == [2**18] * 5

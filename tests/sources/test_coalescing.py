import asyncio

import aiohttp
import pytest
from aiohttp import web

from collector.sources import coalescing
from lab.loopback import serving


@pytest.mark.parametrize("then", ["end", "hang"])
async def test_a_busy_stream_comes_whole_in_few_reads_and_its_last_line_is_not_held(monkeypatch, then):
    monkeypatch.setattr(coalescing, "HOLD_SECONDS", 0.2)
    lines = [b"%d\n" % number for number in range(200)]

    async def busy(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for line in lines:
            await response.write(line)
            await asyncio.sleep(0.001)
        await asyncio.sleep(60 if then == "hang" else 0)
        return response

    chunks = []
    async with (
        serving(busy) as port,
        aiohttp.ClientSession() as session,
        session.get(f"http://127.0.0.1:{port}") as response,
        asyncio.timeout(20),
    ):
        async for chunk in coalescing.chunks(response):
            chunks.append(chunk)
            if chunk.endswith(lines[-1]):
                break
    assert b"".join(chunks) == b"".join(lines)
    assert len(chunks) < 50

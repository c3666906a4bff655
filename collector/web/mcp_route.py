"""Serves the assistant's tools at /mcp, with the access of the request's token."""

import asyncio
import importlib
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from collector.mcp.sdk import require_sdk
from collector.query.interface import IncidentReader
from collector.store.db.errors import StoreError
from collector.web.authentication import Unavailable
from collector.web.site import reader_for

log = logging.getLogger(__name__)


async def post(request: web.Request) -> web.Response:
    reader = await reader_for(request)
    require_sdk()
    # The SDK takes over a second to import, which would block the watches. Most servers never need it.
    await asyncio.to_thread(importlib.import_module, "collector.mcp.server")
    from collector.mcp.server import answer_post

    @asynccontextmanager
    async def open_reader() -> AsyncIterator[IncidentReader]:
        try:
            yield reader
        except StoreError as error:
            # The error names the database, which not every visitor may know.
            log.warning("%s", error)
            raise Unavailable("the database is unavailable; try again later") from None

    reply = await answer_post(open_reader, request.raw_headers, await request.read())
    return web.Response(status=reply.status, headers=reply.headers, body=reply.body)

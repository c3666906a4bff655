"""Reads a list from the API server, page by page."""

import asyncio
from collections.abc import Callable
from datetime import datetime
from typing import Generic, TypeVar

import msgspec

from collector.kube.decoding import Unreadable
from collector.kube.resources import EVENTS
from collector.kubeclient.api import ApiServer, Unreachable, read_body
from collector.kubeclient.streams import Stream
from collector.observations import Change
from collector.util import clock

T = TypeVar("T")

# A large page blocks the event loop, and a small one costs more round trips. Events are small, and can be a million.
_PAGE_SIZE, _EVENTS_PAGE_SIZE = "250", "1000"
_ITEMS_BETWEEN_YIELDS = 100
_MAX_PAGE_BYTES = 512 * 2**20


class ListMeta(msgspec.Struct):
    version: str = msgspec.field(default="", name="resourceVersion")
    token: str = msgspec.field(default="", name="continue")


class Page(msgspec.Struct, Generic[T]):
    metadata: ListMeta
    items: list[T] | None = None


def decode_page(body: bytes, page_type: type[Page[T]]) -> Page[T]:
    try:
        return msgspec.json.decode(body, type=page_type)
    except (ValueError, RecursionError):
        raise Unreachable("the response is not a list of objects") from None


async def read_list(
    api: ApiServer,
    stream: Stream,
    at: datetime,
    observe: Callable[[Change], None],
    skip: Callable[[Unreadable], None],
    exact_version: str | None = None,
) -> tuple[str, datetime]:
    """Returns the list's resourceVersion and the time of the first response. The list is no newer than that time."""
    position = {"resourceVersion": exact_version, "resourceVersionMatch": "Exact"} if exact_version else {}
    page, answered_at = await _read_page(api, stream, position)
    while True:
        token = page.metadata.token
        # The server prepares the next page meanwhile.
        following = asyncio.create_task(_read_page(api, stream, {"continue": token})) if token else None
        try:
            for count, item in enumerate(page.items or (), 1):
                try:
                    observe(Change.from_item(stream.resource, item, at))
                except Unreadable as error:
                    skip(error)
                if following and count % _ITEMS_BETWEEN_YIELDS == 0:
                    await asyncio.sleep(0)
            if following is None:
                return page.metadata.version, answered_at
            page, _ = await following
        finally:
            if following and not following.cancel() and not following.cancelled():
                following.exception()  # Or asyncio would log the error of a page that nobody waits for.


async def _read_page(api: ApiServer, stream: Stream, position: dict[str, str]) -> tuple[Page[msgspec.Raw], datetime]:
    query = stream.query(limit=_EVENTS_PAGE_SIZE if stream.resource is EVENTS else _PAGE_SIZE, **position)
    async with api.open(stream.path, query, accept=stream.accept(watch=False)) as response:
        answered_at = clock.now()
        return decode_page(await read_body(response, _MAX_PAGE_BYTES), Page[msgspec.Raw]), answered_at

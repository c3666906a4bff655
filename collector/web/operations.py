"""The table of the API's operations, from which both its routes and its OpenAPI document are made."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
from aiohttp import web

from collector.store.reader import Reader
from collector.web.query import Query
from collector.web.site import reader_for

Answer = Callable[[web.Request, Reader, Query], Awaitable[Any]]
A = TypeVar("A", bound=Answer)


@dataclass(frozen=True)
class Operation:
    path: str
    answer: Answer
    filters: tuple[str, ...]
    parameters: Mapping[str, dict[str, Any]]  # The JSON Schema of each of its own.
    replies: Mapping[str, Any]  # For each media type, the type of the reply.

    async def handle(self, request: web.Request) -> web.StreamResponse:
        reader = await reader_for(request)
        reply = await self.answer(request, reader, Query.of(request, (*self.filters, *self.parameters)))
        return reply if isinstance(reply, web.StreamResponse) else json_response(reply)


@dataclass
class Operations:
    all: list[Operation] = field(default_factory=list)

    def get(
        self, path: str, reply: Any, filters: tuple[str, ...] = (), **parameters: dict[str, Any]
    ) -> Callable[[A], A]:
        """The function's docstring describes the operation."""

        def add(answer: A) -> A:
            replies = reply if isinstance(reply, dict) else {"application/json": reply}
            self.all.append(Operation(f"/api/v1{path}", answer, filters, parameters, replies))
            return answer

        return add


def json_response(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")

"""Turns errors into problem documents for programs, and into error pages for browsers."""

import logging
from http import HTTPStatus

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from collector.query.filters import BadFilter
from collector.query.grouping import IncidentState
from collector.store.db.errors import StoreError
from collector.util.errors import InquestError, NotFound
from collector.web.authentication import Forbidden, Unauthenticated, Unavailable
from collector.web.rendering import link, render
from collector.web.site import SITE

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
_STATUSES = ((Unauthenticated, 401), (Forbidden, 403), (NotFound, 404), (Unavailable, 503), (InquestError, 400))
_MAX_FIELDS = 40


class AmbiguousId(NotFound):
    """Several incidents that the viewer may see have ids that start with `prefix`."""

    def __init__(self, prefix: str) -> None:
        super().__init__(f"several ids start with {prefix!r}; give a longer prefix")
        self.prefix = prefix


class Problem(msgspec.Struct):
    """An error, in the format of RFC 9457."""

    title: str
    status: int
    detail: str


@web.middleware
async def answer_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except StoreError as error:
        # The error names the database, which not every visitor may know.
        log.warning("%s", error)
        return await _error_response(request, 503, "the database is unavailable; try again later")
    except InquestError as error:
        if isinstance(error, AmbiguousId) and _wants_page(request):
            location = link(request, "/", id=error.prefix, state=",".join(IncidentState), unfolded="true")
            return web.Response(status=303, headers={"Location": location})
        status = next(code for kind, code in _STATUSES if isinstance(error, kind))
        return await _error_response(request, status, str(error), with_form=isinstance(error, BadFilter))
    except web.HTTPClientError as error:
        allowed = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else {}
        detail = "no route accepts this request; /openapi.json lists the routes"
        return await _error_response(request, error.status, detail, allowed)


def _wants_page(request: web.Request) -> bool:
    is_api = request.path.removeprefix(request.app[SITE].prefix).startswith("/api/")
    return not is_api and "text/html" in request.headers.get("Accept", "")


async def _error_response(
    request: web.Request, status: int, detail: str, headers: dict[str, str] | None = None, *, with_form: bool = False
) -> web.Response:
    problem = Problem(HTTPStatus(status).phrase, status, detail)
    if not _wants_page(request):
        response = web.Response(body=msgspec.json.encode(problem), status=status, content_type=MEDIA_TYPE)
    elif status == 401:
        target = request.rel_url.raw_path_qs.removeprefix(request.app[SITE].prefix)
        return web.Response(status=303, headers={"Location": link(request, "/sign-in", next=target)})
    else:
        fields = [(name, value) for name, value in request.query.items() if value and with_form][:_MAX_FIELDS]
        response = await render(request, "error.html", status=status, problem=problem, fields=fields)
    response.headers.update(headers or {})
    response.headers.update({401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}.get(status, {}))
    return response

"""Builds the aiohttp application: routes, middleware, probes and metrics."""

from collections import Counter

from aiohttp import web
from aiohttp.typedefs import Handler

from collector.util.errors import InquestError
from collector.web import (
    api,
    browser_security,
    forecasts,
    mcp_route,
    oidc_sign_in,
    openapi,
    pages,
    problems,
    rendering,
    sign_in,
    streaming,
    usage_api,
)
from collector.web.authentication import Forbidden
from collector.web.oidc_settings import CALLBACK_PATH
from collector.web.operations import json_response
from collector.web.site import SITE, Site, reader_for

OPERATIONS = [*api.operations.all, *usage_api.operations.all, *forecasts.operations.all]
_MAX_BODY_BYTES = 2**20


def create_app(site: Site) -> web.Application:
    middlewares = [problems.answer_errors, browser_security.check_origin]
    # When a client disconnects, its handler is cancelled, and so is the handler's query.
    handling = {"handler_cancellation": True}
    app = web.Application(middlewares=middlewares, client_max_size=_MAX_BODY_BYTES, handler_args=handling)
    app[SITE], app[streaming.OPEN] = site, Counter()
    app.on_response_prepare.append(browser_security.add_headers)
    app.on_shutdown.append(_end_streams)
    get_routes: dict[str, Handler] = {
        "/healthz": _healthz,
        "/readyz": _readyz,
        "/metrics": _metrics,
        "/openapi.json": _openapi,
        "/static/{name}": rendering.static,
        "/sign-in": sign_in.form,
        "/sign-in/oidc": oidc_sign_in.begin,
        CALLBACK_PATH: oidc_sign_in.finish,
        "/forecasts": forecasts.page,
        **pages.ROUTES,
    }
    # Serve each route with and without the prefix: some ingresses strip the prefix, and probes never send it.
    for base in {"", site.prefix}:
        app.add_routes(web.get(base + path, handler) for path, handler in get_routes.items())
        for operation in OPERATIONS:
            app.router.add_route(operation.method, base + operation.path, operation.handle)
        app.add_routes([web.post(f"{base}/sign-in", sign_in.sign_in), web.post(f"{base}/sign-out", sign_in.sign_out)])
        app.router.add_post(f"{base}/mcp", mcp_route.post)
    if site.prefix:
        app.router.add_get(site.prefix, pages.ROUTES["/"])
    return app


async def _healthz(request: web.Request) -> web.Response:
    """Always succeeds. A restart does not fix an outage of the API server or database, so /readyz reports those."""
    return web.Response(text="ok\n")


async def _readyz(request: web.Request) -> web.Response:
    if not (failing := request.app[SITE].health.problems):
        return web.Response(text="ok\n")
    try:
        may_see_details = (await reader_for(request)).scope.namespaces is None
    except InquestError:
        may_see_details = False
    text = "".join(f"{component}: {problem}\n" for component, problem in sorted(failing.items()))
    return web.Response(text=text if may_see_details else "not ready\n", status=503)


async def _metrics(request: web.Request) -> web.Response:
    if (await reader_for(request)).scope.namespaces is not None:
        raise Forbidden("the metrics cover all namespaces; you need permission to get pods in all namespaces")
    return web.Response(
        body=request.app[SITE].metrics(), headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
    )


async def _openapi(request: web.Request) -> web.Response:
    return json_response(openapi.document(OPERATIONS, request.app[SITE].prefix))


async def _end_streams(app: web.Application) -> None:
    app[SITE].closing.set()

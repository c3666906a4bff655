"""The routes."""

from http import HTTPStatus

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from collector import clock
from collector.health import Health
from collector.store.filters import BadFilter, Filter, Position
from collector.store.reader import Reader
from collector.store.records import StoreError

DEFAULT_LIMIT, MAX_LIMIT = 100, 1000
_LIST_FILTERS = ("cluster", "namespace", "workload", "pod", "node", "category", "cause", "episode")
_PARAMETERS = (*_LIST_FILTERS, "since", "until", "limit", "cursor")
_READER = web.AppKey("reader", Reader)
_HEALTH = web.AppKey("health", Health)

routes = web.RouteTableDef()


def create_app(reader: Reader, health: Health) -> web.Application:
    app = web.Application(middlewares=[_problems])
    app[_READER], app[_HEALTH] = reader, health
    app.add_routes(routes)
    return app


@routes.get("/")
async def index(request: web.Request) -> web.Response:
    return _json({"routes": [route.path for route in routes if isinstance(route, web.RouteDef)]})


@routes.get("/healthz")
async def healthz(request: web.Request) -> web.Response:
    """A restart mends no outage of the API server or the database, so those are left to /readyz."""
    return web.Response(text="ok\n")


@routes.get("/readyz")
async def readyz(request: web.Request) -> web.Response:
    problems = request.app[_HEALTH].problems
    text = "".join(f"{component}: {problem}\n" for component, problem in sorted(problems.items()))
    return web.Response(text=text or "ok\n", status=503 if problems else 200)


@routes.get("/api/v1/incidents")
async def list_incidents(request: web.Request) -> web.Response:
    query = request.query
    if unknown := sorted(set(query) - set(_PARAMETERS)):
        raise BadFilter(f"{unknown[0]!r} is not a parameter; choose from {', '.join(_PARAMETERS)}")
    limit = query.get("limit", str(DEFAULT_LIMIT))
    if not (limit.isascii() and limit.isdecimal() and len(limit) < 10 and int(limit) > 0):
        raise BadFilter(f"limit is {limit!r}; give a number from 1 to {MAX_LIMIT}")
    choices = {name: query.getall(name, []) for name in _LIST_FILTERS}
    wanted = Filter.parse(clock.now(), since=query.get("since"), until=query.get("until"), **choices)
    after = Position.parse(query["cursor"]) if query.get("cursor") else None
    return _json(await request.app[_READER].page(wanted, limit=min(int(limit), MAX_LIMIT), after=after))


@routes.get("/api/v1/incidents/{id}")
async def get_incident(request: web.Request) -> web.Response:
    bundle = await request.app[_READER].bundle(request.match_info["id"])
    return _json(bundle) if bundle else _problem(404, "no incident has this id")


@web.middleware
async def _problems(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        response = await handler(request)
    except BadFilter as error:
        response = _problem(400, str(error))
    except StoreError:
        response = _problem(503, "the database cannot be read just now")
    except web.HTTPClientError as error:
        response = _problem(error.status, "GET / lists the routes")
    response.headers["X-Content-Type-Options"] = "nosniff"
    return response


def _json(value: object, status: int = 200, content_type: str = "application/json") -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type=content_type)


def _problem(status: int, detail: str) -> web.Response:
    problem = {"title": HTTPStatus(status).phrase, "status": status, "detail": detail}
    return _json(problem, status, "application/problem+json")

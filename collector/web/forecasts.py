"""The route and the page of forecasts."""

from typing import Any

from aiohttp import web

from collector.forecasts import wording
from collector.forecasts.model import Forecasts, Outcome
from collector.query.forecasts import DEFAULT_LIMIT, FILTERS, MAX_LIMIT, parse_outcomes
from collector.store.reader import Reader
from collector.util import clock
from collector.web.operations import Operations, limit_parameter, text_parameter
from collector.web.parameters import QueryParameters
from collector.web.rendering import render
from collector.web.site import reader_for

_PARAMETERS = {
    "outcome": text_parameter("List only the forecasts with this outcome. May be repeated.", enum=list(Outcome)),
    "limit": limit_parameter(DEFAULT_LIMIT, MAX_LIMIT),
}
_MISSED_SHOWN = 25

operations = Operations()


@operations.add("list_forecasts", "/forecasts", Forecasts, FILTERS, **_PARAMETERS)
async def list_forecasts(request: web.Request, reader: Reader, query: QueryParameters) -> Forecasts:
    """List the evictions and OOM kills that were forecast, open ones first, and how the forecasts turned out."""
    outcomes = parse_outcomes(query.given.get("outcome", ()))
    return await reader.forecasts(query.filter(), outcomes=outcomes, limit=query.limit(DEFAULT_LIMIT, MAX_LIMIT))


async def page(request: web.Request) -> web.Response:
    reader, query = await reader_for(request), QueryParameters.of(request, (*FILTERS, *_PARAMETERS))
    reply, unsampled = await list_forecasts(request, reader, query), await reader.unsampled(clock.now())
    context: dict[str, Any] = {"reply": reply, "given": query.given, "unsampled": unsampled, "outcomes": list(Outcome)}
    missed = await reader.missed_by_forecasts(query.filter(), limit=_MISSED_SHOWN) if reply.score.missed else []
    return await render(request, "forecasts.html", missed=missed, wording=wording, max_limit=MAX_LIMIT, **context)

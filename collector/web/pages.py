"""The request handlers of the HTML pages."""

from typing import Any

from aiohttp import web

from collector.incidents.model.digests import with_digests
from collector.query.filters import STATS_FILTERS
from collector.query.related import RelatedIncidents
from collector.reports import gpu_hours
from collector.reports import stats as stats_tables
from collector.reports.formats import as_yaml
from collector.store.reader import Reader
from collector.util import clock
from collector.web import usage_api
from collector.web.api import named_bundle
from collector.web.node_charts import read_panels
from collector.web.overview import read_overview
from collector.web.parameters import FILTERS, QueryParameters
from collector.web.rendering import render
from collector.web.site import SITE, reader_for

_PARAMETERS = (*FILTERS, "unfolded", "cursor")
_WORKLOADS_PER_PAGE = 50


async def overview(request: web.Request) -> web.Response:
    reader = await reader_for(request)
    return await _page(request, reader, "overview.html", **await _history_context(request, reader, "/"))


async def workload(request: web.Request) -> web.Response:
    reader = await reader_for(request)
    namespace, kind, name = (request.match_info[part] for part in ("namespace", "kind", "name"))
    path = ("/workloads", namespace, kind, name)
    context = await _history_context(request, reader, *path, namespace=namespace, workload=f"{kind}/{name}")
    causes = (await reader.counts(context["query_filter"], ["cause"])).counts
    context["advised_envelopes"] = await usage_api.advised(request, reader, context["query_filter"].clusters)
    return await _page(
        request, reader, "workload.html", namespace=namespace, kind=kind, name=name, causes=causes, **context
    )


async def node(request: web.Request) -> web.Response:
    reader, name = await reader_for(request), request.match_info["name"]
    context = await _history_context(request, reader, "/nodes", name, node=name)
    panels = await read_panels(reader, name, context["query_filter"], context["history"].period)
    return await _page(
        request, reader, "node.html", name=name, panels=panels, may_get_nodes=reader.scope.nodes, **context
    )


async def incident(request: web.Request) -> web.Response:
    reader = await reader_for(request)
    position = await reader.feed.head(fresh=True)
    bundle = with_digests(await named_bundle(request, reader))
    related = RelatedIncidents.of(bundle, await reader.related(bundle))
    return await _page(
        request, reader, "incident.html", bundle=bundle, related=related, position=position, as_yaml=as_yaml
    )


async def stats(request: web.Request) -> web.Response:
    reader = await reader_for(request)
    query = QueryParameters.of(request, (*STATS_FILTERS, *usage_api.STATS_PARAMETERS))
    report = await usage_api.stats_for(request, reader, query)
    modules = {"tables": stats_tables, "gpu_hours": gpu_hours}
    return await _page(request, reader, "stats.html", stats=report, given=query.given, **modules)


async def workloads(request: web.Request) -> web.Response:
    reader = await reader_for(request)
    query = QueryParameters.of(request, ("cluster", "namespace", "workload", "cursor"))
    page = await reader.envelopes(query.filter(), limit=_WORKLOADS_PER_PAGE, after=query.one("cursor"))
    return await _page(request, reader, "workloads.html", page=page, given=query.given)


async def _page(request: web.Request, reader: Reader, template: str, **context: Any) -> web.Response:
    return await render(request, template, unsampled=await reader.unsampled(clock.now()), **context)


async def _history_context(request: web.Request, reader: Reader, *path: str, **fixed: str) -> dict[str, Any]:
    """Builds the context of history.html. `fixed` holds the filters that the page's path implies."""
    query = QueryParameters.of(request, _PARAMETERS)
    combined = QueryParameters(query.given | {name: [value] for name, value in fixed.items()})
    filters, now, unfolded = combined.filter(), clock.now(), query.flag("unfolded") or query.cursor() is not None
    return {
        "history": await read_overview(reader, filters, now, unfolded=unfolded, after=query.cursor()),
        "query_filter": filters,
        "now": now,
        "unfolded": unfolded,
        "path": path,
        "given": {name: values for name, values in query.given.items() if name in FILTERS and name not in fixed},
        "filters": {name: values for name, values in combined.given.items() if name in FILTERS},
        "fixed": fixed,
        # The text of a failure may name any namespace.
        "failures": request.app[SITE].health.failures if reader.scope.namespaces is None else {},
        "losses": request.app[SITE].health.losses if reader.scope.namespaces is None else {},
        "is_limited": reader.scope.namespaces is not None,
    }


ROUTES = {
    "/": overview,
    "/stats": stats,
    "/workloads": workloads,
    "/incidents/{id}": incident,
    "/nodes/{name}": node,
    "/workloads/{namespace}/{kind}/{name}": workload,
}

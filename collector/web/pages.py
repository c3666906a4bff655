"""The request handlers of the HTML pages."""

from typing import Any

from aiohttp import web

from collector.incidents.model.digests import with_digests
from collector.query.filters import STATS_FILTERS
from collector.query.related import RelatedIncidents
from collector.reports import fixes, gpu_hours
from collector.reports import stats as stats_tables
from collector.reports.formats import as_yaml
from collector.store.reader import Reader
from collector.usage.fixes.model import FixQuestion
from collector.util import clock
from collector.web import usage_api
from collector.web.api import named_bundle
from collector.web.history import history_context
from collector.web.node_charts import read_panels
from collector.web.parameters import QueryParameters
from collector.web.rendering import render
from collector.web.site import reader_for

_WORKLOADS_PER_PAGE = 50


async def overview(request: web.Request) -> web.Response:
    reader = await reader_for(request)
    return await _page(request, reader, "overview.html", **await history_context(request, reader, "/"))


async def workload(request: web.Request) -> web.Response:
    reader = await reader_for(request)
    namespace, kind, name = (request.match_info[part] for part in ("namespace", "kind", "name"))
    path = ("/workloads", namespace, kind, name)
    context = await history_context(request, reader, *path, namespace=namespace, workload=f"{kind}/{name}")
    causes = (await reader.counts(context["query_filter"], ["cause"])).counts
    clusters, question = context["query_filter"].clusters, FixQuestion(clock.now())
    context["advised_envelopes"] = await usage_api.advised(request, reader, clusters)
    context |= {"fixes": fixes, "checks": await reader.fix_checks(usage_api.workload_key(request), clusters, question)}
    return await _page(
        request, reader, "workload.html", namespace=namespace, kind=kind, name=name, causes=causes, **context
    )


async def node(request: web.Request) -> web.Response:
    reader, name = await reader_for(request), request.match_info["name"]
    context = await history_context(request, reader, "/nodes", name, node=name)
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


ROUTES = {
    "/": overview,
    "/stats": stats,
    "/workloads": workloads,
    "/incidents/{id}": incident,
    "/nodes/{name}": node,
    "/workloads/{namespace}/{kind}/{name}": workload,
}

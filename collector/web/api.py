"""The API's operations for incidents, nodes, coverage and alerts."""

from aiohttp import web

from collector.incidents.model.bundle import Bundle, Export
from collector.incidents.model.digests import with_digests
from collector.query.coverage import window_of
from collector.query.filters import COUNT_FIELDS, BadFilter, Filter, parse_count_fields
from collector.query.grouping import IncidentState
from collector.query.replies import Backlogs, Counts, Coverages, Gaps, NodeSeries, Page, Related
from collector.reports.exporting import Selection, export
from collector.reports.formats import FORMATS
from collector.store.reader import Reader
from collector.util import clock
from collector.util.errors import NotFound
from collector.web import streaming
from collector.web.authentication import Forbidden
from collector.web.operations import CAUSES, CURSOR, Operations, limit_parameter, text_parameter
from collector.web.parameters import FILTERS, QueryParameters, parse_number
from collector.web.problems import AmbiguousId

# The default and the maximum of `limit`.
_PAGE_LIMITS, _COUNT_LIMITS = (100, 1000), (10_000, 100_000)
_MIN_ID_PREFIX = 4
_PERIOD = ("since", "until", "cluster")

operations = Operations()


@operations.add(
    "list_incidents", "/incidents", Page, FILTERS, limit=limit_parameter(*_PAGE_LIMITS), cursor=CURSOR, causes=CAUSES
)
async def list_incidents(request: web.Request, reader: Reader, query: QueryParameters) -> Page:
    """List incidents, newest first, without their evidence."""
    filters = query.filter()
    page = await reader.page(filters, limit=query.limit(*_PAGE_LIMITS), after=query.cursor())
    # The reader returns whatever `id` names. The 0.1.0 command cannot read a later cause, but prints an error's detail.
    shown = [incident for incident in page.incidents if incident.cause not in filters.excluded_causes]
    if page.incidents and not (shown or page.next):
        raise BadFilter(
            f"incident {page.incidents[0].id} has the cause {page.incidents[0].cause}, which is newer than "
            "release 0.1.0; upgrade the inquest command, or pass causes=all to the API"
        )
    return Page(shown, page.next)


@operations.add("get_incident", "/incidents/{id}", Bundle)
async def get_incident(request: web.Request, reader: Reader, query: QueryParameters) -> Bundle:
    """Get one incident with all its evidence."""
    return with_digests(await named_bundle(request, reader))


@operations.add("get_chain", "/incidents/{id}/chain", Related, causes=CAUSES)
async def get_chain(request: web.Request, reader: Reader, query: QueryParameters) -> Related:
    """List an incident, its causes, its effects and the other incidents of its node episode."""
    excluded, bundle = query.filter().excluded_causes, await named_bundle(request, reader)
    return Related(
        [other for other in await reader.related(bundle) if other.id == bundle.id or other.cause not in excluded]
    )


@operations.add(
    "count_incidents",
    "/counts",
    Counts,
    FILTERS,
    by={
        "type": "array",
        "items": {"type": "string"},
        "description": f"Group by {', '.join(COUNT_FIELDS)} or label:KEY.",
    },
    interval=text_parameter("Count per interval, such as 5m, 1h or 1d. Intervals are aligned to the Unix epoch."),
    limit=limit_parameter(*_COUNT_LIMITS),
    causes=CAUSES,
)
async def count_incidents(request: web.Request, reader: Reader, query: QueryParameters) -> Counts:
    """Count the matching incidents: in total, per interval, or grouped by up to four fields."""
    by, limit = parse_count_fields(query.given.get("by", [])), query.limit(*_COUNT_LIMITS)
    return await reader.counts(query.filter(), by, interval=query.interval(), limit=limit)


@operations.add("get_series", "/nodes/{name}/series", NodeSeries, _PERIOD)
async def get_series(request: web.Request, reader: Reader, query: QueryParameters) -> NodeSeries:
    """Get a node's eviction signals from the stored samples."""
    if not reader.scope.nodes:
        raise Forbidden("you may not read a node's series; ask for permission to get nodes")
    return NodeSeries(await reader.series(request.match_info["name"], query.filter()))


@operations.add("get_coverage", "/coverage", Coverages, (*_PERIOD, "node"))
async def get_coverage(request: web.Request, reader: Reader, query: QueryParameters) -> Coverages:
    """Get when Inquest watched the cluster and sampled each node, and why it did not. Defaults to the last 24 hours."""
    filters = query.filter()
    return Coverages(await reader.coverage(filters, window_of(filters.since, filters.until, clock.now())))


@operations.add("list_gaps", "/gaps", Gaps, (*_PERIOD, "namespace", "node"))
async def list_gaps(request: web.Request, reader: Reader, query: QueryParameters) -> Gaps:
    """List the newest 10,000 gaps: periods for which Inquest is missing data."""
    return Gaps(await reader.gaps(query.filter()))


@operations.add("get_backlogs", "/alerts", Backlogs, ("cluster",))
async def get_backlogs(request: web.Request, reader: Reader, query: QueryParameters) -> Backlogs:
    """List the sinks that have undelivered alerts, with the count, the oldest time and the last error."""
    if reader.scope.namespaces is not None:
        raise Forbidden("you may not read the alert backlog; ask for permission to get pods in all namespaces")
    return Backlogs(await reader.backlogs(query.filter()))


@operations.add(
    "export_incidents",
    "/export",
    {form.media_type: Export if name == "json" else str for name, form in FORMATS.items()},
    FILTERS,
    format=text_parameter(
        "The output format. markdown and html produce a postmortem report.", enum=list(FORMATS), default="json"
    ),
    chain={"type": "boolean", "description": "Also export the incidents that are linked to each `id`."},
    causes=CAUSES,
)
async def export_incidents(request: web.Request, reader: Reader, query: QueryParameters) -> web.StreamResponse:
    """Stream every matching bundle. With `id`, the other filters are ignored."""
    name = query.one("format") or "json"
    if name not in FORMATS:
        raise BadFilter(f"format is {name!r}; choose from {', '.join(FORMATS)}")
    form, selection = FORMATS[name], await Selection.of(reader, query.filter(), chain=query.flag("chain"))
    file = f"inquest-{selection.ids[0] if selection.ids else 'export'}.{form.suffix}"
    return await streaming.download(request, export(selection, form, clock.now()), form.media_type, file)


@operations.add(
    "stream_incidents",
    "/stream",
    {"text/event-stream": str},
    FILTERS,
    after={"type": "integer", "minimum": 0, "description": "Resume after this event id. `Last-Event-ID` overrides it."},
    causes=CAUSES,
)
async def stream_incidents(request: web.Request, reader: Reader, query: QueryParameters) -> web.StreamResponse:
    """Stream Server-Sent Events: `incident` for each revision, without evidence, and `reset` if events were lost."""
    name = "Last-Event-ID" if request.headers.get("Last-Event-ID") else "after"
    cursor = request.headers.get("Last-Event-ID") or query.one("after")
    if cursor is not None and parse_number(cursor) is None:
        raise BadFilter(f"{name} is {cursor[:40]!r}; give an event id from this stream")
    return await streaming.events(request, reader.feed, query.filter(), None if cursor is None else int(cursor))


async def named_bundle(request: web.Request, reader: Reader) -> Bundle:
    """An incident that the viewer may not see gets the same error as one that does not exist."""
    given = request.match_info["id"].lower()
    if bundle := await reader.bundle(given):
        return bundle
    if len(given) >= _MIN_ID_PREFIX and given.isalnum():
        found = (await reader.page(Filter(ids=(given,), states=tuple(IncidentState)), limit=2)).incidents
        if len(found) > 1:
            raise AmbiguousId(given)
        if found and (bundle := await reader.bundle(found[0].id)):
            return bundle
    raise NotFound("no incident has this id")

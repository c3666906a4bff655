"""The tools that count, find and open incidents."""

from collections.abc import Callable
from dataclasses import replace

from collector.incidents.model.bundle import Bundle, Incident
from collector.mcp.answers import Answer, Newest
from collector.mcp.tool import Call, Tool, filter_parameters
from collector.query.filters import PageCursor
from collector.query.grouping import state_of
from collector.reports import autopsy, caused_by, figures, impacts, related_pods, sheets, titles
from collector.reports.exporting import find_bundle
from collector.reports.table import Table, and_more
from collector.reports.watched import Extent
from collector.util import humanize
from collector.util.errors import InquestError

_PAGE_SIZE, _SUMMARY_LENGTH, _COUNTS_SHOWN = 8, 240, 10
_DEFAULT_SINCE = "24h"
_ID = {"id": "An incident's id, or its first characters."}


async def count_incidents(call: Call) -> Answer:
    """Start here. Counts the pod failures of a period, by cause, workload, node and state. The default period is the
    last 24 hours. Takes the same filters as find_incidents."""
    filters = call.filters(since=_DEFAULT_SINCE)
    data: dict[str, object] = {"since": filters.since, "until": filters.until or call.now}
    data["incidents"] = total = await call.reader.count(filters)
    for by in (("cause",), ("namespace", "workload"), ("node",), ("state",)):
        counts = (await call.reader.counts(filters, by, limit=_COUNTS_SHOWN)).counts
        rows = [(*count.key.values(), count.count) for count in counts]
        data[f"by_{by[-1]}"] = Table((*by, "incidents"), rows, and_more(total - sum(count.count for count in counts)))
    return Answer(data, await call.not_watched(filters))


async def find_incidents(call: Call) -> Answer:
    """Lists pod failures, newest first: scheduler rejections, node-pressure evictions, OOM kills and other disruptions.
    The default period is the last 24 hours. Separate several values of a filter with commas."""
    filters, cursor = call.filters(since=_DEFAULT_SINCE), call.arguments.get("cursor")
    filters = replace(filters, since=None) if filters.ids and "since" not in call.arguments else filters
    page = await call.reader.page(filters, limit=_PAGE_SIZE, after=PageCursor.parse(cursor) if cursor else None)
    # A tuple, because cutting the list would make the cursor skip incidents.
    rows = tuple(
        {**_row(found), "summary": humanize.truncate(found.summary, _SUMMARY_LENGTH)} for found in page.incidents
    )
    data = {"since": filters.since, "matching": await call.reader.count(filters), "incidents": rows, "next": page.next}
    return Answer(data, await call.not_watched(filters))


async def get_incident(call: Call) -> Answer:
    """Gives one incident's verdict, how certain it is, who caused it, its impact, the next steps and the reasoning.
    The verdict says whether the scheduler, the kubelet or the kernel stopped the pod. Each needs its own fix."""
    bundle = await find_bundle(call.reader, call.arguments["id"])
    related = [other for other in await call.reader.related(bundle) if other.id != bundle.id]
    data = {
        **_row(bundle),
        "category": bundle.category,
        "cluster": bundle.cluster,
        "container": bundle.container,
        "last_seen": bundle.last_seen,
        "resolved_at": bundle.resolved_at,
        "summary": bundle.summary,
        "who_or_what_caused_it": caused_by.sentence(bundle),
        "impact": impacts.describe(bundle.impact),
        "team": bundle.team,
        "next_steps": bundle.next_steps,
        "reasoning": bundle.reasoning,
        "numbers": figures.numbers(bundle),
        "caused_by": bundle.caused_by,
        "linked": Table(
            ("id", "cause", "subject"), [(other.id, other.cause, titles.subject(other)) for other in related]
        ),
        "evidence_parts": tuple(name for name, read in _PARTS.items() if any(read(bundle).values())),
    }
    return Answer(data, await _gaps_of(call, bundle))


async def get_evidence(call: Call) -> Answer:
    """Gives one part of an incident's evidence. get_incident lists the parts that the incident has."""
    if (part := call.arguments["part"]) not in _PARTS:
        raise InquestError(f"part is {part[:80]!r}; choose from {', '.join(_PARTS)}")
    bundle = await find_bundle(call.reader, call.arguments["id"])
    evidence = _PARTS[part](bundle)
    data = evidence if any(evidence.values()) else {"note": f"This incident has no {part} that you may read."}
    return Answer({"id": bundle.id, **data}, await _gaps_of(call, bundle))


def _row(incident: Incident) -> dict[str, object]:
    return {
        "id": incident.id,
        "cause": incident.cause,
        "certainty": incident.certainty,
        "state": state_of(incident),
        "subject": titles.subject(incident),
        "workload": incident.workload and titles.in_namespace(incident.namespace, incident.workload),
        "node": incident.node,
        "first_seen": incident.first_seen,
        "occurrences": incident.occurrences,
    }


async def _gaps_of(call: Call, bundle: Bundle) -> list[str]:
    extent = Extent()
    extent.add(bundle)
    return list(dict.fromkeys([*map(titles.describe_gap, bundle.gaps), *await call.not_watched(extent.filters())]))


def _timeline(bundle: Bundle) -> dict[str, object]:
    entries = [(entry.at, entry.source, entry.text) for entry in bundle.timeline]
    return {"timeline": Newest(entries) if entries else None}


def _logs(bundle: Bundle) -> dict[str, object]:
    lines = [line for log in bundle.evidence.logs[-1:] for line in log.text.splitlines()]
    return {"last_log_lines": Newest(lines) if lines else None}


_PARTS: dict[str, Callable[[Bundle], dict[str, object]]] = {
    "timeline": _timeline,
    "logs": _logs,
    "signals": lambda bundle: {"signals": figures.signals(bundle)},
    "kills": lambda bundle: {"kills": figures.kills(bundle)},
    "kernel_report": lambda bundle: {"report": autopsy.facts(bundle), "processes": autopsy.processes(bundle)},
    "eviction_order": lambda bundle: {"eviction_order": related_pods.ranking(bundle)},
    "nodes": lambda bundle: {"nodes": sheets.table(bundle.scheduling.nodes if bundle.scheduling else [])},
}

TOOLS = (
    Tool(count_incidents, filter_parameters()),
    Tool(find_incidents, filter_parameters() | {"cursor": "The `next` value from the previous answer."}),
    Tool(get_incident, _ID, ("id",)),
    Tool(get_evidence, _ID | {"part": f"One of {', '.join(_PARTS)}."}, ("id", "part")),
)

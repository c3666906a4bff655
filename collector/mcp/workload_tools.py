"""The tools for a workload's usage and fixes, for forecasts, and for what was watched."""

from collector.forecasts import wording
from collector.mcp.answers import Answer
from collector.mcp.tool import Call, Tool, filter_parameters
from collector.query import forecasts as forecast_queries
from collector.query.coverage import window_of
from collector.query.filters import Filter, parse_workload_key
from collector.query.fix_questions import parse_fix_question
from collector.reports import envelopes, fixes
from collector.reports.table import Table, duration_cell
from collector.usage.envelopes.recommendations import recommend
from collector.usage.envelopes.record import WorkloadKey
from collector.usage.envelopes.sizing_policy import SizingPolicy
from collector.util.errors import InquestError, NotFound

_FORECASTS_SHOWN = 8
_WORKLOAD = {"workload": "NAMESPACE/KIND/NAME, such as shop/Deployment/checkout.", **filter_parameters("cluster")}


async def get_usage(call: Call) -> Answer:
    """Gives the measured CPU, memory and storage of a workload's newest version, and recommends requests and limits."""
    key, clusters = _workload(call)
    if not (found := await call.reader.envelope(key, clusters)):
        raise NotFound(f"no usage of {key} is stored that you may read; check the name")
    if len(found) > 1:
        choices = ", ".join(f"{envelope.key} in cluster {envelope.cluster}" for envelope in found)
        raise InquestError(f"several workloads match; choose from {choices}")
    version = found[0].versions[0]
    advice = recommend(found[0], version, SizingPolicy())
    containers = [
        {"name": container.name, "usage": envelopes.figures(container), "basis": list(envelopes.evidence(container))}
        for container in version.containers
    ]
    data = {
        "workload": str(found[0].key),
        "warnings": list(envelopes.notes(found[0], version, advice)),
        "recommended": envelopes.recommendations(advice, version),
        "containers": containers,
    }
    return Answer(data, await call.not_watched(Filter(version.first_seen, None, (found[0].cluster,), (key.namespace,))))


async def check_fix(call: Call) -> Answer:
    """Says whether the latest change to a workload stopped its failures: fixed, not_fixed, too_early or no_failures.
    Shows the versions side by side, with what changed."""
    key, clusters = _workload(call)
    question = parse_fix_question(call.now, call.arguments.get("changed_at"))
    check = fixes.only_check(key, await call.reader.fix_checks(key, clusters, question))
    data = {
        "answer": check.answer,
        "summary": check.summary,
        "notes": check.notes,
        "changes": list(fixes.changes(check)),
        "versions": fixes.side_by_side(check),
    }
    compared = Filter(check.periods[:2][-1].since, None, (check.cluster,), (key.namespace,))
    return Answer(data, await call.not_watched(compared))


async def list_forecasts(call: Call) -> Answer:
    """Lists the evictions and OOM kills that are expected in the next minutes, and how earlier forecasts ended. A
    forecast is not an incident. The default period is the last 24 hours."""
    filters = call.filters(since="24h")
    reply = await call.reader.forecasts(filters, limit=_FORECASTS_SHOWN)
    forecasts = [
        {
            "outcome": forecast.outcome,
            "summary": forecast.summary,
            "team": forecast.team,
            "result": wording.result(forecast),
            "incident": forecast.actual and forecast.actual.incident,
        }
        for forecast in reply.forecasts
    ]
    data = {"matching": reply.total, "score": wording.score(reply.score), "forecasts": forecasts}
    return Answer(data, await call.not_watched(filters))


async def get_coverage(call: Call) -> Answer:
    """Says when Inquest watched the cluster and sampled each node, and why it did not. Use this before you conclude
    that nothing failed. The default period is the last 24 hours."""
    filters = call.filters(since="24h")
    clusters = []
    for report in await call.reader.coverage(filters, window_of(filters.since, filters.until, call.now)):
        unsampled = sorted((node for node in report.nodes if node.blind), key=lambda node: node.seen_share)
        rows = [(node.name, f"{node.seen_share:.1%}", node.blind[-1].reason) for node in unsampled]
        clusters.append(
            {
                "cluster": report.cluster,
                "since": report.since,
                "until": report.until,
                "watched": f"{duration_cell(report.watch.seen_seconds)}, {report.watch.seen_share:.1%} of the period",
                "watched_namespaces": "all" if report.namespaces is None else report.namespaces,
                "nodes_always_sampled": len(report.nodes) - len(unsampled),
                "other_nodes": Table(("node", "sampled", "latest reason"), rows),
            }
        )
    return Answer({"clusters": clusters}, await call.not_watched(filters))


def _workload(call: Call) -> tuple[WorkloadKey, list[str]]:
    cluster = call.arguments.get("cluster")
    return parse_workload_key(call.arguments["workload"]), list(
        Filter.parse(call.now, cluster=[cluster or ""]).clusters
    )


TOOLS = (
    Tool(get_usage, _WORKLOAD, ("workload",)),
    Tool(
        check_fix,
        _WORKLOAD | {"changed_at": "When the fix was made, if not by a rollout: an age or a time."},
        ("workload",),
    ),
    Tool(list_forecasts, filter_parameters(*forecast_queries.FILTERS)),
    Tool(get_coverage, filter_parameters("since", "until", "cluster", "node")),
)

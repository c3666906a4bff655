"""The API's operations for envelopes, fixes and stats."""

from collections.abc import Sequence

import msgspec
from aiohttp import web

from collector.query.filters import STATS_FILTERS, StatsQuery, storable
from collector.query.fix_questions import parse_fix_question
from collector.query.replies import AdvisedEnvelope, AdvisedEnvelopes, Envelopes
from collector.store.reader import Reader
from collector.usage.capacity.stats import Stats
from collector.usage.envelopes.recommendations import recommend
from collector.usage.envelopes.record import WorkloadKey
from collector.usage.envelopes.sizing_policy import SizingPolicy
from collector.usage.envelopes.template import Template
from collector.usage.fixes.model import FixChecks
from collector.util import clock
from collector.util.errors import InquestError, NotFound, error_text
from collector.web.operations import CAUSES, CURSOR, Operations, limit_parameter, text_parameter
from collector.web.parameters import QueryParameters
from collector.web.site import SITE

STATS_PARAMETERS: dict[str, dict[str, object]] = {
    "compare": {"type": "boolean", "description": "Compare with the previous period of the same length."},
    "compare_since": text_parameter("Compare with the period that starts at this age, date or time."),
    "compare_until": text_parameter("End of the comparison. With only one end, both periods are equally long."),
    "gpu_day_cost": {"type": "number", "minimum": 0, "description": "The cost of one GPU for one day."},
    "gpu_model_day_cost": text_parameter("The same for each model, such as H100=70,L4=12. May be repeated."),
    "team_label": text_parameter("The label that names a workload's team. The default is `team`."),
}
_FIX_PARAMETERS = {
    "changed_at": text_parameter("When the fix was made, if not by a rollout: an age or a time."),
    "min_time": text_parameter("The shortest time without failures that counts. The default is 10m."),
}
_FILTERS = ("cluster", "namespace", "workload")
_PAGE_SIZE, _MAX_PAGE_SIZE = 50, 200
_LIMIT = limit_parameter(_PAGE_SIZE, _MAX_PAGE_SIZE)

operations = Operations()


@operations.add("list_envelopes", "/envelopes", Envelopes, _FILTERS, limit=_LIMIT, cursor=CURSOR)
async def list_envelopes(request: web.Request, reader: Reader, query: QueryParameters) -> Envelopes:
    """List the measured resource usage of each version of each workload, sorted by name."""
    filters, limit = query.filter(), query.limit(_PAGE_SIZE, _MAX_PAGE_SIZE)
    return await reader.envelopes(filters, limit=limit, after=query.one("cursor"))


@operations.add("get_envelope", "/envelopes/{namespace}/{kind}/{name}", AdvisedEnvelopes, ("cluster",))
async def get_envelope(request: web.Request, reader: Reader, query: QueryParameters) -> AdvisedEnvelopes:
    """Get a workload's envelope in each cluster, with recommended requests and limits for its newest version."""
    if not (found := await advised(request, reader, query.filter().clusters)):
        raise NotFound("no usage has been recorded for this workload")
    return AdvisedEnvelopes(found)


async def advised(request: web.Request, reader: Reader, clusters: Sequence[str]) -> list[AdvisedEnvelope]:
    found = await reader.envelope(workload_key(request), clusters)
    return [AdvisedEnvelope(envelope, recommend(envelope, envelope.versions[0], SizingPolicy())) for envelope in found]


@operations.add("compare_template", "/envelopes/{namespace}/{kind}/{name}/compare", Envelopes, ("cluster",), Template)
async def compare_template(request: web.Request, reader: Reader, query: QueryParameters) -> Envelopes:
    """Get a workload's envelopes, with the template from the request body as `candidate`. Nothing is stored."""
    try:
        candidate = msgspec.json.decode(await request.read(), type=Template)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise InquestError(f"the request body is not a valid template: {error_text(error)}") from None
    # A reply that depended on the environment values would let a reader test guesses at them.
    candidate = candidate.without_env_values()
    return Envelopes(await reader.envelope(workload_key(request), query.filter().clusters, candidate), None)


@operations.add(
    "check_fix", "/workloads/{namespace}/{kind}/{name}/fix", FixChecks, ("cluster", "cause"), **_FIX_PARAMETERS
)
async def check_fix(request: web.Request, reader: Reader, query: QueryParameters) -> FixChecks:
    """Say whether a workload's latest change stopped its failures. The list is empty if no version is stored."""
    changed_at, min_time = map(query.one, _FIX_PARAMETERS)
    question = parse_fix_question(clock.now(), changed_at, min_time, query.given.get("cause", ()))
    return FixChecks(await reader.fix_checks(workload_key(request), query.filter().clusters, question))


@operations.add("get_stats", "/stats", Stats, STATS_FILTERS, **STATS_PARAMETERS, causes=CAUSES)
async def get_stats(request: web.Request, reader: Reader, query: QueryParameters) -> Stats:
    """Get time spent Pending, GPU use and cost, and failure counts. The period defaults to all stored data."""
    return await stats_for(request, reader, query)


async def stats_for(request: web.Request, reader: Reader, query: QueryParameters) -> Stats:
    given = {name: query.one(name) for name in STATS_PARAMETERS if name != "gpu_model_day_cost"}
    by_model = query.given.get("gpu_model_day_cost", [])
    asked = StatsQuery.parse(clock.now(), query.filter(), gpu_model_day_cost=by_model, **given)
    stats = await reader.stats(request.app[SITE].config.stats_query(asked))
    if (add_activity := request.app[SITE].add_activity) and reader.scope.namespaces is None:
        await add_activity(stats)
    return stats


def workload_key(request: web.Request) -> WorkloadKey:
    return WorkloadKey(*(storable(request.match_info[field]) for field in WorkloadKey._fields))

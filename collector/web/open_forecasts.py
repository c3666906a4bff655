"""Reads the open forecasts that the overview, a node's page or a workload's page warns of."""

from dataclasses import dataclass
from datetime import datetime

from collector.forecasts.model import Forecast, ForecastPod, Outcome
from collector.query.filters import Filter
from collector.query.forecasts import MAX_LIMIT
from collector.store.reader import Reader

_SHOWN = 2  # The first screen must still hold incidents.


@dataclass(frozen=True)
class OpenForecasts:
    soonest: list[Forecast]
    others: bool


async def read_open_forecasts(reader: Reader, filters: Filter, now: datetime) -> OpenForecasts:
    """Only the filters on names apply. They match the growing pod too, since its owner can prevent the failure."""
    # With `since`, the score that comes with the list counts only incidents that still last.
    current = Filter(since=now, clusters=filters.clusters, nodes=filters.nodes)
    reply = await reader.forecasts(current, outcomes=[Outcome.OPEN], limit=MAX_LIMIT)
    matching = [
        forecast
        for forecast in reply.forecasts
        if (not filters.teams or forecast.team in filters.teams)
        and any(pod and _matches(pod, filters) for pod in (forecast.victim, forecast.culprit))
    ]
    matching.sort(key=lambda forecast: (forecast.expected_at, forecast.id))
    return OpenForecasts(matching[:_SHOWN], len(matching) > _SHOWN or reply.total > len(reply.forecasts))


def _matches(pod: ForecastPod, filters: Filter) -> bool:
    kind, name = pod.workload.kind.lower(), pod.workload.name
    return (
        (not filters.namespaces or pod.namespace in filters.namespaces)
        and (not filters.pods or pod.name in filters.pods)
        and (not filters.workloads or not {(kind, name), (None, name)}.isdisjoint(filters.workloads))
    )

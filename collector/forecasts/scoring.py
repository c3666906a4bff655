"""Compares a forecast with what then happened."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from msgspec.structs import replace

from collector.forecasts.model import CONFIRMED_BY, ActualFailure, Forecast, ForecastPod, Outcome
from collector.incidents.model.bundle import Bundle
from collector.incidents.model.causes import Cause

# A forecast is dated by Inquest's clock, and a failure by the node's.
CLOCK_SLACK = timedelta(seconds=30)


def period_of(forecast: Forecast) -> tuple[datetime, datetime]:
    """When a failure counts for the forecast."""
    end = forecast.valid_until
    if forecast.outcome is not Outcome.UNKNOWN:  # A later recording may show what happened.
        end = min(end, forecast.ended_at or end)
    return forecast.made_at.replace(microsecond=0), end + CLOCK_SLACK


def scored(forecast: Forecast, bundle: Bundle) -> Forecast:
    """The first failure counts, in whatever order incidents arrive. It overrules any other outcome."""
    start, end = period_of(forecast)
    at = min((at for at in _failures(forecast, bundle) if start <= at <= end), default=None)
    if at is None or bundle.pod is None:
        return forecast
    is_victim = _is_pod(forecast.victim, bundle.pod.namespace, bundle.pod.name)
    # Times are whole seconds, so of two pods that went in one second either may have been first.
    known, order = forecast.actual, (at, not is_victim, bundle.id)
    if known and known.incident != bundle.id and (known.at, not known.victim_was_right, known.incident or "") < order:
        return forecast
    actual = ActualFailure(
        at=at,
        lead_seconds=round((at - start).total_seconds()),
        incident=bundle.id,
        episode=bundle.episode.id if bundle.episode else None,
        pod=bundle.pod,
        victim_was_right=is_victim,
        culprit_was_right=_was_culprit_right(forecast, bundle),
    )
    return replace(forecast, outcome=Outcome.CAME_TRUE, outcome_reason=None, ended_at=at, actual=actual)


def _failures(forecast: Forecast, bundle: Bundle) -> Iterator[datetime]:
    if bundle.withdrawn or bundle.node != forecast.node or bundle.pod is None:
        return
    is_same_pod = _is_pod(forecast.victim, bundle.pod.namespace, bundle.pod.name)
    if forecast.cause is Cause.MEMORY_LIMIT and not (is_same_pod and bundle.container == forecast.container):
        return
    failures = (
        [(kill.at, kill.cause) for kill in bundle.oom.kills] if bundle.oom else [(bundle.first_seen, bundle.cause)]
    )
    yield from (at for at, cause in failures if cause in CONFIRMED_BY.get(forecast.cause, ()))


def _was_culprit_right(forecast: Forecast, bundle: Bundle) -> bool | None:
    if forecast.cause is Cause.MEMORY_LIMIT:
        return True
    if (shortage := bundle.eviction or bundle.oom) is None:
        return None
    if shortage.outside_pods:
        return forecast.outside_pods
    grew = shortage.fastest_growing
    return _is_pod(forecast.culprit, grew.namespace, grew.name) if grew else None


def _is_pod(pod: ForecastPod | None, namespace: str | None, name: str | None) -> bool:
    return pod is not None and (pod.namespace, pod.name) == (namespace, name)

"""Words a forecast for one reader. No sentence is stored, so none can name a pod that the reader may not see."""

from datetime import timedelta

from msgspec.structs import replace

from collector.forecasts.model import Forecast, ForecastScore, Outcome
from collector.incidents.model.causes import Cause
from collector.incidents.rules.growth_phrases import growth_rate
from collector.privacy.scope import EVERYTHING, Scope
from collector.signals import names
from collector.util import humanize

_RESOURCES = {Cause.MEMORY_PRESSURE: "Memory", Cause.DISK_PRESSURE: "Disk", Cause.INODE_PRESSURE: "Inode"}


def as_seen_by(forecast: Forecast, scope: Scope = EVERYTHING) -> Forecast:
    """Leaves out the pods of hidden namespaces, and adds the summary. The reader must be allowed to see the victim."""
    if forecast.culprit and not scope.has_pods_of(forecast.culprit.namespace):
        forecast = replace(forecast, culprit=None)
    if (actual := forecast.actual) and actual.pod and not scope.has_pods_of(actual.pod.namespace):
        forecast = replace(forecast, actual=replace(actual, pod=None, incident=None, episode=None))
    return replace(forecast, summary=_summary(forecast))


def failure(forecast: Forecast) -> str:
    if forecast.cause is Cause.MEMORY_LIMIT:
        return "OOM kill"
    return f"{_RESOURCES.get(forecast.cause, 'Node-pressure')} eviction"


def title(forecast: Forecast) -> str:
    return f"{failure(forecast)} of {forecast.victim}"


def culprit(forecast: Forecast) -> str:
    if forecast.outside_pods:
        return "usage outside the pods"
    return str(forecast.culprit or "a pod in another namespace")


def result(forecast: Forecast) -> str:
    """What then happened, as sentences."""
    if forecast.outcome is Outcome.OPEN:
        return f"Open until {humanize.timestamp(forecast.valid_until)}."
    if (actual := forecast.actual) is None:
        return f"{forecast.outcome.label.capitalize()}. {forecast.outcome_reason or ''}".strip()
    sentences = [f"Came true {_duration(actual.lead_seconds)} after the forecast."]
    if not actual.victim_was_right:
        sentences.append(f"The pod that went was {actual.pod or 'in another namespace'}.")
    if actual.culprit_was_right is False:
        sentences.append("The incident names another culprit.")
    return " ".join(sentences)


def score(figures: ForecastScore) -> str:
    counts = ", ".join(f"{getattr(figures, outcome):,} {outcome.label}" for outcome in Outcome)
    return f"Forecasts: {counts}. Missed: {humanize.plural(figures.missed, 'incident')}. {accuracy(figures)}".strip()


def accuracy(figures: ForecastScore) -> str:
    if figures.median_lead_seconds is None:
        return ""
    return (
        f"Of those that came true, {figures.right_victim:,} had the right victim and {figures.right_culprit:,} the "
        f"right culprit. The median warning was {_duration(figures.median_lead_seconds)}."
    )


def evidence(forecast: Forecast) -> str:
    unit, rate = names.unit(forecast.signal), forecast.growth_per_second
    speed = growth_rate(rate) if unit == "bytes" else f"{rate * 60:,.0f} {unit} a minute"
    headroom, threshold = (humanize.amount(value, unit) for value in (forecast.headroom, forecast.threshold))
    change = f"by {speed} for {_duration(forecast.growth_seconds)}"
    if forecast.cause is Cause.MEMORY_LIMIT:
        return f"Its memory grew {change}, and was {headroom} below the limit of {threshold}."
    kind = "assumed default" if forecast.threshold_source == "default" else forecast.threshold_kind
    distance = f"{headroom} above" if forecast.headroom else "past"
    return f"The node's {forecast.signal} fell {change}, and was {distance} the {kind} threshold of {threshold}."


def _summary(forecast: Forecast) -> str:
    when = f"at about {humanize.timestamp(forecast.expected_at)}"
    if forecast.cause is Cause.MEMORY_LIMIT:
        claim = f"Container {forecast.container} of {forecast.victim} is expected to be OOM-killed {when}"
    else:
        claim = f"Node {forecast.node} is expected to evict {forecast.victim} {when}, because {culprit(forecast)} grows"
    return f"{claim}. {evidence(forecast)}"


def _duration(seconds: int) -> str:
    return humanize.duration(timedelta(seconds=seconds))

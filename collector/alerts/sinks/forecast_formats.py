"""What a forecast looks like in each sink's format. No name or type is one that an incident's message has."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import quote

import msgspec

from collector.alerts.forecast_messages import ForecastMessage
from collector.alerts.sinks.truncation import one_line
from collector.forecasts import wording

# A forecast is sent once, so its alert must outlast the wait for its outcome.
_PAST_THE_PERIOD = timedelta(minutes=5)


def cloud_event(message: ForecastMessage, link: str) -> dict[str, Any]:
    forecast = message.forecast
    return {
        "specversion": "1.0",
        "id": message.id,
        "source": f"/inquest/{quote(forecast.cluster, safe='')}",
        "type": f"io.inquest.forecast.{message.event}",
        "subject": one_line(forecast.victim, 400),
        "time": message.at,
        "datacontenttype": "application/json",
        "data": _fields(message) | {"severity": message.severity, "link": link},
    }


def alertmanager_alert(message: ForecastMessage, link: str, labels: Mapping[str, str], now: datetime) -> dict[str, Any]:
    forecast, victim = message.forecast, message.forecast.victim
    own = {"alertname": "InquestForecast", "cluster": forecast.cluster, "severity": message.severity}
    own |= {"namespace": victim.namespace, "pod": victim.name, "node": forecast.node}
    own |= {"forecast": forecast.id, "expected_cause": forecast.cause}
    annotations = {"summary": message.title, "description": message.text, "culprit": wording.culprit(forecast)}
    annotations |= {"team": forecast.team} if forecast.team else {}
    return {
        "labels": {name: one_line(value, 400) for name, value in {**labels, **own}.items()},
        "annotations": {name: one_line(value, 2000) for name, value in annotations.items()},
        "startsAt": forecast.made_at,
        "endsAt": max(now, forecast.made_at) if message.is_final else forecast.valid_until + _PAST_THE_PERIOD,
        "generatorURL": link,
    }


def pagerduty_event(message: ForecastMessage, link: str) -> dict[str, Any]:
    forecast, event = message.forecast, {"dedup_key": f"inquest-{message.key}"}
    if message.is_final:
        return event | {"event_action": "resolve"}
    payload = {
        "summary": one_line(f"Forecast: {forecast.summary}", 1024),
        "source": one_line(forecast.node, 255),
        "severity": message.severity,
        "timestamp": forecast.made_at,
        "component": one_line(forecast.victim.workload, 255),
        "group": one_line(f"{forecast.cluster}/{forecast.namespace}", 255),
        "class": "forecast",
        "custom_details": _fields(message),
    }
    return {**event, "event_action": "trigger", "payload": payload, "client": "Inquest", "client_url": link}


def otlp_attributes(message: ForecastMessage, link: str) -> tuple[dict[str, object], dict[str, object]]:
    """Those of the resource, and those of the log record."""
    forecast, victim = message.forecast, message.forecast.victim
    resource: dict[str, object] = {
        "service.name": "inquest",
        "k8s.cluster.name": forecast.cluster,
        "k8s.namespace.name": victim.namespace,
        "k8s.node.name": forecast.node,
        "k8s.pod.name": victim.name,
        "k8s.container.name": forecast.container,
    }
    return resource, {
        "log.record.uid": message.id,
        "inquest.forecast.id": forecast.id,
        "inquest.forecast.cause": forecast.cause,
        "inquest.forecast.culprit": wording.culprit(forecast),
        "inquest.forecast.outcome": forecast.outcome,
        "inquest.team": forecast.team,
        "inquest.link": link,
    }


def _fields(message: ForecastMessage) -> dict[str, Any]:
    """Without the labels, which alone have no bounded size."""
    fields: dict[str, Any] = msgspec.to_builtins(message.forecast)
    del fields["labels"]
    return fields

"""Sends alerts to Alertmanager's API v2. Alertmanager keeps alerts in memory, so every replica gets regular resends."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Annotated, Any, Self

import msgspec

from collector.alerts.forecast_messages import ForecastMessage
from collector.alerts.messages import Message
from collector.alerts.sinks import forecast_formats
from collector.alerts.sinks.base import Flag, Request, Sink
from collector.alerts.sinks.facts import facts_of
from collector.alerts.sinks.targets import SinkContext
from collector.alerts.sinks.truncation import one_line
from collector.alerts.state import DeliveryMode
from collector.config.alerts import Duration, SinkSettings
from collector.incidents.model.causes import Cause
from collector.query.grouping import family_of
from collector.util.durations import duration

_RESEND_INTERVAL = timedelta(minutes=1)
# Alertmanager resolves an alert at endsAt. Four intervals outlast two lost sends, or a restart.
_LIFETIME = 4 * _RESEND_INTERVAL


class AlertmanagerSettings(SinkSettings, frozen=True, kw_only=True, tag="alertmanager"):
    urls: Annotated[tuple[str, ...], msgspec.Meta(min_length=1, max_length=16)]
    labels: dict[Annotated[str, msgspec.Meta(pattern=r"^[a-zA-Z_][a-zA-Z0-9_]*$")], str] = {}
    # Alertmanager notifies about a new alert in a group only at the next `group_interval`, 5m by default.
    min_firing: Duration = "6m"


class Alertmanager(Sink):
    settings_type = AlertmanagerSettings
    flags = (Flag("--alertmanager", "Send alerts to this Alertmanager. Repeat for each replica.", multiple=True),)
    url_suffix = "/api/v2/alerts"
    batch_size = 64

    def __init__(self, settings: AlertmanagerSettings, context: SinkContext, replica: int) -> None:
        super().__init__(settings, context, f"urls[{replica}]", settings.urls[replica])
        self.name += f"/{replica + 1}" if replica else ""
        self.mode = DeliveryMode("always", duration(settings.min_firing), _RESEND_INTERVAL)
        self._extra_labels = settings.labels

    @classmethod
    def create(cls, settings: AlertmanagerSettings, context: SinkContext) -> list[Self]:
        return [cls(settings, context, replica) for replica in range(len(settings.urls))]

    @classmethod
    def settings_from_flags(cls, values: Mapping[str, Any]) -> dict[str, SinkSettings]:
        urls = tuple(url for value in values["--alertmanager"] for url in value.split(",") if url)
        return {"--alertmanager": AlertmanagerSettings(urls=urls)} if urls else {}

    def probe(self) -> Request:
        return Request.json([])

    def render_forecast(self, message: ForecastMessage, now: datetime) -> Request:
        link = self.forecast_link(message)
        return Request.json([forecast_formats.alertmanager_alert(message, link, self._extra_labels, now)])

    def render(self, messages: Sequence[Message], now: datetime) -> Request:
        return Request.json([self._alert(message, now) for message in messages])

    def _alert(self, message: Message, now: datetime) -> dict[str, object]:
        incident = message.incident
        annotations = {
            "summary": message.title,
            "description": incident.summary,
            "next_steps": " ".join(incident.next_steps),
            "certainty": incident.certainty,
            "pod": incident.pod and incident.pod.name,
            "node": incident.node,
            "incident": incident.id,
            "incidents": message.group.total if message.group else 1,
            "occurrences": incident.occurrences,
            **facts_of(message),
        }
        texts = {name: one_line(value, 2000) for name, value in annotations.items() if value}
        log = {"log": "\n".join(lines)} if (lines := message.details.log_lines) else {}
        return {
            "labels": {name: one_line(value, 400) for name, value in (self._extra_labels | _labels(message)).items()},
            "annotations": texts | log,
            "startsAt": message.since,
            "endsAt": max(message.at, message.since) if message.kind.is_final else now + _LIFETIME,
            "generatorURL": self.link(message),
        }


def _labels(message: Message) -> dict[str, Any]:
    """Alertmanager identifies an alert by its labels, so the labels hold only what is fixed for the whole group."""
    incident = message.incident
    if message.group and message.group.kind == "loss":
        cause, subject = Cause.NODE_LOST, {"node": incident.node}
    elif not incident.namespace:
        cause, subject = incident.cause, {"node": incident.node}
    else:
        kind, _, name = family_of(incident).partition("/")
        cause, subject = incident.cause, {"namespace": incident.namespace, "workload_kind": kind, "workload": name}
    name = (
        "NodeLost"
        if message.group and message.group.kind == "loss"
        else cause.category.title().replace("_", "").replace("Oom", "OOM")
    )
    verdict = {"category": cause.category, "cause": cause, "severity": message.severity}
    return {"alertname": f"Inquest{name}", "cluster": incident.cluster, **subject, **verdict}

"""Sends alerts to PagerDuty's Events API v2."""

import re
import uuid
from collections.abc import Sequence
from datetime import datetime

from collector.alerts.forecast_messages import ForecastMessage
from collector.alerts.messages import Message
from collector.alerts.sinks import forecast_formats
from collector.alerts.sinks.base import SECRET_HELP, Flag, Request, Sink
from collector.alerts.sinks.facts import facts_of
from collector.alerts.sinks.targets import SinkContext
from collector.alerts.sinks.truncation import incident_fields, one_line
from collector.alerts.state import DeliveryMode
from collector.config.alerts import Duration, SinkSettings
from collector.query.grouping import family_of
from collector.util.durations import duration


class PagerDutySettings(SinkSettings, frozen=True, kw_only=True, tag="pagerduty"):
    routing_key: str
    url: str = "https://events.pagerduty.com/v2/enqueue"
    min_firing: Duration = "5m"  # A page that resolves in the same second wakes nobody.


class PagerDuty(Sink):
    settings_type = PagerDutySettings
    flags = (Flag("--pagerduty", f"A PagerDuty Events API v2 key. {SECRET_HELP}", "KEY", "routing_key"),)
    seconds_between_requests = 0.5  # PagerDuty accepts about 120 events a minute for each key.

    def __init__(self, settings: PagerDutySettings, context: SinkContext) -> None:
        super().__init__(settings, context)
        self.mode = DeliveryMode("bursts", duration(settings.min_firing))
        self._routing_key = context.secret("routing_key", settings.routing_key)
        if not re.fullmatch(r"[0-9A-Za-z]{32}", self._routing_key):
            raise context.error("routing_key", "is not 32 letters and digits; give an Events API v2 integration key")

    def probe(self) -> Request:
        unused_key = f"inquest-doctor-{uuid.uuid4()}"
        return Request.json({"routing_key": self._routing_key, "event_action": "resolve", "dedup_key": unused_key})

    def render_forecast(self, message: ForecastMessage, now: datetime) -> Request:
        event = forecast_formats.pagerduty_event(message, self.forecast_link(message))
        return Request.json({"routing_key": self._routing_key, **event})

    def render(self, messages: Sequence[Message], now: datetime) -> Request:
        (message,) = messages
        event = {"routing_key": self._routing_key, "dedup_key": f"inquest-{message.key}"}
        if message.kind.is_final:
            return Request.json(event | {"event_action": "resolve"})
        incident, link = message.incident, self.link(message)
        details = incident_fields(incident, 32_768)
        details |= {name: one_line(text, 2000) for name, text in facts_of(message).items()}
        if lines := message.details.log_lines:
            details["log_lines"] = lines
        if message.group and not message.is_single_incident:
            details["latest"] = [one_line(member.summary, 1024) for member in message.group.latest]
        payload = {
            "summary": one_line(message.summary, 1024),
            "source": one_line(incident.node or incident.cluster, 255),
            "severity": message.severity,
            "timestamp": incident.last_seen,
            "component": one_line(family_of(incident), 255),
            "group": one_line("/".join(filter(None, (incident.cluster, incident.namespace))), 255),
            "class": incident.cause,
            "custom_details": details,
        }
        links = {"client": "Inquest", "client_url": link, "links": [{"href": link, "text": "Open in Inquest"}]}
        return Request.json({**event, "event_action": "trigger", "payload": payload, **links})

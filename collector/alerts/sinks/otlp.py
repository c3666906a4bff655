"""Sends incidents as OpenTelemetry log records, over OTLP/HTTP in JSON."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import msgspec

from collector.alerts.forecast_messages import ForecastMessage
from collector.alerts.messages import Message
from collector.alerts.sinks import forecast_formats
from collector.alerts.sinks.base import (
    Delivered,
    DeliveryResult,
    Flag,
    Refused,
    Reply,
    Request,
    Sink,
)
from collector.alerts.sinks.facts import facts_of
from collector.alerts.sinks.truncation import one_line
from collector.config.alerts import SinkSettings

_SEVERITIES = {"info": (9, "INFO"), "warning": (13, "WARN"), "error": (17, "ERROR"), "critical": (21, "FATAL")}
_OWNER_KINDS = ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "CronJob")
_MAX_LABELS = 64  # OpenTelemetry collectors keep 128 attributes by default.


class _PartialSuccess(msgspec.Struct, rename="camel"):
    rejected_log_records: int = 0


class _Reply(msgspec.Struct, rename="camel"):
    partial_success: _PartialSuccess | None = None


class OtlpSettings(SinkSettings, frozen=True, kw_only=True, tag="otlp"):
    url: str


class Otlp(Sink):
    settings_type = OtlpSettings
    flags = (Flag("--otlp", "Send incidents as log records to this OTLP/HTTP receiver."),)
    url_suffix = "/v1/logs"
    batch_size = 32

    def probe(self) -> Request:
        return Request.json({"resourceLogs": []})

    def render_forecast(self, message: ForecastMessage, now: datetime) -> Request:
        resource, attributes = forecast_formats.otlp_attributes(message, self.forecast_link(message))
        number, text = _SEVERITIES["info" if message.is_final else message.severity]
        record = {
            "timeUnixNano": _nanoseconds(message.at),
            "severityNumber": number,
            "severityText": text,
            "eventName": f"inquest.forecast.{message.event}",
            "body": {"stringValue": one_line(message.text, 4000)},
            "attributes": _attributes(attributes),
        }
        logs = [{"scope": {"name": "inquest"}, "logRecords": [record]}]
        return Request.json({"resourceLogs": [{"resource": {"attributes": _attributes(resource)}, "scopeLogs": logs}]})

    def render(self, messages: Sequence[Message], now: datetime) -> Request:
        logs = [
            {
                "resource": {"attributes": _attributes(_resource(message))},
                "scopeLogs": [{"scope": {"name": "inquest"}, "logRecords": [self._record(message)]}],
            }
            for message in messages
        ]
        return Request.json({"resourceLogs": logs})

    def classify_reply(self, reply: Reply) -> DeliveryResult:
        if reply.status in (429, 502, 503, 504):  # OTLP forbids retrying any other status, even 500.
            return super().classify_reply(reply)
        if not 200 <= reply.status < 300:
            return Refused(f"HTTP {reply.status}")
        try:
            partial = msgspec.json.decode(reply.body, type=_Reply, strict=False).partial_success
        except (msgspec.DecodeError, UnicodeDecodeError):
            partial = None
        # The reply does not say which records were rejected, so the whole batch is kept as dead letters.
        return Refused("part of the batch was rejected") if partial and partial.rejected_log_records else Delivered()

    def _record(self, message: Message) -> dict[str, Any]:
        incident, details, impact = message.incident, message.details, message.details.impact
        number, text = _SEVERITIES["info" if message.kind.is_final else message.severity]
        attributes = {
            "log.record.uid": message.id,
            "inquest.incident.id": incident.id,
            "inquest.incident.revision": incident.revision,
            "inquest.group.id": message.key if message.group else None,
            "inquest.category": incident.category,
            "inquest.cause": incident.cause,
            "inquest.certainty": incident.certainty,
            "inquest.occurrences": incident.occurrences,
            "inquest.caused_by": incident.caused_by,
            "inquest.next_steps": " ".join(incident.next_steps),
            "inquest.link": self.link(message),
            **{f"inquest.{name}": text for name, text in facts_of(message).items()},
            # Numbers, so that a query can compare them.
            "inquest.memory_limit": details.memory_limit,
            "inquest.peak_memory": details.peak_memory,
            "inquest.replicas.fewest_ready": impact and impact.fewest_ready,
            "inquest.replicas.desired": impact and impact.desired,
            "inquest.outcome": impact and impact.outcome,
            "inquest.log_lines": details.log_lines or None,
        }
        happened_at = incident.resolved_at if message.kind.is_final and incident.resolved_at else incident.last_seen
        return {
            "timeUnixNano": _nanoseconds(happened_at),
            "observedTimeUnixNano": _nanoseconds(message.at),
            "severityNumber": number,
            "severityText": text,
            "eventName": f"inquest.incident.{message.kind}",
            "body": {"stringValue": one_line(message.summary, 4000)},
            "attributes": _attributes(attributes),
        }


def _resource(message: Message) -> dict[str, object]:
    incident, pod, workload = message.incident, message.incident.pod, message.incident.workload
    owner = {f"k8s.{workload.kind.lower()}.name": workload.name} if workload and workload.kind in _OWNER_KINDS else {}
    return {
        "service.name": "inquest",
        "k8s.cluster.name": incident.cluster,
        "k8s.namespace.name": incident.namespace or None,
        "k8s.node.name": incident.node,
        "k8s.pod.name": pod and pod.name,
        "k8s.pod.uid": pod and pod.uid,
        "k8s.container.name": incident.container,
        **owner,
        **{f"k8s.pod.label.{key}": value for key, value in list(incident.labels.items())[:_MAX_LABELS]},
    }


def _attributes(values: Mapping[str, object]) -> list[dict[str, Any]]:
    return [{"key": one_line(key, 400), "value": _typed(value)} for key, value in values.items() if value is not None]


def _typed(value: object) -> dict[str, Any]:
    if isinstance(value, tuple):
        return {"arrayValue": {"values": [_typed(item) for item in value]}}
    return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": one_line(value, 2000)}


def _nanoseconds(at: datetime) -> str:
    return str(int(at.timestamp()) * 10**9 + at.microsecond * 1000)

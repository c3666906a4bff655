"""Posts CloudEvents 1.0 in structured mode, signed as the Standard Webhooks specification describes."""

import base64
import hmac
import os
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any
from urllib.parse import quote

import msgspec

from collector.alerts.forecast_messages import ForecastMessage
from collector.alerts.messages import Message
from collector.alerts.sinks import forecast_formats
from collector.alerts.sinks.base import SECRET_HELP, Flag, Request, Sink
from collector.alerts.sinks.targets import SinkContext
from collector.alerts.sinks.truncation import incident_fields, one_line
from collector.config.alerts import SinkSettings
from collector.reports import titles
from collector.util.errors import InquestError

_MAX_DATA_BYTES = 32_768  # Keeps the whole event well within the 64 KiB that CloudEvents guarantees.


class WebhookSettings(SinkSettings, frozen=True, kw_only=True, tag="webhook"):
    url: str
    secret: str | None = None


class Webhook(Sink):
    settings_type = WebhookSettings
    flags = (
        Flag("--webhook", f"Send alerts to this URL as CloudEvents. {SECRET_HELP}", multiple=True),
        Flag("--webhook-secret", f"Sign --webhook requests (Standard Webhooks). {SECRET_HELP}", "SECRET"),
    )

    def __init__(self, settings: WebhookSettings, context: SinkContext) -> None:
        super().__init__(settings, context)
        # There are two secrets during a rotation.
        self._keys = [_decode_key(text, context) for text in context.secret("secret", settings.secret or "").split()]

    @classmethod
    def settings_from_flags(cls, values: Mapping[str, Any]) -> dict[str, SinkSettings]:
        urls, secret = values["--webhook"], values["--webhook-secret"]
        if secret and not urls and not os.environ.get("INQUEST_WEBHOOK_SECRET"):
            raise InquestError("--webhook-secret needs --webhook; add --webhook, or set `secret` in the --config file")
        named = {"webhook" if number == 1 else f"webhook-{number}": url for number, url in enumerate(urls, 1)}
        return {f"--{name}": WebhookSettings(name=name, url=url, secret=secret) for name, url in named.items()}

    def render(self, messages: Sequence[Message], now: datetime) -> Request:
        (message,) = messages
        incident, group = message.incident, message.group
        counts = group and {"id": message.key, "kind": group.kind, "incidents": group.total, "open": group.open}
        link = self.incident_link(incident.id)
        alert_fields = {"severity": message.severity, "link": link, "group": counts, "details": message.details}
        event = {
            "specversion": "1.0",
            "id": message.id,
            "source": f"/inquest/{quote(incident.cluster, safe='')}",
            "type": f"io.inquest.incident.{message.kind}",
            "subject": one_line(titles.subject(incident), 400),
            "time": message.at,
            "datacontenttype": "application/json",
            "data": incident_fields(incident, _MAX_DATA_BYTES) | alert_fields,
        }
        return self._signed(event, message, now)

    def render_forecast(self, message: ForecastMessage, now: datetime) -> Request:
        return self._signed(forecast_formats.cloud_event(message, self.forecast_link(message)), message, now)

    def _signed(self, event: object, message: Message | ForecastMessage, now: datetime) -> Request:
        body = msgspec.json.encode(event)
        headers = {
            "Content-Type": "application/cloudevents+json; charset=utf-8",
            "webhook-id": message.id,
            "webhook-timestamp": str(int(now.timestamp())),
        }
        if self._keys:
            headers["webhook-signature"] = " ".join(sign(key, message.id, now, body) for key in self._keys)
        return Request(body, headers)


def sign(key: bytes, message_id: str, now: datetime, body: bytes) -> str:
    signed = f"{message_id}.{int(now.timestamp())}.".encode() + body
    return f"v1,{base64.b64encode(hmac.digest(key, signed, 'sha256')).decode()}"


def _decode_key(secret: str, context: SinkContext) -> bytes:
    text = secret.removeprefix("whsec_").rstrip("=")
    try:
        key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        key = b""
    if len(key) < 16:
        fix = "generate a secret with `echo whsec_$(openssl rand -base64 32)`"
        raise context.error("secret", f"is not a base64 key of at least 16 bytes; {fix}")
    return key

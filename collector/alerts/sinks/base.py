"""The interface that every sink implements, with the defaults that suit most sinks."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, ClassVar, Self
from urllib.parse import urlencode

import msgspec

from collector.alerts.forecast_messages import ForecastMessage
from collector.alerts.messages import Message
from collector.alerts.sinks.targets import SinkContext
from collector.alerts.state import DeliveryMode
from collector.config.alerts import SinkSettings
from collector.query.grouping import family_of

SECRET_HELP = "Also accepts file:PATH or env:NAME."
_PAUSE_AFTER_GONE = timedelta(days=1)  # HTTP 410 asks for no more requests. A reload or a restart ends the pause.
_OVERLOAD_STATUSES = (429, 502, 504)  # As Standard Webhooks defines them.
_MAX_LINK_LENGTH = 2000


class Flag(msgspec.Struct, frozen=True):
    name: str
    help: str
    metavar: str = "URL"
    setting: str = "url"  # The field that the default `Sink.settings_from_flags` fills.
    multiple: bool = False


class Request(msgspec.Struct, frozen=True):
    body: bytes
    headers: dict[str, str]
    method: str = "POST"

    @classmethod
    def json(cls, document: object) -> Self:
        return cls(msgspec.json.encode(document), {"Content-Type": "application/json"})


class Reply(msgspec.Struct, frozen=True):
    status: int
    body: bytes = b""
    retry_after: timedelta | None = None


class Delivered(msgspec.Struct, frozen=True):
    pass


class RetryLater(msgspec.Struct, frozen=True):
    reason: str
    retry_after: timedelta | None = None  # No message is sent to the sink for this long.
    pauses_sink: bool = False  # Other messages would fail too.


class Refused(msgspec.Struct, frozen=True):
    reason: str
    retry_after: timedelta | None = None


DeliveryResult = Delivered | RetryLater | Refused


class Sink(ABC):
    settings_type: ClassVar[type[SinkSettings]]  # The struct's tag is the sink's `type:` in the configuration file.
    flags: ClassVar[Sequence[Flag]]
    url_suffix = ""  # Added to a URL that does not already end with the suffix.
    mode = DeliveryMode()
    batch_size = 1  # The most messages in one request.
    seconds_between_requests = 0.0

    def __init__(self, settings: Any, context: SinkContext, url_key: str = "url", url: str | None = None) -> None:
        # Routes refer to a sink by `route`. Replicas share the route, and each replica has its own `name`.
        self.name = self.route = settings.route_name
        self.url = context.url(url_key, settings.url if url is None else url, self.url_suffix)
        self.headers, self.tls, self.timeout = context.headers(self.url), context.tls(), settings.timeout_seconds
        self.log_lines: int = settings.log_lines
        self._external_url = context.external_url

    @classmethod
    def create(cls, settings: Any, context: SinkContext) -> list[Self]:
        """One sink for each replica of the receiver."""
        return [cls(settings, context)]

    @classmethod
    def settings_from_flags(cls, values: Mapping[str, Any]) -> dict[str, SinkSettings]:
        """Takes each flag's value by the flag's name. Returns the settings of each sink, by the flag that gave them."""
        (flag,) = cls.flags
        return {flag.name: cls.settings_type(**{flag.setting: values[flag.name]})} if values[flag.name] else {}

    @abstractmethod
    def render(self, messages: Sequence[Message], now: datetime) -> Request: ...

    @abstractmethod
    def render_forecast(self, message: ForecastMessage, now: datetime) -> Request: ...

    def classify_reply(self, reply: Reply) -> DeliveryResult:
        """The result never quotes the reply's body, which may echo a secret."""
        status, reason = reply.status, f"HTTP {reply.status}"
        if 200 <= status < 300:
            return Delivered()
        if status in (408, 425, 429) or status >= 500:
            return RetryLater(reason, reply.retry_after, pauses_sink=status in _OVERLOAD_STATUSES)
        if status == 410:
            return Refused(f"{reason}, so the sink is paused for 1 day or until a reload", _PAUSE_AFTER_GONE)
        return Refused(f"{reason}, and Inquest does not follow redirects" if 300 <= status < 400 else reason)

    def probe(self) -> Request:
        """The request that `inquest doctor` sends. The request must notify nobody."""
        return Request(b"", {}, "OPTIONS")

    def describe_expected_probe_error(self, reply: Reply) -> str | None:
        """For a receiver that rejects the probe even when the sink works. Returns None for any other reply."""
        return None

    def link(self, message: Message) -> str:
        incident, group = message.incident, message.group
        if group is None or message.is_single_incident:
            return self.incident_link(incident.id)
        query = {"cluster": incident.cluster, "node": incident.node or ""}
        if group.kind == "workload" and incident.namespace:
            query = {"cluster": incident.cluster, "namespace": incident.namespace, "workload": family_of(incident)}
        link = f"{self._external_url}/?{urlencode(query)}"
        return link if len(link) <= _MAX_LINK_LENGTH else self.incident_link(incident.id)

    def incident_link(self, incident_id: str) -> str:
        return f"{self._external_url}/incidents/{incident_id}"

    def forecast_link(self, message: ForecastMessage) -> str:
        forecast = message.forecast
        query = urlencode({"cluster": forecast.cluster, "node": forecast.node})
        return f"{self._external_url}/forecasts?{query}#{forecast.id}"

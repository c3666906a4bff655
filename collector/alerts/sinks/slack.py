"""Sends alerts to a Slack incoming webhook."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from collector.alerts.forecast_messages import ForecastMessage
from collector.alerts.messages import Message, MessageKind
from collector.alerts.sinks.base import SECRET_HELP, DeliveryResult, Flag, Refused, Reply, Request, Sink
from collector.alerts.sinks.facts import facts_of
from collector.alerts.sinks.truncation import one_line
from collector.alerts.state import DeliveryMode
from collector.config.alerts import SinkSettings
from collector.reports import titles
from collector.reports.impacts import ended_without_return
from collector.util import humanize

_MAX_HEADER, _MAX_SECTION = 150, 3000
_TITLE_PREFIXES = {
    MessageKind.REPEATED: "Again: ",
    MessageKind.REVISED: "Revised: ",
    MessageKind.RESOLVED: "Resolved: ",
    MessageKind.WITHDRAWN: "Withdrawn: ",
}
_ERRORS = re.compile(rb"invalid_(payload|blocks|token)|action_prohibited|channel_(not_found|is_archived)|no_service")
_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


class SlackSettings(SinkSettings, frozen=True, kw_only=True, tag="slack"):
    url: str


class Slack(Sink):
    settings_type = SlackSettings
    flags = (Flag("--slack", f"Send alerts to this Slack incoming webhook. {SECRET_HELP}"),)
    mode = DeliveryMode("bursts")
    seconds_between_requests = 1.0

    def probe(self) -> Request:
        return Request.json({})

    def describe_expected_probe_error(self, reply: Reply) -> str | None:
        # Slack checks the payload only after it has recognized the webhook's URL.
        rejects_payload = reply.status == 400 and reply.body.startswith((b"invalid_payload", b"no_text"))
        return f"{self.name} recognizes the webhook URL" if rejects_payload else None

    def render_forecast(self, message: ForecastMessage, now: datetime) -> Request:
        link = f"<{self.forecast_link(message).translate(_ESCAPES)}|Open in Inquest>"
        team = f" · team {message.forecast.team}" if message.forecast.team else ""
        facts = _text(f"cluster {message.forecast.cluster}{team} · {message.severity}", _MAX_SECTION)
        blocks = [
            {"type": "header", "text": _text(message.title, _MAX_HEADER)},
            {"type": "section", "text": _text(message.text, _MAX_SECTION)},
            {"type": "context", "elements": [facts, {"type": "mrkdwn", "text": link, "verbatim": True}]},
        ]
        fallback = _escaped(f"{message.title}. {message.text}", _MAX_SECTION)
        return Request.json({"text": fallback, "mrkdwn": False, "unfurl_links": False, "blocks": blocks})

    def render(self, messages: Sequence[Message], now: datetime) -> Request:
        (message,) = messages
        incident, title = message.incident, _title(message)
        facts = (f"cluster {incident.cluster}", message.severity, incident.cause, incident.certainty)
        link_text = f"<{self.link(message).translate(_ESCAPES)}|Open in Inquest>"
        link = {"type": "mrkdwn", "text": link_text, "verbatim": True}
        blocks = [
            {"type": "header", "text": _text(title, _MAX_HEADER)},
            *({"type": "section", "text": _text(paragraph, _MAX_SECTION)} for paragraph in _paragraphs(message)),
            *({"type": "section", "text": _lines(lines)} for lines in _details(message)),
            {"type": "context", "elements": [_text(" · ".join(facts), _MAX_SECTION), link]},
        ]
        fallback = _escaped(f"{title}. {incident.summary}" if message.is_single_incident else title, _MAX_SECTION)
        return Request.json({"text": fallback, "mrkdwn": False, "unfurl_links": False, "blocks": blocks})

    def classify_reply(self, reply: Reply) -> DeliveryResult:
        result = super().classify_reply(reply)
        if isinstance(result, Refused) and (known := _ERRORS.match(reply.body)):
            return Refused(f"{known[0].decode()}: {result.reason}", result.retry_after)
        return result


def _title(message: Message) -> str:
    # The details of a digest are those of one workload, so they speak only for a digest of that workload.
    is_of_one_workload = message.group is None or message.group.kind == "workload"
    if message.kind is MessageKind.RESOLVED and is_of_one_workload and ended_without_return(message.details.impact):
        return f"Closed, not back: {message.title}"
    return _TITLE_PREFIXES.get(message.kind, "") + message.title


def _details(message: Message) -> Iterator[list[str]]:
    facts, log = facts_of(message), message.details.log_lines
    if message.kind is MessageKind.WITHDRAWN:
        return
    if message.kind.is_final:
        facts, log = {name: text for name, text in facts.items() if name == "impact"}, ()
    heading = [] if message.is_single_incident else [f"The latest, {titles.subject(message.incident)}:"]
    if facts:
        yield [*heading, *(f"{name.replace('_', ' ').capitalize()}: {text}" for name, text in facts.items())]
    if log:
        yield ["Last log lines:", *log]


def _paragraphs(message: Message) -> Iterator[str]:
    incident, group = message.incident, message.group
    if group is None or message.is_single_incident:
        yield incident.summary
    elif not message.kind.is_final:
        yield from (f"• {member.summary}" for member in group.latest)
        if earlier := group.total - len(group.latest):
            yield f"…and {earlier:,} more. Open the link to see all of them."
    elif message.kind is MessageKind.RESOLVED and group.kind == "loss":
        yield "All incidents of the lost node's pods have ended. The node itself may still be down."
    if not message.kind.is_final:
        yield from (f"→ {step}" for step in incident.next_steps[:3])


def _text(text: str, limit: int) -> dict[str, Any]:
    """Plain text, so that Slack does not read asterisks and backticks from the cluster as markup."""
    return {"type": "plain_text", "text": _escaped(text, limit) or "-", "emoji": False}


def _lines(lines: list[str]) -> dict[str, Any]:
    """As `_text`. Escaping makes lines longer, so the longest are cut until all fit."""
    limit = _MAX_SECTION
    while _length(text := "\n".join(_escaped(line, limit) for line in lines)) > _MAX_SECTION:
        limit = limit * 3 // 4
    return {"type": "plain_text", "text": text, "emoji": False}


def _length(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def _escaped(text: str, limit: int) -> str:
    """An unescaped `<!channel>` would notify everyone. Slack counts the length in UTF-16 units, after escaping."""
    text = one_line(text, limit)
    while (excess := _length(text.translate(_ESCAPES)) - limit) > 0:
        text = humanize.truncate(text, len(text) - max(excess // 5, 1) - 3)
    return text.translate(_ESCAPES)

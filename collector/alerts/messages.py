"""The messages in the outbox. Each is one change of one alert, before a sink renders the change in its own format."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

import msgspec

from collector.alerts.details import Details
from collector.incidents.model.bundle import Incident
from collector.incidents.model.causes import Severity
from collector.query.grouping import family_of
from collector.reports import titles
from collector.util import humanize

GroupKind = Literal["workload", "node", "loss"]


class MessageKind(StrEnum):
    OPENED = "opened"
    REPEATED = "repeated"
    REVISED = "revised"
    RESOLVED = "resolved"
    WITHDRAWN = "withdrawn"

    @property
    def is_final(self) -> bool:
        return self in (MessageKind.RESOLVED, MessageKind.WITHDRAWN)


class GroupMember(msgspec.Struct, frozen=True):
    id: str
    summary: str


class GroupSummary(msgspec.Struct, frozen=True, kw_only=True):
    kind: GroupKind
    total: int = msgspec.field(name="incidents")
    open: int
    latest: tuple[GroupMember, ...]  # Only the last few members.
    losses: int = 1


class Message(msgspec.Struct, frozen=True, kw_only=True):
    id: str  # Stays the same across retries.
    key: str  # The id of the incident or the group. Messages with the same key are delivered in order.
    kind: MessageKind
    severity: Severity
    at: datetime
    since: datetime  # When the alert began to fire.
    incident: Incident  # For a group, the latest incident.
    group: GroupSummary | None = msgspec.field(default=None, name="digest")
    is_resend: bool = msgspec.field(default=False, name="is_refresh")  # Only keeps the alert from expiring.
    details: Details = Details()  # Of `incident`.

    @property
    def is_single_incident(self) -> bool:
        return self.group is None or (self.group.total == 1 and self.group.kind != "loss")

    @property
    def summary(self) -> str:
        return self.incident.summary if self.is_single_incident else self.title

    @property
    def title(self) -> str:
        incident, group = self.incident, self.group
        if group is None or self.is_single_incident:
            return f"{incident.cause.label}: {titles.subject(incident)}"
        if group.kind == "loss":
            how_often = f" {group.losses:,} times" if group.losses > 1 else ""
            return f"Node {incident.node} was lost{how_often}, affecting {humanize.plural(group.total, 'pod')}"
        if group.kind == "node":
            return f"{group.total:,} failures on node {incident.node}"
        if not incident.namespace:
            return f"{incident.cause.label}: {group.total:,} times on {titles.subject(incident)}"
        return f"{incident.cause.label}: {group.total:,} pods of {incident.namespace}/{family_of(incident)}"

"""What each sink has been sent, and what is still due. The structs are stored, so fields are only ever added."""

from datetime import datetime, timedelta
from typing import Any, Literal

import msgspec

from collector.alerts.details import Details
from collector.alerts.messages import GroupKind, GroupMember, Message, MessageKind
from collector.alerts.routing import Rule
from collector.incidents.model.bundle import Incident
from collector.incidents.model.causes import Cause, Severity

_RECHECK_UNDELIVERED = timedelta(seconds=30)


class DeliveryMode(msgspec.Struct, frozen=True):
    grouping: Literal["never", "bursts", "always"] = "never"  # A lost node is one group in every mode.
    min_firing: timedelta = timedelta(0)
    resend_interval: timedelta | None = None  # For a sink in which alerts expire.


class LastSent(msgspec.Struct, kw_only=True):
    key: str
    incident: Incident
    details: Details = Details()
    since: datetime | None = None  # When the alert began to fire.
    sent_at: datetime | None = msgspec.field(default=None, name="told_at")
    fires_until: datetime | None = None  # The earliest time at which the alert may resolve.
    due_at: datetime | None = None  # When the planner must look again, even with no new revision.


class Alert(LastSent, kw_only=True, tag="Alert"):
    """The alert of one incident. The key is the incident's id."""

    rule: Rule
    fires_at: datetime = msgspec.field(name="ripe_at")
    is_routed: bool = True
    sent_cause: Cause | None = msgspec.field(default=None, name="cause")
    sent_occurrences: int = msgspec.field(default=0, name="occurrences")
    group: str | None = None
    held_until: datetime | None = None  # Nothing is sent before, unless the pod's status, log or evictor arrives.

    @property
    def is_withdrawn(self) -> bool:
        return self.incident.withdrawn or not self.is_routed

    @property
    def has_ended(self) -> bool:
        return self.is_withdrawn or self.incident.resolved_at is not None


class AlertGroup(LastSent, kw_only=True, tag="Group"):
    """Incidents that are sent as one alert. Until a burst begins, the group only tracks the alerts sent alone."""

    kind: GroupKind
    severity: Severity
    repeat: timedelta
    sent_alone_at: list[datetime] = msgspec.field(default_factory=list, name="singles")
    total: int = msgspec.field(default=0, name="incidents")
    open: int = 0
    withdrawn: int = msgspec.field(default=0, name="called_off")
    latest: list[GroupMember] = []
    joined_at: datetime | None = None  # When the latest member joined.
    changed_at: datetime | None = msgspec.field(default=None, name="news_at")  # The oldest change not yet sent.
    ended_at: datetime | None = None
    lost_at: datetime | None = None  # When the node's latest loss began.
    losses: int = 1  # How often the node was lost while this alert fired.
    has_unsent_loss: bool = False


class SinkState(msgspec.Struct):
    """The alerts and groups of one sink that one transaction works on."""

    mode: DeliveryMode
    digest_after: timedelta
    now: datetime
    alerts: dict[str, Alert] = {}
    groups: dict[str, AlertGroup] = {}
    stored: dict[str, bytes] = {}  # The rows as loaded, so that only changes are written.
    undelivered: dict[str, set[MessageKind]] = {}
    messages: list[Message] = []

    def enqueue(self, alert: LastSent, kind: MessageKind, **fields: Any) -> None:
        since = alert.since or self.now
        fields |= {"incident": alert.incident, "details": alert.details}
        self.messages.append(Message(key=alert.key, kind=kind, since=since, **fields))
        self.undelivered.setdefault(alert.key, set()).add(kind)
        alert.sent_at = self.now

    def keep_firing_until(self, alert: LastSent) -> datetime | None:
        """None if the alert may resolve now. `min_firing` counts from the delivery of the first message."""
        if self.mode.min_firing and MessageKind.OPENED in self.undelivered.get(alert.key, ()):
            alert.fires_until = max(self.now + self.mode.min_firing, alert.fires_until or self.now)
            return self.now + min(_RECHECK_UNDELIVERED, self.mode.min_firing)
        return alert.fires_until if alert.fires_until and alert.fires_until > self.now else None

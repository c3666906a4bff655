"""Groups incidents into one alert: a lost node, a burst of failures, or for Alertmanager each workload and cause."""

import hashlib
from datetime import datetime, timedelta
from typing import get_args

from collector.alerts.messages import GroupKind, GroupMember, GroupSummary, MessageKind
from collector.alerts.routing import is_unplanned_node_loss
from collector.alerts.state import Alert, AlertGroup, DeliveryMode, SinkState
from collector.incidents.model.bundle import Incident
from collector.incidents.model.causes import Category, Cause, Severity
from collector.kube.meta import latest
from collector.query.grouping import family_of

# Failures this close together are a burst.
_BURST_WINDOW = timedelta(minutes=5)
# The pods of a lost node are evicted at different times, according to their tolerations.
_NODE_LOSS_WINDOW = timedelta(minutes=30)
# Alertmanager asks clients to resend a resolved alert for this long.
_RESEND_RESOLVED_FOR = timedelta(minutes=5)
_MAX_LISTED_MEMBERS = 5
_SEVERITIES = get_args(Severity)


def candidate_groups(mode: DeliveryMode, alert: Alert) -> dict[str, GroupKind]:
    """The groups that the alert may join, by key, in order of preference."""
    # Alertmanager identifies an alert by its labels, and the severity is a label.
    incident, severity = alert.incident, alert.rule.severity if mode.grouping == "always" else ""
    if incident.node and is_unplanned_node_loss(incident):
        return {_key("loss", incident.cluster, incident.node, severity): "loss"}
    workload = incident.cluster, incident.namespace, family_of(incident), incident.cause.value
    by_workload: dict[str, GroupKind] = {_key("workload", *workload, severity): "workload"}
    if mode.grouping == "bursts" and incident.node:
        return by_workload | {_key("node", incident.cluster, incident.node): "node"}
    return {} if mode.grouping == "never" else by_workload


def join(state: SinkState, alert: Alert) -> bool:
    """Adds the alert to a group. Returns False if the alert is to be sent on its own."""
    incident, now, groups = alert.incident, state.now, []
    for key, kind in candidate_groups(state.mode, alert).items():
        empty = AlertGroup(key=key, incident=incident, kind=kind, severity="info", repeat=alert.rule.repeat)
        groups.append(group := state.groups.setdefault(key, empty))
        group.sent_alone_at = [at for at in group.sent_alone_at if now - at < _BURST_WINDOW]
    active = (group for group in groups if _is_active(group, now))
    starting = (group for group in groups if len(group.sent_alone_at) >= _max_sent_alone(state.mode, group, incident))
    if (chosen := next(active, None) or next(starting, None)) is None:
        for group in groups:
            group.sent_alone_at.append(now)
        return False
    is_lost_again = chosen.kind == "loss" and _record_loss(chosen, incident)
    if chosen.ended_at and (chosen.kind != "loss" or is_lost_again or now - chosen.ended_at > _NODE_LOSS_WINDOW):
        chosen.since = chosen.ended_at = chosen.fires_until = None
        chosen.total, chosen.withdrawn, chosen.latest, chosen.severity = 0, 0, [], "info"
        chosen.losses = 1
    elif is_lost_again and chosen.total:
        chosen.losses, chosen.has_unsent_loss = chosen.losses + 1, True
    alert.group, chosen.total, chosen.open, chosen.joined_at = chosen.key, chosen.total + 1, chosen.open + 1, now
    _record_change(state, chosen, alert)
    return True


def update(state: SinkState, alert: Alert, *, has_changed: bool) -> None:
    if _is_in_wrong_group(state, alert):
        leave(state, alert, withdraw=True)
        join(state, alert)
    elif group := state.groups.get(alert.group or ""):
        if has_changed:
            _record_change(state, group, alert)
        else:
            _update_text(group, alert)


def leave(state: SinkState, alert: Alert, *, withdraw: bool = False) -> None:
    if group := state.groups.get(alert.group or ""):
        group.open -= 1
        group.withdrawn += withdraw or alert.is_withdrawn
        if group.incident.cause is alert.incident.cause and not _is_in_wrong_group(state, alert):
            _update_text(group, alert)


def advance(state: SinkState) -> None:
    for group in list(state.groups.values()):
        due_times = _advance_ended(state, group) if group.ended_at else _advance_firing(state, group)
        due_times += [at + _BURST_WINDOW for at in group.sent_alone_at[-1:]]
        group.due_at = min((at for at in due_times if at and at > state.now), default=None)
        if group.due_at is None and not group.open:
            del state.groups[group.key]


def _key(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


def _is_in_wrong_group(state: SinkState, alert: Alert) -> bool:
    """True once a revision has changed the labels that identify the alert in Alertmanager."""
    return state.mode.grouping == "always" and alert.group not in candidate_groups(state.mode, alert)


def _is_active(group: AlertGroup, now: datetime) -> bool:
    # One container that is killed for days must not hide every other failure on the same node.
    is_stale = group.kind == "node" and now - (group.joined_at or now) >= _BURST_WINDOW
    return group.total > 0 and not group.ended_at and not is_stale


def _max_sent_alone(mode: DeliveryMode, group: AlertGroup, incident: Incident) -> int:
    if mode.grouping == "always" or group.kind == "loss":
        return 0
    caused_by_node = incident.category is Category.NODE_PRESSURE_EVICTION or incident.cause is Cause.NODE_MEMORY
    # Unrelated failures can share a node by chance, so a burst needs more of them.
    return 1 if group.kind == "workload" or caused_by_node or incident.episode else 4


def _record_loss(group: AlertGroup, incident: Incident) -> bool:
    """Returns whether the incident is from a later loss than the group's, and not a late pod of the same loss."""
    episode, known = incident.episode, group.lost_at
    lost_at = episode.not_ready_since or episode.started_at if episode else None
    group.lost_at = latest((known, lost_at))
    return bool(known and lost_at and lost_at > known)


def _record_change(state: SinkState, group: AlertGroup, alert: Alert) -> None:
    others = [member for member in group.latest if member.id != alert.key]
    group.latest = [*others, GroupMember(alert.key, alert.incident.summary)][-_MAX_LISTED_MEMBERS:]
    group.incident, group.details, group.changed_at = alert.incident, alert.details, group.changed_at or state.now
    group.severity = max(group.severity, alert.rule.severity, key=_SEVERITIES.index)
    if state.mode.grouping != "always":
        # Failures that resolve at once are still one burst or one node loss, as long as more keep coming.
        group.fires_until = state.now + max(state.mode.min_firing, _BURST_WINDOW)
    elif not alert.rule.after:
        group.fires_until = state.now + state.mode.min_firing


def _update_text(group: AlertGroup, alert: Alert) -> None:
    """New evidence causes no message, but the group's next message should include the evidence."""
    if group.incident.id == alert.key:
        group.incident, group.details = alert.incident, alert.details
    updated = GroupMember(alert.key, alert.incident.summary)
    group.latest = [updated if member.id == alert.key else member for member in group.latest]


def _advance_firing(state: SinkState, group: AlertGroup) -> list[datetime | None]:
    """Returns the times at which the group is due again."""
    if not group.total:
        return []
    is_withdrawn = group.withdrawn == group.total
    if group.since is None:
        if is_withdrawn:
            group.total, group.withdrawn, group.latest, group.changed_at = 0, 0, [], None
            return []
        delay = state.digest_after if state.mode.grouping == "bursts" else timedelta(0)
        if state.now < (fires_at := (group.changed_at or state.now) + delay):
            return [fires_at]
        group.since = state.now
        _enqueue(state, group, MessageKind.OPENED)
    elif group.has_unsent_loss:
        _enqueue(state, group, MessageKind.REPEATED)
    firing_until = None if is_withdrawn else state.keep_firing_until(group)
    if not group.open and not firing_until:
        group.ended_at = state.now
        _enqueue(state, group, MessageKind.WITHDRAWN if is_withdrawn else MessageKind.RESOLVED)
        return _advance_ended(state, group)
    repeat_interval = group.repeat if group.changed_at and group.kind != "loss" else None
    return [firing_until, _repeat(state, group, MessageKind.REPEATED, state.mode.resend_interval or repeat_interval)]


def _advance_ended(state: SinkState, group: AlertGroup) -> list[datetime | None]:
    ended_at = group.ended_at or state.now
    resend_interval = state.mode.resend_interval if state.now - ended_at < _RESEND_RESOLVED_FOR else None
    kept_until = ended_at + _NODE_LOSS_WINDOW if group.kind == "loss" else None
    return [kept_until, _repeat(state, group, MessageKind.RESOLVED, resend_interval)]


def _repeat(state: SinkState, group: AlertGroup, kind: MessageKind, interval: timedelta | None) -> datetime | None:
    if interval is None or group.sent_at is None:
        return None
    if state.now < group.sent_at + interval:
        return group.sent_at + interval
    if group.key not in state.undelivered:  # Repeats must not grow the backlog of a sink that is down.
        _enqueue(state, group, kind, is_resend=state.mode.resend_interval is not None)
    return state.now + max(interval, timedelta(seconds=1))


def _enqueue(state: SinkState, group: AlertGroup, kind: MessageKind, *, is_resend: bool = False) -> None:
    message_id, at = f"{group.key}-{state.now.timestamp() * 1000:.0f}-{kind}", group.ended_at or state.now
    summary = GroupSummary(
        kind=group.kind, total=group.total, open=group.open, latest=tuple(group.latest), losses=group.losses
    )
    state.enqueue(group, kind, id=message_id, severity=group.severity, at=at, group=summary, is_resend=is_resend)
    group.changed_at, group.has_unsent_loss = None, False

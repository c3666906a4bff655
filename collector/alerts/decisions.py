"""Decides which messages a sink gets about one incident, and when. Works on a `SinkState`, with no I/O or clock."""

from datetime import datetime, timedelta

from collector.alerts import grouping
from collector.alerts.details import Details
from collector.alerts.messages import MessageKind
from collector.alerts.routing import Rule, is_opt_in
from collector.alerts.state import Alert, SinkState
from collector.incidents.model.bundle import Incident
from collector.incidents.model.causes import Cause

# The agent reports a kill at once, and the kubelet some seconds later.
_STATUS_WAIT = timedelta(seconds=15)
# A log is fetched when the kill is seen, which takes under a second unless the kubelet is in trouble. The audit log's
# entry for an eviction, or the tool's event, is written just after the pod changes.
_EVIDENCE_WAIT = timedelta(seconds=3)


def apply_revision(
    state: SinkState, incident: Incident, details: Details, rule: Rule | None, new_failure_at: datetime | None
) -> None:
    """`rule` is None if no route sends this revision to the sink."""
    if alert := state.alerts.get(incident.id):
        if rule and alert.since is None:
            # The pod's labels may arrive after the first event, and select a route with another delay.
            alert.fires_at += rule.after - alert.rule.after
        alert.is_routed, alert.rule = rule is not None, rule or alert.rule
        # A sink must not see a cause that it did not opt in to, so the withdrawal carries the previous revision.
        if rule or not is_opt_in(incident.cause):
            alert.incident, alert.details = incident, details
    elif rule and new_failure_at:
        fires_at = min(new_failure_at, state.now) + rule.after  # A node's clock may be ahead.
        state.alerts[incident.id] = Alert(
            key=incident.id, incident=incident, details=details, rule=rule, fires_at=fires_at
        )


def hold(
    state: SinkState, incident: Incident, new_failure_at: datetime | None, *, awaits_status: bool, awaits_log: bool
) -> None:
    """Keeps a kill from being sent as a child's or without its log, and an eviction without its evictor.

    Further kills do not prolong the wait.
    """
    awaits_evictor = incident.cause is Cause.API_EVICTION and incident.evictor is None
    if alert := state.alerts.get(incident.id):
        until = state.now + (_STATUS_WAIT if awaits_status else _EVIDENCE_WAIT)
        if not (awaits_status or awaits_log or awaits_evictor):
            alert.held_until = None
        elif new_failure_at or alert.held_until:
            alert.held_until = min(until, alert.held_until or until)


def advance(state: SinkState) -> None:
    """Enqueues the messages that are due, and removes the alerts and groups that have ended."""
    for alert in sorted(state.alerts.values(), key=lambda alert: (alert.incident.first_seen, alert.key)):
        if alert.held_until and state.now < alert.held_until and not alert.has_ended:
            alert.due_at = alert.held_until
            continue
        alert.due_at = alert.held_until = None
        if alert.since is None:
            resolved_at = alert.incident.resolved_at
            if alert.is_withdrawn or (alert.rule.after and resolved_at and resolved_at < alert.fires_at):
                del state.alerts[alert.key]
                continue
            if state.now < alert.fires_at:
                alert.due_at = alert.fires_at
                continue
            _open(state, alert)
        elif not alert.is_withdrawn:
            _update(state, alert)
        if alert.has_ended:
            _close(state, alert)
    grouping.advance(state)


def _open(state: SinkState, alert: Alert) -> None:
    alert.since = state.now
    if not grouping.join(state, alert):
        if not alert.rule.after:
            alert.fires_until = state.now + state.mode.min_firing
        _enqueue(state, alert, MessageKind.OPENED)
    alert.sent_cause, alert.sent_occurrences = alert.incident.cause, alert.incident.occurrences


def _update(state: SinkState, alert: Alert) -> None:
    incident, sent_cause = alert.incident, alert.sent_cause
    has_repeated = incident.occurrences > alert.sent_occurrences and not incident.cause.is_wait
    # Each kill of a loop has its own cause, so a new kill with another cause does not revise the earlier kill.
    is_revised = sent_cause is not None and (
        incident.category is not sent_cause.category or (incident.cause is not sent_cause and not has_repeated)
    )
    if alert.group:
        grouping.update(state, alert, has_changed=has_repeated or is_revised)
    elif is_revised:
        _enqueue(state, alert, MessageKind.REVISED)
    elif not has_repeated or alert.has_ended:
        return
    elif alert.sent_at and state.now < alert.sent_at + alert.rule.repeat:
        alert.due_at = alert.sent_at + alert.rule.repeat
        return
    else:
        _enqueue(state, alert, MessageKind.REPEATED)
    alert.sent_cause, alert.sent_occurrences = incident.cause, incident.occurrences


def _close(state: SinkState, alert: Alert) -> None:
    if alert.group:
        grouping.leave(state, alert)
    elif not alert.is_withdrawn and (firing_until := state.keep_firing_until(alert)):
        alert.due_at = firing_until
        return
    else:
        _enqueue(state, alert, MessageKind.WITHDRAWN if alert.is_withdrawn else MessageKind.RESOLVED)
    del state.alerts[alert.key]


def _enqueue(state: SinkState, alert: Alert, kind: MessageKind) -> None:
    message_id = f"{alert.key}-{alert.incident.revision}-{kind}"
    state.enqueue(alert, kind, id=message_id, severity=alert.rule.severity, at=state.now)

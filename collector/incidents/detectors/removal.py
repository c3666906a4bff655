"""A pod's removal from its node, or its rejection by the kubelet. If there are several, the first counts."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from collector.incidents.evidence.notices import Notice
from collector.incidents.evidence.record import FailureRecord
from collector.incidents.model.bundle import TimelineEntry
from collector.incidents.model.causes import Category, Cause
from collector.incidents.model.finding import QUIET_PERIOD, Finding
from collector.incidents.rules import evictors, node_pressure_eviction, removals, scheduler_rejection
from collector.incidents.rules.removals import Removal, cause_of, explain_removal
from collector.kube.meta import earliest
from collector.signals.node_usage import UsageMetric
from collector.state.events import ObservedEvent
from collector.state.node_history import NodeHistory

FAILURE_KEY = removals.FAILURE_KEY
_EXPLAIN = {
    Category.SCHEDULER_REJECTION: scheduler_rejection.explain_preemption,
    Category.NODE_PRESSURE_EVICTION: node_pressure_eviction.explain,
    Category.OTHER_DISRUPTION: explain_removal,
}
_FROM_OUTSIDE = (Cause.API_EVICTION, Cause.TAINT_EVICTION, Cause.NODE_LOST)
# Allows for the clocks of a node and of the control plane.
_CLOCK_SLACK = timedelta(seconds=10)


def is_failure_event(event: ObservedEvent) -> bool:
    return event.subject.kind == "Pod" and cause_of(Notice.of_event(event)) is not None


def find(record: FailureRecord) -> Removal | None:
    if record.about.kind != "Pod":
        return None
    by_cause: dict[Cause, list[Notice]] = {}
    for notice in (*record.notices, *map(Notice.of_event, record.events)):
        if (cause := cause_of(notice)) and _took_effect(record, notice, cause):
            by_cause.setdefault(cause, []).append(notice)
    removals = [Removal.of(cause, notices) for cause, notices in by_cause.items()]
    return min(
        removals,
        key=lambda removal: (removal.cause is Cause.UNEXPLAINED_EVICTION, removal.at, removal.cause),
        default=None,
    )


def is_cleanup_after_drain(record: FailureRecord, removal: Removal, history: NodeHistory) -> bool:
    """A drain leaves DaemonSet and static pods on the node. Their collection after its deletion is no failure."""
    pod = record.pod
    stays_on_node = pod is not None and (pod.is_daemon or pod.is_static)
    return removal.cause is Cause.NODE_LOST and stays_on_node and history.was_cordoned_while_up(removal.at)


def shortages(record: FailureRecord, removal: Removal | None) -> Iterator[tuple[str, UsageMetric, datetime]]:
    if removal:
        cause = node_pressure_eviction.identify_unexplained(record, removal).cause
        if shortage := node_pressure_eviction.SHORTAGES.get(cause):
            yield FAILURE_KEY, shortage.measure, removal.at


def findings(record: FailureRecord, removal: Removal | None) -> Iterator[Finding]:
    if removal is None or is_cleanup_after_drain(record, removal, record.node_history):
        return
    removal = node_pressure_eviction.identify_unexplained(record, removal)
    resolved_at, expires_at = _end(record, removal)
    yield Finding(
        failure_key=FAILURE_KEY,
        verdict=removal.verdict(),
        explanation=_EXPLAIN[removal.cause.category](record, removal),
        first_seen=removal.at,
        last_seen=removal.at,
        resolved_at=resolved_at,
        expires_at=expires_at,
        node=record.node,
        timeline=[
            TimelineEntry(max(notice.at, removal.at), "pod", notice.headline)
            for notice in removal.notices
            if not any(event.text.strip() in notice.message for event in record.events if event.text)
        ],
    )


def _took_effect(record: FailureRecord, notice: Notice, cause: Cause) -> bool:
    pod = record.pod
    if notice.reason == "Stopped" and record.membership and record.membership.covers_preemption:
        return False  # Kueue preempts a whole job, which has the incident.
    if evictors.is_scale_down(notice) and evictors.scale_down_failed(record, notice.last_seen):
        return False
    # A drain also evicts pods that finished long ago.
    if pod and pod.ended_at and cause in _FROM_OUTSIDE and pod.ended_at + _CLOCK_SLACK < notice.at:
        return notice.origin == "status"
    if pod and pod.disruption_cancelled_at and pod.disruption_cancelled_at >= notice.at and notice.origin != "status":
        return False
    if notice.origin == "event" and cause in _FROM_OUTSIDE and not (pod and pod.deleting_since):
        return not any(removals.cancels_removal(event) and event.last >= notice.last_seen for event in record.events)
    return True


def _end(record: FailureRecord, removal: Removal) -> tuple[datetime | None, datetime | None]:
    """When the incident resolved, and otherwise when it will resolve if nothing more is seen."""
    if removal.cause.category is not Category.NODE_PRESSURE_EVICTION:
        ended_at = earliest((record.pod.ended_at if record.pod else None, record.gone_at))
        return (max(ended_at, removal.at) if ended_at else None), None
    history, conditions = record.node_history, node_pressure_eviction.conditions(removal)
    if relieved_at := history.relieved_at(conditions, removal.at):
        return relieved_at, None
    # If the pressure condition was never seen, its end will not be seen either.
    seen = any(history.had(condition, removal.at) for condition in conditions)
    return None, None if seen else removal.at + QUIET_PERIOD

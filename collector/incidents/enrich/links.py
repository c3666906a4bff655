"""Links a pod to its replacement, its preemptor and the pods removed with it. Time alone never makes a link."""

from collector.incidents import detectors
from collector.incidents.enrich.disruption_index import Disruption, DisruptionIndex
from collector.incidents.evidence.links import Predecessor, Preemptor, Replacement
from collector.incidents.evidence.record import FailureRecord
from collector.incidents.model.bundle import PodRef, Victim
from collector.incidents.model.causes import Category, Cause
from collector.incidents.rules import node_pressure_eviction, scheduler_rejection
from collector.redaction.redactor import Redactor
from collector.state.cluster_state import ClusterState
from collector.state.node_history import NodeHistory

_MAX_VICTIMS = 250


def disruption_of(record: FailureRecord, state: ClusterState) -> Disruption | None:
    if (removed := detectors.removal.find(record)) is None or (ref := record.ref) is None:
        return None
    if removed.cause is Cause.NODE_LOST:
        history = record.node_history.merged(state.nodes.get(record.node or "", NodeHistory()))
        if detectors.removal.is_cleanup_after_drain(record, removed, history):
            return None
    by_pressure = removed.cause.category is Category.NODE_PRESSURE_EVICTION
    conditions = tuple(node_pressure_eviction.conditions(removed)) if by_pressure else ()
    controller_uid = record.pod.controller_uid if record.pod else ""
    named = scheduler_rejection.named_preemptor(record) if removed.cause is Cause.PREEMPTED else None
    priority, preemptor = record.priority, (named.uid or str(named)) if named else ""
    return Disruption(
        record.key,
        ref,
        removed.at,
        removed.cause,
        conditions,
        record.node,
        controller_uid,
        record.clock.to_cluster_time,
        priority,
        preemptor,
        (record.links.replacement.pod.uid or "") if record.links.replacement else "",
    )


def update_links(record: FailureRecord, state: ClusterState, disruptions: DisruptionIndex, redactor: Redactor) -> None:
    links, entry, pod = record.links, disruptions.get(record.key), record.pod
    links.co_evicted = disruptions.group_of(entry, links.co_evicted) if entry else None
    links.preemptor = _preemptor(record, state, disruptions) if entry and entry.cause is Cause.PREEMPTED else None
    victims = {
        victim.uid or (victim.namespace, victim.name): victim
        for victim in (*links.victims, *_victims(record, disruptions))
    }
    links.victims = sorted(victims.values(), key=_by_name)[:_MAX_VICTIMS]
    if refusals := list(filter(detectors.creation.is_failure_event, record.events)):
        since = refusals[-1].last.replace(microsecond=0)
        times = {*links.pods_created_at, *(created.created_at for created in state.pods_of(record.about.uid))}
        # Two, because a pod from the second of the refusal may not end it.
        links.pods_created_at = sorted(at for at in times if at and at >= since)[:2]
    if pod is None:
        return
    if change := state.templates.last_change(pod):
        links.template_change = redactor.for_sentences.view(change)
    if (pairs := disruptions.replacements(pod.controller_uid)) is None:
        return
    if successor := state.pods.get(pairs.successors.get(record.key, "")):
        ref = PodRef(successor.namespace, successor.name, successor.uid or None)
        # A status has only the latest time that a pod became ready.
        known = links.replacement.ready_at if links.replacement and links.replacement.pod == ref else None
        links.replacement = Replacement(
            ref, successor.node, min(filter(None, (known, successor.ready_at)), default=None)
        )
    if old := pairs.predecessors.get(record.key):
        relieved_at = state.nodes.get(old.node or "", NodeHistory()).relieved_at(old.conditions, old.at)
        relieved_before = (
            relieved_at
            if relieved_at and pod.created_at and relieved_at + old.to_cluster_time < pod.created_at
            else None
        )
        links.predecessor = Predecessor(old.key, old.pod, old.cause, old.node, old.conditions, relieved_before)
    elif links.predecessor and links.predecessor.key in pairs.successors:
        links.predecessor = None


def _by_name(victim: Victim) -> tuple[str, str, str]:
    return victim.namespace or "", victim.name or "", victim.uid or ""


def _victims(record: FailureRecord, disruptions: DisruptionIndex) -> list[Victim]:
    entries = disruptions.preempted_by(record.key, record.qualified_name)
    return [Victim(removal.pod.namespace, removal.pod.name, removal.pod.uid, removal.priority) for removal in entries]


def _preemptor(record: FailureRecord, state: ClusterState, disruptions: DisruptionIndex) -> Preemptor | None:
    if (named := scheduler_rejection.named_preemptor(record)) is None:
        return None
    known = record.links.preemptor
    uids = [named.uid] if named.uid else state.same_name_pods(str(named))
    pod = next((state.pods[uid] for uid in sorted(uids) if uid in state.pods), None)
    ref = PodRef(pod.namespace, pod.name, pod.uid) if pod else known.pod if known else named
    priority = pod.spec.priority if pod else known.priority if known else None
    return Preemptor(ref, priority, ref.uid in disruptions.waiting or bool(known and known.waited))

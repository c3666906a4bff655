"""Copies the pod, its workload, and the events that name the pod without its UID."""

from datetime import datetime

import msgspec

from collector.incidents.evidence.record import FailureRecord, PodLifetime, merge_gaps
from collector.incidents.model.finding import AFTER
from collector.kube.meta import ObjectReference, OwnerReference, earliest
from collector.kube.pod import PodSpec
from collector.observations import UNNAMED
from collector.redaction.redactor import Redactor
from collector.state import workloads
from collector.state.cluster_state import ClusterState
from collector.state.events import merge_events
from collector.state.normal_events import NormalEventBuffer
from collector.state.workloads import Workload


def copy_pod(record: FailureRecord, state: ClusterState, redactor: Redactor) -> None:
    if pod := state.pods.get(record.key):
        redacted = redactor.view(msgspec.structs.replace(pod, spec=PodSpec()))
        redacted.spec = redactor.shared_view(pod.spec)
        record.pod = redacted.merged(record.pod)
    if record.about.kind != "Pod":
        return
    if (pod := record.pod) and pod.name != UNNAMED:
        # An event in any namespace can name this pod's UID, and must not move the pod's incidents there.
        record.subject = ObjectReference("Pod", pod.namespace, pod.name, record.about.uid)
    last_known = record.pod.at if record.pod else record.began_at
    if last_known:
        still_missing = record.missing_since if record.missing_since and record.missing_since > last_known else None
        record.missing_since = earliest(
            (still_missing, state.inventory.missing_since(record.about.namespace, last_known))
        )


def copy_dropped_events(record: FailureRecord, state: ClusterState, buffer: NormalEventBuffer) -> None:
    """Only before the first reconcile. From then on, the pod's events go straight to its record."""
    created_at = record.pod.created_at if record.pod else None
    if record.as_of is None and state.now and (gap := buffer.gap_of_pod(created_at, state.now)):
        record.gaps = merge_gaps(record.gaps, [gap])


def owner_of(record: FailureRecord) -> OwnerReference | None:
    about = record.about
    if about.kind not in ("Pod", "Node"):
        return OwnerReference(about.kind, about.name, about.uid)
    return record.pod.owner if record.pod and not record.pod.is_static else None


def copy_workload(record: FailureRecord, state: ClusterState) -> None:
    owner = owner_of(record)
    if owner and owner.uid and owner.uid in state.top_owners:
        record.workload, record.workload_confirmed = state.top_owners[owner.uid], True
    elif record.workload_confirmed:
        return
    elif owner:
        record.workload = workloads.deduce(owner, record.pod.labels if record.pod else {}, record.began_at)
    elif record.pod:
        # A pod with a creation time is from a dump, which would show an owner.
        is_unknown = record.may_lack_owner and not record.pod.created_at
        record.workload = None if is_unknown else Workload("Pod", record.pod.name)


def adopt_events(record: FailureRecord, without_uid: FailureRecord) -> None:
    """Gives the pod its share of the events without a UID. An event that fits no pod stays in `without_uid`."""
    identities = {event.identity for event in without_uid.own_events}
    adopted = [event for event in record.adopted_events if event.identity not in identities]
    for event in without_uid.own_events:
        if times := tuple(at for at in event.times if _uid_at(without_uid.same_name_pods, at) == record.about.uid):
            adopted.append(msgspec.structs.replace(event, times=times))
    record.adopted_events = merge_events(adopted)


def _uid_at(same_name_pods: dict[str, PodLifetime], at: datetime) -> str:
    """A StatefulSet reuses pod names, so a name means the youngest pod that existed at the time."""
    alive = (
        uid for uid, lifetime in same_name_pods.items() if lifetime.began_at <= at <= (lifetime.gone_at or at) + AFTER
    )
    # In the second in which one pod replaces another, an event about a removal means the old pod.
    return max(
        alive, key=lambda uid: (same_name_pods[uid].began_at < at, same_name_pods[uid].began_at, uid), default=""
    )

"""Which pods count as the replicas of one workload."""

from typing import NamedTuple

from collector.kube.meta import OwnerReference
from collector.kube.records import PodRecord
from collector.state import workloads
from collector.state.gangs import Gangs


class ReplicaKey(NamedTuple):
    """A Deployment with all its ReplicaSets, one Job, one gang, any other controller, or the name of a bare pod."""

    namespace: str
    kind: str
    name: str
    instance: tuple[str, ...] = ()  # Tells the workload from an earlier one of its name.
    is_gang: bool = False


def key_of_controller(namespace: str, owner: OwnerReference, labels: dict[str, str]) -> ReplicaKey:
    if owner.kind == "ReplicaSet" and (top := workloads.deduce(owner, labels, None)).kind != owner.kind:
        return ReplicaKey(namespace, top.kind, top.name)
    return ReplicaKey(namespace, owner.kind, owner.name, (owner.uid,))


def key_of_pod(pod: PodRecord, gangs: Gangs) -> ReplicaKey:
    if pod.owner is None or pod.is_static:
        return ReplicaKey(pod.namespace, "Pod", pod.name)
    if (gang := gangs.key_of(pod)) and gang.has_peers:
        return ReplicaKey(pod.namespace, gang.kind, gang.name, gang.instance, is_gang=True)
    return key_of_controller(pod.namespace, pod.owner, pod.labels)

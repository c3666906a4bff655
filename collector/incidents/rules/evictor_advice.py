"""The first step after an eviction, for each kind of evictor."""

from datetime import datetime

from collector.incidents.evidence.record import FailureRecord
from collector.incidents.model.evictor import TOOLS, Evictor, the_user
from collector.incidents.rules import departures

# Templates for the facts of a removal, and for those that `facts` adds.
_STEPS = {
    "descheduler": "If {template} must stay where it is, exclude its namespace or its labels from {plugin}.",
    "vpa": "If {template} must not be restarted to change its requests, set the updateMode of its "
    "VerticalPodAutoscaler to Initial. InPlaceOrRecreate evicts only when a resize fails.",
    "cluster_autoscaler": departures.NOT_SAFE_TO_EVICT + "{anew}",
    "karpenter": departures.DO_NOT_DISRUPT + "{anew} The events of the node's NodeClaim say why Karpenter drained it.",
    "cloud_provider": "The cloud provider evicted the pod. Look for an upgrade, a repair or a resize of the node pool "
    "in its console, and set a maintenance window.",
    "service_account": "Find the program that runs as {user}, and read in its log why it evicted the pod.",
    "user": "Ask {user} why the pod was evicted. If a program signs in with that name, read the program's log.",
}
_AFTER_DRAIN = "Ask {user} whether the drain of {node} was planned, and whether the node will be uncordoned."


def first_step(record: FailureRecord, evictor: Evictor, at: datetime) -> str:
    return _AFTER_DRAIN if evictor.kind == "user" and is_drain(record, evictor, at) else _STEPS[evictor.kind]


def is_drain(record: FailureRecord, evictor: Evictor, at: datetime) -> bool:
    """The known tools have their own reasons for an eviction, which a cordon does not change."""
    node = record.node_history.node_at(at)
    return evictor.kind not in TOOLS and node is not None and node.spec.unschedulable


def facts(evictor: Evictor | None) -> dict[str, str]:
    plugin = f"the descheduler's plugin {evictor.reason}" if evictor and evictor.reason else "the descheduler's policy"
    return {"user": the_user(evictor.user, None) if evictor and evictor.user else "", "plugin": plugin}

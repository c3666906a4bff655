"""Copies the audit log's requests to evict the pod, and the cordons that explain the pod's wait."""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from itertools import pairwise

from collector.incidents.evidence.audit import Cordon, RemainingPod, merge_requests, record_key
from collector.incidents.evidence.record import FailureRecord
from collector.incidents.model.finding import AFTER
from collector.kube.audit import CORDON, REFUSED, UNCORDON, AuditRequest
from collector.kube.meta import to_utc
from collector.kube.node import Node
from collector.kube.policy import DisruptionBudget
from collector.kube.records import PodRecord
from collector.placement.filters.node_unschedulable import CORDON_TAINT
from collector.placement.inventory import LATEST
from collector.placement.snapshot import InventorySnapshot
from collector.state.cluster_state import ClusterState
from collector.state.node_history import NodeHistory

Lookup = Callable[[str], FailureRecord | None]

_MAX_NODES, _MAX_PODS = 3, 10
_OF_CLOSED_NODES = ("uncordon", "replace_node")
# A controller adds the taint, and the kubelet writes its event, some seconds after the request.
_REPORTED_WITHIN, _ROUNDING = timedelta(seconds=30), timedelta(seconds=2)


def keys_read(record: FailureRecord) -> Iterator[str]:
    """The keys of the records of requests that can change this record's incidents."""
    if record.about.kind == "Pod":
        yield record_key(record.about.namespace, record.about.name)
    for cordon in record.links.cordons:
        yield record_key("", cordon.node)
        yield from (record_key(pod.namespace, pod.name) for pod in cordon.pods)


def copy_evictions(record: FailureRecord, lookup: Lookup) -> None:
    """Takes only the requests from the pod's lifetime, because a StatefulSet reuses the name."""
    about = record.about
    if about.kind == "Pod" and (requests := _requests(lookup, about.namespace, about.name)):
        start = record.pod.created_at if record.pod else None
        end = record.gone_at and record.gone_at + AFTER
        own = [
            request
            for request in (*record.requests, *requests)
            if (request.uid == about.uid or not (request.uid and about.uid))
            and (start or request.completed_at) <= request.completed_at <= (end or request.completed_at)
        ]
        record.requests = merge_requests(own, [])


def copy_cordons(record: FailureRecord, state: ClusterState, lookup: Lookup) -> None:
    """As they were when the scheduler rejected the pod. If this run lacks that state, what is stored stays."""
    known, cordons = {cordon.node: cordon for cordon in record.links.cordons}, dict[str, Cordon]()
    for sheet in reversed(record.sheets):
        changes = (change for fix in sheet.assessment.fixes for change in fix.changes)
        for name in (change.node for change in changes if change.kind in _OF_CLOSED_NODES):
            if name and record.pod and name not in cordons and len(cordons) < _MAX_NODES:
                seen = _cordon(name, record.pod, LATEST if record.pod.dumped else sheet.seen_at, state)
                if cordon := seen or known.get(name):
                    cordons[name] = _with_requests(cordon, known.get(name, cordon), record.wait_ends[1], lookup)
    record.links.cordons = list(cordons.values())


def _cordon(name: str, waiting: PodRecord, at: datetime, state: ClusterState) -> Cordon | None:
    snapshot = InventorySnapshot(state.inventory, at)
    if (node := snapshot.get(Node, name)) is None or not node.is_cordoned:
        return None
    pods = [
        pod
        for pod in snapshot.bound_pods(state.inventory.on_node[name])
        if not (pod.is_daemon or pod.is_static or snapshot.is_terminating(pod))
    ]
    namespaces = {pod.namespace for pod in pods}
    keys = sorted(key for key in state.inventory.objects.get(DisruptionBudget, ()) if key[0] in namespaces)
    budgets = [budget for key in keys if (budget := snapshot.get(DisruptionBudget, key[1], key[0]))]
    remaining = sorted(
        (_remaining(pod, waiting, budgets) for pod in pods),
        key=lambda pod: (not pod.is_protected, not pod.shares_budget, not pod.budget, pod.namespace, pod.name),
    )
    return Cordon(name, _since(node, at, state) if node.spec.unschedulable else None, remaining[:_MAX_PODS])


def _remaining(pod: PodRecord, waiting: PodRecord, budgets: list[DisruptionBudget]) -> RemainingPod:
    if (budget := next((budget for budget in budgets if _covers(budget, pod)), None)) is None:
        return RemainingPod(pod.namespace, pod.name)
    # The Eviction API lets a Pending pod go, whatever its budget says.
    is_protected = budget.status.disruptions_allowed == 0 and pod.phase != "Pending"
    return RemainingPod(pod.namespace, pod.name, budget.metadata.name, is_protected, _covers(budget, waiting))


def _covers(budget: DisruptionBudget, pod: PodRecord) -> bool:
    selector = budget.spec.selector
    return budget.metadata.namespace == pod.namespace and selector is not None and selector.matches(pod.labels)


def _since(node: Node, at: datetime, state: ClusterState) -> datetime | None:
    """From the cordon's taint, or else from a change that a watch showed, or else from the kubelet's event."""
    name = node.metadata.name
    if added := next((to_utc(taint.time_added) for taint in node.spec.taints if taint.key == CORDON_TAINT.key), None):
        return added
    watched = [
        after.since
        for before, after in pairwise(state.inventory.history(name) if at != LATEST else ())
        if after.since <= at and after.value.spec.unschedulable and not before.value.spec.unschedulable
    ]
    return watched[-1] if watched else state.nodes.get(name, NodeHistory()).reported_cordon(at)


def _with_requests(cordon: Cordon, known: Cordon, ended_at: datetime | None, lookup: Lookup) -> Cordon:
    since, request = cordon.since, known.request if known.since == cordon.since else None
    near = [
        found
        for found in _requests(lookup, "", cordon.node)
        if since and since - _REPORTED_WITHIN <= found.completed_at and found.received_at <= since + _ROUNDING
    ]
    # To cordon a node that is cordoned changes nothing, so the first request after the last uncordon counts.
    for before, found in zip((None, *near), near, strict=False):
        if found.action == CORDON and (before is None or before.action == UNCORDON):
            request = found
    refusals = (
        found
        for pod in cordon.pods
        for found in _requests(lookup, pod.namespace, pod.name)
        if found.action == REFUSED and _is_during(found, since, ended_at)
    )
    refusal = next(refusals, known.refusal if known.since == since else None)
    return Cordon(cordon.node, since, cordon.pods, request, refusal)


def _is_during(refusal: AuditRequest, since: datetime | None, ended_at: datetime | None) -> bool:
    is_before_end = ended_at is None or refusal.received_at <= ended_at + _ROUNDING
    return since is not None and since - _ROUNDING <= refusal.completed_at and is_before_end


def _requests(lookup: Lookup, namespace: str, name: str) -> list[AuditRequest]:
    log = lookup(record_key(namespace, name))
    return log.requests if log else []

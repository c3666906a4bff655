"""Names the pod that caused a node's shortage, if the evidence leaves no doubt."""

from datetime import UTC, datetime

from msgspec.structs import replace

from collector.incidents.evidence.record import FailureRecord
from collector.incidents.model.autopsy import Autopsy
from collector.incidents.model.culprit import Culprit
from collector.incidents.rules.oom_evidence import OomEvidence
from collector.kube import requests
from collector.signals import names
from collector.signals.culprits import Culprits, stands_out
from collector.signals.node_usage import NodeUsageSnapshot, PodUsage, key_points
from collector.state.workloads import Workload
from collector.util import humanize


def curve_name(pod_key: str, measure: str) -> str:
    return f"{measure}/{pod_key}"


def by_samples(record: FailureRecord, snapshot: NodeUsageSnapshot | None, culprits: Culprits) -> Culprit | None:
    if snapshot is None or (pod := culprits.obvious) is None:
        return None
    request = pod.request if snapshot.measure.is_ranked_by_request else None
    return _culprit(record, pod, snapshot.measure, pod.usage(snapshot.at) or 0, request, "kubelet")


def of_kill(
    evidence: OomEvidence, autopsy: Autopsy | None, snapshot: NodeUsageSnapshot | None, culprits: Culprits
) -> Culprit | None:
    """The kernel's figures are from the moment of the kill, so they outrank the kubelet's samples."""
    if autopsy and autopsy.largest_pods and autopsy.limit:
        return _by_largest_pods(evidence.record, autopsy, autopsy.limit)
    return _by_own_usage(evidence, autopsy) or by_samples(evidence.record, snapshot, culprits)


def with_container_usage(evidence: OomEvidence, snapshot: NodeUsageSnapshot) -> NodeUsageSnapshot:
    """The killed pod's own sample can lag, or be from after the kill. The pod used at least what its container did."""
    points, key = key_points(evidence.usage.points, snapshot.at), evidence.record.key
    return replace(snapshot, pods=[replace(pod, points=points) if pod.key == key else pod for pod in snapshot.pods])


def is_own(record: FailureRecord, culprit: Culprit) -> bool:
    return f"{culprit.namespace}/{culprit.name}" == record.qualified_name


def describe(record: FailureRecord, culprit: Culprit) -> str:
    who = "This pod" if is_own(record, culprit) else f"Pod {culprit.namespace}/{culprit.name}"
    request = f"a request of {humanize.size(culprit.request)}" if culprit.request else "no request"
    return f"{who} caused the shortage: it used {humanize.size(culprit.usage)}, with {request}."


def _by_largest_pods(record: FailureRecord, autopsy: Autopsy, total: int) -> Culprit | None:
    top, *others = sorted(autopsy.largest_pods, key=lambda pod: (pod.request or 0) - pod.usage)
    if top.request is None or sum(pod.usage for pod in autopsy.largest_pods) < total / 2:
        return None
    if not stands_out(top.usage - top.request, (pod.usage - (pod.request or 0) for pod in others), total):
        return None
    # Only the snapshot knows the pod's workload.
    known = (*(pod for snapshot in record.node_usage.values() for pod in snapshot.pods), *record.largest_pods.values())
    pod = next((pod for pod in known if (pod.namespace, pod.name) == (top.namespace, top.name)), None)
    return _culprit(record, pod, names.POD_MEMORY, top.usage, top.request, "kernel") if pod else None


def _by_own_usage(evidence: OomEvidence, autopsy: Autopsy | None) -> Culprit | None:
    """A container that took half of the node beyond its pod's request needs no comparison with the other pods."""
    record, total = evidence.record, (autopsy and autopsy.limit) or evidence.allocatable
    if not (total and record.pod and record.pod.spec.containers) or record.is_fragment:
        return None
    victim = autopsy.victim if autopsy else None
    held = (victim.resident or 0) if victim and victim.namespace else 0
    sampled = (evidence.usage.last or 0) if evidence.usage.is_fresh else 0
    request = requests.effective(record.pod.spec).get("memory", 0)
    if max(held, sampled) - request <= total / 2:
        return None
    own = PodUsage(key=record.key, namespace=record.pod.namespace, name=record.pod.name)
    source = "kernel" if held > sampled else "kubelet"
    return _culprit(record, own, names.POD_MEMORY, max(held, sampled), request, source)


def _culprit(
    record: FailureRecord, pod: PodUsage, measure: str, usage: int, request: int | None, source: str
) -> Culprit:
    # A pod that was only sampled has no priority, and its controller is not known.
    is_bare = pod.priority is not None and not pod.exempt
    kind, _, name = (pod.template or f"Pod/{pod.name}" * is_bare).partition("/")
    points = record.suspect_curves.get(curve_name(pod.key, measure), ())
    return Culprit(
        namespace=pod.namespace,
        name=pod.name,
        workload=record.workload if pod.key == record.key else Workload(kind, name) if name else None,
        usage=usage,
        request=request,
        source=source,
        points=[(datetime.fromtimestamp(second, UTC), value) for second, value in points],
    )

"""Which reasons and messages mean that a pod was removed or rejected, and what to say about each cause.

A new message is a row in `PATTERNS`. A new cause of `other_disruption` also needs a row in `_REMOVALS`.
"""

import re
from dataclasses import dataclass, replace
from datetime import datetime

from collector.incidents.evidence.notices import Notice
from collector.incidents.evidence.record import FailureRecord
from collector.incidents.model.causes import Cause, Certainty
from collector.incidents.model.evictor import Evictor
from collector.incidents.model.finding import Explanation, Verdict
from collector.incidents.rules import departures, device_advice, evictor_advice, evictors, recreating
from collector.incidents.rules.phrases import the_node, the_template
from collector.state.events import ObservedEvent
from collector.util import humanize

FAILURE_KEY = "removal"


@dataclass(frozen=True)
class RemovalPattern:
    cause: Cause | None  # None for a notice that looks like a removal and is none.
    reason: str = ".*"
    message: str = ""
    reporter: str = ""
    origin: str = ".*"

    def matches(self, notice: Notice) -> bool:
        return bool(
            re.fullmatch(self.reason, notice.reason)
            and re.fullmatch(self.origin, notice.origin)
            and re.search(self.reporter, notice.reporter)
            and re.search(self.message, notice.message)
        )


_BY_KUBELET = "Evicted|TerminationByKubelet"
_ADMISSION = (
    r"OutOf(?!Sync).+|NodeAffinity|NodePorts|NodeName|TaintToleration|UnexpectedAdmissionError|TopologyAffinityError"
    r"|SMTAlignmentError|VolumeAttachmentLimitExceeded|SysctlForbidden|AppArmor|PodOSNotSupported|InvalidNodeInfo"
    r"|PodOSSelectorNodeLabelDoesNotMatch|SupplementalGroupsPolicyNotSupported|PodLevelResourcesNotSupported"
    r"|PodFeatureUnsupported|MatchNodeSelector|NodeSelectorMismatching|PodFitsHostPorts|HostPortConflict"
    r"|InsufficientFree(?:CPU|Memory)"
)
# The first row that matches decides.
PATTERNS = (
    RemovalPattern(None, origin="PodScheduled"),
    RemovalPattern(None, "Preempted", r"in kube-scheduler memory"),
    RemovalPattern(Cause.PRESSURE_ADMISSION, _BY_KUBELET, r"had condition: \[|low on resource: \["),
    RemovalPattern(Cause.MEMORY_PRESSURE, _BY_KUBELET, r"low on resource: (?:memory|allocatableMemory)"),
    RemovalPattern(Cause.INODE_PRESSURE, _BY_KUBELET, r"low on resource: \w*[iI]nodes"),
    RemovalPattern(Cause.DISK_PRESSURE, _BY_KUBELET, r"low on resource: (?:ephemeral-storage|\w+[fF]s\b|disk|storage)"),
    RemovalPattern(Cause.PID_PRESSURE, _BY_KUBELET, r"low on resource: pids?\b"),
    RemovalPattern(
        Cause.STORAGE_LIMIT, _BY_KUBELET, r"(?i)emptyDir .{0,300}exceeds|ephemeral (?:local )?storage (?:usage|limit)"
    ),
    RemovalPattern(Cause.NODE_SHUTDOWN, "Shutdown|NodeShutdown"),
    RemovalPattern(Cause.NODE_SHUTDOWN, "Terminated|TerminationByKubelet|Evicted", r"shutdown|shutting"),
    RemovalPattern(Cause.KUBELET_PREEMPTION, "Preempting|TerminationByKubelet", r"critical pod"),
    RemovalPattern(Cause.KUBELET_PREEMPTION, "Preempting", origin="status"),
    RemovalPattern(Cause.PREEMPTED, "Preempted|PreemptionBy(?:Kube)?Scheduler"),
    RemovalPattern(Cause.PREEMPTED, "Evict", r"because of (?:preempt|reclaim)"),  # Volcano
    RemovalPattern(Cause.PREEMPTED, "Stopped", r"^Preempted to accommodate"),  # Kueue
    RemovalPattern(Cause.PREEMPTED, message=r"^Preempted by ", reporter="yunikorn"),
    RemovalPattern(Cause.API_EVICTION, "EvictionByEvictionAPI|EvictedByVPA|EvictedPod|Descheduled"),
    RemovalPattern(
        Cause.API_EVICTION, message=r"evict(?:ed|ion) (?:from \S+ node )?by sigs\.k8s\.io/descheduler(?! failed)"
    ),
    RemovalPattern(Cause.API_EVICTION, "ScaleDown", r"deleting pod for node scale down"),
    RemovalPattern(Cause.API_EVICTION, "Evicted", r"^Evicted pod"),  # Karpenter
    RemovalPattern(Cause.API_EVICTION, "Disrupted", r"^Deleting the pod to accommodate"),  # Karpenter
    RemovalPattern(Cause.API_EVICTION, "Evicted", reporter=r"^(?!kubelet).", origin="event"),
    RemovalPattern(Cause.TAINT_EVICTION, "DeletionBy(?:Device)?TaintManager"),
    RemovalPattern(Cause.TAINT_EVICTION, "(?:Device)?TaintManagerEviction", r"^Marking for deletion"),
    RemovalPattern(Cause.NODE_LOST, "NodeLost|DeletionByPodGC|NodeControllerEviction"),
    RemovalPattern(Cause.KUBELET_ADMISSION, _ADMISSION, reporter=r"^(?:kubelet|$)"),
    RemovalPattern(Cause.KUBELET_ADMISSION, "(?!Evicted).*", r"^Pod (?:was rejected: |Predicate )", origin="status"),
    RemovalPattern(Cause.UNEXPLAINED_EVICTION, _BY_KUBELET),
    RemovalPattern(Cause.UNEXPLAINED_EVICTION, origin="DisruptionTarget"),
)
# Most events are routine, and one match on the reason rules out most rows.
_ANY_REASON = re.compile("|".join(row.reason for row in PATTERNS if row.reason != ".*" and row.origin != "status"))
_ANY_REASON_ROWS = tuple(row for row in PATTERNS if row.reason == ".*" or row.origin == "status")


def cause_of(notice: Notice) -> Cause | None:
    rows = PATTERNS if _ANY_REASON.fullmatch(notice.reason) else _ANY_REASON_ROWS
    return next((row.cause for row in rows if row.matches(notice)), None)


def cancels_removal(event: ObservedEvent) -> bool:
    """The taint manager and the cluster autoscaler announce a removal first, and may not go through with it."""
    return event.reason == "ScaleDownFailed" or event.text.startswith("Cancelling deletion")


@dataclass(frozen=True)
class Removal:
    cause: Cause
    at: datetime
    notices: list[Notice]
    inference: str | None = None  # How the cause was deduced, if no notice gives it.

    @classmethod
    def of(cls, cause: Cause, notices: list[Notice]) -> "Removal":
        # A status reason has no time of its own, so its estimated time is used only if there is no other.
        dated = [notice for notice in notices if notice.origin != "status"] or notices
        # The event of a taint eviction that was cancelled once is written again for the real one.
        times = (
            notice.last_seen if notice.origin == "event" and cause is Cause.TAINT_EVICTION else notice.at
            for notice in dated
        )
        return cls(cause, min(times), sorted(notices, key=lambda notice: (notice.at, notice.identity)))

    @property
    def longest_notice(self) -> Notice:
        return max(self.notices, key=lambda notice: (len(notice.message.strip()), notice.identity))

    def verdict(self) -> Verdict:
        by_message = {humanize.one_line(notice.message, 400): notice for notice in reversed(self.notices)}
        quotes = [
            f'{notice.place} says {notice.reason}: "{message}".' if message else f"{notice.place} says {notice.reason}."
            for message, notice in reversed(by_message.items())
        ]
        if all(notice.origin == "status" for notice in self.notices):
            quotes.append(
                "The status gives no time for this, so the time shown is the status's latest. It may be too early."
            )
        if self.inference:
            return Verdict(self.cause, Certainty.INFERRED, [*quotes, self.inference])
        explained = self.cause is not Cause.UNEXPLAINED_EVICTION
        return Verdict(self.cause, Certainty.REPORTED if explained else Certainty.UNCERTAIN, quotes)


@dataclass(frozen=True)
class RemovalText:
    summary: str
    ruled_out: str
    advice: tuple[str, ...]


_REMOVALS = {
    Cause.STORAGE_LIMIT: RemovalText(
        "Pod {pod} was evicted from {node} because it exceeded its own storage limit: {message}.",
        "This is not a node-pressure eviction: the limit is in the pod's spec, so a larger disk would not help.",
        ("Raise the storage limit in {template}, or make it write less. Logs and emptyDir volumes count too.{anew}",),
    ),
    Cause.API_EVICTION: RemovalText(
        "Pod {pod} was evicted from {node} through the Eviction API, by {caller}.",
        "This is not a node-pressure eviction: a person or a controller requested it.",
        (
            "If you did not expect the eviction, find who requested it in the API server's audit log. "
            "Give that log to `inquest import` to name the user here.",
            departures.BUDGET,
        ),
    ),
    Cause.TAINT_EVICTION: RemovalText(
        "Pod {pod} was deleted from {node} because of a NoExecute taint{taints}.",
        "The control plane deleted the pod, not the kubelet. By default it does so 5 minutes after a node fails.",
        ("Find out why {node} was tainted. If the node was NotReady, check its kubelet, network and machine.",),
    ),
    Cause.NODE_SHUTDOWN: RemovalText(
        "Pod {pod} was stopped or rejected because {node} was shutting down.",
        "The node shut down gracefully, as a spot or preemptible node does. The pod was not the cause.",
        (
            "Find out why {node} shut down. "
            "If {template} must stay up, spread its pods or keep them off spot nodes.{anew}",
        ),
    ),
    Cause.NODE_LOST: RemovalText(
        "Pod {pod} was lost with {node}, which stopped responding or was deleted.",
        "The kubelet did not report that the pod stopped, so the pod may have kept running for a while.",
        ("Check with your provider what happened to {node}, and that {template} recovered on another node.",),
    ),
    Cause.KUBELET_ADMISSION: RemovalText(
        "The kubelet of {node} rejected pod {pod} with {reason}: {message}.",
        "The kubelet checks again that a pod fits before it starts the pod. The pod's usage was not the cause.",
        (
            "If the pod sets nodeName, it bypasses the scheduler. Use node affinity instead.{anew}",
            "Otherwise look for a restart of the kubelet or a device plugin on {node}, or a second scheduler.",
        ),
    ),
    Cause.KUBELET_PREEMPTION: RemovalText(
        "The kubelet of {node} stopped pod {pod} to make room for a critical pod.",
        "A static or system-critical pod arrived on a node with no room for its requests. "
        "The scheduler did not do this.",
        ("Leave room on {node} for static and critical pods: reserve resources, or lower other requests.",),
    ),
    Cause.UNEXPLAINED_EVICTION: RemovalText(
        "Pod {pod} was removed from {node} for a cause that Inquest does not recognize (reason {reason}): {message}.",
        "Neither the message nor the node's conditions show the cause.",
        ("Read the log from that time of the kubelet on {node}, or of the controller that the message names.",),
    ),
}
_WITHOUT_MESSAGE = RemovalText(
    "Pod {pod} was evicted from {node}, and no message says why.",
    "Inquest saw no condition of the node that shows the cause.",
    ("Read the log from that time of the kubelet on {node}.",),
)

_PAST_DEADLINE = RemovalText(
    "Karpenter deleted pod {pod} from {node}, because the node's terminationGracePeriod was running out.",
    "This deletion ignores PodDisruptionBudgets and the annotation karpenter.sh/do-not-disrupt.",
    ("Raise the NodePool's terminationGracePeriod above the time that {template} needs.",),
)
# A machine that is taken away may be drained, shut down or just switched off.
_WITH_THE_NODE = (Cause.API_EVICTION, Cause.NODE_SHUTDOWN, Cause.TAINT_EVICTION, Cause.NODE_LOST)
_OF_SINGLE_PODS = ("descheduler", "vpa")
_ANNOUNCED = RemovalText(
    "The cluster autoscaler announced the eviction of pod {pod} from {node}. The pod has not been evicted yet.",
    "The cluster autoscaler writes its event before it tries, and a PodDisruptionBudget may still refuse the eviction.",
    (departures.NOT_SAFE_TO_EVICT, departures.BUDGET),
)


def explain_removal(record: FailureRecord, removal: Removal) -> Explanation:
    text, notice = _REMOVALS[removal.cause], removal.longest_notice
    message = humanize.one_line(notice.message).removeprefix("Pod was rejected: ")
    is_requested = removal.cause is Cause.API_EVICTION
    attribution = evictors.attribute(record, removal.notices) if is_requested else evictors.Attribution()
    evictor, reasoning = attribution.evictor, list(attribution.reasoning)
    if removal.cause is Cause.UNEXPLAINED_EVICTION and not message:
        text = _WITHOUT_MESSAGE
    elif evictor and evictor.kind == "karpenter" and any(notice.reason == "Disrupted" for notice in removal.notices):
        text = _PAST_DEADLINE
    elif evictor:
        text = replace(text, advice=(evictor_advice.first_step(record, evictor, removal.at), departures.BUDGET))
    elif is_requested and evictors.is_only_announced(record, removal.notices):
        text = _ANNOUNCED
    facts = {
        "pod": record.qualified_name,
        "node": the_node(record),
        "template": the_template(record),
        "anew": recreating.for_own_pod(record),
        "reason": notice.reason or "none",
        "message": message or "there is no message",
        "caller": str(evictor or "a drain, an autoscaler or another client"),
        "taints": _no_execute_taints(record, removal),
        **evictor_advice.facts(evictor),
    }
    summary, advice = text.summary.format(**facts), text.advice
    if evictor and evictor_advice.is_drain(record, evictor, removal.at):
        summary += " The node was cordoned for a drain."
    if text is not _ANNOUNCED and (departure := _departure(record, removal, evictor)):
        summary += f" The node was removed because {departure.kind.because}."
        advice = (
            text.advice if text is _PAST_DEADLINE else (departure.kind.advice[0] + "{anew}", *departure.kind.advice[1:])
        )
        reasoning.append(departure.evidence)
    steps = [step.format(**facts) for step in advice]
    if (fault := record.links.device_fault) and not fault.is_of_wait:
        steps = [device_advice.for_removed_pod(fault.node) + facts["anew"]]
    return Explanation(summary, steps, reasoning, ruled_out=[text.ruled_out], evictor=evictor)


def _departure(record: FailureRecord, removal: Removal, evictor: Evictor | None) -> departures.Departure | None:
    """The node's departure, if that is why the pod was removed."""
    if removal.cause not in _WITH_THE_NODE or (evictor and evictor.kind in _OF_SINGLE_PODS):
        return None
    found = departures.departure_of(record, removal.at)
    if found is None or not found.kind.because:
        return None
    # An autoscaler that removes a node evicts the pods itself.
    is_by_hand = evictor is not None and evictor.client is not None
    return None if found.kind.is_voluntary and (removal.cause is not Cause.API_EVICTION or is_by_hand) else found


def _no_execute_taints(record: FailureRecord, removal: Removal) -> str:
    node = record.node_history.node_at(removal.at)
    keys = [taint.key for taint in node.spec.taints if taint.effect == "NoExecute"] if node else []
    return f" ({', '.join(keys)})" if keys else ""

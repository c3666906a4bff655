"""Why a node left the cluster: a spot interruption, a consolidation, or another decision about the whole node."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from collector.incidents.evidence.record import FailureRecord
from collector.incidents.model.finding import AFTER, BEFORE
from collector.incidents.rules import evictors
from collector.util import humanize

Trigger = Literal["spot_interruption", "consolidation", "maintenance"]


@dataclass(frozen=True)
class DepartureKind:
    pattern: str  # Matches the start of an event's `Reason: message`, or of a taint's key.
    trigger: Trigger  # The nearest of 0.1.0's values. A node that is lost with no trigger pages as critical.
    because: str = ""  # Empty if the sign does not say why the node leaves.
    advice: tuple[str, ...] = ()
    is_voluntary: bool = True  # The node is drained, and is never just switched off.


_KARPENTER = r"(?:DisruptionTerminating: Disrupting \w+|Evicted: Evicted pod|DisruptionReason): "
BUDGET = "Use a PodDisruptionBudget to limit how many pods of the workload are evicted at once."
DO_NOT_DISRUPT = "If {template} must not be interrupted, annotate its pods with karpenter.sh/do-not-disrupt=true."
NOT_SAFE_TO_EVICT = (
    "If {template} must not be interrupted, annotate its pods with "
    "cluster-autoscaler.kubernetes.io/safe-to-evict=false."
)
_SPOT = DepartureKind(
    r"SpotInterrupt|PreemptScheduled|aws-node-termination-handler/spot-itn",
    "spot_interruption",
    "of a spot interruption: the cloud provider took the machine back",
    (
        "If {template} must not be interrupted, run it on on-demand nodes. "
        "A PodDisruptionBudget cannot stop a spot interruption.",
        "To stay on spot nodes, save a checkpoint on SIGTERM, and allow more instance types and zones.",
    ),
    is_voluntary=False,
)
_MAINTENANCE = DepartureKind(
    r"(?:Reboot|Redeploy|Terminate|Freeze)Scheduled|ScheduledEvent|aws-node-termination-handler/scheduled-maintenance",
    "maintenance",
    "the cloud provider scheduled maintenance of the machine",
    ("Spread the pods of {template} over several nodes, so that one machine's maintenance does not stop it.",),
    is_voluntary=False,
)
# GKE sets one taint before a preemption and before maintenance.
_GKE_TERMINATION = "cloud.google.com/impending-node-termination"
# A preemptible node has this taint all its life, so it counts only once the node is down or deleted.
_GKE_PREEMPTIBLE = "cloud.google.com/gke-preemptible"
# The first row with a sign decides, so what forces a node out comes before what an autoscaler chooses.
_KINDS = (
    _SPOT,
    DepartureKind(
        rf"{_KARPENTER}(?i:Underutilized|Empty|Emptiness|Consolidat)",
        "consolidation",
        "of consolidation: Karpenter removed the node to save cost",
        (
            DO_NOT_DISRUPT,
            "To consolidate less often, raise the NodePool's consolidateAfter, or use WhenEmpty.",
            BUDGET,
        ),
    ),
    DepartureKind(
        r"ScaleDown(?:Empty)?:|ToBeDeletedByClusterAutoscaler",
        "consolidation",
        "of consolidation: the cluster autoscaler scaled the node down",
        (NOT_SAFE_TO_EVICT, BUDGET),
    ),
    DepartureKind(
        rf"{_KARPENTER}Drift",
        "maintenance",
        because="of drift: Karpenter replaced the node, which no longer matched its NodePool or NodeClass",
        advice=("Pin the node image, or give the NodePool a disruption budget with a schedule.", DO_NOT_DISRUPT),
    ),
    DepartureKind(
        rf"{_KARPENTER}Expir",
        "maintenance",
        because="the node reached its NodePool's expireAfter, and Karpenter replaced it",
        advice=("Raise the NodePool's expireAfter above the time that {template} needs.", BUDGET),
    ),
    _MAINTENANCE,
    # Karpenter only reports a rebalance recommendation. The node termination handler may drain for one.
    DepartureKind(
        r"RebalanceRecommendation|aws-node-termination-handler/rebalance",
        "maintenance",
        "the cloud provider warned that the spot machine may soon be interrupted",
        ("If {template} must not be interrupted, run it on on-demand nodes.",),
    ),
    # These show that the node's end was expected, and not why.
    DepartureKind("TerminatingOnInterruption", "maintenance"),
    DepartureKind(r"Disruption(?:Terminating|Launching)|karpenter\.sh/disrupt", "consolidation"),
    DepartureKind("SpotRebalance", "maintenance"),
    DepartureKind(re.escape(_GKE_PREEMPTIBLE), "spot_interruption"),
)
_SPOT_LABELS = (
    "karpenter.sh/capacity-type",
    "eks.amazonaws.com/capacityType",
    "cloud.google.com/gke-spot",
    _GKE_PREEMPTIBLE,
    "kubernetes.azure.com/scalesetpriority",
)


@dataclass(frozen=True)
class Departure:
    kind: DepartureKind
    evidence: str


def departure_of(record: FailureRecord, at: datetime) -> Departure | None:
    """`at` is the time of the pod's removal."""
    signs = list(_signs(record, at))
    found = (Departure(kind, evidence) for kind in _KINDS for sign, evidence in signs if re.match(kind.pattern, sign))
    return next(found, None)


def is_sign(reason: str) -> bool:
    return any(re.match(kind.pattern, f"{reason}:") for kind in _KINDS)


def is_spot(labels: dict[str, str]) -> bool | None:
    value = next((labels[key] for key in _SPOT_LABELS if labels.get(key)), None)
    return None if value is None else value.lower() in ("spot", "true")


def _signs(record: FailureRecord, at: datetime) -> Iterator[tuple[str, str]]:
    """Each sign, and a sentence that says where it was seen."""
    since = min(at, record.links.co_evicted.since) if record.links.co_evicted else at
    claims = [claim for claim in record.links.node_claims.values() if claim.node and claim.node == record.node]
    of_claims = [event for claim in claims for event in claim.events]
    for owner, events in (("pod", record.events), ("node", record.node_history.events), ("NodeClaim", of_claims)):
        for event in events:
            if event.reason == "ScaleDown" and evictors.scale_down_failed(record, event.last):
                continue
            if event.happened_between(since - BEFORE, at + AFTER):
                # A node's message may name another namespace's pods, so only the reason is quoted.
                yield f"{event.reason}: {event.text}", f"The {owner} has the event {event.reason}."
    for claim in claims:
        if claim.disruption and claim.deleted_at and claim.deleted_at <= at + AFTER:
            reason = humanize.one_line(claim.disruption, 60)
            yield f"DisruptionReason: {reason}", f"The node's NodeClaim gives the reason {reason}."
    if (node := record.node_history.node_at(at)) is None:
        return
    gone_at = record.node_history.gone_at
    has_left = node.is_down or (gone_at is not None and gone_at <= at + AFTER)
    for taint in node.spec.taints:
        sign = taint.key
        if sign == _GKE_TERMINATION:
            sign = "SpotInterrupt" if is_spot(node.metadata.labels) else "TerminateScheduled"
        if has_left or sign != _GKE_PREEMPTIBLE:
            yield sign, f"The node had the taint {taint.key}."

"""Requests from the audit log, and the cordons that a pod waits behind.

An audit log names a pod without its UID, and may be read before or after the pod fails. So the requests about one
name have a record of their own. It has no incident, and is stored for the pods that have had or will have the name.
"""

from datetime import datetime

import msgspec

from collector.kube.audit import REFUSED, AuditRequest

KIND = "AuditLog"  # Of the subject of such a record.
_MAX_REQUESTS, _MAX_REFUSALS = 500, 120


class RemainingPod(msgspec.Struct, frozen=True):
    """A pod that a drain of its node has yet to evict."""

    namespace: str
    name: str
    budget: str = ""
    is_protected: bool = False  # The budget allows no eviction.
    shares_budget: bool = False  # The budget also counts the pod that waits.


class Cordon(msgspec.Struct, omit_defaults=True):
    node: str
    since: datetime | None = None
    pods: list[RemainingPod] = []
    request: AuditRequest | None = None  # The one that cordoned the node.
    refusal: AuditRequest | None = None  # Of the eviction of one of `pods`.


def record_key(namespace: str, name: str) -> str:
    return f"{namespace}/{name}/{KIND}"


def merge_requests(ours: list[AuditRequest], theirs: list[AuditRequest]) -> list[AuditRequest]:
    """A blocked drain tries again every few seconds, so only the first refusal of each minute is kept."""
    requests = sorted({*ours, *theirs})
    refusals = {found.received_at.timestamp() // 60: found for found in reversed(requests) if found.action == REFUSED}
    others = [request for request in requests if request.action != REFUSED]
    return sorted((*others[-_MAX_REQUESTS:], *list(refusals.values())[:_MAX_REFUSALS]))

"""Names who evicted a pod, from the audit log or from the tool's own event. If the evidence is unclear, nobody."""

import re
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from collector.incidents.evidence.notices import Notice
from collector.incidents.evidence.record import FailureRecord
from collector.incidents.model.evictor import Evictor, the_user
from collector.kube.audit import EVICT, REFUSED, SERVICE_ACCOUNT, AuditRequest
from collector.util import humanize


class _Tool(NamedTuple):
    event: str  # Matches the start of the `Reason: message` of its event on the pod.
    reporter: str  # Pasted text may lack the reporter.
    name: str  # Matches the name of its service account, or its user agent.


_TOOLS = {
    "descheduler": _Tool(
        r"Descheduled:|\w{0,128}: pod evict(?:ed|ion) (?:from \S{1,253} node )?by sigs\.k8s\.io/descheduler",
        "",
        "descheduler",
    ),
    "vpa": _Tool("EvictedByVPA:", "", "vpa-updater|vertical-pod-autoscaler-updater"),
    "karpenter": _Tool(
        "Evicted: Evicted pod|Disrupted: Deleting the pod to accommodate", "karpenter|eks-auto-mode|^$", "karpenter"
    ),
    "cluster_autoscaler": _Tool("ScaleDown: deleting pod for node scale down", "", "cluster-autoscaler"),
}
# The users with which EKS, AKS and GKE drain a node that they upgrade or replace.
_CLOUD_PROVIDERS = re.compile(
    r"eks:node-manager|aksService|service-\d{1,20}@container-engine-robot\.iam\.gserviceaccount\.com"
)
_SECOND = timedelta(seconds=1)
# A tool dates its event by its own node's clock.
_EVENT_SLACK = timedelta(seconds=30)
# The cluster autoscaler writes its event first, and then tries for this long by default.
_SCALE_DOWN_RETRIES = timedelta(minutes=2)


@dataclass(frozen=True)
class Attribution:
    evictor: Evictor | None = None
    reasoning: list[str] = field(default_factory=list)


def attribute(record: FailureRecord, notices: list[Notice]) -> Attribution:
    """`notices` are those of a removal through the Eviction API."""
    at, pod = evicted_at(record), record.pod
    tools = _tools_by_event(record, notices, at)
    tool = next(iter(tools)) if len(tools) == 1 else None
    requests = _requests(record, at, tools)
    delay = _delay_by_budget(record, at)
    if requests and at and pod and pod.deleting_since and pod.deleting_since + _SECOND < at:
        return Attribution(None, ["The pod was already being deleted when the audit log shows its eviction."])
    if len({request.caller for request in requests}) > 1:
        unclear = "The audit log shows evictions of this name by several users in the same second, so it names nobody."
        return Attribution(None, [unclear])
    if requests:
        request = requests[0]
        kind = _kind_of(request)
        if kind == "service_account" and tool and tool != "cluster_autoscaler":
            kind = tool
        evictor = Evictor(
            kind=kind,
            source="audit_log",
            user=request.user,
            impersonated_user=request.impersonated_user or None,
            client=request.client if request.client in ("kubectl", "oc") else None,
            reason=_plugin(tools.get(kind)),
        )
        when = humanize.timestamp(request.received_at)
        return Attribution(
            evictor, [*delay, f"The audit log shows the eviction by {the_user(*request.caller)} at {when}."]
        )
    if tool == "cluster_autoscaler" and (is_only_announced(record, notices) or _was_only_refused(record)):
        return Attribution(None, delay)
    return Attribution(Evictor(kind=tool, source="event", reason=_plugin(tools[tool])) if tool else None, delay)


def evicted_at(record: FailureRecord) -> datetime | None:
    """By the API server's clock, in whole seconds. Text gives no exact time."""
    if record.caveats and not record.about.uid:
        return None
    conditions = (notice.at for notice in record.notices if notice.reason == "EvictionByEvictionAPI")
    return min(conditions, default=record.pod.deleting_since if record.pod else None)


def is_scale_down(notice: Notice) -> bool:
    return notice.reason == "ScaleDown"


def is_only_announced(record: FailureRecord, notices: list[Notice]) -> bool:
    """Whether the cluster autoscaler has said that it will evict the pod, and the pod is still there."""
    pod = record.pod
    return bool(pod and not (pod.deleting_since or pod.ended_at or record.gone_at)) and all(map(is_scale_down, notices))


def scale_down_failed(record: FailureRecord, announced_at: datetime) -> bool:
    """Whether the cluster autoscaler gave up on the pod. Whatever removed the pod after that was something else."""
    at = evicted_at(record)
    return any(
        event.reason == "ScaleDownFailed" and event.last >= announced_at and (at is None or event.last <= at)
        for event in record.events
    )


def _tools_by_event(record: FailureRecord, notices: list[Notice], at: datetime | None) -> dict[str, Notice]:
    found = {
        kind: notice
        for notice in notices
        for kind, tool in _TOOLS.items()
        if re.match(tool.event, f"{notice.reason}: {notice.message.strip()}")
        and re.search(tool.reporter, notice.reporter)
        and (at is None or record.caveats or _is_at(notice, at))
    }
    # The other tools write their event only after the eviction has succeeded.
    return {kind: notice for kind, notice in found.items() if not is_scale_down(notice)} or found


def _is_at(notice: Notice, at: datetime) -> bool:
    after = _EVENT_SLACK + _SCALE_DOWN_RETRIES * is_scale_down(notice)
    return any(time - _EVENT_SLACK <= at <= time + after for time in (notice.at, notice.last_seen))


def _requests(record: FailureRecord, at: datetime | None, tools: dict[str, Notice]) -> list[AuditRequest]:
    """The requests that may have evicted this pod.

    The API server dates the pod's condition while it serves the request. So the time rules out another pod of the same
    name, a later eviction of the terminating pod, and a dry run that a log without bodies shows as a success.
    """
    requests = [request for request in record.requests if request.action == EVICT]
    if at is None:
        return [
            request
            for request in requests
            if (notice := tools.get(_kind_of(request))) and _is_at(notice, request.received_at)
        ]
    # Some logs have one time for a request, and not its start and end.
    for slack in (timedelta(0), _SECOND):
        if found := [r for r in requests if r.received_at - _SECOND - slack < at <= r.completed_at + slack]:
            return found
    return []


def _kind_of(request: AuditRequest) -> str:
    user = request.user
    name = user.rpartition(":")[2] if user.startswith("system:") else ""
    for kind, tool in _TOOLS.items():
        if re.search(rf"(?:^|-)(?:{tool.name})(?:-sa)?$", name) or re.fullmatch(tool.name, request.client):
            return kind
    if _CLOUD_PROVIDERS.fullmatch(user):
        return "cloud_provider"
    return "service_account" if user.startswith(SERVICE_ACCOUNT) or user.endswith(".gserviceaccount.com") else "user"


def _plugin(notice: Notice | None) -> str | None:
    is_named = notice and "descheduler" in notice.message and notice.reason not in ("", "Descheduled", "NotSet")
    return notice.reason if notice and is_named else None


def _was_only_refused(record: FailureRecord) -> bool:
    """The pod went without the condition that an eviction leaves, and the log shows that its eviction was refused."""
    is_deleted = record.pod and not any(notice.reason == "EvictionByEvictionAPI" for notice in record.notices)
    return bool(is_deleted) and {request.action for request in record.requests} == {REFUSED}


def _delay_by_budget(record: FailureRecord, at: datetime | None) -> list[str]:
    refusals = [r for r in record.requests if r.action == REFUSED and (at is None or r.received_at < at + _SECOND)]
    if not refusals or record.pod is None:
        return []
    last = refusals[-1]
    when = humanize.timestamp(last.received_at)
    return [f"At {when}, {the_budget(last.namespace, last.budget)} refused an eviction by {the_user(*last.caller)}."]


def the_budget(namespace: str, name: str) -> str:
    return f"the disruption budget {namespace}/{name}" if name else "a disruption budget"

"""Says in a sentence or two who or what caused an incident. Where the evidence does not show it, it says so."""

from collector.incidents.model.bundle import Bundle, Eviction, Oom, Scheduling
from collector.incidents.model.causes import Category, Cause, Certainty
from collector.incidents.model.culprit import Culprit
from collector.incidents.rules import node_shortage
from collector.incidents.rules.autopsy_advice import is_filled_by_daemon
from collector.incidents.rules.creation_refused import refuser_of
from collector.placement import units
from collector.placement.model import Blocker
from collector.placement.sheet import distance, label
from collector.privacy.fields import HIDDEN
from collector.reports import figures
from collector.reports.table import and_more
from collector.signals.node_usage import UsageMetric
from collector.util import humanize

_NAMED = 3
_BY_CAUSE = {
    Cause.SCHEDULER_ERROR: "An error in the scheduler, or in one of its plugins.",
    Cause.STORAGE_LIMIT: "This pod: it wrote more than its own storage limit.",
    Cause.API_EVICTION: "A request to the Eviction API.",
    Cause.TAINT_EVICTION: "A NoExecute taint on {node}.",
    Cause.NODE_SHUTDOWN: "The shutdown of {node}.",
    Cause.NODE_LOST: "The loss of {node}.",
    Cause.KUBELET_ADMISSION: "The kubelet of {node}, which refused the pod.",
    Cause.KUBELET_PREEMPTION: "A critical pod that needed room on {node}.",
    Cause.PROBE_KILL: "The kubelet, after the container failed its liveness or startup probe.",
    Cause.RUNTIME_OOM: "The container's own program, which ran out of memory.",
    Cause.UNDETERMINED: "Not known: either the container's own limit, or a shortage on {node}.",
}


def sentence(bundle: Bundle) -> str | None:
    """None for an incident that was withdrawn, because nothing failed."""
    if bundle.withdrawn:
        return None
    node = f"node {bundle.node}" if bundle.node else "the pod's node"
    answer = _answer(bundle, node) or "Not known."
    is_guess = bundle.certainty is Certainty.UNCERTAIN and not answer.startswith("Not ")
    return answer + " This is uncertain." * is_guess


def _answer(bundle: Bundle, node: str) -> str | None:
    cause, oom, eviction, scheduling = bundle.cause, bundle.oom, bundle.eviction, bundle.scheduling
    if cause is Cause.PRESSURE_ADMISSION:
        return f"The {humanize.and_list(eviction.conditions if eviction else []) or 'pressure'} on {node}."
    is_shortage = cause is Cause.NODE_MEMORY or bundle.category is Category.NODE_PRESSURE_EVICTION
    if is_shortage and (shortage := eviction or oom):
        return _of_shortage(bundle, shortage, node)
    if cause is Cause.MEMORY_LIMIT and oom:
        return _of_limit(oom)
    if cause is Cause.PREEMPTED and scheduling:
        return _of_preemption(scheduling)
    if cause in (Cause.UNSCHEDULABLE, Cause.QUEUED) and scheduling:
        return _of_queue(scheduling) or _of_rejection(scheduling)
    if cause is Cause.CREATION_REFUSED:
        refusals = [event for event in bundle.evidence.events if event.get("reason") == "FailedCreate"]
        latest = max(refusals, key=lambda event: str(event.get("lastTimestamp") or ""), default={})
        return f"{_capitalized(refuser_of(str(latest.get('message') or bundle.summary)))}."
    if fault := bundle.device_fault:
        return f"A device of {node}" + (f": {humanize.and_list(fault.devices)}." if fault.devices else ".")
    if evictor := bundle.evictor:
        is_drain = bundle.episode is not None and bundle.episode.kind == "drain"
        return f"{_capitalized(str(evictor))}{f', in the drain of {node}' * is_drain}."
    if (episode := bundle.episode) and (episode.kind == "drain" or episode.trigger):
        trigger = f" ({episode.trigger.replace('_', ' ')})" if episode.trigger else ""
        return f"The {episode.kind} of {node}{trigger}."
    return _BY_CAUSE.get(cause, "").format(node=node)


def _of_shortage(bundle: Bundle, shortage: Eviction | Oom, node: str) -> str:
    measure = figures.measure_of(bundle)
    if culprit := shortage.culprit:
        return _of_culprit(bundle, culprit, measure)
    autopsy = bundle.oom.autopsy if bundle.oom else None
    if shortage.outside_pods or (autopsy and is_filled_by_daemon(autopsy)):
        return f"Something on {node} outside the pods, probably {node_shortage.OUTSIDE[measure]}."
    if (top := shortage.top_consumer) and top.namespace != HIDDEN:
        used = node_shortage.amount(top.usage, measure)
        return f"Not certain. Of the sampled pods, pod {top.namespace}/{top.name} used the most: {used}."
    return f"Not known. No sample shows what caused the shortage on {node}."


def _of_culprit(bundle: Bundle, culprit: Culprit, measure: UsageMetric) -> str:
    if culprit.namespace == HIDDEN:
        return "A pod in another namespace."
    who = "This pod" if figures.is_own_culprit(bundle) else f"Pod {culprit.namespace}/{culprit.name}"
    if who != "This pod" and culprit.workload and culprit.workload.kind != "Pod":
        who += f" of {culprit.workload} in {culprit.namespace}"
    used = node_shortage.amount(culprit.usage, measure)
    if culprit.request is None:
        return f"{who}, which used {used}."
    request = f"a request of {humanize.size(culprit.request)}" if culprit.request else "no request"
    return f"{who}, which used {used} with {request}."


def _of_limit(oom: Oom) -> str:
    own = (
        "This pod's containers together reached the pod's limit."
        if oom.limit_hit == "pod"
        else "This container reached its own limit."
    )
    if rollout := oom.rollout:
        return f"Probably the rollout at {humanize.timestamp(rollout.at)}, with which the kills began. {own}"
    return own


def _of_preemption(scheduling: Scheduling) -> str:
    if job := scheduling.queue and scheduling.queue.preemptor:
        return f"{_capitalized(_job(job.namespace, job))}, which needed the quota."
    if (pod := scheduling.preemptor) is None:
        return "A pod or job that needed the room. The scheduler does not name it."
    priority = "" if scheduling.preemptor_priority is None else f" with priority {scheduling.preemptor_priority:,}"
    return f"{_capitalized(_pod(pod.namespace, pod))}{priority}, which needed the room."


def _of_queue(scheduling: Scheduling) -> str | None:
    if (queue := scheduling.queue) is None or queue.reason == "nodes":
        return None
    where = f"queue {name}" if (name := queue.cluster_queue or queue.name) else "the job's queue"
    if shortage := next((short for short in queue.shortages if short.holders and not short.never_fits), None):
        jobs = [_job(holder.namespace, holder) for holder in shortage.holders]
        return f"The {shortage.resource} quota of {where} is held by {_some(jobs, shortage.holders_omitted)}."
    if queue.shortages:
        return f"The {humanize.and_list(sorted({short.resource for short in queue.shortages}))} quota of {where}."
    reason = f', for the reason "{queue.reason.replace("_", " ")}"' if queue.reason not in (None, "unknown") else ""
    return f"{_capitalized(where)} holds the job{reason}."


def _of_rejection(scheduling: Scheduling) -> str | None:
    if (fix := next(iter(scheduling.fixes), None)) and fix.kinds == ("uncordon",):
        return f"The cordon of node {fix.changes[0].node}."
    closest = min(scheduling.nodes, key=distance, default=None)
    if closest is None or not closest.blockers:
        reason = max(scheduling.reasons, key=lambda reason: reason.nodes or 0, default=None)
        said = humanize.one_line(reason.reason if reason else scheduling.message)
        return f'The scheduler says "{said}".' if said else None
    if scheduling.sheet and scheduling.sheet.agreement.result == "differs" and scheduling.reasons:
        # The sheet may then be out of date, so its closest node is no evidence.
        quoted = [f'"{humanize.one_line(reason.reason)}"' for reason in scheduling.reasons]
        return f"The scheduler says {_some(quoted, 0)}."
    first, *others = closest.blockers
    more = list(dict.fromkeys(label(other) for other in others if label(other) != label(first)))
    also = f" That node is also blocked by {humanize.and_list(more)}." if more else ""
    return _of_blocker(first, f"Node {closest.name} is the closest fit") + also


def _of_blocker(blocker: Blocker, node: str) -> str:
    if blocker.resource is None or blocker.requested is None or blocker.filter == "DynamicResources":
        return f"{node}, and fails the filter {blocker.filter}: {humanize.one_line(blocker.detail)}."
    needed, free = (units.show(blocker.resource, amount or 0) for amount in (blocker.requested, blocker.available))
    pods = [_pod(pod.namespace, f"{pod.namespace}/{pod.name}") for pod in blocker.holders[:_NAMED]]
    holders = f" The largest requests there are of {humanize.and_list(list(dict.fromkeys(pods)))}." if pods else ""
    lack = "No room for another pod" if blocker.resource == "pods" else f"Too little {blocker.resource}"
    return f"{lack}. {node}: the pod needs {needed}, and {free} is free.{holders}"


def _pod(namespace: str | None, name: object) -> str:
    return "a pod in another namespace" if namespace == HIDDEN else f"pod {name}"


def _job(namespace: str, name: object) -> str:
    return "a job in another namespace" if namespace == HIDDEN else str(name)


def _some(names: list[str], omitted: int) -> str:
    shown = list(dict.fromkeys(names[:_NAMED]))
    more = and_more(len(names[_NAMED:]) + omitted)
    return f"{', '.join(shown)} {more}" if more else humanize.and_list(shown)


def _capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]

"""The kubelet evicted or refused the pod because its node was short of memory, disk, inodes or process ids."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from collector.incidents.evidence.record import FailureRecord
from collector.incidents.model.bundle import Eviction
from collector.incidents.model.causes import Cause
from collector.incidents.model.finding import Explanation
from collector.incidents.parsers import kubelet
from collector.incidents.rules import culprit, node_shortage, recreating
from collector.incidents.rules.phrases import the_node, the_template
from collector.incidents.rules.removals import FAILURE_KEY, Removal
from collector.kube import requests
from collector.signals import names
from collector.signals.crossing import find_crossing
from collector.signals.culprits import Culprits, consumer, find_culprits
from collector.signals.node_usage import NodeUsageSnapshot, UsageMetric
from collector.signals.ranking import RankedPod, rank
from collector.state.node_history import PRESSURES
from collector.util import humanize


@dataclass(frozen=True)
class Shortage:
    of: str
    starved_resource: str
    condition: str
    measure: UsageMetric
    signals: tuple[str, ...]
    ruled_out: str
    advice: tuple[str, ...]  # Used when there are no samples.


SHORTAGES = {
    Cause.MEMORY_PRESSURE: Shortage(
        "memory",
        "memory",
        "MemoryPressure",
        UsageMetric.MEMORY,
        (names.MEMORY, names.ALLOCATABLE_MEMORY),
        "This is not an OOM kill: the kubelet stopped the whole pod. A higher memory limit would not help.",
        (
            "Set the memory request of {template} to its real usage. Pods within their request are evicted last.{anew}",
            "Find the pod that grew on {node}, and give it a memory limit. It may not be the evicted pod.",
        ),
    ),
    Cause.DISK_PRESSURE: Shortage(
        "disk space",
        "ephemeral-storage",
        "DiskPressure",
        UsageMetric.DISK,
        tuple(f"{filesystem}.available" for filesystem in names.FILESYSTEMS),
        "The cause was not the pod's own storage limit, and not memory.",
        (
            "Find what filled the disk of {node}: emptyDir volumes, writable layers, logs or images.",
            "Set an ephemeral-storage request and limit on the pod that wrote the data, and an emptyDir sizeLimit.",
        ),
    ),
    Cause.INODE_PRESSURE: Shortage(
        "inodes",
        "inodes",
        "DiskPressure",
        UsageMetric.INODES,
        tuple(f"{filesystem}.inodesFree" for filesystem in names.FILESYSTEMS),
        "The node was low on inodes, not on disk space. Both show as DiskPressure.",
        (
            "Find what creates many small files on {node} (`df -i`, `du --inodes`), and make it delete them.",
            "Move such files to a separate volume. An ephemeral-storage limit counts bytes, and would not help.",
        ),
    ),
    Cause.PID_PRESSURE: Shortage(
        "process IDs",
        "pids",
        "PIDPressure",
        UsageMetric.PROCESSES,
        (names.PIDS,),
        "The cause was not memory or disk. Threads use process IDs too.",
        (
            "Find what leaks processes or threads on {node}, such as zombie processes.",
            "Set podPidsLimit in the kubelet's configuration, so that one pod cannot use all process IDs.",
        ),
    ),
}


def identify_unexplained(record: FailureRecord, removal: Removal) -> Removal:
    """An unknown eviction message may still be classified by its annotation, or by the node's only pressure."""
    by_kubelet = all(notice.reason in ("Evicted", "TerminationByKubelet") for notice in removal.notices)
    if removal.cause is not Cause.UNEXPLAINED_EVICTION or not by_kubelet:
        return removal
    starved = {event.starved_resource for event in record.events}
    pressures = [condition for condition in PRESSURES if record.node_history.had(condition, removal.at)]
    for cause, shortage in SHORTAGES.items():
        if shortage.starved_resource in starved:
            return replace(
                removal, cause=cause, inference=f"The event's annotation says that the node was low on {shortage.of}."
            )
    for cause, shortage in SHORTAGES.items():
        if pressures == [shortage.condition]:
            return replace(removal, cause=cause, inference=f"{shortage.condition} was the node's only pressure then.")
    return removal


def conditions(removal: Removal) -> list[str]:
    """The node conditions whose end resolves this eviction."""
    if shortage := SHORTAGES.get(removal.cause):
        return [shortage.condition]
    return kubelet.parse_eviction(removal.longest_notice.message).conditions


def explain(record: FailureRecord, removal: Removal) -> Explanation:
    eviction = kubelet.parse_eviction(removal.longest_notice.message)
    eviction.conditions = conditions(removal)
    if removal.cause is Cause.PRESSURE_ADMISSION:
        return _explain_refusal(record, eviction)
    shortage = SHORTAGES[removal.cause]
    summary = f"The kubelet evicted pod {record.qualified_name} because {the_node(record)} was low on {shortage.of}"
    if eviction.threshold is not None and eviction.available is not None:
        unit = names.unit(shortage.measure)
        available, threshold = humanize.amount(eviction.available, unit), humanize.amount(eviction.threshold, unit)
        summary += f": {available} available, with a threshold of {threshold}"
    reasoning = [*_supporting_evidence(record, removal, eviction), *_find_signal(record, removal, eviction)]

    snapshot = record.node_usage.get(FAILURE_KEY)
    if snapshot is None:
        reasoning.append("The node's pods were not sampled before the eviction, so their usage is not known.")
        facts = {"template": the_template(record), "node": the_node(record), "anew": recreating.for_own_pod(record)}
        steps = [step.format(**facts) for step in shortage.advice]
    else:
        culprits = _add_ranking(record, snapshot, removal, eviction)
        victim = next((row for row in eviction.ranking if node_shortage.pod_name(row) == record.qualified_name), None)
        if victim and None not in (victim.usage, victim.priority, eviction.ranking[0].priority):
            eviction.ranking_agrees = victim is eviction.ranking[0]
        reasoning.append(node_shortage.describe_ranking(eviction.ranking, victim, snapshot.measure))
        reasoning += node_shortage.describe_culprits(snapshot, culprits, record.key)
        summary += _top_consumer_clause(record, snapshot, culprits)
        steps = list(_advice(record, snapshot, culprits, victim, eviction))
    return Explanation(f"{summary}.", steps, reasoning, [shortage.ruled_out], eviction=eviction)


def _find_signal(record: FailureRecord, removal: Removal, eviction: Eviction) -> Iterator[str]:
    """Fills in the signal and its threshold, and says how they were found."""
    shortage = SHORTAGES[removal.cause]
    # Old kubelets name the filesystem as the resource.
    resource = eviction.resource or ""
    named = (signal for signal in shortage.signals if "fs." in signal and resource.startswith(signal.partition(".")[0]))
    candidates = tuple(named) or shortage.signals
    crossing = find_crossing(
        candidates,
        record.curves,
        record.node_history.thresholds_at(removal.at),
        at=int(removal.at.timestamp()),
        stated_threshold=eviction.threshold,
        stated_available=eviction.available,
    )
    eviction.signal = crossing.signal
    if threshold := crossing.threshold:
        eviction.threshold, eviction.threshold_kind = threshold.value, threshold.kind
        eviction.threshold_source = threshold.source
    if crossing.crossed_at is not None:
        eviction.crossed_at = datetime.fromtimestamp(crossing.crossed_at, UTC)
    return node_shortage.describe_crossing(crossing, candidates, shortage.measure, removal.at)


def _add_ranking(record: FailureRecord, snapshot: NodeUsageSnapshot, removal: Removal, eviction: Eviction) -> Culprits:
    """Fills in the ranking and the culprits."""
    thresholds = record.node_history.thresholds_at(removal.at)
    eviction.ranking = rank(
        snapshot, eviction.signal, separate_imagefs=thresholds.has_separate_imagefs, victim=record.key
    )
    signals = (eviction.signal,) if eviction.signal else SHORTAGES[removal.cause].signals
    culprits = find_culprits(snapshot, signals, record.curves, thresholds)
    eviction.top_consumer, eviction.outside_pods = consumer(snapshot, culprits.top), culprits.outside
    eviction.fastest_growing = consumer(snapshot, culprits.fastest)
    eviction.culprit = culprit.by_samples(record, snapshot, culprits)
    return culprits


def _top_consumer_clause(record: FailureRecord, snapshot: NodeUsageSnapshot, culprits: Culprits) -> str:
    if culprits.outside:
        return "; no pod explains the shortage"
    if (top := culprits.top) is None or not culprits.top_is_notable:
        return ""
    who = "this pod" if top.key == record.key else f"pod {node_shortage.pod_name(top)}"
    return f"; {who} used the most, {node_shortage.amount(top.usage(snapshot.at) or 0, snapshot.measure)}"


def _advice(
    record: FailureRecord, snapshot: NodeUsageSnapshot, culprits: Culprits, victim: RankedPod | None, eviction: Eviction
) -> Iterator[str]:
    yield from node_shortage.advice(snapshot, culprits, the_node(record))
    is_culprit = culprits.blamed is not None and culprits.blamed.key == record.key
    if victim and victim.usage and (victim.above_request or 0) > 0 and not is_culprit:
        resource = snapshot.measure.requested_as or ""
        if resource != "memory" and record.pod and requests.has_pod_level_resources(record.pod.spec):
            return  # The kubelet would not count a higher request.
        limit = record.pod.spec.total_limit(resource) if record.pod else None
        was = f"from {humanize.size(victim.request)} " if victim.request else ""
        reported = sum(container.usage or 0 for container in eviction.containers)
        # The kubelet's figure is the latest, but leaves out volumes and the containers within their request.
        is_whole = resource == "memory" and record.pod and len(record.pod.spec.containers) == len(eviction.containers)
        needed = humanize.quantity_above(
            reported if is_whole and reported else max(victim.usage, reported), at_most=limit
        )
        yield (
            f"Raise the {resource} request of {the_template(record)} {was}to at least {needed}. "
            f"Pods within their request are evicted last.{recreating.for_own_pod(record)}"
        )


def _supporting_evidence(record: FailureRecord, removal: Removal, eviction: Eviction) -> Iterator[str]:
    for condition in eviction.conditions:
        if record.node_history.had(condition, removal.at):
            yield f"The node reported {condition} at that time."
    for container in eviction.containers:
        if container.usage is not None and container.request is not None:
            request = f"a request of {humanize.size(container.request)}" if container.request else "no request"
            part = " apart from its volumes" if removal.cause is Cause.DISK_PRESSURE else ""
            yield f"Container {container.name} was using {humanize.size(container.usage)}{part}, with {request}."


def _explain_refusal(record: FailureRecord, eviction: Eviction) -> Explanation:
    pressure = humanize.and_list(eviction.conditions) or "pressure"
    return Explanation(
        summary=f"Pod {record.qualified_name} never ran: "
        f"the kubelet rejected it because {the_node(record)} had {pressure}.",
        ruled_out=["The reason is Evicted, but the pod never started, so it did not cause the pressure."],
        next_steps=[
            f"Fix the {pressure} on {the_node(record)}. The node's evictions at that time show the cause.",
            "Check whether the pod sets nodeName or tolerates the pressure taint. "
            "Each lets it reach a node under pressure.",
        ],
        eviction=eviction,
    )

"""The kubelet evicted or refused the pod because its node was short of memory, disk, inodes or process ids."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from collector import wording
from collector.incidents.bundle import Eviction
from collector.incidents.causes import Cause
from collector.incidents.evidence.dossier import Dossier
from collector.incidents.evidence.nodes import PRESSURES
from collector.incidents.finding import Explanation
from collector.incidents.messages import kubelet
from collector.incidents.rules.phrases import the_node, the_template
from collector.incidents.rules.removals import Removal
from collector.signals import names


@dataclass(frozen=True)
class Shortage:
    of: str
    starved_resource: str
    condition: str
    signals: tuple[str, ...]
    ruled_out: str
    advice: tuple[str, ...]


SHORTAGES = {
    Cause.MEMORY_PRESSURE: Shortage(
        "memory",
        "memory",
        "MemoryPressure",
        (names.MEMORY, names.ALLOCATABLE_MEMORY),
        "This is not an OOM kill: the kubelet stopped the whole pod, "
        "and a higher memory limit would not have saved it.",
        (
            "Set the memory request of {template} to what it really uses: pods within their request go last.",
            "Find what grew on {node}, and give it a memory limit. The pod that is evicted need not be that one.",
        ),
    ),
    Cause.DISK_PRESSURE: Shortage(
        "disk space",
        "ephemeral-storage",
        "DiskPressure",
        ("nodefs.available",),
        "The pod broke no storage limit of its own, and memory played no part.",
        (
            "Find what filled the disk of {node}: emptyDir volumes, writable layers, logs or images.",
            "Give the writer an ephemeral-storage request and limit, and its emptyDir a sizeLimit.",
        ),
    ),
    Cause.INODE_PRESSURE: Shortage(
        "inodes",
        "inodes",
        "DiskPressure",
        ("nodefs.inodesFree",),
        "The node ran short of files, not of bytes, though both show as DiskPressure.",
        (
            "Find what creates many small files on {node} (`df -i`, `du --inodes`), and have it clean up.",
            "An ephemeral-storage limit counts bytes and will not help: move such files to a volume of their own.",
        ),
    ),
    Cause.PID_PRESSURE: Shortage(
        "process ids",
        "pids",
        "PIDPressure",
        (names.PIDS,),
        "Threads count as processes here. Neither memory nor disk played a part.",
        (
            "Find what leaks processes or threads on {node}, such as children that nobody reaps.",
            "Set podPidsLimit in the kubelet's configuration, so that one pod cannot use them all.",
        ),
    ),
}


def identify_unexplained(dossier: Dossier, removal: Removal) -> Removal:
    """An eviction in unknown words may still be placed by its annotation, or by the node's only pressure."""
    by_kubelet = all(notice.reason in ("Evicted", "TerminationByKubelet") for notice in removal.notices)
    if removal.cause is not Cause.UNEXPLAINED_EVICTION or not by_kubelet:
        return removal
    starved = {event.starved_resource for event in dossier.events}
    pressures = [each for each in PRESSURES if dossier.node_history.had(each, removal.at)]
    for cause, shortage in SHORTAGES.items():
        if shortage.starved_resource in starved:
            return replace(removal, cause=cause, inference=f"The event is annotated with a shortage of {shortage.of}.")
    for cause, shortage in SHORTAGES.items():
        if pressures == [shortage.condition]:
            return replace(removal, cause=cause, inference=f"The node had {shortage.condition}, and no other, then.")
    return removal


def conditions(removal: Removal) -> list[str]:
    """The node conditions whose end resolves this eviction."""
    if shortage := SHORTAGES.get(removal.cause):
        return [shortage.condition]
    return kubelet.parse_eviction(removal.fullest.message).conditions


def explain(dossier: Dossier, removal: Removal) -> Explanation:
    eviction = kubelet.parse_eviction(removal.fullest.message)
    eviction.conditions = conditions(removal)
    if removal.cause is Cause.PRESSURE_ADMISSION:
        return _explain_refusal(dossier, eviction)
    shortage = SHORTAGES[removal.cause]
    unit = names.unit(shortage.signals[0])
    figures = ""
    if eviction.threshold is not None and eviction.available is not None:
        available, threshold = (wording.amount(each, unit) for each in (eviction.available, eviction.threshold))
        figures = f": {available} available against a threshold of {threshold}"
    return Explanation(
        summary=f"The kubelet evicted pod {dossier.qualified_name} because {the_node(dossier)} "
        f"was low on {shortage.of}{figures}.",
        reasoning=[*_corroboration(dossier, removal, eviction), shortage.ruled_out],
        next_steps=[step.format(template=the_template(dossier), node=the_node(dossier)) for step in shortage.advice],
        eviction=eviction,
        thresholds={} if eviction.threshold is None else dict.fromkeys(shortage.signals, eviction.threshold),
    )


def _corroboration(dossier: Dossier, removal: Removal, eviction: Eviction) -> Iterator[str]:
    for condition in eviction.conditions:
        if dossier.node_history.had(condition, removal.at):
            yield f"The node reported {condition} at that time."
    for container in eviction.containers:
        if container.usage is not None and container.request is not None:
            request = f"a request of {wording.size(container.request)}" if container.request else "no request"
            part = " apart from its volumes" if removal.cause is Cause.DISK_PRESSURE else ""
            yield f"Container {container.name} was using {wording.size(container.usage)}{part}, with {request}."


def _explain_refusal(dossier: Dossier, eviction: Eviction) -> Explanation:
    pressure = wording.listing(eviction.conditions) or "pressure"
    return Explanation(
        summary=f"Pod {dossier.qualified_name} never ran: {the_node(dossier)} refused it under {pressure}.",
        reasoning=[
            "Its status says Evicted, but it was turned away on arrival, so it cannot have caused the pressure."
        ],
        next_steps=[
            f"Relieve the {pressure} on {the_node(dossier)}; its evictions at that time show what caused it.",
            "A pod that sets nodeName or tolerates the pressure taint is sent there regardless: check for both.",
        ],
        eviction=eviction,
    )

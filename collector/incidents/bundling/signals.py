"""The series of one incident, each with its source and its threshold or limit."""

import math
from datetime import UTC, datetime

from collector.incidents.evidence.record import FailureRecord
from collector.incidents.model.bundle import Signal
from collector.incidents.model.causes import Cause
from collector.incidents.model.finding import AFTER, BEFORE, Finding
from collector.kube import quantity
from collector.kube.pod import PodSpec
from collector.signals import names


def signals_of(record: FailureRecord, finding: Finding) -> list[Signal]:
    start, end = (finding.first_seen - BEFORE).timestamp(), (finding.last_seen + AFTER).timestamp()
    signals = []
    for name, points in record.curves.items() if finding.node else ():
        is_of_other_container = (
            finding.container and names.is_of_container(name) and name != names.container_memory(finding.container)
        )
        if is_of_other_container or not (inside := [point for point in points if start <= point[0] <= end]):
            continue
        own = len(set(inside) & set(record.series.get(name, ())))
        signal = Signal(
            name=name,
            unit=names.unit(name),
            source="kubelet" if own == len(inside) else "kubelet+prometheus" if own else "prometheus",
            threshold=None,
            threshold_source=None,
            points=[(datetime.fromtimestamp(second, UTC), value) for second, value in inside],
        )
        _set_threshold(signal, record, finding)
        signals.append(signal)
    return sorted(signals, key=lambda signal: not names.is_of_node(names.without_estimate(signal.name)))


def _set_threshold(signal: Signal, record: FailureRecord, finding: Finding) -> None:
    eviction, oom = finding.explanation.eviction, finding.explanation.oom
    name = names.without_estimate(signal.name)
    if eviction and eviction.signal == name and eviction.threshold is not None:
        signal.threshold, signal.threshold_source = eviction.threshold, eviction.threshold_source
    elif names.is_of_node(name):
        for line in record.node_history.thresholds_at(finding.last_seen).of(name)[:1]:
            signal.threshold, signal.threshold_source = line.value, line.source
    elif oom and oom.limit and finding.container and names.is_of_container(signal.name):
        signal.threshold, signal.threshold_source = oom.limit, "limit"
    elif (
        finding.verdict.cause is Cause.STORAGE_LIMIT and name == names.POD_STORAGE and (limit := _storage_limit(record))
    ):
        signal.threshold, signal.threshold_source = limit, "limit"


def _storage_limit(record: FailureRecord) -> int | None:
    """None if the pod has several limits, because the series is of the whole pod."""
    spec = record.pod.spec if record.pod else PodSpec()
    on_disk = (volume.empty_dir for volume in spec.volumes if volume.empty_dir and volume.empty_dir.medium != "Memory")
    limits = [math.ceil(quantity.exact(volume.size_limit)) for volume in on_disk]
    limits += (container.limit("ephemeral-storage") or 0 for container in spec.containers)
    return sum(limits) if sum(map(bool, limits)) == 1 else None

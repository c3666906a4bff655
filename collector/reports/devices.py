"""The rows that a scale-up and a device fault add to an incident's numbers."""

from collections.abc import Iterator

from collector.incidents.model.bundle import Bundle
from collector.incidents.rules.device_fault import MAX_PODS


def numbers(bundle: Bundle) -> Iterator[tuple[str, object]]:
    if bundle.scheduling and (autoscaler := bundle.scheduling.autoscaler) and autoscaler.state:
        step = f", at the step {_words(autoscaler.step)}" if autoscaler.step else ""
        yield "Scale-up", _words(autoscaler.state) + step
        yield "NodeClaim", autoscaler.node_claim
    if fault := bundle.device_fault:
        yield "Origin", fault.origin
        yield "Reported by", ", ".join(map(_words, fault.sources))
        yield "Devices", ", ".join(fault.devices) or None
        for count in fault.counts:
            yield count.resource, f"{count.allocatable:,} of {count.capacity:,} allocatable"
        for error in fault.xids:
            yield f"Xid {error.code}", f"{error.meaning} ({error.origin})"
        for pod in fault.pods:
            code = f" with exit code {pod.exit_code}" if pod.exit_code else ""
            yield f"Pod {pod.namespace}/{pod.name}", f"{_words(pod.outcome)}{code} at {pod.at:%H:%M:%S}"
        if len(fault.pods) >= MAX_PODS:
            yield "Other pods", f"only the first {MAX_PODS} are kept"


def _words(value: str) -> str:
    return value.replace("_", " ")

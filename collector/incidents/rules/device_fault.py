"""Explains one fault of a node's devices, and finds the pods that failed with it."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from collector.incidents.evidence.devices import is_accelerator
from collector.incidents.model.causes import Cause, Certainty
from collector.incidents.model.device_fault import (
    AffectedPod,
    DeviceFault,
    FaultOrigin,
    FaultSource,
    PodOutcome,
    XidError,
)
from collector.incidents.model.finding import Explanation, Verdict
from collector.incidents.rules import device_advice, xids
from collector.incidents.rules.device_periods import REPORTING_DELAY, Fault
from collector.state.device_pods import PodFailure
from collector.util import humanize

# A program may hang on a dead GPU for some minutes before it exits.
CRASH_DELAY = timedelta(minutes=5)
MAX_PODS, _MAX_SIGNS, _NAMED = 50, 20, 3
_OUTCOMES = {
    PodOutcome.HOLDS_DEVICE: "The kubelet says that an unhealthy device was allocated to {pods}.",
    PodOutcome.REJECTED: "During the fault the kubelet could not allocate devices to {pods}.",
    PodOutcome.CRASHED: "These pods used the node's devices and crashed at that time: {pods}. "
    "Nothing shows which device each had.",
}
_ORIGINS = {
    FaultOrigin.HARDWARE: "Such an Xid comes from the hardware or its firmware, and not from a program.",
    FaultOrigin.APPLICATION: "Such an Xid usually comes from a bug in the program. It does not show a faulty card.",
    FaultOrigin.UNKNOWN: "The evidence does not show whether the hardware, the driver or a program is at fault.",
}
_MAY_BE_PLUGIN = (
    "No device is allocatable. The kubelet reports the same if every device is unhealthy, or if the plugin is down."
)


def explain(node: str | None, fault: Fault, failures: list[PodFailure]) -> tuple[Verdict, Explanation]:
    details = _details(fault, [failure for failure in failures if not failure.is_out_of_memory])
    is_doubtful = all(sign.counts_from for sign in fault.signs)
    may_be_plugin = is_doubtful and not any(count.allocatable for count in details.counts)
    reasoning = list(dict.fromkeys(f"{sign.text}." for sign in fault.all_signs))[:_MAX_SIGNS]
    reasoning.append(_MAY_BE_PLUGIN if may_be_plugin else _ORIGINS[fault.origin])
    if not fault.signs[0].is_dated:
        reasoning.append(
            "Inquest did not see the fall, so the fault may have begun at another time than the one shown."
        )
    for outcome, sentence in _OUTCOMES.items():
        if pods := [f"{pod.namespace}/{pod.name}" for pod in details.pods if pod.outcome is outcome]:
            more = [f"{len(pods) - _NAMED:,} more"] * (len(pods) > _NAMED)
            reasoning.append(sentence.format(pods=humanize.and_list(pods[:_NAMED] + more)))
    is_bare_xid = fault.origin is FaultOrigin.UNKNOWN and all(sign.is_only_an_xid for sign in fault.signs)
    if is_doubtful or is_bare_xid:
        certainty = Certainty.UNCERTAIN
    elif fault.origin is FaultOrigin.APPLICATION or details.sources == [FaultSource.ALLOCATABLE]:
        certainty = Certainty.INFERRED
    else:
        certainty = Certainty.REPORTED
    steps = list(device_advice.for_fault(node, details, may_be_plugin=may_be_plugin))
    summary = _summary(
        f"node {node}" if node else "the node", details, fault.signs[0].text, may_be_plugin=may_be_plugin
    )
    return Verdict(Cause.DEVICE_FAULT, certainty, reasoning), Explanation(summary, steps, device_fault=details)


def _summary(node: str, fault: DeviceFault, first_sign: str, *, may_be_plugin: bool) -> str:
    facts = [f"{count.allocatable:,} of {count.capacity:,} {count.resource} allocatable" for count in fault.counts]
    main = [error for error in fault.xids if error.origin is fault.origin] or fault.xids
    facts = facts[:_NAMED] + [f"Xid {error.code} ({error.meaning})" for error in main[:_NAMED]]
    if fault.origin is FaultOrigin.APPLICATION:
        what = f"A program on {node} probably caused a GPU error"
    elif fault.origin is FaultOrigin.HARDWARE:
        what = f"A GPU of {node} had a hardware error"
    elif may_be_plugin:
        what = f"The devices of {node} are unhealthy, or their plugin is down"
    elif fault.xids and not fault.counts:
        what = f"A GPU of {node} reported an error"
    else:
        what = f"A device of {node} is unhealthy"
    failed = len({(pod.namespace, pod.name) for pod in fault.pods if pod.outcome is not PodOutcome.HOLDS_DEVICE})
    pods = f" {humanize.plural(failed, 'pod')} with devices failed there at that time." if failed else ""
    return f"{what}: {'; '.join(facts)}.{pods}" if facts else f"{what}. {first_sign}.{pods}"


def _details(fault: Fault, failures: list[PodFailure]) -> DeviceFault:
    signs, first_seen = fault.all_signs, dict[int, datetime]()
    for sign in signs:
        for code in sign.codes:
            first_seen.setdefault(code, sign.first)
    counts = sorted((sign.count for sign in signs if sign.count), key=lambda count: -count.allocatable)
    pods = {(pod.namespace, pod.name, pod.outcome): pod for pod in sorted(affected_pods(fault, failures), reverse=True)}
    return DeviceFault(
        origin=fault.origin,
        sources=sorted({sign.source for sign in signs}),
        devices=sorted({sign.device for sign in signs if sign.device}),
        counts=[count for _, count in sorted({count.resource: count for count in counts}.items())],
        xids=[
            XidError(code=code, origin=xids.meaning(code).origin, meaning=xids.meaning(code).text, first_seen=at)
            for code, at in first_seen.items()
        ],
        pods=sorted(pods.values())[:MAX_PODS],
    )


def affected_pods(fault: Fault, failures: list[PodFailure]) -> Iterator[AffectedPod]:
    for sign in (sign for sign in fault.all_signs if sign.pod):
        namespace, _, name = sign.pod.partition("/")
        yield AffectedPod(at=sign.first, namespace=namespace, name=name, outcome=PodOutcome.HOLDS_DEVICE)
    dated = [sign for sign in fault.signs if sign.is_dated]
    for failure in (failure for failure in failures if may_use(fault, failure.resources)):
        if failure.exit_code:
            is_affected = any(s.first - REPORTING_DELAY <= failure.at <= s.last + CRASH_DELAY for s in dated)
        else:
            is_affected = fault.origin is not FaultOrigin.APPLICATION and fault.covers(failure.at)
        if is_affected:
            outcome = PodOutcome.CRASHED if failure.exit_code else PodOutcome.REJECTED
            namespace, name, code = failure.namespace, failure.name, failure.exit_code
            yield AffectedPod(at=failure.at, namespace=namespace, name=name, outcome=outcome, exit_code=code)


def may_use(fault: Fault, resources: tuple[str, ...]) -> bool:
    """Whether a pod with these extended resources may use the faulty devices. With none, the pod has claims."""
    short = {sign.count.resource for sign in fault.signs if sign.count}
    if short:
        return not short.isdisjoint(resources)
    return not resources or any(map(is_accelerator, resources))

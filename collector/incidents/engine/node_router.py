"""Routes what concerns a whole node: its devices' faults to the node's own record, and its autoscaler's reports."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from collector.incidents.detectors import device_fault
from collector.incidents.engine.cache import RecordCache
from collector.incidents.engine.queue import WorkQueue
from collector.incidents.evidence import devices
from collector.incidents.evidence.devices import DeviceHistory, Mark, XidRun
from collector.incidents.evidence.record import FailureRecord
from collector.incidents.model.device_fault import FaultSource
from collector.incidents.parsers import autoscaler
from collector.incidents.parsers import devices as device_messages
from collector.incidents.rules import scale_up
from collector.kernel.reports import GpuError
from collector.kube.devices import ResourceSlice
from collector.kube.karpenter import NodeClaim
from collector.kube.meta import ObjectReference
from collector.kube.node import Node
from collector.kube.pod import Pod
from collector.kube.records import PodRecord
from collector.observations import Change, Listed, XidSeen
from collector.redaction.redactor import Redactor
from collector.state import device_pods
from collector.state.cluster_state import ClusterState
from collector.state.events import ObservedEvent
from collector.util import humanize
from collector.util.value_history import Timestamped

# Whoever may write events in any namespace can name a node in one, so only these may report a fault or a launch.
_CLUSTER_EVENT_NAMESPACES = ("", "default", "kube-system")
_CARRIERS = {"pods": "pod/", "resourceslices": "slice/"}
_AUTOSCALER_NAMESPACES = ("kube-system", "openshift-machine-api")


def _failed_group(event: ObservedEvent) -> str | None:
    return autoscaler.failed_group(event.text) if event.reason in scale_up.GROUP_FAILURES else None


@dataclass
class NodeRouter:
    state: ClusterState
    cache: RecordCache
    queue: WorkQueue
    redactor: Redactor

    def event(self, event: ObservedEvent, namespace: str) -> None:
        about, is_trusted = event.subject, namespace in _CLUSTER_EVENT_NAMESPACES
        if about.kind == "Node" and is_trusted:
            reporter = humanize.one_line(event.reporter, 63)
            if isinstance(report := event.report, GpuError):
                found = [(report.xid.code, report.xid.device)]
            else:  # The text of the agent's other reports has process names, which anyone can choose.
                found = [] if report else list(device_messages.xids(event.reason, event.text))
            runs = [XidRun(at, at, *xid, FaultSource.EVENT, reporter) for xid in found for at in event.times]
            if runs:
                self._add(about.name, DeviceHistory(xids=runs), opens=True)
        elif about.kind.lower() == "nodeclaim" and is_trusted:
            self._autoscaler_event(f"nodeclaim/{about.name}", event)
        elif namespace in _AUTOSCALER_NAMESPACES and (group := _failed_group(event)):
            self._autoscaler_event(f"group/{group}", event)

    def xid(self, seen: XidSeen) -> None:
        at, device = seen.happened_at, self.redactor.text(humanize.one_line(seen.device, 63))
        run = XidRun(at, at, seen.code, device, FaultSource.PROMETHEUS, "DCGM")
        self._add(seen.node, DeviceHistory(xids=[run]), opens=True)

    def node_claim(self, claim: NodeClaim) -> None:
        self._claim_of_node(claim.status.node_name, claim.metadata.name)

    def node(self, node: Node, change: Change) -> None:
        """Call this after the node's history has the change."""
        name, owner = node.metadata.name, node.metadata.controller
        if owner and owner.kind == "NodeClaim":
            self._claim_of_node(name, owner.name)
        if self._is_open(name) or self._is_short(node) or devices.condition_marks(node):
            self._add(name, self._known(name, dumped=change.dumped), opens=True)

    def pod(self, pod: Pod, known: PodRecord, at: datetime) -> None:
        """For a pod that holds devices. After an outage, `pod` can be older than `known`."""
        node, key = known.node, f"pod/{known.key}"
        if known.restarts or pod.status.reason:
            self._failures(node, list(device_pods.failures_of(pod, known)))
        marks, ended_at = self._unhealthy(pod, known), known.ended_at or known.gone_at
        was_healthy = not self._has_marks(node, key)
        self._marks(node, key, marks, min(at, ended_at or at))
        if ended_at:  # The kubelet does not update the status of a pod that has ended.
            self._marks(node, key, (), ended_at + timedelta(seconds=1))
        elif was_healthy and at < known.at:
            self._marks(node, key, (), known.at)

    def out_of_memory(self, update: FailureRecord) -> None:
        """These crashes have a cause of their own, so no card is blamed for them."""
        if (pod := self.state.pods.get(update.key)) and pod.node and device_pods.holds_devices(pod):
            runs = (run for history in update.crashes.values() for run in history.runs.kept)
            self._failures(pod.node, [device_pods.out_of_memory(pod, run.at, run.exit_code or 0) for run in runs])

    def _failures(self, node: str, failures: list[device_pods.PodFailure]) -> None:
        if failures:
            recent = self.state.device_failures
            recent[node] = device_pods.merge_failures(recent.get(node, ()), failures)
            self._add(node, DeviceHistory(failures=failures), opens=False)

    def resource_slice(self, item: ResourceSlice, change: Change) -> None:
        found = () if change.deleted else devices.taint_marks(item.spec)
        marks = tuple(replace(mark, text=self.redactor.text(mark.text)) for mark in found)
        at = max((change.at, *(mark.since for mark in marks if mark.since and change.dumped)))
        self._marks(item.spec.node_name, f"slice/{item.metadata.name}", marks, at)

    def _marks(self, node: str, carrier: str, marks: tuple[Mark, ...], at: datetime) -> None:
        if marks or self._has_marks(node, carrier):
            self._add(node, DeviceHistory(marks={carrier: [Timestamped(at, marks)]}), opens=True)

    def _has_marks(self, node: str, carrier: str) -> bool:
        record = self.cache.get(device_fault.record_key(node))
        return bool(record and record.devices and carrier in record.devices.marks)

    def listed(self, listed: Listed) -> None:
        """An object that a fresh list does not have was deleted while no watch was running."""
        if not listed.fresh or listed.resource not in ("nodes", *_CARRIERS):
            return
        nodes = self.state.inventory.objects.get(Node, {})
        for record in [entry.record for entry in self.cache.in_memory() if entry.record.devices]:
            name, history = record.about.name, record.devices or DeviceHistory()
            if listed.resource in _CARRIERS:
                for carrier, (*_, last) in history.marks.items():
                    is_in_list = last.value and listed.namespace in (None, last.value[0].pod.partition("/")[0])
                    if is_in_list and carrier.startswith(_CARRIERS[listed.resource]) and last.since < listed.at:
                        self._marks(name, carrier, (), listed.at)
            elif not (known := nodes.get(("", name))) or known[-1].value is None:
                self._add(name, DeviceHistory.of_deletion(listed.at), opens=False)

    def _add(self, node: str, update: DeviceHistory, *, opens: bool) -> None:
        key = device_fault.record_key(node)
        if not self._is_open(node):
            if not (opens and node):
                return
            self.cache.open(key, ObjectReference("Node", name=node))
            update = update.merged(self._known(node, dumped=False))
            update.failures = device_pods.merge_failures(update.failures, self.state.device_failures.get(node, ()))
        self.cache.merge(FailureRecord(key=key, devices=update))
        self.queue.add([key])

    def _is_open(self, node: str) -> bool:
        return device_fault.record_key(node) in self.cache.entries

    def _known(self, node: str, *, dumped: bool) -> DeviceHistory:
        history = self.state.nodes.get(node)
        if not (history and history.states):
            return DeviceHistory()
        return DeviceHistory.of_node(history.states, history.gone_at, dumped=dumped)

    def _is_short(self, node: Node) -> bool:
        """Some plugins, such as KubeVirt's, always list devices that a node lacks. For those, only a fall counts."""
        states = self.state.nodes[node.metadata.name].states
        return any(
            devices.is_accelerator(name)
            or any(devices.counts_of(state.value).get(name, (0, 0))[1] > allocatable for state in states)
            for name, (capacity, allocatable) in devices.counts_of(node).items()
            if allocatable < capacity
        )

    def _unhealthy(self, pod: Pod, known: PodRecord) -> tuple[Mark, ...]:
        text = f"The kubelet reports a device of pod {known.qualified_name} as Unhealthy"
        return devices.bounded(
            Mark(FaultSource.POD_STATUS, text, self.redactor.text(device.resource_id[:200]), pod=known.qualified_name)
            for container in pod.status.containers
            for resource in container.allocated_resources_status
            for device in resource.resources
            if device.health == "Unhealthy"
        )

    def _claim_of_node(self, node: str, claim: str) -> None:
        if node and self.state.autoscalers.claim_of_node.get(node) != (subject := f"nodeclaim/{claim}"):
            self.state.autoscalers.claim_of_node[node] = subject
            self.queue.notify(("node", node))

    def _autoscaler_event(self, subject: str, event: ObservedEvent) -> None:
        self.state.autoscalers.add(subject, event)
        self.queue.notify(("autoscaler", subject))

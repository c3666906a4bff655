"""Writes each observation to the cluster state or to a failure record, and queues the records that it affects."""

from collections.abc import Hashable
from dataclasses import dataclass
from datetime import datetime
from typing import assert_never

from collector import observations
from collector.incidents.engine.cache import RecordCache
from collector.incidents.engine.event_router import EventRouter
from collector.incidents.engine.job_router import JobRouter
from collector.incidents.engine.node_router import NodeRouter
from collector.incidents.engine.pod_router import PodRouter
from collector.incidents.engine.queue import WorkQueue
from collector.incidents.engine.updates import Updates
from collector.incidents.enrich import stored_usage
from collector.incidents.enrich.disruption_index import DisruptionIndex
from collector.incidents.enrich.sheets import SheetBuilder
from collector.incidents.evidence.record import FailureRecord, key_of
from collector.incidents.model.finding import AFTER
from collector.kube.availability import Unavailable
from collector.kube.devices import ResourceClaim, ResourceClaimTemplate, ResourceSlice
from collector.kube.event import Event
from collector.kube.karpenter import NodeClaim
from collector.kube.meta import KubeObject, ObjectReference, PartialObjectMetadata
from collector.kube.node import Node
from collector.kube.pod import Pod
from collector.kube.policy import Namespace
from collector.kube.resources import BY_NAME, FOR_CONTEXT, FOR_QUEUES
from collector.observations import Change, Observation
from collector.redaction.redactor import Redactor
from collector.signals.sample import Sample
from collector.state import kernel_reports, labels
from collector.state.cluster_state import ClusterState
from collector.state.node_history import NodeHistory
from collector.util.value_history import Timestamped


@dataclass
class ObservationRouter:
    disruptions: DisruptionIndex
    state: ClusterState
    cache: RecordCache
    queue: WorkQueue
    sheets: SheetBuilder
    redactor: Redactor

    def __post_init__(self) -> None:
        parts = self.state, self.cache, self.queue, self.redactor
        self._updates = Updates(self.state, self.cache, self.queue)
        self._jobs, self._nodes = JobRouter(*parts), NodeRouter(*parts)
        self._events = EventRouter(*parts, self._updates, self._jobs, self._nodes)
        self._pods = PodRouter(*parts, self._updates, self._jobs, self._nodes, self.disruptions, self.sheets)

    def route(self, observation: Observation) -> None:
        at, state, entries = observation.at, self.state, self.cache.entries
        if (state.now is None or at > state.now) and type(observation) is not observations.Audited:
            state.now = at
        match observation:
            case Change():
                self._change(observation)
            case observations.Sampled(sample=sample):
                self._sample(sample)
            case observations.TextObject():
                self._text_object(observation)
            case observations.Described():
                self._inventory_changed(state.inventory.add_described(observation))
            case observations.Backfilled(samples=samples):
                for sample in samples:
                    state.add_backfill(sample, at)
                    self.queue.notify(("node", sample.node))
            case observations.KubeletConfigured():
                self._updates.node_history(observation.node, NodeHistory(configs=[Timestamped(at, observation.config)]))
            case observations.LogTail():
                self._pods.log(observation)
            case observations.XidSeen():
                self._nodes.xid(observation)
            case observations.Audited():
                self._events.audited(observation.request)
            case observations.Gap():
                self._updates.gap(observation)
            case observations.Listed():
                self._listed(observation)
            case Unavailable():
                state.availability.add_unavailable(observation)
                state.inventory.observe(observation)
                self._jobs.availability_changed()
            case observations.Tick():
                self.queue.promote_due(state.now or at)
                self.queue.add(state.replicas.take_woken(state.now or at))
            case observations.UsageHistory():
                for key in filter(entries.__contains__, stored_usage.pods_in(observation, state)):
                    entries[key].usage_asked_for = entries[key].usage_loaded_for = None
                    self.queue.add([key])
            case observations.RecordedPeriod():
                pass  # This is for coverage, and changes no incident.
            case _:
                assert_never(observation)

    def _change(self, change: Change) -> None:
        match change.object:
            case Pod() as pod:
                self._pods.pod(pod, change)
            case Event() as event if kernel_reports.claims_report(event):
                self._events.kernel_report(event, change.at)
            case Event() as event:
                self._events.event(event, change.at)
            case PartialObjectMetadata(metadata=metadata):
                self.state.add_revision(metadata, change)
                if self.state.add_owner(metadata, change.resource.kind, gone_at=change.at if change.deleted else None):
                    self.queue.notify(("owner", metadata.uid))
            case KubeObject() as item if change.resource in FOR_QUEUES:
                self._jobs.change(item, change)
            case KubeObject() as item if change.resource in FOR_CONTEXT:
                redacted = self.redactor.view(item)
                self._objects_changed(self.state.objects.add(redacted, change.at, deleted=change.deleted))
                if isinstance(item, NodeClaim):
                    self._nodes.node_claim(item)
            case Namespace() as namespace:
                self._namespace(namespace, change)
            case KubeObject() as item:
                self._inventory_changed(self.state.inventory.add_object(item, change))
                if isinstance(item, ResourceClaim | ResourceClaimTemplate):
                    self.queue.notify(("object", "resourceclaims"))
                if isinstance(item, Node):
                    self._node(item, change)
                elif isinstance(item, ResourceSlice):
                    self._nodes.resource_slice(item, change)

    def _listed(self, listed: observations.Listed) -> None:
        state, resource, at = self.state, BY_NAME.get(listed.resource), listed.at
        state.availability.add_list(listed.resource, listed.namespace, at, fresh=listed.fresh)
        if resource and resource in FOR_QUEUES:
            self._jobs.listed(resource, listed)
            return
        if resource and resource in FOR_CONTEXT:
            if listed.fresh:
                self._objects_changed(state.objects.add_list(resource.view, listed.namespace, at))
            return
        state.inventory.add_list(listed)
        state.replicas.add_list(listed)
        self._nodes.listed(listed)
        self._inventory_changed(at)
        self.queue.notify(("object", "resourceclaims"))
        if listed.resource == "pods":
            self.queue.add(key for key, entry in self.cache.entries.items() if entry.is_affected_by_pod_list(at))

    def _objects_changed(self, changed: list[Hashable]) -> None:
        for read in changed:
            self.queue.notify(("object", read))

    def _text_object(self, text: observations.TextObject) -> None:
        match text.change.object:
            case Node() as node:
                # The inventory gets the node with its pods, as `Described`.
                self._node(node, text.change)
                return
            case Pod(metadata=metadata) as pod:
                about = ObjectReference("Pod", metadata.namespace, metadata.name, metadata.uid)
                if text.is_addition and (known := self.state.pods.get(key_of(about))):
                    self._pods.add_failures(pod, known, text)
                    return
            case Event(subject=about):
                pass
            case _:
                return
        if text.report and isinstance(text.change.object, Event):
            self._events.kernel_report(text.change.object, text.at, text.report)
        else:
            self._change(text.change)
        for key in text.maybe_killed:
            self._updates.merge(FailureRecord(key=key, caveats=list(text.caveats), undated_system_oom=True))
        if about.kind == "Pod" or self.cache.get(key_of(about)):
            update = FailureRecord(key=key_of(about), caveats=list(text.caveats))
            update.is_fragment, update.is_limit_doubtful = text.is_fragment, text.is_limit_doubtful
            update.may_lack_owner = text.may_lack_owner
            self._updates.merge(update)

    def _namespace(self, namespace: Namespace, change: Change) -> None:
        inventory, name, key = self.state.inventory, namespace.metadata.name, self.state.team_label
        team = labels.of_namespace(inventory, name).get(key)
        self._inventory_changed(inventory.add_object(namespace, change))
        if labels.of_namespace(inventory, name).get(key) != team:
            self.queue.notify(("namespace", name))

    def _node(self, node: Node, change: Change) -> None:
        update = NodeHistory.of_node(self.redactor.view(node), change.at, deleted=change.deleted)
        self._updates.node_history(node.metadata.name, update)
        self._nodes.node(node, change)

    def _sample(self, sample: Sample) -> None:
        self.state.series.add(sample, at=sample.at.timestamp())
        if self.state.add_capacity(sample):
            self.queue.notify(("node", sample.node))
        # A value can be a minute older than the reply that holds it, and the failure's time may be by either clock.
        measured = min((sample.at.timestamp(), *(second for second, _ in sample.available.values())))
        if keys := self.queue.subscribers["node", sample.node]:
            needs = ((key, self.cache.entries[key].needs_samples_until) for key in keys)
            ends = ((key, until + AFTER) for key, until in needs if until)
            self._updates.queue_for_node({key: end for key, end in ends if measured <= end.timestamp()})

    def _inventory_changed(self, since: datetime | None) -> None:
        """The change may date from before a sheet that is already computed."""
        if since:
            self.queue.add(self.sheets.invalidate(since))
            self.queue.notify(("first_nodes", True))

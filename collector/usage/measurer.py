"""Measures usage, start times and GPU allocation of all pods, failing or not, from the cluster state."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from collector.incidents.model.bundle import Bundle
from collector.kube.event import Event
from collector.kube.meta import PartialObjectMetadata
from collector.kube.node import Node
from collector.kube.pod import Pod
from collector.observations import Change, Gap, Listed, Observation, Sampled, UsageHistory
from collector.redaction.redactor import Redactor
from collector.state.cluster_state import ClusterState
from collector.state.jobs import JobObject
from collector.usage.capacity.gpus import GpuLevels, GpuTracker
from collector.usage.capacity.owners import Owners
from collector.usage.capacity.span_tracker import GpuSpanTracker
from collector.usage.capacity.spans import GpuSpan
from collector.usage.capacity.starts import PodStart, PodStartTracker
from collector.usage.envelopes.keys import workload_of
from collector.usage.envelopes.meter import UsageMeter
from collector.usage.envelopes.record import UsageDelta
from collector.usage.envelopes.sightings import Sighting

_STARTS_PER_BATCH, _SPANS_PER_BATCH = 2000, 500


@dataclass
class Measurements:
    usage: list[UsageDelta] = field(default_factory=list)
    starts: list[PodStart] = field(default_factory=list)
    gpus: list[tuple[datetime, GpuLevels]] = field(default_factory=list)
    sightings: list[Sighting] = field(default_factory=list)
    gpu_spans: list[GpuSpan] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.usage or self.starts or self.gpus or self.sightings or self.gpu_spans)


class Measurer:
    def __init__(self, state: ClusterState, redactor: Redactor) -> None:
        self._state, self._pods, self._owners = state, state.pods, Owners(state, redactor)
        self.measures_capacity = True  # Start times and GPUs. No incident depends on them.
        self.gpu_spans = GpuSpanTracker(state, self._owners, redactor)
        self.meter, self.gpus, self.starts = (
            UsageMeter(state, redactor),
            GpuTracker(state.inventory, self._owners.of_pod, redactor.for_sentences.text),
            PodStartTracker(state),
        )

    def observe(self, observation: Observation) -> None:
        """Call this after the investigator has observed it."""
        match observation:
            case Change():
                self._on_change(observation)
            case Listed():
                self.gpus.mark_changed(observation.at)
            case Sampled():
                self.meter.add_readings(observation.readings, observation.at)
            case UsageHistory():
                self.meter.add_history(observation)

    def of_incidents(self, revisions: Sequence[Bundle]) -> list[UsageDelta]:
        """Stored with the revisions: if an envelope missed a kill, the same limit would be recommended again."""
        self.starts.add_waits(revisions, self._pods)
        return self.meter.failures_in(revisions)

    def take(self, usage: list[UsageDelta]) -> Measurements:
        gpus, self.gpus.changes = self.gpus.changes, []
        starts, spans = self.starts.take(_STARTS_PER_BATCH), self.gpu_spans.take(_SPANS_PER_BATCH)
        return Measurements(usage, starts, gpus, gpu_spans=spans)

    def take_gaps(self) -> list[Gap]:
        return [*self.meter.buffer.losses.take(), *self.starts.losses.take()]

    def forget(self) -> None:
        self.meter.forget()
        self.starts.forget(self._pods)
        self.gpu_spans.forget()
        self._owners.forget()

    def _on_change(self, change: Change) -> None:
        item = change.object
        if isinstance(item, Pod):
            self._on_pod(item, change)
        elif isinstance(item, Node):
            self.gpus.add_node(item, change.at, dumped=change.dumped)
        elif not isinstance(item, Event):
            if isinstance(item, JobObject):
                self.gpu_spans.add_job(item, change)
            elif isinstance(item, PartialObjectMetadata) and change.resource.kind == "Job":
                self._owners.add_batch_job(item.metadata)
            self.gpus.mark_changed(change.at)

    def _on_pod(self, pod: Pod, change: Change) -> None:
        meta = pod.metadata
        record = self._pods[meta.uid or f"{meta.namespace or 'default'}/{meta.name}"]
        # An update that arrives out of order does not show the pod's current state.
        if record.at != change.at:
            return
        self.meter.add_pod(pod, record, change)
        if self.measures_capacity:
            self.gpus.add_pod(pod, record, change.at)
            if not self.starts.is_finished(record.key):
                self.starts.add_pod(pod, record, *workload_of(record, self._state)[1:])
                self.gpu_spans.add_pod(record)

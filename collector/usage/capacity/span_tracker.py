"""Decides when the waits and the lost runs of GPU workloads are stored."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import islice

from collector.incidents.model.bundle import Bundle
from collector.kube.records import PodRecord
from collector.observations import Change
from collector.redaction.redactor import Redactor
from collector.state.cluster_state import ClusterState
from collector.state.device_pods import holds_devices
from collector.state.jobs import JobObject
from collector.usage.capacity.cards import may_use_gpus
from collector.usage.capacity.demand import Demands
from collector.usage.capacity.lost_runs import LostRuns
from collector.usage.capacity.node_waits import NodeWaits
from collector.usage.capacity.owners import Owners
from collector.usage.capacity.queue_waits import QueueWaits
from collector.usage.capacity.spans import GpuSpan

# A wait that goes on is stored again and again, so one that ends while Inquest is down does not last for ever.
_SOONEST, _PER_WAIT, _LATEST = timedelta(seconds=15), timedelta(milliseconds=50), timedelta(minutes=5)


class GpuSpanTracker:
    def __init__(self, state: ClusterState, owners: Owners, redactor: Redactor) -> None:
        self._state, self._demands = state, Demands(state.inventory, redactor.for_sentences.text)
        self._queues = QueueWaits(state, self._demands, owners)
        self._nodes = NodeWaits(state, self._demands, owners, self._queues)
        self._runs = LostRuns(state, self._demands, owners)
        self._renewed_at: datetime | None = None

    def add_pod(self, pod: PodRecord) -> None:
        # Every new pod comes here, and the first test is much cheaper.
        if holds_devices(pod) and may_use_gpus(pod):
            self._nodes.add(pod)

    def add_job(self, item: JobObject, change: Change) -> None:
        meta = item.metadata
        job = self._state.queues.jobs.get(
            meta.uid or f"{meta.namespace or 'default'}/{meta.name}/{change.resource.name}"
        )
        # An update that arrives out of order does not show the job's current state.
        if job and job.at == change.at and job.system != "coscheduling" and self._demands.add_job(job, item):
            self._queues.add(job, change)
            self._runs.add_job(job)

    def of_incidents(self, revisions: Sequence[Bundle]) -> list[GpuSpan]:
        self._queues.add_reasons(revisions)
        return list(self._runs.of_incidents(revisions))

    def take(self, limit: int) -> list[GpuSpan]:
        """Cards and labels are looked up only now, because a list or a dump may have a pod before its node."""
        if (now := self._state.now) is None:
            return []
        self._renew(now)
        spans = list(self._runs.take())
        for waits in (self._nodes, self._queues):
            while waits.due and len(spans) < limit:
                for key in list(islice(waits.due, limit - len(spans))):
                    del waits.due[key]
                    spans += waits.spans(key, now)
        return spans

    def forget(self) -> None:
        self._demands.forget(self._state.queues.jobs)
        for part in (self._queues, self._nodes, self._runs):
            part.forget()

    def _renew(self, now: datetime) -> None:
        count = len(self._nodes.open) + len(self._queues.open)
        interval = min(max(_PER_WAIT * count, _SOONEST), _LATEST) if self._state.is_live else timedelta(0)
        if self._renewed_at is None or now - self._renewed_at > interval:
            self._renewed_at = now
            self._demands.drop_estimates()
            for waits in (self._nodes, self._queues):
                waits.due |= dict.fromkeys(sorted(waits.open))

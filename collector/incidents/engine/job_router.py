"""Routes the observations of queues and their jobs, and queues only the records whose figures they change."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from collector.incidents.engine.cache import RecordCache
from collector.incidents.engine.queue import WorkQueue
from collector.incidents.enrich.queue_status import status_of
from collector.incidents.evidence.jobs import JobEvidence
from collector.incidents.evidence.record import FailureRecord
from collector.incidents.parsers.queues import volcano_refusal
from collector.kube.availability import Availability
from collector.kube.kueue import ClusterQueue, LocalQueue
from collector.kube.meta import KubeObject, ObjectReference
from collector.kube.pod_groups import VolcanoQueue
from collector.kube.records import PodRecord
from collector.kube.resources import Resource
from collector.observations import Change, Listed
from collector.redaction.redactor import Redactor
from collector.state.cluster_state import ClusterState
from collector.state.events import ObservedEvent
from collector.state.job_links import members_of
from collector.state.jobs import JobObject, QueuedJob, job_of
from collector.state.queues import Line


@dataclass
class JobRouter:
    state: ClusterState
    cache: RecordCache
    queue: WorkQueue
    redactor: Redactor

    def change(self, item: KubeObject, change: Change) -> None:
        if isinstance(item, JobObject):
            self._job(job_of(item, change, self.redactor))
            return
        line = Line("volcano" if isinstance(item, VolcanoQueue) else "kueue", item.metadata.name)
        queues, item = self.state.queues, self.redactor.view(item)
        before = queues.queue_of(line)
        # In the first list a queue is new only to Inquest, and its coming ends no wait.
        is_created = before is None and self.state.availability.of(change.resource) is Availability.LISTED
        if isinstance(item, ClusterQueue | VolcanoQueue) and (
            is_created or (before and before.settings != item.settings)
        ):
            self._keep_obstacles(queues.front(line))
        if not self.state.objects.add(item, change.at, deleted=change.deleted):
            return
        if isinstance(item, LocalQueue):
            self.queue.add(queues.relink(item.metadata.namespace, item.metadata.name))
            return
        if isinstance(item, ClusterQueue):
            queues.add_cluster_queue(item)
        after = queues.queue_of(line)
        is_same = before and after and before.settings == after.settings
        self.queue.add(queues.fronts_sharing(line) if is_same else queues.waiting(line))

    def listed(self, resource: Resource, listed: Listed) -> None:
        """A job or queue that a fresh list does not have was deleted while no watch was running."""
        if listed.fresh:
            self._queues_gone(self.state.objects.add_list(resource.view, listed.namespace, listed.at))
            for job in list(self.state.queues.jobs.values()):
                is_covered = job.resource == resource.name and listed.namespace in (None, job.namespace)
                if is_covered and job.at < listed.at and not job.gone_at:
                    self._job(replace(job, at=listed.at, gone_at=listed.at))
        self.availability_changed()

    def availability_changed(self) -> None:
        self.queue.add(entry.key for entry in self.cache.in_memory() if entry.record.job and entry.unfinished)

    def pod(self, pod: PodRecord) -> None:
        """Call this when a pod that names a job has changed."""
        for name in self.state.members.named_by[pod.key]:
            for key in self.state.queues.by_name[name]:
                if name.system == "coscheduling" and (not pod.node or pod.key in self.cache.entries):
                    self._open(self.state.queues.jobs[key])
                self.queue.add([key])

    def event(self, event: ObservedEvent) -> None:
        """Other events of a job repeat its conditions at every retry, and would revise every waiting job."""
        if (key := event.subject.uid) and volcano_refusal(event.text):
            known = self.state.queues.refusals.get(key)
            newest = self.state.queues.refusals[key] = max(filter(None, (known, (event.last, event.text))))
            if not known or known[1] != newest[1]:
                self.queue.add([key])

    def _job(self, job: QueuedJob) -> None:
        queues = self.state.queues
        old = queues.jobs.get(job.key)
        if old and job.gone_at and job.at >= old.at:  # Versions start again in a cluster that was restored.
            job.version = max(job.version, old.version)
        if old is None or job.order >= old.order:
            if old:
                self._keep_statuses(old, job)
            self.queue.add(queues.add(job))
        if old is None:
            self.queue.notify(("queued_job", job.key))
        if job.is_waiting or job.preemption or job.key in self.cache.entries or self._has_waiting_member(job):
            self._open(job)
            self.queue.add([job.key])
        if old is None or job.preemption != old.preemption:
            self.queue.add(pod.key for pod in members_of(job, self.state))

    def _keep_statuses(self, old: QueuedJob, new: QueuedJob) -> None:
        """Takes the figures that this change erases. A recording is reconciled only at its end, when they are gone."""
        queues, at = self.state.queues, self.state.now or new.at
        if old.holds_quota and not new.holds_quota:
            self._keep_obstacles(queues.fronts_sharing(queues.line_of(old)))
        if new.preemption and not old.preemption:
            self._open(old)  # It says when the run began.
        if not old.is_waiting or (evidence := self._open(old).job) is None:
            return
        if not new.is_waiting:
            evidence.status = status_of(old, self.state, at)
        elif new.has_quota and not old.has_quota:
            # The holders have left by now, so an earlier status with the same reason says more.
            status, known = status_of(old, self.state, at), evidence.obstacle
            if status.queue.reason != "unknown" and not (known and known.queue.reason == status.queue.reason):
                evidence.obstacle = status

    def _keep_obstacles(self, keys: list[str]) -> None:
        for job in map(self.state.queues.jobs.__getitem__, keys):
            status = status_of(job, self.state, self.state.now or job.at)
            if not job.has_quota and status.queue.reason != "unknown" and (evidence := self._open(job).job):
                evidence.obstacle = status

    def _has_waiting_member(self, job: QueuedJob) -> bool:
        members = members_of(job, self.state) if job.system == "coscheduling" else ()
        return any(not pod.node or pod.key in self.cache.entries for pod in members)

    def _open(self, job: QueuedJob) -> FailureRecord:
        record = self.cache.open(job.key, ObjectReference(job.kind, job.namespace, job.name, job.uid)).record
        record.merge(FailureRecord(key=job.key, job=JobEvidence.of(job)))
        if job.key in self.cache.unloaded:
            self.queue.add([job.key])
        return record

    def _queues_gone(self, changed: Iterable[Hashable]) -> None:
        for read in changed:
            if isinstance(read, tuple) and read[0] is LocalQueue:
                self.state.queues.relink(*read[1:])

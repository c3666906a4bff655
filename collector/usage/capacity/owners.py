"""Whose GPU time it is. The labels are stored, so that the team's label can be chosen when the figures are read."""

import msgspec

from collector.kube.meta import ObjectMeta
from collector.kube.records import PodRecord
from collector.kube.teams import team_of
from collector.redaction.redactor import Redactor
from collector.state import labels as object_labels
from collector.state.cluster_state import ClusterState
from collector.state.job_links import jobs_of, members_of, workload_of_job
from collector.state.jobs import QueuedJob
from collector.usage.envelopes.keys import workload_of
from collector.util.set_index import SetIndex


class GpuOwner(msgspec.Struct, omit_defaults=True):
    namespace: str
    kind: str
    name: str
    labels: dict[str, str] = {}
    namespace_labels: dict[str, str] = {}

    @classmethod
    def of_bare_pod(cls, pod: PodRecord) -> "GpuOwner":
        return cls(pod.namespace, "Pod", pod.name)

    def team(self, label: str) -> str:
        return team_of(label, self.namespace, self.labels, self.namespace_labels)


class Owners:
    def __init__(self, state: ClusterState, redactor: Redactor) -> None:
        self._state, self._redactor = state, redactor
        # By UID. A batch Job may have labels that its pods lack, and a ReplicaSet has those of its pods.
        self._batch_jobs: dict[str, tuple[dict[str, str], str]] = {}
        self._children: SetIndex[str] = SetIndex()

    def add_batch_job(self, metadata: ObjectMeta) -> None:
        parent = owner.uid if (owner := metadata.controller) else ""
        self._batch_jobs[metadata.uid] = metadata.labels, parent
        if parent:
            self._children.add(parent, metadata.uid)

    def of_pod(self, pod: PodRecord) -> GpuOwner:
        of_jobs = (self._labels_of(job) for job in jobs_of(pod, self._state))
        own = self._batch_job_labels(pod.controller_uid)
        return self._owner(*workload_of(pod, self._state), pod.labels, *of_jobs, own)

    def of_job(self, job: QueuedJob) -> GpuOwner:
        workload, of_pods = workload_of_job(job, self._state), (pod.labels for pod in members_of(job, self._state)[:1])
        return self._owner(job.namespace, workload.kind, workload.name, *of_pods, self._labels_of(job))

    def pods_of(self, job: QueuedJob) -> list[PodRecord]:
        """Also the pods of the job's owner, and of that owner's batch Jobs, as in a JobSet."""
        controllers = (job.owner.uid, *self._children[job.owner.uid]) if job.owner else ()
        owned = (pod for uid in controllers for pod in self._state.pods_of(uid))
        pods = {pod.key: pod for pod in (*members_of(job, self._state), *owned)}
        return [pods[key] for key in sorted(pods)]

    def forget(self) -> None:
        for uid in [uid for uid in self._batch_jobs if uid not in self._state.top_owners]:
            self._children.discard(self._batch_jobs.pop(uid)[1], uid)

    def _labels_of(self, job: QueuedJob) -> dict[str, str]:
        return job.labels | self._batch_job_labels(job.owner.uid if job.owner else "")

    def _batch_job_labels(self, uid: str) -> dict[str, str]:
        return self._batch_jobs[uid][0] if uid and uid in self._batch_jobs else {}

    def _owner(self, namespace: str, kind: str, name: str, *sources: dict[str, str]) -> GpuOwner:
        """A later source of labels wins."""
        of_namespace = object_labels.of_namespace(self._state.inventory, namespace)
        labels = {key: value for source in sources for key, value in source.items()}
        return GpuOwner(namespace, kind, name, self._stored(labels), self._stored(of_namespace))

    def _stored(self, labels: dict[str, str]) -> dict[str, str]:
        redacted: dict[str, str] = self._redactor.manifest(object_labels.bounded(labels))
        return redacted

"""Copies the team of what failed, and the labels of a controller that has no pod to take them from."""

from collections.abc import Iterator

from collector.incidents.evidence.record import FailureRecord
from collector.incidents.evidence.teams import LabelledObject, Team
from collector.kube.meta import ObjectReference
from collector.kube.records import PodRecord
from collector.redaction.redactor import Redactor
from collector.state import labels
from collector.state.cluster_state import ClusterState
from collector.state.job_links import jobs_of, members_of

# A controller gives each of its pods another value for these.
_OF_ONE_POD = (
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/job-completion-index",
    "controller-revision-hash",
    "pod-template-generation",
)
_MAX_NAME = 63  # As for any label's value. A file can hold a longer one.


def copy_controller_labels(record: FailureRecord, state: ClusterState, redactor: Redactor) -> None:
    """The labels that the refused pod would have had: those of the controller's newest pod, and the controller's."""
    if record.about.kind in ("Pod", "Node") or record.job:
        return
    newest = max(state.pods_of(record.about.uid), key=lambda pod: (pod.created_at or pod.at, pod.key), default=None)
    of_pods = {key: value for key, value in (newest.labels if newest else {}).items() if key not in _OF_ONE_POD}
    found = redactor.manifest(labels.bounded(of_pods | state.controller_labels.of(record.about.uid)))
    record.controller_labels = labels.bounded(record.controller_labels | found)


def copy_team(record: FailureRecord, state: ClusterState, redactor: Redactor) -> None:
    """A team stays when the object that named it is gone, so that an incident does not pass to its namespace's team."""
    key = state.team_label
    for found_on, found in _labelled_objects(record, state):
        if found.get(key) and (record.team is None or found_on >= record.team.found_on):
            record.team = Team(redactor.text(found[key])[:_MAX_NAME], found_on)
            return


def team_of_pod(pod: PodRecord, state: ClusterState, redactor: Redactor) -> str | None:
    """The team that an incident of this pod would have."""
    record = FailureRecord(key=pod.key, subject=ObjectReference("Pod", pod.namespace, pod.name, pod.uid), pod=pod)
    copy_team(record, state, redactor)
    return record.team.name if record.team else None


def _labelled_objects(record: FailureRecord, state: ClusterState) -> Iterator[tuple[LabelledObject, dict[str, str]]]:
    """In the order in which they decide, which is also the order for GPU-hours."""
    job, pod = record.job.latest if record.job else None, record.pod
    owner = job.owner if job else pod.owner if pod else None
    yield LabelledObject.CONTROLLER, state.controller_labels.of(owner.uid) if owner else record.controller_labels
    for queued in [job] if job else reversed(jobs_of(pod, state)) if pod else ():
        yield LabelledObject.QUEUED_JOB, queued.labels
    for member in members_of(job, state)[:1] if job else [pod] if pod else ():
        yield LabelledObject.POD, member.labels
    yield LabelledObject.NAMESPACE, labels.of_namespace(state.inventory, record.about.namespace)

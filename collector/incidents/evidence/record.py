"""All the evidence about one pod, or about one controller that could not create its pods."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import reduce
from typing import Annotated

import msgspec

from collector.incidents.evidence import audit, kills, notices
from collector.incidents.evidence.crashes import CrashHistory
from collector.incidents.evidence.devices import DeviceHistory
from collector.incidents.evidence.impact import MeasuredImpact
from collector.incidents.evidence.jobs import JobEvidence, Membership, merge_jobs
from collector.incidents.evidence.kernel_reports import ObservedReport, merge_reports
from collector.incidents.evidence.kills import KillHistory
from collector.incidents.evidence.links import Links
from collector.incidents.evidence.merging import by_key, greatest, keep_ours, least, merge_into
from collector.incidents.evidence.missing_claims import MissingClaims
from collector.incidents.evidence.notices import Notice, merge_notices
from collector.incidents.evidence.stored_usage import Runs, VersionChange, merge_curves
from collector.incidents.evidence.teams import Team
from collector.incidents.model.bundle import Log, PodRef
from collector.incidents.model.causes import Cause
from collector.kube.audit import AuditRequest
from collector.kube.meta import ObjectReference, earliest, stable_uid
from collector.kube.pod import Pod
from collector.kube.records import PodRecord
from collector.observations import UNNAMED, Change, Gap
from collector.placement.model import Assessment, MeasuredRequests
from collector.redaction.redactor import Redactor
from collector.signals.node_usage import NodeUsageSnapshot, PodUsage
from collector.signals.sample import Point
from collector.signals.series import points_in_holes
from collector.state.events import ObservedEvent, merge_events
from collector.state.node_history import NodeHistory
from collector.state.workloads import Workload

_NAMES_THE_NODE = re.compile(
    r"^(?:Successfully assigned \S+ to|Preempted by .+ on node|pod evict(?:ed|ion) from) ([\w.-]*\w)"
)
_MAX_LOGS = 4
_MAX_GAPS = 20


class PodSnapshot(msgspec.Struct, order=True):
    """The redacted Pod, as JSON, at a time when its status showed the failure."""

    at: datetime
    version: int
    json: str


class ObservedLog(msgspec.Struct):
    at: datetime
    log: Log
    missing: str = ""  # Why the log has no text.


class NodeClock(msgspec.Struct, frozen=True):
    """How wrong the node's clock is, in seconds. Zero unless the error is large."""

    behind: int = 0
    shift: int = 0  # Added to the times of samples if the failure's own time came from a correct clock.

    def __bool__(self) -> bool:
        return bool(self.behind or self.shift)

    @property
    def to_cluster_time(self) -> timedelta:
        """Add this to the failure's time to compare it with the API server's times."""
        return timedelta(seconds=self.behind - self.shift)


class SheetRef(msgspec.Struct):
    seen_at: datetime  # When the scheduler's rejection was seen.
    assessment: Assessment


class PodLifetime(msgspec.Struct, array_like=True):
    began_at: datetime
    gone_at: datetime | None


class LastRevision(msgspec.Struct):
    """Enough of an incident's last revision to detect a change, and to withdraw the incident."""

    revision: int
    fingerprint: str
    cause: Cause
    container: str | None
    first_seen: datetime
    withdrawn: bool = False


def _merge_pods(ours: PodRecord | None, theirs: PodRecord) -> PodRecord:
    return theirs.merged(ours)


def _merge_devices(ours: DeviceHistory | None, theirs: DeviceHistory) -> DeviceHistory:
    return theirs.merged(ours or DeviceHistory())


def _merge_logs(ours: list[ObservedLog], theirs: list[ObservedLog]) -> list[ObservedLog]:
    """For each run of a container, keeps the first attempt that got its log."""
    attempts = sorted((*ours, *theirs), key=lambda seen: (bool(seen.missing), _by_time(seen)), reverse=True)
    by_run = {(seen.log.container, seen.log.container_id): seen for seen in attempts}
    return sorted(by_run.values(), key=_by_time)[-_MAX_LOGS:]


def _merge_caveats(ours: list[str], theirs: list[str]) -> list[str]:
    return sorted({*ours, *theirs})[:_MAX_GAPS]


def merge_gaps(ours: Iterable[Gap], theirs: Iterable[Gap]) -> list[Gap]:
    ordered = sorted((*ours, *theirs), key=lambda gap: (gap.identity, gap.completeness))
    return list({gap.identity: gap for gap in ordered}.values())[-_MAX_GAPS:]


_merge_series = by_key(lambda ours, theirs: sorted({*ours, *theirs}))
_merge_revisions = by_key(lambda ours, theirs: max(ours, theirs, key=lambda last: last.revision))


class FailureRecord(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Each field declares how it merges. New evidence and a record loaded from the store use the same merge."""

    key: Annotated[str, keep_ours]  # The UID, or without a UID, the namespace and name.
    subject: Annotated[ObjectReference | None, keep_ours] = None  # None if only a log was seen.
    pod: Annotated[PodRecord | None, _merge_pods] = None
    unbound_snapshot: Annotated[PodSnapshot | None, greatest] = None
    bound_snapshot: Annotated[PodSnapshot | None, greatest] = None
    notices: Annotated[list[Notice], merge_notices] = []
    kills: Annotated[dict[str, KillHistory], by_key(KillHistory.merged)] = {}  # By container.
    crashes: Annotated[dict[str, CrashHistory], by_key(CrashHistory.merged)] = {}  # Only those for lack of memory.
    own_events: Annotated[list[ObservedEvent], merge_events] = []
    kernel_reports: Annotated[list[ObservedReport], merge_reports] = []  # Not all are believed.
    logs: Annotated[list[ObservedLog], _merge_logs] = []
    requests: Annotated[list[AuditRequest], audit.merge_requests] = []  # From the API server's audit log.
    devices: Annotated[DeviceHistory | None, _merge_devices] = None  # Only in the record of a node.
    caveats: Annotated[list[str], _merge_caveats] = []  # What is approximate in evidence from kubectl's text.
    # kubectl's text shows a SystemOOM on the node, with an age too rough to match a kill or to rule one out.
    undated_system_oom: Annotated[bool, greatest] = False
    is_fragment: Annotated[bool, greatest] = False  # The pod is known only from a fragment of text.
    is_limit_doubtful: Annotated[bool, greatest] = False  # The fragment's memory limit may be another container's.
    may_lack_owner: Annotated[bool, greatest] = False  # The text may leave out the pod's owner.

    # Copied from the cluster state, which drops old data.
    adopted_events: Annotated[list[ObservedEvent], merge_events] = []  # They name the pod but have no UID.
    # Only in the record of events without a UID: the pods that have had the name, by UID.
    same_name_pods: Annotated[dict[str, PodLifetime], by_key(keep_ours)] = msgspec.field(default={}, name="namesakes")
    workload: Annotated[Workload | None, keep_ours] = None
    workload_confirmed: Annotated[bool, greatest] = False  # Read from the owner object, not deduced from the pod.
    team: Annotated[Team | None, keep_ours] = None
    controller_labels: Annotated[dict[str, str], by_key(keep_ours)] = {}  # If the subject is a controller.
    node_history: Annotated[NodeHistory, NodeHistory.merged] = msgspec.field(default_factory=NodeHistory)
    series: Annotated[dict[str, list[Point]], _merge_series] = {}
    backfill: Annotated[dict[str, list[Point]], _merge_series] = {}  # The same series from Prometheus.
    clock: Annotated[NodeClock, keep_ours] = NodeClock()
    node_usage: Annotated[dict[str, NodeUsageSnapshot], by_key(keep_ours)] = msgspec.field(default={}, name="censuses")
    suspect_curves: Annotated[dict[str, list[Point]], _merge_series] = {}  # Of the pods that may be the culprit.
    largest_pods: Annotated[dict[str, PodUsage], by_key(keep_ours)] = {}  # Those that the agent names by UID.
    sheets: Annotated[list[SheetRef], keep_ours] = []  # The first and the latest.
    missing_claims: Annotated[MissingClaims | None, greatest] = None
    changes_at_binding: Annotated[list[str] | None, keep_ours] = None
    needs: Annotated[MeasuredRequests | None, keep_ours] = None  # From the workload's envelope, when the wait began.
    runs: Annotated[Runs, merge_curves] = {}  # From the stored usage, as is the next field.
    version_change: Annotated[VersionChange | None, keep_ours] = None
    links: Annotated[Links, keep_ours] = msgspec.field(default_factory=Links)
    gaps: Annotated[list[Gap], merge_gaps] = []
    impacts: Annotated[dict[str, MeasuredImpact], by_key(keep_ours)] = {}  # By failure key.
    missing_since: Annotated[datetime | None, least] = None  # A list lacked the pod, but its deletion was not seen.
    unseen_pod_gone_by: Annotated[datetime | None, keep_ours] = None  # For a pod that only reports name.
    as_of: Annotated[datetime | None, greatest] = None

    job: Annotated[JobEvidence | None, merge_jobs] = None  # If the subject is a Kueue Workload or a PodGroup.
    membership: Annotated[Membership | None, keep_ours] = None

    published: Annotated[dict[str, LastRevision], _merge_revisions] = {}  # By failure key, as `node_usage` is.

    @classmethod
    def of_pod(cls, pod: Pod, known: PodRecord, change: Change, redactor: Redactor) -> "FailureRecord":
        logs = {
            status.name: reduce(KillHistory.merged, (KillHistory([kill]) for kill in found), KillHistory())
            for status in pod.status.containers
            if (found := list(kills.terminations(pod, status, change.at)))
        }
        manifest = msgspec.json.encode(redactor.manifest(change.manifest()), order="sorted")
        snapshot = PodSnapshot(change.at, pod.metadata.version, manifest.decode())
        return cls(
            key=known.key,
            subject=ObjectReference("Pod", known.namespace, known.name, known.uid),
            unbound_snapshot=None if pod.spec.node_name else snapshot,
            bound_snapshot=snapshot if pod.spec.node_name else None,
            notices=list(notices.notices(pod, change.at, redactor)),
            kills=logs,
        )

    @classmethod
    def of_event(cls, event: ObservedEvent) -> "FailureRecord":
        about = event.subject
        subject = ObjectReference(about.kind, about.namespace, about.name, stable_uid(about.uid))
        return cls(key=key_of(about), subject=subject, own_events=[event])

    def merge(self, other: "FailureRecord") -> None:
        merge_into(self, other)

    @property
    def about(self) -> ObjectReference:
        assert self.subject is not None, "only a record with a subject is reconciled"
        return self.subject

    @property
    def ref(self) -> PodRef | None:
        about = self.about
        is_named_pod = about.kind == "Pod" and about.name != UNNAMED
        return PodRef(about.namespace, about.name, about.uid or None) if is_named_pod else None

    @property
    def labels(self) -> dict[str, str]:
        return self.pod.labels if self.pod else self.job.labels if self.job else self.controller_labels

    @property
    def priority(self) -> int | None:
        return self.pod.spec.priority if self.pod and not self.is_fragment else None

    @property
    def qualified_name(self) -> str:
        if self.about.kind == "Node":
            return f"node {self.about.name}"
        return UNNAMED if self.about.name == UNNAMED else f"{self.about.namespace}/{self.about.name}"

    @property
    def lacks_uid(self) -> bool:
        """Whether the record holds only events that name a pod without its UID."""
        return self.about.kind == "Pod" and not self.about.uid and self.pod is None

    @property
    def is_audit_log(self) -> bool:
        return self.about.kind == audit.KIND

    @property
    def is_replaced(self) -> bool:
        """Whether the pod came from text, and the same pod now has a record with its UID."""
        return self.pod is not None and not self.pod.uid and bool(self.same_name_pods)

    @property
    def events(self) -> list[ObservedEvent]:
        if self.lacks_uid:
            return self.adopted_events
        return merge_events(self.own_events, self.adopted_events) if self.adopted_events else self.own_events

    @property
    def node(self) -> str | None:
        """From the pod. If the pod was never seen, from its events."""
        if self.about.kind == "Node":
            return self.about.name
        if self.pod and self.pod.node:
            return self.pod.node
        for event in reversed(self.events if self.about.kind == "Pod" else ()):
            if named := _NAMES_THE_NODE.search(event.text):
                return named[1]
            if event.host:
                return event.host
        return next((report.event.host for report in self.kernel_reports if report.event.host), None)

    @property
    def gone_at(self) -> datetime | None:
        return earliest((self.pod.gone_at if self.pod else None, self.missing_since))

    @property
    def wait_ends(self) -> tuple[datetime | None, datetime | None]:
        """When the pod was bound, and when its wait for a node ended in any way."""
        pod, bindings = self.pod, (event.first for event in self.events if event.reason == "Scheduled" or event.host)
        bound_at = earliest((pod.bound_at if pod else None, *bindings))
        return bound_at, bound_at or earliest((self.gone_at, *((pod.deleting_since, pod.ended_at) if pod else ())))

    @property
    def began_at(self) -> datetime | None:
        """When the pod is first known to have existed."""
        if self.pod:
            return self.pod.created_at or self.pod.at
        return earliest(event.first for event in self.own_events)

    def curve(self, name: str) -> list[Point]:
        """The kubelet's samples, filled in from Prometheus where they are missing."""
        own = self.series.get(name, [])
        return sorted((*own, *points_in_holes(own, self.backfill[name]))) if name in self.backfill else own

    @property
    def curves(self) -> dict[str, list[Point]]:
        return {name: self.curve(name) for name in sorted({*self.series, *self.backfill})}

    def has_reached(self, at: datetime) -> bool:
        return self.as_of is not None and self.as_of >= at


def key_of(about: ObjectReference) -> str:
    name = f"{about.namespace}/{about.name}"
    return stable_uid(about.uid) or (name if about.kind == "Pod" else f"{name}/{about.kind}")


def shows_failure(pod: Pod) -> bool:
    """Whether the status shows a possible failure. This check is all that a healthy pod costs."""
    status = pod.status
    return (
        bool(status.reason)
        or any(map(notices.is_notice, status.conditions))
        or any(map(kills.shows_kill, status.containers))
    )


def _by_time(seen: ObservedLog) -> tuple[datetime, str, str]:
    return seen.at, seen.log.container, seen.log.text

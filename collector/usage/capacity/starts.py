"""Records when each pod was created, scheduled, running and ready, and why it was pending."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import islice
from typing import cast

import msgspec

from collector.incidents.model.bundle import Bundle, Scheduling
from collector.incidents.model.causes import Cause
from collector.kube.meta import latest
from collector.kube.pod import Pod
from collector.kube.records import PodRecord
from collector.placement import agreement
from collector.placement.model import AcceleratorFinding
from collector.state.cluster_state import ClusterState
from collector.state.jobs import JobName, System
from collector.state.losses import POD_STARTS, Losses
from collector.state.workloads import Workload
from collector.usage.capacity.queue_times import stay_of

GATED = "scheduling gate"
_MAX_BUFFERED = 500_000
_DONE = 3  # The last stage of a pod's start, after 0 (pending), 1 (scheduled) and 2 (running).
_LONG_AGO = timedelta(hours=1)


class PodStart(msgspec.Struct, kw_only=True):
    """An update of one stored row. A field that is None leaves the stored value unchanged."""

    key: str
    namespace: str = ""
    workload_kind: str = ""
    workload_name: str = ""
    created_at: datetime | None = None  # If None, the update never creates a row.
    bound_at: datetime | None = None
    running_at: datetime | None = None
    ready_at: datetime | None = None
    abandoned_at: datetime | None = None  # When the pod was deleted or ended without ever having a node.
    cause: str | None = None
    queued_at: datetime | None = None  # When the pod's job entered its queue, which may be before the pod existed.
    admitted_at: datetime | None = None


class PodStartTracker:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._stages: dict[str, int] = {}
        self._updates: dict[str, PodStart] = {}
        self.losses = Losses(POD_STARTS, "The start times of some pods were dropped, because too many were waiting.")

    def is_finished(self, key: str) -> bool:
        return self._stages.get(key) == _DONE

    def add_pod(self, pod: Pod, record: PodRecord, kind: str, name: str) -> None:
        key, statuses = record.key, pod.status.container_statuses
        # Skip pods that started long before the watch: only the survivors are left, which would bias the figures.
        is_old = record.bound_at and record.first_seen - record.bound_at > _LONG_AGO and not record.dumped
        if record.created_at is None or record.is_static or is_old:
            self._stages[key] = _DONE
            # An earlier run of Inquest may have stored the pod as still pending.
            if is_old and record.bound_at != record.created_at:
                self.add_update(PodStart(key=key, bound_at=record.bound_at), record.at)
            return
        # After a restart or a period of not being ready, the status no longer has the times of the first start.
        runs = [status.state.running or status.state.terminated for status in statuses if not status.restart_count]
        has_run = bool(statuses) and len(runs) == len(statuses) and all(runs)
        was_seen_unready = key in self._stages
        start = PodStart(
            key=key,
            namespace=record.namespace,
            workload_kind=kind,
            workload_name=name,
            created_at=record.created_at,
            bound_at=record.bound_at,
            running_at=latest(run.started_at for run in runs if run) if has_run else None,
            ready_at=record.ready_at if was_seen_unready and len(runs) == len(statuses) else None,
            abandoned_at=None if record.node else record.deleting_since or record.gone_at or record.ended_at,
            cause=GATED if record.spec.scheduling_gates else None,
        )
        is_over = record.ready_at or record.ended_at or start.abandoned_at or record.gone_at
        stage = _DONE if is_over else bool(record.node) + has_run
        if stage != self._stages.get(key):
            self._stages[key] = stage
            self.add_update(start, record.at)

    def add_waits(self, revisions: Iterable[Bundle], pods: dict[str, PodRecord]) -> None:
        for bundle in revisions:
            if bundle.cause is Cause.PREEMPTED or not (bundle.scheduling and bundle.workload and bundle.pod):
                continue
            if queue := bundle.scheduling.queue:
                cause = _pending_cause(bundle.scheduling) if queue.reason == "nodes" else "queue or gang"
                self._add_members(
                    JobName(cast(System, queue.system), bundle.namespace, queue.object.name), bundle, cause
                )
                continue
            pod = pods.get(key := bundle.pod.uid or str(bundle.pod))
            if pod is None or pod.created_at is None:
                # The pod was deleted while no watch was running.
                if bundle.resolved_at and not bundle.scheduling.bound_to:
                    self.add_update(PodStart(key=key, abandoned_at=bundle.resolved_at), bundle.resolved_at)
                continue
            cause = "scheduler error" if bundle.cause is Cause.SCHEDULER_ERROR else _pending_cause(bundle.scheduling)
            start = _waited(pod, bundle.workload, cause)
            start.abandoned_at = None if pod.node or bundle.scheduling.bound_to else bundle.resolved_at
            self.add_update(start, pod.at)

    def take(self, limit: int | None) -> list[PodStart]:
        """The queue's times are added last, because a dump may list a pod before its job."""
        starts = [self._updates.pop(key) for key in list(islice(self._updates, limit))]
        for start in starts if self._state.queues.jobs else ():
            if (pod := self._state.pods.get(start.key)) and (stay := stay_of(pod, self._state)):
                start.queued_at, start.admitted_at = stay
        return starts

    def forget(self, pods: dict[str, PodRecord]) -> None:
        for key in [key for key in self._stages if key not in pods]:
            del self._stages[key]

    def _add_members(self, gang: JobName, bundle: Bundle, cause: str) -> None:
        """The pods of a gang have no incidents of their own."""
        for pod in filter(None, map(self._state.pods.get, self._state.members.of[gang])):
            has_waited = pod.bound_at is None or pod.bound_at > bundle.last_seen
            if bundle.workload and pod.created_at and has_waited and pod.created_at <= (bundle.resolved_at or pod.at):
                self.add_update(_waited(pod, bundle.workload, cause), bundle.last_seen)

    def add_update(self, start: PodStart, at: datetime) -> None:
        if before := self._updates.get(start.key):
            known = {name: value for name, value in msgspec.structs.asdict(start).items() if value}
            self._updates[start.key] = msgspec.structs.replace(before, **known)
        elif len(self._updates) < _MAX_BUFFERED:
            self._updates[start.key] = start
        else:
            self.losses.add(at, at)


def _waited(pod: PodRecord, workload: Workload, cause: str) -> PodStart:
    return PodStart(
        key=pod.key,
        namespace=pod.namespace,
        workload_kind=workload.kind,
        workload_name=workload.name,
        created_at=pod.created_at,
        bound_at=pod.bound_at,
        cause=cause,
    )


def _pending_cause(scheduling: Scheduling) -> str:
    """Picks one cause. If nodes fail for several reasons, a shortage wins, because a platform team can act on that."""
    accelerator = scheduling.accelerator
    if accelerator and accelerator.finding is not AcceleratorFinding.BLOCKED_ELSEWHERE:
        return accelerator.resource
    # Ignore the device here: the scheduler reports it as insufficient on every node that has none.
    if short := [name for name in scheduling.insufficient if not (accelerator and name == accelerator.resource)]:
        return min(short, key=lambda name: (-scheduling.insufficient[name], name))
    reasons = sorted(scheduling.reasons, key=lambda entry: -(entry.nodes or 0))
    labels = (agreement.label_of(entry.reason) for entry in reasons if not entry.reason.startswith("Insufficient"))
    return next(filter(None, labels), "no nodes" if scheduling.nodes_total == 0 else "other")

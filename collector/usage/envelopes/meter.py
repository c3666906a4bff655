"""Assigns readings and failures to their pod's workload and version, and buffers them until they are stored."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from itertools import groupby
from operator import attrgetter

import msgspec

from collector.incidents.evidence.stored_usage import TimeSpan
from collector.incidents.model.bundle import Bundle, Evidence
from collector.incidents.model.causes import Category, Cause
from collector.kube.decoding import Unreadable
from collector.kube.pod import Pod
from collector.kube.records import PodRecord
from collector.observations import Change, UsageHistory
from collector.redaction.redactor import Redactor
from collector.signals.container_usage import UsagePattern
from collector.signals.readings import ContainerReading
from collector.state.cluster_state import ClusterState
from collector.usage.envelopes.buffer import READING, ReadingBuffer, pack
from collector.usage.envelopes.keys import envelope_key
from collector.usage.envelopes.record import (
    RUNNING,
    SETTLED_SECONDS,
    STOPPING,
    UNKNOWN,
    UNREADY,
    UsageDelta,
    UsageFailure,
    WorkloadKey,
)
from collector.usage.envelopes.sightings import MeteredPod, Sightings
from collector.usage.envelopes.template import Template, of_watch_line

_MAX_EARLY_READINGS = 200_000
_EMPTY_DIR_EXCEEDED = re.compile(r"(?i)emptyDir .{0,300}exceeds")


class UsageMeter:
    def __init__(self, state: ClusterState, redactor: Redactor) -> None:
        self._state, self._redactor = state, redactor
        self._pods: dict[str, MeteredPod] = {}
        self._templates: dict[int, bytes] = {}
        self._last_template = b""
        self._early: dict[str, list[ContainerReading]] = {}  # Readings that arrived before their pod.
        self._early_count = 0
        self._early_dropped: tuple[datetime, datetime] | None = None  # The first and last time that one did not fit.
        self.buffer = ReadingBuffer()
        self.sightings = Sightings(state, lambda key: self._pods.get(key))

    def add_pod(self, pod: Pod, record: PodRecord, change: Change) -> None:
        metered = self._pods.get(record.key)
        is_new = metered is None or metered.spec is not record.spec
        if metered is None or is_new:
            if (metered := self._new_metered_pod(record, change)) is None:
                return
            self._pods[record.key] = metered
        ready = None if record.is_ready else pod.status.condition("Ready")
        metered.is_unready = ready is not None and ready.status == "False"
        self.sightings.add_pod(pod, record, metered, is_new=is_new)
        # A dropped reading is a loss only if its pod turns out to be watched.
        if is_new and (dropped := self._early_dropped) and record.bound_at and record.bound_at <= dropped[1]:
            self.buffer.losses.add(*dropped)
        if self._early:
            readings = [*self._early.pop(record.key, ()), *self._early.pop(record.qualified_name, ())]
            self._early_count -= len(readings)
            self.add_readings(readings, change.at)

    def add_readings(self, readings: Iterable[ContainerReading], at: datetime) -> None:
        for key, of_pod in groupby(readings, attrgetter("pod")):
            if (pod := self._find_pod(key)) and (metered := self._pods.get(pod.key)):
                self._buffer(pod, metered, of_pod, at, pod.deleting_since)
            elif self._early_count < _MAX_EARLY_READINGS:
                self._early.setdefault(key, []).extend(early := list(of_pod))
                self._early_count += len(early)
            else:
                self._early_dropped = self._early_dropped[0] if self._early_dropped else at, at

    def add_history(self, history: UsageHistory) -> None:
        """Adds readings from Prometheus. Their pods may be gone, so they take the template of `history.like`."""
        if (pod := self._find_pod(history.like)) and (metered := self._pods.get(pod.key)):
            for name, of_pod in groupby(history.readings, attrgetter("pod")):
                sibling = msgspec.structs.replace(metered, name=name, origin="prometheus", is_unready=False)
                self._buffer(pod, sibling, of_pod, history.at, None)

    def failures_in(self, revisions: Iterable[Bundle]) -> list[UsageDelta]:
        """Failures are not buffered, because they are stored in the same transaction as their incidents."""
        deltas, templates = dict[WorkloadKey, UsageDelta](), dict[bytes, Template]()
        for bundle in revisions:
            failure = None if bundle.withdrawn else _failure_of(bundle)
            pod = self._state.pods.get(bundle.pod.uid or str(bundle.pod)) if bundle.pod else None
            if pod and bundle.oom and bundle.container and not bundle.withdrawn:
                # A status does not show every kill, such as that of a child process.
                times, is_kill = TimeSpan(bundle.first_seen, bundle.last_seen), bundle.cause is not Cause.RUNTIME_OOM
                self.sightings.add_failure(pod, bundle.container, times, is_kill=is_kill)
            if failure and pod and (metered := self._pods.get(pod.key)):
                key = envelope_key(pod, self._state)
                metered.period_in(deltas.setdefault(key, UsageDelta(key)), templates).failures[bundle.id] = failure
            elif failure is None and bundle.revision > 1 and bundle.workload and bundle.node:
                key = WorkloadKey(bundle.namespace, bundle.workload.kind, bundle.workload.name)
                key = envelope_key(pod, self._state) if pod else key
                deltas.setdefault(key, UsageDelta(key)).withdrawn.add(bundle.id)
        return list(deltas.values())

    def pods_by_version(self) -> Iterator[list[PodRecord]]:
        """The pods that have a node, grouped by controller and template."""
        groups: dict[tuple[str, int], list[PodRecord]] = {}
        for key, metered in self._pods.items():
            if (pod := self._state.pods.get(key)) and pod.node:
                groups.setdefault((pod.controller_uid or key, metered.template_key), []).append(pod)
        return iter(groups.values())

    def forget(self) -> None:
        for key in [key for key in self._pods if key not in self._state.pods]:
            del self._pods[key]
        self._templates = {metered.template_key: metered.template for metered in self._pods.values()}
        self.sightings.forget()
        # Readings that still have no pod are from namespaces that are not watched.
        self._early, self._early_count, self._early_dropped = {}, 0, None

    def _find_pod(self, key: str) -> PodRecord | None:
        """`key` is a UID, or namespace/name for a static pod, whose UID differs between kubelet and API server."""
        if pod := self._state.pods.get(key):
            return pod
        return next(filter(None, map(self._state.pods.get, reversed(self._state.same_name_pods(key)))), None)

    def _new_metered_pod(self, pod: PodRecord, change: Change) -> MeteredPod | None:
        """Replicas share the first one's template, or a webhook that edits each pod would create a version per pod."""
        containers = msgspec.msgpack.encode((pod.spec.containers, pod.spec.init_containers))
        key = hash((pod.controller_uid or pod.key, pod.labels.get("controller-revision-hash"), containers))
        if key not in self._templates:
            try:
                packed = pack(of_watch_line(change.line, self._redactor))
            except Unreadable:
                return None
            # Identical pods without a controller are usually created in a row. Let them share one copy.
            if packed != self._last_template:
                self._last_template = packed
            self._templates[key] = self._last_template
        return MeteredPod(pod.name, self._templates[key], pod.created_at or pod.first_seen, "kubelet", pod.spec, key)

    def _buffer(
        self,
        pod: PodRecord,
        metered: MeteredPod,
        readings: Iterable[ContainerReading],
        at: datetime,
        stopping_since: datetime | None,
    ) -> None:
        key, state = envelope_key(pod, self._state), UNREADY if metered.is_unready else RUNNING
        # The same order as in the template. Ephemeral containers are left out of both.
        containers = metered.spec.containers + metered.spec.init_containers
        for reading in readings:
            for index, container in enumerate(containers):
                if container.name == reading.container:
                    packed = READING.pack(
                        reading.second,
                        _estimated_start(pod, at) if reading.started is None else reading.started,
                        STOPPING if stopping_since and stopping_since.timestamp() <= reading.second else state,
                        UNKNOWN if reading.cpu is None else reading.cpu,
                        UNKNOWN if reading.memory is None else reading.memory,
                        UNKNOWN if reading.storage is None else reading.storage,
                    )
                    self.buffer.add(key, metered, index, packed, at)
                    break


def _estimated_start(pod: PodRecord, at: datetime) -> int:
    return int((pod.bound_at or pod.created_at or at - timedelta(days=1)).timestamp())


def _failure_of(bundle: Bundle) -> UsageFailure | None:
    # A SIGKILL that nothing explains is often an OOM kill whose report was lost.
    if bundle.cause is Cause.UNEXPLAINED_SIGKILL:
        seconds = (bundle.last_seen - bundle.first_seen).total_seconds()
        return UsageFailure(
            cause=bundle.cause,
            at=bundle.last_seen,
            container=bundle.container,
            kills=bundle.occurrences,
            is_loop=seconds < (bundle.occurrences - 1) * SETTLED_SECONDS,
        )
    if bundle.oom and bundle.oom.runtime and bundle.oom.runtime != "gpu":
        times = tuple(crash.at for crash in bundle.oom.kills)
        return UsageFailure(
            cause=bundle.cause, at=times[-1], container=bundle.container, kills=bundle.occurrences, kill_times=times
        )
    if (oom := bundle.oom) and not oom.runtime:
        kills = [kill for kill in oom.kills if kill.cause.category is Category.CONTAINER_OOM]
        # A child's kill that only the kernel reported did not end the run.
        ends = [kill.at for kill in kills if kill.process == "main" or kill.reason]
        return UsageFailure(
            cause=bundle.cause,
            at=bundle.last_seen,
            container=bundle.container,
            kills=len(kills) + oom.kills_omitted,
            limit=max((kill.limit or 0 for kill in kills if kill.cause is Cause.MEMORY_LIMIT), default=0) or None,
            kill_times=tuple(kill.at for kill in kills),
            is_leak=oom.pattern is UsagePattern.LEAK,
            is_loop=len(ends) > 1 and (ends[-1] - ends[-2]).total_seconds() < SETTLED_SECONDS,
        )
    if bundle.cause is Cause.STORAGE_LIMIT:
        # The sizeLimit of an emptyDir volume is not a container's limit.
        is_container_limit = not _exceeded_empty_dir(bundle.evidence)
        return UsageFailure(cause=bundle.cause, at=bundle.last_seen, is_storage_limit=is_container_limit)
    is_eviction = bundle.category is Category.NODE_PRESSURE_EVICTION and bundle.cause is not Cause.PRESSURE_ADMISSION
    return (
        UsageFailure(cause=bundle.cause, at=bundle.last_seen, usage=_usage_at_eviction(bundle)) if is_eviction else None
    )


def _usage_at_eviction(bundle: Bundle) -> dict[str, int]:
    """The kubelet's own figures, which are later than any sample."""
    containers = bundle.eviction.containers if bundle.eviction else ()
    return {container.name: container.usage for container in containers if container.usage}


def _exceeded_empty_dir(evidence: Evidence) -> bool:
    """The kubelet's message can be in the pod's status, in a pod condition or in an event."""
    status = (evidence.pod or {}).get("status") or {}
    reports = (status, *(status.get("conditions") or ()), *evidence.events)
    messages = (report.get("message") or report.get("note") for report in reports if isinstance(report, dict))
    return any(_EMPTY_DIR_EXCEEDED.search(str(message)) for message in messages)

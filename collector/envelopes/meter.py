"""Joins readings and failures to the version of the pod that they are of, and holds them until they are stored."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice

import msgspec

from collector.envelopes import template as templates
from collector.envelopes.record import RUNNING, STOPPING, UNKNOWN, UNREADY, Delta, Failure, Origin, Stint, WorkloadKey
from collector.envelopes.template import Template
from collector.incidents import workloads
from collector.incidents.bundle import Bundle
from collector.incidents.causes import Category, Cause
from collector.incidents.picture import Picture
from collector.incidents.redaction import Redactor
from collector.kube.decoding import Unreadable
from collector.kube.pod import Pod, PodSpec
from collector.kube.records import PodRecord
from collector.observations import Change, UsageHistory
from collector.signals.readings import Reading
from collector.signals.usage import Pattern

# At 48 bytes each. Past this the oldest are dropped, which the coverage of their envelopes shows.
MAX_HELD = 1_000_000
_MAX_PARKED, _MAX_TEMPLATES = 200_000, 8192


@dataclass(slots=True)
class _Known:
    template: Template
    spec: PodSpec
    is_unready: bool = False


class Meter:
    def __init__(self, picture: Picture, redactor: Redactor) -> None:
        self._picture, self._redactor = picture, redactor
        self._pods: dict[str, _Known] = {}
        self._templates: dict[tuple[object, ...], Template] = {}
        self._deltas: dict[WorkloadKey, Delta] = {}  # The oldest first.
        self._began_at: dict[WorkloadKey, datetime] = {}
        self._parked: dict[str, list[Reading]] = {}  # Of pods that have not been seen yet.
        self._parked_count = self.held = 0

    def add_pod(self, pod: Pod, record: PodRecord, change: Change) -> None:
        known = self._pods.get(record.key)
        if known is None or known.spec is not record.spec:
            if (template := self._template(record, change)) is None:
                return
            known = self._pods[record.key] = _Known(template, record.spec)
        ready = None if record.is_ready else pod.status.condition("Ready")
        known.is_unready = ready is not None and ready.status == "False"
        if self._parked:
            parked = [*self._parked.pop(record.key, ()), *self._parked.pop(record.qualified_name, ())]
            self._parked_count -= len(parked)
            self.add_readings(parked, change.at)

    def add_readings(self, readings: Iterable[Reading], at: datetime) -> None:
        for reading in readings:
            pod = self._pod(reading.pod)
            if pod is None or (known := self._pods.get(pod.key)) is None:
                if self._parked_count < _MAX_PARKED:
                    self._parked.setdefault(reading.pod, []).append(reading)
                    self._parked_count += 1
                continue
            is_stopping = pod.deleting_since is not None and pod.deleting_since.timestamp() <= reading.second
            state = STOPPING if is_stopping else UNREADY if known.is_unready else RUNNING
            self._add(pod, known.template, pod.name, reading, state, at, "kubelet")

    def add_history(self, history: UsageHistory) -> None:
        """Of the pods that a known one stands for."""
        if (pod := self._pod(history.like)) and (known := self._pods.get(pod.key)):
            for reading in history.readings:
                self._add(pod, known.template, reading.pod, reading, RUNNING, history.at, "prometheus")

    def failures_in(self, revisions: Iterable[Bundle]) -> list[Delta]:
        """Apart from the readings, to be stored with the incidents themselves."""
        deltas: dict[WorkloadKey, Delta] = {}
        for bundle in revisions:
            failure = None if bundle.withdrawn else _failure_of(bundle)
            pod = self._picture.pods.get(bundle.pod.uid or str(bundle.pod)) if bundle.pod else None
            if failure and pod and (known := self._pods.get(pod.key)):
                key = workload_of(pod, self._picture)
                _stint(deltas.setdefault(key, Delta(key)), pod, pod.name, known.template, "kubelet").failures[
                    bundle.id
                ] = failure
            elif failure is None and bundle.revision > 1 and bundle.workload and bundle.node:
                key = WorkloadKey(bundle.namespace, bundle.workload.kind, bundle.workload.name)
                deltas.setdefault(key, Delta(key)).withdrawn.add(bundle.id)
        return list(deltas.values())

    def due(self, before: datetime | None, most: int) -> list[WorkloadKey]:
        """The workloads whose readings have waited longest, and since before that time if one is given."""
        return [key for key in islice(self._deltas, most) if before is None or self._began_at[key] <= before]

    def take(self, keys: Collection[WorkloadKey]) -> list[Delta]:
        taken = [self._deltas.pop(key) for key in keys if key in self._deltas]
        for delta in taken:
            self.held -= delta.size
            del self._began_at[delta.key]
        return taken

    def versions(self) -> Iterator[list[PodRecord]]:
        """The pods that have run, in groups of one controller and template."""
        groups: dict[tuple[str, int], list[PodRecord]] = {}
        for key, known in self._pods.items():
            if (pod := self._picture.pods.get(key)) and pod.node:
                groups.setdefault((pod.controller_uid or key, id(known.template)), []).append(pod)
        return iter(groups.values())

    def forget(self) -> None:
        self._pods = {key: known for key, known in self._pods.items() if key in self._picture.pods}
        # They are of namespaces that are not watched.
        self._parked, self._parked_count = {}, 0

    def _pod(self, key: str) -> PodRecord | None:
        """A static pod is known to its kubelet by name alone."""
        pods = self._picture.pods
        return pods.get(key) or next(
            (pods[each] for each in reversed(self._picture.namesakes(key)) if each in pods), None
        )

    def _template(self, pod: PodRecord, change: Change) -> Template | None:
        """Replicas share that of the first, so that what a webhook gives each of them makes no version."""
        containers = msgspec.msgpack.encode((pod.spec.containers, pod.spec.init_containers))
        key = pod.controller_uid or pod.key, pod.labels.get("controller-revision-hash"), containers
        if key not in self._templates:
            try:
                template = templates.of_watch_line(change.line, self._redactor)
            except Unreadable:
                return None
            if len(self._templates) >= _MAX_TEMPLATES:
                self._templates.clear()
            self._templates[key] = template
        return self._templates[key]

    def _add(
        self, pod: PodRecord, template: Template, name: str, reading: Reading, state: int, at: datetime, origin: Origin
    ) -> None:
        own = template.container(reading.container)
        if own is None:  # A debugging container.
            return
        key = workload_of(pod, self._picture)
        if key not in self._deltas:
            self._deltas[key], self._began_at[key] = Delta(key), at
        delta, began = self._deltas[key], pod.bound_at or pod.created_at or at - timedelta(days=1)
        figures = (UNKNOWN if each is None else each for each in (reading.cpu, reading.memory, reading.storage))
        started = int(began.timestamp()) if reading.started is None else reading.started
        _stint(delta, pod, name, template, origin).add(reading.container, reading.second, started, state, *figures)
        delta.size, self.held = delta.size + 1, self.held + 1
        if self.held > MAX_HELD:
            self.take(self.due(None, 1))


def workload_of(pod: PodRecord, picture: Picture) -> WorkloadKey:
    if pod.owner is None or pod.is_static:
        return WorkloadKey(pod.namespace, "Pod", pod.name)
    top = picture.top_owners.get(pod.owner.uid) or workloads.deduce(pod.owner, pod.labels, pod.created_at)
    return WorkloadKey(pod.namespace, top.kind, top.name)


def _stint(delta: Delta, pod: PodRecord, name: str, template: Template, origin: Origin) -> Stint:
    if (key := (name, id(template), origin)) not in delta.stints:
        delta.stints[key] = Stint(name, template, pod.created_at or pod.first_seen, origin)
    return delta.stints[key]


def _failure_of(bundle: Bundle) -> Failure | None:
    if oom := bundle.oom:
        kills = [each for each in oom.kills if each.cause.category is Category.CONTAINER_OOM]
        return Failure(
            cause=bundle.cause,
            at=bundle.last_seen,
            container=bundle.container,
            kills=len(kills) + oom.kills_omitted,
            limit=max((each.limit or 0 for each in kills if each.cause is not Cause.NODE_MEMORY), default=0) or None,
            kill_times=tuple(each.at for each in kills),
            is_leak=oom.pattern is Pattern.LEAK,
        )
    is_eviction = bundle.category is Category.NODE_PRESSURE_EVICTION and bundle.cause is not Cause.PRESSURE_ADMISSION
    if is_eviction or bundle.cause is Cause.STORAGE_LIMIT:
        # An emptyDir's own sizeLimit is no container's limit.
        of_a_container = bundle.cause is Cause.STORAGE_LIMIT and "emptydir" not in bundle.summary.lower()
        return Failure(cause=bundle.cause, at=bundle.last_seen, is_storage_limit=of_a_container)
    return None

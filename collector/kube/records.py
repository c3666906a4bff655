"""The compact record that Inquest keeps of every pod in the cluster."""

import sys
from datetime import datetime
from operator import attrgetter
from typing import Any, TypeVar

import msgspec
from msgspec.structs import astuple, replace

from collector.kube import requests
from collector.kube.meta import ObjectMeta, OwnerReference, earliest, to_utc
from collector.kube.pod import FINISHED_PHASES, Container, Pod, PodSpec, Resources
from collector.kube.requests import Amounts
from collector.kube.restarts import Restarts, merge_restarts, restarts_of

T = TypeVar("T")

# The steps in a pod's life. Of two times for one step, the earlier one counts.
_STEPS = (
    "first_seen",
    "bound_at",
    "counted_from",
    "ready_at",
    "deleting_since",
    "terminating_from",
    "ended_at",
    "counted_until",
    "gone_at",
)
_times_of_steps, _encode, _EMPTY_SPEC = attrgetter(*_STEPS), msgspec.msgpack.Encoder().encode, PodSpec()


class PodRecord(msgspec.Struct, kw_only=True, omit_defaults=True, rename="camel", gc=False):
    namespace: str
    name: str
    uid: str
    at: datetime
    version: int
    labels: dict[str, str]
    owner: OwnerReference | None
    spec: PodSpec  # Without nodeName, so that replicas can share one spec.
    node: str
    phase: str
    created_at: datetime | None = None
    bound_at: datetime | None = None
    ready_at: datetime | None = None
    ended_at: datetime | None = None
    deleting_since: datetime | None = None
    gone_at: datetime | None = None
    disruption_cancelled_at: datetime | None = msgspec.field(
        default=None, name="reprievedAt"
    )  # When an announced disruption was cancelled.
    restarts: dict[str, Restarts] | None = None  # Only for containers that have ended at least once.
    is_ready: bool = False
    waiting: str = ""  # Why one of the containers is not running.

    # What the scheduler counts. The times are from Inquest's clock, so that a past state can be rebuilt as it was seen.
    requests: Amounts = {}
    is_resizing: bool = False
    first_seen: datetime
    counted_from: datetime | None = None
    counted_until: datetime | None = None
    terminating_from: datetime | None = None
    nominated: str = ""
    nominated_at: datetime | None = None
    dumped: bool = False

    @classmethod
    def of(cls, pod: Pod, at: datetime, *, deleted: bool = False, dumped: bool = False) -> "PodRecord":
        meta, status, node = pod.metadata, pod.status, pod.spec.node_name
        record = cls(
            namespace=sys.intern(meta.namespace or "default"),
            name=meta.name,
            uid=meta.uid,
            at=at,
            version=meta.version,
            labels=meta.labels,
            owner=meta.controller,
            spec=_shared_spec(pod.spec),
            node=sys.intern(node),
            phase=sys.intern(status.phase),
            created_at=to_utc(meta.creation_timestamp),
            deleting_since=pod.deleting_since(),
            gone_at=at if deleted else None,
            restarts=restarts_of(status),
            first_seen=at,
            counted_from=at if node else None,
            counted_until=at if deleted or status.phase in FINISHED_PHASES else None,
            terminating_from=at if meta.deletion_timestamp else None,
            dumped=dumped,
        )
        if (resizing := requests.while_resizing(pod)) is not None:
            record.requests, record.is_resizing = resizing, True
        if status.nominated_node_name and not node:
            record.nominated, record.nominated_at = status.nominated_node_name, at
        for condition in status.conditions:
            if condition.type == "PodScheduled" and condition.status == "True":
                bound_at = to_utc(condition.last_transition_time)
                # Most pods are bound in the second of their creation, and then need only one object for both times.
                record.bound_at = record.created_at if bound_at == record.created_at else bound_at
            elif condition.type == "Ready" and condition.status == "True":
                record.ready_at, record.is_ready = to_utc(condition.last_transition_time) or at, True
            elif condition.type == "DisruptionTarget" and condition.status == "False":
                record.disruption_cancelled_at = to_utc(condition.last_transition_time) or at
        if not record.is_ready:
            reasons = (container.state.waiting.reason for container in status.containers if container.state.waiting)
            record.waiting = next(reasons, "")
        if node and not record.bound_at:
            record.bound_at = to_utc(status.start_time) or at
        if status.phase in FINISHED_PHASES:
            record.ended_at = pod.stopped_at() or at
        return record

    @property
    def key(self) -> str:
        return self.uid or self.qualified_name

    @property
    def qualified_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def controller_uid(self) -> str:
        """The UID of the controller that would replace the pod. A mirror pod's owner is a Node, which does not."""
        return self.owner.uid if self.owner and self.owner.kind != "Node" else ""

    @property
    def is_static(self) -> bool:
        return self.owner is not None and self.owner.kind == "Node"

    @property
    def is_daemon(self) -> bool:
        return self.owner is not None and self.owner.kind == "DaemonSet"

    @property
    def claim_names(self) -> list[str]:
        return list(dict.fromkeys(name for volume in self.spec.volumes if (name := volume.claim_name(self.name))))

    @property
    def scheduling_state(self) -> tuple[object, ...]:
        """The fields, other than labels, that affect where other pods can be scheduled."""
        times = self.counted_from, self.counted_until, self.terminating_from, self.nominated_at
        return self.node, self.requests, self.nominated, times

    def merged(self, other: "PodRecord | None") -> "PodRecord":
        """Returns the newer state, with the earliest known time of each step in the pod's life."""
        if other is None:
            return self
        newer, older = (self, other) if (self.at, self.version) >= (other.at, other.version) else (other, self)
        merged = replace(newer)
        merged.node = newer.node or older.node
        merged.restarts = merge_restarts(newer.restarts, older.restarts)
        for step, at in zip(_STEPS, _times_of_steps(older), strict=True):
            if at and ((own := getattr(newer, step)) is None or at <= own):
                setattr(merged, step, at)
        if cancelled_at := older.disruption_cancelled_at:
            merged.disruption_cancelled_at = max(cancelled_at, newer.disruption_cancelled_at or cancelled_at)
        # A nomination ends with the binding, but a sheet for an earlier time must still count the nomination.
        if newer.node and not newer.nominated:
            merged.nominated, merged.nominated_at = older.nominated, older.nominated_at
        elif newer.nominated == older.nominated:
            merged.nominated_at = earliest((newer.nominated_at, older.nominated_at))
        return merged

    def is_still_ready_in(self, pod: Pod) -> bool:
        """Whether the pod was and is ready, and merging this newer state would change only `at` and `version`."""
        meta, status, ready_at, bound_at = pod.metadata, pod.status, self.ready_at, self.bound_at
        if not (self.is_ready and ready_at and bound_at) or self.is_resizing or meta.deletion_timestamp:
            return False
        is_ready = is_bound = False
        for condition in status.conditions:
            if (kind := condition.type) == "DisruptionTarget":
                return False
            if kind in ("Ready", "PodScheduled"):
                since = to_utc(condition.last_transition_time)
                if condition.status != "True" or not since or since < (ready_at if kind == "Ready" else bound_at):
                    return False
                is_ready, is_bound = is_ready or kind == "Ready", is_bound or kind == "PodScheduled"
        return (
            is_ready
            and is_bound
            and status.phase == self.phase == "Running"
            and pod.spec.node_name == self.node != ""
            and (meta.name, meta.namespace, meta.creation_timestamp) == (self.name, self.namespace, self.created_at)
            and meta.labels == self.labels
            and meta.controller == self.owner
            and _shared_spec(pod.spec) == self.spec
            and restarts_of(status) == self.restarts
            and requests.while_resizing(pod) is None
        )

    def manifest(self) -> dict[str, Any]:
        """A substitute for the full manifest, for a pod whose own status never showed the failure."""
        metadata = ObjectMeta(
            namespace=self.namespace,
            name=self.name,
            uid=self.uid,
            labels=self.labels,
            owner_references=(self.owner,) if self.owner else (),
            creation_timestamp=self.created_at,
        )
        spec = replace(self.spec, node_name=self.node)
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": {"phase": self.phase}}
        manifest: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(pod))
        return manifest


class SharedParts:
    """Gives pods a single copy of what they have in common: replicas their whole spec, and others parts of it."""

    # A small cache is enough: similar pods without a controller arrive together, and other pods share with a sibling.
    _CAPACITY = 4096

    def __init__(self) -> None:
        # By the hash of their encoding, because the encoding itself would take as much memory as sharing saves.
        self._parts: dict[int, Any] = {}
        self._amounts: dict[int, Amounts] = {}
        self._specs: dict[int, tuple[PodSpec, Amounts]] = {}

    def share(self, record: PodRecord, known: PodRecord | None) -> PodRecord:
        """`known` is the pod's earlier record or a sibling's. Also sets the requests, computed once per template."""
        record.labels = known.labels if known and known.labels == record.labels else self._intern(record.labels)
        record.owner = known.owner if known and known.owner == record.owner else self._intern(record.owner)
        if known and known.spec == record.spec and not known.is_resizing:
            record.spec, requested = known.spec, known.requests
        else:
            record.spec, requested = self._intern_spec(record.spec, known)
        record.requests = record.requests if record.is_resizing else requested
        return record

    def _intern_spec(self, spec: PodSpec, known: PodRecord | None) -> tuple[PodSpec, Amounts]:
        """The pods of a DaemonSet or StatefulSet differ only in their affinity or their claims."""
        key = hash(_encode(spec))
        if (shared := self._specs.get(key)) and shared[0] == spec:
            return shared
        pairs = zip(astuple(spec), astuple(known.spec if known else _EMPTY_SPEC), strict=True)
        spec = PodSpec(*[other if own == other else self._intern_field(own) for own, other in pairs])
        return self._store(self._specs, key, (spec, self._requests(spec)))

    def _requests(self, spec: PodSpec) -> Amounts:
        """Exact arithmetic is slow, and many templates have the same sizes."""
        groups = spec.containers, spec.init_containers
        sizes = [[(container.resources, container.restart_policy) for container in group] for group in groups]
        key = hash(_encode((sizes, spec.resources, spec.overhead)))
        return self._amounts.get(key) or self._store(self._amounts, key, requests.effective(spec))

    def _intern_field(self, field: Any) -> Any:
        if isinstance(field, tuple) and field and isinstance(field[0], Container):
            return tuple([self._intern_container(container) for container in field])
        return self._intern(field)

    def _intern_container(self, container: Container) -> Container:
        if (resources := container.resources) and resources.limits == resources.requests:
            resources = Resources(resources.requests, resources.requests)
        return replace(container, name=self._intern(container.name), resources=self._intern(resources))

    def _intern(self, part: T) -> T:
        key = hash(_encode(part))
        shared: T | None = self._parts.get(key)
        return shared if shared is not None and shared == part else self._store(self._parts, key, part)

    def _store(self, cache: dict[int, T], key: int, part: T) -> T:
        if len(cache) >= self._CAPACITY:
            cache.clear()
        cache[key] = part
        return part


def _shared_spec(spec: PodSpec) -> PodSpec:
    """Drops volumes such as the token's, whose name differs in each pod and would stop replicas from sharing a spec."""
    volumes = spec.volumes and tuple([volume for volume in spec.volumes if volume.uses_storage])
    return replace(spec, node_name="", volumes=volumes)

"""The little that is kept of every pod in the cluster."""

import sys
from datetime import datetime
from typing import Any, TypeVar

import msgspec

from collector.kube import requests
from collector.kube.meta import ObjectMeta, OwnerReference, moment
from collector.kube.pod import FINISHED_PHASES, Pod, PodSpec
from collector.kube.requests import Amounts
from collector.kube.restarts import Restarts, merge_restarts, restarts_of
from collector.kube.storage import Volume

T = TypeVar("T")


class PodRecord(msgspec.Struct, kw_only=True, omit_defaults=True, rename="camel", gc=False):
    namespace: str
    name: str
    uid: str
    at: datetime
    version: int
    labels: dict[str, str]
    owner: OwnerReference | None
    spec: PodSpec  # Without its node, so that replicas can share it.
    node: str
    phase: str
    created_at: datetime | None = None
    bound_at: datetime | None = None
    ready_at: datetime | None = None
    ended_at: datetime | None = None
    deleting_since: datetime | None = None
    gone_at: datetime | None = None
    reprieved_at: datetime | None = None  # When a disruption that had been announced was called off.
    restarts: dict[str, Restarts] | None = None  # Of the containers that have ever ended.
    is_ready: bool = False
    waiting: str = ""  # Why a container of it is not running.

    # What the scheduler goes by. These times are our own, so that the cluster can be recalled as it was seen.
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
            spec=msgspec.structs.replace(pod.spec, node_name="", volumes=_kept_volumes(pod.spec)),
            node=sys.intern(node),
            phase=sys.intern(status.phase),
            created_at=moment(meta.creation_timestamp),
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
                record.bound_at = moment(condition.last_transition_time)
            elif condition.type == "Ready" and condition.status == "True":
                record.ready_at, record.is_ready = moment(condition.last_transition_time) or at, True
            elif condition.type == "DisruptionTarget" and condition.status == "False":
                record.reprieved_at = moment(condition.last_transition_time) or at
        if not record.is_ready:
            record.waiting = next((each.state.waiting.reason for each in status.containers if each.state.waiting), "")
        if node and not record.bound_at:
            record.bound_at = moment(status.start_time) or at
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
        """Of the controller that would replace it. A static pod's mirror is owned by its Node."""
        return self.owner.uid if self.owner and not self.is_static else ""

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
    def footprint(self) -> tuple[object, ...]:
        """All of it that bears on where other pods can go, but for its labels."""
        return (
            self.node,
            self.requests,
            self.counted_from,
            self.counted_until,
            self.terminating_from,
            self.nominated,
            self.nominated_at,
        )

    def merged(self, other: "PodRecord | None") -> "PodRecord":
        """The newer state, with the first time that each thing happened."""
        if other is None:
            return self
        newer, older = (self, other) if (self.at, self.version) >= (other.at, other.version) else (other, self)
        # A nomination ends with the binding, but a sheet of the time before must still count it.
        nominee = older if newer.node and not newer.nominated else newer
        same_nominee = nominee.nominated == older.nominated
        return msgspec.structs.replace(
            newer,
            first_seen=min(newer.first_seen, older.first_seen),
            counted_from=_first(newer.counted_from, older.counted_from),
            counted_until=_first(newer.counted_until, older.counted_until),
            terminating_from=_first(newer.terminating_from, older.terminating_from),
            nominated=nominee.nominated,
            nominated_at=_first(nominee.nominated_at, older.nominated_at) if same_nominee else nominee.nominated_at,
            node=newer.node or older.node,
            bound_at=_first(newer.bound_at, older.bound_at),
            ready_at=_first(newer.ready_at, older.ready_at),
            restarts=merge_restarts(newer.restarts, older.restarts),
            ended_at=_first(newer.ended_at, older.ended_at),
            deleting_since=_first(newer.deleting_since, older.deleting_since),
            gone_at=_first(newer.gone_at, older.gone_at),
            reprieved_at=_last(newer.reprieved_at, older.reprieved_at),
        )

    def manifest(self) -> dict[str, Any]:
        """Stands in for the whole Pod where its own status never showed the failure."""
        metadata = ObjectMeta(
            namespace=self.namespace,
            name=self.name,
            uid=self.uid,
            labels=self.labels,
            owner_references=(self.owner,) if self.owner else (),
            creation_timestamp=self.created_at,
        )
        spec = msgspec.structs.replace(self.spec, node_name=self.node)
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": {"phase": self.phase}}
        manifest: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(pod))
        return manifest


class SharedParts:
    """Gives the replicas of one template a single copy of their spec, labels and owner."""

    # Pods with no controller are listed and created together, and the rest have a sibling to share with.
    _CAPACITY = 8192

    def __init__(self) -> None:
        self._parts: dict[tuple[type, bytes], Any] = {}

    def share(self, record: PodRecord, known: PodRecord | None) -> PodRecord:
        """`known` is its earlier state, or a sibling. Also fills in its requests, which each template has once."""
        record.labels = known.labels if known and known.labels == record.labels else self._one(record.labels)
        record.owner = known.owner if known and known.owner == record.owner else self._one(record.owner)
        if known and known.spec == record.spec and not known.is_resizing:
            record.spec, asked = known.spec, known.requests
        else:
            key = PodSpec, msgspec.msgpack.encode(record.spec)
            record.spec, asked = self._parts.get(key) or self._keep(key, _new_spec(record.spec, known))
        record.requests = record.requests if record.is_resizing else asked
        return record

    def _one(self, part: T) -> T:
        key = type(part), msgspec.msgpack.encode(part)
        shared: T = self._parts[key] if key in self._parts else self._keep(key, part)
        return shared

    def _keep(self, key: tuple[type, bytes], part: T) -> T:
        if len(self._parts) >= self._CAPACITY:
            self._parts.clear()
        self._parts[key] = part
        return part


def _new_spec(spec: PodSpec, known: PodRecord | None) -> tuple[PodSpec, Amounts]:
    """The pods of a DaemonSet or StatefulSet differ only in their affinity or their claims."""
    if known:
        pairs = zip(msgspec.structs.astuple(spec), msgspec.structs.astuple(known.spec), strict=True)
        spec = PodSpec(*(other if own == other else own for own, other in pairs))
    asked = requests.effective(spec)
    return spec, known.requests if known and known.requests == asked else asked


def _kept_volumes(spec: PodSpec) -> tuple[Volume, ...]:
    """Each pod's token has a volume of its own name, which would keep replicas from sharing their spec."""
    return tuple(
        [
            volume
            for volume in spec.volumes
            if volume.empty_dir or volume.persistent_volume_claim or volume.ephemeral or volume.inline_disk
        ]
    )


def _first(one: datetime | None, other: datetime | None) -> datetime | None:
    return min(one, other) if one and other else one or other


def _last(one: datetime | None, other: datetime | None) -> datetime | None:
    return max(one, other) if one and other else one or other

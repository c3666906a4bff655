"""The little that is kept of every pod in the cluster."""

import sys
from datetime import datetime
from typing import Any, TypeVar

import msgspec

from collector.incidents.evidence.restarts import Restarts, merge_restarts, restarts_of
from collector.kube.meta import ObjectMeta, OwnerReference, moment
from collector.kube.pod import FINISHED_PHASES, Pod, PodSpec, Volume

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

    @classmethod
    def of(cls, pod: Pod, at: datetime, *, deleted: bool) -> "PodRecord":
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
        )
        for condition in status.conditions:
            if condition.type == "PodScheduled" and condition.status == "True":
                record.bound_at = moment(condition.last_transition_time)
            elif condition.type == "Ready" and condition.status == "True":
                record.ready_at = moment(condition.last_transition_time) or at
            elif condition.type == "DisruptionTarget" and condition.status == "False":
                record.reprieved_at = moment(condition.last_transition_time) or at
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

    def merged(self, other: "PodRecord | None") -> "PodRecord":
        """The newer state, with the first time that each thing happened."""
        if other is None:
            return self
        newer, older = (self, other) if (self.at, self.version) >= (other.at, other.version) else (other, self)
        return msgspec.structs.replace(
            newer,
            # What has not changed stays shared with the other replicas.
            labels=older.labels if older.labels == newer.labels else newer.labels,
            owner=older.owner if older.owner == newer.owner else newer.owner,
            spec=older.spec if older.spec == newer.spec else newer.spec,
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

    # Replicas are listed and created together, so forgetting the oldest parts costs little.
    _CAPACITY = 8192

    def __init__(self) -> None:
        self._parts: dict[tuple[type, bytes], Any] = {}

    def share(self, record: PodRecord) -> PodRecord:
        record.spec = self._one(record.spec)
        record.labels = self._one(record.labels)
        record.owner = self._one(record.owner)
        return record

    def _one(self, part: T) -> T:
        if len(self._parts) >= self._CAPACITY:
            self._parts.clear()
        shared: T = self._parts.setdefault((type(part), msgspec.msgpack.encode(part)), part)
        return shared


def _kept_volumes(spec: PodSpec) -> tuple[Volume, ...]:
    """Each pod's token has a volume of its own name, which would keep replicas from sharing their spec."""
    return tuple([volume for volume in spec.volumes if volume.empty_dir is not None])


def _first(one: datetime | None, other: datetime | None) -> datetime | None:
    return min(one, other) if one and other else one or other


def _last(one: datetime | None, other: datetime | None) -> datetime | None:
    return max(one, other) if one and other else one or other

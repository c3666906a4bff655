"""The replicas that each Deployment asks for, and which controllers were deleted.

Inquest watches only the metadata of ReplicaSets and Jobs. A Deployment writes its replica count to an annotation
of its ReplicaSets. Other controllers write it nowhere in their metadata.
"""

from collections.abc import Container
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from collector.kube.meta import ObjectMeta, OwnerReference
from collector.observations import Change, Listed
from collector.state.owner_revisions import OwnerRevision
from collector.state.replicas.keys import ReplicaKey, key_of_controller

_KEPT = timedelta(hours=1)


class Scale(NamedTuple):
    at: datetime
    revision: int
    is_deleted: bool
    replicas: int


@dataclass(slots=True)
class _Known:
    scales: list[Scale]
    seen_at: datetime


class Scales:
    def __init__(self, *, live: bool) -> None:
        self._is_live = live
        self._known: dict[ReplicaKey, _Known] = {}

    def of(self, key: ReplicaKey) -> list[Scale]:
        """Oldest first."""
        return _changes(self._known[key].scales) if key in self._known else []

    def add(self, metadata: ObjectMeta, change: Change, revision: OwnerRevision | None) -> ReplicaKey | None:
        """Takes a ReplicaSet or a Job. Returns its workload if the object says anything of it."""
        is_deleted, owner = change.deleted or metadata.deletion_timestamp is not None, metadata.controller
        if owner and revision and revision.desired_replicas is not None:
            key = ReplicaKey(metadata.namespace, owner.kind, owner.name)
            scale = Scale(change.at, revision.revision or 0, is_deleted, 0 if is_deleted else revision.desired_replicas)
        elif is_deleted:
            itself = OwnerReference(change.resource.kind, metadata.name, metadata.uid)
            key, scale = key_of_controller(metadata.namespace, itself, metadata.labels), Scale(change.at, 0, True, 0)
            if not key.instance:  # One of several ReplicaSets, which need not be the newest.
                return None
        else:
            return None
        known = self._known.setdefault(key, _Known([], change.at))
        known.seen_at = max(known.seen_at, change.at)
        known.scales.append(scale)
        if self._is_live:
            scales = _changes(known.scales)
            known.scales = scales[max(0, sum(old.at < change.at - _KEPT for old in scales) - 1) :]
        return key

    def add_list(self, listed: Listed) -> list[ReplicaKey]:
        """A Deployment with no ReplicaSet in a fresh list was deleted while no watch was running."""
        missing = [
            key
            for key, known in self._known.items()
            if listed.namespace in (None, key.namespace) and known.seen_at < listed.at
            if not known.scales[-1].is_deleted
        ]
        for key in missing if self._is_live else ():
            scales = self._known[key].scales
            scales.append(Scale(listed.at, scales[-1].revision, True, 0))
        return missing

    def forget(self, *, deleted_before: datetime, followed: Container[ReplicaKey]) -> None:
        for key, known in list(self._known.items()):
            if known.scales[-1].is_deleted and known.scales[-1].at < deleted_before and key not in followed:
                del self._known[key]


def _changes(scales: list[Scale]) -> list[Scale]:
    """Only the newest ReplicaSet counts, because one that is scaled to zero keeps its old annotation."""
    changes: list[Scale] = []
    for scale in sorted(scales):
        last = changes[-1] if changes else None
        if last is None or (scale[1:] != last[1:] and (last.is_deleted or scale.revision >= last.revision)):
            changes.append(scale)
    return changes

"""The parts that all objects share: metadata, references, conditions and times."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime

import msgspec

from collector.kube.integers import Int64


class View(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    """Decoded JSON holds no cycles, so the garbage collector need not track it."""


class _FrozenView(msgspec.Struct, rename="camel", omit_defaults=True, gc=False, frozen=True):
    pass


class OwnerReference(_FrozenView, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class ObjectReference(_FrozenView, frozen=True):
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""
    field_path: str = ""


class ObjectMeta(View):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str | Int64 = ""
    generation: Int64 = 0
    labels: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: Int64 | None = None

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return self.owner_references[0] if self.owner_references else None

    @property
    def version(self) -> int:
        """The resourceVersion as a number, to order two states of one object that were seen at the same time."""
        text = str(self.resource_version)
        return int(text) if text.isdecimal() and len(text) < 19 else 0


class Condition(View):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class KubeObject(View):
    """An object with the usual metadata."""

    metadata: ObjectMeta

    def latest_time(self) -> datetime | None:
        return to_utc(self.metadata.creation_timestamp)


class PartialObjectMetadata(KubeObject):
    """A ReplicaSet or Job, of which only the owner matters."""


def stable_uid(uid: str) -> str:
    """Drops a static pod's UID: the kubelet uses a hash of the pod's file, which is not the mirror pod's UID."""
    return "" if len(uid) == 32 and re.fullmatch(r"[0-9a-f]{32}", uid) else uid


def to_utc(at: datetime | None) -> datetime | None:
    """The time in UTC, or None for the zero values that Go and container runtimes write for "never"."""
    if at is None or not 1970 < at.year < 3000:
        return None
    if at.tzinfo is UTC:
        return at
    return to_utc(at.astimezone(UTC)) if at.tzinfo else at.replace(tzinfo=UTC)


def earliest(times: Iterable[datetime | None]) -> datetime | None:
    """A loop is twice as fast as `min` here, and every event calls this."""
    first = None
    for time in times:
        if time and (at := to_utc(time)) and (first is None or at < first):
            first = at
    return first


def latest(times: Iterable[datetime | None]) -> datetime | None:
    last = None
    for time in times:
        if time and (at := to_utc(time)) and (last is None or at > last):
            last = at
    return last

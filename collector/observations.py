"""One thing seen at one time. The watcher, a recording and a dump all yield these."""

from datetime import datetime
from typing import Annotated, Any

import msgspec

from collector.kernel.reports import Report
from collector.kube.audit import AuditRequest
from collector.kube.availability import Unavailable
from collector.kube.configz import Configz, KubeletConfig
from collector.kube.decoding import Decoder, parse_json
from collector.kube.resources import Object, Resource
from collector.kube.summary import Summary
from collector.signals.readings import ContainerReading, readings_of
from collector.signals.sample import Sample, read_summary

# In place of the name of a pod, container or node that text does not name. No real name has brackets.
UNNAMED = "(unnamed)"
MANIFEST = "Manifest"  # Stands in for the controller of a pod that a person tried to create.
DCGM = "dcgm"  # The source of a gap that can hide only a device fault.
_SUMMARY, _CONFIGZ = Decoder(Summary), Decoder(Configz)


class Change(msgspec.Struct, gc=False):
    """An object was added, modified or deleted."""

    at: datetime
    resource: Resource
    type: str
    object: Object
    line: bytes  # The whole watch line. It is decoded fully only if the object is kept as evidence.
    dumped: bool = False  # From a dump. `at` is then only the newest time that the object mentions.

    @classmethod
    def from_line(cls, resource: Resource, line: bytes, at: datetime) -> "Change":
        event = resource.decoder.decode(line)
        return cls(at, resource, event.type, event.object, line)

    @classmethod
    def from_item(cls, resource: Resource, item: bytes | msgspec.Raw, at: datetime) -> "Change":
        return cls.from_line(resource, b"".join((b'{"type":"ADDED","object":', item, b"}")), at)

    @property
    def deleted(self) -> bool:
        return self.type == "DELETED"

    def manifest(self) -> dict[str, Any]:
        """The whole object, not yet redacted. The items of a list come without their kind."""
        return {"apiVersion": self.resource.api_version, "kind": self.resource.kind, **parse_json(self.line)["object"]}


class TextObject(msgspec.Struct):
    """An object rebuilt from `kubectl describe` or a table. It shows failures; `Described` feeds the sheet."""

    change: Change
    caveats: tuple[str, ...]  # What is approximate, assumed or missing, as sentences.
    maybe_killed: tuple[str, ...] = ()  # For a `SystemOOM` with no exact time: the keys of its possible victims.
    is_fragment: bool = False  # The text is only a part of the pod's description, status or events.
    is_addition: bool = False  # Other input shows the pod more fully, so only this object's failures count.
    is_limit_doubtful: bool = False  # The memory limit may be another container's.
    may_lack_owner: bool = False  # The text may leave out the pod's owner.
    report: Report | None = None  # For an event that is rebuilt from the kernel's log.

    @property
    def at(self) -> datetime:
        return self.change.at


class ListedPod(msgspec.Struct):
    """A row of a described node's table of pods, which shows only CPU and memory."""

    namespace: str
    name: str
    requests: dict[str, int]


class NodeLoad(msgspec.Struct):
    """The pods that `kubectl describe node` lists, and the totals of their requests, with the count as `pods`."""

    pods: list[ListedPod]
    requested: dict[str, int]

    @property
    def has_totals(self) -> bool:
        return {"cpu", "memory"} <= self.requested.keys()


class Described(msgspec.Struct):
    """An object from `kubectl describe` that is complete enough for a sheet."""

    at: datetime
    change: Change
    load: NodeLoad | None = None


class Listed(msgspec.Struct):
    """A list that began at `at` is complete, so an object that was not in the list is gone."""

    at: datetime
    resource: str
    namespace: str | None = None
    fresh: bool = True  # False for a list at an old version, which may be older than what is stored.


class Sampled(msgspec.Struct):
    at: datetime
    sample: Sample
    reply: bytes = b""
    at_risk: bool | None = None  # Whether the sampler saw the node near a threshold, or moving towards one.
    readings: list[ContainerReading] = []

    @classmethod
    def from_reply(cls, node: str, reply: bytes, at: datetime) -> "Sampled":
        summary = _SUMMARY.decode(reply)
        return cls(at, read_summary(summary, node=node, at=at), reply, readings=list(readings_of(summary, at)))


class Backfilled(msgspec.Struct):
    """A node's earlier samples, from Prometheus."""

    at: datetime
    samples: list[Sample]


class UsageHistory(msgspec.Struct):
    """Usage from Prometheus, of pods with the same template as the pod `like`. Readings name pods without a UID."""

    at: datetime
    like: str
    readings: list[ContainerReading]


class KubeletConfigured(msgspec.Struct):
    at: datetime
    node: str
    config: KubeletConfig

    @classmethod
    def from_reply(cls, node: str, reply: bytes, at: datetime) -> "KubeletConfigured":
        return cls(at, node, _CONFIGZ.decode(reply).kubeletconfig)


class LogTail(msgspec.Struct, omit_defaults=True):
    at: datetime
    pod_uid: str
    container: str
    text: str
    container_id: str = ""
    missing: str = ""  # Why there is no text.


class XidSeen(msgspec.Struct):
    """The DCGM exporter showed a new Xid."""

    at: datetime
    node: str
    code: int
    device: str
    happened_at: Annotated[datetime, msgspec.Meta(tz=True)]


class Audited(msgspec.Struct):
    """A request in the API server's audit log. It says nothing of the cluster's state, so no time passes by it."""

    at: datetime
    request: AuditRequest


class Gap(msgspec.Struct, frozen=True, kw_only=True):
    """A period in which something could not be seen."""

    source: str  # `summary`, `prometheus`, `log`, `restarts`, or the resource whose watch was interrupted.
    node: str | None = None
    namespace: str | None = None
    start: datetime
    end: datetime | None = None  # None while it lasts.
    reason: str

    @property
    def at(self) -> datetime:
        return self.start

    @property
    def completeness(self) -> tuple[bool, datetime, str]:
        """Of two reports of one gap, the one with the greater value is the later report."""
        return self.end is not None, self.end or self.start, self.reason

    @property
    def identity(self) -> tuple[datetime, str, str, str]:
        return self.start, self.source, self.node or "", self.namespace or ""

    def overlaps(self, start: datetime, end: datetime | None) -> bool:
        return (end is None or self.start <= end) and (self.end is None or self.end >= start)


class RecordedPeriod(msgspec.Struct):
    """A recording covers the time from `since` until `at`."""

    at: datetime
    since: datetime


class Tick(msgspec.Struct):
    """Time has passed. A quiet incident resolves on a tick."""

    at: datetime


Observation = (
    Change
    | TextObject
    | Described
    | Listed
    | Unavailable
    | Sampled
    | Backfilled
    | UsageHistory
    | KubeletConfigured
    | LogTail
    | XidSeen
    | Audited
    | Gap
    | RecordedPeriod
    | Tick
)


class Cursor(msgspec.Struct, frozen=True):
    """How far a watch has been read, and when."""

    version: str
    at: datetime
    since: datetime  # The first list. From then on, everything outside a gap was seen.
    # A stalled process or connection reads old data. None if the watch is not checked for stalls.
    confirmed_at: datetime | None = None

    @property
    def current_at(self) -> datetime:
        """Everything before this time has been read."""
        return self.confirmed_at or self.at

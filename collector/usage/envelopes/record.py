"""The stored usage of one workload. Every part has a bounded size, and fields are only ever added."""

from array import array
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, NamedTuple

import msgspec

from collector.incidents.model.causes import Cause
from collector.signals.memory_curve import MemoryCurve
from collector.usage.envelopes.intervals import Intervals
from collector.usage.envelopes.sketch import Sketch
from collector.usage.envelopes.template import Template
from collector.util.open_values import known_values

RESOURCES = ("cpu", "memory", "ephemeral-storage")
UNKNOWN = -1
READING_WIDTH = 6
Origin = Annotated[str, known_values("kubelet", "prometheus")]
# The pod's state at the time of a reading.
RUNNING, UNREADY, STOPPING = range(3)


class WorkloadKey(NamedTuple):
    namespace: str
    kind: str
    name: str

    def __str__(self) -> str:
        return "/".join(self)


class PhaseSketches(msgspec.Struct, omit_defaults=True):
    """One resource of one container, by phase."""

    startup: Sketch = msgspec.field(default_factory=Sketch)
    steady: Sketch = msgspec.field(default_factory=Sketch)
    bursts: Sketch = msgspec.field(default_factory=Sketch)
    burst_count: int = 0
    other_peak: int | None = None  # From shutdowns, and from readings whose time was already counted.


class ContainerSketches(msgspec.Struct, omit_defaults=True):
    resources: dict[str, PhaseSketches] = {}
    samples: int = 0
    window: Intervals = []
    observed_seconds: int = 0  # The time in which at least one replica was sampled.
    origins: list[Origin] = []


class Version(msgspec.Struct):
    id: str
    template: Template
    first_seen: datetime
    last_seen: datetime
    newest_pod_at: datetime  # Versions are sorted by this, so a rollback makes an old version the newest.
    containers: dict[str, ContainerSketches] = {}


class Trend(msgspec.Struct, array_like=True):
    """The recent usage of one resource, which decides the phase of the next reading."""

    baseline: int
    startup_peak: int | None  # None after start-up has ended.
    burst_since: int | None = None


class ContainerTrack(msgspec.Struct, array_like=True):
    """The times that are already counted for one container of one pod, and its trends."""

    counted: Intervals
    last: int = 0
    started: int = 0
    trends: dict[str, Trend] = {}


# A container that is killed more often than this may never have reached its real usage.
SETTLED_SECONDS = 3600


class UsageFailure(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    cause: Cause
    at: datetime
    container: str | None = None
    kills: int = 0
    limit: int | None = None  # The memory limit at the time of the kill.
    is_leak: bool = False
    is_storage_limit: bool = False
    version: str = ""
    incidents: int = 1
    kill_times: tuple[datetime, ...] = ()  # The times of the latest kills. Not stored.
    summed_kills: int = 0  # Earlier kills of this incident that are counted in a sum, and not in `kills`.
    usage: dict[str, int] = {}  # By container: the usage of the scarce resource when the pod was evicted.
    is_loop: bool = False  # The last kill came within `SETTLED_SECONDS` of the one before.


class UsageRecord(msgspec.Struct, omit_defaults=True):
    versions: list[Version] = []  # The newest first.
    tracks: dict[str, ContainerTrack] = {}
    closed: Intervals = []  # The times of dropped tracks. A new track's samples in these times are not counted.
    failures: dict[str, UsageFailure] = {}  # By incident.
    summed_until: datetime | None = None  # Failures up to this time are kept only as sums.
    runs: dict[str, list[MemoryCurve]] = {}  # By `pod/container`, as `tracks` is. The oldest first.


@dataclass
class UsagePeriod:
    """The readings and failures of one pod that are not stored yet."""

    pod: str
    template: Template
    created_at: datetime
    origin: Origin = "kubelet"
    # By container. A reading is six numbers: time, container start time, pod state, CPU, memory and storage.
    readings: dict[str, "array[int]"] = field(default_factory=dict)
    failures: dict[str, UsageFailure] = field(default_factory=dict)


@dataclass
class UsageDelta:
    key: WorkloadKey
    periods: dict[tuple[str, int, Origin], UsagePeriod] = field(default_factory=dict)
    withdrawn: set[str] = field(default_factory=set)
    size: int = 0

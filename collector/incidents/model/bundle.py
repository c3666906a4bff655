"""The bundle: one incident with its evidence. Programs depend on these fields, so never remove or rename one."""

import hashlib
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any

import msgspec
import orjson

from collector.incidents.model.autopsy import Autopsy, LimitName
from collector.incidents.model.causes import Category, Cause, Certainty
from collector.incidents.model.culprit import Culprit
from collector.incidents.model.device_fault import DeviceFault
from collector.incidents.model.evictor import Evictor
from collector.incidents.model.growth import Growth, LastChange, NextKill, Rollout
from collector.incidents.model.impact import Impact
from collector.incidents.model.queue import Queue
from collector.incidents.model.scale_up import ScaleUpState, ScaleUpStep
from collector.observations import Gap
from collector.placement.model import Accelerator, Fix, NodeRow, Nomination, Remedy, Sheet
from collector.signals.container_usage import UsagePattern
from collector.signals.culprits import Consumer, OutsidePods
from collector.signals.ranking import RankedPod
from collector.signals.thresholds import ThresholdKind, ThresholdSource
from collector.state.workloads import Workload
from collector.util.open_values import known_values

SCHEMA_VERSION = 1
Manifest = dict[str, Any]


class PodRef(msgspec.Struct, frozen=True):
    namespace: str | None
    name: str | None
    uid: str | None

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.name else f"with UID {self.uid}"


class Reason(msgspec.Struct, frozen=True):
    """One entry of the scheduler's message. `nodes` is null if the scheduler tried no node."""

    reason: str
    nodes: int | None


class Victim(msgspec.Struct, frozen=True):
    namespace: str | None
    name: str | None
    uid: str | None
    priority: int | None


class Autoscaler(msgspec.Struct, kw_only=True):
    reporter: str
    node_coming: bool
    message: str
    at: datetime
    state: ScaleUpState | None = None
    step: ScaleUpStep | None = None
    node_claim: str | None = None
    attempts: int = 0  # How often the autoscaler asked for a node for the pod.


class Scheduling(msgspec.Struct, kw_only=True):
    message: str
    nodes_total: int | None = None
    reasons: list[Reason] = []
    insufficient: dict[str, int] = {}
    preemption: str | None = None
    truncated: bool = False
    bound_to: str | None = None
    priority: int | None = None
    preemptor: PodRef | None = None
    preemptor_priority: int | None = None
    victims: list[Victim] = []
    nomination: Nomination | None = None
    autoscaler: Autoscaler | None = None
    requests: dict[str, int] | None = None
    sheet: Sheet | None = None
    nodes: list[NodeRow] = []
    first_sheet: Sheet | None = None
    first_nodes: list[NodeRow] = []
    accelerator: Accelerator | None = None
    remedies: list[Remedy] = []
    would_not_help: list[str] = []
    changes_at_binding: list[str] | None = None
    fixes: list[Fix] = []
    queue: Queue | None = None

    @property
    def sheet_ids(self) -> set[str]:
        return {sheet.id for sheet in (self.sheet, self.first_sheet) if sheet}

    def attach(self, rows: Mapping[str, list[NodeRow]]) -> None:
        """Fills in the sheets' rows. They are stored apart, because many bundles share them."""
        self.nodes = rows.get(self.sheet.id, []) if self.sheet else []
        self.first_nodes = rows.get(self.first_sheet.id, []) if self.first_sheet else []


class ContainerUsage(msgspec.Struct):
    """A container that the kubelet's message names as being over its request."""

    name: str
    usage: int | None
    request: int | None


class Eviction(msgspec.Struct, kw_only=True):
    message: str
    resource: str | None = None
    threshold: int | None = None
    available: int | None = None
    conditions: list[str] = []
    containers: list[ContainerUsage] = []
    signal: str | None = None
    threshold_source: Annotated[str, known_values(ThresholdSource)] | None = None
    threshold_kind: Annotated[str, known_values(ThresholdKind)] | None = None
    crossed_at: datetime | None = None
    ranking: list[RankedPod] = []
    ranking_agrees: bool | None = None
    top_consumer: Consumer | None = None
    fastest_growing: Consumer | None = None
    outside_pods: OutsidePods | None = None
    culprit: Culprit | None = None


class Kill(msgspec.Struct, kw_only=True):
    at: datetime
    cause: Cause
    certainty: Certainty
    reason: str | None
    exit_code: int | None
    container_id: str | None
    process: Annotated[str, known_values("main", "child")]
    started_at: datetime | None
    ran_seconds: int | None
    limit: int | None
    request: int | None
    last_usage: int | None
    peak_usage: int | None
    pattern: UsagePattern | None
    curve: list[tuple[datetime, int]]
    limit_hit: LimitName | None = None
    victim: str | None = None  # The name of the killed process.

    @property
    def is_unseen_child(self) -> bool:
        """Only the kernel tells of the kill. A status on its way may yet show that the victim was the main process."""
        return self.process == "child" and self.reason is None


class Oom(msgspec.Struct, kw_only=True):
    """The numbers of the latest OOM kill, and the container's first 3 and latest 20 kills of any cause."""

    limit: int | None
    request: int | None
    last_usage: int | None
    peak_usage: int | None
    growth_bytes_per_second: int | None
    pattern: UsagePattern | None
    higher_limit_helps: bool | None
    kills: list[Kill]
    kills_omitted: int
    missed_restarts: int
    top_consumer: Consumer | None
    fastest_growing: Consumer | None
    outside_pods: OutsidePods | None
    limit_hit: LimitName | None = None
    limit_hit_certainty: Certainty | None = None  # `reported` only if the kernel said so.
    autopsy: Autopsy | None = None
    growth: Growth | None = None
    next_kill: NextKill | None = None
    rollout: Rollout | None = None
    last_change: LastChange | None = None
    runtime: Annotated[str, known_values("jvm", "nodejs", "dotnet", "go", "python", "gpu", "shm")] | None = None
    culprit: Culprit | None = None


class NodeEpisode(msgspec.Struct, kw_only=True):
    """A node's pressure, drain, shutdown or loss. All incidents of one episode have the same `id` here."""

    id: str
    kind: Annotated[str, known_values("pressure", "drain", "shutdown", "loss")]
    node: str
    started_at: datetime
    condition: str | None
    trigger: Annotated[str, known_values("spot_interruption", "consolidation", "maintenance")] | None
    pool: str | None
    instance_type: str | None
    spot: bool | None
    events: list[str]
    not_ready_since: datetime | None = None  # For a loss. A node that recovers and is lost again has a later time.


class Recovery(msgspec.Struct, kw_only=True):
    """The replacement pod, and the seconds from the removal until the replacement was first ready."""

    replacement: PodRef
    ready_at: datetime | None
    seconds: int | None


class Signal(msgspec.Struct, kw_only=True):
    name: str
    unit: str
    source: Annotated[str, known_values("kubelet", "prometheus", "kubelet+prometheus")]
    threshold: int | None
    threshold_source: Annotated[str, known_values(ThresholdSource, "limit")] | None
    points: list[tuple[datetime, int]]


class TimelineEntry(msgspec.Struct, frozen=True):
    at: datetime
    source: str
    text: str


class Log(msgspec.Struct, frozen=True):
    container: str
    container_id: str | None
    text: str


class Evidence(msgspec.Struct, kw_only=True):
    """`sha256` is the digest of the other fields, as compact JSON in UTF-8 with sorted keys."""

    pod: Manifest | None
    node: Manifest | None
    events: list[Manifest]
    logs: list[Log]
    sha256: str = ""

    def digest(self) -> str:
        content = msgspec.to_builtins(self)
        del content["sha256"]
        return digest(content)


class Pin(msgspec.Struct, frozen=True):
    """Someone asked for the incident to be kept past retention."""

    at: datetime
    note: str


class Incident(msgspec.Struct, kw_only=True):
    """An incident without its evidence, signals and timeline."""

    schema_version: int = SCHEMA_VERSION
    id: str
    revision: int
    cluster: str
    category: Category
    cause: Cause
    certainty: Certainty
    summary: str
    reasoning: list[str]
    ruled_out: list[str] = []  # The steps of the reasoning that exclude another explanation.
    next_steps: list[str]
    namespace: str
    pod: PodRef | None
    workload: Workload | None
    node: str | None
    container: str | None
    labels: dict[str, str]
    first_seen: datetime
    last_seen: datetime
    resolved_at: datetime | None
    occurrences: int
    caused_by: str | None = None
    episode: NodeEpisode | None = None
    recovery: Recovery | None = None
    evictor: Evictor | None = None
    withdrawn: bool = False
    pin: Pin | None = None
    team: str | None = None  # The value of the team's label on the workload or, failing that, on its namespace.

    def headline(self) -> "Incident":
        return Incident(**{name: getattr(self, name) for name in Incident.__struct_fields__})


class Bundle(Incident, kw_only=True):
    """One incident with all its evidence."""

    scheduling: Scheduling | None
    eviction: Eviction | None
    oom: Oom | None
    signals: list[Signal]
    timeline: list[TimelineEntry]
    evidence: Evidence
    gaps: list[Gap]
    device_fault: DeviceFault | None = None
    impact: Impact | None = None
    digests: dict[str, str] = {}

    @property
    def culprit(self) -> Culprit | None:
        return shortage.culprit if (shortage := self.eviction or self.oom) else None

    @property
    def if_unresolved(self) -> str:
        """What to show in place of a time of resolution. Pasted text does not say whether a failure goes on."""
        return "not shown in the text" if any(gap.source == "text" for gap in self.gaps) else "not yet"


class Export(msgspec.Struct):
    """What `inquest export` and `inquest analyze` write."""

    schema_version: int
    incidents: list[Bundle]
    total_follows: bool = False  # Written first, so that a file that has lost its end shows it.
    total: int | None = None  # How many bundles were written.


def digest(value: object) -> str:
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()


def incident_id(cluster: str, subject: str, episode: str) -> str:
    """Derived from what failed, so that a replay or a restart makes no duplicate."""
    return hashlib.sha256("\n".join((cluster, subject, episode)).encode()).hexdigest()[:20]

"""A record's links to other pods, to its node's autoscaler and faults, and to its workload's last change."""

from datetime import datetime

import msgspec

from collector.incidents.evidence.audit import Cordon
from collector.incidents.evidence.node_claims import ClaimHistory
from collector.incidents.model.bundle import PodRef, Victim
from collector.incidents.model.causes import Cause
from collector.state.gangs import JobEnd
from collector.state.template_history import TemplateChange


class Replacement(msgspec.Struct):
    pod: PodRef
    node: str
    ready_at: datetime | None


class Predecessor(msgspec.Struct):
    """The removed pod that this pod replaces."""

    key: str
    pod: PodRef
    cause: Cause
    node: str | None
    conditions: tuple[str, ...]
    relieved_at: datetime | None = None  # When the node pressure that evicted the pod ended.


class Preemptor(msgspec.Struct):
    pod: PodRef
    priority: int | None
    waited: bool  # The preemptor has an incident of its own.


class CoEvicted(msgspec.Struct):
    """A group of removals from one node, such as one drain or one period of pressure."""

    since: datetime
    first: str  # The record key of the first removal.
    causes: list[Cause]
    first_eviction: str | None


class FaultLink(msgspec.Struct):
    """The device fault that rejected or removed the pod, or that the pod waits behind."""

    node: str
    failure_key: str
    why: str
    is_of_wait: bool = False


class Links(msgspec.Struct, omit_defaults=True):
    replacement: Replacement | None = None
    predecessor: Predecessor | None = None
    preemptor: Preemptor | None = None
    victims: list[Victim] = []
    co_evicted: CoEvicted | None = msgspec.field(default=None, name="company")
    job_ends: list[JobEnd] = []  # Those that the pod caused, was stopped by, or was created after.
    template_change: TemplateChange | None = None
    pods_created_at: list[datetime] = []  # Of a controller: its first pods since its latest refusal.
    node_claims: dict[str, ClaimHistory] = {}  # By `nodeclaim/NAME`. A `group/NAME` has only events.
    node_created_at: datetime | None = None  # Only after a scale-up.
    device_fault: FaultLink | None = None
    cordons: list[Cordon] = []  # Those that explain the pod's wait.

    def __bool__(self) -> bool:
        return self != Links()

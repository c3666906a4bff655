"""What a rule concludes, before the evidence is attached."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from collector.incidents.model.bundle import Eviction, Oom, Scheduling, TimelineEntry
from collector.incidents.model.causes import Cause, Certainty
from collector.incidents.model.device_fault import DeviceFault
from collector.incidents.model.evictor import Evictor
from collector.observations import Gap

QUIET_PERIOD = timedelta(minutes=30)
# How much of the time around a failure its bundle covers.
BEFORE, AFTER = timedelta(minutes=10), timedelta(minutes=1)


@dataclass(frozen=True)
class Verdict:
    cause: Cause
    certainty: Certainty
    reasoning: list[str]


@dataclass(frozen=True)
class Explanation:
    """The sentences and numbers of an incident."""

    summary: str
    next_steps: list[str]
    reasoning: list[str] = field(default_factory=list)
    ruled_out: list[str] = field(default_factory=list)
    scheduling: Scheduling | None = None
    eviction: Eviction | None = None
    oom: Oom | None = None
    device_fault: DeviceFault | None = None
    evictor: Evictor | None = None
    gaps: list[Gap] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Finding:
    failure_key: str
    verdict: Verdict
    explanation: Explanation
    first_seen: datetime
    last_seen: datetime
    resolved_at: datetime | None
    expires_at: datetime | None = None  # When the incident resolves if nothing more is seen.
    occurrences: int = 1
    node: str | None = None
    container: str | None = None
    timeline: list[TimelineEntry] = field(default_factory=list)

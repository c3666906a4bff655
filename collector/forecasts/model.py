"""A forecast, and what then happened. Forecasts are stored and served, so fields are only ever added."""

from datetime import datetime
from typing import Annotated

import msgspec

from collector.incidents.model.bundle import PodRef
from collector.incidents.model.causes import Category, Cause
from collector.signals.thresholds import ThresholdKind, ThresholdSource
from collector.state.workloads import Workload
from collector.util.open_values import OpenEnum, known_values

# For each cause that is forecast, the causes of the incidents that make the forecast come true.
CONFIRMED_BY = {
    Cause.MEMORY_LIMIT: (Cause.MEMORY_LIMIT, Cause.UNDETERMINED),
    Cause.MEMORY_PRESSURE: (Cause.MEMORY_PRESSURE, Cause.NODE_MEMORY),  # The kernel can be faster than the kubelet.
    Cause.DISK_PRESSURE: (Cause.DISK_PRESSURE,),
    Cause.INODE_PRESSURE: (Cause.INODE_PRESSURE,),
}
SCORED_CAUSES = tuple(cause for causes in CONFIRMED_BY.values() for cause in causes)


class Outcome(OpenEnum):
    OPEN = "open"
    CAME_TRUE = "came_true"
    DID_NOT_HAPPEN = "did_not_happen"
    PREVENTED = "prevented"
    UNKNOWN = "unknown"

    @property
    def label(self) -> str:
        return self.value.replace("_", " ")


class ForecastPod(msgspec.Struct, frozen=True, kw_only=True):
    namespace: str
    name: str
    uid: str
    workload: Workload

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class ActualFailure(msgspec.Struct, frozen=True, kw_only=True):
    """The failure that made a forecast come true. A reader who may not see its pod gets no pod and no ids."""

    at: datetime
    lead_seconds: int
    incident: str | None
    episode: str | None
    pod: PodRef | None
    victim_was_right: bool
    culprit_was_right: bool | None  # Null if the incident does not say what grew.


class Forecast(msgspec.Struct, frozen=True, kw_only=True):
    """What was forecast is never revised. Only the outcome changes. Amounts are in the signal's unit."""

    id: str
    cluster: str
    cause: Cause  # The cause that the incident would have.
    summary: str = ""
    node: str
    victim: ForecastPod
    container: str | None = None
    labels: dict[str, str] = {}  # Of the victim.
    team: str | None = None  # Of the victim.
    culprit: ForecastPod | None  # Null if the growth is outside all pods, or the reader may not see the pod.
    outside_pods: bool = False
    made_at: datetime
    expected_at: datetime
    valid_until: datetime  # A later failure does not count for this forecast.
    signal: str
    threshold: int  # The eviction threshold, or the container's limit.
    threshold_kind: Annotated[str, known_values(ThresholdKind)] | None = None
    threshold_source: Annotated[str, known_values(ThresholdSource, "limit")]
    headroom: int  # The distance from the threshold.
    growth_per_second: float
    growth_seconds: int  # The length of the steady growth that the forecast rests on.
    outcome: Outcome = Outcome.OPEN
    outcome_reason: str | None = None
    ended_at: datetime | None = None
    actual: ActualFailure | None = None

    @property
    def namespace(self) -> str:
        return self.victim.namespace

    @property
    def category(self) -> Category:
        return self.cause.category


class ForecastScore(msgspec.Struct, kw_only=True):
    """`missed` counts the incidents of the same kinds that no forecast foretold."""

    open: int = 0
    came_true: int = 0
    did_not_happen: int = 0
    prevented: int = 0
    unknown: int = 0
    missed: int = 0
    right_victim: int = 0
    right_culprit: int = 0
    median_lead_seconds: int | None = None


class Forecasts(msgspec.Struct):
    """Open forecasts first, then the newest first. `total` and `score` include those that `limit` cut off."""

    forecasts: list[Forecast]
    total: int
    score: ForecastScore

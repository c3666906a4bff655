"""The answer to "did the fix work?". These types are API replies, so fields are only ever added."""

from datetime import datetime, timedelta
from typing import Annotated, Literal, NamedTuple

import msgspec

from collector.incidents.model.causes import Cause
from collector.util.open_values import known_values

Answer = Literal["fixed", "not_fixed", "too_early", "no_failures"]


class FixQuestion(NamedTuple):
    now: datetime
    changed_at: datetime | None = None  # For a fix that is not in the pod template.
    min_time: timedelta = timedelta(minutes=10)
    causes: tuple[Cause, ...] = ()  # Empty means all.


class FailureRate(msgspec.Struct):
    """`per_pod_hour` leaves out the time that was not watched, with its failures. It is null if no pod ran."""

    count: int
    per_pod_hour: float | None


class VersionPeriod(msgspec.Struct, kw_only=True):
    """The time in which one version was the workload's newest. A rollback starts a new period."""

    version: str | None  # The hash that the controller labels the pods with.
    envelope_version: str | None
    since: datetime
    until: datetime | None  # Null for the current period.
    changes: list[str] | None  # Since the period before. Null for the oldest.
    is_rollback: bool
    pod_seconds: int  # While Inquest watched.
    kills: FailureRate
    evictions: FailureRate
    waits: FailureRate
    last_failure_at: datetime | None
    memory_headroom: float | None  # The unused share of the limit at the peak, for the container with the least.


class FixCheck(msgspec.Struct, kw_only=True):
    cluster: str
    namespace: str
    kind: str
    name: str
    answer: Annotated[str, known_values(Answer)]
    summary: str
    notes: list[str]
    remaining_seconds: int | None  # For `too_early`, if pods run: the time until `fixed`, unless something fails.
    periods: list[VersionPeriod]  # Newest first.


class FixChecks(msgspec.Struct):
    """One check for each cluster that has the workload."""

    clusters: list[FixCheck]

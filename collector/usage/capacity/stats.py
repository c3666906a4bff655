"""Computes the figures of `inquest stats`. The types are API replies, so fields are only ever added."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from math import prod
from typing import Any

import msgspec

from collector.usage.capacity.failures import FailureTally
from collector.usage.capacity.gpu_hours import GpuHoursReport

COST_NOTE = "an accounting estimate, not a saving"
_DAY = 86_400


class Percentiles(msgspec.Struct, kw_only=True):
    """Exact percentiles, in seconds."""

    pods: int
    p50: int | None = None
    p90: int | None = None
    p99: int | None = None
    longest: int | None = None


class Waits(msgspec.Struct, kw_only=True):
    """Time pending for one cause, which is null if no rejection was seen. `scheduled` has only pods with a node."""

    cause: str | None
    scheduled: Percentiles
    still_pending: Percentiles
    abandoned: Percentiles


class WaitPart(Percentiles, kw_only=True):
    seconds: int  # The sum over all pods.


class WholeWait(msgspec.Struct, kw_only=True):
    """For the pods that ran: from the submission of the job until its containers ran. The parts' seconds add up."""

    in_queue: WaitPart
    for_node: WaitPart
    for_image: WaitPart  # From the binding on, so also for volumes and init containers.
    total: WaitPart


class Pending(msgspec.Struct, kw_only=True):
    """How long the pods of the period waited for a node, and from then until they were running and ready."""

    all: Percentiles
    by_cause: list[Waits]
    until_running: Percentiles
    until_ready: Percentiles
    whole_wait: WholeWait | None = None


class GpuTime(msgspec.Struct, kw_only=True):
    """`average` and `cost_per_day` cover only the time in which the cluster was watched."""

    gpu_days: float
    average: float
    cost_per_day: float | None
    cost: float | None  # Null unless every model in the figure has a price.
    priced_cost: float | None = None  # The cost of the models that have a price.
    average_units: float | None = None  # In the resource's units, in which a replica or a MIG slice is 1.


class GpusOfModel(msgspec.Struct, kw_only=True):
    model: str
    advertised: GpuTime
    allocated: GpuTime
    stranded: GpuTime


class GpuPoint(msgspec.Struct):
    """The average numbers of GPUs during one step of the chart."""

    at: datetime
    advertised: float
    allocated: float
    stranded: float


class Gpus(msgspec.Struct, kw_only=True):
    """One GPU resource of one cluster, in cards. A partition or a replica counts as its share of a card."""

    cluster: str
    resource: str
    watched_seconds: int
    blind_seconds: int
    advertised: GpuTime
    allocated: GpuTime
    stranded: GpuTime
    stranded_by: dict[str, GpuTime]
    wanted: float  # The average number that unschedulable pods requested.
    step_seconds: int
    points: list[GpuPoint]
    by_model: list[GpusOfModel] = []


class GpuPrice(msgspec.Struct, kw_only=True):
    model: str
    day_cost: float | None  # Null if the model has no price.
    given_for: str | None  # The name that the price was given for. Null for `gpu_day_cost`.


class GpuActivity(msgspec.Struct, kw_only=True):
    """GPU activity from DCGM. Each point has a time, the number of GPUs that reported, and their summed activity."""

    metric: str
    average_share: float
    points: list[tuple[datetime, int, float]]


class FailureCount(msgspec.Struct, kw_only=True):
    """An incident counts in each period that it overlaps, and a failure only in the period in which it happened.

    Each kill is one failure. The rates count only the time in which the cluster was watched.
    """

    name: str
    incidents: int
    per_day: float | None
    other_incidents: int | None = None
    other_per_day: float | None = None
    failures: int | None = None  # Null only from a server of release 0.1.0.
    failures_per_day: float | None = None
    other_failures: int | None = None
    other_failures_per_day: float | None = None
    kills: int = 0
    other_kills: int | None = None
    still_waiting: int = 0  # Waits that began before the period's end, and are still open.
    waited_longer: int = 0  # Waits that were open at the period's end, and have ended since.


class StatsPeriod(msgspec.Struct, kw_only=True):
    since: datetime
    until: datetime
    watched_seconds: int
    incidents: int
    failures: int | None = None  # Null only from a server of release 0.1.0.
    kills: int = 0
    estimated_incidents: int = 0  # Those with kills of unknown time, of which only some fall into the period.


class Failures(msgspec.Struct, kw_only=True):
    """Counts of failures. Pods that were pending for less than two minutes are left out."""

    period: StatsPeriod
    other_period: StatsPeriod | None
    by_workload: list[FailureCount]
    by_node: list[FailureCount]
    by_cause: list[FailureCount]
    by_team: list[FailureCount] = []
    omitted: dict[str, int] = {}  # How many rows each list lacks, by the list's name.


class Stats(msgspec.Struct, kw_only=True):
    since: datetime
    until: datetime
    pending: Pending
    other_pending: Pending | None
    gpus: list[Gpus]
    gpu_day_cost: float | None
    cost_note: str = COST_NOTE
    activity: GpuActivity | None = None
    activity_note: str | None = None  # Why `activity` is None.
    failures: Failures
    gpu_hours: GpuHoursReport | None = None  # Null only from a server of release 0.1.0.
    other_gpu_hours: GpuHoursReport | None = None
    gpu_prices: list[GpuPrice] = []  # For each model in the figures.
    unused_prices: list[str] = []  # The names that were given a price and match no such model.
    teams: list[str] = []  # Of the filter. Waits are not stored by team, so with a team `pending` is empty.


def percentiles(pods_by_seconds: Mapping[int, int]) -> Percentiles:
    total, ordered = sum(pods_by_seconds.values()), sorted(pods_by_seconds.items())

    def at(percent: int) -> int | None:
        count = 0
        return next((seconds for seconds, pods in ordered if (count := count + pods) * 100 >= total * percent), None)

    return Percentiles(pods=total, p50=at(50), p90=at(90), p99=at(99), longest=at(100))


def whole_wait(pods_by_parts: Mapping[tuple[int, int, int], int]) -> WholeWait | None:
    """Takes the number of pods for each combination of seconds in a queue, for a node and for an image."""
    columns: list[Counter[int]] = [Counter() for _ in WholeWait.__struct_fields__]
    for parts, pods in pods_by_parts.items():
        # Each step is timed by another machine's clock, so one can seem to end before it began.
        seconds = [max(0, part) for part in parts]
        for column, value in zip(columns, (*seconds, sum(seconds)), strict=True):
            column[value] += pods
    figures = (
        WaitPart(seconds=sum(map(prod, column.items())), **msgspec.structs.asdict(percentiles(column)))
        for column in columns
    )
    return WholeWait(**dict(zip(WholeWait.__struct_fields__, figures, strict=True))) if pods_by_parts else None


def compare_counts(
    counts: Mapping[str, FailureTally],
    period: StatsPeriod,
    others: Mapping[str, FailureTally],
    other: StatsPeriod | None,
    limit: int,
) -> tuple[list[FailureCount], int]:
    """The rows with the most failures in either period, and how many rows are left out."""
    nothing: FailureTally = Counter()

    def size(name: str) -> int:
        both = counts.get(name, nothing), others.get(name, nothing)
        return max(tally[figure] for tally in both for figure in ("failures", "incidents", "still_waiting"))

    def row(name: str) -> FailureCount:
        own = counts.get(name, nothing)
        figures = _period_figures(own, period)
        if other:
            figures |= {f"other_{key}": n for key, n in _period_figures(others.get(name, nothing), other).items()}
        return FailureCount(
            name=name, still_waiting=own["still_waiting"], waited_longer=own["waited_longer"], **figures
        )

    names = sorted({*counts, *others}, key=lambda name: (-size(name), name))
    return list(map(row, names[:limit])), len(names[limit:])


def _period_figures(tally: FailureTally, period: StatsPeriod) -> dict[str, Any]:
    def rate(count: int) -> float | None:
        return round(count * _DAY / period.watched_seconds, 2) if period.watched_seconds else None

    rates = {"per_day": rate(tally["incidents"]), "failures_per_day": rate(tally["failures"])}
    return {figure: tally[figure] for figure in ("incidents", "failures", "kills")} | rates

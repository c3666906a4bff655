"""Folds similar incidents into one row, for the pages and `inquest list`.

Only incidents with the same cluster, cause and reason are folded. If they hit many workloads in a short time, they are
a storm. The others are folded by workload. A filter on what a fold shares and when it began finds exactly that fold.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from collector.incidents.model.bundle import Incident
from collector.incidents.model.causes import Cause
from collector.query.grouping import MIN_GROUP_SIZE, IncidentState, state_of, workload_pattern_of
from collector.query.patterns import reason_of

_STORM_PAUSE = timedelta(minutes=5)
_STORM_WORKLOADS = 5
# A storm would otherwise take this many rows. Workloads that hit their own limits share less, so they need more.
_STORM_ROWS, _STORM_ROWS_OF_OWN_LIMITS = 10, 25
_OWN_LIMITS = (Cause.MEMORY_LIMIT, Cause.UNDETERMINED, Cause.STORAGE_LIMIT, Cause.RUNTIME_OOM, Cause.PROBE_KILL)

Position = tuple[datetime, str]  # When an incident began, and its id.
NamespacedWorkload = tuple[str, str]


class Failure(NamedTuple):
    cluster: str
    cause: str
    reason: str  # In lower case.


class Member(NamedTuple):
    """What folding needs to know of an incident."""

    position: Position
    failure: Failure
    workload: NamespacedWorkload
    node: str | None
    is_open: bool

    @classmethod
    def of(cls, incident: Incident) -> "Member":
        failure = Failure(incident.cluster, incident.cause.value, reason_of(incident.cause, incident.summary).lower())
        workload = incident.namespace, workload_pattern_of(incident)
        is_open = state_of(incident) is IncidentState.OPEN
        return cls((incident.first_seen, incident.id), failure, workload, incident.node, is_open)


@dataclass(slots=True)
class Fold:
    failure: Failure
    oldest: datetime
    newest: list[Position] = field(default_factory=list)  # All of them, if they are too few to fold.
    count: int = 0
    still_open: int = 0
    workloads: Counter[NamespacedWorkload] = field(default_factory=Counter)
    nodes: Counter[str | None] = field(default_factory=Counter)

    @property
    def is_storm(self) -> bool:
        return len(self.workloads) > 1

    @property
    def namespaces(self) -> list[str]:
        return sorted({namespace for namespace, _ in self.workloads})

    def add(self, member: Member) -> None:
        if self.count < MIN_GROUP_SIZE:
            self.newest.append(member.position)
        self.oldest = member.position[0]
        self.count += 1
        self.still_open += member.is_open
        self.workloads[member.workload] += 1
        self.nodes[member.node] += 1

    def merge(self, other: "Fold") -> None:
        self.newest = sorted([*self.newest, *other.newest], reverse=True)[:MIN_GROUP_SIZE]
        self.oldest = min(self.oldest, other.oldest)
        self.count += other.count
        self.still_open += other.still_open
        self.workloads.update(other.workloads)
        self.nodes.update(other.nodes)


@dataclass(frozen=True)
class IncidentRow:
    """One incident, or a fold with its newest incident."""

    incident: Incident
    fold: Fold | None = None

    @property
    def count(self) -> int:
        return self.fold.count if self.fold else 1


class Folder:
    """Takes incidents newest first. Its memory grows with the rows, not with the incidents."""

    def __init__(self, *, storms: bool = True, min_size: int = MIN_GROUP_SIZE) -> None:
        self._storms, self._min_size = storms, min_size
        # For each failure: the incidents since its last pause, and those between that pause and its last storm.
        self._runs: dict[Failure, dict[NamespacedWorkload, Fold]] = {}
        self._calm: dict[Failure, dict[NamespacedWorkload, Fold]] = {}
        self._reached: dict[Failure, datetime] = {}
        self._finished: list[Fold] = []

    def add(self, member: Member) -> bool:
        """Returns whether the incident may get a row."""
        failure, began = member.failure, member.position[0]
        if self._reached.get(failure, began) - began > _STORM_PAUSE:
            self._end_run(failure)
        self._reached[failure] = began
        run = self._runs.setdefault(failure, {})
        if (fold := run.get(member.workload)) is None:
            fold = run[member.workload] = Fold(failure, began)
        fold.add(member)
        return fold.count < self._min_size

    def count_rows(self) -> int:
        """About how many rows there are so far."""
        runs = (1 if self._is_storm(failure) else self._rows(run.values()) for failure, run in self._runs.items())
        return self._rows(self._finished) + sum(self._rows(calm.values()) for calm in self._calm.values()) + sum(runs)

    def finish(self) -> dict[str, Fold | None]:
        """Maps the id of each row's incident to its fold, newest first."""
        for failure in list(self._runs):
            self._end_run(failure)
        rows: dict[Position, Fold | None] = {}
        for fold in (*self._finished, *(fold for folds in self._calm.values() for fold in folds.values())):
            rows |= {fold.newest[0]: fold} if fold.count >= self._min_size else dict.fromkeys(fold.newest)
        return {position[1]: rows[position] for position in sorted(rows, reverse=True)}

    def _end_run(self, failure: Failure) -> None:
        is_storm = self._is_storm(failure)
        run, calm = self._runs.pop(failure), self._calm.setdefault(failure, {})
        if is_storm:
            storm, *others = run.values()
            for other in others:
                storm.merge(other)
            # No fold spans a storm, or its filter would also find its workload's part of the storm.
            self._finished += (storm, *self._calm.pop(failure).values())
            return
        for workload, fold in run.items():
            if calm.setdefault(workload, fold) is not fold:
                calm[workload].merge(fold)

    def _is_storm(self, failure: Failure) -> bool:
        if not self._storms or len(run := self._runs[failure]) < _STORM_WORKLOADS:
            return False
        return self._rows(run.values()) >= (_STORM_ROWS_OF_OWN_LIMITS if failure.cause in _OWN_LIMITS else _STORM_ROWS)

    def _rows(self, folds: Iterable[Fold]) -> int:
        return sum(1 if fold.count >= self._min_size else fold.count for fold in folds)


def rows_of(incidents: Iterable[Incident], folds: Mapping[str, Fold | None]) -> Iterator[IncidentRow]:
    return (IncidentRow(incident, folds[incident.id]) for incident in incidents if incident.id in folds)


def folded(incidents: Collection[Incident]) -> list[IncidentRow]:
    """Keeps the order of `incidents`."""
    folder = Folder()
    for member in sorted(map(Member.of, incidents), key=lambda member: member.position, reverse=True):
        folder.add(member)
    return list(rows_of(incidents, folder.finish()))

"""What a postmortem says of all its incidents, added up one incident at a time. An incident costs a few numbers."""

from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from collector.incidents.bundling.gaps import is_cut_to_incident
from collector.incidents.model.bundle import Incident
from collector.incidents.model.causes import Category, Cause, Certainty
from collector.observations import Gap
from collector.query.grouping import GroupKey
from collector.state.workloads import Workload
from collector.util import humanize, periods

_EPOCH, _TICK = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)


@dataclass(slots=True)
class GroupTotals:
    cause: Cause
    workload: Workload | None  # Of the first incident.
    began: datetime
    incidents: int = 0
    occurrences: int = 0
    replacements: int = 0
    _pods: "array[int]" = field(default_factory=lambda: array("q"))  # Hashes.
    _periods: "array[int]" = field(default_factory=lambda: array("q"))  # The start and end of each that has ended.
    _recovery_seconds: "array[int]" = field(default_factory=lambda: array("q"))

    def add(self, incident: Incident) -> None:
        self.incidents, self.occurrences = self.incidents + 1, self.occurrences + incident.occurrences
        self.began = min(self.began, incident.first_seen)
        if incident.pod:
            self._pods.append(hash(incident.pod))
        if incident.resolved_at:
            self._periods.extend((at - _EPOCH) // _TICK for at in (incident.first_seen, incident.resolved_at))
        if recovery := incident.recovery:
            self.replacements += 1
            if recovery.seconds is not None:
                self._recovery_seconds.append(recovery.seconds)

    @property
    def pods(self) -> int:
        return len(set(self._pods))

    @property
    def duration(self) -> str:
        """How long at least one of the incidents was open, without the quiet time between them."""
        if len(self._periods) < 2 * self.incidents:
            return "no recorded end"
        merged = periods.merge(zip(self._periods[::2], self._periods[1::2], strict=True))
        return humanize.duration(sum(end - start for start, end in merged) * _TICK)

    @property
    def replaced(self) -> str | None:
        """Each pod's time runs from its own removal until its replacement was ready."""
        if not self.replacements:
            return None
        if not (seconds := self._recovery_seconds):
            return "not seen ready"
        extremes = dict.fromkeys(humanize.duration(timedelta(seconds=extreme(seconds))) for extreme in (min, max))
        some = f"{len(seconds):,} of {self.incidents:,} " if len(seconds) < self.incidents else ""
        return f"{some}after {' to '.join(extremes)}"


@dataclass
class Totals:
    incidents: int = 0
    unresolved: int = 0
    uncertain: int = 0
    period: periods.Period | None = None
    categories: Counter[Category] = field(default_factory=Counter)
    notes: dict[str, None] = field(default_factory=dict)
    groups: dict[GroupKey, GroupTotals] = field(default_factory=dict)

    def add(self, incident: Incident, key: GroupKey) -> None:
        self.incidents += 1
        self.unresolved += incident.resolved_at is None
        self.uncertain += incident.certainty is Certainty.UNCERTAIN
        first, last = self.period or (incident.first_seen, incident.last_seen)
        self.period = min(first, incident.first_seen), max(last, incident.last_seen)
        self.categories[incident.category] += 1
        if incident.pin and incident.pin.note:
            self.notes[incident.pin.note] = None
        if key not in self.groups:
            self.groups[key] = GroupTotals(incident.cause, incident.workload, incident.first_seen)
        self.groups[key].add(incident)


class LatestGaps:
    """Counts all distinct gaps, and keeps the latest few."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._seen: set[int] = set()  # Hashes.
        self._kept: dict[tuple[tuple[datetime, str, str, str], str], Gap] = {}
        self._growing: dict[tuple[str | None, str], Gap] = {}  # By node and reason.

    def __len__(self) -> int:
        return len(self._seen)

    def add(self, gaps: Iterable[Gap]) -> None:
        for gap in gaps:
            if is_cut_to_incident(gap):
                self._join(gap)
            else:
                self._keep(gap)

    def finish(self) -> None:
        """Call this before reading."""
        while self._growing:
            self._keep(self._growing.popitem()[1])

    def _join(self, gap: Gap) -> None:
        """Otherwise the many failures of one node would fill the table with the same gap."""
        if known := self._growing.get(key := (gap.node, gap.reason)):
            if known.end and gap.end and known.overlaps(gap.start, gap.end):
                gap = replace(gap, start=min(known.start, gap.start), end=max(known.end, gap.end))
            else:
                self._keep(known)
        self._growing[key] = gap

    def _keep(self, gap: Gap) -> None:
        self._seen.add(hash(key := (gap.identity, gap.reason)))
        self._kept[key] = max(gap, self._kept.get(key, gap), key=lambda report: report.completeness)
        if len(self._kept) > 2 * self._limit:
            self._kept = dict(sorted(self._kept.items())[-self._limit :])

    def latest(self) -> list[Gap]:
        """Oldest first."""
        return [self._kept[key] for key in sorted(self._kept)[-self._limit :]]

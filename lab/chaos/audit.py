"""Compares the incidents and alerts from Inquest with the failures that the campaign caused."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from sqlalchemy import select

from collector.incidents.model.bundle import Incident
from collector.query.filters import Filter
from collector.sources.live.history_search import COMPACTED
from collector.store import copying
from collector.store.db import tables
from collector.store.db.schema import open_for_reading
from collector.store.reader import Reader
from collector.util.periods import Period, subtract
from lab.chaos.failures import Failure
from lab.chaos.testbed import Testbed

# The default routes alert on these causes immediately.
_ALERTED = ("memory_limit", "node_memory", "memory_pressure", "disk_pressure")


@dataclass
class AuditResult:
    failures: int = 0
    found: int = 0
    missed_in_a_gap: int = 0
    missed_after_compaction: int = 0  # Of those, in a gap whose history the API server no longer had.
    recoveries: Sequence[tuple[int, int]] = ()
    alerts: int = 0
    sent_again: int = 0  # With the same event id, which at-least-once delivery allows.
    seconds: float = 0
    gap_seconds: float = 0
    compacted_seconds: float = 0
    faults: Counter[str] = field(default_factory=Counter)
    # Each list below holds pod names, and must be empty.
    missed_silently: list[str] = field(default_factory=list)
    duplicates: list[str] = field(default_factory=list)
    wrong_verdicts: list[str] = field(default_factory=list)
    lost_alerts: list[str] = field(default_factory=list)
    out_of_order: list[str] = field(default_factory=list)
    tracebacks: int = 0

    @property
    def violations(self) -> dict[str, list[str]]:
        return {
            "Missed outside any gap": self.missed_silently,
            "Duplicates": self.duplicates,
            "Wrong verdicts": self.wrong_verdicts,
            "Lost alerts": self.lost_alerts,
            "Revisions out of order": self.out_of_order,
        }

    @property
    def passed(self) -> bool:
        return not self.tracebacks and not any(self.violations.values())

    def __str__(self) -> str:
        rows = {
            "Failures caused": f"{self.failures:,} in {self.seconds:,.0f} s",
            "Faults": f"{self.faults.total()}: " + ", ".join(f"{n} {name}" for name, n in sorted(self.faults.items())),
            "Found": f"{self.found:,}",
            "Missed inside a reported gap": f"{self.missed_in_a_gap:,}",
            "  whose history was compacted": f"{self.missed_after_compaction:,}",
            "Recoveries": f"{len(self.recoveries)}, with {sum(lists for lists, _ in self.recoveries):,} lists "
            f"and {sum(size for _, size in self.recoveries):,} bytes",
            "Time inside reported gaps": f"{self.gap_seconds:,.0f} s",
            "  whose history was gone": f"{self.compacted_seconds:,.0f} s",
            "Alerts": f"{self.alerts:,}, and {self.sent_again:,} sent again under the same id",
            **{name: f"{len(pods):,} {' '.join(pods[:5])}" for name, pods in self.violations.items()},
            "Tracebacks": str(self.tracebacks),
        }
        return "\n".join(f"{name:30}{value}".rstrip() for name, value in rows.items())


async def all_is_delivered(testbed: Testbed) -> bool:
    async with open_for_reading(testbed.database) as store:
        return not any(backlog.pending for backlog in await Reader(store).backlogs(Filter()))


async def has_stored(testbed: Testbed, version: int) -> bool:
    async with open_for_reading(testbed.database) as store:
        cursors = await store.fetch(select(tables.cursors.c.version).where(tables.cursors.c.stream == "pods"))
    return any(int(cursor.version) >= version for cursor in cursors)


async def check(testbed: Testbed, caused: Sequence[Failure], faults: Counter[str], copy: Path) -> AuditResult:
    async with open_for_reading(testbed.database) as store:
        await copying.back_up(store, copy)
        reader, changes = Reader(store), tables.changes.c
        incidents = (await reader.page(Filter(), limit=3 * len(caused))).incidents
        gaps = {(gap.start, gap.end): gap for gap in await reader.gaps(Filter()) if gap.source == "pods" and gap.end}
        async with store.transaction() as connection:
            feed = await connection.execute(select(changes.id, changes.pod, changes.revision).order_by(changes.number))
    result = compare(caused, incidents, list(gaps), testbed.receiver.openings)
    compacted = [period for period, gap in gaps.items() if COMPACTED in gap.reason]
    lost = compare(caused, incidents, compacted, {})
    result.missed_after_compaction, result.compacted_seconds = lost.missed_in_a_gap, lost.gap_seconds
    result.recoveries = testbed.collectors.recoveries
    latest: dict[str, int] = {}
    for incident_id, pod, revision in feed:
        if revision <= latest.get(incident_id, 0):
            result.out_of_order.append(pod)
        latest[incident_id] = revision
    result.faults, result.tracebacks = faults, testbed.collectors.tracebacks
    return result


def compare(
    caused: Sequence[Failure],
    incidents: Sequence[Incident],
    gaps: Sequence[Period],
    openings: Mapping[str, Counter[str]],
) -> AuditResult:
    result, by_pod = AuditResult(), defaultdict[str, list[Incident]](list)
    for incident in incidents:
        by_pod[(incident.pod and incident.pod.name) or ""].append(incident)
    for failure in caused:
        found, alert_ids = by_pod[failure.pod], openings.get(failure.pod, Counter())
        result.failures += failure.cause is not None
        result.found += bool(found and failure.cause)
        result.alerts += bool(alert_ids)
        result.sent_again += alert_ids.total() - len(alert_ids)
        if any(incident.cause != failure.cause for incident in found):
            result.wrong_verdicts.append(failure.pod)
        is_counted_twice = failure.cause != "unschedulable" and any(incident.occurrences > 1 for incident in found)
        if len(found) > 1 or len(alert_ids) > 1 or is_counted_twice:
            result.duplicates.append(failure.pod)
        if found and failure.cause in _ALERTED and not alert_ids:
            result.lost_alerts.append(failure.pod)
        if failure.cause and not found:
            if any(start <= failure.latest and failure.earliest <= end for start, end in gaps):
                result.missed_in_a_gap += 1
            else:
                result.missed_silently.append(failure.pod)
    run_period = min(failure.earliest for failure in caused), max(failure.latest for failure in caused)
    result.seconds = _seconds([run_period])
    result.gap_seconds = result.seconds - _seconds(subtract([run_period], gaps))
    return result


def _seconds(periods: Sequence[tuple[datetime, datetime]]) -> float:
    return sum((end - start).total_seconds() for start, end in periods)

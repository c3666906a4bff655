"""The gaps of one incident: those that a source reported, and those that its own evidence shows."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from msgspec.structs import replace

from collector.incidents.evidence import crashes
from collector.incidents.evidence.record import FailureRecord, merge_gaps
from collector.incidents.model.causes import Category, Cause
from collector.incidents.model.finding import AFTER, BEFORE, Finding
from collector.kube import audit
from collector.kube.resources import FOR_PLACEMENT, FOR_QUEUES
from collector.observations import DCGM, UNNAMED, Gap
from collector.signals import names
from collector.state import kernel_reports
from collector.state.losses import EVENT_BUFFER
from collector.util import humanize

_NEEDS_SAMPLES = (Category.NODE_PRESSURE_EVICTION, Category.CONTAINER_OOM)
_OF_SHEETS = {resource.name for resource in FOR_PLACEMENT}
_OF_QUEUES = {resource.name for resource in FOR_QUEUES}
_OF_SAMPLES = ("summary", "prometheus")
# Longer than the sampling interval of a node that is not at risk.
_STALE = timedelta(seconds=90)
_NOT_SAMPLED = "The node was not sampled in this period."
_STALE_SAMPLES = "The node's samples are stale or missing in this period."


def affects(gap: Gap, finding: Finding) -> bool:
    if gap.source == EVENT_BUFFER:  # Only a record that may have lost an event has this gap.
        return True
    if gap.node and gap.node != finding.node:
        return False
    if gap.source in _OF_SHEETS and finding.explanation.scheduling is None:
        return False
    if gap.source == crashes.GAP_SOURCE and finding.verdict.cause is not Cause.RUNTIME_OOM:
        return False
    if gap.source in _OF_QUEUES and not (finding.explanation.scheduling and finding.explanation.scheduling.queue):
        return False
    if gap.source == audit.GAP_SOURCE and (
        finding.verdict.cause is not Cause.API_EVICTION or finding.explanation.evictor
    ):
        return False
    if gap.source == DCGM and finding.explanation.device_fault is None:
        return False
    if gap.source == kernel_reports.GAP_SOURCE and not finding.container:
        return False
    if gap.source in _OF_SAMPLES:
        return gap.overlaps(finding.first_seen - BEFORE, finding.last_seen + AFTER)
    return gap.overlaps(finding.first_seen - AFTER, finding.resolved_at)


def is_cut_to_incident(gap: Gap) -> bool:
    """Whether the gap is only the part of a lack of samples that lies around one incident."""
    return gap.reason in (_NOT_SAMPLED, _STALE_SAMPLES)


def gaps_matter_until(resolved: Finding) -> datetime:
    """No gap that begins after this time affects the finding."""
    return max(resolved.last_seen + AFTER, resolved.resolved_at or resolved.last_seen)


def copy_gaps(record: FailureRecord, findings: list[Finding], gaps: Iterable[Gap]) -> None:
    """Adds the gaps that affect a finding, and updates those that the record already has."""
    known = {gap.identity for gap in record.gaps}
    relevant = [gap for gap in gaps if gap.identity in known or any(affects(gap, finding) for finding in findings)]
    record.gaps = merge_gaps(record.gaps, relevant)


def gaps_of(record: FailureRecord, finding: Finding) -> list[Gap]:
    reported = [gap for gap in record.gaps if affects(gap, finding)]
    found = [*finding.explanation.gaps, *_missing_logs(record, finding)]
    found += (
        Gap(source="text", start=finding.first_seen, end=finding.last_seen, reason=caveat) for caveat in record.caveats
    )
    if finding.verdict.cause.category in _NEEDS_SAMPLES and finding.node != UNNAMED:
        explained = [gap for gap in reported if gap.source == "summary"]
        found += (
            missing
            for missing in _missing_samples(record, finding)
            if not any(gap.overlaps(missing.start, missing.end) for gap in explained)
        )
        found += _wrong_clock(record, finding)
    return reported + [replace(gap, node=None) if gap.node == UNNAMED else gap for gap in found]


def _missing_samples(record: FailureRecord, finding: Finding) -> Iterator[Gap]:
    """Uses the values' own times, so a kubelet that answers with stale values leaves a gap too."""
    at = finding.last_seen
    curves = [points for name, points in record.curves.items() if names.is_of_node(name)]
    stalest = record.curve(names.MEMORY) or max(curves, key=len, default=[])
    times = [
        time for second, _ in stalest if at - BEFORE <= (time := datetime.fromtimestamp(second, UTC)) <= at + AFTER
    ]

    def gap(start: datetime, end: datetime, reason: str) -> Gap:
        return Gap(source="summary", node=finding.node, start=start, end=end, reason=reason)

    before = [time for time in times if time <= at]
    if not before:
        yield gap(at - BEFORE, times[0] if times else at + AFTER, _NOT_SAMPLED)
    for start, end in pairwise((*before, at)):
        if end - start > _STALE:
            yield gap(start, end, _STALE_SAMPLES)


def _wrong_clock(record: FailureRecord, finding: Finding) -> Iterator[Gap]:
    if behind := record.clock.behind:
        off = f"{humanize.duration(timedelta(seconds=abs(behind)))} {'behind' if behind > 0 else 'ahead'}"
        effect = "The samples' times were corrected" if record.clock.shift else "Its times here have the same error"
        reason = f"The node's clock is about {off}. {effect}."
        yield Gap(source="clock", node=finding.node, start=finding.first_seen, end=finding.last_seen, reason=reason)


def _missing_logs(record: FailureRecord, finding: Finding) -> Iterator[Gap]:
    for seen in record.logs:
        if seen.missing and finding.node and finding.container in (None, seen.log.container):
            reason = f"The log of container {seen.log.container} could not be fetched: {seen.missing}."
            yield Gap(source="log", node=finding.node, start=seen.at, end=seen.at, reason=reason)

"""Reads the charts of a node's page, with a mark at each failure."""

from dataclasses import dataclass, replace
from datetime import timedelta

import msgspec

from collector.incidents.model.bundle import Incident
from collector.incidents.model.causes import KILL_CAUSES, Category, Cause
from collector.query.coverage import Coverage
from collector.query.filters import Filter, PageCursor
from collector.reports import charts, figures
from collector.store.reader import Reader
from collector.util.periods import Period

_MARKED = 50
_WITH_THRESHOLDS = (Category.NODE_PRESSURE_EVICTION, Category.CONTAINER_OOM)


@dataclass(frozen=True)
class NodePanel:
    coverage: Coverage
    curves: list[charts.Curve]
    marked: list[Incident]  # The latest failure first.
    unmarked: int


async def read_panels(reader: Reader, name: str, filters: Filter, period: Period) -> list[NodePanel]:
    """Several clusters can have a node with this name. Each gets its own panel."""
    panels = []
    for report in await reader.coverage(filters, period):
        in_cluster = replace(filters, clusters=(report.cluster,))
        failures, total = await _latest_failures(reader, in_cluster)
        curves = await _curves(reader, name, in_cluster, report, failures)
        if report.nodes or curves:
            panels.append(NodePanel(report, curves, failures, total - len(failures)))
    return panels


async def _latest_failures(reader: Reader, filters: Filter) -> tuple[list[Incident], int]:
    """The list is ordered by start, so the latest kill can belong to an incident that is far down in it."""
    if not (causes := tuple(cause for cause in filters.causes or Cause if not cause.is_wait)):
        return [], 0
    filters = replace(filters, causes=causes)
    page = await reader.page(filters, limit=_MARKED)
    found, cursor = page.incidents, page.next
    kills = tuple(cause for cause in causes if cause in KILL_CAUSES)
    while kills and cursor:
        newest = found[0].first_seen
        lasting = replace(filters, causes=kills, since=max(newest, filters.since or newest))
        page = await reader.page(lasting, limit=_MARKED, after=PageCursor.parse(cursor))
        found, cursor = found + page.incidents, page.next
    latest = sorted(found, key=lambda failure: (failure.last_seen, failure.id), reverse=True)[:_MARKED]
    return latest, await reader.count(filters) if len(latest) == _MARKED else len(latest)


async def _curves(
    reader: Reader, name: str, filters: Filter, report: Coverage, failures: list[Incident]
) -> list[charts.Curve]:
    # Only incidents store thresholds, so draw those of the latest incident.
    latest = next((failure for failure in failures if failure.category in _WITH_THRESHOLDS), None)
    bundle = await reader.bundle(latest.id) if latest else None
    thresholds = {signal.name: signal.threshold for signal in (bundle.signals if bundle else ())}
    unwatched = [(gap.start, gap.end, gap.reason) for coverage in report.nodes for gap in coverage.blind]
    marks = [
        (failure.last_seen, "earlier failure" if index else "latest failure") for index, failure in enumerate(failures)
    ]
    curves = []
    for series in await reader.series(name, filters):
        times = [at for signal in series.signals for at, _ in signal.points]
        max_interval = timedelta(seconds=90 + 2 * series.step_seconds)
        # A failure often comes a moment after the last sample.
        times += (at for at, _ in marks[:1] if times and timedelta() < at - max(times) <= max_interval)
        for signal in figures.distinct(series.signals):
            period = min(times), max(*times, min(times) + timedelta(minutes=1))
            with_threshold = msgspec.structs.replace(signal, threshold=thresholds.get(signal.name))
            curves.append(charts.curve(with_threshold, period, marks[::-1], unwatched, max_interval))
    return list(filter(None, curves))

"""Builds the tables and notes on waits and GPUs, for `inquest stats` and the stats page."""

from collections.abc import Iterator, Sequence

from collector.reports.gpu_hours import cost_cell, number
from collector.reports.table import Table, duration_cell
from collector.usage.capacity.cards import UNKNOWN_MODEL
from collector.usage.capacity.stats import Gpus, GpuTime, Pending, Percentiles, Stats
from collector.util import humanize

_PERCENTILE_COLUMNS = ("p50", "p90", "p99", "Longest")


def pending(report: Pending) -> Table:
    rows: list[Sequence[object]] = []
    for row in report.by_cause:
        unscheduled = map(_unscheduled, (row.still_pending, row.abandoned))
        rows.append((row.cause or "no rejection seen", *_percentile_cells(row.scheduled), *unscheduled))
    rows += [("all", *_percentile_cells(report.all), "", "")] * (len(rows) > 1)
    return Table(("Cause", "Scheduled", *_PERCENTILE_COLUMNS, "Still pending", "Deleted while pending"), rows)


def startup(report: Pending) -> Table:
    delays = {"containers running": report.until_running, "pod ready": report.until_ready}
    rows = [(name, *_percentile_cells(delay)) for name, delay in delays.items() if delay.pods]
    return Table(("Until", "Pods", *_PERCENTILE_COLUMNS), rows)


def whole_wait(report: Pending) -> Table:
    """Averages add up, and percentiles do not."""
    if (whole := report.whole_wait) is None:
        return Table()
    parts = {"in a queue": whole.in_queue, "for a node": whole.for_node, "for the image and start": whole.for_image}
    rows = []
    for name, part in (parts | {"in all": whole.total}).items():
        share = f"{part.seconds / whole.total.seconds:.0%}" if whole.total.seconds else None
        rows.append((name, duration_cell(part.seconds / part.pods), share, *_percentile_cells(part)))
    return Table(("Waiting", "Average", "Share", "Pods", *_PERCENTILE_COLUMNS), rows)


def gpus(report: Gpus) -> Table:
    parts = [("advertised", report.advertised), ("allocated", report.allocated), ("stranded", report.stranded)]
    parts += [(f"stranded by {blocker}", time) for blocker, time in report.stranded_by.items()]
    for of_model in report.by_model if len(report.by_model) > 1 else ():
        times = {"advertised": of_model.advertised, "allocated": of_model.allocated, "stranded": of_model.stranded}
        parts += [(f"{of_model.model}, {name}", time) for name, time in times.items()]
    costs = ("Cost per day", "Total cost") if _is_priced(report.advertised) else ()
    return Table(("GPUs", "Average", "GPU-days", *costs), [(name, *_gpu_cells(time)) for name, time in parts])


def gpu_notes(report: Gpus) -> Iterator[str]:
    unwatched = f", not the {duration_cell(report.blind_seconds)} of unwatched time" if report.blind_seconds else ""
    yield f"The figures cover the {duration_cell(report.watched_seconds)} of watched time{unwatched}."
    if report.stranded.gpu_days or report.wanted:
        yield f"Unschedulable pods requested {number(report.wanted)} GPUs on average."
    if len(report.by_model) == 1 and report.by_model[0].model != UNKNOWN_MODEL:
        yield f"The model is {report.by_model[0].model}."
    if (units := report.advertised.average_units) and abs(units - report.advertised.average) > 0.01:
        yield f"The figures are in whole cards. The nodes offered those as {number(units)} replicas or partitions."


def activity(stats: Stats) -> str | None:
    if (report := stats.activity) is None:
        return stats.activity_note
    devices = humanize.plural(max(count for _, count, _ in report.points), "GPU")
    busy = f"Up to {devices} reported {report.metric}, and were busy {report.average_share:.0%} of the time."
    return f"{busy} This measures activity, not allocation: an allocated GPU may be idle."


def no_waits(stats: Stats) -> str:
    if stats.teams:
        return "Time Pending is not stored by team. Filter by namespace or workload to see it."
    return "Inquest saw no new pods."


def _percentile_cells(waits: Percentiles) -> tuple[str | None, ...]:
    return f"{waits.pods:,}", *map(duration_cell, (waits.p50, waits.p90, waits.p99, waits.longest))


def _unscheduled(waits: Percentiles) -> str:
    return f"{waits.pods:,}, for up to {duration_cell(waits.longest)}" if waits.pods else "0"


def _gpu_cells(time: GpuTime) -> Iterator[str | None]:
    yield from map(number, (time.average, time.gpu_days))
    if _is_priced(time):
        yield from (number(time.cost_per_day), cost_cell(time.cost, time.priced_cost))


def _is_priced(time: GpuTime) -> bool:
    """A server of release 0.1.0 sends no `priced_cost`."""
    return time.cost is not None or time.priced_cost is not None

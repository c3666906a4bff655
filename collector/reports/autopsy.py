"""Builds the tables and curves of an incident's autopsy."""

from collections.abc import Iterator
from datetime import timedelta

from collector.incidents.model.autopsy import Autopsy, ProcessMemory
from collector.incidents.model.bundle import Bundle, Signal
from collector.kernel.reports import MAX_PODS
from collector.reports import charts
from collector.reports.figures import LIMIT_NAMES
from collector.reports.table import Table, amount_cells, and_more
from collector.util import humanize

_SOURCES = {
    "agent": "the kernel's log, through the agent",
    "cgroup_counters": "the cgroup's counters, through the agent",
    "pasted_log": "a pasted kernel log",
    "node_event": "an event of the node",
}
_HOLDERS = {"container": "container", "pod": "pod", "node_allocatable": "all pods", "node": "node"}
_AFTER_KILL = timedelta(seconds=1)


def facts(bundle: Bundle) -> Table:
    if (autopsy := _autopsy(bundle)) is None:
        return Table()
    ran_out = autopsy.limit_hit and LIMIT_NAMES.get(autopsy.limit_hit, autopsy.limit_hit)
    rows = {
        "Killed at": humanize.timestamp(autopsy.at),
        "Victim": autopsy.victim and _describe(autopsy.victim),
        "Processes killed": autopsy.processes_killed if autopsy.processes_killed > 1 else None,
        "Ran out": f"{ran_out}, {humanize.size(autopsy.limit)}" if ran_out and autopsy.limit else ran_out,
        "Source": _SOURCES.get(autopsy.source, autopsy.source),
    }
    return Table(rows=[(name, value) for name, value in rows.items() if value is not None])


def memory(bundle: Bundle) -> Table:
    if (autopsy := _autopsy(bundle)) is None:
        return Table()
    splits = (
        (_HOLDERS.get(autopsy.limit_hit or "", "cgroup"), autopsy.memory),
        ("container", autopsy.container_memory),
    )
    rows = [
        (holder, *amount_cells("bytes", split.anonymous, split.page_cache, split.tmpfs, split.kernel))
        for holder, split in splits
        if split
    ]
    return Table(("Memory of", "Anonymous", "Page cache", "tmpfs", "Kernel"), rows)


def processes(bundle: Bundle) -> Table:
    if (autopsy := _autopsy(bundle)) is None:
        return Table()
    killed = {index for index, seen in enumerate(autopsy.largest) if autopsy.victim and seen.pid == autopsy.victim.pid}
    rows = [
        (process.name + " (victim)" * (index in killed), process.pid, *amount_cells("bytes", process.resident))
        for index, process in enumerate(autopsy.largest)
    ]
    return Table(("Process", "PID", "Resident"), rows, and_more(autopsy.process_count - len(rows)), killed)


def pods(bundle: Bundle) -> Table:
    autopsy = _autopsy(bundle)
    rows = [
        (f"{pod.namespace}/{pod.name}" if pod.name else None, *amount_cells("bytes", pod.usage, pod.request))
        for pod in (autopsy.largest_pods if autopsy else ())
    ]
    return Table(("Pod", "Usage", "Request"), rows, "and perhaps smaller pods" if len(rows) >= MAX_PODS else "")


def signals(bundle: Bundle) -> Iterator[Signal]:
    """The last seconds before the kill, in the form that charts and sparklines take."""
    if bundle.oom is None or (autopsy := bundle.oom.autopsy) is None:
        return
    # The curve of a node is that of its pods, so the node's memory is no limit for it.
    is_node = autopsy.limit_hit == "node"
    holder = "all pods" if is_node else _HOLDERS.get(autopsy.limit_hit or "", "cgroup")
    curves = (
        (holder, autopsy.curve, None if is_node else autopsy.limit),
        ("container", autopsy.container_curve, bundle.oom.limit),
    )
    for name, points, limit in curves:
        if len(points) > 1:
            span = humanize.duration(autopsy.at - points[0][0])
            yield Signal(
                name=f"{name}, last {span}",
                unit="bytes",
                source="kubelet",
                threshold=limit,
                threshold_source="limit",
                points=points,
            )


def last_seconds(bundle: Bundle) -> Table:
    rows = [
        (signal.name, *amount_cells("bytes", signal.points[0][1], signal.points[-1][1], signal.threshold))
        for signal in signals(bundle)
    ]
    return Table(("Usage of", "First", "Last", "Limit"), rows)


def curves(bundle: Bundle) -> list[charts.Curve]:
    if (autopsy := _autopsy(bundle)) is None:
        return []
    killed = [(autopsy.at, "killed")]
    drawn = (charts.curve(line, (line.points[0][0], autopsy.at + _AFTER_KILL), killed) for line in signals(bundle))
    return list(filter(None, drawn))


def _autopsy(bundle: Bundle) -> Autopsy | None:
    return bundle.oom.autopsy if bundle.oom else None


def _describe(process: ProcessMemory) -> str:
    held = f", {humanize.size(process.resident)}" if process.resident else ""
    return f"{process.name} (pid {process.pid}{held})"

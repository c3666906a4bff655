"""Builds the tables of one incident's numbers, OOM kills and signals."""

from collections.abc import Iterator

from collector.incidents.model.bundle import Bundle, Signal
from collector.incidents.model.causes import Cause
from collector.placement import units
from collector.privacy.fields import HIDDEN
from collector.reports import devices, growth_figures, linking, queues
from collector.reports.table import Table, amount_cells, and_more, duration_cell
from collector.signals import names
from collector.signals.node_usage import UsageMetric
from collector.util import humanize

LIMIT_NAMES = {
    "container": "the container's limit",
    "pod": "the pod's limit",
    "node_allocatable": "the node's memory for pods",
    "node": "the node's memory",
}
_MEASURES = {
    Cause.DISK_PRESSURE: UsageMetric.DISK,
    Cause.STORAGE_LIMIT: UsageMetric.DISK,
    Cause.INODE_PRESSURE: UsageMetric.INODES,
    Cause.PID_PRESSURE: UsageMetric.PROCESSES,
}


def numbers(bundle: Bundle) -> Table:
    return Table(rows=[(name, value) for name, value in _numbers(bundle) if value is not None])


def kills(bundle: Bundle) -> Table:
    if bundle.oom is None or bundle.oom.runtime or len(bundle.oom.kills) < 2:
        return Table()
    rows = []
    for kill in bundle.oom.kills:
        sizes = amount_cells("bytes", kill.last_usage, kill.peak_usage, kill.limit)
        process = f"{kill.process} ({kill.victim})" if kill.victim else kill.process
        rows.append((kill.at, kill.cause, process, duration_cell(kill.ran_seconds), *sizes, kill.pattern))
    heading = ("Killed at", "Cause", "Process", "Ran for", "Last usage", "Peak usage", "Limit", "Pattern")
    return Table(heading, rows, and_more(bundle.oom.kills_omitted, " after the first three"))


def distinct(signals: list[Signal]) -> list[Signal]:
    """Drops empty signals and duplicates: on most nodes, nodefs, imagefs and containerfs are one filesystem."""
    last = {signal.name: signal.points[-1][1] for signal in signals if signal.points}

    def is_duplicate(name: str) -> bool:
        filesystem, _, measure = name.partition(".")
        return filesystem in ("imagefs", "containerfs") and last[name] == last.get(f"nodefs.{measure}")

    return [signal for signal in signals if signal.points and not is_duplicate(signal.name)]


def measure_of(bundle: Bundle) -> UsageMetric:
    """What ran out, for an eviction or an OOM kill."""
    return _MEASURES.get(bundle.cause, UsageMetric.MEMORY)


def is_own_culprit(bundle: Bundle) -> bool:
    culprit, pod = bundle.culprit, bundle.pod
    return bool(culprit and pod and (culprit.namespace, culprit.name) == (pod.namespace, pod.name))


def culprit_signal(bundle: Bundle) -> Signal | None:
    """The culprit's usage, with its request as the threshold."""
    if (culprit := bundle.culprit) is None:
        return None
    measure, points = measure_of(bundle), culprit.points
    if is_own_culprit(bundle):
        # A pod's sample can lag far behind that of its container.
        own = names.container_memory(bundle.container or "") if bundle.oom else measure
        points = next((signal.points for signal in bundle.signals if signal.name == own), [])
    name = "in another namespace" if culprit.namespace == HIDDEN else f"{culprit.namespace}/{culprit.name}"
    signal = Signal(
        name=f"culprit {name}",
        unit=names.unit(measure),
        source="kubelet",
        threshold=culprit.request or None,
        threshold_source="request",
        points=points,
    )
    return signal if points else None


def extremes(signal: Signal) -> list[str | None]:
    """Returns the lowest value, the highest value and the threshold."""
    values = [value for _, value in signal.points]
    lowest, highest, threshold = amount_cells(signal.unit, min(values), max(values), signal.threshold)
    return [lowest, highest, _marked_if_default(threshold, signal.threshold_source)]


def signal_name(signal: Signal) -> str:
    return signal.name + ("" if signal.source == "kubelet" else f" ({signal.source})")


def signals(bundle: Bundle) -> Table:
    rows = [(signal_name(signal), *extremes(signal)) for signal in distinct(bundle.signals)]
    return Table(("Signal", "Lowest", "Highest", "Threshold"), rows)


def _marked_if_default(threshold: str | None, source: str | None) -> str | None:
    return f"{threshold} (default)" if threshold and source == "default" else threshold


def _numbers(bundle: Bundle) -> Iterator[tuple[str, object]]:
    yield from devices.numbers(bundle)
    if oom := bundle.oom:
        yield "Runtime", oom.runtime
        amounts = amount_cells("bytes", oom.limit, oom.request, oom.last_usage, oom.peak_usage)
        sizes = (linking.link(amount, linking.to_own_workload(bundle)) for amount in amounts)
        yield from zip(("Limit", "Request", "Last usage", "Peak usage"), sizes, strict=True)
        if oom.growth_bytes_per_second:
            yield "Latest growth", f"{humanize.size(oom.growth_bytes_per_second)} per second"
        if oom.limit_hit:
            yield "Limit hit", f"{LIMIT_NAMES.get(oom.limit_hit, oom.limit_hit)} ({oom.limit_hit_certainty})"
        yield "Pattern", oom.pattern
        helps = "would only delay the kill, if this is a leak" if oom.pattern == "leak" else "would help"
        yield "A higher limit", {True: helps, False: "would not help", None: None}[oom.higher_limit_helps]
        yield from growth_figures.numbers(oom)
    if eviction := bundle.eviction:
        on_node = linking.to_node_at(bundle)
        yield "Signal", linking.link(eviction.signal, on_node)
        unit = "count" if eviction.resource in ("inodes", "pids") else "bytes"
        threshold, available = amount_cells(unit, eviction.threshold, eviction.available)
        yield "Threshold", linking.link(_marked_if_default(threshold, eviction.threshold_source), on_node)
        yield "Available", linking.link(available, on_node)
    if scheduling := bundle.scheduling:
        yield from queues.numbers(scheduling.queue) if scheduling.queue else ()
        preemptor = (scheduling.queue and scheduling.queue.preemptor) or scheduling.preemptor
        yield "Preemptor", preemptor and str(preemptor)
        yield "Requests", units.show_all(scheduling.requests or {}) or None
        for reason in scheduling.reasons:
            if reason.nodes is not None:
                total = scheduling.nodes_total
                share = "" if total is None else f"{reason.nodes:,} of "
                yield share + humanize.plural(reason.nodes if total is None else total, "node"), reason.reason
        yield "Preemption", scheduling.preemption

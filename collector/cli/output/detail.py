"""Lays out one incident for the terminal: the verdict first, then the numbers and the evidence."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta

import click

from collector.cli.output import terminal
from collector.cli.output.layout import bullets, indented, sections, table, wrapped
from collector.incidents.model.bundle import Bundle, Incident, Signal
from collector.incidents.model.causes import Certainty
from collector.query.related import RelatedIncidents
from collector.reports import autopsy, caused_by, figures, growth_chart, impacts, related_pods, sheets
from collector.reports.table import Table
from collector.reports.titles import describe_gap, subject
from collector.signals import names
from collector.sources.files.objects import UNDATED
from collector.util import humanize, shell

_BARS = "▁▂▃▄▅▆▇█"
_SPARKLINE_WIDTH = 32
# How long a sparkline repeats a sample: a little over the sampling interval of a node without pressure.
_MAX_SAMPLE_AGE = timedelta(seconds=50)
_LOG_LINES = 10


def render(bundle: Bundle, others: Iterable[Incident]) -> Iterator[str]:
    related = RelatedIncidents.of(bundle, others)
    colour = "yellow" if bundle.certainty is Certainty.UNCERTAIN or bundle.withdrawn else "red"
    verdict = click.style(f"{bundle.category} / {bundle.cause}", fg=colour, bold=True)
    yield f"{verdict}  ({'withdrawn' if bundle.withdrawn else bundle.certainty})"
    yield from wrapped(bundle.summary)
    yield ""
    yield from indented(terminal.table([(name, value) for name, value in _facts(bundle) if value is not None]))
    nodes = bundle.scheduling.nodes if bundle.scheduling else []
    parts = {
        "Caused by": wrapped(cause, "  ") if (cause := caused_by.sentence(bundle)) else (),
        "Next steps": bullets(bundle.next_steps),
        "Impact": _impact(bundle),
        "Reasoning": bullets(bundle.reasoning),
        "Numbers": table(figures.numbers(bundle)),
        "The kernel's report": _autopsy(bundle),
        "Nodes at the last scheduling attempt": table(sheets.table(nodes)),
        "The kubelet's eviction order": table(related_pods.ranking(bundle)),
        "OOM kills": table(figures.kills(bundle)),
        "Causes and effects": _chain(bundle, related),
        "Node episode": indented(_episode(related)),
        "Recovery": table(related_pods.recovery(related)),
        "Peak usage over the whole run": _whole_run(bundle),
        "Signals": _signals(bundle),
        "Timeline (UTC)": _timeline(bundle),
        "Last log lines": _log(bundle),
        "Gaps in the evidence": bullets(map(describe_gap, bundle.gaps)),
    }
    yield from sections(parts)


def sparkline(signal: Signal, start: datetime, end: datetime, max_sample_age: timedelta = _MAX_SAMPLE_AGE) -> str:
    """The scale starts at zero, so that a steady value looks flat. A column with no recent sample is blank."""
    top = max(max(value for _, value in signal.points), signal.threshold or 0) or 1
    step = (end - start) / _SPARKLINE_WIDTH
    columns: list[list[int]] = [[] for _ in range(_SPARKLINE_WIDTH)]
    for at, value in signal.points:
        columns[min(int((at - start) / step), _SPARKLINE_WIDTH - 1) if step else 0].append(value)
    # Each column shows its worst value: the least available on a node, or the most used by a pod.
    worst = min if names.is_of_node(names.without_estimate(signal.name)) else max
    max_age = max_sample_age / step if step else 0
    bars, bar, age = [], " ", 0
    for values in columns:
        bar, age = (_BARS[round(worst(values) / top * (len(_BARS) - 1))], 0) if values else (bar, age + 1)
        bars.append(bar if age <= max_age else " ")
    return "".join(bars)


def _facts(bundle: Bundle) -> Iterator[tuple[str, object]]:
    yield "Incident", f"{bundle.id} (revision {bundle.revision}, cluster {bundle.cluster})"
    yield ("Pod", bundle.pod) if bundle.pod else ("Namespace", bundle.namespace or None)
    yield "Workload", bundle.workload
    yield "Container", bundle.container
    yield "Node", bundle.node
    yield "Evicted by", bundle.evictor
    yield "Team", bundle.team
    yield "First seen", _time(bundle.first_seen)
    if bundle.occurrences > 1:
        yield "Last seen", f"{_time(bundle.last_seen)} ({bundle.occurrences:,} occurrences)"
    yield "Resolved", _time(bundle.resolved_at) if bundle.resolved_at else bundle.if_unresolved
    yield "Pinned", bundle.pin and " ".join(filter(None, (humanize.timestamp(bundle.pin.at), bundle.pin.note)))


def _time(at: datetime) -> str:
    return humanize.timestamp(at) + (" (placeholder)" if at.year == UNDATED.year else "")


def _impact(bundle: Bundle) -> Iterator[str]:
    if bundle.impact:
        yield from wrapped(impacts.describe(bundle.impact) or "", "  ")
        yield from table(impacts.changes(bundle.impact))


def _autopsy(bundle: Bundle) -> Iterator[str]:
    yield from table(autopsy.facts(bundle))
    curves = [
        (signal.name, sparkline(signal, signal.points[0][0], signal.points[-1][0]), *figures.extremes(signal))
        for signal in autopsy.signals(bundle)
    ]
    last_seconds = Table(("Usage of", "", "Lowest", "Highest", "Limit"), curves)
    for content in filter(
        None, (last_seconds, autopsy.memory(bundle), autopsy.processes(bundle), autopsy.pods(bundle))
    ):
        yield from ("", *table(content))


def _chain(bundle: Bundle, related: RelatedIncidents) -> Iterator[str]:
    links, note = related_pods.chain(bundle, related)
    rows = []
    for depth, link in links:
        pod = f"{'  ' * (depth - 1)}{'└ ' if depth else ''}{subject(link)}"
        marker = "<- this incident" if link.id == bundle.id else ""
        rows.append((pod, link.cause, f"{link.first_seen:%H:%M:%S}", link.id, marker))
    return table(Table(rows=rows, note=note))


def _episode(related: RelatedIncidents) -> Iterator[str]:
    yield from map(terminal.text, related_pods.episode(related))
    if episode := related_pods.shared_episode(related):
        yield terminal.text(shell.command("inquest", "list", "--episode", episode))


def _whole_run(bundle: Bundle) -> Iterator[str]:
    if growth := growth_chart.shown_growth(bundle):
        start, end, period = growth.started_at, growth.ended_at, growth_chart.period_of(growth)
        bars = sparkline(growth_chart.peaks(bundle, growth), start, end, period * 1.5)
        yield f"  {humanize.timestamp(start)}  {bars}  {humanize.timestamp(end)}"


def _signals(bundle: Bundle) -> Iterator[str]:
    times = [at for signal in bundle.signals for at, _ in signal.points]
    if not times:
        return
    start, end = min(times), max(times)
    span = f"{start:%H:%M:%S}".ljust(_SPARKLINE_WIDTH - 8) + f"{end:%H:%M:%S}"
    rows: list[Sequence[object]] = [("", span, "LOWEST", "HIGHEST", "THRESHOLD")]
    for signal in figures.distinct(bundle.signals):
        rows.append((figures.signal_name(signal), sparkline(signal, start, end), *figures.extremes(signal)))
    if start <= bundle.last_seen <= end and start < end:
        column = min(int((bundle.last_seen - start) / (end - start) * _SPARKLINE_WIDTH), _SPARKLINE_WIDTH - 1)
        rows.append(("time of the failure", " " * column + "^", "", "", ""))
    yield from indented(terminal.table(rows))


def _timeline(bundle: Bundle) -> Iterator[str]:
    day = None
    for entry in bundle.timeline:
        if entry.at.date() != day:
            day = entry.at.date()
            yield f"  {day}"
        yield from wrapped(entry.text, f"  {entry.at:%H:%M:%S}  {entry.source:<9}  ")


def _log(bundle: Bundle) -> Iterator[str]:
    for log in bundle.evidence.logs[-1:]:
        yield from indented(terminal.text(line.expandtabs()) for line in log.text.splitlines()[-_LOG_LINES:])

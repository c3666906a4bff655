"""One incident, laid out for a terminal: the verdict first, then the numbers and the evidence."""

import shutil
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta

import click

from collector import wording
from collector.cli import forensics, sheets, terminal
from collector.cli.listing import describe_gap
from collector.incidents.bundle import Bundle, Headline, Signal
from collector.incidents.causes import Certainty
from collector.incidents.story import Story
from collector.placement import units
from collector.signals import names

_BARS = "▁▂▃▄▅▆▇█"
_SPARKLINE_WIDTH = 32
# A little longer than a calm node goes between samples.
_HELD = timedelta(seconds=50)
_LOG_LINES = 10


def render(bundle: Bundle, related: Iterable[Headline]) -> Iterator[str]:
    story = Story.of(bundle, related)
    colour = "yellow" if bundle.certainty is Certainty.UNCERTAIN or bundle.withdrawn else "red"
    verdict = click.style(f"{bundle.category} / {bundle.cause}", fg=colour, bold=True)
    yield f"{verdict}  ({'withdrawn' if bundle.withdrawn else bundle.certainty})"
    yield from wrapped(bundle.summary)
    yield ""
    yield from indented(terminal.table([(name, value) for name, value in _facts(bundle) if value is not None]))
    parts = {
        "Next steps": bullets(bundle.next_steps),
        "Reasoning": bullets(bundle.reasoning),
        "Numbers": indented(terminal.table([(name, value) for name, value in _numbers(bundle) if value is not None])),
        "Nodes, when it was last rejected": indented(
            sheets.table(bundle.scheduling.nodes if bundle.scheduling else ())
        ),
        "The kubelet's order": indented(forensics.ranking(bundle)),
        "Kills": indented(forensics.kills(bundle)),
        "Chain": indented(forensics.chain(bundle, story)),
        "Episode": indented(forensics.episode(story)),
        "Recovery": indented(forensics.recovery(story)),
        "Signals": _signals(bundle),
        "Timeline (UTC)": _timeline(bundle),
        "Last log lines": _log(bundle),
        "Gaps": bullets(map(describe_gap, bundle.gaps)),
    }
    yield from sections(parts)


def sections(parts: Mapping[str, Iterable[str]]) -> Iterator[str]:
    for title, section in parts.items():
        if lines := list(section):
            yield from ("", click.style(title, bold=True), *lines)


def sparkline(signal: Signal, start: datetime, end: datetime) -> str:
    """Scaled from zero, so that a flat line looks flat. A column with no sample near it stays blank."""
    top = max(max(value for _, value in signal.points), signal.threshold or 0) or 1
    step = (end - start) / _SPARKLINE_WIDTH
    columns: list[list[int]] = [[] for _ in range(_SPARKLINE_WIDTH)]
    for at, value in signal.points:
        columns[min(int((at - start) / step), _SPARKLINE_WIDTH - 1) if step else 0].append(value)
    # The worst value in a column is the one that matters: the least left, or the most used.
    worst = min if names.is_of_node(signal.name) else max
    held_for = _HELD / step if step else 0
    bars, bar, age = [], " ", 0
    for values in columns:
        bar, age = (_BARS[round(worst(values) / top * (len(_BARS) - 1))], 0) if values else (bar, age + 1)
        bars.append(bar if age <= held_for else " ")
    return "".join(bars)


def _facts(bundle: Bundle) -> Iterator[tuple[str, object]]:
    yield "Incident", f"{bundle.id} (revision {bundle.revision}, cluster {bundle.cluster})"
    yield ("Pod", bundle.pod) if bundle.pod else ("Namespace", bundle.namespace)
    yield "Workload", bundle.workload
    yield "Container", bundle.container
    yield "Node", bundle.node
    yield "First seen", wording.timestamp(bundle.first_seen)
    if bundle.occurrences > 1:
        yield "Last seen", f"{wording.timestamp(bundle.last_seen)} ({bundle.occurrences:,} occurrences)"
    yield "Resolved", wording.timestamp(bundle.resolved_at) if bundle.resolved_at else "not yet"


def _numbers(bundle: Bundle) -> Iterator[tuple[str, object]]:
    if oom := bundle.oom:
        sizes = {"Limit": oom.limit, "Request": oom.request, "Last usage": oom.last_usage, "Peak usage": oom.peak_usage}
        yield from ((name, wording.size(value)) for name, value in sizes.items() if value is not None)
        if oom.growth_bytes_per_second:
            yield "Growth", f"{wording.size(oom.growth_bytes_per_second)} a second"
        yield "Pattern", oom.pattern
        helps = "would only delay it, if this is a leak" if oom.pattern == "leak" else "would help"
        yield "A higher limit", {True: helps, False: "would not help", None: None}[oom.higher_limit_helps]
    if eviction := bundle.eviction:
        yield "Signal", eviction.signal
        unit = "count" if eviction.resource in ("inodes", "pids") else "bytes"
        figures = {"Threshold": eviction.threshold, "Available": eviction.available}
        yield from ((name, wording.amount(value, unit)) for name, value in figures.items() if value is not None)
    if scheduling := bundle.scheduling:
        yield "Preemptor", scheduling.preemptor
        yield "Requests", units.show_all(scheduling.requests or {}) or None
        for reason in scheduling.reasons:
            if reason.nodes is not None:
                total = "" if scheduling.nodes_total is None else f" of {scheduling.nodes_total:,}"
                yield f"{reason.nodes:,}{total} nodes", reason.reason
        yield "Preemption", scheduling.preemption


def _signals(bundle: Bundle) -> Iterator[str]:
    times = [at for signal in bundle.signals for at, _ in signal.points]
    if not times:
        return
    start, end = min(times), max(times)
    span = f"{start:%H:%M:%S}".ljust(_SPARKLINE_WIDTH - 8) + f"{end:%H:%M:%S}"
    rows: list[Sequence[object]] = [("", span, "LOWEST", "HIGHEST", "THRESHOLD")]
    for signal in _distinct(bundle.signals):
        values = [value for _, value in signal.points]
        figures = (min(values), max(values), signal.threshold)
        amounts = (None if each is None else wording.amount(each, signal.unit) for each in figures)
        source = "" if signal.source == "kubelet" else f" ({signal.source})"
        rows.append((signal.name + source, sparkline(signal, start, end), *amounts))
    if start <= bundle.last_seen <= end and start < end:
        column = min(int((bundle.last_seen - start) / (end - start) * _SPARKLINE_WIDTH), _SPARKLINE_WIDTH - 1)
        rows.append(("the failure", " " * column + "^", "", "", ""))
    yield from indented(terminal.table(rows))


def _distinct(signals: list[Signal]) -> Iterator[Signal]:
    """Most nodes have one filesystem under three names."""
    last = {signal.name: signal.points[-1][1] for signal in signals}
    for signal in signals:
        filesystem, _, measure = signal.name.partition(".")
        if filesystem not in ("imagefs", "containerfs") or last[signal.name] != last.get(f"nodefs.{measure}"):
            yield signal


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


def bullets(items: Iterable[str]) -> Iterator[str]:
    return (line for item in items for line in wrapped(item, "  - "))


def wrapped(text: str, lead: str = "") -> list[str]:
    # A name must stay whole, to be copied.
    return textwrap.wrap(
        terminal.text(text),
        max(60, min(shutil.get_terminal_size((120, 24)).columns, 140)),
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )


def indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)

"""Prints incidents as a table, and the gaps below it."""

from collections.abc import Iterable, Sequence
from datetime import timedelta
from itertools import islice

import click

from collector.cli.output import terminal
from collector.observations import UNNAMED, Gap
from collector.query.coverage import BRIEF_WAITS_EXPIRED, INCIDENT_HIDING_SOURCES, NOT_RUNNING, Coverage
from collector.query.folding import IncidentRow
from collector.query.grouping import family_of
from collector.reports import folds
from collector.reports.titles import describe_gap
from collector.util import humanize

_GAPS_SHOWN = 5
_ROWS_AT_A_TIME = 500
_MAX_REASON = 60


def print_table(rows: Iterable[IncidentRow], *, wide: bool) -> None:
    """Reads the rows twice, first for the widths, so that it holds only a few at a time."""
    widths, clusters, has_reasons = dict[str, int](), set[str](), False
    for row in rows:
        clusters.add(row.incident.cluster)
        has_reasons |= bool(folds.reason(row))
        for name, cell in _columns(row, wide=wide).items():
            widths[name] = max(widths.get(name, len(name)), 0 if cell is None else len(terminal.text(cell)))
    if len(clusters) < 2:
        del widths["CLUSTER"]
    if not has_reasons:
        widths.pop("REASON", None)
    widest = ["-" * width for width in widths.values()]
    click.secho(terminal.table([widest, list(widths)])[1], bold=True)
    cells = ([cell for name, cell in _columns(row, wide=wide).items() if name in widths] for row in rows)
    while some := list(islice(cells, _ROWS_AT_A_TIME)):
        click.echo("\n".join(terminal.table([widest, *some])[1:]))


def print_gaps(gaps: Sequence[Gap]) -> None:
    """Prints only the gaps that can hide a whole incident. Bundles list their own missing samples."""
    relevant = [gap for gap in gaps if gap.source in (*INCIDENT_HIDING_SOURCES, BRIEF_WAITS_EXPIRED)]
    if relevant:
        click.secho("\nGaps, in which incidents may have been missed:", bold=True)
    for gap in relevant[:_GAPS_SHOWN]:
        click.echo(f"  {terminal.text(describe_gap(gap))}")
    if len(relevant) > _GAPS_SHOWN:
        click.echo(f"  and {len(relevant) - _GAPS_SHOWN:,} more before these")


def print_unwatched(reports: Sequence[Coverage]) -> None:
    """A gap has a cause that Inquest saw. This is the other time that it did not watch, such as before it started."""
    for report in reports:
        if missed := sum((gap.end - gap.start for gap in report.watch.blind if gap.reason == NOT_RUNNING), timedelta()):
            length, cluster = humanize.duration(missed), terminal.text(report.cluster)
            click.echo(
                f"Cluster {cluster} was not watched for {length} of this period; see `inquest coverage`.", err=True
            )


def _columns(row: IncidentRow, *, wide: bool) -> dict[str, object]:
    """A fold shows the id and the time of its newest incident."""
    incident, fold = row.incident, row.fold
    name = incident.pod.name if incident.pod else incident.workload or UNNAMED
    columns: dict[str, object] = {
        "ID": incident.id,
        "FIRST SEEN": humanize.timestamp(incident.first_seen),
        "CLUSTER": incident.cluster,
        "NAMESPACE": incident.namespace or None,
        "POD": name if incident.namespace else family_of(incident),
        "CATEGORY": incident.category,
        "CAUSE": incident.cause,
        "COUNT": incident.occurrences,
        "STATE": "withdrawn" if incident.withdrawn else "resolved" if incident.resolved_at else "open",
    }
    if fold:
        columns |= {"POD": folds.workloads(fold), "COUNT": f"{fold.count:,} similar"}
        columns |= {"NAMESPACE": humanize.plural(len(fold.namespaces), "namespace")} if fold.namespaces[1:] else {}
        columns |= {"STATE": f"{fold.still_open:,} open"} if fold.still_open else {}
    if not wide:
        return columns | {"REASON": humanize.truncate(folds.reason(row), _MAX_REASON) or None}
    for field in ("certainty", "workload", "container", "node", "summary"):
        columns[field.upper()] = getattr(incident, field)
    return columns

"""Builds the tables and notes on GPU-hours and prices, for `inquest stats` and the stats page."""

from collections.abc import Iterator, Mapping, Sequence

from collector.incidents.model.causes import Cause
from collector.reports.linking import Link, Target, to_incidents
from collector.reports.table import Table, and_more, duration_cell
from collector.usage.capacity.cards import UNKNOWN_MODEL
from collector.usage.capacity.gpu_hours import FIGURES, NO_CAUSE, GpuFigure, GpuFigures, GpuHours, GpuHoursReport
from collector.usage.capacity.stats import Stats
from collector.util import humanize

_TITLES = dict(zip(FIGURES, ("Stranded", "In a queue", "For a node", "Lost to preemption"), strict=True))
# The incidents behind each figure. A GPU is stranded while a pod is unschedulable.
_CAUSES = (Cause.UNSCHEDULABLE, Cause.QUEUED, Cause.UNSCHEDULABLE, Cause.PREEMPTED)
_SHOWN_TEAMS, _TEAMS_OF_A_CAUSE = 20, 3


def reports(stats: Stats) -> Iterator[tuple[bool, GpuHoursReport]]:
    """Each report that has something to show, and whether it is of the comparison period."""
    both = [(bool(index), item) for index, item in enumerate((stats.gpu_hours, stats.other_gpu_hours)) if item]
    if stats.gpus or any(report.by_team or report.unmeasured_preemptions for _, report in both):
        yield from both


def by_team(report: GpuHoursReport, filters: Mapping[str, object] | None = None) -> Table:
    rows = [
        (_team_cell(team.team, filters), *map(_hours_and_cost, _figures(team)))
        for team in report.by_team[:_SHOWN_TEAMS]
    ]
    rows += [("all teams", *map(_hours_and_cost, _figures(report.total)))] * (len(rows) > 1)
    return Table(("Team", *_TITLES.values()), rows, and_more(len(report.by_team) - _SHOWN_TEAMS, ", which JSON has"))


def by_cause(report: GpuHoursReport, filters: Mapping[str, object] | None = None) -> Table:
    """`filters` select the incidents of the report's subject and period. Without them, no figure is a link."""
    is_priced, rows = report.total.stranded.priced_cost is not None, list[Sequence[object]]()
    for index, (title, figure) in enumerate(zip(_TITLES.values(), _figures(report.total), strict=True)):
        for cause, hours in figure.by_cause.items():
            of_teams = ((_name(team.team), _figures(team)[index].by_cause.get(cause)) for team in report.by_team)
            teams = sorted(((name, own.gpu_hours) for name, own in of_teams if own), key=lambda team: -team[1])
            shown = [f"{name} {number(amount)}" for name, amount in teams[:_TEAMS_OF_A_CAUSE]]
            names = ", ".join(filter(None, (*shown, and_more(len(teams) - len(shown)))))
            cost = [cost_cell(hours.cost, hours.priced_cost)] * is_priced
            figure_name = title
            if filters and cause != NO_CAUSE["for_node"]:
                figure_name = Link(title, to_incidents(cause=_CAUSES[index], **filters))
            rows.append((figure_name, cause, number(hours.gpu_hours), *cost, names))
    return Table(("Figure", "Cause", "GPU-hours", *["Cost"] * is_priced, "Teams"), rows)


def notes(report: GpuHoursReport) -> Iterator[str]:
    total = report.total
    if report.by_team:
        yield f'Teams are from the label "{report.team_label}" of the workload or its namespace, or are namespaces.'
    else:
        yield "Inquest saw no stranded GPU, no wait for a GPU and no preempted GPU run."
    if total.preempted.gpu_hours:
        yield report.checkpoint_note
    if earlier := total.preempted.earlier_gpu_hours:
        yield f"The preempted runs used another {number(earlier)} GPU-hours before this period."
    if count := report.unmeasured_preemptions:
        yield f"The figures leave out {humanize.plural(count, 'preempted run')} whose start Inquest did not see."
    unwatched = [f"cluster {name} for {duration_cell(time)}" for name, time in report.unwatched_seconds.items() if time]
    if unwatched:
        yield f"Inquest did not watch {humanize.and_list(unwatched)}, so the figures may be too low."
    if known := sum(figure.unwatched_gpu_hours for figure in _figures(total)):
        yield f"The figures include {number(known)} GPU-hours of unwatched time, known from the times on pods and jobs."


def price_notes(stats: Stats) -> Iterator[str]:
    prices = stats.gpu_prices
    own = [f"{number(price.day_cost)} for {_model(price.model)}" for price in prices if price.given_for]
    others = [_model(price.model) for price in prices if not price.given_for]
    if stats.gpu_day_cost is None and not (own or stats.unused_prices):
        return
    if stats.gpu_day_cost is not None and not own:
        yield f"Costs assume {number(stats.gpu_day_cost)} per GPU-day. This is {stats.cost_note}."
    elif own:
        if others and stats.gpu_day_cost is not None:
            own.append(f"the default of {number(stats.gpu_day_cost)} for {humanize.and_list(others)}")
        yield f"Costs assume these prices per GPU-day: {'; '.join(own)}. This is {stats.cost_note}."
    if others and stats.gpu_day_cost is None:
        yield f'There is no price for {humanize.and_list(others)}. A cost that lacks a part says "at least".'
    if others and stats.unused_prices:
        yield f"No GPU in these figures matches the price for {humanize.and_list(stats.unused_prices)}."


def cost_cell(cost: float | None, priced_cost: float | None) -> str | None:
    if cost is not None:
        return number(cost)
    return f"at least {number(priced_cost)}" if priced_cost else "no price"


def number(value: float | None) -> str | None:
    if value is None:
        return None
    return "<0.01" if 0 < value < 0.005 else f"{value:,.2f}".rstrip("0").rstrip(".")


def _figures(figures: GpuFigures) -> list[GpuFigure]:
    return [getattr(figures, name) for name in FIGURES]


def _hours_and_cost(hours: GpuHours) -> str | None:
    if hours.priced_cost is None or not hours.gpu_hours:
        return number(hours.gpu_hours)
    prefix = "" if hours.cost is None and not hours.priced_cost else "cost "
    return f"{number(hours.gpu_hours)} ({prefix}{cost_cell(hours.cost, hours.priced_cost)})"


def _name(team: str | None) -> str:
    return team or "team not recorded"


def _team_cell(team: str | None, filters: Mapping[str, object] | None) -> str:
    return Link(team, Target(("/stats",), {**(filters or {}), "team": team})) if team else _name(team)


def _model(model: str) -> str:
    return "GPUs of an unknown model" if model == UNKNOWN_MODEL else model

"""The table of forecasts, for the terminal."""

from collector.forecasts import wording
from collector.forecasts.model import Forecast, Forecasts
from collector.reports.table import Table, and_more, duration_cell


def listing(reply: Forecasts, *, wide: bool = False) -> Table:
    heading = ("Made", "Expected", "Failure", "Pod", "Growing", "Node", "Outcome")
    rows = [(*_row(forecast), *(forecast.team, forecast.cluster, forecast.id) * wide) for forecast in reply.forecasts]
    note = and_more(reply.total - len(rows), "; narrow the period or raise the limit")
    return Table((*heading, *("Team", "Cluster", "Id") * wide), rows, note)


def _row(forecast: Forecast) -> tuple[object, ...]:
    lead = f" after {duration_cell(forecast.actual.lead_seconds)}" if forecast.actual else ""
    what = wording.failure(forecast), str(forecast.victim), wording.culprit(forecast), forecast.node
    return forecast.made_at, forecast.expected_at, *what, forecast.outcome.label + lead

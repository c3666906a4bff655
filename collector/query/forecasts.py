"""The parameters of a query for forecasts, which the command line and the API share."""

from collections.abc import Iterable

from collector.forecasts.model import Outcome
from collector.query.filters import BadFilter

FILTERS = ("since", "until", "cluster", "namespace", "workload", "team", "pod", "node")
DEFAULT_LIMIT, MAX_LIMIT = 100, 1000


def parse_outcomes(given: Iterable[str]) -> tuple[Outcome, ...]:
    outcomes = tuple(dict.fromkeys(Outcome(name.strip()) for text in given for name in text.split(",")))
    if unknown := [outcome.value for outcome in outcomes if not outcome.is_known]:
        raise BadFilter(f"outcome is {unknown[0][:80]!r}; choose from {', '.join(Outcome)}")
    return outcomes

"""Builds the context of history.html. A link on a count keeps every filter, so that its page has the same count."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from aiohttp import web

from collector.forecasts import wording
from collector.query.filters import BadFilter, Filter, format_began
from collector.query.folding import Fold
from collector.query.patterns import WILDCARD, describe_reason, name_pattern
from collector.reports import folds, histogram
from collector.store.incidents.folded import Folding
from collector.store.reader import Reader
from collector.util import clock
from collector.util.typed_times import format_time
from collector.web.open_forecasts import read_open_forecasts
from collector.web.overview import read_overview
from collector.web.paging import Paging
from collector.web.parameters import FILTERS, QueryParameters
from collector.web.rendering import link
from collector.web.site import SITE

_PARAMETERS = (*FILTERS, "unfolded", "fold", "page", "cursor")
# The page of a workload or a node has charts below its list.
_ROWS, _ROWS_ABOVE_CHARTS = 50, 10
_SECOND = timedelta(seconds=1)
_VIEWS = {Folding.STORMS: {}, Folding.WORKLOADS: {"fold": "workloads"}, Folding.NONE: {"unfolded": "true"}}


@dataclass(frozen=True)
class Links:
    _link: Callable[..., str]
    _given: dict[str, list[str]]
    _filters: Filter
    _folding: Folding
    _end: datetime  # Later than every incident on the page.

    def changed(self, **parameters: Any) -> str:
        return self._link(**self._given | parameters)

    def began_in(self, start: datetime | None, end: datetime | None, **parameters: Any) -> str:
        narrowed = self._filters.began_in(start, end)
        return self.changed(began=format_began(narrowed.began_from, narrowed.began_before), **parameters)

    def view(self, folding: str) -> str:
        return self.changed(**_VIEWS[Folding(folding)])

    def page(self, paging: Paging | None = None) -> str:
        """Fixes the period, or the count and the rows would change from one page to the next."""
        since, until = self._filters.since, self._filters.until or self._end
        period = {"since": since and format_time(since), "until": format_time(max(until, since or until))}
        return self.began_in(None, None, **period, **_VIEWS[self._folding], page=paging and paging.values())

    def fold(self, fold: Fold, **parameters: Any) -> str:
        """A storm opens as a row for each workload, and a workload as a row for each incident."""
        start, end = fold.oldest.replace(microsecond=0), fold.newest[0][0].replace(microsecond=0) + _SECOND
        shared = _VIEWS[Folding.WORKLOADS] if fold.is_storm else self._workload(fold) | _VIEWS[Folding.NONE]
        failure = {name: value for name, value in fold.failure._asdict().items() if value}
        return self.began_in(start, end, **failure, **shared, **parameters)

    def _workload(self, fold: Fold) -> dict[str, Any]:
        ((namespace, workload),) = fold.workloads
        kind, _, pattern = workload.partition("/")
        if not namespace:
            return {"node": pattern.strip(WILDCARD)}
        # A filter on a few Jobs is narrower than their pattern.
        named = [f"{kind}/{name}" for _, name in self._filters.workloads if name_pattern(name) == pattern]
        return {"namespace": namespace, "workload": named or workload}


async def history_context(request: web.Request, reader: Reader, *path: str, **fixed: str) -> dict[str, Any]:
    """`fixed` holds the filters that the page's path implies."""
    query, now = QueryParameters.of(request, _PARAMETERS), clock.now()
    combined = QueryParameters(query.given | {name: [value] for name, value in fixed.items()})
    filters, folding, paging = combined.filter(now.replace(microsecond=0)), _folding(query), Paging.of(query)
    ends_now = (query.one("until") or "").strip().lower() == "now"
    filters = replace(filters, without_brief=filters.hides_brief_waits, until=now if ends_now else filters.until)
    limit = _ROWS_ABOVE_CHARTS if fixed else _ROWS
    history = await read_overview(reader, filters, now, folding=folding, position=paging.position, limit=limit)
    given = {name: values for name, values in query.given.items() if name in FILTERS and name not in fixed}
    all_filters = {name: values for name, values in combined.given.items() if name in FILTERS}
    end = max(now, history.period[1]).replace(microsecond=0) + _SECOND
    ends = filter(None, (None if ends_now else filters.until, filters.began_before))
    return {
        "history": history,
        "open_forecasts": await read_open_forecasts(reader, filters, now),
        "query_filter": filters,
        "now": now,
        "folding": folding,
        "paging": paging,
        "links": Links(partial(link, request, *path), given, filters, folding, end),
        # A stream reads "now" only once, and an incident that leaves a state must also refresh the page.
        "stream": link(request, "/api/v1/stream", **all_filters | {"state": [], **({"until": []} if ends_now else {})}),
        "is_past": any(at <= end for at in ends),
        "stopped": [watch for watch in history.watches if watch.cursors and not watch.is_current(now)],
        "path": path,
        "given": given,
        "filters": all_filters,
        "fixed": fixed,
        # The text of a failure may name any namespace.
        "failures": request.app[SITE].health.failures if reader.scope.namespaces is None else {},
        "losses": request.app[SITE].health.losses if reader.scope.namespaces is None else {},
        "is_limited": reader.scope.namespaces is not None,
        "FILTERS": FILTERS,
        "folds": folds,
        "wording": wording,
        "histogram": histogram,
        "describe_reason": describe_reason,
    }


def _folding(query: QueryParameters) -> Folding:
    if (fold := query.one("fold")) not in (None, Folding.WORKLOADS):
        raise BadFilter(f"fold is {fold!r}; give fold=workloads, or leave it out")
    return Folding.NONE if query.flag("unfolded") or query.cursor() else Folding(fold or Folding.STORMS)

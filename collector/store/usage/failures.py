"""Counts the failures of a period by workload, node, cause and team. Each kill is one failure."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import msgspec
from sqlalchemy import select

from collector.incidents.model.bundle import Bundle
from collector.incidents.model.causes import KILL_CAUSES, Cause
from collector.kube.teams import TEAM_KEY
from collector.query.grouping import IncidentState
from collector.store.db import tables
from collector.store.db.database import chunked
from collector.store.db.packing import unpack
from collector.store.db.search import Search
from collector.store.incidents import counting, listing
from collector.usage.capacity.failures import FailureTally, kills_in
from collector.util.periods import Period

FIELDS = ("workload", "node", "cause", "team")
_COUNTED_ROWS, _ROWS_PER_READ = 100_000, 5000
_WAITS = tuple(cause for cause in Cause if cause.is_wait)
_NOT_KILLS = tuple(cause for cause in Cause if cause not in KILL_CAUSES)
_incidents = tables.incidents.c


class _Repeats(msgspec.Struct):
    """The part of a stored incident that counting needs."""

    first_seen: datetime
    last_seen: datetime
    occurrences: int


@dataclass
class CountedFailures:
    total: FailureTally = field(default_factory=Counter)
    by_field: dict[str, defaultdict[str, FailureTally]] = field(
        default_factory=lambda: {name: defaultdict(Counter) for name in FIELDS}
    )

    def add(self, key: Mapping[str, str | None], **figures: int) -> None:
        self.total.update(figures)
        for name in FIELDS:
            if value := _name(key, name):
                self.by_field[name][value].update(figures)


async def count_failures(search: Search, window: Period, *, is_watched: bool) -> CountedFailures:
    (since, until), counted = window, CountedFailures()
    search = search.with_filters(since=since, until=until, without_brief=True)
    # `failures` starts as all the incidents. Those that count in another way are then taken out.
    for name in FIELDS:
        found = await counting.count(search, [name], limit=_COUNTED_ROWS)
        for row in found.counts:
            if value := _name(row.key, name):
                counted.by_field[name][value].update(incidents=row.count, failures=row.count)
    counted.total.update(incidents=found.total, failures=found.total)
    earlier = search.with_filters(until=since - timedelta(microseconds=1), causes=_NOT_KILLS)
    for row in (await counting.count(earlier, FIELDS)).counts:
        counted.add(row.key, failures=-row.count)
    waits = search.with_filters(causes=_WAITS)
    # An import stores an open wait as lasting only until the input last mentioned it.
    still_open = waits.with_filters(states=(IncidentState.OPEN,), since=None if is_watched else since)
    ended_later = waits.with_filters(states=(IncidentState.RESOLVED,), since=until)
    for figure, matching in (("still_waiting", still_open), ("waited_longer", ended_later)):
        for row in (await counting.count(matching, FIELDS)).counts:
            counted.add(row.key, **{figure: row.count})
    await _add_kills(search.with_filters(causes=KILL_CAUSES), window, counted)
    return counted


async def _add_kills(search: Search, window: Period, counted: CountedFailures) -> None:
    labels = tables.labels.c
    team = select(labels.value).where(labels.label_set == _incidents.label_set, labels.key == TEAM_KEY)
    names = ("id", "headline", "namespace", "workload_kind", "workload_name", "node", "cause")
    columns = [*(_incidents[name] for name in names), team.scalar_subquery().label("team")]
    at_edge: dict[str, Mapping[str, str | None]] = {}
    async with search.tuned_transaction() as connection:
        for query in search.queries(columns):
            async for rows in (await connection.stream(query)).partitions(_ROWS_PER_READ):
                at_edge |= await asyncio.to_thread(_add_whole_incidents, rows, window, counted)
    # Only the bundle has the time of each kill.
    for ids in chunked(list(at_edge), 20):
        for bundle in await listing.load(search, list(ids), Bundle):
            kills, is_estimate = kills_in(bundle, window)
            counted.add(at_edge[bundle.id], failures=kills - 1, kills=kills, estimated=is_estimate)


def _add_whole_incidents(
    rows: Iterable[Any], window: Period, counted: CountedFailures
) -> dict[str, Mapping[str, str | None]]:
    """Returns the other incidents, whose kills lie on both sides of an end of the period."""
    at_edge: dict[str, Mapping[str, str | None]] = {}
    for row in rows:
        repeats, key = unpack(row.headline, _Repeats), _key(row)
        has_first, has_last = (window[0] <= at <= window[1] for at in (repeats.first_seen, repeats.last_seen))
        if (has_first and has_last) or repeats.last_seen < window[0]:
            kills = repeats.occurrences * has_last
            counted.add(key, failures=kills - 1, kills=kills)
        else:
            at_edge[row.id] = key
    return at_edge


def _key(row: Any) -> dict[str, str | None]:
    workload = row.workload_name and f"{row.workload_kind}/{row.workload_name}"
    return {"namespace": row.namespace, "workload": workload, "node": row.node, "cause": row.cause, "team": row.team}


def _name(key: Mapping[str, str | None], name: str) -> str | None:
    return f"{key['namespace']}/{key[name]}" if name == "workload" and key[name] else key[name]

"""Running counts, so that counting a million incidents reads some thousands of rows.

A tally counts the incidents that began in one bucket of time and agree in a few columns. Tallies change in the
transaction that stores an incident, so they are exact.
"""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

HOUR, DAY, YEAR = 60, 24 * 60, 364 * 24 * 60  # In minutes, as every time here is.
END_OF_TIME = 1100 * YEAR

_ALWAYS = ("cluster", "category", "cause", "state")
_OPTIONAL = ("namespace", "node", "workload_kind", "workload_name", "family")
Row = dict[str, Any]


@dataclass(frozen=True)
class Facet:
    number: int
    columns: tuple[str, ...]
    grains: tuple[int, ...]  # The coarsest first.


# The smallest first. Their numbers are stored, and a new one needs a migration that fills it.
FACETS = (
    Facet(1, (), (YEAR, DAY, HOUR)),
    Facet(2, ("namespace",), (YEAR, DAY, HOUR)),
    Facet(3, ("node",), (YEAR, DAY, HOUR)),
    Facet(4, ("namespace", "workload_kind", "workload_name", "family"), (YEAR, DAY, HOUR)),
    Facet(5, ("namespace", "node"), (YEAR,)),
)


def facet_with(columns: Collection[str]) -> Facet | None:
    return next((each for each in FACETS if set(columns) <= {*_ALWAYS, *each.columns}), None)


def deltas(gone: Iterable[Mapping[Any, Any]], come: Iterable[Mapping[Any, Any]]) -> list[Row]:
    """What to add to the tallies when these rows of incidents replace those."""
    rows: dict[tuple[object, ...], Row] = {}
    for step, incidents in ((-1, gone), (1, come)):
        for incident in incidents:
            for facet in FACETS:
                values = dict.fromkeys(_OPTIONAL) | {name: incident[name] for name in (*_ALWAYS, *facet.columns)}
                key = hashlib.blake2b(repr(list(values.values())).encode(), digest_size=10).digest()
                for grain in facet.grains:
                    place = {"facet": facet.number, "grain": grain, "minute": incident["minute"] // grain * grain}
                    row = rows.setdefault((*place.values(), key), {**place, "key": key, **values, "count": 0})
                    row["count"] += step
    return [row for row in rows.values() if row["count"]]


def pieces(start: int, end: int, grains: tuple[int, ...]) -> Iterator[tuple[int, int, int]]:
    """Fills a time that begins and ends on the finest grain with the fewest buckets: each grain, its start and end."""
    grain, finer = grains[0], grains[1:]
    first, last = -(-start // grain) * grain, end // grain * grain
    if first < last:
        yield grain, first, last
    for rest in ((start, first), (last, end)) if first < last else ((start, end),):
        if finer and rest[0] < rest[1]:
            yield from pieces(*rest, finer)

"""Parses a request's query parameters."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from aiohttp import web

from collector.incidents.model.causes import OPT_IN_CAUSES
from collector.query.filters import PARAMETERS, BadFilter, Filter, PageCursor, parse_boolean
from collector.util import clock
from collector.util.durations import parse_duration

FILTERS = tuple(parameter.name for parameter in PARAMETERS)
_ALIASES = {"labelSelector": "selector", "q": "text"}


@dataclass(frozen=True)
class QueryParameters:
    given: dict[str, list[str]]
    accepts_causes: bool = False  # True for the API operations that have the `causes` parameter. Pages get all causes.

    @classmethod
    def of(cls, request: web.Request, known: Collection[str]) -> "QueryParameters":
        """Rejects unknown parameters, because ignoring a misspelled filter would silently return too much."""
        given: dict[str, list[str]] = {}
        for spelling, value in request.query.items():
            if (name := _ALIASES.get(spelling, spelling)) not in known:
                raise BadFilter(f"{spelling[:80]!r} is not a parameter; choose from {', '.join(known) or 'none'}")
            # A form sends its empty fields too.
            if value:
                given.setdefault(name, []).append(value)
        return cls(given, "causes" in known)

    def one(self, name: str) -> str | None:
        if len(values := self.given.get(name, [])) > 1:
            raise BadFilter(f"{name} is given {len(values)} times; give it once")
        return values[0] if values else None

    def filter(self, now: datetime | None = None) -> Filter:
        values: dict[str, Any] = {
            parameter.name: self.given.get(parameter.name, []) if parameter.repeats else self.one(parameter.name)
            for parameter in PARAMETERS
        }
        filters = Filter.parse(now or clock.now(), **values)
        if (causes := self.one("causes")) not in (None, "all"):
            raise BadFilter(f"causes is {causes!r}; give causes=all, or use cause=NAME to filter by cause")
        if causes or not self.accepts_causes:
            return filters
        return replace(filters, excluded_causes=tuple(cause for cause in OPT_IN_CAUSES if cause not in filters.causes))

    def flag(self, name: str) -> bool:
        return parse_boolean(name, self.one(name))

    def cursor(self) -> PageCursor | None:
        return PageCursor.parse(cursor) if (cursor := self.one("cursor")) else None

    def limit(self, default: int, maximum: int) -> int:
        text = self.one("limit") or str(default)
        if not (number := parse_number(text)):
            raise BadFilter(f"limit is {text!r}; give a number from 1 to {maximum}")
        return min(number, maximum)

    def interval(self) -> timedelta | None:
        if (text := self.one("interval")) is None:
            return None
        if not (interval := parse_duration(text)) or interval % timedelta(minutes=1):
            raise BadFilter(f"interval is {text!r}; give whole minutes, such as 5m, 1h or 1d")
        return interval


def parse_number(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdecimal() and len(text) <= 18 else None

"""Which incidents are wanted, as the command line and the API both say it."""

import base64
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from enum import StrEnum
from typing import TypeVar

from collector.errors import InquestError
from collector.incidents.causes import Category, Cause
from collector.kube.kinds import canonical_kind
from collector.kube.meta import moment

E = TypeVar("E", bound=StrEnum)

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION_PART = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)([smhdw])")
_LONGEST = timedelta(days=365 * 100)


class BadFilter(InquestError):
    pass


@dataclass(frozen=True)
class Filter:
    """An incident matches if it overlaps the time, and has any one of the values of each other field."""

    since: datetime | None = None
    until: datetime | None = None
    clusters: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()
    workloads: tuple[tuple[str | None, str], ...] = ()  # The kind in lower case, if given, and the name.
    pods: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    categories: tuple[Category, ...] = ()
    causes: tuple[Cause, ...] = ()
    episodes: tuple[str, ...] = ()

    @classmethod
    def parse(
        cls,
        now: datetime,
        *,
        since: str | None = None,
        until: str | None = None,
        cluster: Iterable[str] = (),
        namespace: Iterable[str] = (),
        workload: Iterable[str] = (),
        pod: Iterable[str] = (),
        node: Iterable[str] = (),
        category: Iterable[str] = (),
        cause: Iterable[str] = (),
        episode: Iterable[str] = (),
    ) -> "Filter":
        start = _time("since", since, now, time.min) if since else None
        end = _time("until", until, now, time.max) if until else None
        if start and end and start > end:
            raise BadFilter(f"since ({since}) is later than until ({until}); swap them")
        return cls(
            since=start,
            until=end,
            clusters=_values(cluster),
            namespaces=_values(namespace),
            workloads=tuple(map(_workload, _values(workload))),
            pods=_values(pod),
            nodes=_values(node),
            categories=_members("category", Category, category),
            causes=_members("cause", Cause, cause),
            episodes=_values(episode),
        )


@dataclass(frozen=True)
class Position:
    """A place in the list, which stays put while incidents are added."""

    first_seen: datetime
    id: str

    def __str__(self) -> str:
        return base64.urlsafe_b64encode(f"{self.first_seen.isoformat()} {self.id}".encode()).decode().rstrip("=")

    @classmethod
    def parse(cls, cursor: str) -> "Position":
        try:
            first_seen, identifier = base64.urlsafe_b64decode(cursor + "==").decode().split(" ")
            if (at := moment(datetime.fromisoformat(first_seen))) and identifier.isalnum():
                return cls(at, identifier)
        except ValueError:
            pass
        raise BadFilter("cursor is not one that this API gave out; pass the `next` of the page before")


def parse_duration(text: str) -> timedelta | None:
    if not text or _DURATION_PART.sub("", text):
        return None
    seconds = sum(float(count) * _SECONDS[unit] for count, unit in _DURATION_PART.findall(text))
    return timedelta(seconds=min(seconds, _LONGEST.total_seconds()))


def _time(name: str, text: str, now: datetime, time_of_day: time) -> datetime:
    if (ago := parse_duration(text)) is not None:
        return now - ago
    try:
        if len(text) <= len("2026-12-25"):
            return datetime.combine(date.fromisoformat(text), time_of_day, UTC)
        at = datetime.fromisoformat(text.upper())
        return at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise BadFilter(
            f"{name} is {text!r}; give an age such as 2h or 7d, a date, or a time such as 2026-12-25T06:00Z"
        ) from None


def _values(given: Iterable[str]) -> tuple[str, ...]:
    return tuple(value.strip() for each in given for value in storable(each).split(",") if value.strip())


def storable(text: str) -> str:
    """PostgreSQL takes no NUL, neither database a lone surrogate, and an index only so much."""
    return text[:400].encode(errors="replace").decode().replace("\0", "?")


def _workload(text: str) -> tuple[str | None, str]:
    kind, _, name = text.rpartition("/")
    return (canonical_kind(kind) or kind).lower() or None, name


def _members(name: str, members: type[E], given: Iterable[str]) -> tuple[E, ...]:
    values = _values(given)
    if unknown := [value for value in values if value not in list(members)]:
        raise BadFilter(f"{name} is {unknown[0]!r}; choose from {', '.join(members)}")
    return tuple(map(members, values))

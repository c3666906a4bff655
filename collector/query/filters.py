"""Parses the filters and cursors that the command line and the API share."""

import base64
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, time
from enum import StrEnum
from typing import Any

import msgspec

from collector.incidents.model.causes import Category, Cause
from collector.kube.kinds import canonical_kind
from collector.kube.meta import to_utc
from collector.kube.selector_syntax import format_selector, parse_selector
from collector.kube.selectors import Requirement
from collector.kube.teams import TEAM_KEY, check_team_label, in_teams
from collector.query.grouping import IncidentState
from collector.query.words import IdPrefix, QualifiedName, is_label, meaning_of
from collector.usage.capacity.prices import Prices
from collector.usage.envelopes.record import WorkloadKey
from collector.util.errors import InquestError
from collector.util.typed_times import format_time, read_time

MAX_VALUES, MAX_TERMS = 200, 20
COUNT_FIELDS = ("cluster", "namespace", "workload", "pod", "node", "category", "cause", "state", "team")
LABEL_FIELD = "label:"
_MAX_COUNT_FIELDS = 4
_WORD = re.compile(r'"([^"]+)"|(\S+)')
_BAD_CURSOR = "cursor is not valid; pass the `next` value from the previous page"


class BadFilter(InquestError):
    pass


@dataclass(frozen=True)
class Parameter:
    """One filter, as a flag, a query parameter and a field of the pages' form."""

    name: str
    metavar: str
    help: str
    repeats: bool = True
    choices: type[StrEnum] | None = None
    field: str | None = None  # The field of `Filter` that has the values. Without one, `Filter` parses the parameter.

    @property
    def is_switch(self) -> bool:
        return not self.metavar

    def parse(self, given: Iterable[str]) -> tuple[str, ...]:
        values = _values(self.name, given)
        if self.choices and (unknown := [value for value in values if value not in list(self.choices)]):
            raise BadFilter(f"{self.name} is {unknown[0]!r}; choose from {', '.join(self.choices)}")
        return tuple(map(self.choices or str, values))


# A filter on names is a row here, its field in `Filter`, and its condition in store/db/search.py.
PARAMETERS = (
    Parameter("since", "WHEN", "Start of the period: an age (2h), a date or a time. Any overlap matches.", False),
    Parameter("until", "WHEN", "End of the period: now, an age, a date (the end of that day in UTC) or a time.", False),
    Parameter(
        "began", "FROM..TO", "Only incidents that began at FROM or later, and before TO. Give one or both.", False
    ),
    Parameter("cluster", "NAME", "The cluster's name in Inquest.", field="clusters"),
    Parameter("namespace", "NAME", "The pod's namespace.", field="namespaces"),
    Parameter("workload", "[KIND/]NAME", "The workload that owns the pod, such as deployment/checkout."),
    Parameter("pod", "NAME", "The pod's name.", field="pods"),
    Parameter("node", "NAME", "The node that the pod was on.", field="nodes"),
    Parameter("team", "NAME", "The team, from the label of the workload or its namespace."),
    Parameter("selector", "SELECTOR", "A pod label selector, as in kubectl: app=web,tier in (a,b),!canary."),
    Parameter("category", "NAME", ", ".join(Category) + ".", choices=Category, field="categories"),
    Parameter(
        "cause", "NAME", "The incident's cause, such as memory_limit or unschedulable.", choices=Cause, field="causes"
    ),
    Parameter("reason", "PHRASE", "A phrase of the summary or the message, in which # stands for a number.", False),
    Parameter(
        "state",
        "NAME",
        "open, resolved, brief (Pending for at most 2m) or withdrawn.",
        choices=IncidentState,
        field="states",
    ),
    Parameter(
        "text",
        "WORDS",
        'Search names, ids, images, messages, logs and reasons such as OOMKilled. Every word or "phrase" must match.',
        False,
    ),
    Parameter(
        "episode",
        "ID",
        "The id of a node episode: all incidents from one period of pressure, drain or loss.",
        field="episodes",
    ),
    Parameter("id", "ID", "An incident's id, or its first characters.", field="ids"),
    Parameter("pinned", "", "Only pinned incidents.", False),
)


@dataclass(frozen=True)
class Filter:
    """An incident must overlap the period, match the selector and all words, and have one value of each other field."""

    since: datetime | None = None
    until: datetime | None = None
    clusters: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()
    workloads: tuple[tuple[str | None, str], ...] = ()  # The kind in lower case, if given, and the name.
    pods: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    selector: tuple[Requirement, ...] = ()  # Also holds the teams, which are indexed as a label.
    categories: tuple[Category, ...] = ()
    causes: tuple[Cause, ...] = ()
    states: tuple[IncidentState, ...] = ()  # Empty means every state except withdrawn.
    words: tuple[str, ...] = ()
    episodes: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    pinned: bool = False
    began_from: datetime | None = None
    began_before: datetime | None = None
    reason: str = ""
    without_brief: bool = False  # Not a parameter. Pages and stats set it to leave out brief waits.
    excluded_causes: tuple[Cause, ...] = ()  # Only the API sets it. An incident that `ids` names is never excluded.

    @property
    def teams(self) -> tuple[str, ...]:
        return next((term.values for term in self.selector if term.key == TEAM_KEY), ())

    @property
    def hides_brief_waits(self) -> bool:
        """Brief waits are hidden, unless the filter asks for them or for specific incidents."""
        names_one = any(isinstance(meaning_of(word), IdPrefix | QualifiedName) for word in self.words)
        return not (IncidentState.BRIEF in self.states or self.pods or self.ids or self.pinned or names_one)

    def began_in(self, start: datetime | None, end: datetime | None) -> "Filter":
        """Also requires that an incident began at `start` or later, and before `end`."""
        starts, ends = filter(None, (start, self.began_from)), filter(None, (end, self.began_before))
        return replace(self, began_from=max(starts, default=None), began_before=min(ends, default=None))

    @classmethod
    def for_workload(cls, key: WorkloadKey, clusters: Sequence[str]) -> "Filter":
        return cls(clusters=tuple(clusters), namespaces=(key.namespace,), workloads=((key.kind.lower(), key.name),))

    @classmethod
    def parse(cls, now: datetime, **given: Any) -> "Filter":
        """Takes the `PARAMETERS` by name. One that repeats is a list."""
        since, until = _parse_period(given.get("since"), given.get("until"), now)
        began_from, began_before = _parse_began(given.get("began") or "..", now)
        listed: dict[str, Any] = {row.field: row.parse(given.get(row.name, ())) for row in PARAMETERS if row.field}
        return cls(
            since=since,
            until=until,
            began_from=began_from,
            began_before=began_before,
            workloads=tuple(map(_workload, _values("workload", given.get("workload", ())))),
            selector=(*in_teams(_values("team", given.get("team", ()))), *_selector(given.get("selector", ()))),
            reason=storable(given.get("reason") or ""),
            words=_words(given.get("text") or ""),
            pinned=parse_boolean("pinned", given.get("pinned")),
            **listed,
        )

    def query(self) -> list[tuple[str, str]]:
        """The query parameters from which `parse` would make this filter."""
        values: dict[str, Iterable[object]] = {
            "since": [self.since and self.since.isoformat()],
            "until": [self.until and self.until.isoformat()],
            "began": [format_began(self.began_from, self.began_before)],
            "workload": (f"{kind}/{name}" if kind else name for kind, name in self.workloads),
            "team": self.teams,
            "selector": [format_selector([term for term in self.selector if term.key != TEAM_KEY])],
            "reason": [self.reason],
            "text": [" ".join(word if word.split() == [word] else f'"{word}"' for word in self.words)],
            "pinned": [self.pinned and "true"],
            **{row.name: getattr(self, row.field) for row in PARAMETERS if row.field},
        }
        return [(name, str(value)) for name, given in values.items() for value in given if value]


STATS_FILTERS = ("since", "until", "cluster", "namespace", "workload", "team")


@dataclass(frozen=True)
class StatsQuery:
    now: datetime
    filters: Filter
    compare: bool = False
    compare_since: datetime | None = None
    compare_until: datetime | None = None
    gpu_day_cost: float | None = None
    gpu_model_day_cost: tuple[tuple[str, float], ...] = ()
    team_label: str | None = None  # With None, a server uses its own.

    @classmethod
    def parse(
        cls,
        now: datetime,
        filters: Filter,
        compare: str | bool | None = None,
        compare_since: str | None = None,
        compare_until: str | None = None,
        gpu_day_cost: str | None = None,
        team_label: str | None = None,
        *,
        gpu_model_day_cost: Sequence[str] = (),
    ) -> "StatsQuery":
        since, until = _parse_period(compare_since, compare_until, now, prefix="compare_")
        try:
            prices, label = Prices.parse(gpu_day_cost, gpu_model_day_cost), team_label and check_team_label(team_label)
        except ValueError as error:
            raise BadFilter(str(error)) from None
        costs = prices.default, tuple(prices.by_model.items())
        return cls(now, filters, parse_boolean("compare", compare), since, until, *costs, label or None)

    @property
    def prices(self) -> Prices:
        return Prices(self.gpu_day_cost, dict(self.gpu_model_day_cost))

    def query(self) -> list[tuple[str, str]]:
        times = (("compare_since", self.compare_since), ("compare_until", self.compare_until))
        cost = "" if self.gpu_day_cost is None else f"{self.gpu_day_cost:f}"
        period = [(name, at.isoformat()) for name, at in times if at]
        by_model = ",".join(f"{model}={amount:f}" for model, amount in self.gpu_model_day_cost)
        gpus = ("gpu_day_cost", cost), ("gpu_model_day_cost", by_model), ("team_label", self.team_label or "")
        return [*self.filters.query(), *period, ("compare", "true" * self.compare), *gpus]


@dataclass(frozen=True)
class PageCursor:
    """A position in the list of incidents. New incidents do not move it."""

    first_seen: datetime
    id: str

    def __str__(self) -> str:
        return base64.urlsafe_b64encode(f"{self.first_seen.isoformat()} {self.id}".encode()).decode().rstrip("=")

    @classmethod
    def parse(cls, cursor: str) -> "PageCursor":
        with suppress(ValueError):
            first_seen, incident_id = base64.urlsafe_b64decode(cursor + "==").decode().split(" ")
            if (at := to_utc(datetime.fromisoformat(first_seen))) and incident_id.isalnum():
                return cls(at, incident_id)
        raise BadFilter(_BAD_CURSOR)


def encode_envelope_cursor(cluster_and_key: Sequence[str]) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(cluster_and_key)).decode()


def decode_envelope_cursor(cursor: str) -> tuple[str, ...]:
    try:
        return tuple(
            map(storable, msgspec.json.decode(base64.urlsafe_b64decode(cursor), type=tuple[str, str, str, str]))
        )
    except (ValueError, RecursionError):
        raise BadFilter(_BAD_CURSOR) from None


def parse_workload_key(text: str, namespace: str | None = None) -> WorkloadKey:
    parts = [storable(part) for part in text.split("/")]
    parts = [namespace, *parts] if namespace and len(parts) == 2 else parts
    if len(parts) != 3 or not all(parts):
        raise InquestError(f"{text!r} is not NAMESPACE/KIND/NAME; give one such as shop/Deployment/checkout")
    return WorkloadKey(parts[0], canonical_kind(parts[1]) or parts[1], parts[2])


def parse_count_fields(given: Sequence[str]) -> list[str]:
    fields = list(dict.fromkeys(storable(name) for names in given for name in names.split(",") if name))
    if unknown := [name for name in fields if name not in COUNT_FIELDS and not name.startswith(LABEL_FIELD)]:
        raise BadFilter(f"by is {unknown[0]!r}; choose from {', '.join(COUNT_FIELDS)} or {LABEL_FIELD}KEY")
    if len(fields) > _MAX_COUNT_FIELDS:
        raise BadFilter(f"by has {len(fields)} fields; give at most {_MAX_COUNT_FIELDS}")
    return fields


def parse_boolean(name: str, given: str | bool | None) -> bool:
    if isinstance(given, str) and given.lower() not in ("", "true", "false"):
        raise BadFilter(f"{name} is {given!r}; give true or false")
    return given.lower() == "true" if isinstance(given, str) else bool(given)


def storable(text: str, limit: int = 400) -> str:
    """PostgreSQL rejects NUL, both databases reject a lone surrogate, and an index entry has a size limit."""
    return text[:limit].encode(errors="replace").decode().replace("\0", "?")


def _parse_period(
    since: str | None, until: str | None, now: datetime, prefix: str = ""
) -> tuple[datetime | None, datetime | None]:
    start = parse_time(f"{prefix}since", since, now, time.min) if since else None
    end = parse_time(f"{prefix}until", until, now, time.max) if until else None
    if start and end and start > end:
        raise BadFilter(f"{prefix}since ({since}) is later than {prefix}until ({until}); swap them")
    return start, end


def format_began(start: datetime | None, end: datetime | None) -> str:
    return "..".join(format_time(at) if at else "" for at in (start, end)) if start or end else ""


def _parse_began(text: str, now: datetime) -> tuple[datetime | None, datetime | None]:
    first, dots, last = text.partition("..")
    start, end = (parse_time("began", part, now, time.min) if part.strip() else None for part in (first, last))
    if not dots or (start and end and start > end):
        raise BadFilter(f"began is {text[:80]!r}; give the earlier time, two dots and the later time, such as 2h..1h")
    return start, end


def parse_time(name: str, text: str, now: datetime, time_of_day: time) -> datetime:
    if at := read_time(text, now, time_of_day):
        return at
    raise BadFilter(
        f"{name} is {text[:80]!r}; give now, an age such as 2h or 7d, a date, or a time such as 2026-12-25T06:00Z"
    )


def _values(name: str, given: Iterable[str]) -> tuple[str, ...]:
    values = (storable(value.strip()) for text in given for value in text.split(",") if value.strip())
    return _at_most(MAX_VALUES, name, values)


def _at_most(limit: int, name: str, given: Iterator[str]) -> tuple[str, ...]:
    if len(values := tuple(dict.fromkeys(given))) > limit:
        raise BadFilter(f"{name} has {len(values):,} values; give at most {limit}")
    return values


def _words(text: str) -> tuple[str, ...]:
    words = _at_most(MAX_TERMS, "text", (storable((match[1] or match[2]).lower()) for match in _WORD.finditer(text)))
    return (phrase,) if is_label(phrase := " ".join(words)) else words


def _selector(given: Iterable[str]) -> tuple[Requirement, ...]:
    text = ",".join(filter(str.strip, given))
    try:
        requirements = parse_selector(text)
    except ValueError as error:
        raise BadFilter(f"selector {error}; use kubectl's syntax, such as app=web,tier in (a,b),!canary") from None
    if len(requirements) > MAX_TERMS or sum(len(term.values) for term in requirements) > MAX_VALUES:
        raise BadFilter(f"selector is too long; give at most {MAX_TERMS} requirements and {MAX_VALUES} values")
    return requirements


def _workload(text: str) -> tuple[str | None, str]:
    kind, _, name = text.rpartition("/")
    return (canonical_kind(kind) or kind).lower() or None, name

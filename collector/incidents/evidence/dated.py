"""A value that seldom changes, kept as each state that it had and when that was first seen."""

from bisect import bisect_right
from collections.abc import Iterable
from datetime import datetime
from typing import Generic, TypeVar

import msgspec

T = TypeVar("T")

_MAX_STATES = 12


class Dated(msgspec.Struct, Generic[T], gc=False):
    since: datetime
    value: T


def merge(known: list[Dated[T]], news: list[Dated[T]]) -> list[Dated[T]]:
    if not news:
        return known
    first: dict[bytes, Dated[T]] = {}
    for state in (*known, *news):
        content = msgspec.msgpack.encode(state.value, order="sorted")
        first[content] = min(first.get(content, state), state, key=lambda each: each.since)
    ordered = sorted(first, key=lambda content: (first[content].since, content))
    return [first[content] for content in ordered[-_MAX_STATES:]]


def value_at(states: list[Dated[T]], at: datetime) -> T | None:
    """Before the first state, the first is the best there is."""
    return states[_index(states, at)].value if states else None


def in_force(states: list[Dated[T]], moments: Iterable[datetime]) -> list[Dated[T]]:
    return [states[index] for index in sorted({_index(states, at) for at in moments})] if states else []


def _index(states: list[Dated[T]], at: datetime) -> int:
    return max(0, bisect_right(states, at, key=lambda state: state.since) - 1)

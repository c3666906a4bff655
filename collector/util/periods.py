"""Merges and subtracts periods of time. A period is a start and an end."""

from collections.abc import Iterable
from datetime import datetime
from typing import TypeVar

Period = tuple[datetime, datetime]
Time = TypeVar("Time", datetime, int)


def merge(periods: Iterable[tuple[Time, Time]]) -> list[tuple[Time, Time]]:
    """Sorts the periods, and joins those that touch or overlap."""
    merged: list[tuple[Time, Time]] = []
    for start, end in sorted(periods):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def subtract(periods: Iterable[tuple[Time, Time]], holes: Iterable[tuple[Time, Time]]) -> list[tuple[Time, Time]]:
    remaining = merge(periods)
    for hole_start, hole_end in holes:
        halves = (((start, min(end, hole_start)), (max(start, hole_end), end)) for start, end in remaining)
        remaining = [(start, end) for pair in halves for start, end in pair if start < end]
    return remaining

"""A table that any format can lay out."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    heading: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()  # None is a figure that is not known.
    note: str = ""  # What was left out.

    def __bool__(self) -> bool:
        return bool(self.rows)


def more(count: int, what: str) -> str:
    return f"and {count:,} more{what}" if count > 0 else ""

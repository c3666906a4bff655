"""What the JSON and YAML readers have in common."""

from dataclasses import dataclass
from typing import Any

# Kubernetes' own objects nest about 15 deep.
MAX_DEPTH = 100


@dataclass(frozen=True)
class Item:
    """A document, or an element of a List."""

    value: Any
    list_kind: Any = None


class Malformed(Exception):
    """Reading cannot go on from here. What came before stands."""


class OverLimit(Exception):
    """The input is larger or deeper than any that a cluster writes."""


CUT_SHORT = "it is cut short"

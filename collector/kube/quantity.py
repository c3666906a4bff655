"""Parses Kubernetes quantities, such as 100Mi or 250m, into exact numbers."""

import math
import re
from fractions import Fraction
from functools import lru_cache

from collector.kube.integers import Int64

Quantity = str | Int64 | float

_SUFFIXES = {
    "": Fraction(1),
    **{suffix: Fraction(1024) ** power for power, suffix in enumerate(("Ki", "Mi", "Gi", "Ti", "Pi", "Ei"), 1)},
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate("kMGTPE", 1)},
    **{suffix: Fraction(1000) ** -power for power, suffix in enumerate("mun", 1)},
}
_QUANTITY = re.compile(r"([+-]?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30}))(?:[eE]([+-]?\d{1,2})|([A-Za-z]{0,2}))", re.ASCII)
# The API server caps a quantity at the same value.
_LARGEST = 2**63 - 1


@lru_cache(maxsize=4096)
def parse(quantity: Quantity) -> Fraction | None:
    """Returns None if the text is not a quantity."""
    match = _QUANTITY.fullmatch(str(quantity))
    if match is None:
        return None
    number, exponent, suffix = match.groups()
    scale = Fraction(10) ** int(exponent) if exponent else _SUFFIXES.get(suffix)
    return None if scale is None else Fraction(number) * scale


@lru_cache(maxsize=4096)
def to_int(quantity: Quantity | None) -> int | None:
    """Bytes or a count, rounded up as the scheduler does."""
    value = None if quantity is None else parse(quantity)
    return None if value is None else rounded(value)


def exact(quantity: Quantity | None) -> Fraction:
    """For sums: an absent or invalid quantity counts as zero."""
    return Fraction(0) if quantity is None else parse(quantity) or Fraction(0)


def rounded(value: Fraction) -> int:
    return max(-_LARGEST, min(math.ceil(value), _LARGEST))

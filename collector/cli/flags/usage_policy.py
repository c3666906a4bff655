"""The flags for sizing requests and limits, and the choice of a workload's envelope."""

import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import wraps
from typing import Any

from collector.cli.flags import options
from collector.usage.envelopes.envelope import Envelope
from collector.usage.envelopes.sizing_policy import SizingPolicy
from collector.util.errors import InquestError

_NUMBER = r"\d{1,4}(?:\.\d{1,6})?"


def flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the flags, and passes them to the command as `policy`."""

    @options.option("--percentile", metavar="N", default="95", help="The usage percentile that a request must cover.")
    @options.option("--headroom", metavar="PERCENT", default="15%", help="The margin to add to the usage.")
    @options.option("--min-window", metavar="TIME", default="1h", help="The minimum time that samples must cover.")
    @wraps(command)
    def with_policy(percentile: str, headroom: str, min_window: str, **rest: Any) -> Any:
        policy = SizingPolicy(
            _percentile(percentile), _headroom(headroom), options.duration_type("--min-window", min_window)
        )
        return command(policy=policy, **rest)

    return with_policy


def single_envelope(envelopes: Sequence[Envelope]) -> Envelope | None:
    if len(names := sorted({envelope.name for envelope in envelopes})) > 1:
        raise InquestError(f"each role of {envelopes[0].kind} has its own envelope; name one of {', '.join(names)}")
    if len(envelopes) > 1:
        key, clusters = envelopes[0].key, ", ".join(envelope.cluster for envelope in envelopes)
        raise InquestError(f"{key} has usage data in several clusters ({clusters}); choose one with --cluster")
    return envelopes[0] if envelopes else None


def _percentile(text: str) -> float:
    number = text.removeprefix("p").removesuffix("%")
    if not (re.fullmatch(_NUMBER, number) and 1 <= float(number) <= 100):
        raise InquestError(f"--percentile is {text!r}; give a number from 1 to 100, such as 95")
    return float(number)


def _headroom(text: str) -> Fraction:
    if not re.fullmatch(f"{_NUMBER} ?%?", text):
        raise InquestError(f"--headroom is {text!r}; give a percentage such as 15%")
    number = Fraction(text.rstrip(" %"))
    # Without a % sign, 0.15 and 15 both mean 15%.
    return number if number < 1 and not text.endswith("%") else number / 100

"""Parses the parameters of "did the fix work?", which the command and the API share."""

from collections.abc import Iterable
from datetime import datetime, time

from collector.query.filters import BadFilter, Filter, parse_time
from collector.usage.fixes.failures import kind_of
from collector.usage.fixes.model import FixQuestion
from collector.util.durations import parse_duration


def parse_fix_question(
    now: datetime, changed_at: str | None = None, min_time: str | None = None, cause: Iterable[str] = ()
) -> FixQuestion:
    question = FixQuestion(now, causes=Filter.parse(now, cause=cause).causes)
    if ignored := [value for value in question.causes if kind_of(value) is None]:
        raise BadFilter(f"no change to a workload stops {ignored[0]}; give the cause of a kill, an eviction or a wait")
    if changed_at:
        question = question._replace(changed_at=min(now, parse_time("changed_at", changed_at, now, time.min)))
    if min_time:
        if (duration := parse_duration(min_time)) is None:
            raise BadFilter(f"min_time is {min_time!r}; give a duration such as 30m or 1d")
        question = question._replace(min_time=duration)
    return question


def fix_parameters(question: FixQuestion) -> list[tuple[str, str]]:
    """The query parameters from which `parse_fix_question` would make this question."""
    changed_at = question.changed_at.isoformat() if question.changed_at else ""
    causes = [("cause", cause.value) for cause in question.causes]
    return [("changed_at", changed_at), ("min_time", f"{question.min_time.total_seconds():.0f}s"), *causes]

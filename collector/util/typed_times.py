"""Reads the times that people type, or copy from a page, a report or a log."""

import re
from datetime import UTC, date, datetime, time

from collector.util.durations import parse_duration

_MAX_LENGTH = 64
# In a URL, the plus of an offset arrives as a space.
_ZONE = re.compile(r"(?<=\d) ?(?:(?:UTC|GMT)|(?:UTC|GMT)? ?([-+ ])(\d\d?)(?::?(\d\d))?(?: UTC)?)$")


def read_time(text: str, now: datetime, time_of_day: time) -> datetime | None:
    """A date alone gets `time_of_day`, and a time without a zone is in UTC."""
    text = " ".join(text.replace("\N{MINUS SIGN}", "-").lower().split())
    if text == "now":
        return now
    if (ago := parse_duration(text.removeprefix("now").removeprefix("-").removesuffix(" ago"))) is not None:
        return now - ago
    try:
        if len(text) <= len("2026-12-25"):
            at = datetime.combine(date.fromisoformat(text), time_of_day)
        else:
            at = datetime.fromisoformat(_with_iso_offset(text[:_MAX_LENGTH].upper()))
        at = at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None
    # No incident is outside these years, and arithmetic at the calendar's ends would overflow.
    return min(max(at, datetime(1900, 1, 1, tzinfo=UTC)), datetime(3000, 1, 1, tzinfo=UTC))


def format_time(at: datetime) -> str:
    """For a URL. Keeps a fraction of a second, so that `read_time` gives the same time."""
    return at.astimezone(UTC).isoformat().replace("+00:00", "Z")


def _with_iso_offset(text: str) -> str:
    # A zone follows the minutes. Before them, a hyphen or a space is part of the date and time.
    if ":" not in text or not (zone := _ZONE.search(text, text.index(":"))):
        return text
    sign, hours, minutes = zone.groups()
    return f"{text[: zone.start()]}{'-' if sign == '-' else '+'}{hours or '':0>2}:{minutes or '00'}"

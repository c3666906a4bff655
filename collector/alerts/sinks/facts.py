"""An alert's details as short texts, for the sinks that people read."""

from collections.abc import Iterator

from collector.alerts.details import Details
from collector.alerts.messages import Message
from collector.reports import impacts
from collector.util import humanize


def facts_of(message: Message) -> dict[str, str]:
    """By name. For a digest they are those of its latest incident."""
    return {name: text for name, text in _facts(message.details, message.incident.team) if text}


def _facts(details: Details, team: str | None) -> Iterator[tuple[str, str | None]]:
    if details.is_oom:
        yield "memory_limit", humanize.size(details.memory_limit) if details.memory_limit else "none seen"
        yield "peak_memory", "not sampled" if details.peak_memory is None else humanize.size(details.peak_memory)
    yield "impact", impacts.describe(details.impact)
    if change := details.change:
        role = "The kills began with it" if change.began_the_kills else "It may be unrelated"
        yield "last_change", f"At {humanize.timestamp(change.at)}: {'; '.join(change.changes)}. {role}."
    yield "team", team

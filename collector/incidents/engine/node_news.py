"""Which failures on a node a change to its history can affect, so that a crowded node does not rebuild them all."""

from collections.abc import Iterator
from datetime import UTC, datetime

from collector.state.node_history import NodeHistory

_ALWAYS = datetime.min.replace(tzinfo=UTC)


def matters_from(known: NodeHistory, update: NodeHistory) -> datetime:
    """For a failure whose window ended before this time, the update changes at most an event's count and last time.

    This follows what `NodeHistory.around` keeps for a failure.
    """
    if update.gone_at or update.configs or update.capacities or update.kills:
        return _ALWAYS
    return min(_times(known, update), default=_ALWAYS)


def can_wait(known: NodeHistory, update: NodeHistory) -> bool:
    """A condition's transition or the node's deletion can resolve an incident, so those cannot wait."""
    return not update.gone_at and set(update.transitions) <= set(known.transitions)


def _times(known: NodeHistory, update: NodeHistory) -> Iterator[datetime]:
    for state in update.states:
        # The first state also stands for all earlier times.
        yield state.since if known.states and state.since > known.states[-1].since else _ALWAYS
    for new in set(update.transitions).difference(known.transitions):
        # A failure keeps only the first later transition to each status.
        same = (old.at for old in known.transitions if (old.condition, old.status) == (new.condition, new.status))
        yield max((at for at in same if at < new.at), default=_ALWAYS)
    for event in update.events:
        earlier = next((old for old in known.events if old.identity == event.identity), None)
        yield min([earlier.last, *set(event.times).difference(earlier.times)]) if earlier else event.first

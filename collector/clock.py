"""The wall clock, for everything that stamps an observation."""

from datetime import UTC, datetime


class Clock:
    """UTC that never steps back, since the later of two observations wins."""

    def __init__(self) -> None:
        self._latest = datetime.now(UTC)

    def __call__(self) -> datetime:
        self._latest = max(self._latest, datetime.now(UTC))
        return self._latest


now = Clock()

"""What the samples say of one run of a container, up to its end."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from collector.signals.sample import Point

# The kubelet caches a figure for up to 15 s, so this holds several.
LOOKBACK = timedelta(minutes=2)
# Older than this, a sample says little of the moment of the kill.
_FRESH_SECONDS = 45
_NEAR_LIMIT = 0.9


@dataclass(frozen=True)
class Usage:
    points: Sequence[Point]
    ended: int

    @classmethod
    def of(cls, series: Sequence[Point], started_at: datetime | None, ended_at: datetime) -> "Usage":
        since = max(filter(None, (started_at, ended_at - LOOKBACK))).timestamp()
        ended = int(ended_at.timestamp())
        # A dead container can linger in the summary with a working set of nothing.
        return cls([point for point in series if since <= point[0] <= ended and point[1]], ended)

    @property
    def last(self) -> int | None:
        return self.points[-1][1] if self.points else None

    @property
    def peak(self) -> int | None:
        return max((value for _, value in self.points), default=None)

    @property
    def age(self) -> timedelta:
        """How long before the end the last sample was taken."""
        return timedelta(seconds=self.ended - self.points[-1][0])

    @property
    def growth(self) -> float | None:
        """Bytes a second, over the last three samples."""
        if len(self.points) < 2:
            return None
        (start, before), (end, after) = self.points[-3:][0], self.points[-1]
        return (after - before) / (end - start)

    def is_near(self, limit: int) -> bool:
        return self._is_fresh() and self.points[-1][1] >= limit * _NEAR_LIMIT

    def was_rising_to(self, limit: int) -> bool:
        if not self._is_fresh() or not self.growth or self.growth < 0:
            return False
        return self.points[-1][1] + self.growth * self.age.total_seconds() >= limit * _NEAR_LIMIT

    def _is_fresh(self) -> bool:
        return bool(self.points) and self.age.total_seconds() <= _FRESH_SECONDS

"""The replicas of one workload that has an incident, and the records that wait for news of them.

Waking every record at every change would cost the square of a mass failure. So a record is woken once when the
workload is back, and for its chart at intervals that grow with the outage's age and size.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from collector.state.replicas.history import Counts, ReplicaHistory, history_of
from collector.state.replicas.scales import Scale

# The longest interval is shorter than the history that is kept, so that a record misses no part of it.
_SOONEST_REFRESH, _LATEST_REFRESH = 15, 600
_REFRESH_GROWTH, _REFRESHED_PER_SECOND = 3, 5
ONLY_REFRESH = -1  # The tolerance of a record that does not wait for the workload to be back.


@dataclass(slots=True)
class ReplicaGroup:
    kind: str
    since: int
    scales: list[Scale]
    is_live: bool
    waiting_since: int
    refreshed_at: int
    at_least: int = 0  # The desired count at `since`, if the pods of that time do not show it.
    refused_until: int = 0  # The controller wants more pods than it may create.
    needs_recount: bool = True
    wake_at: int | None = None
    _changes: dict[int, Counts] = field(default_factory=dict)
    _totals: Counts = field(default_factory=Counts)
    _history: ReplicaHistory | None = None
    _version: int = 0
    _waiting: dict[int, dict[str, int]] = field(default_factory=dict)  # By tolerance: the version that each has read.

    @property
    def is_awaited(self) -> bool:
        return bool(self._waiting)

    def touch(self) -> None:
        self._history, self._version = None, self._version + 1

    def reset(self, since: int) -> None:
        self.since, self.needs_recount = since, False
        self._changes, self._totals = {since: Counts()}, Counts()
        self.touch()

    def count(self, changes: Iterable[tuple[int, Counts]], sign: int = 1) -> None:
        for at, counts in changes:
            at, signed = max(at, self.since), [sign * count for count in counts]
            self._changes[at], self._totals = self._changes.get(at, Counts()).plus(signed), self._totals.plus(signed)
            if at > self.since and not any(self._changes[at]):
                del self._changes[at]
        self.touch()

    def history(self, now: int) -> ReplicaHistory:
        self._expire(now)
        if self._history is None:
            known = {"at_least": self.at_least, "refused_until": self.refused_until}
            self._history = history_of(self.kind, self._changes, self.scales, now=now, **known)
        return self._history

    def forget(self, *, before: int, now: int) -> None:
        """Adds up the old changes, so that the history begins with the last of them."""
        if len(old := sorted(at for at in self._changes if at <= before)) > 1:
            history = self.history(now)
            self.since, self.at_least = old[-1], history.desired[history.index_at(old[-1])]
            self._changes[self.since] = Counts(*map(sum, zip(*map(self._changes.pop, old), strict=True)))
            self._history = None

    def wait(self, record: str, tolerance: int) -> None:
        self._waiting.setdefault(tolerance, {})[record] = self._version

    def stop_waiting(self, record: str) -> None:
        for tolerance, records in list(self._waiting.items()):
            if records.pop(record, None) is not None and not records:
                del self._waiting[tolerance]

    def wake(self, now: int) -> list[str]:
        """The records to reconcile. Sets `wake_at` to the time at which to call this again."""
        woken: list[str] = []
        times = []
        self._expire(now)
        if self._waiting and self._may_be_back():
            history = self.history(now)
            times.append(history.changes_at)
            for tolerance in [tolerance for tolerance in self._waiting if tolerance >= history.missing[-1]]:
                woken += self._waiting[tolerance]
                self.waiting_since = now
        interval = self._refresh_interval()
        if self.is_live and now < self.refreshed_at + interval:
            times.append(self.refreshed_at + interval)
        elif stale := [key for read in self._waiting.values() for key in read if read[key] != self._version]:
            woken, self.refreshed_at = woken + stale, now
        self.wake_at = min(filter(None, times), default=None)
        return woken

    def _refresh_interval(self) -> int:
        by_age = _REFRESH_GROWTH * (self.refreshed_at - self.waiting_since)
        by_size = sum(map(len, self._waiting.values())) // _REFRESHED_PER_SECOND
        return min(max(_SOONEST_REFRESH, by_age, by_size), _LATEST_REFRESH)

    def _expire(self, now: int) -> None:
        if self._history and self._history.changes_at and self._history.changes_at <= now:
            self.touch()

    def _may_be_back(self) -> bool:
        """Far cheaper than the history."""
        fewest = min(self._totals.active, self.scales[-1].replicas) if self.scales else self._totals.active
        return self._totals.ready + max(0, *self._waiting) >= fewest

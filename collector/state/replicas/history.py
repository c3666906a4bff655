"""One workload's ready and desired replicas over time. It is computed once, and read by all its incidents.

Without a Deployment's own count, the desired count follows the pods. It rises with them, and falls when a pod
completes, or when the controller has had time to replace a pod and has not done so.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import zip_longest
from operator import add
from typing import NamedTuple

from collector.state.replicas.scales import Scale

# These replace a pod as soon as it is gone. A Job backs off for up to 6 minutes, and a person takes longer.
_PROMPT_KINDS = ("Deployment", "Rollout", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet")
_PROMPT_WITHIN, _REPLACED_WITHIN = 120, 1800


class Counts(NamedTuple):
    ready: int = 0
    active: int = 0  # Neither finished nor being deleted.
    terminating: int = 0
    completed: int = 0

    def plus(self, other: Sequence[int]) -> "Counts":
        return Counts(*map(add, self, other))


class Outcome(StrEnum):
    """Why no replica is missing any more."""

    BACK = "back"
    ADMITTED = "admitted"
    COMPLETED = "completed"
    SCALED_DOWN = "scaled_down"
    DELETED = "deleted"
    NOT_REPLACED = "not_replaced"


@dataclass(slots=True)
class ReplicaHistory:
    """The lists have one item for each change. The first time is when the history begins."""

    is_desired_known: bool
    times: list[int] = field(default_factory=list)
    ready: list[int] = field(default_factory=list)
    desired: list[int] = field(default_factory=list)
    missing: list[int] = field(default_factory=list)
    # The periods with no ready replica. The last may have no end yet.
    outage_starts: list[int] = field(default_factory=list)
    outage_ends: list[int] = field(default_factory=list)
    first_pod_at: int = 0  # Before it, the workload may not have existed.
    changes_at: int | None = None  # When the desired count falls, unless a pod changes first.
    _drops: dict[int, Outcome] = field(default_factory=dict)  # By index: why the desired count fell, or is zero.
    _whole: dict[int, list[int]] = field(default_factory=dict)  # A cache of indexes, by tolerance.

    def index_at(self, at: int) -> int:
        return max(0, bisect_right(self.times, at) - 1)

    def back_after(self, at: int, tolerance: int) -> tuple[int, Outcome] | None:
        """The first time from `at` on at which at most `tolerance` replicas were missing."""
        if tolerance not in self._whole:
            self._whole[tolerance] = [index for index, count in enumerate(self.missing) if count <= tolerance]
        whole = self._whole[tolerance]
        if (place := bisect_left(whole, self.index_at(at))) == len(whole):
            return None
        index = whole[place]
        is_by_drop = self.times[index] >= at or not self.desired[index]
        return max(at, self.times[index]), self._drops.get(index, Outcome.BACK) if is_by_drop else Outcome.BACK

    def outages(self, start: int, end: int | None) -> tuple[list[int], list[int]]:
        """The starts and the ends of the periods with no ready replica, cut to the given time."""
        first = bisect_right(self.outage_ends, start)
        last = len(self.outage_starts) if end is None else bisect_left(self.outage_starts, end)
        starts, ends = self.outage_starts[first:last], self.outage_ends[first:last]
        if not starts or start == end:
            return [], []
        starts[0] = max(starts[0], start)
        if end is not None:
            ends[len(starts) - 1 :] = [min([end, *ends[len(starts) - 1 :]])]
        return starts, ends

    def add(self, at: int, ready: int, desired: int, drop: Outcome) -> None:
        if self.times and (ready, desired) == (self.ready[-1], self.desired[-1]):
            return
        index = len(self.times)
        if not desired or (index and desired < self.desired[-1]):
            is_same_drop = index and not self.desired[-1]
            self._drops[index] = self._drops[index - 1] if is_same_drop else drop
        was_down = len(self.outage_starts) > len(self.outage_ends)
        if was_down != (desired > 0 and ready <= 0):
            (self.outage_ends if was_down else self.outage_starts).append(at)
        self.times.append(at)
        self.ready.append(ready)
        self.desired.append(desired)
        self.missing.append(max(0, desired - ready))


def history_of(
    kind: str, changes: Mapping[int, Counts], scales: list[Scale], *, at_least: int, refused_until: int, now: int
) -> ReplicaHistory:
    """The first of `changes` holds the totals at its time. `at_least` is the desired count that is known for then."""
    since, is_prompt = min(changes), kind in _PROMPT_KINDS
    scale = scales[0] if scales and not scales[0].is_deleted else None
    history, scaled = ReplicaHistory(scale is not None), {max(since, int(new.at.timestamp())): new for new in scales}
    times, counts, desired = sorted({*changes, *scaled}), Counts(), at_least
    history.first_pod_at = min((at for at, change in changes.items() if change.active > 0), default=since)
    for at, next_at in zip_longest(times, times[1:]):
        change, scale = changes.get(at, Counts()), scaled.get(at, scale)
        counts = counts.plus(change)
        if scale:
            history.add(at, counts.ready, scale.replicas, Outcome.DELETED if scale.is_deleted else Outcome.SCALED_DOWN)
            continue
        desired = max(counts.active, desired - (change.completed if at > since else 0))
        given_up_at = None
        if counts.ready >= counts.active < desired and not counts.terminating:
            due = max(at, refused_until) + (_PROMPT_WITHIN if is_prompt else _REPLACED_WITHIN)
            if due < (now + 1 if next_at is None else next_at):
                given_up_at = max(at, refused_until) if is_prompt else due
            elif next_at is None:
                history.changes_at = due
        if given_up_at != at:
            history.add(at, counts.ready, desired, Outcome.COMPLETED)
        if given_up_at is not None:
            desired = counts.active
            history.add(given_up_at, counts.ready, desired, Outcome.SCALED_DOWN if is_prompt else Outcome.NOT_REPLACED)
    return history

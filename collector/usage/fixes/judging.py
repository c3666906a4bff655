"""Decides whether the current period has been free of failures for long enough to call them fixed."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from collector.incidents.model.causes import Cause
from collector.usage.fixes.failures import Failure
from collector.usage.fixes.model import Answer
from collector.usage.fixes.timeline import Period, WatchedTime
from collector.util import humanize, periods

# At most this often would a workload that still fails at the old rate stay quiet for long enough by chance.
_CHANCE = 0.05
# Many pods collect their hours quickly, but a leak needs each pod to get old, and a nightly peak needs a night.
_AGE_FACTOR, _QUIET_FACTOR = 2, 1.5
# A higher limit often turns OOM kills into these.
_OWN_EVICTIONS = (Cause.MEMORY_PRESSURE, Cause.STORAGE_LIMIT)
# About the time that a cluster autoscaler needs to add a node.
_BRIEF_WAIT_SECONDS = 120


class Judgement(NamedTuple):
    answer: Answer
    summary: str
    notes: list[str]
    remaining_seconds: int | None = None


class _Needed(NamedTuple):
    seconds: float
    pod_seconds: float
    interval: float  # The mean time between the workload's failures.


@dataclass(frozen=True)
class Judge:
    timeline: Sequence[Period]
    watched: WatchedTime
    min_seconds: int
    runs_once: bool

    def judgement(self) -> Judgement:
        *earlier, current = self.timeline
        failed = self._last_failed(earlier)
        against = [failure for failure in current.failures if _counts_against(failure, failed)]
        notes = list(self._notes(current, [failure for failure in current.failures if failure not in against]))
        if against:
            return Judgement("not_fixed", self._not_fixed(against, failed), notes)
        needed = self._needed(failed) if failed else _Needed(self.min_seconds, 0, 0)
        since, reason = self._quiet_since(current)
        seconds, pod_seconds = self._quiet_time(current, since)
        before = _used_to(failed, needed) if failed else "it had no failures before this version"
        has_run = f"has run {_duration(seconds)}"
        if self._has_completed(current):
            has_run = "has now completed"
        elif (
            reason == _STILL_WAITING or not pod_seconds or seconds < needed.seconds or pod_seconds < needed.pod_seconds
        ):
            remaining, pods = None, current.version.running
            if pods and reason != _STILL_WAITING and self.watched.until >= self.watched.now:
                remaining = math.ceil(max(needed.seconds - seconds, (needed.pod_seconds - pod_seconds) / pods, 1))
            advice = f" Check again in {_duration(remaining)}." if remaining else ""
            summary = f"Too early: {before}, and {has_run}{f' since {reason}' if reason else ''}.{advice}"
            return Judgement("too_early", summary, notes, remaining)
        if failed:
            return Judgement("fixed", f"Fixed: {before}, and {has_run} with no failure.", notes)
        return Judgement("no_failures", f"No failures: {before}, and {has_run} with none.", notes)

    def _last_failed(self, earlier: Sequence[Period]) -> Period | None:
        """The latest period with failures, unless a later one has already fixed them."""
        index = next((index for index in reversed(range(len(earlier))) if earlier[index].failures), None)
        if index is None:
            return None
        needed = self._needed(earlier[index])
        later = (self._quiet_time(period, period.start) for period in earlier[index + 1 :])
        was_fixed = any(time >= needed.seconds and pods >= max(1, needed.pod_seconds) for time, pods in later)
        return None if was_fixed else earlier[index]

    def _needed(self, failed: Period) -> _Needed:
        watched, end = self.watched, max(failed.end, *(failure.end for failure in failed.failures))
        if not (failures := list(filter(watched.saw, failed.failures))):
            # The failures come from before the watch. Their real rate can only be higher than they show.
            watched, failures = WatchedTime(watched.now, []), failed.failures
        number = sum(failure.number for failure in failures)
        pod_seconds = failed.version.pod_seconds(failed.start, failed.counts_until, watched)
        age = min(pod_seconds / number, max(0, failures[0].start - failed.start))
        failing = periods.merge([*((failure.start, failure.end) for failure in failures), (end, end)])
        quiet = max((watched.seconds(one[1], other[0]) for one, other in pairwise(failing)), default=0)
        # If both periods have one rate, each failure falls in the old one with the chance of its share of the time.
        factor = _CHANCE ** (-1 / number) - 1
        seconds = max(self.min_seconds, age * _AGE_FACTOR, quiet * _QUIET_FACTOR)
        return _Needed(seconds, pod_seconds * factor, watched.seconds(failed.start, end) / number)

    def _quiet_since(self, current: Period) -> tuple[int, str]:
        """The last sign of trouble that is no failure of the current version, and the words for it."""
        signs = [(current.start, "")]
        for period in self.timeline:
            for failure in period.failures:
                if failure.is_open_wait:
                    return self.watched.now, _STILL_WAITING
                if period is not current and failure.kind != "wait":
                    signs.append((failure.end, "an older pod last failed"))
        for name, failures in current.version.stored.failures.items():
            if failures.crashes:
                signs.append((int(failures.crashes.last.timestamp()), f"container {name} last crashed"))
        return max(signs, key=lambda sign: sign[0])

    def _quiet_time(self, period: Period, since: int) -> tuple[int, float]:
        first = period.version.first_run(since)
        pod_seconds = period.version.pod_seconds(since, period.end, self.watched)
        return 0 if first is None else self.watched.seconds(first, period.end), pod_seconds

    def _has_completed(self, period: Period) -> bool:
        version = period.version
        has_succeeded = any(at.timestamp() >= period.start for at in version.stored.completions)
        return self.runs_once and has_succeeded and not version.live

    def _not_fixed(self, against: Sequence[Failure], failed: Period | None) -> str:
        current = self.timeline[-1]
        if waiting := [failure for failure in against if failure.is_open_wait]:
            wait = waiting[0]
            return f"Not fixed: a pod has waited for {_duration(wait.end - wait.start)} ({wait.incident.cause})."
        found = f"{_counts(against)} in {_duration(self.watched.until - current.start)}"
        last = f"The last was at {_timestamp(max(failure.end for failure in against))}."
        if failed:
            return f"Not fixed: this version had {found}. {last} Before, {_used_to(failed, self._needed(failed))}."
        before = "The version before had none." if len(self.timeline) > 1 else "Inquest has seen no rollout."
        return f"Not fixed: this version had {found}. {last} {before}"

    def _notes(self, current: Period, not_counted: Sequence[Failure]) -> Iterator[str]:
        version, watched = current.version, self.watched
        if ended := [failure for failure in not_counted if not failure.is_open_wait]:
            yield f"This version also had {_counts(ended)}, of a kind that the change was not meant to fix."
        if watched.until < watched.now:
            yield f"Inquest has not watched since {_timestamp(watched.until)}. Later time does not count."
        elif not version.live:
            yield "This version has no pods now."
        elif not version.running:
            yield "No pod of this version has become ready."
        if (missed := watched.until - current.start - watched.seconds(current.start, watched.until)) > 0:
            yield f"Inquest did not watch {_duration(missed)} of this version's time, which does not count."
        if older := sum(other.live for other in {period.version for period in self.timeline} - {version}):
            yield f"The rollout is not complete: older versions still have {humanize.plural(older, 'pod')}."


_STILL_WAITING = "a pod began to wait for a node"


def _counts_against(failure: Failure, failed: Period | None) -> bool:
    """Another tenant's full disk, or a wait for a new node, does not undo a fix for OOM kills."""
    if failure.is_open_wait:
        return failure.end - failure.start > _BRIEF_WAIT_SECONDS
    if failed is None or failure.kind == "kill" or failure.incident.cause in _OWN_EVICTIONS:
        return True
    return any(failure.kind == earlier.kind for earlier in failed.failures)


def _used_to(failed: Period, needed: _Needed) -> str:
    if all(failure.kind == "wait" for failure in failed.failures):
        longest = max(failure.end - failure.start for failure in failed.failures)
        return f"its pods used to wait for up to {_duration(longest)}"
    if sum(failure.number for failure in failed.failures) == 1:
        return f"it failed once in {_duration(needed.interval)}"
    return f"it used to fail every {_duration(max(1, needed.interval))}"


def _counts(failures: Sequence[Failure]) -> str:
    numbers: Counter[str] = Counter()
    for failure in failures:
        numbers[failure.kind] += failure.number
    return humanize.and_list([humanize.plural(number, kind) for kind, number in numbers.most_common()])


def _duration(seconds: float) -> str:
    """Whole minutes from ten minutes on, since these figures are estimates."""
    return humanize.duration(timedelta(seconds=seconds if seconds < 600 else round(seconds / 60) * 60))


def _timestamp(second: int) -> str:
    return humanize.timestamp(datetime.fromtimestamp(second, UTC))

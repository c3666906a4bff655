"""Divides a workload's history into periods, one for each rollout or rollback, and gives each its failures."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from collector.usage.envelopes.intervals import Intervals
from collector.usage.envelopes.pod_time import PodTime, Step
from collector.usage.envelopes.versions import HASH_LABELS, SIGHTING_SECONDS, DeployedVersion
from collector.usage.fixes.failures import Failure
from collector.util import periods

NEVER = 2**40
# A version that has no pod for this long, as while its only pod is replaced, was not rolled out again.
_REPLACEMENT_SECONDS = 60
_SIGHTING_SLACK_SECONDS = 300
_RESTARTED = "new pods with the same containers, as after a restart or a new annotation"
_ABANDONED = "the end of a rollout whose pods were refused"
_JOB_UID_LABELS = ("batch.kubernetes.io/controller-uid", "controller-uid")


@dataclass(frozen=True)
class WatchedTime:
    now: int
    unwatched: Intervals

    @property
    def until(self) -> int:
        return next((start for start, end in self.unwatched if end >= self.now), self.now)

    def seconds(self, start: int, end: int) -> int:
        end = min(end, self.now)
        missed = sum(max(0, min(end, last) - max(start, first)) for first, last in self.unwatched)
        return max(0, end - start - missed)

    def saw(self, failure: Failure) -> bool:
        return not any(first < failure.start and failure.end < last for first, last in self.unwatched)

    def unchanged_until(self, second: int) -> int:
        """Pods that keep running are stored only now and then. Until a gap, any change would have been stored."""
        gaps = (max(first, second) for first, last in self.unwatched if last > second)
        return max(second, min(self.now, second + SIGHTING_SECONDS + _SIGHTING_SLACK_SECONDS, *gaps))


class VersionPods:
    """The pods of one version, from its first until now."""

    def __init__(self, stored: DeployedVersion, watched: WatchedTime) -> None:
        time = stored.pod_time or PodTime()
        self.stored, self.steps, self.live, self.running = stored, list(time.running), 0, 0
        self.controllers = {name.partition("/")[0] for name in time.controllers}
        existed = time.existed or [(int(stored.first_pod_at.timestamp()), int(stored.seen_until.timestamp()))]
        for pods in time.controllers.values():
            if pods.live:
                until = watched.unchanged_until(pods.at)
                existed = [*existed, (pods.at, until)]
                self.steps += [Step(pods.at, until, pods.running)] if pods.running else []
                if until >= watched.until:
                    self.live, self.running = self.live + pods.live, self.running + pods.running
        padded = periods.merge((start, end + _REPLACEMENT_SECONDS) for start, end in existed)
        self.existed = [(start, end - _REPLACEMENT_SECONDS) for start, end in padded]
        if self.live:
            self.existed[-1] = self.existed[-1][0], NEVER
        self.rollouts = list(_rollouts(time))

    def pod_seconds(self, start: int, end: int, watched: WatchedTime) -> float:
        return sum(step.pods * watched.seconds(max(start, step.start), min(end, step.end)) for step in self.steps)

    def first_run(self, start: int) -> int | None:
        return min((max(start, step.start) for step in self.steps if step.end > start), default=None)

    def existing_since(self, second: int) -> int | None:
        return next((start for start, end in self.existed if start <= second < end), None)


def _rollouts(time: PodTime) -> Iterator[tuple[int, str]]:
    """From when each of a version's hashes was its newest. A fix in a ConfigMap often changes only the hash."""
    runs = []
    for name, pods in time.controllers.items():
        # Pods that still run are counted only up to their last sighting, which may be their first.
        spans = [*periods.subtract(pods.counted, time.closed), *[(pods.at, pods.at)] * bool(pods.running)]
        if (own_hash := name.partition("/")[2]) and spans:
            padded = periods.merge((start, end + _REPLACEMENT_SECONDS) for start, end in spans)
            runs += [(start, end - _REPLACEMENT_SECONDS, own_hash) for start, end in padded]
            runs[-1] = (runs[-1][0], NEVER, own_hash) if pods.live else runs[-1]
    current = None
    for second in sorted({edge for run in runs for edge in run[:2]} - {NEVER}):
        newest = max((run for run in runs if run[0] <= second < run[1]), default=None)
        if newest and newest[2] != current:
            yield second, (current := newest[2])


@dataclass
class Period:
    version: VersionPods
    start: int
    hash: str | None = None  # The one that the period's pods are labelled with.
    change: str | None = None  # What began the period, if not another template or a time that the user gave.
    end: int = NEVER
    # Old pods outlive the start of the next period. They count here until their version has a new period.
    counts_until: int = NEVER
    failures: list[Failure] = field(default_factory=list)


def divide(versions: Sequence[VersionPods], failures: Sequence[Failure], changed_at: int | None) -> list[Period]:
    """Oldest first. The newest version is the one whose pods appeared last, among those that have pods.

    So an undone rollout ends with its last pod, even if the old pods never went away.
    """
    result: list[Period] = []
    for second in sorted({edge for version in versions for span in version.existed for edge in span} - {NEVER}):
        # A version whose pods lived for less than a second has a period too.
        appeared = [version for version in versions if (second, second) in version.existed]
        existing = [version for version in versions if version.existing_since(second) is not None] or appeared
        newest = max(existing, key=lambda version: version.existing_since(second) or 0, default=None)
        if newest and not (result and result[-1].version is newest):
            result.append(Period(newest, second))
    ends = [*(period.start for period in result[1:]), NEVER]
    result = [part for period, end in zip(result, ends, strict=True) for part in _by_rollout(period, end)]
    # A version whose pods were all refused is not stored. Its failure must not count against the pods that stayed.
    known = {own_hash for version in versions for own_hash in version.stored.owners}
    refusals = (failure for failure in failures if failure.incident.pod is None and _hashes(failure) - known)
    if ended := [f.end for f in refusals if not f.is_open_wait and f.start >= result[-1].start]:
        result.append(Period(result[-1].version, max(ended) + 1, result[-1].hash, _ABANDONED))
    if changed_at is not None and changed_at > result[-1].start:
        result.append(Period(result[-1].version, changed_at, result[-1].hash))
    for index, period in enumerate(result[:-1]):
        period.end = result[index + 1].start
        later = (other.start for other in result[index + 1 :] if other.version is period.version)
        period.counts_until = next(later, NEVER)
    return result


def _by_rollout(period: Period, end: int) -> Iterator[Period]:
    version = period.version
    rollouts = [(start, own_hash) for start, own_hash in version.rollouts if start < end]
    # The version's first pods in this period may have begun to run some time after they appeared.
    first_run = version.first_run(period.start) or period.start
    first = next((own_hash for start, own_hash in reversed(rollouts) if start <= first_run), None)
    yield Period(version, period.start, first)
    yield from (Period(version, start, own_hash, _RESTARTED) for start, own_hash in rollouts if start > first_run)


def _hashes(failure: Failure) -> set[str]:
    return {failure.incident.labels[key] for key in HASH_LABELS if key in failure.incident.labels}


def assign(failures: Iterable[Failure], timeline: Sequence[Period]) -> None:
    for failure in sorted(failures, key=lambda failure: failure.start):
        own = _periods_of(failure, timeline)
        # A pod that still waits is a failure now, whenever its wait began.
        second = failure.end if failure.is_open_wait else failure.start
        if own:
            begun = [period for period in own if period.start <= second] or own[:1]
            # A pod from before a restart can fail while it waits to be replaced.
            same = [period for period in begun if period.hash in _hashes(failure)]
            (same if same and begun[-1].change == _RESTARTED else begun)[-1].failures.append(failure)


def _periods_of(failure: Failure, timeline: Sequence[Period]) -> list[Period]:
    """The periods of the pod's version. Empty if that version is too old to be stored."""
    labels = failure.incident.labels
    hashes, jobs = _hashes(failure), {labels[key] for key in _JOB_UID_LABELS if key in labels}
    versions = list(dict.fromkeys(period.version for period in timeline))
    named = [version for version in versions if hashes & version.stored.owners.keys() or jobs & version.controllers]
    # Without a label, the older of two versions is blamed. The newer one shows its own failures soon enough.
    existing = [version for version in versions if version.existing_since(failure.start) is not None]
    existing.sort(key=lambda version: version.existing_since(failure.start) or 0)
    newest = [period.version for period in reversed(timeline) if period.start <= failure.start]
    is_refusal = failure.incident.pod is None
    version = next(iter(newest if is_refusal else named or existing or newest), None)
    return [period for period in timeline if period.version is version]

"""Adds readings and failures to a workload's record. Adding the same data again changes nothing."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from operator import itemgetter

import msgspec
from msgspec.structs import replace

from collector.usage.envelopes import intervals, phases, runs
from collector.usage.envelopes.record import (
    READING_WIDTH,
    RESOURCES,
    UNKNOWN,
    ContainerSketches,
    ContainerTrack,
    Origin,
    PhaseSketches,
    UsageDelta,
    UsageFailure,
    UsagePeriod,
    UsageRecord,
    Version,
)
from collector.usage.envelopes.template import Template, comparable, differences

_MAX_VERSIONS = 10
# A sample is weighted by the time since the previous sample, so a node that is sampled more often weighs no more.
_MAX_WEIGHT_SECONDS, _FIRST_WEIGHT_SECONDS = 300, 10
_MAX_IDLE_TRACKS, _IDLE_SECONDS = 64, 3600
# Keep fewer tracks once no backfill is likely to reach them, or old tracks would be most of a record's growth.
_MAX_OLD_TRACKS, _OLD_SECONDS = 16, 3 * 86_400
# Recent failures are not summed, because more failures from the same minutes may still arrive.
_MAX_FAILURES, _MAX_RECENT_FAILURES, _RECENT = 100, 5000, timedelta(hours=1)
_SUM_PREFIX = "sum "
_TIMES_AND_MEMORY = itemgetter(0, 1, 4)

# Turns the plain digest of an environment value into a keyed hash that is safe to store.
KeyedHash = Callable[[str], str]
_Reading = tuple[int, ...]  # As in `UsagePeriod.readings`.


def aggregate(record: UsageRecord, delta: UsageDelta, keyed_hash: KeyedHash) -> None:
    versions: dict[int, Version] = {}  # By id() of the template.
    for period in sorted(delta.periods.values(), key=lambda period: (period.created_at, _first_second(period))):
        readings = {name: _in_order(numbers) for name, numbers in period.readings.items()}
        if not (times := _times(readings.values(), period.failures.values())):
            continue
        first, last, created_at = min(times), max(times), period.created_at
        if (key := id(period.template)) not in versions:
            versions[key] = _find_or_add_version(record, period.template.with_env(keyed_hash), first, created_at)
        version = versions[key]
        version.first_seen, version.last_seen = min(version.first_seen, first), max(version.last_seen, last)
        version.newest_pod_at = max(version.newest_pod_at, created_at)
        for container, of_container in readings.items():
            _add_readings(record, version, period, container, of_container)
        for incident, failure in period.failures.items():
            _add_failure(record, incident, replace(failure, version=version.id))
    for incident in delta.withdrawn:
        record.failures.pop(incident, None)
    keep_versions(
        record, sorted(record.versions, key=lambda version: (version.newest_pod_at, version.last_seen), reverse=True)
    )
    _close_idle_tracks(record)
    runs.drop_ended(record)
    _sum_old_failures(record)


def keep_versions(record: UsageRecord, versions: Iterable[Version]) -> None:
    before, record.versions = len(record.versions), list(versions)[:_MAX_VERSIONS]
    if len(record.versions) < before:
        ids = {version.id for version in record.versions}
        record.failures = {incident: failure for incident, failure in record.failures.items() if failure.version in ids}


def _first_second(period: UsagePeriod) -> int:
    return min([numbers[0] for numbers in period.readings.values()] or [0])


def _in_order(numbers: Iterable[int]) -> list[_Reading]:
    return sorted(zip(*[iter(numbers)] * READING_WIDTH, strict=True))


def _times(readings: Iterable[list[_Reading]], failures: Iterable[UsageFailure]) -> list[datetime]:
    """The times of the first reading, the last reading and every failure."""
    times = [failure.at for failure in failures]
    if seconds := [ordered[end][0] for ordered in readings for end in (0, -1)]:
        times += datetime.fromtimestamp(min(seconds), UTC), datetime.fromtimestamp(max(seconds), UTC)
    return times


def _find_or_add_version(record: UsageRecord, template: Template, at: datetime, created_at: datetime) -> Version:
    """Compares templates and not their digests, because a recording of the same pods has no environment values."""
    same = [
        known
        for known in record.versions
        if known.template == template or not differences(comparable(known.template, template), template)
    ]
    if version := min(
        same, key=lambda known: max(known.first_seen - at, at - known.last_seen, timedelta(0)), default=None
    ):
        # Keep the template with more values. A recording has only the references to Secrets and fields.
        if _count_env_values(template) >= max(1, _count_env_values(version.template)):
            version.template = template
        return version
    version_id = hashlib.sha256(msgspec.json.encode(template, order="sorted")).hexdigest()[:10]
    record.versions.append(Version(version_id, template, at, at, created_at))
    return record.versions[-1]


def _count_env_values(template: Template) -> int:
    return sum(sum(map(bool, container.env.values())) for container in template.containers if not container.injected)


def _add_readings(
    record: UsageRecord, version: Version, period: UsagePeriod, container: str, readings: list[_Reading]
) -> None:
    name = f"{period.pod}/{container}"
    track = record.tracks.get(name) or record.tracks.setdefault(name, ContainerTrack(list(record.closed)))
    usage = version.containers.get(container) or version.containers.setdefault(container, ContainerSketches())
    cpu_limit = _cpu_limit(period.template, container)
    runs.add_readings(record, name, map(_TIMES_AND_MEMORY, readings))
    series: list[phases.CountedReading] = []  # Readings of one run, each of which begins where the one before ends.
    for second, started, state, cpu, memory, storage in readings:
        # The CPU rate that the kubelet reports can be a little above the limit.
        values = cpu_limit if cpu_limit and cpu > cpu_limit else cpu, memory, storage
        weight, counted = second - track.last, track.counted
        # Nearly every reading follows the newest one, and needs no search of the intervals.
        if 0 < weight <= _MAX_WEIGHT_SECONDS and started == track.started and counted and counted[-1][1] == track.last:
            counted[-1], track.last = (counted[-1][0], second), second
        else:
            _move_to_sketches(series, usage, track, period.origin)
            if not (weight := _count_time(track, second, started)):
                _add_peaks_only(usage, values)
                continue
        series.append((second, weight, second - started, state, values))
    _move_to_sketches(series, usage, track, period.origin)


def _cpu_limit(template: Template, name: str) -> int | None:
    for container in template.containers:
        if container.name == name:
            return container.limits.get("cpu")
    return None


def _count_time(track: ContainerTrack, second: int, started: int) -> int:
    """Returns the seconds that the reading stands for, or 0 if its time is already counted."""
    previous = intervals.end_before(track.counted, second)
    if previous is not None and previous >= second:
        return 0
    step = second - previous if previous is not None and second - previous <= _MAX_WEIGHT_SECONDS else 0
    intervals.add(track.counted, second - step, second)
    if started != track.started or not 0 < second - track.last <= 2 * _MAX_WEIGHT_SECONDS:
        track.trends = {}
    track.last, track.started = second, started
    return step or _FIRST_WEIGHT_SECONDS


def _move_to_sketches(
    series: list[phases.CountedReading], usage: ContainerSketches, track: ContainerTrack, origin: Origin
) -> None:
    if not series:
        return
    usage.samples += len(series)
    usage.observed_seconds += intervals.add(usage.window, series[0][0] - series[0][1], series[-1][0])
    if origin not in usage.origins:
        usage.origins = sorted([*usage.origins, origin])
    phases.add_readings(usage.resources, track.trends, series)
    series.clear()


def _add_peaks_only(usage: ContainerSketches, values: tuple[int, int, int]) -> None:
    """For a reading whose time is already counted. The source that was counted may have missed this peak."""
    for resource, value in zip(RESOURCES, values, strict=True):
        if value == UNKNOWN:
            continue
        sketches = usage.resources.setdefault(resource, PhaseSketches())
        peaks = (sketches.startup.highest, sketches.steady.highest, sketches.bursts.highest, sketches.other_peak)
        if all(peak is None or value > peak for peak in peaks):
            sketches.other_peak = value


def _add_failure(record: UsageRecord, incident: str, failure: UsageFailure) -> None:
    summed = 0
    if earlier := record.failures.get(incident):
        if failure.kills < earlier.kills + earlier.summed_kills and failure.at < earlier.at:
            return
        failure, summed = replace(failure, version=earlier.version), earlier.summed_kills
    elif until := record.summed_until:
        if failure.at <= until:
            # A sum may already count this failure, so add only the limit at which the container was killed.
            _add_to_sum(record, replace(failure, kills=0, incidents=0))
            return
        if any(at <= until for at in failure.kill_times):
            summed = failure.kills - sum(at > until for at in failure.kill_times)
    kills = max(0, failure.kills - summed)
    record.failures[incident] = replace(failure, kills=kills, summed_kills=summed, kill_times=())


def _close_idle_tracks(record: UsageRecord) -> None:
    ends = {name: track.counted[-1][1] if track.counted else 0 for name, track in record.tracks.items()}
    newest = max(ends.values(), default=0)
    idle = sorted((name for name, end in ends.items() if newest - end > _IDLE_SECONDS), key=ends.__getitem__)
    for name in idle:
        record.tracks[name].trends = {}
    old = [name for name in idle[:-_MAX_OLD_TRACKS] if newest - ends[name] > _OLD_SECONDS]
    for name in max(idle[:-_MAX_IDLE_TRACKS], old, key=len):
        for start, end in record.tracks.pop(name).counted:
            intervals.add(record.closed, start, end)


def _sum_old_failures(record: UsageRecord) -> None:
    singles = [(key, failure) for key, failure in record.failures.items() if not key.startswith(_SUM_PREFIX)]
    singles.sort(key=lambda item: item[1].at)
    for index, (incident, failure) in enumerate(singles[:-_MAX_FAILURES]):
        if singles[-1][1].at - failure.at < _RECENT and len(singles) - index <= _MAX_RECENT_FAILURES:
            return
        _add_to_sum(record, record.failures.pop(incident))
        record.summed_until = max(failure.at, record.summed_until or failure.at)


def _add_to_sum(record: UsageRecord, failure: UsageFailure) -> None:
    key = f"{_SUM_PREFIX}{failure.version} {failure.cause} {failure.container}"
    total = record.failures.get(key) or UsageFailure(cause=failure.cause, at=failure.at, incidents=0)
    record.failures[key] = replace(
        total,
        version=failure.version,
        container=failure.container,
        kills=total.kills + failure.kills,
        incidents=total.incidents + failure.incidents,
        limit=max(total.limit or 0, failure.limit or 0) or None,
        is_leak=total.is_leak or failure.is_leak,
        is_storage_limit=total.is_storage_limit or failure.is_storage_limit,
        usage=dict(Counter(total.usage) | Counter(failure.usage)),
    )

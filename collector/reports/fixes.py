"""Presents a check of a fix: a workload's versions side by side, and what changed."""

from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta

from collector.incidents.model.causes import Cause
from collector.query.filters import format_began
from collector.reports import linking
from collector.reports.table import Table, duration_cell
from collector.usage.envelopes.record import WorkloadKey
from collector.usage.fixes.failures import Kind, kind_of
from collector.usage.fixes.model import FailureRate, FixCheck, VersionPeriod
from collector.util import humanize
from collector.util.errors import InquestError

_MAX_CHANGES = 5
_KINDS: dict[str, Kind] = {"Kills": "kill", "Evictions": "eviction", "Waits": "wait"}


def _rate(rate: FailureRate) -> str:
    if not rate.count or rate.per_pod_hour is None:
        return f"{rate.count:,}"
    shown = f"{rate.per_pod_hour:,.0f}" if rate.per_pod_hour >= 10 else f"{rate.per_pod_hour:.2g}"
    return f"{rate.count:,} ({shown} a pod-hour)"


_ROWS: dict[str, Callable[[VersionPeriod], object]] = {
    "Since": lambda period: period.since,
    "Pods ran, in all": lambda period: duration_cell(period.pod_seconds),
    "Kills": lambda period: _rate(period.kills),
    "Evictions": lambda period: _rate(period.evictions),
    "Waits": lambda period: _rate(period.waits),
    "Last failure": lambda period: period.last_failure_at or "none",
    "Memory headroom": lambda period: None if period.memory_headroom is None else f"{period.memory_headroom:.0%}",
}


def only_check(key: WorkloadKey, checks: Sequence[FixCheck]) -> FixCheck:
    # Not `NotFound`: a pipeline would read its exit code as "not fixed".
    if not checks:
        raise InquestError(
            f"no versions of {key} are stored; check the name. A workload has none before its first pod, nor has a "
            "bare pod or a training job with roles. Release 0.1.0 stored none"
        )
    if len(checks) > 1:
        clusters = ", ".join(check.cluster for check in checks)
        raise InquestError(f"{key} is in several clusters ({clusters}); name the cluster")
    return checks[0]


def side_by_side(check: FixCheck) -> Table:
    """One column for each period, with the current one first."""
    heading = ("Version", *(_title(check, index) for index in range(len(check.periods))))
    rows = [
        (name, *(_linked(cell(period), _KINDS.get(name), check, period) for period in check.periods))
        for name, cell in _ROWS.items()
    ]
    # Only the oldest period has no changes.
    is_cut = any(period.changes is not None for period in check.periods[-1:])
    return Table(heading, rows, "and earlier periods, which are not shown" * is_cut)


def _linked(cell: object, kind: Kind | None, check: FixCheck, period: VersionPeriod) -> object:
    if kind is None or cell == "0" or period.last_failure_at is None:
        return cell
    # Old pods can fail after their period, so the list goes up to the last failure.
    end = max(period.since, period.last_failure_at) + timedelta(seconds=1)
    # After a rollback, a pod that stayed can go on with an incident from an earlier period.
    during = linking.between(period.since, end) if period.is_rollback else {"began": format_began(period.since, end)}
    filters = {
        "cluster": check.cluster,
        "cause": ",".join(cause for cause in Cause if kind_of(cause) == kind),
        **during,
    }
    return linking.Link(cell, linking.to_workload(check.namespace, f"{check.kind}/{check.name}", **filters))


def changes(check: FixCheck) -> Iterator[str]:
    for index, period in enumerate(check.periods):
        if period.changes is not None:
            shown = [humanize.truncate(change, 200) for change in period.changes[:_MAX_CHANGES]]
            more = [f"and {len(period.changes) - len(shown)} more"] if len(period.changes) > len(shown) else []
            what = "; ".join(shown + more) or "the time that you gave. The pod template is the same"
            yield f"{_title(check, index)}: {'rolled back; ' if period.is_rollback else ''}{what}."


def _title(check: FixCheck, index: int) -> str:
    place, version = ("Current", "Previous")[index] if index < 2 else f"{index} back", check.periods[index].version
    return f"{place} ({version.removeprefix(f'{check.name}-')})" if version else place

"""Decides whether a container's kills began with a rollout. If so, leads with the change and how to undo it."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta

import msgspec

from collector.incidents.evidence.record import FailureRecord
from collector.incidents.evidence.stored_usage import ContainerFailures, TimeSpan, VersionChange
from collector.incidents.model.bundle import Oom
from collector.incidents.model.causes import Cause, Certainty
from collector.incidents.model.finding import Finding
from collector.incidents.model.growth import LastChange, Rollout
from collector.incidents.rules import undo
from collector.signals.whole_run import GrowthShape
from collector.state.workloads import Workload
from collector.util import humanize

# The previous version must have run this long, and this many times as long as the new one took to fail.
_MIN_CLEAN, _CLEAN_FACTOR = timedelta(minutes=10), 1.5
_MIN_COMPLETIONS = {"CronJob": 2, "Job": 1}
# A kill of the previous version this long before the rollout shows that the kills only went on.
_RECENT_KILL = timedelta(days=7)
# A later first kill may have any cause, unless it ends a leak.
_SOON, _SOON_IF_REPEATED = timedelta(hours=1), timedelta(days=1)
# Kills may have begun while Inquest was not running.
_MAX_UNSEEN, _UNSEEN_WORTH_SAYING = timedelta(days=1), timedelta(minutes=5)
_CHANGES_IN_SUMMARY, _MAX_CHANGE_LENGTH = 3, 200


def with_rollout(record: FailureRecord, finding: Finding) -> Finding:
    """For any finding with an `oom`, after `with_growth`."""
    explanation, change, workload = finding.explanation, record.version_change, record.workload
    if (oom := explanation.oom) is None:
        return finding
    first_kill_at = _first_kill(change, workload, finding, oom) if change and workload else None
    if change is None or workload is None or first_kill_at is None:
        steps = [*explanation.next_steps, *_hint(record, finding, oom)]
        oom = msgspec.structs.replace(oom, last_change=_last_change(record, finding))
        return replace(finding, explanation=replace(explanation, next_steps=steps, oom=oom))
    plan = undo.plan(record, workload, change, finding.last_seen)
    rollout = Rollout(
        at=change.at,
        changes=change.changes[finding.container or ""],
        first_kill_at=first_kill_at,
        previous_ran_seconds=change.previous_ran_seconds,
        previous_revision=plan.revision,
        undo_command=plan.command,
        managed_by=plan.managed_by,
    )
    explanation = replace(
        explanation,
        summary=f"{_lead(rollout, workload, finding)} {explanation.summary}",
        next_steps=[plan.step, *explanation.next_steps],
        reasoning=[*explanation.reasoning, *_reasons(rollout, change, workload)],
        oom=msgspec.structs.replace(oom, rollout=rollout),
    )
    return replace(finding, explanation=explanation)


def _last_change(record: FailureRecord, finding: Finding) -> LastChange | None:
    """The stored versions outlast a restart of Inquest, but list only the changes to each container."""
    if (stored := record.version_change) and (changes := stored.changes.get(finding.container or "")):
        return LastChange(at=stored.at, changes=changes)
    seen = record.links.template_change
    return LastChange(at=seen.at, changes=seen.differences) if seen else None


def _first_kill(change: VersionChange, workload: Workload, finding: Finding, oom: Oom) -> datetime | None:
    """The first kill in any pod of the new version, if the kills began with its rollout."""
    growth = oom.growth if oom.growth and oom.growth.shape is GrowthShape.GROWING else None
    # When the node runs out, the kernel may kill a container that did nothing wrong.
    is_own_fault = finding.verdict.cause in (Cause.MEMORY_LIMIT, Cause.RUNTIME_OOM) or growth is not None
    if not is_own_fault or finding.container not in change.changes:
        return None
    # The previous version's history is from its statuses, which show no such kill.
    if all(kill.is_unseen_child for kill in oom.kills):
        return None
    own = _failures(change.failures, finding)
    first = min(own.first, finding.first_seen) if own else finding.first_seen
    took, is_repeated = first - change.at, finding.occurrences > 1 or first < finding.first_seen
    ends_a_leak = growth is not None and took <= 2 * (growth.ended_at - growth.started_at)
    if not (ends_a_leak or took <= (_SOON_IF_REPEATED if is_repeated else _SOON)):
        return None
    earlier = _failures(change.previous_failures, finding)
    if earlier and earlier.first <= finding.last_seen and earlier.last > change.at - _RECENT_KILL:
        return None
    if workload.kind in _MIN_COMPLETIONS and change.previous_completions >= _MIN_COMPLETIONS[workload.kind]:
        return first
    clean, unseen = timedelta(seconds=change.previous_ran_seconds), change.at - change.previous_seen_until
    return first if clean >= max(_MIN_CLEAN, took * _CLEAN_FACTOR) and unseen <= min(clean, _MAX_UNSEEN) else None


def _failures(by_container: dict[str, ContainerFailures], finding: Finding) -> TimeSpan | None:
    """A status does not tell a full heap from any other crash."""
    failures = by_container.get(finding.container or "", ContainerFailures())
    return failures.crashes if finding.verdict.cause is Cause.RUNTIME_OOM else failures.kills


def _lead(rollout: Rollout, workload: Workload, finding: Finding) -> str:
    shown = [humanize.truncate(change, _MAX_CHANGE_LENGTH) for change in rollout.changes[:_CHANGES_IN_SUMMARY]]
    if more := len(rollout.changes) - len(shown):
        shown.append(f"and {more} more")
    crashes = "Crashes" if finding.verdict.certainty is Certainty.UNCERTAIN else "Out-of-memory crashes"
    what = crashes if finding.verdict.cause is Cause.RUNTIME_OOM else "OOM kills"
    event = "a change to" if workload.kind in _MIN_COMPLETIONS else "a rollout of"
    return f"{what} began with {event} {workload} ({'; '.join(shown)})."


def _reasons(rollout: Rollout, change: VersionChange, workload: Workload) -> Iterator[str]:
    has_completed = workload.kind in _MIN_COMPLETIONS and change.previous_completions
    fared = (
        f"completed at least {humanize.plural(change.previous_completions, 'run')}"
        if has_completed
        else f"had run for {humanize.duration(timedelta(seconds=change.previous_ran_seconds))} without a restart"
    )
    yield (
        f"The new version's first pod was created at {humanize.timestamp(rollout.at)}, and the first failure came "
        f"{humanize.duration(rollout.first_kill_at - rollout.at)} later. The previous version {fared}, and Inquest "
        "saw no such failure of it in the week before."
    )
    if not has_completed and (unseen := change.at - change.previous_seen_until) > _UNSEEN_WORTH_SAYING:
        yield f"Inquest last saw the previous version {humanize.duration(unseen)} before the rollout."


def _hint(record: FailureRecord, finding: Finding, oom: Oom) -> Iterator[str]:
    """For a change that the evidence does not tie to the kills."""
    has_run = any(kill.reason == "OOMKilled" or kill.ran_seconds or kill.is_unseen_child for kill in oom.kills[-1:])
    if (change := record.links.template_change) and finding.verdict.cause is Cause.MEMORY_LIMIT and has_run:
        yield (
            f"Check whether the change at {humanize.timestamp(change.at)} caused the kills: "
            f"{'; '.join(change.differences[:3])}."
        )

"""One container's kills: one incident, which resolves after a quiet time and reopens with the next."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta

from collector import wording
from collector.incidents.bundle import TimelineEntry
from collector.incidents.causes import Category, Cause
from collector.incidents.episodes import removal
from collector.incidents.evidence.dossier import Dossier
from collector.incidents.evidence.events import EventRecord, total_count
from collector.incidents.evidence.kills import KillLog, Termination
from collector.incidents.finding import QUIET_PERIOD, Finding, Verdict
from collector.incidents.messages import kubelet
from collector.incidents.rules import container_oom, other_disruption, whose_memory

SANDBOX = ""
# The kubelet reports a removal only once the containers have stopped, and the API server moves
# `deletionTimestamp` forward when the kubelet confirms a deletion. Either can be dated after its own kill.
_LATE_NOTICE = timedelta(seconds=60)


def is_opened_by(event: EventRecord) -> bool:
    return event.subject.kind == "Pod" and kubelet.is_start_oom(event.text)


def times(dossier: Dossier) -> Iterator[datetime]:
    for log in _logs(dossier).values():
        yield from (kill.at for kill in _detailed(log))


def turning_points(dossier: Dossier) -> Iterator[datetime]:
    for log in _logs(dossier).values():
        yield from (kill.at for kill in (log.kept[0], log.kept[-1], log.latest_oom) if kill)


def findings(dossier: Dossier) -> Iterator[Finding]:
    removed = removal.find(dossier)
    for container, log in sorted(_logs(dossier).items()):
        own = [
            kill for kill in _detailed(log) if not _is_part_of_the_end(dossier, kill, removed.at if removed else None)
        ]
        if own:
            yield _finding(dossier, container or None, log, [(kill, _judge(dossier, container, kill)) for kill in own])


def _finding(
    dossier: Dossier, container: str | None, log: KillLog, judged: list[tuple[Termination, Verdict]]
) -> Finding:
    detailed = [(kill, verdict) for kill, verdict in judged if kill in log.kept]
    occurrences = max(len(detailed) + log.omitted, _start_failures(dossier, container or SANDBOX))
    kill, verdict = max(judged, key=lambda pair: (_weight(pair[1].cause), pair[0].at, pair[0].instance))
    if verdict.cause.category is Category.CONTAINER_OOM:
        explanation = container_oom.explain(dossier, container, kill, verdict, detailed, occurrences)
    else:
        explanation = other_disruption.explain_kill(dossier, container, verdict, occurrences)
    if len(causes := Counter(each.cause for _, each in detailed)) > 1:
        tally = wording.listing([f"{count} {cause}" for cause, count in causes.most_common()])
        explanation.reasoning.append(f"Its kills differ: {tally}. The verdict is that of {wording.timestamp(kill.at)}.")

    last_seen = judged[-1][0].at
    expires_at = last_seen + QUIET_PERIOD
    gone_at = dossier.gone_at
    return Finding(
        episode=f"kills/{container or SANDBOX}",
        verdict=verdict,
        explanation=explanation,
        first_seen=judged[0][0].at,
        last_seen=last_seen,
        resolved_at=min(max(gone_at, last_seen), expires_at) if gone_at else None,
        expires_at=expires_at,
        occurrences=occurrences,
        node=dossier.node,
        container=container,
        timeline=[_entry(container, kill, verdict) for kill, verdict in detailed],
    )


def _judge(dossier: Dossier, container: str, kill: Termination) -> Verdict:
    if kill.reported_oom:
        return whose_memory.judge_oom(dossier, container, kill)
    # The kubelet's own word that it killed this run outranks any coincidence.
    return (
        other_disruption.reported_probe_kill(dossier, container, kill)
        or whose_memory.unreported_oom(dossier, container, kill)
        or other_disruption.judge_sigkill(dossier, container, kill)
    )


def _weight(cause: Cause) -> int:
    """An OOM decides the category. An event can be dropped, so an explained kill outranks an unexplained one."""
    return 2 if cause.category is Category.CONTAINER_OOM else int(cause is Cause.PROBE_KILL)


def _is_part_of_the_end(dossier: Dossier, kill: Termination, removed_at: datetime | None) -> bool:
    """A container that outstays its grace period gets SIGKILL too."""
    if kill.reported_oom or kill.restarted:
        return False
    deleting_since = dossier.pod.deleting_since if dossier.pod and not kill.before_deletion else None
    return any(kill.at >= since - _LATE_NOTICE for since in (removed_at, deleting_since) if since)


def _detailed(log: KillLog) -> list[Termination]:
    oom = log.latest_oom
    extra = [oom] if oom and all(kill.identity != oom.identity for kill in log.kept) else []
    return sorted((*log.kept, *extra), key=lambda kill: (kill.at, kill.instance))


def _logs(dossier: Dossier) -> dict[str, KillLog]:
    """The kills by container. A failure to start may show in a termination, an event or a waiting state, or in all."""
    logs = {}
    for container, log in dossier.kills.items():
        timed = [kill for kill in log.kept if kill.timed or not kill.at_start]
        told_better = any(kill.at_start for kill in timed) or _start_failures(dossier, container)
        if not told_better or len(timed) == len(log.kept):
            logs[container] = log
        elif timed:
            logs[container] = KillLog(counted=log.counted).merged(KillLog(timed))
    told = {container for container, log in logs.items() if log.latest_oom}
    for event in filter(is_opened_by, dossier.events):
        if (container := event.container or SANDBOX) not in told:
            logs[container] = logs.get(container, KillLog()).merged(_as_kills(dossier, event))
    return logs


def _as_kills(dossier: Dossier, event: EventRecord) -> KillLog:
    spec = dossier.pod.spec if dossier.pod else None
    limit = spec.memory_limit(event.container) if spec else None
    container = spec.container(event.container) if spec else None
    request = container.request("memory") if container else None
    return KillLog(
        [
            Termination(at=at, seen_at=at, instance=0, reason=event.reason, limit=limit, request=request, at_start=True)
            for at in event.times
        ]
    )


def _start_failures(dossier: Dossier, container: str) -> int:
    return total_count(
        each for each in dossier.events if is_opened_by(each) and (each.container or SANDBOX) == container
    )


def _entry(container: str | None, kill: Termination, verdict: Verdict) -> TimelineEntry:
    who = f"Container {container}" if container else "The sandbox"
    code = "" if kill.exit_code is None else f", exit code {kill.exit_code}"
    ran = f" after {wording.duration(kill.at - kill.started_at)}" if kill.started_at else ""
    return TimelineEntry(
        kill.at, "container", f"{who} was killed{ran} ({kill.reason or 'no reason'}{code}): {verdict.cause}"
    )

"""The kernel killed a container for want of memory."""

from collections.abc import Iterator

from collector import wording
from collector.incidents.bundle import Kill, Oom
from collector.incidents.causes import Category, Cause
from collector.incidents.evidence.dossier import Dossier
from collector.incidents.evidence.kills import SIGKILL_EXIT_CODE, Termination
from collector.incidents.finding import Explanation, Verdict
from collector.incidents.rules.phrases import the_container, the_node, the_template, times
from collector.incidents.rules.whose_memory import usage_of
from collector.signals import names


def explain(
    dossier: Dossier,
    container: str | None,
    kill: Termination,
    verdict: Verdict,
    judged: list[tuple[Termination, Verdict]],
    occurrences: int,
) -> Explanation:
    usage = usage_of(dossier, container or "", kill)
    oom = Oom(
        limit=kill.limit,
        request=kill.request,
        last_usage=usage.last,
        peak_usage=usage.peak,
        growth_bytes_per_second=None if usage.growth is None else round(usage.growth),
        kills=[_detail(dossier, container, *each) for each in judged],
        kills_omitted=occurrences - len(judged),
    )
    reasoning = ["This is not an eviction: the kernel killed a process, and the pod stayed on its node."]
    if kill.reason == "OOMKilled" and not kill.at_start and kill.exit_code != SIGKILL_EXIT_CODE:
        reasoning.insert(
            0, "The exit code is not 137, so the kernel killed a child process, perhaps long before the end."
        )
    mixed = any(each.cause is not verdict.cause for _, each in judged)
    all_ooms = all(each.cause.category is Category.CONTAINER_OOM for _, each in judged)
    killed = f"{'OOM-killed' if all_ooms else 'killed'}{times(occurrences)}"
    killed += (", most recently" if all_ooms else ", among them by an OOM") if mixed else ""
    return Explanation(
        summary=f"{the_container(dossier, container)} was {killed} {_why(dossier, kill, verdict.cause, oom)}.",
        reasoning=reasoning,
        next_steps=list(_advice(dossier, container, kill, verdict.cause)),
        oom=oom,
        thresholds={names.container_memory(container): kill.limit} if container and kill.limit else {},
    )


def _detail(dossier: Dossier, container: str | None, kill: Termination, verdict: Verdict) -> Kill:
    usage = usage_of(dossier, container or "", kill)
    return Kill(
        at=kill.at,
        cause=verdict.cause,
        certainty=verdict.certainty,
        reason=kill.reason or None,
        exit_code=kill.exit_code,
        container_id=kill.container_id or None,
        started_at=kill.started_at,
        limit=kill.limit,
        last_usage=usage.last,
        peak_usage=usage.peak,
    )


def _why(dossier: Dossier, kill: Termination, cause: Cause, oom: Oom) -> str:
    limit = f"its {wording.size(kill.limit)} memory limit" if kill.limit else "its memory limit"
    if cause is Cause.MEMORY_LIMIT:
        return f"{'while starting, ' if kill.at_start else ''}at {limit} on {the_node(dossier)}"
    if cause is Cause.UNDETERMINED:
        return f"on {the_node(dossier)}, either at {limit} or because the node ran out of memory"
    using = f"was last seen using {wording.size(oom.last_usage)}" if oom.last_usage else ""
    if kill.limit:
        own = f"it {using} of {limit}" if using else f"nothing shows it at {limit}"
    else:
        own = "it has no memory limit" + (f" and {using}" if using else "")
    return f"because {the_node(dossier)} ran out of memory; {own}"


def _advice(dossier: Dossier, container: str | None, kill: Termination, cause: Cause) -> Iterator[str]:
    whose = f"container {container} in {the_template(dossier)}" if container else the_template(dossier)
    above = f" above {wording.size(kill.limit)}" if kill.limit else ""
    if cause is Cause.MEMORY_LIMIT and kill.at_start:
        yield f"Raise the memory limit of {whose}{above}: it is too low even for the runtime to start a process."
        yield (
            "Check its unit (128m is a fraction of a byte, 128Mi is meant) and any memory-backed emptyDir, "
            "which counts."
        )
    elif cause is Cause.MEMORY_LIMIT:
        yield f"Raise the memory limit of {whose}{above}, or make it use less. More nodes would not help."
        yield "If its usage climbs steadily after each start, look for a leak: a higher limit only delays the kill."
    elif cause is Cause.NODE_MEMORY:
        if kill.limit:
            yield "Do not raise this container's limit: it was the node that ran out."
        else:
            yield f"Give {whose} a memory request that covers its real use, and a limit."
        yield f"Find what took the memory of {the_node(dossier)}: pods far above their requests, or a system daemon."
        yield "Reserve more for the system (systemReserved, evictionHard), so that the kubelet acts before the kernel."
    else:
        yield (
            f'Read the kernel log of {the_node(dossier)}: "Memory cgroup out of memory" means the limit, '
            '"Out of memory" the node.'
        )
        yield f"Until then, do not just raise the limit of {whose}: on a short node that makes matters worse."

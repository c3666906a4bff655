"""Explains an OOM kill: the usage pattern, the node's other pods, and what to do."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain

from msgspec.structs import replace

from collector.incidents.evidence.kernel_reports import ReportedKill
from collector.incidents.evidence.kills import Termination
from collector.incidents.evidence.record import FailureRecord
from collector.incidents.model.bundle import Kill, Oom
from collector.incidents.model.causes import Category, Cause
from collector.incidents.model.finding import Explanation, Verdict
from collector.incidents.rules import autopsy, autopsy_advice, culprit, limit_hit, node_shortage, recreating
from collector.incidents.rules.growth_phrases import growth_rate
from collector.incidents.rules.kill_detail import kill_detail
from collector.incidents.rules.oom_cause import AllPodsVerdict
from collector.incidents.rules.oom_evidence import OomEvidence, usage_of
from collector.incidents.rules.phrases import container_to_edit, describe_command, the_container, the_node, times
from collector.signals import names
from collector.signals.container_usage import RunUsage, UsagePattern
from collector.signals.culprits import Culprits, consumer, find_culprits, shows_shortage
from collector.signals.node_usage import NodeUsageSnapshot
from collector.signals.thresholds import Thresholds
from collector.util import humanize

# The whole curve is among the signals.
_CURVE_POINTS = 20
_SIGNALS = (names.MEMORY, names.ALLOCATABLE_MEMORY)
_HIGHER_LIMIT_HELPS = {Cause.MEMORY_LIMIT: True, Cause.NODE_MEMORY: False}


@dataclass(frozen=True)
class Kills:
    """One container's kills, with the one that decides the verdict."""

    container: str | None
    decisive: Termination
    verdict: Verdict
    detailed: list[tuple[Termination, Verdict]]
    occurrences: int
    missed_restarts: int  # Between two statuses that were seen.
    earlier_restarts: int  # Before the first.
    first_at: datetime
    last_at: datetime


def explain(record: FailureRecord, kills: Kills, snapshot: NodeUsageSnapshot | None) -> Explanation:
    kill, cause = kills.decisive, kills.verdict.cause
    evidence = OomEvidence(record, kills.container or "", kill)
    usage = evidence.usage
    thresholds = record.node_history.thresholds_at(kill.at)
    exhausted = limit_hit.find(evidence, kills.verdict)
    findings = autopsy.autopsy_of(evidence, kills.verdict, kills.detailed)
    was_sampled = snapshot is not None
    snapshot, culprits = _shortage(evidence, snapshot, thresholds)
    named = culprit.of_kill(evidence, findings, snapshot, culprits) if cause is Cause.NODE_MEMORY else None
    too_sudden = was_sampled and snapshot is None and named is None
    oom = Oom(
        limit=kill.limit,
        request=kill.request,
        last_usage=usage.last,
        peak_usage=usage.peak,
        growth_bytes_per_second=None if usage.growth is None else round(usage.growth),
        pattern=_pattern(kill, cause, usage),
        higher_limit_helps=_HIGHER_LIMIT_HELPS.get(cause),
        kills=[_detail(record, kills.container, *judged) for judged in kills.detailed],
        kills_omitted=kills.occurrences - len(kills.detailed),
        missed_restarts=kills.missed_restarts,
        top_consumer=consumer(snapshot, culprits.top) if snapshot else None,
        fastest_growing=consumer(snapshot, culprits.fastest) if snapshot else None,
        outside_pods=culprits.outside,
        limit_hit=exhausted.limit_hit,
        limit_hit_certainty=exhausted.certainty,
        autopsy=findings,
        culprit=named,
    )
    each_kill = [kill for kill, _ in kills.detailed]
    reasoning = [
        *autopsy_advice.describe(findings, each_kill),
        *_describe_children(kills),
        *_describe_pattern(None if usage.is_judged_whole else oom.pattern, usage, kill),
        *(node_shortage.describe_culprits(snapshot, culprits, record.key) if snapshot else ()),
    ]
    if too_sudden and not any(map(record.curve, _SIGNALS)):
        reasoning.append(node_shortage.NODE_NOT_SAMPLED)
    elif too_sudden:
        reasoning.append("Memory ran low between two samples, so the samples do not show which pod used it.")
    ruled_out = ["This is not an eviction: the kernel killed a process, and the pod stayed on its node."]
    if cause is Cause.MEMORY_LIMIT:
        to_edit = container_to_edit(record, kills.container)
        by_autopsy = autopsy_advice.at_limit(evidence, oom, to_edit)
        steps = iter(by_autopsy) if by_autopsy else _advice_at_limit(record, kills, oom.pattern, usage)
    elif cause is Cause.UNDETERMINED:
        steps = _advice_if_undetermined(evidence)
    else:
        steps = _advice_on_a_short_node(evidence, kills.verdict, oom, snapshot, culprits)
    steps = chain(steps, autopsy_advice.for_jvm(findings), autopsy_advice.for_children(each_kill))
    summary = _summary(evidence, kills, oom) + (f" {culprit.describe(record, named)}" if named else "")
    return Explanation(summary, list(steps), reasoning, ruled_out, oom=oom)


def _shortage(
    evidence: OomEvidence, snapshot: NodeUsageSnapshot | None, thresholds: Thresholds
) -> tuple[NodeUsageSnapshot | None, Culprits]:
    """The pods' usage and whom it blames. Without a snapshot if the samples do not show the shortage."""
    record, curves = evidence.record, evidence.record.curves
    if snapshot is None or not any(shows_shortage(signal, curves, thresholds, snapshot.at) for signal in _SIGNALS):
        return None, Culprits()
    # The kubelet caches a pod's usage apart from its containers', and after a spike the pod's can lag.
    own = next((pod.usage(snapshot.at) for pod in snapshot.pods if pod.key == record.key), None)
    if (evidence.usage.last or 0) <= 2 * (own or 0):
        return snapshot, find_culprits(snapshot, _SIGNALS, curves, thresholds)
    snapshot = culprit.with_container_usage(evidence, snapshot)
    culprits = find_culprits(snapshot, _SIGNALS, curves, thresholds)
    # The other pods' samples may lag too, so they can only confirm that this pod is to blame.
    return (snapshot, culprits) if culprits.obvious and culprits.obvious.key == record.key else (None, Culprits())


def _pattern(kill: Termination, cause: Cause, usage: RunUsage) -> UsagePattern | None:
    """The usage pattern matters only if the container's own limit caused the kill."""
    if cause is not Cause.MEMORY_LIMIT:
        return None
    if kill.at_start:
        return UsagePattern.STARTUP
    return usage.pattern(kill.limit) if kill.limit and kill.is_kill_dated else None


def _detail(record: FailureRecord, container: str | None, kill: Termination, verdict: Verdict) -> Kill:
    usage = usage_of(record, container or "", kill)
    thinned = usage.points[:: -(len(usage.points) // _CURVE_POINTS + 1)][::-1]
    return replace(
        kill_detail(kill, usage, verdict.cause, verdict.certainty, _pattern(kill, verdict.cause, usage)),
        curve=[(datetime.fromtimestamp(second, UTC), value) for second, value in thinned],
        limit_hit=limit_hit.find(OomEvidence(record, container or "", kill), verdict).limit_hit,
        victim=autopsy.victim_name(kill),
    )


def _summary(evidence: OomEvidence, kills: Kills, oom: Oom) -> str:
    record, kill, cause = evidence.record, kills.decisive, kills.verdict.cause
    verdicts = [verdict for _, verdict in kills.detailed]
    all_ooms = all(verdict.cause.category is Category.CONTAINER_OOM for verdict in verdicts)
    killed = f"{'OOM-killed' if all_ooms else 'killed'}{times(kills.occurrences)}"
    if any(verdict.cause is not cause for verdict in verdicts):
        matching = sum(verdict.cause is cause for verdict in verdicts)
        share = "most recently" if kill.at == kills.last_at else f"at least{times(matching) or ' once'}"
        killed += f", {share}" if all_ooms else ", at least once by the OOM killer"
    only_children = all(kill.of_child for kill, _ in kills.detailed)
    subject = f"{the_container(record, kills.container)} {'had a child process' if only_children else 'was'} {killed}"

    limit = f"its {humanize.size(kill.limit)} memory limit" if kill.limit else "its memory limit"
    if oom.limit_hit == "pod":
        shared = limit_hit.pod_limit(evidence)
        limit = f"its pod's {humanize.size(shared)} memory limit" if shared else "its pod's memory limit"
    if cause is Cause.MEMORY_LIMIT:
        return f"{subject} {'while starting, ' if kill.at_start else ''}at {limit} on {the_node(record)}."
    if cause is Cause.UNDETERMINED:
        return f"{subject} on {the_node(record)}, either at {limit} or because the node ran out of memory."
    using = f"was last seen using {humanize.size(oom.last_usage)}" if oom.last_usage else ""
    if evidence.is_limit_above_allocatable:
        own = f"{limit} is above the node's {humanize.size(evidence.allocatable or 0)} of allocatable memory"
    elif kill.limit:
        own = f"it {using} of {limit}" if using else f"no sample shows it at {limit}"
    elif evidence.is_limit_unknown:
        own = "its memory limit is not known"
    else:
        own = "it has no memory limit" + (f" and {using}" if using else "")
    for_pods = " for its pods" if _is_by_pods(kills.verdict, oom) else ""
    return f"{subject} because {the_node(record)} ran out of memory{for_pods}; {own}."


def _is_by_pods(verdict: Verdict, oom: Oom) -> bool:
    return isinstance(verdict, AllPodsVerdict) or oom.limit_hit == "node_allocatable"


def _describe_children(kills: Kills) -> Iterator[str]:
    if children := sum(kill.of_child and not isinstance(kill, ReportedKill) for kill, _ in kills.detailed):
        which = (
            "The exit code is" if children == len(kills.detailed) else f"In {children} of these kills the exit code is"
        )
        yield f"{which} not 137, so the kernel killed a child process, possibly long before the main process ended."


def _describe_pattern(pattern: UsagePattern | None, usage: RunUsage, kill: Termination) -> Iterator[str]:
    ran = humanize.duration(usage.ran_for) if usage.ran_for is not None else None
    match pattern:
        case UsagePattern.LEAK:
            rate = humanize.size(round(usage.trend * 60))
            yield (
                f"Memory usage rose steadily by {rate} a minute over {len(usage.points)} samples, "
                "which suggests a leak."
            )
        case UsagePattern.SPIKE:
            usual = humanize.size(sorted(value for _, value in usage.points)[len(usage.points) // 2])
            yield f"Memory usage spiked: it was about {usual}, then reached the limit within seconds."
        case UsagePattern.STARTUP if ran and not kill.at_start:
            yield f"The container was killed {ran} after it started, so its start-up needs more than the limit."
        case UsagePattern.PLATEAU:
            yield "Memory usage stayed just under the limit without growing, so the limit is too low for normal work."
        case UsagePattern.IRREGULAR:
            yield "Memory usage shows neither a steady leak nor a single spike."
        case UsagePattern.TOO_FEW_SAMPLES:
            yield f"This run has too few recent samples ({len(usage.points)}) to tell a leak from a spike."


def _advice_at_limit(
    record: FailureRecord, kills: Kills, pattern: UsagePattern | None, usage: RunUsage
) -> Iterator[str]:
    kill, container = kills.decisive, container_to_edit(record, kills.container)
    above = f" above {humanize.size(kill.limit)}" if kill.limit else ""
    raise_limit = f"Raise the memory limit of {container}{above}"
    anew = recreating.for_own_pod(record)
    if kill.at_start:
        yield f"{raise_limit}. The limit is too low for the container runtime to start a process.{anew}"
        yield "Check the limit's unit: 128m is 0.128 bytes, not 128Mi. A memory-backed emptyDir also counts as usage."
    elif pattern is UsagePattern.LEAK:
        yield (
            f"Look for a memory leak or an unbounded cache in {container}. "
            f"Its usage grows by {growth_rate(usage.trend)}."
        )
        yield "A higher limit only delays the next kill, unless the growth stops by itself."
    elif pattern is UsagePattern.SPIKE:
        yield f"Find what {container} was doing just before the kill, and limit the memory of that work."
        yield f"{raise_limit} if such spikes are normal.{anew}"
    elif pattern is UsagePattern.STARTUP:
        yield f"{raise_limit}, or reduce what the container allocates at start, such as its heap size.{anew}"
    else:
        yield f"{raise_limit}, or reduce the container's memory usage. More nodes would not help.{anew}"


def _advice_if_undetermined(evidence: OomEvidence) -> Iterator[str]:
    record = evidence.record
    if evidence.is_limit_unknown:
        # A fragment gets a step of its own that asks for the description.
        look_up = "" if record.is_fragment else f"Look up the container's memory limit: `{describe_command(record)}`. "
        yield f"{look_up}If the container has no memory limit, the node ran out of memory."
    yield (
        f'Read the kernel log of {the_node(record)}. "Out of memory" means that the node ran out. '
        '"Memory cgroup out of memory" means that the container hit its limit only if the cgroup that ran out is '
        "the pod's or the container's, and not that of all pods."
    )
    container = container_to_edit(record, evidence.container)
    yield f"Do not raise the limit of {container} yet. If the node ran out, a higher limit makes it worse."


def _advice_on_a_short_node(
    evidence: OomEvidence, verdict: Verdict, oom: Oom, snapshot: NodeUsageSnapshot | None, culprits: Culprits
) -> Iterator[str]:
    record, by_pods = evidence.record, _is_by_pods(verdict, oom)
    node, container = the_node(record), container_to_edit(record, evidence.container)
    is_blamed = culprits.blamed is not None and culprits.blamed.key == record.key
    anew = recreating.for_own_pod(record)
    named, blamed = oom.culprit, culprits.blamed
    if named and not (blamed and (blamed.namespace, blamed.name) == (named.namespace, named.name)):
        # The samples are older than the evidence that names the culprit.
        snapshot, is_blamed = None, culprit.is_own(record, named)
    if by_autopsy := autopsy_advice.on_a_short_node(evidence, oom.autopsy):
        yield from by_autopsy
    # The usual advice for a pod to blame is to raise its request towards its limit, which no such node could fit.
    elif snapshot and (culprits.outside or culprits.blamed) and not (is_blamed and evidence.is_limit_above_allocatable):
        # Only the record tells a bare pod with a critical priority from a static pod.
        ending = anew * is_blamed
        yield from (step.removesuffix(ending) + ending for step in node_shortage.advice(snapshot, culprits, node))
    elif evidence.is_limit_above_allocatable and (is_blamed or not named):
        yield (
            f"Set the memory request of {container} to its real usage, so that it is scheduled to a node with that "
            f"much room. If it needs more than {humanize.size(evidence.allocatable or 0)}, use a larger node.{anew}"
        )
    elif by_autopsy := autopsy_advice.for_largest_pod(evidence, oom.autopsy):
        yield from by_autopsy
    elif named:
        yield (
            f"Set the memory request of pod {named.namespace}/{named.name} to its real usage, and its limit close to "
            f"that. It held {humanize.size(named.usage)} just before the kill."
        )
    elif snapshot:
        yield from node_shortage.advice(snapshot, culprits, node)
    elif by_pods:
        yield f"Find the pods on {node} that use far more memory than they request, and raise their requests."
    else:
        yield f"Find what used the memory of {node}: a pod far above its request, or a system daemon."
    if evidence.kill.limit:
        yield "A higher limit on this container would not help, because the node ran out of memory."
    elif evidence.has_no_limit and not is_blamed:
        yield (
            f"Give {container} a memory limit, and a request that covers its real usage. "
            f"The kernel first kills the containers that are furthest above their request.{anew}"
        )
    # A larger systemReserved would only shrink the cgroup of all pods.
    if by_pods:
        yield "Raise the kubelet's evictionHard for memory.available, so that it evicts before the kernel kills."
    elif not culprits.outside:
        yield "Reserve more memory (systemReserved, evictionHard), so that the kubelet evicts before the kernel kills."

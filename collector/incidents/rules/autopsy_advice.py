"""Says what an autopsy shows, and which fix follows: files, kernel memory and one worker each need another."""

import re
from collections.abc import Iterator, Sequence

from collector.incidents.evidence.kernel_reports import ReportedKill
from collector.incidents.evidence.kills import Termination
from collector.incidents.model.autopsy import Autopsy, PodMemory, ProcessMemory
from collector.incidents.model.bundle import Oom
from collector.incidents.rules import limit_hit, recreating
from collector.incidents.rules.oom_evidence import OomEvidence
from collector.incidents.rules.phrases import the_node, the_template
from collector.kernel.memory import RUNTIME_PROCESSES, MemorySplit
from collector.kube.pod import PodSpec
from collector.signals.container_usage import UsagePattern
from collector.util import humanize
from collector.util.humanize import size

# A part other than the heap decides the advice from this share on. Without it, the rest would have had ample room.
_LARGE_SHARE = 1 / 3
# A worker has run away if it holds half of the memory, and this many times as much as the next process.
_RUNAWAY = 3
_MANY_WORKERS = 4
_HELD_BY = {"container": "The container", "pod": "The pod", "node_allocatable": "All pods together", "node": "The node"}
_UNUSUAL_CHARACTER = re.compile(r"[^\w .:+()\[\]-]")


def quoted(name: str) -> str:
    """A process chooses its own name, which must not pass for a command or for another namespace's pod."""
    return f'"{_UNUSUAL_CHARACTER.sub("_", name)}"'


def describe(autopsy: Autopsy | None, kills: Sequence[Termination]) -> Iterator[str]:
    if autopsy and (victim := autopsy.victim):
        held = f", which held {size(victim.resident)}" if victim.resident else ""
        more = autopsy.processes_killed - 1
        others = f", and {more:,} more of the container's processes" if more > 0 else ""
        if victim.namespace:
            named = _named(victim) if victim.name else "a process"
            yield f"The kernel killed {named} (pid {victim.pid}){held}{others}."
        else:
            yield f"At that time the kernel killed the process with pid {victim.pid}{held}. Only the time links it."
    if autopsy and autopsy.memory and autopsy.limit_hit in _HELD_BY:
        yield f"{_HELD_BY[autopsy.limit_hit]} held {_parts(autopsy.memory)}."
    if autopsy and autopsy.container_memory:
        yield f"The container held {_parts(autopsy.container_memory)}."
    reported = [kill for kill in kills if isinstance(kill, ReportedKill)]
    if any(kill.is_child and not kill.reason for kill in reported):
        yield "The victim was a child process, so Kubernetes reported nothing at the time of that kill."
    if earlier := [kill.report for kill in reported if kill.report.replayed and kill.report.source == "counters"]:
        counted = f"{humanize.plural(earlier[-1].total, 'kill')} when it started"
        yield f"The agent found {counted}, at {humanize.timestamp(earlier[-1].at)}. The true time is earlier."


def at_limit(evidence: OomEvidence, oom: Oom, container: str) -> list[str]:
    """The steps for a kill at a limit, or none if the usual advice fits. `container` is what a person edits."""
    if evidence.kill.at_start:
        return []
    own = oom.autopsy if oom.autopsy and oom.autopsy.limit_hit in ("container", "pod") else None
    lead = own and (
        _for_split(evidence, own, container) or _for_processes(own, container, is_child=evidence.kill.of_child)
    )
    # No limit is high enough for a leak, whoever's limit it is.
    if oom.limit_hit == "pod" and (lead or oom.pattern is not UsagePattern.LEAK):
        return [lead, f"Otherwise, raise {_pod_limit(evidence)}"] if lead else [f"Raise {_pod_limit(evidence)}"]
    above = f" above {size(evidence.kill.limit)}" if evidence.kill.limit else ""
    anew = recreating.for_own_pod(evidence.record)
    return [lead, f"If that usage is normal, raise the memory limit of {container}{above}.{anew}"] if lead else []


def on_a_short_node(evidence: OomEvidence, autopsy: Autopsy | None) -> list[str]:
    """The first step, if something other than the pods' heaps filled the node. It names no other pod's process."""
    if autopsy is None or autopsy.limit_hit not in ("node", "node_allocatable"):
        return []
    node, split = the_node(evidence.record), autopsy.memory
    part = _large_part_of(autopsy)
    top = _furthest_over_request(autopsy)
    if split and part == "tmpfs":
        largest = f" Start with pod {top.namespace}/{top.name}, at {size(top.usage)}." if top and top.name else ""
        return [
            f"Find the memory-backed emptyDir volumes on {node}, and set a sizeLimit on each. "
            f"Files in tmpfs held {size(split.tmpfs)}, and killing a process does not free them.{largest}"
        ]
    if split and part == "kernel":
        return [f"Find what holds {size(split.kernel)} of kernel memory on {node}, with `slabtop` on the node."]
    if autopsy.limit and is_filled_by_daemon(autopsy):
        by_pods = max(used for _, used in autopsy.curve)
        return [
            f"Look for a daemon among the largest processes of {node}, and add its usage to the kubelet's "
            f"systemReserved. Before the kill, all pods together held at most {size(by_pods)} of {size(autopsy.limit)}."
        ]
    return []


def is_filled_by_daemon(autopsy: Autopsy) -> bool:
    by_pods = max((used for _, used in autopsy.curve), default=None)
    # The victim was in a pod, and may have grown since the last sample.
    is_victim_largest = any(autopsy.victim and first.pid == autopsy.victim.pid for first in autopsy.largest[:1])
    may_be_daemon = autopsy.limit_hit == "node" and not is_victim_largest
    return may_be_daemon and by_pods is not None and by_pods < (autopsy.limit or 0) / 2


def for_largest_pod(evidence: OomEvidence, autopsy: Autopsy | None) -> list[str]:
    """For a shortage that came too fast for the kubelet's samples to show the pod to blame."""
    top = _furthest_over_request(autopsy) if autopsy else None
    if top and top.name and top.request is not None and top.usage > 2 * top.request:
        request = f"a request of {size(top.request)}" if top.request else "no request"
        return [
            f"Set the memory request of pod {top.namespace}/{top.name} to its real usage, and its limit close to "
            f"that. It held {size(top.usage)} just before the kill, with {request}."
        ]
    held = (autopsy.victim.resident or 0) if autopsy and autopsy.victim else 0
    if (total := (autopsy and autopsy.limit) or evidence.allocatable) and held > total / 2:
        return [
            f"Find out why the killed process needed so much memory: it alone held {size(held)} of the "
            f"{size(total)} on {the_node(evidence.record)}. If that is normal, request that much for its container."
        ]
    return []


def for_jvm(autopsy: Autopsy | None) -> Iterator[str]:
    """A JVM whose heap is full throws an error. One that the kernel kills was allowed more than the limit."""
    if autopsy is None or autopsy.limit_hit not in ("container", "pod") or _large_part_of(autopsy):
        return
    if (victim := autopsy.victim) and victim.namespace and victim.name == "java":
        yield (
            "Keep the JVM's heap (-Xmx or -XX:MaxRAMPercentage) at about 75% of the limit or less. Metaspace, threads "
            "and direct buffers count too. If the heap is already that small, measure them with "
            "-XX:NativeMemoryTracking=summary."
        )


def is_filled_by_tmpfs(autopsy: Autopsy | None) -> bool:
    """Those files outlive the container, so its next run does not start from zero."""
    return autopsy is not None and _large_part_of(autopsy) == "tmpfs"


def for_children(kills: Sequence[Termination]) -> Iterator[str]:
    if any(isinstance(kill, ReportedKill) and kill.is_child and not kill.reason for kill in kills):
        yield "Check that the container replaced the killed process, and that the work of that process was not lost."


def _furthest_over_request(autopsy: Autopsy) -> PodMemory | None:
    return max(autopsy.largest_pods, key=lambda pod: pod.usage - (pod.request or 0), default=None)


def _large_part_of(autopsy: Autopsy) -> str | None:
    if (split := autopsy.memory) is None:
        return None
    held, part = max((split.tmpfs, "tmpfs"), (split.page_cache, "page_cache"), (split.kernel, "kernel"))
    # The parts fall short of the limit if a paste lacks some lines, or a sample is from after the kill.
    return part if held and held >= max(split.total, autopsy.limit or 0) * _LARGE_SHARE else None


def _for_split(evidence: OomEvidence, autopsy: Autopsy, container: str) -> str | None:
    if (split := autopsy.memory) is None:
        return None
    record, of = evidence.record, f"of the {size(autopsy.limit or split.total)}"
    match _large_part_of(autopsy):
        case "tmpfs" if volumes := limit_hit.memory_volumes(record.pod.spec if record.pod else PodSpec()):
            return (
                f"Delete files from the memory-backed emptyDir volume {' or '.join(volumes[:5])} of "
                f"{the_template(record)}, set a sizeLimit on it, or move it to disk. Files in tmpfs took "
                f"{size(split.tmpfs)} {of}, and a restart of the container does not free them."
            )
        case "tmpfs":
            return (
                f"Reduce the shared memory of {container}, or what it keeps in /dev/shm or a memory-backed emptyDir. "
                f"Shared memory and files in tmpfs took {size(split.tmpfs)} {of}."
            )
        case "page_cache":
            return (
                f"Make {container} flush its writes sooner, with fsync or direct I/O, or give it a faster disk. "
                f"The page cache took {size(split.page_cache)} {of}, and the kernel cannot free a page that is "
                "not yet written, or is locked."
            )
        case "kernel":
            return (
                f"Look for a leak of sockets, threads or open files in {container}. "
                f"Kernel memory took {size(split.kernel)} {of}, and no heap profile shows it."
            )
    return None


def _for_processes(autopsy: Autopsy, container: str, *, is_child: bool) -> str | None:
    total = autopsy.limit or (autopsy.memory.total if autopsy.memory else 0)
    largest = [process for process in autopsy.largest if process.name not in RUNTIME_PROCESSES]
    if len(largest) < 2 or not total:
        return None
    top, second = largest[:2]
    held, next_held = top.resident or 0, second.resident or 0
    # A shell or an init process beside one large process is no pool of workers.
    workers = [process for process in largest if _family(process) == _family(top)]
    if (is_child or len(workers) > 1) and held >= total / 2 and held >= next_held * _RUNAWAY:
        return (
            f"Find what one worker, {_named(top)}, was doing in {container}: it held {size(held)}, and the next "
            f"largest process {size(next_held)}. Cap the memory of each worker, or restart a worker that grows."
        )
    if len(workers) >= _MANY_WORKERS and held < total / 2 <= sum(worker.resident or 0 for worker in workers):
        return (
            f"Run fewer workers in {container}. It had {autopsy.process_count:,} processes, and none stands out: "
            f"the largest, {_named(top)}, held {size(held)}."
        )
    return None


def _pod_limit(evidence: OomEvidence) -> str:
    record, limit = evidence.record, limit_hit.pod_limit(evidence)
    spec = record.pod.spec if record.pod else PodSpec()
    above = f" above {size(limit)}" if limit else ""
    if not spec.containers:
        return f"the pod's memory limit{above}. In a pod with one container, that is the container's limit."
    what = f"the pod's memory limit in {the_template(record)}{above}"
    anew = recreating.for_own_pod(record)
    if spec.resources and spec.resources.limit("memory"):
        return (
            f"{what} (spec.resources.limits.memory), or reduce what its containers use together. "
            f"A higher limit on one container would not help.{anew}"
        )
    return (
        f"{what}. Unless spec.resources sets it, that limit is the sum of the containers' limits, and it also "
        f"covers the files that earlier runs left in a memory-backed emptyDir.{anew}"
    )


def _family(process: ProcessMemory) -> str:
    """Workers are often numbered, as in `worker-3`."""
    return process.name.rstrip("0123456789-_:# ") or process.name


def _named(process: ProcessMemory) -> str:
    return f"process {quoted(process.name)}" if process.namespace else f"pid {process.pid}"


def _parts(split: MemorySplit) -> str:
    return (
        f"{size(split.anonymous)} of anonymous memory, {size(split.page_cache)} of page cache, "
        f"{size(split.tmpfs)} in tmpfs and {size(split.kernel)} of kernel memory"
    )

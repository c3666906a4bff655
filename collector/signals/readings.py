"""What each container used, as one reply of a kubelet has it."""

from collections.abc import Iterator
from datetime import datetime

import msgspec

from collector.kube.meta import moment, stable_uid
from collector.kube.summary import ContainerStats, Summary
from collector.signals.sample import LARGEST_FIGURE


class Reading(msgspec.Struct, gc=False):
    """Times are in seconds since the epoch, CPU in millicores, and the rest in bytes."""

    pod: str  # Its UID, or without one, its namespace and name.
    container: str
    second: int
    started: int | None
    cpu: int | None
    memory: int | None
    storage: int | None


def readings_of(summary: Summary, received: datetime) -> Iterator[Reading]:
    for pod in summary.pods:
        ref, own = pod.pod_ref, [_storage(each) for each in pod.containers]
        key = stable_uid(ref.uid) or f"{ref.namespace}/{ref.name}"
        # Its emptyDir volumes count against the sum of its containers' limits, so one of them must carry those.
        whole = _figure(pod.ephemeral_storage.used_bytes) if pod.ephemeral_storage else None
        if own and whole:
            first = min(range(len(own)), key=lambda place: pod.containers[place].name)
            own[first] = max(
                own[first] or 0, whole - sum(each or 0 for place, each in enumerate(own) if place != first)
            )
        for container, storage in zip(pod.containers, own, strict=True):
            cpu, memory = container.cpu, container.memory
            measured = moment(memory.time if memory else cpu.time if cpu else None) or received
            nanocores, started = _figure(cpu.usage_nano_cores) if cpu else None, moment(container.start_time)
            working_set = _figure(memory.working_set_bytes) if memory else None
            # A container that has ended is listed for a while, with nothing in use.
            if working_set or (memory is None and nanocores):
                millicores = None if nanocores is None else -(-nanocores // 10**6)
                second, began = int(measured.timestamp()), int(started.timestamp()) if started else None
                yield Reading(key, container.name, second, began, millicores, working_set, storage)


def _storage(container: ContainerStats) -> int | None:
    parts = [_figure(each.used_bytes) for each in (container.rootfs, container.logs) if each]
    return sum(filter(None, parts)) if any(each is not None for each in parts) else None


def _figure(value: int | None) -> int | None:
    return value if value is not None and 0 <= value < LARGEST_FIGURE else None

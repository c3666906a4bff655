"""Reads the usage of each container from a kubelet's summary."""

from collections.abc import Iterator
from datetime import datetime

import msgspec

from collector.kube.meta import stable_uid
from collector.kube.summary import PodStats, Summary, unix_seconds
from collector.signals.sample import MAX_VALUE


class ContainerReading(msgspec.Struct, gc=False):
    """Times are in seconds since the epoch, CPU in millicores, and the rest in bytes."""

    pod: str  # The pod's UID, or else `namespace/name`.
    container: str
    second: int
    started: int | None
    cpu: int | None
    memory: int | None
    storage: int | None
    rss: int | None = None  # Anonymous memory, as the kubelet gave it. The rest of `memory` is mostly page cache.


def readings_of(summary: Summary, at: datetime) -> Iterator[ContainerReading]:
    received = int(at.timestamp())
    for pod in summary.pods:
        ref = pod.pod_ref
        key = stable_uid(ref.uid) or f"{ref.namespace}/{ref.name}"
        for container, storage in zip(pod.containers, _storage(pod), strict=True):
            cpu, memory = container.cpu, container.memory
            nanocores = _valid(cpu.usage_nano_cores) if cpu else None
            working_set = _valid(memory.working_set_bytes) if memory else None
            # A container that has ended is listed for a while, with zero usage.
            if working_set or (memory is None and nanocores):
                second = unix_seconds(memory.time if memory else cpu.time if cpu else "") or received
                millicores = None if nanocores is None else -(-nanocores // 10**6)
                started = unix_seconds(container.start_time)
                rss = memory.rss_bytes if memory else None
                yield ContainerReading(key, container.name, second, started, millicores, working_set, storage, rss)


def _storage(pod: PodStats) -> list[int | None]:
    usages: list[int | None] = []
    first, total = 0, 0
    for index, container in enumerate(pod.containers):
        layer = _valid(container.rootfs.used_bytes) if container.rootfs else None
        logs = _valid(container.logs.used_bytes) if container.logs else None
        used = logs if layer is None else layer + (logs or 0)
        usages.append(used)
        total += used or 0
        first = index if container.name < pod.containers[first].name else first
    # emptyDir volumes count against the sum of the containers' limits, so they go to the first container by name.
    if usages and pod.ephemeral_storage and (pod_total := _valid(pod.ephemeral_storage.used_bytes)):
        usages[first] = (usages[first] or 0) + max(0, pod_total - total)
    return usages


def _valid(value: int | None) -> int | None:
    return value if value is not None and 0 <= value < MAX_VALUE else None

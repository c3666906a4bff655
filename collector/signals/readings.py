"""Reads the usage of each container from a kubelet's summary."""

from datetime import datetime

import msgspec

from collector.kube.summary import PodStats, Summary, unix_seconds
from collector.signals.sample import MAX_VALUE, pod_key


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


def readings_of(summary: Summary, at: datetime) -> list[ContainerReading]:
    readings: list[ContainerReading] = []
    received = int(at.timestamp())
    for pod in summary.pods:
        _add_readings(readings, pod, received)
    return readings


def _add_readings(readings: list[ContainerReading], pod: PodStats, received: int) -> None:
    """This runs for every pod of every sample, so it checks each value in place and makes few calls."""
    key, total = pod_key(pod), 0
    first_name = first = None
    for container in pod.containers:
        storage = container.rootfs.used_bytes if container.rootfs else None
        if storage is not None and not 0 <= storage < MAX_VALUE:
            storage = None
        if container.logs and (logs := container.logs.used_bytes) is not None and 0 <= logs < MAX_VALUE:
            storage = (storage or 0) + logs
        total += storage or 0
        cpu, memory, reading = container.cpu, container.memory, None
        nanocores = cpu.usage_nano_cores if cpu else None
        millicores = -(-nanocores // 10**6) if nanocores is not None and 0 <= nanocores < MAX_VALUE else None
        used = memory.working_set_bytes if memory else None
        # A container that has ended is listed for a while, with zero usage.
        if (used and 0 < used < MAX_VALUE) or (memory is None and millicores):
            second = unix_seconds(memory.time if memory else cpu.time if cpu else "") or received
            started = unix_seconds(container.start_time)
            rss = memory.rss_bytes if memory else None
            reading = ContainerReading(key, container.name, second, started, millicores, used, storage, rss)
            readings.append(reading)
        if first_name is None or container.name < first_name:
            first_name, first = container.name, reading
    # emptyDir volumes count against the sum of the containers' limits, so they go to the first container by name.
    if first and pod.ephemeral_storage and (of_pod := pod.ephemeral_storage.used_bytes) and 0 < of_pod < MAX_VALUE:
        first.storage = (first.storage or 0) + (of_pod - total if of_pod > total else 0)

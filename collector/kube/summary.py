"""The view of the kubelet's /stats/summary. Any field may be absent, which does not mean zero."""

from datetime import datetime
from functools import lru_cache

import msgspec

from collector.kube.meta import ObjectReference, View, to_utc


@lru_cache(maxsize=4096)
def unix_seconds(time: str) -> int | None:
    """Converts to Unix time. A summary repeats a few timestamps hundreds of times, so the result is cached."""
    try:
        at = to_utc(msgspec.convert(time, datetime))
    except msgspec.ValidationError:
        return None
    return int(at.timestamp()) if at else None


class MemoryStats(View):
    time: str = ""
    available_bytes: int | None = None
    working_set_bytes: int | None = None
    rss_bytes: int | None = None


class CpuStats(View):
    time: str = ""
    usage_nano_cores: int | None = None


class FsStats(View):
    time: str = ""
    available_bytes: int | None = None
    capacity_bytes: int | None = None
    used_bytes: int | None = None
    inodes_free: int | None = None
    inodes: int | None = None
    inodes_used: int | None = None


class FsUse(View):
    used_bytes: int | None = None


class ContainerStats(View):
    name: str = ""
    start_time: str = ""
    cpu: CpuStats | None = None
    memory: MemoryStats | None = None
    rootfs: FsUse | None = None
    logs: FsUse | None = None


class VolumeStats(View):
    name: str = ""
    used_bytes: int | None = None
    pvc_ref: ObjectReference | None = None


class ProcessStats(View, rename=None):
    process_count: int | None = None


class PodStats(View):
    pod_ref: ObjectReference = ObjectReference()
    containers: tuple[ContainerStats, ...] = ()
    memory: MemoryStats | None = None
    volume: tuple[VolumeStats, ...] = ()
    ephemeral_storage: FsStats | None = msgspec.field(default=None, name="ephemeral-storage")
    process_stats: ProcessStats | None = msgspec.field(default=None, name="process_stats")


class RuntimeStats(View):
    image_fs: FsStats | None = None
    container_fs: FsStats | None = None


class RlimitStats(View):
    time: str = ""
    maxpid: int | None = None
    curproc: int | None = None


class NodeStats(View):
    system_containers: tuple[ContainerStats, ...] = ()
    memory: MemoryStats | None = None
    fs: FsStats | None = None
    runtime: RuntimeStats | None = None
    rlimit: RlimitStats | None = None


class Summary(View):
    node: NodeStats
    pods: tuple[PodStats, ...] = ()

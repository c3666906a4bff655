"""The kubelet's /stats/summary. Every part may be absent, and absent is not zero."""

from datetime import datetime

import msgspec

from collector.kube.meta import ObjectReference, View


class MemoryStats(View):
    time: datetime | None = None
    available_bytes: int | None = None
    working_set_bytes: int | None = None


class CpuStats(View):
    time: datetime | None = None
    usage_nano_cores: int | None = None


class FsStats(View):
    time: datetime | None = None
    available_bytes: int | None = None
    capacity_bytes: int | None = None
    used_bytes: int | None = None
    inodes_free: int | None = None
    inodes: int | None = None
    inodes_used: int | None = None


class ContainerStats(View):
    name: str = ""
    start_time: datetime | None = None
    cpu: CpuStats | None = None
    memory: MemoryStats | None = None
    rootfs: FsStats | None = None
    logs: FsStats | None = None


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
    time: datetime | None = None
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

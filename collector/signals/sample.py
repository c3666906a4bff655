"""One reply of a kubelet, reduced to the figures that its eviction manager judges by."""

from collections.abc import Iterator
from datetime import datetime

import msgspec

from collector.kube.meta import moment, stable_uid
from collector.kube.summary import FsStats, MemoryStats, NodeStats, PodStats, Summary
from collector.signals import names

# Seconds since the epoch by the node's own clock, which also stamps its kills and evictions; and the value.
Point = tuple[int, int]

# An unlimited cgroup reports nearly 2**63 bytes as available, and a wrapped counter more.
LARGEST_FIGURE = 2**60


class PodSample(msgspec.Struct, omit_defaults=True):
    namespace: str
    name: str
    points: dict[str, Point]
    room: dict[str, tuple[int, int]] = {}  # For each container with a memory limit: what is left of it, and the limit.


class Sample(msgspec.Struct, omit_defaults=True):
    node: str
    at: datetime
    available: dict[str, Point] = {}
    capacity: dict[str, int] = {}
    pods: dict[str, PodSample] = {}  # By UID, or without one, by namespace and name.


def read_summary(summary: Summary, *, node: str, at: datetime) -> Sample:
    sample = Sample(node, at)
    for name, measured, available, capacity in _node_figures(summary.node):
        if point := _point(measured, available, at):
            sample.available[name] = point
            if capacity and capacity < LARGEST_FIGURE:
                sample.capacity[name] = capacity
    for pod in summary.pods:
        ref = pod.pod_ref
        points = {name: point for name, measured, used in _pod_figures(pod) if (point := _point(measured, used, at))}
        key = stable_uid(ref.uid) or f"{ref.namespace}/{ref.name}"
        sample.pods[key] = PodSample(ref.namespace, ref.name, points, dict(_room(pod)))
    return sample


def _point(measured: datetime | None, value: int | None, received: datetime) -> Point | None:
    if value is None or not 0 <= value < LARGEST_FIGURE:
        return None
    return int((moment(measured) or received).timestamp()), value


def _memory_capacity(memory: MemoryStats) -> int | None:
    if memory.available_bytes is None or memory.working_set_bytes is None:
        return None
    return memory.available_bytes + memory.working_set_bytes


def _room(pod: PodStats) -> Iterator[tuple[str, tuple[int, int]]]:
    for container in pod.containers:
        if (memory := container.memory) and (limit := _memory_capacity(memory)) and limit < LARGEST_FIGURE:
            yield container.name, (memory.available_bytes or 0, limit)


def _sum(filesystems: list[FsStats | None]) -> int | None:
    """A sum with a part missing would be a false figure."""
    sizes = [each.used_bytes if each else None for each in filesystems]
    return None if not sizes or None in sizes else sum(filter(None, sizes))


def _node_figures(node: NodeStats) -> Iterator[tuple[str, datetime | None, int | None, int | None]]:
    all_pods = next((each.memory for each in node.system_containers if each.name == "pods"), None)
    for name, memory in ((names.MEMORY, node.memory), (names.ALLOCATABLE_MEMORY, all_pods)):
        if memory:
            yield name, memory.time, memory.available_bytes, _memory_capacity(memory)
    filesystems = {"nodefs": node.fs}
    if node.runtime:
        filesystems |= {"imagefs": node.runtime.image_fs, "containerfs": node.runtime.container_fs}
    for name, fs in filesystems.items():
        if fs and fs.capacity_bytes != 0:
            yield f"{name}.available", fs.time, fs.available_bytes, fs.capacity_bytes
        # btrfs has no fixed number of inodes, and reports none free of none.
        if fs and fs.inodes != 0:
            yield f"{name}.inodesFree", fs.time, fs.inodes_free, fs.inodes
    if (rlimit := node.rlimit) and rlimit.maxpid and rlimit.curproc is not None:
        yield names.PIDS, rlimit.time, rlimit.maxpid - rlimit.curproc, rlimit.maxpid


def _pod_figures(pod: PodStats) -> Iterator[tuple[str, datetime | None, int | None]]:
    if pod.memory:
        yield names.POD_MEMORY, pod.memory.time, pod.memory.working_set_bytes
    if storage := pod.ephemeral_storage:
        yield names.POD_STORAGE, storage.time, storage.used_bytes
        yield names.POD_INODES, storage.time, storage.inodes_used
        yield names.WRITABLE_LAYERS, storage.time, _sum([each.rootfs for each in pod.containers])
        yield names.LOGS, storage.time, _sum([each.logs for each in pod.containers])
        for volume in pod.volume:
            if volume.pvc_ref is None and not volume.name.startswith("kube-api-access-"):
                yield names.volume(volume.name), storage.time, volume.used_bytes
    if pod.process_stats:
        # The count has no time of its own, and is read from the same cgroup as the memory.
        yield names.POD_PROCESSES, pod.memory.time if pod.memory else None, pod.process_stats.process_count
    for container in pod.containers:
        if container.memory:
            yield names.container_memory(container.name), container.memory.time, container.memory.working_set_bytes

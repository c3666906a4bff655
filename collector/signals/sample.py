"""Reduces a kubelet's summary to the values that the eviction manager uses."""

from collections.abc import Iterator
from datetime import datetime

import msgspec

from collector.kube.meta import stable_uid
from collector.kube.summary import FsStats, MemoryStats, NodeStats, PodStats, Summary, unix_seconds
from collector.signals import names

# A time and a value. The time is in seconds since the epoch by the node's clock, which also dates kills and evictions.
Point = tuple[int, int]

# An unlimited cgroup reports nearly 2**63 bytes as available, and a wrapped counter reports more.
MAX_VALUE = 2**60


class PodSample(msgspec.Struct, omit_defaults=True, gc=False):
    namespace: str
    name: str
    points: dict[str, Point]
    room: dict[str, tuple[int, int]] = {}  # For each container with a memory limit: the available bytes and the limit.


class Sample(msgspec.Struct, omit_defaults=True):
    node: str
    at: datetime
    available: dict[str, Point] = {}
    capacity: dict[str, int] = {}
    pods: dict[str, PodSample] = {}  # By UID, or else by `namespace/name`.


def read_summary(summary: Summary, *, node: str, at: datetime) -> Sample:
    sample, received = Sample(node, at), int(at.timestamp())
    for name, measured, available, capacity in _node_values(summary.node):
        if available is not None and 0 <= available < MAX_VALUE:
            sample.available[name] = unix_seconds(measured) or received, available
            if capacity and 0 < capacity < MAX_VALUE:
                sample.capacity[name] = capacity
    for pod in summary.pods:
        sample.pods[pod_key(pod)] = _read_pod(pod, received)
    return sample


def pod_key(pod: PodStats) -> str:
    ref = pod.pod_ref
    return stable_uid(ref.uid) or f"{ref.namespace}/{ref.name}"


def _memory_capacity(memory: MemoryStats) -> int | None:
    left, used = memory.available_bytes, memory.working_set_bytes
    return None if left is None or used is None or left < 0 or used < 0 else left + used


def _node_values(node: NodeStats) -> Iterator[tuple[str, str, int | None, int | None]]:
    all_pods = next((cgroup.memory for cgroup in node.system_containers if cgroup.name == "pods"), None)
    for name, memory in ((names.MEMORY, node.memory), (names.ALLOCATABLE_MEMORY, all_pods)):
        if memory:
            yield name, memory.time, memory.available_bytes, _memory_capacity(memory)
    filesystems = {"nodefs": node.fs}
    if node.runtime:
        filesystems |= {"imagefs": node.runtime.image_fs, "containerfs": node.runtime.container_fs}
    for name, fs in filesystems.items():
        if fs and fs.capacity_bytes != 0:
            yield f"{name}.available", fs.time, fs.available_bytes, fs.capacity_bytes
        # btrfs has no fixed number of inodes, and reports 0 free out of 0.
        if fs and fs.inodes != 0:
            yield f"{name}.inodesFree", fs.time, fs.inodes_free, fs.inodes
    if (rlimit := node.rlimit) and rlimit.maxpid and rlimit.curproc is not None:
        yield names.PIDS, rlimit.time, rlimit.maxpid - rlimit.curproc, rlimit.maxpid


def _read_pod(pod: PodStats, received: int) -> PodSample:
    """This runs 3,000 times a second in the largest cluster, so it checks each value in place and makes few calls."""
    points: dict[str, Point] = {}
    room, second = {}, received
    if memory := pod.memory:
        second = unix_seconds(memory.time) or received
        if (used := memory.working_set_bytes) is not None and 0 <= used < MAX_VALUE:
            points[names.POD_MEMORY] = second, used
    if storage := pod.ephemeral_storage:
        _add_storage(points, pod, storage, unix_seconds(storage.time) or received)
    # The count has no time of its own, and is read from the same cgroup as the memory.
    if pod.process_stats and (count := pod.process_stats.process_count) is not None and 0 <= count < MAX_VALUE:
        points[names.POD_PROCESSES] = second, count
    for container in pod.containers:
        if (memory := container.memory) and (used := memory.working_set_bytes) is not None and 0 <= used < MAX_VALUE:
            points[names.container_memory(container.name)] = unix_seconds(memory.time) or received, used
            if (left := memory.available_bytes) is not None and left >= 0 and 0 < left + used < MAX_VALUE:
                room[container.name] = left, left + used
    return PodSample(pod.pod_ref.namespace, pod.pod_ref.name, points, room)


def _add_storage(points: dict[str, Point], pod: PodStats, storage: FsStats, second: int) -> None:
    if (used := storage.used_bytes) is not None and 0 <= used < MAX_VALUE:
        points[names.POD_STORAGE] = second, used
    if (used := storage.inodes_used) is not None and 0 <= used < MAX_VALUE:
        points[names.POD_INODES] = second, used
    # A sum is left out if a part is missing, because a partial sum would mislead.
    layers = logs = 0 if pod.containers else None
    for container in pod.containers:
        used = container.rootfs.used_bytes if container.rootfs else None
        layers = None if layers is None or used is None else layers + used
        used = container.logs.used_bytes if container.logs else None
        logs = None if logs is None or used is None else logs + used
    if layers is not None and 0 <= layers < MAX_VALUE:
        points[names.WRITABLE_LAYERS] = second, layers
    if logs is not None and 0 <= logs < MAX_VALUE:
        points[names.LOGS] = second, logs
    for volume in pod.volume:
        is_local = volume.pvc_ref is None and not volume.name.startswith("kube-api-access-")
        if is_local and (used := volume.used_bytes) is not None and 0 <= used < MAX_VALUE:
            points[names.volume(volume.name)] = second, used

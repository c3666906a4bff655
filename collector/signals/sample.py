"""One reply of a kubelet, reduced to the figures that its eviction manager judges by."""

from collections.abc import Iterator
from datetime import datetime

import msgspec

from collector.kube.meta import moment
from collector.kube.summary import MemoryStats, NodeStats, PodStats, Summary
from collector.signals import names

# Seconds since the epoch by the node's own clock, which also stamps its kills and evictions; and the value.
Point = tuple[int, int]

# Twice the highest of the kubelet's default thresholds, which is 15%.
_NODE_AT_RISK_BELOW = 0.3
_CONTAINER_AT_RISK_ABOVE = 0.8
# An unlimited cgroup reports nearly 2**63 bytes as available, and a wrapped counter more.
_LARGEST_FIGURE = 2**60


class Sample(msgspec.Struct, omit_defaults=True):
    node: str
    at: datetime
    available: dict[str, Point] = {}
    capacity: dict[str, int] = {}
    pods: dict[str, dict[str, Point]] = {}  # By UID, then by series.
    at_risk: bool = False


def read_summary(summary: Summary, *, node: str, at: datetime) -> Sample:
    sample = Sample(node, at)
    for name, measured, available, capacity in _node_figures(summary.node):
        if point := _point(measured, available, at):
            sample.available[name] = point
            if capacity and capacity < _LARGEST_FIGURE:
                sample.capacity[name] = capacity
                sample.at_risk |= point[1] < capacity * _NODE_AT_RISK_BELOW
    for pod in summary.pods:
        points = ((name, _point(measured, used, at)) for name, measured, used in _pod_figures(pod))
        sample.pods[pod.pod_ref.uid] = {name: point for name, point in points if point}
        sample.at_risk |= any(_near_limit(container.memory) for container in pod.containers)
    return sample


def _point(measured: datetime | None, value: int | None, received: datetime) -> Point | None:
    if value is None or not 0 <= value < _LARGEST_FIGURE:
        return None
    return int((moment(measured) or received).timestamp()), value


def _memory_capacity(memory: MemoryStats) -> int | None:
    if memory.available_bytes is None or memory.working_set_bytes is None:
        return None
    return memory.available_bytes + memory.working_set_bytes


def _near_limit(memory: MemoryStats | None) -> bool:
    if memory is None or not (limit := _memory_capacity(memory)):
        return False
    return (memory.working_set_bytes or 0) > limit * _CONTAINER_AT_RISK_ABOVE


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
    if pod.process_stats:
        # The count has no time of its own, and is read from the same cgroup as the memory.
        yield names.POD_PROCESSES, pod.memory.time if pod.memory else None, pod.process_stats.process_count
    for container in pod.containers:
        if container.memory:
            yield names.container_memory(container.name), container.memory.time, container.memory.working_set_bytes

"""The names of series. A node's are the kubelet's eviction signals."""

MEMORY = "memory.available"
ALLOCATABLE_MEMORY = "allocatableMemory.available"
PIDS = "pid.available"

POD_MEMORY = "pod.memory.workingSet"
POD_STORAGE = "pod.ephemeralStorage.used"
POD_INODES = "pod.inodes.used"
POD_PROCESSES = "pod.processes"
_CONTAINER_MEMORY = "container.memory.workingSet/"


def container_memory(container: str) -> str:
    return _CONTAINER_MEMORY + container


def is_of_container(name: str) -> bool:
    return name.startswith(_CONTAINER_MEMORY)


def is_of_node(name: str) -> bool:
    return not name.startswith(("pod.", "container."))


def unit(name: str) -> str:
    if name in (PIDS, POD_PROCESSES):
        return "processes"
    return "inodes" if name == POD_INODES or name.endswith(".inodesFree") else "bytes"

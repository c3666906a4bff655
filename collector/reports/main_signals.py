"""Chooses the signals that support an incident's verdict. A page draws those first, and folds the others."""

from collections.abc import Iterator

from collector.incidents.model.bundle import Bundle
from collector.incidents.model.causes import KILL_CAUSES, Category, Cause
from collector.reports import figures
from collector.signals import names

_DISK = ("nodefs.available", "imagefs.available")
_OF_CONDITION = {
    "MemoryPressure": (names.MEMORY, names.ALLOCATABLE_MEMORY),
    "DiskPressure": ("nodefs.available", "nodefs.inodesFree", "imagefs.available"),
    "PIDPressure": (names.PIDS,),
}
_OF_CAUSE = {Cause.DISK_PRESSURE: _DISK, Cause.INODE_PRESSURE: ("nodefs.inodesFree", "imagefs.inodesFree")}


def main_signals(bundle: Bundle) -> Iterator[str]:
    """What ran out comes first, and the culprit next to it."""
    culprit = [signal.name] if (signal := figures.culprit_signal(bundle)) else []
    container, is_own = names.container_memory(bundle.container or ""), figures.is_own_culprit(bundle)
    if bundle.cause is Cause.NODE_MEMORY:
        by_pods = bundle.oom and bundle.oom.limit_hit == "node_allocatable"
        short = names.ALLOCATABLE_MEMORY if by_pods and _has(bundle, names.ALLOCATABLE_MEMORY) else names.MEMORY
        yield from (short, *culprit, *[container] * (not is_own))
    elif bundle.cause in KILL_CAUSES:
        yield from (container, names.MEMORY)
    elif bundle.cause is Cause.STORAGE_LIMIT:
        yield from (names.POD_STORAGE, *_DISK)
    elif bundle.category is Category.NODE_PRESSURE_EVICTION:
        yield from (*_eviction_signals(bundle), *culprit)
        if bundle.cause is not Cause.PRESSURE_ADMISSION and not is_own:
            yield figures.measure_of(bundle)


def _eviction_signals(bundle: Bundle) -> tuple[str, ...]:
    if (eviction := bundle.eviction) is None:
        return ()
    if eviction.signal and _has(bundle, eviction.signal):
        return (eviction.signal,)
    # The message may name only the node's condition, and filesystems with the same figures are drawn as one.
    of_conditions = (name for condition in eviction.conditions for name in _OF_CONDITION.get(condition, ()))
    return _OF_CAUSE.get(bundle.cause) or tuple(of_conditions)


def _has(bundle: Bundle, name: str) -> bool:
    return any(names.without_estimate(signal.name) == name for signal in figures.distinct(bundle.signals))

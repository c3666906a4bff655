"""What a word of a search means, besides its text: a reason or a label that users see, an id, or a qualified name.

The meanings use only columns that every release has stored, so they find old incidents too.
"""

import re
from dataclasses import dataclass

from collector.incidents.model.causes import CATEGORY_LABELS, Category, Cause

# A shorter word, such as 137 or 2026, would match ids by chance.
_ID = re.compile(r"[0-9a-f]{6,20}")
_QUALIFIED = re.compile(r"[^/\s]+(?:/[^/\s]+){1,2}")
_PRESSURE = tuple(cause for cause in Cause if cause.category is Category.NODE_PRESSURE_EVICTION)
_OOM_KILLS = tuple(cause for cause in Cause if cause.category is Category.CONTAINER_OOM)
_REJECTED = (Cause.UNSCHEDULABLE, Cause.SCHEDULER_ERROR)
_EVICTED = (*_PRESSURE, Cause.STORAGE_LIMIT, Cause.API_EVICTION, Cause.TAINT_EVICTION, Cause.UNEXPLAINED_EVICTION)
# The phases, and the reasons of statuses, conditions and events, that kubectl prints for each cause.
_KUBERNETES_WORDS = {
    "OOMKilled OOMKilling": _OOM_KILLS,
    "CrashLoopBackOff": (*_OOM_KILLS, Cause.RUNTIME_OOM, Cause.PROBE_KILL, Cause.UNEXPLAINED_SIGKILL),
    "SystemOOM": (Cause.NODE_MEMORY,),
    "Pending": (*_REJECTED, Cause.QUEUED),
    "FailedScheduling": _REJECTED,
    "SchedulerError": (Cause.SCHEDULER_ERROR,),
    "SchedulingGated Inadmissible": (Cause.QUEUED,),
    "FailedCreate": (Cause.CREATION_REFUSED,),
    "Evicted": _EVICTED,
    "EvictionThresholdMet": _PRESSURE,
    "MemoryPressure": (Cause.MEMORY_PRESSURE,),
    "DiskPressure": (Cause.DISK_PRESSURE, Cause.INODE_PRESSURE),
    "PIDPressure": (Cause.PID_PRESSURE,),
    "EvictionByEvictionAPI": (Cause.API_EVICTION,),
    "TaintManagerEviction DeletionByTaintManager": (Cause.TAINT_EVICTION,),
    "Preempted": (Cause.PREEMPTED, Cause.KUBELET_PREEMPTION),
    "PreemptionByScheduler": (Cause.PREEMPTED,),
    "Preempting": (Cause.KUBELET_PREEMPTION,),
    "NodeShutdown": (Cause.NODE_SHUTDOWN,),
    "NodeLost DeletionByPodGC": (Cause.NODE_LOST,),
    "Unhealthy": (Cause.PROBE_KILL,),
}
# What the pages and `inquest list` print for a cause or a category.
_LABELS: dict[str, tuple[Cause, ...]] = {cause.label.lower(): (cause,) for cause in Cause} | {
    name.lower(): tuple(cause for cause in Cause if cause.category is category)
    for category, label in CATEGORY_LABELS.items()
    for name in (category.value, label)
}
_CAUSES = _LABELS | {word: causes for words, causes in _KUBERNETES_WORDS.items() for word in words.lower().split()}


@dataclass(frozen=True)
class OneOfCauses:
    causes: tuple[Cause, ...]


@dataclass(frozen=True)
class IdPrefix:
    prefix: str


@dataclass(frozen=True)
class QualifiedName:
    """NAMESPACE/NAME, KIND/NAME or NAMESPACE/KIND/NAME."""

    qualifiers: tuple[str, ...]
    name: str


Meaning = OneOfCauses | IdPrefix | QualifiedName


def is_label(text: str) -> bool:
    """A label that is copied from a page is one phrase, even without quotes."""
    return text in _LABELS


def meaning_of(word: str) -> Meaning | None:
    """`word` is in lower case."""
    if word in _CAUSES:
        return OneOfCauses(_CAUSES[word])
    if _ID.fullmatch(word):
        return IdPrefix(word)
    *qualifiers, name = word.split("/")
    return QualifiedName(tuple(qualifiers), name) if _QUALIFIED.fullmatch(word) else None

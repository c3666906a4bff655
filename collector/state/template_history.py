"""The images and resources of each workload's pods over time, to show what changed before a failure."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

import msgspec

from collector.kube import quantity
from collector.kube.pod import Container, Resources
from collector.kube.records import PodRecord
from collector.state import workloads
from collector.state.workloads import Workload

_MAX_VERSIONS = 6

Containers = tuple[Container, ...]
NamespacedWorkload = tuple[str, Workload]


class TemplateChange(msgspec.Struct):
    at: datetime
    differences: list[str]


@dataclass(slots=True)
class _History:
    versions: list[tuple[datetime, Containers]] = field(default_factory=list)  # With its first pod's creation time.
    seen_at: datetime | None = None


class TemplateHistory:
    def __init__(self) -> None:
        self._workloads: dict[NamespacedWorkload, _History] = {}

    def add(self, pod: PodRecord) -> NamespacedWorkload | None:
        """Returns the workload if the pod shows a new version of it."""
        if (key := key_of(pod)) is None or pod.created_at is None:
            return None
        history, containers = self._workloads.get(key) or self._workloads.setdefault(key, _History()), _containers(pod)
        history.seen_at = max(pod.at, history.seen_at or pod.at)
        for since, version in history.versions:
            if version == containers and since <= pod.created_at:
                return None
        versions = [version for version in history.versions if version[1] != containers] + [
            (pod.created_at, containers)
        ]
        if len(versions) > 1:
            versions.sort(key=lambda version: (version[0], repr(version[1])))
        history.versions = versions[-_MAX_VERSIONS:]
        return key

    def last_change(self, pod: PodRecord) -> TemplateChange | None:
        """How the pod differs from the version before its own."""
        key, containers = key_of(pod), _containers(pod)
        history = self._workloads.get(key) if key else None
        if history is None or pod.created_at is None:
            return None
        own = next((since for since, version in history.versions if version == containers), None)
        others = [
            (since, version) for since, version in history.versions if version != containers and since < pod.created_at
        ]
        if own is None or not others:
            return None
        since, previous = others[-1]
        differences = list(_differences(previous, containers))
        # After a rollback, the version's first pod is older than the change.
        return TemplateChange(own if own > since else pod.created_at, differences) if differences else None

    def forget(self, running_pods: Iterator[PodRecord], *, now: datetime, before: datetime) -> None:
        for pod in running_pods:
            if (key := key_of(pod)) and key in self._workloads:
                self._workloads[key].seen_at = now
        self._workloads = {
            key: history for key, history in self._workloads.items() if history.seen_at and history.seen_at >= before
        }


def key_of(pod: PodRecord) -> NamespacedWorkload | None:
    if pod.owner is None or pod.is_static:
        return None
    return pod.namespace, workloads.deduce(pod.owner, pod.labels, pod.created_at)


def _containers(pod: PodRecord) -> Containers:
    return pod.spec.init_containers + pod.spec.containers


def _differences(before: Containers, after: Containers) -> Iterator[str]:
    old, new = ({container.name: container for container in containers} for containers in (before, after))
    yield from (f"container {name} removed" for name in old if name not in new)
    for name, container in new.items():
        if name not in old:
            yield f"container {name} added"
            continue
        if old[name].image != container.image:
            yield f"image of {name} from {old[name].image} to {container.image}"
        was, now = old[name].resources or Resources(), container.resources or Resources()
        for kind, one, other in (("request", was.requests, now.requests), ("limit", was.limits, now.limits)):
            for resource in sorted({*one, *other}):
                if quantity.exact(one.get(resource)) != quantity.exact(other.get(resource)):
                    yield (
                        f"{resource} {kind} of {name} from {one.get(resource, 'none')} to {other.get(resource, 'none')}"
                    )

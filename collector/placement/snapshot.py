"""Reads the inventory as it was at one moment."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import TypeVar

import msgspec

from collector.kube.meta import KubeObject
from collector.kube.records import PodRecord
from collector.kube.selectors import LabelSelector
from collector.kube.storage import Claim, PersistentVolume
from collector.placement.described import DescribedObjects
from collector.placement.label_groups import LabelGroup, LabelGroupMembers
from collector.util import value_history

ObjectT = TypeVar("ObjectT", bound=KubeObject)
ObjectHistory = list[value_history.Timestamped[KubeObject | None]]  # None means deleted.

# Each kind has its own watch, so a change that the scheduler already knew can arrive just after its verdict.
WATCH_LAG = timedelta(milliseconds=50)


class InventoryData:
    """The collections that `Inventory` writes and `InventorySnapshot` reads."""

    def __init__(self) -> None:
        self.pods: dict[str, PodRecord] = {}
        self.objects: dict[type, dict[tuple[str, str], ObjectHistory]] = {}
        self.by_labels: dict[str, dict[int, LabelGroupMembers]] = {}  # By namespace, then by id() of the labels.
        self.nominated: set[str] = set()
        self.pod_lists: dict[str | None, datetime | None] = {}  # The time of the last fresh list, by namespace.
        self.recent_pod_lists: dict[str | None, tuple[datetime, ...]] = {}  # The same, with the lists before it.
        self.described = DescribedObjects()
        self.forbidden: set[type] = set()  # Optional kinds whose objects may have changed since they were seen.

    def missing_since(self, namespace: str, last_seen: datetime) -> datetime | None:
        """When a complete list of pods first lacked a pod that was last seen at `last_seen`."""
        list_times = self.recent_pod_lists.get(None, ()) + self.recent_pod_lists.get(namespace, ())
        return min((at for at in list_times if at > last_seen), default=None)


class InventorySnapshot:
    def __init__(self, inventory: InventoryData, when: datetime) -> None:
        self._inventory, self.when, self._until = inventory, when, when + WATCH_LAG
        self._groups: dict[object, list[LabelGroup]] = {}  # A cache: the remedies repeat the sheet's queries.
        list_times = [at for at in tuple(inventory.pod_lists.values()) if at]
        self._listed_at = max((at for at in list_times if at <= when), default=None)
        self.is_after_lists = all(at <= when for at in list_times)
        self.sees_all_pods = None in inventory.pod_lists or not inventory.pod_lists
        self.described = inventory.described

    def bound_pods(self, keys: Iterable[str]) -> list[PodRecord]:
        """Those of the pods that took room on a node at this moment."""
        when, listed_at = self.when, self._listed_at
        pods = [
            pod
            for pod in map(self._inventory.pods.__getitem__, tuple(keys))
            if pod.counted_from and pod.counted_from <= when and (pod.counted_until is None or when < pod.counted_until)
        ]
        if listed_at is None:
            return pods
        return [pod for pod in pods if pod.at >= listed_at or not self._inventory.missing_since(pod.namespace, pod.at)]

    def groups(self, in_namespace: Callable[[str], bool], selectors: Sequence[LabelSelector]) -> list[LabelGroup]:
        namespaces = tuple(filter(in_namespace, tuple(self._inventory.by_labels)))
        if (key := (namespaces, msgspec.msgpack.encode(selectors))) not in self._groups:
            matches = []
            for namespace in namespaces:
                found = self._members(namespace)
                for selector in selectors:
                    required = selector.match_labels.items()
                    found = [members for members in found if required <= members.labels.items()]
                    if selector.match_expressions:
                        found = [members for members in found if selector.matches(members.labels)]
                matches += [(namespace, members) for members in found]
            self._groups[key] = self._build_groups(matches)
        return self._groups[key]

    def anti_affinity_groups(self) -> list[LabelGroup]:
        if None not in self._groups:
            namespaces = tuple(self._inventory.by_labels)
            matches = [(name, found) for name in namespaces for found in self._members(name) if found.has_anti_affinity]
            self._groups[None] = self._build_groups(matches)
        return self._groups[None]

    def nominated(self) -> Iterator[PodRecord]:
        for pod in map(self._inventory.pods.__getitem__, sorted(self._inventory.nominated)):
            until = min(filter(None, (pod.counted_from, pod.counted_until)), default=None)
            if pod.nominated_at and pod.nominated_at <= self.when and (until is None or self.when < until):
                yield pod

    def latest(self, pod: PodRecord) -> PodRecord:
        """A `NodeInfo` stays cached until a pod's footprint changes, so the status of its pods may be out of date."""
        return self._inventory.pods.get(pod.key, pod)

    def is_terminating(self, pod: PodRecord) -> bool:
        return pod.terminating_from is not None and pod.terminating_from <= self.when

    def get(self, kind: type[ObjectT], name: str, namespace: str = "") -> ObjectT | None:
        return self._state(kind, self._inventory.objects.get(kind, {}).get((namespace, name), []))

    def all(self, kind: type[ObjectT]) -> Iterator[ObjectT]:
        histories = tuple(self._inventory.objects.get(kind, {}).values())
        return filter(None, (self._state(kind, history) for history in histories))

    def knows(self, kind: type[KubeObject]) -> bool:
        """Whether an object of this kind that the inventory lacks can be taken not to exist."""
        # People describe the one claim or volume that they suspect, and leave out the pod's others.
        if kind is Claim and self.described.has_any(Claim):
            return False
        if kind is PersistentVolume and self.described.has_any(PersistentVolume):
            return all(self.get(kind, claim.spec.volume_name) for claim in self.all(Claim) if claim.is_bound)
        return kind in self._inventory.objects and not self.is_forbidden(kind)

    def is_forbidden(self, kind: type[KubeObject]) -> bool:
        return kind in self._inventory.forbidden

    def _members(self, namespace: str) -> list[LabelGroupMembers]:
        return list(self._inventory.by_labels.get(namespace, {}).values())

    def _build_groups(self, matches: list[tuple[str, LabelGroupMembers]]) -> list[LabelGroup]:
        groups = []
        for namespace, members in matches:
            changed_at, cached = members.changed_at, members.cached
            is_current = changed_at <= self.when and self.is_after_lists
            if not (is_current and cached and cached[0] == changed_at):
                pods = self.bound_pods(members.keys)
                cached = changed_at, LabelGroup(namespace, members.labels, pods, self.is_terminating)
                if is_current:
                    members.cached = cached
            if cached[1].pods:
                groups.append(cached[1])
        # Sorted, so that a blocker names the same pod in whatever order the pods were seen.
        return sorted(groups, key=lambda group: (group.namespace, group.pods[0].name), reverse=True)

    def _state(self, kind: type[ObjectT], history: ObjectHistory) -> ObjectT | None:
        until = self._until
        if not history or history[0].since > until:
            return None
        value = history[-1].value if history[-1].since <= until else value_history.value_at(history, until)
        return value if isinstance(value, kind) else None

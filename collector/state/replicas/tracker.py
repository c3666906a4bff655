"""Follows the replicas of the workloads that have an incident. Other workloads cost nothing here.

The counts begin from the pods' records, which say when each pod came, became ready and went. After that a pod's
change costs the same, however many replicas its workload has.
"""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from collector.kube.meta import ObjectMeta, earliest
from collector.kube.pod import Pod
from collector.kube.records import PodRecord
from collector.observations import Change, Listed
from collector.placement.inventory import Inventory
from collector.state.gangs import GangKey, Gangs
from collector.state.owner_revisions import OwnerRevision
from collector.state.replicas.group import ReplicaGroup
from collector.state.replicas.history import Counts
from collector.state.replicas.keys import ReplicaKey, key_of_pod
from collector.state.replicas.readiness import Readiness
from collector.state.replicas.scales import Scales
from collector.util.set_index import SetIndex


def second(at: datetime) -> int:
    return int(at.timestamp())


class _DroppedPod(NamedTuple):
    key: str
    gone_at: datetime
    changes: list[tuple[int, Counts]]


class ReplicaTracker:
    def __init__(
        self, inventory: Inventory, gangs: Gangs, uids_by_name: Callable[[str], Iterable[str]], *, live: bool
    ) -> None:
        self._inventory, self._gangs, self._uids_by_name, self._is_live = inventory, gangs, uids_by_name, live
        self.readiness, self._scales = Readiness(live=live), Scales(live=live)
        self._groups: dict[ReplicaKey, ReplicaGroup] = {}
        self._namespaces: set[str] = set()  # Those of the groups.
        self._controllers: dict[str, SetIndex[ReplicaKey]] = {}  # A cache of each Deployment's ReplicaSets.
        self._listed_at: dict[str | None, int] = {}  # The first list of pods, by namespace.
        self._forgotten_before = 0
        self._dropped: dict[ReplicaKey, list[_DroppedPod]] = {}
        self._to_check: set[ReplicaKey] = set()
        self._next_wake: int | None = None

    def key_of(self, pod: PodRecord) -> ReplicaKey:
        return key_of_pod(pod, self._gangs)

    def stopped_at(self, pod: PodRecord) -> datetime | None:
        """When the pod ceased to be a replica."""
        return earliest((pod.deleting_since, self._left_at(pod)))

    def add_pod(self, pod: Pod, old: PodRecord | None, new: PodRecord, change: Change) -> None:
        """Call this when the pod starts, stops, restarts or changes its readiness."""
        is_followed = new.namespace in self._namespaces
        if old and is_followed:
            self._count(old, -1)
        if not change.dumped:
            self.readiness.add(pod, new, change.at)
        if is_followed:
            self._count(new, 1)
            if new.namespace in self._controllers:
                self._index(new)

    def add_owner(self, metadata: ObjectMeta, change: Change, revision: OwnerRevision | None) -> None:
        if not change.dumped and (key := self._scales.add(metadata, change, revision)):
            self._rescale(key)

    def add_list(self, listed: Listed) -> None:
        if listed.resource == "pods":
            at = second(listed.at)
            self._listed_at[listed.namespace] = min(at, self._listed_at.get(listed.namespace, at))
            for key, group in self._groups.items():  # The list may lack pods whose deletion was not seen.
                group.needs_recount = True
                self._to_check.add(key)
        elif listed.resource == "replicasets" and listed.fresh:
            for key in self._scales.add_list(listed):
                self._rescale(key)

    def follow(self, key: ReplicaKey, now: int) -> ReplicaGroup | None:
        """None unless all pods of the namespace are watched."""
        times = [self._listed_at[scope] for scope in (None, key.namespace) if scope in self._listed_at]
        if not times:
            return None
        since = max(min(times), self._forgotten_before)
        if (group := self._groups.get(key)) is None:
            group = self._groups[key] = ReplicaGroup(key.kind, since, self._scales.of(key), self._is_live, now, now)
            self._namespaces.add(key.namespace)
        if group.needs_recount:
            group.reset(since)
            for pod in self._pods_of(key):
                group.count(self._changes_of(pod))
            for dropped in self._dropped.get(key, ()):
                if dropped.key not in self._inventory.pods:
                    group.count(dropped.changes)
        self._to_check.add(key)
        return group

    def keep_counts_of(self, pods: Iterable[PodRecord]) -> None:
        """For deleted pods that leave the inventory early, as at a takeover. They were replicas in their time."""
        for pod in pods:
            gone_at = pod.gone_at or self._inventory.missing_since(pod.namespace, pod.at) or pod.at
            dropped = _DroppedPod(pod.key, gone_at, list(self._changes_of(pod)))
            self._dropped.setdefault(self.key_of(pod), []).append(dropped)

    def stop_waiting(self, key: ReplicaKey, record: str) -> None:
        if group := self._groups.get(key):
            group.stop_waiting(record)

    def take_woken(self, at: datetime) -> list[str]:
        """The keys of the records that have news of their workload's replicas."""
        now, woken = second(at), []
        if self._next_wake and self._next_wake <= now:
            self._to_check.update(key for key, group in self._groups.items() if (group.wake_at or now + 1) <= now)
            later = (group.wake_at for group in self._groups.values() if group.wake_at and group.wake_at > now)
            self._next_wake = min(later, default=None)
        for key in sorted(self._to_check):
            if (known := self._groups.get(key)) and known.is_awaited and (group := self.follow(key, now)):
                woken += group.wake(now)
                self._next_wake = min(filter(None, (self._next_wake, group.wake_at)), default=None)
        self._to_check = set()
        return woken

    def forget(self, *, gone_before: datetime, now: datetime) -> None:
        self._forgotten_before = max(self._forgotten_before, second(gone_before))
        self._groups = {key: group for key, group in self._groups.items() if group.is_awaited}
        self._namespaces, self._controllers = {key.namespace for key in self._groups}, {}
        for group in self._groups.values():
            group.forget(before=self._forgotten_before, now=second(now))
        recent = ((key, [pod for pod in pods if pod.gone_at >= gone_before]) for key, pods in self._dropped.items())
        self._dropped = {key: pods for key, pods in recent if pods}
        self.readiness.forget(self._inventory.pods)
        self._scales.forget(deleted_before=gone_before, followed=self._groups)

    def _rescale(self, key: ReplicaKey) -> None:
        if (group := self._groups.get(key)) and group.scales != (scales := self._scales.of(key)):
            group.scales = scales
            group.touch()
            self._to_check.add(key)

    def _count(self, pod: PodRecord, sign: int) -> None:
        if group := self._groups.get(key := self.key_of(pod)):
            group.count(self._changes_of(pod), sign)
            self._to_check.add(key)

    def _left_at(self, pod: PodRecord) -> datetime | None:
        return earliest((pod.ended_at, pod.gone_at or self._inventory.missing_since(pod.namespace, pod.at)))

    def _changes_of(self, pod: PodRecord) -> Iterator[tuple[int, Counts]]:
        left_at = self._left_at(pod)
        stopped_at, created = earliest((pod.deleting_since, left_at)), second(pod.created_at or pod.first_seen)
        yield created, Counts(active=1)
        for start, end in self.readiness.periods(pod, stopped_at):
            yield second(start), Counts(ready=1)
            if end:
                yield second(end), Counts(ready=-1)
        if stopped_at:
            # A pod that exits with 0 when it is told to stop has the phase Succeeded too.
            has_completed = pod.phase == "Succeeded" and stopped_at != pod.deleting_since
            yield max(created, second(stopped_at)), Counts(active=-1, terminating=1, completed=int(has_completed))
        if left_at:
            yield max(created, second(left_at)), Counts(terminating=-1)

    def _pods_of(self, key: ReplicaKey) -> Iterator[PodRecord]:
        pods, uids = self._inventory.pods, list[str]()
        if key.is_gang:
            gang = GangKey(key.namespace, key.kind, key.name, key.instance, has_peers=True)
            uids += (pod.key for pod in self._gangs.pods_of(gang))
        elif key.kind == "Pod" and not key.instance:
            uids += self._uids_by_name(f"{key.namespace}/{key.name}")
        else:
            for controller in key.instance or self._replica_sets(key):
                uids += self._inventory.of_controller[controller] if controller else ()
        return (pods[uid] for uid in uids if uid in pods and self.key_of(pods[uid]) == key)

    def _replica_sets(self, key: ReplicaKey) -> Iterable[str]:
        """A namespace is read once, however many of its workloads fail."""
        if key.namespace not in self._controllers:
            self._controllers[key.namespace] = SetIndex()
            groups = self._inventory.by_labels.get(key.namespace, {}).values()
            pods = (self._inventory.pods[uid] for members in groups for uid in members.keys)
            for pod in {pod.owner: pod for pod in pods}.values():
                self._index(pod)
        return self._controllers[key.namespace][key]

    def _index(self, pod: PodRecord) -> None:
        if pod.owner and pod.owner.kind == "ReplicaSet":
            self._controllers[pod.namespace].add(self.key_of(pod), pod.owner.uid)

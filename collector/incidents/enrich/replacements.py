"""Pairs each removed pod of a controller with the first pod that the controller created afterwards.

Removals choose in the order of their times. A change therefore pairs again only from the first removal that it can
affect, which in a loop of evictions is one of the last few.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from operator import attrgetter

from collector.incidents.enrich.disruption import Disruption, Position
from collector.kube.meta import latest
from collector.kube.records import PodRecord

# A controller replaces a pod at once. The slack allows for two machines' clocks.
_REPLACED_WITHIN, _CLOCK_SLACK = timedelta(seconds=90), timedelta(seconds=2)
_NEVER = datetime.max.replace(tzinfo=UTC)
_POSITION = attrgetter("position")
# Which pods a new pod can replace: those with its name, those on its node, or any.
_Slot = tuple[str, str | None]
_ANY: _Slot = "any", None


class Replacements:
    """Of one controller. Call `pair` after any change, before reading a pair."""

    def __init__(self, pods: Mapping[str, PodRecord], own_pods: Iterable[PodRecord]) -> None:
        self.successors: dict[str, str] = {}  # By the key of the removed pod.
        self.predecessors: dict[str, Disruption] = {}  # By the key of the new pod.
        self._pods = pods
        self._removals: list[Disruption] = []
        # For each removal that is paired: no pod created after this time changes its pair, or an earlier one.
        self._settled_by: list[datetime] = []
        self._created: dict[str, tuple[_Slot, Position]] = {}
        self._free: dict[_Slot, list[Position]] = {}
        self._changed: set[str] = set()
        # By the key of the removed pod, a replacement that is not in memory. No later pod may take its place.
        self._absent: dict[str, str] = {}
        self._absent_keys: set[str] = set()
        self._keeps_names = False  # A StatefulSet may take any time to replace a pod.
        for pod in own_pods:
            self.update_pod(pod, None)

    def __len__(self) -> int:
        return len(self._removals)

    def add(self, removal: Disruption) -> None:
        self._unsettle(removal)
        insort(self._removals, removal, key=_POSITION)
        if removal.replaced_by and removal.replaced_by not in self._pods:
            self._absent[removal.key] = removal.replaced_by
            self._absent_keys.add(removal.replaced_by)

    def discard(self, removal: Disruption) -> None:
        self._unsettle(removal)
        del self._removals[self._index(removal)]
        if successor := self._unpair(removal):
            self._changed.add(successor)

    def update_pod(self, pod: PodRecord, own_removal: Disruption | None) -> None:
        if pod.key in self._absent_keys:  # After a restart, the first list can be slower than the first reconcile.
            self._absent_keys.remove(pod.key)
            self._settled_by = []
        if predecessor := self.predecessors.get(pod.key):
            self._changed.add(predecessor.key)
        if own_removal:
            successor = self._created.get(self.successors.get(pod.key, ""))
            if successor is None or successor[1][0] > self._deadline(own_removal):
                self._unsettle(own_removal)
        if pod.created_at and self._created.get(pod.key) != (place := (_slot_of(pod), (pod.created_at, pod.key))):
            self.discard_pod(pod.key)
            self._created[pod.key] = place
            insort(self._free.setdefault(place[0], []), place[1])
            del self._settled_by[bisect_left(self._settled_by, pod.created_at) :]
            if place[0][0] == "name" and not self._keeps_names:
                self._keeps_names, self._settled_by = True, []

    def discard_pod(self, key: str) -> None:
        if predecessor := self.predecessors.get(key):
            self._unsettle(predecessor)
            self._unpair(predecessor)
        if key in self._created:
            self._take(key)
            del self._created[key]

    def pair(self) -> set[str]:
        """Returns the keys of the pods whose replacement or predecessor has changed since the last call."""
        due = self._removals[len(self._settled_by) :]
        before = [self._unpair(removal) for removal in due]
        for removal, previous in zip(due, before, strict=True):
            deadline = self._deadline(removal)
            is_replaced = self._absent.get(removal.key) in self._absent_keys
            settled_by, successor = (None if is_replaced else self._first_free(removal, deadline)) or (deadline, None)
            if successor:
                self._take(successor)
                self.successors[removal.key], self.predecessors[successor] = successor, removal
            elif self._keeps_names and not is_replaced:
                settled_by = _NEVER
            self._settled_by.append(max([settled_by, *self._settled_by[-1:]]))
            if successor != previous:
                self._changed.update(filter(None, (removal.key, successor, previous)))
        changed, self._changed = self._changed, set()
        return changed

    def forget(self, removed: Mapping[str, Disruption]) -> None:
        """Drops the removals that are not in `removed`, and the pods that have left memory. Other pairs stay."""
        kept = [removal.key in removed for removal in self._removals]
        for removal, is_kept in zip(self._removals, kept, strict=True):
            successor = self.successors.get(removal.key)
            if successor and not (is_kept and successor in self._pods):
                # The pod has replaced one pod, and must not replace another.
                del self.successors[removal.key], self.predecessors[successor]
                self._absent[removal.key] = successor
        self._absent = {key: uid for key, uid in self._absent.items() if key in removed and uid not in self._pods}
        self._absent_keys = set(self._absent.values())
        self._settled_by = [at for at, is_kept in zip(self._settled_by, kept, strict=False) if is_kept]
        self._removals = [removal for removal in self._removals if removal.key in removed]
        self._created = {key: place for key, place in self._created.items() if key in self._pods}
        free = ((slot, [pod for pod in pods if pod[1] in self._pods]) for slot, pods in self._free.items())
        self._free = {slot: pods for slot, pods in free if pods}

    def _index(self, removal: Disruption) -> int:
        return bisect_left(self._removals, removal.position, key=_POSITION)

    def _unsettle(self, removal: Disruption) -> None:
        del self._settled_by[self._index(removal) :]

    def _unpair(self, removal: Disruption) -> str | None:
        if successor := self.successors.pop(removal.key, None):
            del self.predecessors[successor]
            slot, position = self._created[successor]
            insort(self._free.setdefault(slot, []), position)
        return successor

    def _take(self, key: str) -> None:
        slot, position = self._created[key]
        free = self._free.get(slot, [])
        if free[(index := bisect_left(free, position)) : index + 1] == [position]:
            del free[index]

    def _deadline(self, removal: Disruption) -> datetime:
        old = self._pods.get(removal.key)
        stopped = (latest((removal.at, old.ended_at if old else None)) or removal.at) + removal.to_cluster_time
        return max(stopped, (old.deleting_since if old else None) or stopped) + _REPLACED_WITHIN

    def _first_free(self, removal: Disruption, deadline: datetime) -> Position | None:
        old, since = self._pods.get(removal.key), removal.at + removal.to_cluster_time - _CLOCK_SLACK
        since = max(since, old.created_at or since) if old else since
        found = []
        for slot, until in ((("name", removal.pod.name), _NEVER), (("node", removal.node), deadline), (_ANY, deadline)):
            free = self._free.get(slot, [])
            start = bisect_left(free, (since, ""))
            found += [pod for pod in free[start : start + 2] if pod[1] != removal.key and pod[0] <= until]
        return min(found, default=None)


def _slot_of(pod: PodRecord) -> _Slot:
    kind = pod.owner.kind if pod.owner else ""
    if kind == "StatefulSet":
        return "name", pod.name
    return ("node", pod.node) if kind == "DaemonSet" and pod.node else _ANY

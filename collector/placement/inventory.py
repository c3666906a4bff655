"""Keeps every pod, node and volume with the times it appeared and went, so that a recent moment can be rebuilt.

Sheets are built in another thread while the watches write here. No lock is needed, for three reasons: a write is dated
later than the sheet's moment, a reader copies a collection before iterating, and `forget` runs only between sheets.
"""

from bisect import bisect_right, insort
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from collector.kube.availability import Unavailable
from collector.kube.devices import ResourceClaim
from collector.kube.meta import KubeObject, to_utc
from collector.kube.node import Node
from collector.kube.pod import Pod
from collector.kube.records import PodRecord, SharedParts
from collector.kube.requests import Amounts
from collector.kube.resources import BY_NAME
from collector.observations import Change, Described, Listed, NodeLoad, Observation, TextObject
from collector.placement.cluster import Cluster, NodeInfo
from collector.placement.described import with_listed_pods
from collector.placement.devices.index import DeviceIndex
from collector.placement.devices.state import DeviceState
from collector.placement.label_groups import LabelGroupMembers
from collector.placement.snapshot import WATCH_LAG, InventoryData, InventorySnapshot
from collector.util import value_history
from collector.util.set_index import SetIndex
from collector.util.value_history import Timestamped

LATEST = datetime(2999, 1, 1, tzinfo=UTC)
# The objects of an initial list arrive one after another, although all of them existed before the list.
_LIST_DURATION = timedelta(seconds=5)
_SECOND = timedelta(seconds=1)
_MAX_CHANGE_TIMES = 50_000


class Inventory(InventoryData):
    def __init__(self) -> None:
        super().__init__()
        self.on_node: SetIndex[str] = SetIndex()
        self.of_controller: SetIndex[str] = SetIndex()
        self.changed_at: dict[str, datetime] = {}  # When the pods of each node last changed.
        self._node_infos: dict[str, tuple[datetime | None, NodeInfo]] = {}  # Each with the `changed_at` it is for.
        self._change_times: list[datetime] = []
        self._parts = SharedParts()
        self._devices = DeviceIndex()
        self.forgotten_before: datetime | None = None  # A state from before this time may lack deleted pods.

    def observe(self, observation: Observation) -> None:
        match observation:
            case Change(object=Pod() as pod):
                self.add_pod(pod, observation)
            case Change(object=KubeObject() as item):
                self.add_object(item, observation)
            case Listed():
                self.add_list(observation)
            case Unavailable(reason="forbidden", resource=name) if name in BY_NAME:
                self.forbidden.add(BY_NAME[name].view)
            case TextObject(change=Change(object=Pod() as pod) as change):
                self.add_pod(pod, change)
            case Described():
                self.add_described(observation)

    def add_pod(self, pod: Pod, change: Change) -> tuple[PodRecord | None, PodRecord, datetime | None]:
        """Returns the old record, the new record, and the time from which scheduling is affected, if it is."""
        if (old := self.pods.get(pod.metadata.uid)) and _is_routine(change, pod, old):
            new = self.pods[old.uid] = replace(old, at=change.at, version=pod.metadata.version)
            return old, new, None
        record = PodRecord.of(pod, change.at, deleted=change.deleted, dumped=change.dumped)
        if record.node and change.type == "ADDED":
            record.counted_from = _existed_since(change, record.bound_at)
        key = record.key
        old = self.pods.get(key)
        if old:  # Reuse the strings that the indexes hold, to save memory.
            record.uid, record.name = old.uid, old.name if old.name == record.name else record.name
        new = self.pods[key] = self._parts.share(record.merged(old), old or self._sibling(record))
        if pod.spec.resource_claims or pod.status.extended_resource_claim_status:
            self._devices.add_pod(key, pod)
        if (
            old is not None
            and old.scheduling_state == new.scheduling_state
            and old.labels is new.labels
            and old.owner is new.owner
        ):
            return old, new, None
        self._index(new, change.at)
        if old:
            self._unindex(old, replacement=new)
        if not (new.node or new.nominated or (old and old.nominated)):
            return old, new, None
        self.changed_at[new.node] = max(change.at, self.changed_at.get(new.node, change.at))
        self._node_infos.pop(new.node, None)
        since = change.at if old and old.counted_from == new.counted_from else new.counted_from or change.at
        return old, new, self._record_change(since)

    def add_object(self, item: KubeObject, change: Change) -> datetime | None:
        """Returns the time from which scheduling is affected, if it is."""
        meta = item.metadata
        since = _existed_since(change, meta.creation_timestamp) if change.type == "ADDED" else change.at
        of_kind, key = self.objects.setdefault(type(item), {}), (meta.namespace, meta.name)
        value = None if change.deleted else _without_volatile_fields(item)
        old = of_kind.get(key, [])
        start = since if not old or change.at <= old[0].since else change.at
        new = of_kind[key] = value_history.merge(old, [Timestamped(start, value), Timestamped(change.at, value)])
        if value_history.changes(old) == value_history.changes(new):
            return None
        self._devices.add((*(state.value for state in old), value), change.at)
        return self._record_change(since)

    def add_described(self, text: Described) -> datetime:
        """Returns the time from which scheduling is affected. An object from a dump has more detail, so it stays."""
        item, described = text.change.object, self.described
        namespace, name = item.metadata.namespace, item.metadata.name
        if isinstance(item, Pod):
            described.pods.add(f"{namespace}/{name}")
        elif isinstance(item, KubeObject):
            if described.has(type(item), name, namespace) or (namespace, name) not in self.objects.get(type(item), {}):
                described.objects.add((type(item), namespace, name))
                self.add_object(item, text.change)
            if load := text.load:
                # Text has no date, so of two tables for one node the choice must not depend on their order.
                loads = (load, described.loads.get(name, load))
                described.loads[name] = max(loads, key=lambda load: (load.has_totals, msgspec.json.encode(load)))
        return self._record_change(LATEST)

    def add_list(self, listed: Listed) -> None:
        """An object that a fresh list does not have was deleted while no watch was running."""
        resource = BY_NAME.get(listed.resource)
        if listed.resource == "pods":
            times = (self.pod_lists.get(listed.namespace), listed.at if listed.fresh else None)
            self.pod_lists[listed.namespace] = max(filter(None, times), default=None)
            if listed.fresh:
                self.recent_pod_lists[listed.namespace] = (*self.recent_pod_lists.get(listed.namespace, ()), listed.at)
            self._node_infos = {}
            for groups in self.by_labels.values():
                for members in groups.values():
                    members.cached = None
        elif resource and issubclass(resource.view, KubeObject) and not resource.metadata_only:
            of_kind = self.objects.setdefault(resource.view, {})
            self.forbidden.discard(resource.view)
            for key, states in list(of_kind.items()) if listed.fresh else ():
                if listed.namespace in (None, key[0]) and states[-1].value and states[-1].since < listed.at:
                    of_kind[key] = value_history.merge(states, [Timestamped(listed.at, None)])
                    self._devices.add([states[-1].value], listed.at)
            self._devices.has_all_claims |= resource.view is ResourceClaim and listed.namespace is None
        self._record_change(listed.at)

    def is_unchanged(self, one: datetime, other: datetime) -> bool:
        (start, end), times = sorted((one, other)), self._change_times
        is_complete = len(times) < _MAX_CHANGE_TIMES or times[0] <= start
        return is_complete and bisect_right(times, start) == bisect_right(times, end + WATCH_LAG)

    def at(self, when: datetime) -> Cluster:
        snapshot = InventorySnapshot(self, when)
        nodes = {node.metadata.name: self._node_info(node, snapshot) for node in snapshot.all(Node)}
        # A node's table of pods has no date, so it says nothing about an earlier moment.
        for name in nodes.keys() & self.described.loads if when == LATEST else ():
            nodes[name] = _DescribedNodeInfo.of(nodes[name], self.described.loads[name])
        return Cluster({name: nodes[name] for name in sorted(nodes)}, snapshot, DeviceState.of(snapshot, self._devices))

    def devices_at(self, when: datetime) -> DeviceState:
        """Far cheaper than `at`, because it reads no nodes."""
        return DeviceState.of(InventorySnapshot(self, when), self._devices)

    def node_at(self, name: str, when: datetime) -> NodeInfo | None:
        snapshot = InventorySnapshot(self, when)
        return self._node_info(node, snapshot) if (node := snapshot.get(Node, name)) else None

    def history(self, name: str) -> list[Timestamped[Node]]:
        states = value_history.changes(self.objects.get(Node, {}).get(("", name), []))
        return [Timestamped(state.since, state.value) for state in states if isinstance(state.value, Node)]

    def forget(self, *, before: datetime) -> list[PodRecord]:
        """Returns the pods that it drops."""
        dropped = []
        # These go one call later than the pods, because they still date the pods that are returned.
        for scope, times in self.recent_pod_lists.items():
            recent = tuple(at for at in times if at >= (self.forgotten_before or at))
            self.recent_pod_lists[scope] = recent or (max(times),)
        self.forgotten_before = max(before, self.forgotten_before or before)
        listed_at = max(filter(None, self.pod_lists.values()), default=None)
        maybe_gone = {key: pod for key, pod in self.pods.items() if pod.gone_at or (listed_at and pod.at < listed_at)}
        for key, pod in maybe_gone.items():
            gone_at = pod.gone_at or self.missing_since(pod.namespace, pod.at)
            if gone_at and gone_at < before:
                self._unindex(self.pods.pop(key))
                dropped.append(pod)
        for of_kind in self.objects.values():
            for name, states in list(of_kind.items()):
                if states[-1].value is None and states[-1].since < before:
                    del of_kind[name]
        self._devices.forget(self)
        self.changed_at = {name: at for name, at in self.changed_at.items() if self.on_node[name]}
        nodes = self.objects.get(Node, {})
        self._node_infos = {name: info for name, info in self._node_infos.items() if ("", name) in nodes}
        del self._change_times[: max(0, bisect_right(self._change_times, before) - 1)]
        return dropped

    def _sibling(self, pod: PodRecord) -> PodRecord | None:
        key = next(iter(self.of_controller[uid]), None) if (uid := pod.controller_uid) else None
        return self.pods[key] if key else None

    def _node_info(self, node: Node, snapshot: InventorySnapshot) -> NodeInfo:
        """Only a node's current sums are cached. They also serve any moment after the last change of its pods."""
        name = node.metadata.name
        changed_at = self.changed_at.get(name)
        is_current = (changed_at is None or changed_at <= snapshot.when) and snapshot.is_after_lists
        cached_for, cached = self._node_infos.get(name, (None, None))
        if is_current and cached and cached_for == changed_at and cached.node is node:
            return cached
        allocatable = cached.allocatable if cached and cached.node is node else None
        info = NodeInfo(node, snapshot.bound_pods(self.on_node[name]), allocatable)
        if is_current:
            self._node_infos[name] = changed_at, info
        return info

    def _record_change(self, at: datetime) -> datetime:
        insort(self._change_times, at)
        if len(self._change_times) > 2 * _MAX_CHANGE_TIMES:
            del self._change_times[:-_MAX_CHANGE_TIMES]
        return at - WATCH_LAG

    def _index(self, pod: PodRecord, at: datetime) -> None:
        key = pod.key
        self.on_node.add(pod.node, key)
        self.of_controller.add(pod.controller_uid, key)
        groups = self.by_labels.setdefault(pod.namespace, {})
        members = groups.get(id(pod.labels)) or groups.setdefault(id(pod.labels), LabelGroupMembers(pod.labels, at))
        members.keys[key] = None
        members.has_anti_affinity = members.has_anti_affinity or bool(pod.spec.anti_affinity)
        members.changed_at, members.cached = max(at, members.changed_at), None
        if pod.nominated:
            self.nominated.add(key)

    def _unindex(self, pod: PodRecord, replacement: PodRecord | None = None) -> None:
        """Never removes an entry that the replacement also has, even briefly, because a sheet may be reading it."""
        key, groups = pod.key, self.by_labels[pod.namespace]
        if not (replacement and replacement.node == pod.node):
            self.on_node.discard(pod.node, key)
        if not (replacement and replacement.controller_uid == pod.controller_uid):
            self.of_controller.discard(pod.controller_uid, key)
        if not (replacement and replacement.nominated):
            self.nominated.discard(key)
        if not (replacement and replacement.labels is pod.labels):
            members = groups[id(pod.labels)]
            members.keys.pop(key, None)
            members.cached = None
            if not members.keys:
                del groups[id(pod.labels)]
        if not groups:
            del self.by_labels[pod.namespace]


class _DescribedNodeInfo(NodeInfo):
    """A node's totals also count requests that its table of pods does not show, such as those for GPUs."""

    def __init__(self, info: NodeInfo, pods: Iterable[PodRecord], unlisted: Amounts) -> None:
        super().__init__(info.node, pods, info.allocatable)
        self._unlisted = unlisted
        for resource, amount in unlisted.items():
            self.requested[resource] = self.requested.get(resource, 0) + amount

    @classmethod
    def of(cls, info: NodeInfo, load: NodeLoad) -> NodeInfo:
        listed = info.with_pods(with_listed_pods(info.pods, load, info.name, LATEST))
        rest = {name: total - listed.requested.get(name, 0) for name, total in load.requested.items()}
        return cls(info, listed.pods, {name: amount for name, amount in rest.items() if amount > 0})

    def with_pods(self, pods: Iterable[PodRecord]) -> NodeInfo:
        return _DescribedNodeInfo(self, pods, self._unlisted)


def _is_routine(change: Change, pod: Pod, old: PodRecord) -> bool:
    """Whether the update of a ready pod has no news. Checking takes much less time than building a new record."""
    has_claims = pod.spec.resource_claims or pod.status.extended_resource_claim_status
    is_newer = change.type == "MODIFIED" and change.at > old.at and not (change.dumped or old.dumped)
    return is_newer and not has_claims and old.is_still_ready_in(pod)


def _existed_since(change: Change, timestamp: datetime | None) -> datetime:
    """An object may exist long before it is first seen. Its own timestamp is rounded down to whole seconds."""
    created, earliest = to_utc(timestamp), _list_start(change.at)
    return max(min(change.at, created + _SECOND), earliest) if created else earliest


@lru_cache(maxsize=1)  # The pods of one list share the result.
def _list_start(at: datetime) -> datetime:
    return at - _LIST_DURATION


def _without_volatile_fields(item: KubeObject) -> KubeObject:
    """Drops the fields that change often and that no filter reads."""
    item = replace(item, metadata=replace(item.metadata, resource_version=""))
    if isinstance(item, Node):
        item.status = replace(item.status, conditions=(), addresses=())
    return item

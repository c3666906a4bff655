"""The slim picture of the whole cluster, from which evidence is copied when a pod fails."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime

from collector.incidents.bundle import Workload
from collector.incidents.evidence.dated import Dated
from collector.incidents.evidence.nodes import NodeHistory
from collector.incidents.evidence.pods import PodRecord, SharedParts
from collector.incidents.index import Index
from collector.incidents.templates import Templates
from collector.kube.meta import ObjectMeta
from collector.observations import Gap, Listed
from collector.signals.sample import Sample
from collector.signals.series import RecentSeries

# A few windows of a node's past.
_BACKFILLED_POINTS = 500


class Picture:
    def __init__(self, *, points_per_series: int) -> None:
        self.pods: dict[str, PodRecord] = {}
        self.nodes: dict[str, NodeHistory] = {}
        self.series = RecentSeries(points_per_series=points_per_series)
        self.backfill = RecentSeries(points_per_series=_BACKFILLED_POINTS)
        self.templates = Templates()
        self.gaps: dict[tuple[datetime, str, str, str], Gap] = {}
        self.top_owners: dict[str, Workload] = {}  # By the UID of a ReplicaSet or Job.
        self._on_node: Index[str] = Index()
        self._of_controller: Index[str] = Index()
        self._namesakes: dict[str, tuple[str, ...]] = {}  # The UIDs that have had a namespace and name.
        self._owners_gone: dict[str, datetime] = {}
        self._pods_listed: dict[str | None, datetime] = {}
        self._parts = SharedParts()

    def add_pod(self, record: PodRecord) -> PodRecord:
        key = record.key
        known = self.pods.get(key)
        merged = self.pods[key] = record.merged(known) if known else self._parts.share(record)
        if known is None or known.node != merged.node or known.owner is not merged.owner:
            if known:
                self._unindex(known)
            self._on_node.add(merged.node, key)
            self._of_controller.add(merged.controller_uid, key)
        return merged

    def add_namesake(self, name: str, uid: str) -> None:
        if uid and uid not in self.namesakes(name):
            self._namesakes[name] = (*self.namesakes(name), uid)

    def add_node_history(self, name: str, news: NodeHistory) -> bool:
        """Whether anything in it was new."""
        known = self.nodes.get(name, NodeHistory())
        self.nodes[name] = known.merged(news)
        return self.nodes[name] != known

    def add_capacity(self, sample: Sample) -> bool:
        """Whether it was new, which it seldom is."""
        known = self.nodes[sample.node].capacities if sample.node in self.nodes else []
        if not sample.capacity or any(each.value == sample.capacity and each.since <= sample.at for each in known):
            return False
        return self.add_node_history(sample.node, NodeHistory(capacities=[Dated(sample.at, sample.capacity)]))

    def add_owner(self, metadata: ObjectMeta, kind: str, *, gone_at: datetime | None) -> bool:
        """Whether the top owner is news."""
        if gone_at:
            self._owners_gone[metadata.uid] = gone_at
        owner = metadata.controller
        # Deleting with --cascade=orphan removes the reference, and changes nothing about who made the pods.
        if owner is None and metadata.uid in self.top_owners:
            return False
        top = Workload(owner.kind, owner.name) if owner else Workload(kind, metadata.name)
        changed = self.top_owners.get(metadata.uid) != top
        self.top_owners[metadata.uid] = top
        return changed

    def add_gap(self, gap: Gap) -> None:
        known = self.gaps.get(gap.identity, gap)
        self.gaps[gap.identity] = max(known, gap, key=lambda each: each.completeness)

    def add_pod_list(self, listed: Listed) -> None:
        self._pods_listed[listed.namespace] = max(listed.at, self._pods_listed.get(listed.namespace, listed.at))

    def pods_on(self, node: str | None) -> Iterator[PodRecord]:
        return (self.pods[key] for key in self._on_node[node]) if node else iter(())

    def pods_of(self, controller_uid: str) -> Iterator[PodRecord]:
        return (self.pods[key] for key in self._of_controller[controller_uid]) if controller_uid else iter(())

    def namesakes(self, name: str) -> tuple[str, ...]:
        return self._namesakes.get(name, ())

    def missing_since(self, namespace: str, last_known: datetime) -> datetime | None:
        """When a complete list of pods showed that one, last heard of at `last_known`, had gone."""
        lists = (self._pods_listed.get(scope) for scope in (None, namespace))
        return min((at for at in lists if at and at > last_known), default=None)

    def gaps_of(self, namespace: str, node: str | None) -> Iterable[Gap]:
        return (gap for gap in self.gaps.values() if gap.namespace in (None, namespace) and gap.node in (None, node))

    def forget(
        self, *, now: datetime, gone_before: datetime, ended_before: datetime, has_dossier: Callable[[str], object]
    ) -> None:
        """Drops what has been gone long enough for its last events to have arrived."""
        for key, pod in list(self.pods.items()):
            gone_at = pod.gone_at or self.missing_since(pod.namespace, pod.at)
            if gone_at and gone_at < gone_before:
                self._unindex(self.pods.pop(key))
        for uid in [uid for uid, at in self._owners_gone.items() if at < gone_before]:
            del self._owners_gone[uid], self.top_owners[uid]
        for name, uids in list(self._namesakes.items()):
            if remembered := tuple(uid for uid in uids if uid in self.pods or has_dossier(uid)):
                self._namesakes[name] = remembered
            else:
                del self._namesakes[name]
        self.nodes = {name: node for name, node in self.nodes.items() if not node.went_before(gone_before)}
        self.gaps = {key: gap for key, gap in self.gaps.items() if gap.end is None or gap.end >= ended_before}
        self.series.forget(before=gone_before.timestamp())
        self.backfill.forget(before=gone_before.timestamp())
        one_of_each = (self.pods[next(iter(keys))] for keys in self._of_controller.values())
        self.templates.forget(one_of_each, now=now, before=ended_before)

    def _unindex(self, pod: PodRecord) -> None:
        self._on_node.discard(pod.node, pod.key)
        self._of_controller.discard(pod.controller_uid, pod.key)

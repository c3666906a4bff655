"""The slim picture of the whole cluster, from which evidence is copied when a pod fails."""

from collections.abc import Iterable
from datetime import datetime

from collector.incidents.bundle import Workload
from collector.incidents.evidence.nodes import PRESSURES, NodeHistory
from collector.incidents.evidence.pods import PodRecord, SharedParts
from collector.kube.meta import ObjectMeta
from collector.observations import Gap, Listed
from collector.signals.series import RecentSeries


class Picture:
    def __init__(self, *, points_per_series: int) -> None:
        self.pods: dict[str, PodRecord] = {}
        self.nodes: dict[str, NodeHistory] = {}
        self.series = RecentSeries(points_per_series=points_per_series)
        self.gaps: dict[tuple[datetime, str, str, str], Gap] = {}
        self.top_owners: dict[str, Workload] = {}  # By the UID of a ReplicaSet or Job.
        self._owners_gone: dict[str, datetime] = {}
        self._pods_listed: dict[str | None, datetime] = {}
        self._parts = SharedParts()

    def add_pod(self, record: PodRecord) -> PodRecord:
        known = self.pods.get(record.key)
        merged = self.pods[record.key] = record.merged(known) if known else self._parts.share(record)
        return merged

    def add_node_history(self, name: str, news: NodeHistory) -> bool:
        """Whether anything in it was new."""
        known = self.nodes.get(name, NodeHistory())
        self.nodes[name] = known.merged(news)
        return self.nodes[name] != known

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

    def missing_since(self, namespace: str, last_known: datetime) -> datetime | None:
        """When a complete list of pods showed that one, last heard of at `last_known`, had gone."""
        lists = (self._pods_listed.get(scope) for scope in (None, namespace))
        return min((at for at in lists if at and at > last_known), default=None)

    def is_under_pressure(self, node: str, at: datetime) -> bool:
        history = self.nodes.get(node)
        return history is not None and any(history.status_at(each, at) == "True" for each in PRESSURES)

    def gaps_of(self, namespace: str, node: str | None) -> Iterable[Gap]:
        return (gap for gap in self.gaps.values() if gap.namespace in (None, namespace) and gap.node in (None, node))

    def forget(self, *, gone_before: datetime, ended_before: datetime) -> None:
        """Drops what has been gone long enough for its last events to have arrived."""
        for key, pod in list(self.pods.items()):
            gone_at = pod.gone_at or self.missing_since(pod.namespace, pod.at)
            if gone_at and gone_at < gone_before:
                del self.pods[key]
        for uid in [uid for uid, at in self._owners_gone.items() if at < gone_before]:
            del self._owners_gone[uid], self.top_owners[uid]
        self.nodes = {name: node for name, node in self.nodes.items() if not node.went_before(gone_before)}
        self.gaps = {key: gap for key, gap in self.gaps.items() if gap.end is None or gap.end >= ended_before}
        self.series.forget(before=gone_before.timestamp())

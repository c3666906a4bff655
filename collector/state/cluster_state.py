"""A small record of every pod and node. Evidence is copied from here when a pod fails."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta

from collector.kube.availability import KindAvailability
from collector.kube.kinds import BUILT_IN, Kinds
from collector.kube.kueue import QUEUE_LABEL
from collector.kube.meta import ObjectMeta
from collector.kube.records import PodRecord
from collector.kube.teams import DEFAULT_TEAM_LABEL
from collector.observations import Change, Gap
from collector.placement.inventory import Inventory
from collector.signals.recent import RecentSeries
from collector.signals.sample import Sample
from collector.state.autoscaler_events import AutoscalerEvents
from collector.state.device_pods import PodFailure
from collector.state.gangs import Gangs
from collector.state.labels import ControllerLabels
from collector.state.members import Members
from collector.state.node_history import NodeHistory
from collector.state.objects import ObjectStore
from collector.state.owner_revisions import OwnerRevision, revision_in
from collector.state.pod_names import PodNames
from collector.state.queues import QueueState
from collector.state.replicas.tracker import ReplicaTracker
from collector.state.template_history import TemplateHistory
from collector.state.workloads import Workload
from collector.util.value_history import Timestamped, value_at

# Of gaps, and of the pod templates of workloads that have no pods.
_HISTORY = timedelta(days=1)
# After this time, no OOM report can still arrive for a kill.
_EVENT_TTL = timedelta(hours=1)


class ClusterState:
    def __init__(self, *, live: bool, kinds: Kinds = BUILT_IN, team_label: str = DEFAULT_TEAM_LABEL) -> None:
        self.is_live, self.team_label = live, team_label
        self.now: datetime | None = None  # The time of the latest observation.
        self.inventory = Inventory()
        self.pods = self.inventory.pods
        self.objects, self.availability = ObjectStore(), KindAvailability()
        self.queues, self.members = QueueState(self.objects), Members()
        self.workload_kinds, self.gangs = kinds, Gangs(self.pods, kinds)
        self.replicas = ReplicaTracker(self.inventory, self.gangs, self.same_name_pods, live=live)
        self.nodes: dict[str, NodeHistory] = {}
        self.autoscalers = AutoscalerEvents()
        self.device_failures: dict[str, list[PodFailure]] = {}  # By node.
        self.series = RecentSeries(live=live)
        self.backfill = RecentSeries()
        self.templates = TemplateHistory()
        self.gaps: dict[tuple[datetime, str, str, str], Gap] = {}
        self.top_owners: dict[str, Workload] = {}  # By the UID of a ReplicaSet or Job.
        self.revisions: dict[str, OwnerRevision] = {}  # By the UID of a ReplicaSet that exists.
        self.owner_labels: dict[str, dict[str, str]] = {}  # Only of those that name a Kueue queue.
        self.controller_labels = ControllerLabels()
        self.pod_names = PodNames()
        self._owners_gone: dict[str, datetime] = {}

    def add_node_history(self, name: str, update: NodeHistory) -> bool:
        """Returns whether anything was new."""
        known = self.nodes.get(name, NodeHistory())
        self.nodes[name] = known.merged(update)
        return self.nodes[name].without_repeats() != known.without_repeats()

    def add_capacity(self, sample: Sample) -> bool:
        """Returns whether the capacity changed, which is rare."""
        known = self.nodes[sample.node].capacities if sample.node in self.nodes else []
        if not sample.capacity or (
            known and known[0].since <= sample.at and value_at(known, sample.at) == sample.capacity
        ):
            return False
        return self.add_node_history(sample.node, NodeHistory(capacities=[Timestamped(sample.at, sample.capacity)]))

    def add_backfill(self, sample: Sample, at: datetime) -> None:
        self.backfill.add(sample, at=at.timestamp())
        # The kubelet's own capacities are exact and cover more signals, so they win.
        if not self.nodes.get(sample.node, NodeHistory()).capacities:
            self.add_capacity(sample)

    def add_owner(self, metadata: ObjectMeta, kind: str, *, gone_at: datetime | None) -> bool:
        """Returns whether the top owner or the labels changed."""
        if gone_at:
            self._owners_gone[metadata.uid] = gone_at
        if QUEUE_LABEL in metadata.labels:
            self.owner_labels[metadata.uid] = metadata.labels
        owner, relabelled = metadata.controller, self.controller_labels.add(metadata)
        # Deleting with --cascade=orphan removes the reference, but the same workload still made the pods.
        if owner is None and metadata.uid in self.top_owners:
            return relabelled
        top = Workload(owner.kind, owner.name) if owner else Workload(kind, metadata.name)
        changed = self.top_owners.get(metadata.uid) != top
        self.top_owners[metadata.uid] = top
        return changed or relabelled

    def add_revision(self, metadata: ObjectMeta, change: Change) -> None:
        self.replicas.add_owner(metadata, change, revision := revision_in(change.line))
        if change.deleted:
            self.revisions.pop(metadata.uid, None)
        elif revision:
            self.revisions[metadata.uid] = revision

    def add_gap(self, gap: Gap) -> None:
        known = self.gaps.get(gap.identity, gap)
        self.gaps[gap.identity] = max(known, gap, key=lambda report: report.completeness)

    def pods_on(self, node: str | None) -> Iterator[PodRecord]:
        return (self.pods[key] for key in self.inventory.on_node[node]) if node else iter(())

    def pods_of(self, controller_uid: str) -> Iterator[PodRecord]:
        return (self.pods[key] for key in self.inventory.of_controller[controller_uid]) if controller_uid else iter(())

    def same_name_pods(self, name: str) -> tuple[str, ...]:
        return self.pod_names.uids(name)

    def gaps_of(self, namespace: str, node: str | None) -> Iterable[Gap]:
        return (gap for gap in self.gaps.values() if gap.namespace in (None, namespace) and gap.node in (None, node))

    def forget(self, *, now: datetime, gone_before: datetime, has_evidence: Callable[[str], bool]) -> None:
        """Drops objects that were deleted long enough ago for their last events to have arrived."""
        self.inventory.forget(before=gone_before)
        self.objects.forget(gone_before=gone_before)
        self.queues.forget(gone_before=gone_before)
        self.members.forget(self.pods)
        self.gangs.forget()
        self.replicas.forget(gone_before=gone_before, now=now)
        for uid in [uid for uid, at in self._owners_gone.items() if at < gone_before]:
            del self._owners_gone[uid], self.top_owners[uid]
            self.owner_labels.pop(uid, None)
            self.controller_labels.forget(uid)
        self.pod_names.forget(self.pods, has_evidence)
        self.nodes = {name: node for name, node in self.nodes.items() if not node.was_deleted_before(gone_before)}
        for node in self.nodes.values():
            if node.kills and node.kills[0].at < now - _EVENT_TTL:
                node.kills = [kill for kill in node.kills if kill.at >= now - _EVENT_TTL]
        self.autoscalers.forget(before=now - _EVENT_TTL, nodes=set(self.nodes))
        self.device_failures = {
            name: recent
            for name, failures in self.device_failures.items()
            if (recent := [failure for failure in failures if failure.at >= now - _EVENT_TTL])
        }
        self.gaps = {key: gap for key, gap in self.gaps.items() if gap.end is None or gap.end >= now - _HISTORY}
        self.series.forget(before=gone_before.timestamp())
        self.backfill.forget(before=gone_before.timestamp())
        one_of_each = (self.pods[next(iter(keys))] for keys in self.inventory.of_controller.values())
        self.templates.forget(one_of_each, now=now, before=now - _HISTORY)

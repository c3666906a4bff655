"""The writes that several routers make, each of which also queues the records that it affects."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from collector import observations
from collector.incidents.engine import node_news
from collector.incidents.engine.cache import RecordCache
from collector.incidents.engine.queue import WorkQueue
from collector.incidents.evidence.record import FailureRecord
from collector.incidents.model.finding import AFTER
from collector.kube.meta import ObjectReference
from collector.state.cluster_state import ClusterState
from collector.state.node_history import NodeHistory

# The kubelet's default maxPods. Cursors do not wait for a larger crowd, but a restart reconciles open records anyway.
_MAX_AT_ONCE = 110


@dataclass
class Updates:
    state: ClusterState
    cache: RecordCache
    queue: WorkQueue

    def merge(self, update: FailureRecord) -> None:
        self.cache.merge(update)
        self.queue.add([update.key])

    def node_history(self, name: str, update: NodeHistory) -> None:
        known = self.state.nodes.get(name, NodeHistory())
        if not self.state.add_node_history(name, update):
            return
        if self.state.is_live:
            self._node_changed(name, node_news.matters_from(known, update), can_wait=node_news.can_wait(known, update))
        else:  # Files are reconciled in few passes, and their last pass must leave nothing for later.
            self.queue.notify(("node", name))

    def queue_for_node(self, due_by_key: Mapping[str, datetime | None]) -> None:
        """For records that news of their node changes. A crowd must not delay new failures, or stop the watches.

        A record in a crowd waits for its due time, and takes all the news until then with one reconcile.
        """
        now = self.state.now
        if not (self.state.is_live and now and len(due_by_key) > _MAX_AT_ONCE):
            self.queue.add(sorted(due_by_key))
            return
        for key in self.cache.by_failure_time(due_by_key):
            if (due := due_by_key[key]) and due > now:
                self.queue.add_by(key, due)
            else:
                self.queue.add_background([key])

    def pod_name_seen(self, namespace: str, name: str, uid: str) -> None:
        """Tracks which pods an event without a UID can refer to."""
        self.state.pod_names.add(namespace, name, uid)
        if (qualified_name := f"{namespace}/{name}") in self.cache.entries:
            for candidate in self.state.same_name_pods(qualified_name):
                self.cache.open(candidate, ObjectReference("Pod", namespace, name, candidate))
        if self.cache.get(qualified_name):
            self.queue.add([qualified_name, *self.state.same_name_pods(qualified_name)])

    def gap(self, gap: observations.Gap) -> None:
        self.state.add_gap(gap)
        keys = self.queue.subscribers["node", gap.node] if gap.node else self.cache.entries
        self.queue.add(key for key in keys if self.cache.entries[key].is_affected_by_gap(gap))

    def _node_changed(self, name: str, since: datetime, *, can_wait: bool) -> None:
        """Earlier failures take the news with their next change, or once before they are forgotten."""
        affected = {}
        for key in self.queue.subscribers["node", name]:
            entry = self.cache.entries[key]
            if (until := entry.node_matters_until) is None or until >= since:
                # The failure's last sample is due at that time too.
                affected[key] = until + AFTER if until and can_wait else None
            else:
                entry.has_skipped_node_news = True
        self.queue_for_node(affected)

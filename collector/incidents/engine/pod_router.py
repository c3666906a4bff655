"""Routes a pod's updates and logs to the cluster state, and to its record if it fails."""

from collections.abc import Iterable
from dataclasses import dataclass

from collector import observations
from collector.incidents.engine.cache import RecordCache
from collector.incidents.engine.job_router import JobRouter
from collector.incidents.engine.node_router import NodeRouter
from collector.incidents.engine.queue import WorkQueue
from collector.incidents.engine.updates import Updates
from collector.incidents.enrich.disruption_index import DisruptionIndex
from collector.incidents.enrich.missing_claims import may_lack_claims
from collector.incidents.enrich.node import add_kills_to_node
from collector.incidents.enrich.sheets import SheetBuilder
from collector.incidents.evidence.record import FailureRecord, ObservedLog, shows_failure
from collector.incidents.model.bundle import Log
from collector.incidents.parsers import kubelet
from collector.kube.pod import Pod
from collector.kube.records import PodRecord
from collector.observations import Change
from collector.redaction.redactor import Redactor
from collector.state import device_pods
from collector.state.cluster_state import ClusterState


@dataclass
class PodRouter:
    state: ClusterState
    cache: RecordCache
    queue: WorkQueue
    redactor: Redactor
    updates: Updates
    jobs: JobRouter
    nodes: NodeRouter
    disruptions: DisruptionIndex
    sheets: SheetBuilder

    def pod(self, pod: Pod, change: Change) -> None:
        old, new, changed_since = self.state.inventory.add_pod(pod, change)
        key, queue = new.key, self.queue
        if changed_since:
            queue.add(self.sheets.invalidate(changed_since))
        if old is None or change.deleted:
            self.updates.pod_name_seen(new.namespace, new.name, new.uid)
        if has_moved_on := (old is None or _lifecycle(old) != _lifecycle(new)):
            queue.notify(("sibling", new.controller_uid))
            self.disruptions.update_pod(old, new)
            if gang := self.state.gangs.add_pod(new):
                queue.notify(("gang", gang))
            queue.notify(("pod", key))
            queue.notify(("pod", new.qualified_name))
            # A pod that was resized in place no longer shows its template.
            if pod.metadata.generation <= 1 and (workload := self.state.templates.add(new)):
                queue.notify(("template", workload))
        is_same = old and not has_moved_on and old.is_ready == new.is_ready and old.restarts is new.restarts
        if not (is_same and self.state.is_live):
            self.state.replicas.add_pod(pod, old, new, change)
        if new.node and device_pods.holds_devices(new):
            self.nodes.pod(pod, new, change.at)
        if shows_failure(pod) or (pod.spec.resource_claims and may_lack_claims(new, self.state.inventory)):
            update = FailureRecord.of_pod(pod, new, change, self.redactor)
            self.cache.open(key, update.about).record.merge(update)
            if add_kills_to_node(update, new, self.state):
                queue.notify(("node", new.node))
        if new.restarts:
            self._add_crashes(self.cache.crashes.add_pod(key, pod, change, self.redactor))
        if entry := self.cache.entries.get(key):
            entry.note_pod_changed()
            queue.add([key])
        # A pod joins a gang before it has a node, so an update to a running pod skips this.
        if may_join := (old is None or not old.node):
            self.state.members.add(new, change.line)
        if (may_join or has_moved_on) and key in self.state.members.named_by:
            self.jobs.pod(new)

    def add_failures(self, pod: Pod, known: PodRecord, text: observations.TextObject) -> None:
        """Takes the failures of a fragment, which must not replace the fuller state of the pod."""
        if shows_failure(pod):
            update = FailureRecord.of_pod(pod, known, text.change, self.redactor)
            update.bound_snapshot = update.unbound_snapshot = None
            update.caveats = list(text.caveats)
            self.cache.open(known.key, update.about)
            self.updates.merge(update)
            if add_kills_to_node(update, known, self.state):
                self.queue.notify(("node", known.node))

    def log(self, tail: observations.LogTail) -> None:
        missing = tail.missing or ("the log no longer exists" if kubelet.is_missing_log(tail.text) else "")
        log = Log(tail.container, tail.container_id or None, "" if missing else self.redactor.tail(tail.text))
        self.updates.merge(
            FailureRecord(key=tail.pod_uid, logs=[ObservedLog(tail.at, log, self.redactor.text(missing))])
        )
        self._add_crashes(self.cache.crashes.add_log(tail.pod_uid, log, tail.at, self.redactor))

    def _add_crashes(self, updates: Iterable[FailureRecord]) -> None:
        for update in updates:
            self.cache.open(update.key, update.about)
            self.updates.merge(update)
            self.nodes.out_of_memory(update)


def _lifecycle(pod: PodRecord) -> tuple[object, ...]:
    """The fields that other pods' records use, so that a routine status update queues none of those records."""
    return pod.node, pod.phase, pod.owner, pod.created_at, pod.ready_at, pod.ended_at, pod.deleting_since, pod.gone_at

"""Routes an event to the record of its pod, or to its node or job, and an audited request to the record of its name."""

from dataclasses import dataclass
from datetime import datetime

from collector.incidents import detectors
from collector.incidents.engine.cache import RecordCache
from collector.incidents.engine.job_router import JobRouter
from collector.incidents.engine.node_router import NodeRouter
from collector.incidents.engine.queue import WorkQueue
from collector.incidents.engine.updates import Updates
from collector.incidents.evidence import audit
from collector.incidents.evidence.kernel_reports import ObservedReport
from collector.incidents.evidence.record import FailureRecord
from collector.incidents.rules import report_trust
from collector.kernel.reports import PodKill, Report
from collector.kube.audit import AuditRequest
from collector.kube.event import Event
from collector.kube.meta import ObjectReference, stable_uid
from collector.redaction.redactor import Redactor
from collector.state import kernel_reports, normal_events
from collector.state.cluster_state import ClusterState
from collector.state.events import ObservedEvent
from collector.state.node_history import NodeHistory

_CREATION_REASONS = ("FailedCreate", "SuccessfulCreate")


@dataclass
class EventRouter:
    state: ClusterState
    cache: RecordCache
    queue: WorkQueue
    redactor: Redactor
    updates: Updates
    jobs: JobRouter
    nodes: NodeRouter

    def event(self, raw: Event, at: datetime) -> None:
        cache, uid = self.cache, stable_uid(raw.subject.uid)
        is_routine = bool(uid) and normal_events.is_routine(raw) and not cache.has_record(uid)
        if is_routine and not cache.normal_events.accepts(raw, at):
            return
        if is_routine and (pod := cache.normal_events.put(raw, at, self.redactor)):
            self.updates.pod_name_seen(pod.namespace, pod.name, uid)
            return
        event = ObservedEvent.of(raw, at, self.redactor)
        about = event.subject
        if about.kind != "Pod":
            self.nodes.event(event, raw.metadata.namespace)
        if about.kind == "Node":
            # By name, since the UID in a node's event may be the name, the real UID, or absent.
            self.updates.node_history(about.name, NodeHistory.of_event(event))
            return
        if about.kind == "PodGroup":
            self.jobs.event(event)
            return
        if about.kind != "Pod" and event.reason not in _CREATION_REASONS:
            return
        # A list repeats an hour of events. Reconciling all their records again would delay the cursors.
        if not cache.has_event(event):
            update = FailureRecord.of_event(event)
            if detectors.is_failure_event(event):
                cache.open(update.key, update.about)
            self.updates.merge(update)
        if about.kind == "Pod":
            self.updates.pod_name_seen(about.namespace, about.name, uid)
            if not is_routine and uid in self.state.members.named_by:
                self.jobs.pod(self.state.pods[uid])

    def audited(self, request: AuditRequest) -> None:
        key = audit.record_key(request.namespace, request.name)
        self.cache.open(key, ObjectReference(audit.KIND, request.namespace, request.name))
        self.updates.merge(FailureRecord(key=key, requests=[self.redactor.view(request)]))

    def kernel_report(self, raw: Event, at: datetime, from_text: Report | None = None) -> None:
        if (event := kernel_reports.observed(raw, at, self.redactor, from_text)) is None:
            return
        if not isinstance(event.report, PodKill):
            self.nodes.event(event, raw.metadata.namespace)
            self.updates.node_history(event.subject.name, NodeHistory.of_event(event))
            if gap := kernel_reports.gap_in(raw, at):
                self.updates.gap(gap)
            return
        report, update = ObservedReport.of(event, event.report), FailureRecord.of_event(event)
        if not ((pod := self.state.pods.get(update.key)) and report_trust.is_misplaced(report, pod)):
            self.cache.open(update.key, update.about)
            self.updates.merge(FailureRecord(key=update.key, kernel_reports=[report]))
            self.updates.pod_name_seen(update.about.namespace, update.about.name, update.about.uid)

"""Brings one failure record up to date with the cluster state, and builds its bundles."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from collector.incidents import detectors
from collector.incidents.bundling import gaps, revisions
from collector.incidents.engine.cache import CacheEntry, RecordCache
from collector.incidents.engine.queue import Topic, WorkQueue
from collector.incidents.enrich import (
    audit,
    autoscalers,
    device_faults,
    gangs,
    impact,
    jobs,
    kernel_reports,
    links,
    missing_claims,
    node,
    node_usage,
    ownership,
    pod,
    pod_groups,
    stored_usage,
    suspects,
    text_records,
)
from collector.incidents.enrich.disruption_index import DisruptionIndex
from collector.incidents.enrich.sheets import SheetBuilder, Sheets
from collector.incidents.evidence.jobs import JobEvidence
from collector.incidents.evidence.record import FailureRecord, PodLifetime
from collector.incidents.model.bundle import Bundle
from collector.incidents.model.finding import AFTER, Finding
from collector.incidents.rules import next_kill, scale_up
from collector.kube.meta import earliest, latest
from collector.kube.node import Node
from collector.redaction.redactor import Redactor
from collector.state import template_history
from collector.state.cluster_state import ClusterState
from collector.state.job_links import members_of
from collector.state.node_history import NodeHistory

# How long the state is kept: enough for a deleted pod's last events, and for the samples before a failure.
LINGER = timedelta(minutes=15)
_LONGEST_RECOVERY = timedelta(hours=6)


@dataclass(frozen=True)
class Outcome:
    record: FailureRecord
    revisions: list[Bundle]
    unfinished: bool  # An incident is unresolved, or the pod's replacement is not yet ready.
    sheets: Sheets  # The rows of the new sheets that the revisions refer to.
    # The wait for the replacement timed out. No bundle changes, but a record stored as unfinished never expires.
    has_given_up: bool = False

    @property
    def worth_storing(self) -> bool:
        # Keep the UIDs of pods with this name, or a late event would open a second incident.
        record = self.record
        # The same goes for a pod whose failure is its job's. A gang with no incident may be stored for its sheet.
        is_of_job = record.membership or (record.job and record.sheets)
        is_for_others = record.same_name_pods or record.is_audit_log
        return bool(self.revisions or self.sheets or is_for_others or is_of_job or self.has_given_up)


@dataclass
class Reconciler:
    cluster: str
    disruptions: DisruptionIndex
    state: ClusterState
    cache: RecordCache
    queue: WorkQueue
    sheets: SheetBuilder
    redactor: Redactor

    def index(self, entry: CacheEntry) -> None:
        """Adds the pod's removal or wait to the index, and queues the other records that this affects."""
        if entry.record.is_audit_log:
            self.queue.notify(("audit", entry.record.key))
            return
        if entry.record.job:
            self._index_job(entry.record, entry.record.job)
            return
        record = self._refresh(entry.record)
        old, new = (
            self.disruptions.get(record.key),
            None if record.is_replaced else links.disruption_of(record, self.state),
        )
        if old != new:
            for removal in filter(None, (old, new)):
                self.queue.add([removal.preemptor, *self.state.same_name_pods(removal.preemptor)])
            self.disruptions.put(record.key, new)
        if gang := gangs.index_failure(record, new, self.state):
            self.queue.notify(("gang", gang))
        if record.key not in self.disruptions.waiting and detectors.wait.rejections(record):
            self.disruptions.waiting.add(record.key)
            self.queue.notify(("pod", record.key))
            self.queue.notify(("pod", record.qualified_name))

    def _index_job(self, record: FailureRecord, evidence: JobEvidence) -> None:
        """Not a part of `build`, which would subscribe each of a queue's jobs to every change of that queue."""
        before = evidence.waits, evidence.unreadable_since
        jobs.copy_job(record, self.state, self.redactor)
        if before != (evidence.waits, evidence.unreadable_since) or record.as_of is None:
            self.queue.add(member.key for member in members_of(evidence.latest, self.state))

    def build(self, entry: CacheEntry) -> Outcome:
        if entry.record.is_audit_log:
            return self._keep_requests(entry)
        entry.is_stored = False
        with self.state.objects.reading() as read:
            outcome = self._build(entry)
        self.queue.add_topics(entry.key, {("object", key) for key in read})
        entry.is_stored, entry.has_skipped_node_news = outcome.worth_storing, False
        self.cache.note_reconciled(entry.key, self.state.now, may_unload=self._may_unload(entry.record))
        return outcome

    def _keep_requests(self, entry: CacheEntry) -> Outcome:
        """A node's record stays unfinished while the node is cordoned, because a pod may wait behind it days later."""
        record, node_name = entry.record, "" if entry.record.about.namespace else entry.record.about.name
        record.as_of = entry.gaps_matter_until = latest(request.completed_at for request in record.requests)
        entry.reconciled_at = self.state.now
        entry.unfinished = self.state.is_live and self.state.nodes.get(node_name, NodeHistory()).is_unschedulable
        self.queue.subscribe(record.key, {("node", node_name)} if node_name else set())
        return Outcome(record, [], entry.unfinished, {})

    def _may_unload(self, record: FailureRecord) -> bool:
        """Only a record with an incident is stored. Other records read those of jobs, their members and pod names."""
        is_pod = record.about.kind == "Pod" and record.key == record.about.uid
        return is_pod and bool(record.published) and record.key not in self.state.members.named_by

    def _build(self, entry: CacheEntry) -> Outcome:
        record, state = self._refresh(entry.record), self.state
        was_awaiting = self._replacement_deadline(record) is not None
        record.as_of = latest((record.as_of, state.now))
        links.update_links(record, state, self.disruptions, self.redactor)
        ownership.copy_controller_labels(record, state, self.redactor)
        ownership.copy_team(record, state, self.redactor)
        stored_usage.copy_revisions(record, state)
        missing_claims.copy_missing_claims(record, state, self.redactor)
        failures = detectors.Failures(record)
        node.copy_node_history(record, failures, state)
        kernel_reports.name_largest_pods(record, state)
        node_usage.copy_node_usage(record, failures, state, self.disruptions)
        suspects.copy_curves(record, state)
        sheets = self.sheets.update(record, state.now) if record.key in self.disruptions.waiting else {}
        if record.job and (members := pod_groups.rejected_members(record.job, state, self.cache.loaded)):
            sheets = self.sheets.update(members[0], state.now)
            pod_groups.copy_member(record, record.job, members)
        gangs.copy_job_ends(record, state)
        autoscalers.copy_autoscalers(record, state, was_removed=self.disruptions.get(record.key) is not None)
        audit.copy_evictions(record, self.cache.get)
        audit.copy_cordons(record, state, self.cache.get)
        device_faults.link_to_fault(record, self.disruptions)
        findings = [] if record.is_replaced else revisions.current_findings(record, failures)
        findings = impact.follow_replicas(record, findings, state)
        gaps.copy_gaps(record, findings, state.gaps_of(record.about.namespace, record.node))
        self._schedule(entry, failures, findings)
        bundles = list(revisions.revise(self.cluster, record, findings))
        return Outcome(record, bundles, entry.unfinished, sheets, was_awaiting and not entry.unfinished)

    def _refresh(self, record: FailureRecord) -> FailureRecord:
        """Copies in what the state knows of the pod itself."""
        if record.job:
            return record
        pod.copy_pod(record, self.state, self.redactor)
        without_uid = self.cache.get(record.qualified_name)
        if without_uid and not without_uid.pod and record.about.kind == "Pod":
            uids = self.state.same_name_pods(record.qualified_name)
            without_uid.same_name_pods |= {uid: lifetime for uid in uids if (lifetime := self._lifetime(uid))}
            pod.adopt_events(record, without_uid)
            kernel_reports.adopt_reports(record, without_uid)
        elif without_uid and without_uid.pod:
            self._join_text(without_uid)
        kernel_reports.bound_unseen_pod(record, self.state)
        pod.copy_dropped_events(record, self.state, self.cache.normal_events)
        pod.copy_workload(record, self.state)
        node.estimate_clock(record, self.state)
        pod_groups.copy_membership(record, self.state, self.cache.loaded)
        if record.devices and device_faults.index_faults(record, self.state.now, self.disruptions):
            self.queue.notify(("device_fault", record.node))
        return record

    def _join_text(self, text: FailureRecord) -> None:
        """If a record with a UID is of the same pod, it takes the text's evidence and replaces its incidents."""
        for record in filter(None, map(self.cache.loaded, self.state.same_name_pods(text.key))):
            if not (lifetime := self._lifetime(record.key)):
                continue
            pod.copy_pod(record, self.state, self.redactor)
            is_same = text_records.is_same_pod(text, record)
            if is_same:
                text_records.copy_new_evidence(record, text)
            if is_same != (record.key in text.same_name_pods):
                text.same_name_pods = {record.key: lifetime} if is_same else {}
                self.queue.add([text.key, record.key])

    def _lifetime(self, uid: str) -> PodLifetime | None:
        record = self.cache.get(uid)
        if known := self.state.pods.get(uid) or (record.pod if record else None):
            return PodLifetime(known.created_at or known.at, known.gone_at)
        return PodLifetime(record.began_at, None) if record and record.began_at else None

    def _replacement_deadline(self, record: FailureRecord) -> datetime | None:
        """None unless the pod was removed and its replacement may still become ready."""
        removal, replacement = self.disruptions.get(record.key), record.links.replacement
        deadline = removal.at + _LONGEST_RECOVERY if removal and replacement and not replacement.ready_at else None
        return deadline if deadline and not record.has_reached(deadline) else None

    def _schedule(self, entry: CacheEntry, failures: detectors.Failures, findings: list[Finding]) -> None:
        """Sets the time and the topics that queue the record again."""
        record, deadline = entry.record, self._replacement_deadline(entry.record)
        unresolved = [finding for finding in findings if finding.resolved_at is None]
        review_at = jobs.review_at(record)
        # A member whose wait its gang covers has no incident, but gets one if it outlasts the gang's wait.
        is_covered = record.membership and record.membership.covers_wait and not detectors.wait.ended_at(record)
        entry.reconciled_at, entry.unfinished = self.state.now, bool(unresolved or deadline or review_at or is_covered)
        entry.gaps_matter_until = None if unresolved else latest(map(gaps.gaps_matter_until, findings))
        last_seen = latest((*failures.times, record.began_at, *(finding.last_seen for finding in findings)))
        entry.node_matters_until = last_seen + AFTER if last_seen and record.about.kind == "Pod" else None
        entry.needs_samples_until = until = node.needs_samples_until(failures)
        self.queue.add_at(record.key, earliest((deadline, review_at, *_changes_by_time(record, findings))))

        owner, predecessor, preemptor = pod.owner_of(record), record.links.predecessor, record.links.preemptor
        is_recent = until and not record.has_reached(until + LINGER)
        node_usage.follow_node(record, self.disruptions, is_recent=bool(is_recent))
        topics: set[Topic] = {
            ("node", record.node),
            ("device_fault", self.disruptions.get(record.key) and record.node),
            *(("device_fault", name) for name in device_faults.suspect_nodes(record)),
            *(("audit", key) for key in audit.keys_read(record)),
            *(("autoscaler", subject) for subject in record.links.node_claims),
            ("node", predecessor and predecessor.node),
            ("first_nodes", record.key in self.disruptions.waiting and Node not in self.state.inventory.objects),
            ("object", missing_claims.awaits_claims(record) and "resourceclaims"),
            ("owner", owner and owner.uid),
            ("namespace", record.about.namespace),
            ("template", record.pod and template_history.key_of(record.pod)),
            ("sibling", record.about.kind != "Pod" and record.about.uid),
            ("gang", gangs.gang_to_follow(record, self.state)),
            ("pod", preemptor and (preemptor.pod.uid or str(preemptor.pod))),
        }
        if record.job:
            topics.add(("owner", record.job.latest.owner and record.job.latest.owner.uid))
            topics.update(("queued_job", uid) for uid in jobs.preemptor_uids(record.job))
        self.queue.subscribe(record.key, {topic for topic in topics if topic[1]})


def _changes_by_time(record: FailureRecord, findings: list[Finding]) -> list[datetime | None]:
    """When an incident changes although no new evidence comes."""
    return [
        scale_up.next_change(record),
        detectors.device_fault.next_change(record),
        missing_claims.due_at(record),
        next_kill.valid_until(findings),
        *(finding.expires_at for finding in findings if finding.resolved_at is None),
    ]

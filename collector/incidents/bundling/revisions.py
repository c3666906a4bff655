"""Builds a bundle from each finding and its evidence, and decides whether it is a new revision."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

import msgspec

from collector.incidents import detectors
from collector.incidents.bundling import cascades
from collector.incidents.bundling.fragments import allow_for_missing_text, unless_unnamed
from collector.incidents.bundling.gaps import gaps_of
from collector.incidents.bundling.impact import impact_of
from collector.incidents.bundling.signals import signals_of
from collector.incidents.bundling.timeline import timeline
from collector.incidents.evidence.record import FailureRecord, LastRevision
from collector.incidents.model.bundle import Bundle, Evidence, Manifest, incident_id
from collector.incidents.model.causes import Certainty
from collector.incidents.model.finding import AFTER, BEFORE, Explanation, Finding, Verdict
from collector.incidents.rules import report_trust
from collector.incidents.rules.cordons import with_cordons
from collector.incidents.rules.growth import with_growth
from collector.incidents.rules.rollout import with_rollout
from collector.kernel.events import POD_KILL
from collector.state.events import ObservedEvent


def current_findings(record: FailureRecord, failures: detectors.Failures) -> list[Finding]:
    """The findings at the record's own time, by which a quiet incident may have resolved."""
    findings = [
        replace(finding, resolved_at=finding.expires_at)
        if finding.resolved_at is None and finding.expires_at and record.has_reached(finding.expires_at)
        else finding
        for finding in (allow_for_missing_text(record, found) for found in failures.findings())
    ]
    return [with_rollout(record, with_growth(record, with_cordons(record, finding))) for finding in findings]


def revise(cluster: str, record: FailureRecord, findings: list[Finding]) -> Iterator[Bundle]:
    """The bundles that differ from their last revision. Updates `record.published`."""
    current = {finding.failure_key: finding for finding in findings}
    for failure_key, last in record.published.items():
        # An unknown cause is from a later release, whose rule this release lacks.
        if failure_key not in current and not last.withdrawn and last.cause.is_known:
            current[failure_key] = _withdrawal(record, failure_key, last, findings)
    for failure_key, finding in current.items():
        bundle = _bundle(cluster, record, finding, withdrawn=finding not in findings)
        fingerprint = hashlib.sha256(msgspec.json.encode(bundle, order="sorted")).hexdigest()[:32]
        known = record.published.get(failure_key)
        if known is None or known.fingerprint != fingerprint:
            bundle.revision = known.revision + 1 if known else 1
            record.published[failure_key] = LastRevision(
                bundle.revision, fingerprint, bundle.cause, bundle.container, bundle.first_seen, bundle.withdrawn
            )
            yield bundle


def _withdrawal(record: FailureRecord, failure_key: str, last: LastRevision, findings: list[Finding]) -> Finding:
    if record.lacks_uid or record.is_replaced:
        why = "it belongs to a pod that is now known by its UID" if record.same_name_pods else "it was cancelled"
    elif record.job:
        why = "the job was admitted within moments"
    elif record.membership:
        why = "it was part of the incident of the pod's whole job"
    elif record.devices:
        why = "it was a restart or a change of the node, or part of another device fault"
    elif failure_key == detectors.removal.FAILURE_KEY:
        why = "the removal was cancelled or was the clean-up after a drain, or the pod had already finished"
    elif removal := next(
        (finding for finding in findings if finding.failure_key == detectors.removal.FAILURE_KEY), None
    ):
        why = f"it was part of the pod's removal ({removal.verdict.cause})"
    else:
        why = "it was part of an ordinary deletion, or of another incident"
    return Finding(
        failure_key=failure_key,
        verdict=Verdict(last.cause, Certainty.UNCERTAIN, [f"Later evidence shows that {why}."]),
        explanation=Explanation(f"The {last.cause} incident of {record.qualified_name} is withdrawn: {why}.", []),
        first_seen=last.first_seen,
        last_seen=last.first_seen,
        resolved_at=last.first_seen,
        node=record.node,
        container=last.container,
    )


def _bundle(cluster: str, record: FailureRecord, finding: Finding, *, withdrawn: bool) -> Bundle:
    verdict, explanation = finding.verdict, finding.explanation if withdrawn else cascades.explanation(record, finding)
    # What happens to the pod after an incident has ended does not revise the incident.
    until = finding.resolved_at + AFTER if finding.resolved_at else None
    events = _events(record, finding, until)
    caused_by, link = (None if withdrawn else cascades.cause_of(cluster, record, finding)) or (None, None)
    return Bundle(
        id=incident_id(cluster, record.key, finding.failure_key),
        revision=0,
        cluster=cluster,
        category=verdict.cause.category,
        cause=verdict.cause,
        certainty=verdict.certainty,
        summary=explanation.summary,
        reasoning=[*verdict.reasoning, *explanation.reasoning, *explanation.ruled_out, *filter(None, [link])],
        ruled_out=explanation.ruled_out,
        next_steps=explanation.next_steps,
        namespace=record.about.namespace,
        pod=detectors.queue.pod_of(record, finding.failure_key),
        workload=record.workload if record.workload and unless_unnamed(record.workload.name) else None,
        node=unless_unnamed(finding.node),
        container=unless_unnamed(finding.container),
        labels=dict(sorted(record.labels.items())),
        team=record.team.name if record.team else None,
        first_seen=finding.first_seen,
        last_seen=finding.last_seen,
        resolved_at=finding.resolved_at,
        occurrences=finding.occurrences,
        caused_by=caused_by,
        episode=cascades.episode_of(cluster, record, finding),
        recovery=cascades.recovery_of(record, finding),
        evictor=explanation.evictor,
        withdrawn=withdrawn,
        scheduling=explanation.scheduling,
        eviction=explanation.eviction,
        oom=explanation.oom,
        device_fault=explanation.device_fault,
        signals=signals_of(record, finding),
        timeline=timeline(record, finding, [event for event in events if _belongs_in_timeline(event)], until),
        evidence=_evidence(record, finding, events),
        gaps=gaps_of(record, finding),
        impact=None if withdrawn else impact_of(record, finding),
    )


def _events(record: FailureRecord, finding: Finding, until: datetime | None) -> list[ObservedEvent]:
    start, end = finding.first_seen - BEFORE, finding.last_seen + AFTER
    of_node = [
        event for event in record.node_history.events if finding.node and event.last >= start and event.first <= end
    ]
    of_pod = [event for event in record.events if until is None or event.first <= until]
    reports = (report for report in report_trust.believed(record) if report.is_from_agent and report.event.message)
    of_pod += (
        seen.event for seen in reports if finding.container and seen.event.container in (None, finding.container)
    )
    return sorted((*of_pod, *of_node), key=lambda event: (event.first, event.identity))


def _belongs_in_timeline(event: ObservedEvent) -> bool:
    """The timeline shows node pressure from the conditions, and each kill, so the events that repeat them are not."""
    return not event.reason.startswith("NodeHas") and not (event.reason == POD_KILL and event.host)


def _evidence(record: FailureRecord, finding: Finding, events: list[ObservedEvent]) -> Evidence:
    node = record.node_history.node_at(finding.last_seen) if finding.node else None
    evidence = Evidence(
        pod=_pod_manifest(record, finding),
        node={"apiVersion": "v1", "kind": "Node", **msgspec.json.decode(msgspec.json.encode(node, order="sorted"))}
        if node
        else None,
        events=[event.manifest() for event in events],
        logs=[
            seen.log
            for seen in record.logs
            if finding.node and not seen.missing and finding.container in (None, seen.log.container)
        ],
    )
    evidence.sha256 = evidence.digest()
    return evidence


def _pod_manifest(record: FailureRecord, finding: Finding) -> Manifest | None:
    preferred = (record.unbound_snapshot,) if finding.failure_key == detectors.wait.FAILURE_KEY else ()
    if snapshot := next(filter(None, (*preferred, record.bound_snapshot, record.unbound_snapshot)), None):
        manifest: Manifest = msgspec.json.decode(snapshot.json)
        return manifest
    return record.pod.manifest() if record.pod else None

"""Adds to a wait since when and by whom its node is cordoned, and the disruption budget that blocks the drain."""

from dataclasses import replace

from collector.incidents.evidence.audit import Cordon, RemainingPod
from collector.incidents.evidence.record import FailureRecord
from collector.incidents.model.evictor import the_user
from collector.incidents.model.finding import Finding
from collector.incidents.rules.evictors import the_budget
from collector.placement import phrases
from collector.util import humanize


def with_cordons(record: FailureRecord, finding: Finding) -> Finding:
    own = finding.explanation
    if not (record.links.cordons and own.scheduling and own.scheduling.fixes):
        return finding
    fixes, is_open = own.scheduling.fixes, finding.resolved_at is None
    summary, reasoning, steps = [own.summary], list(own.reasoning), list(own.next_steps)
    for cordon in record.links.cordons:
        if not any(change.node == cordon.node for fix in fixes for change in fix.changes):
            continue
        is_main = len(summary) == 1 and any(change.node == cordon.node for change in fixes[0].changes)
        said = summary if is_main else reasoning
        if cordon.since:
            by = f" by {the_user(*cordon.request.caller)}" if cordon.request else ""
            said.append(f"Node {cordon.node} was cordoned{by} at {humanize.timestamp(cordon.since)}.")
        if cordon.request and is_open:
            ask = f" Ask {the_user(cordon.request.user, None)} before you uncordon it."
            steps = [step + ask * (f"Uncordon node {cordon.node} " in step) for step in steps]
        if (pod := _blocking_pod(cordon)) is None:
            continue
        budget, name = the_budget(pod.namespace, pod.budget), f"{pod.namespace}/{pod.name}"
        predecessor = record.links.predecessor
        if cordon.refusal:
            said.append(f"The drain of node {cordon.node} was blocked: {budget} refused the eviction of pod {name}.")
        elif predecessor and predecessor.node == cordon.node:
            said.append(
                f"The drain of node {cordon.node} could not finish: {budget} allowed no eviction of pod {name}."
            )
        else:
            reasoning.append(
                f"A drain of node {cordon.node} could not finish: {budget} allowed no eviction of pod {name}."
            )
            continue
        if is_open:
            steps.insert(0 if is_main and pod.shares_budget else 1, _unblock(cordon, pod))
    return replace(finding, explanation=replace(own, summary=" ".join(summary), reasoning=reasoning, next_steps=steps))


def _blocking_pod(cordon: Cordon) -> RemainingPod | None:
    if refusal := cordon.refusal:
        same = (pod for pod in cordon.pods if (pod.namespace, pod.name) == (refusal.namespace, refusal.name))
        shares = any(pod.shares_budget and refusal.budget in ("", pod.budget) for pod in same)
        return RemainingPod(refusal.namespace, refusal.name, refusal.budget, True, shares)
    return next((pod for pod in cordon.pods if pod.is_protected), None)


def _unblock(cordon: Cordon, pod: RemainingPod) -> str:
    budget = the_budget(pod.namespace, pod.budget)
    if pod.shares_budget:
        return (
            f"The drain of node {cordon.node} and this pod wait for each other: {budget} allows no more evictions "
            "until this pod is ready. Add a node that fits the pod, or stop the drain and run "
            f"{phrases.kubectl('uncordon', cordon.node)}."
        )
    return f"To let the drain of node {cordon.node} finish, make the pods of {budget} ready, or relax that budget."

"""Says why a pod is not running, from one list of the cluster."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from collector.explain.device_claims import claim_steps
from collector.explain.explanation import PodExplanation, PodState
from collector.explain.queues import explain_not_queued, explain_queued, jobs_named
from collector.incidents.engine.investigator import Investigator, reconcile_in_memory
from collector.incidents.model.bundle import Bundle, PodRef, Scheduling
from collector.incidents.model.causes import Cause
from collector.incidents.rules import sheet_summary
from collector.kernel.events import POD_KILL
from collector.kube.event import Event
from collector.kube.kinds import BUILT_IN, Kinds
from collector.kube.records import PodRecord
from collector.kube.resources import Resource
from collector.kube.teams import DEFAULT_TEAM_LABEL
from collector.observations import Change, Observation
from collector.placement.agreement import SchedulerVerdict
from collector.placement.assessment import assess
from collector.placement.filters.base import claims_of
from collector.placement.inventory import LATEST
from collector.placement.model import MeasuredRequests, NodeRow
from collector.placement.remedies.usage_check import check_against_usage
from collector.redaction.redactor import Redactor
from collector.state.events import ObservedEvent
from collector.state.job_links import jobs_of, members_of
from collector.state.jobs import QueuedJob
from collector.usage.envelopes.keys import envelope_key
from collector.usage.envelopes.record import WorkloadKey
from collector.util import humanize, shell

_VOLUME_REASONS = ("FailedMount", "FailedAttachVolume", "FailedMapVolume")
_REASONS = (*_VOLUME_REASONS, "FailedCreatePodSandBox", "Failed", "InspectFailed", "FailedCreate")
_SLOWEST_LOOP = timedelta(days=1)


class Explainer:
    def __init__(self, redactor: Redactor, kinds: Kinds = BUILT_IN, team_label: str = DEFAULT_TEAM_LABEL) -> None:
        self.redactor = redactor
        self._investigator = Investigator("", redactor, kinds=kinds, team_label=team_label)
        self.inventory = self._investigator.state.inventory
        self._events: list[ObservedEvent] = []
        self.with_kernel_kills: set[str] = set()  # By namespace and name. A child's kill leaves no restart.
        self._bundles_by_pod: dict[str, list[Bundle]] = {}
        self._sheets: dict[str, list[NodeRow]] = {}
        self.needs: MeasuredRequests | None = None  # The measured requests of the workload to explain.

    def workload_of(self, pod: PodRecord) -> WorkloadKey:
        return envelope_key(pod, self._investigator.state)

    def observe(self, observation: Observation) -> None:
        self._investigator.observe(observation)
        event = observation.object if isinstance(observation, Change) else None
        if isinstance(event, Event) and event.reason in _REASONS:
            self._events.append(ObservedEvent.of(event, observation.at, self.redactor))
        elif isinstance(event, Event) and event.reason == POD_KILL:
            self.with_kernel_kills.add(f"{event.subject.namespace}/{event.subject.name}")

    def find(self, namespace: str, name: str) -> PodRecord | None:
        keys = (*self._investigator.state.same_name_pods(f"{namespace}/{name}"), f"{namespace}/{name}")
        pods = filter(None, map(self.inventory.pods.get, keys))
        return max(pods, key=lambda pod: (pod.gone_at is None, pod.at), default=None)

    def pod(self, pod: PodRecord) -> PodExplanation:
        ref, name = PodRef(pod.namespace, pod.name, pod.uid or None), f"Pod {pod.qualified_name}"
        kill = self.kill(pod) if pod.node else None
        if pod.ended_at or pod.gone_at:
            end = f"ended in phase {pod.phase}" if pod.ended_at else "was deleted"
            ended = f"{name} is no longer waiting: it {end}."
            return explain_kill(kill, "finished", opening=ended) if kill else PodExplanation(ref, "finished", ended)
        if kill:
            return explain_kill(kill, "running" if pod.phase == "Running" else "starting")
        if pod.node and pod.phase == "Running":
            trouble = f", with a container in {pod.waiting}" if pod.waiting else ""
            summary = f"{name} is running on node {pod.node}{trouble}; there is no scheduling problem."
            logs = shell.kubectl("logs", pod.name, namespace=pod.namespace, flags=("--all-containers", "--previous"))
            steps = [f"Read why the container ended: `{logs}`."] if pod.restarts and is_down(pod) else []
            return PodExplanation(ref, "running", summary, next_steps=steps)
        if pod.node:
            return self._starting(pod, ref)
        if queued := self._queued(jobs_of(pod, self._investigator.state)):
            is_gated = pod.spec.scheduling_gates
            return explain_queued(queued, ref, "gated" if is_gated else "unschedulable" if queued.pod else "not_tried")
        if gates := humanize.and_list([gate.name for gate in pod.spec.scheduling_gates]):
            summary = f"{name} has the scheduling gate {gates}, so the scheduler has not tried it."
            step = "Check the controller that set the gate. That controller must remove it."
            return PodExplanation(ref, "gated", summary, next_steps=[step])
        return self._rejected(pod, ref) or self._provisioning(pod, ref) or self._not_tried(pod, ref)

    def queued(self, namespace: str, kind: str, name: str) -> PodExplanation | None:
        """None unless a queue or a gang scheduler holds this workload."""
        incident = self._queued(jobs_named(self._investigator.state, namespace, kind, name))
        return explain_queued(incident) if incident else None

    def job(self, kind: Resource, namespace: str, name: str) -> PodExplanation | None:
        """None if there is no such Workload or PodGroup."""
        state = self._investigator.state
        named = jobs_named(state, namespace, kind.kind, name)
        if (job := next((job for job in reversed(named) if job.resource == kind.name), None)) is None:
            return None
        if incident := self._queued([job]):
            return explain_queued(incident)
        active = (pod for pod in state.pods.values() if not (pod.ended_at or pod.gone_at or pod.deleting_since))
        pods = [pod for pod in active if pod.namespace == namespace and job in jobs_of(pod, state)]
        waiting = oldest_waiting(pods)
        return explain_not_queued(job, pods, self.pod(waiting) if waiting else None)

    def _queued(self, jobs: list[QueuedJob]) -> Bundle | None:
        for job in jobs:
            for pod in members_of(job, self._investigator.state):  # The job's incident shows one of them.
                self._bundles(pod)
            for bundle in self._bundles(job):
                if bundle.cause is Cause.QUEUED and bundle.resolved_at is None:
                    return bundle
        return None

    def kill(self, pod: PodRecord) -> Bundle | None:
        """The pod's latest incident of a killed container, unless that container has been up for long since."""
        kills = (bundle for bundle in self._bundles(pod) if bundle.container and not bundle.withdrawn)
        current = (kill for kill in kills if kill.resolved_at is None or is_down(pod) or self._may_recur(pod, kill))
        return max(current, key=lambda kill: kill.last_seen, default=None)

    def _may_recur(self, pod: PodRecord, kill: Bundle) -> bool:
        """A slow leak takes hours to fill its limit, so its loop goes on until a run has lasted far longer."""
        ran = kill.oom.kills[-1].ran_seconds if kill.oom and kill.oom.kills else None
        if not ran or pod.ended_at or restart_count(pod) < 2:
            return False
        return self.now - kill.last_seen < min(timedelta(seconds=2 * ran), _SLOWEST_LOOP)

    def _bundles(self, pod: PodRecord | QueuedJob) -> list[Bundle]:
        # The investigator returns a bundle only once.
        if pod.key not in self._bundles_by_pod:
            bundles = self._bundles_by_pod[pod.key] = []
            for outcome in reconcile_in_memory(self._investigator, only=pod.key, requests=self.needs):
                bundles += outcome.revisions
                self._sheets |= outcome.sheets
                for scheduling in filter(None, (bundle.scheduling for bundle in outcome.revisions)):
                    scheduling.attach(self._sheets)
        return self._bundles_by_pod[pod.key]

    @property
    def now(self) -> datetime:
        return self._investigator.state.now or LATEST

    def events_in(self, namespace: str) -> list[ObservedEvent]:
        events = (event for event in self._events if event.subject.namespace == namespace)
        return sorted(events, key=lambda event: event.last)

    def _starting(self, pod: PodRecord, ref: PodRef) -> PodExplanation:
        named = (event for event in self.events_in(pod.namespace) if event.subject.name == pod.name)
        events = [event for event in named if event.subject.uid in ("", pod.uid)]
        awaited = "a volume" if any(event.reason in _VOLUME_REASONS for event in events) else "its kubelet"
        awaited = ("an image" if "Image" in pod.waiting else awaited) + (f" ({pod.waiting})" if pod.waiting else "")
        summary = f"Pod {ref} is scheduled to node {pod.node} and waits for {awaited}; the scheduler is not the cause."
        reasoning = [f"{event.reason}: {humanize.one_line(event.text, 600)}." for event in events[-3:]]
        return PodExplanation(ref, "starting", summary, reasoning)

    def _rejected(self, pod: PodRecord, ref: PodRef) -> PodExplanation | None:
        for bundle in self._bundles(pod):
            if bundle.scheduling and bundle.node is None:
                parts = bundle.summary, bundle.reasoning, bundle.next_steps, bundle.scheduling
                return PodExplanation(ref, "unschedulable", *parts)
        return None

    def _provisioning(self, pod: PodRecord, ref: PodRef) -> PodExplanation | None:
        for claim in claims_of(pod, self.inventory.at(LATEST)):
            if (node := claim.metadata.annotations.selected_node) and not claim.is_bound:
                summary = (
                    f"Pod {pod.qualified_name} waits for claim {claim.metadata.name} to be provisioned; "
                    f"the scheduler has chosen node {node} and is not the cause."
                )
                step = f"Check the provisioner of the storage class {claim.spec.storage_class_name}."
                return PodExplanation(ref, "starting", summary, next_steps=[step])
        return None

    def _not_tried(self, pod: PodRecord, ref: PodRef) -> PodExplanation:
        cluster, scheduling = self.inventory.at(LATEST), Scheduling(message="")
        verdict, history = SchedulerVerdict(rejected=False), self.inventory.history
        own = self.redactor.for_sentences
        assessment, scheduling.nodes = assess(pod, cluster, verdict, at=self.now, history=history, redact=own.text)
        sheet_summary.apply(scheduling, check_against_usage(own.view(assessment), self.needs))
        nodes = f"{assessment.sheet.eligible} of {humanize.plural(len(cluster.nodes), 'node')}"
        summary = f"No scheduler has tried pod {pod.qualified_name} yet; it would fit on {nodes}."
        scheduler = pod.spec.scheduler_name or "default-scheduler"
        step = f"If the pod is more than a few seconds old, check that a scheduler named {scheduler} is running."
        reasoning, steps = list(sheet_summary.reasoning(scheduling)), [step, *sheet_summary.advice(scheduling)]
        if pod.spec.resource_claims:
            steps[:0] = claim_steps(pod, cluster)
        return PodExplanation(ref, "not_tried", summary, reasoning, steps, scheduling)


def oldest_waiting(pods: Iterable[PodRecord]) -> PodRecord | None:
    waiting = (
        pod for pod in pods if pod.phase != "Running" and not (pod.ended_at or pod.gone_at or pod.deleting_since)
    )
    return min(waiting, key=lambda pod: (bool(pod.node), pod.created_at or pod.at, pod.name), default=None)


def is_down(pod: PodRecord) -> bool:
    """Whether a container waits, or has ended and is not ready again. A crash loop alternates between the two."""
    return not pod.ended_at and bool(pod.waiting or (pod.restarts and not pod.is_ready))


def restart_count(pod: PodRecord) -> int:
    """Of the container that has restarted most."""
    ends = (restarts.ends_seen for restarts in (pod.restarts or {}).values())
    return max((ranges[-1][1] + 1 for ranges in ends if ranges), default=0)


def explain_kill(kill: Bundle, state: PodState, *, opening: str = "") -> PodExplanation:
    summary = f"{opening} {kill.summary}".lstrip()
    return PodExplanation(kill.pod, state, summary, [*kill.reasoning], [*kill.next_steps], kill_cause=kill.cause)

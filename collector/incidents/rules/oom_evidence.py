"""What the kernel, the node and the samples show of the moment of one kill."""

from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

from collector.incidents.evidence.kernel_reports import ReportedKill
from collector.incidents.evidence.kills import Termination
from collector.incidents.evidence.record import FailureRecord
from collector.incidents.parsers import kernel
from collector.incidents.parsers.kernel import KernelKill, OomScope
from collector.incidents.rules import oom_victims
from collector.incidents.rules.oom_victims import SAME_TIME, Victim
from collector.kernel import cgroups
from collector.kernel.events import NODE_KILL
from collector.kernel.reports import NodeKill as NodeReport
from collector.signals import names
from collector.signals.allocatable import PodsHeadroom
from collector.signals.container_usage import RunUsage
from collector.state.events import ObservedEvent
from collector.state.node_history import NodeKill

# The kubelet checks every 10 s, so its eviction races with the kernel's kill.
_RECLAIM_WINDOW = timedelta(seconds=30)


def usage_of(record: FailureRecord, container: str, kill: Termination) -> RunUsage:
    series = record.curve(names.container_memory(container))
    return RunUsage.of(series, kill.started_at, kill.at, record.runs.get(container, ()))


def node_kill(record: FailureRecord, container: str, kill: Termination) -> NodeKill:
    spec = record.pod.spec.container(container) if record.pod else None
    image = spec.image.partition("@")[0].rpartition("/")[2].partition(":")[0] if spec else ""
    has_limit = kill.limit is not None or spec is None
    return NodeKill(kill.at, record.qualified_name, container, kill.reported_oom, has_limit, image)


@dataclass(frozen=True)
class OomEvidence:
    record: FailureRecord
    container: str
    kill: Termination

    @cached_property
    def usage(self) -> RunUsage:
        return usage_of(self.record, self.container, self.kill)

    @property
    def at_limit(self) -> bool:
        return self.kill.limit is not None and self.usage.is_near(self.kill.limit)

    @property
    def rising_to_limit(self) -> bool:
        return self.kill.limit is not None and self.usage.was_rising_to(self.kill.limit)

    @property
    def has_no_limit(self) -> bool:
        return self.kill.limit is None and not self.is_limit_unknown

    @property
    def is_limit_unknown(self) -> bool:
        """A spec that was left out of the input proves nothing."""
        return self.kill.limit is None and not (self.record.pod and self.record.pod.spec.containers)

    @cached_property
    def allocatable(self) -> int | None:
        return self.record.node_history.allocatable_memory(self.kill.at)

    @property
    def is_limit_above_allocatable(self) -> bool:
        return bool(self.kill.limit and self.allocatable and self.kill.limit > self.allocatable)

    @cached_property
    def headroom(self) -> PodsHeadroom | None:
        return PodsHeadroom.of(self.record.curve(names.ALLOCATABLE_MEMORY), self.usage, self.allocatable)

    @property
    def under_pressure(self) -> bool:
        history, at = self.record.node_history, self.kill.at
        return history.had("MemoryPressure", at) or any(
            event.reason == "EvictionThresholdMet"
            and event.text.endswith("memory")
            and event.happened_between(at - _RECLAIM_WINDOW, at + SAME_TIME)
            for event in history.events
        )

    @cached_property
    def kernel_kills(self) -> list[KernelKill]:
        """The logged kills that name this container, or else those that may be of this container."""
        if isinstance(self.kill, ReportedKill):
            return [KernelKill.of(self.kill.report)]
        if not self._logged:
            return []
        if named := [kill for kill in self._logged if self.is_named_by(kill)]:
            return named
        unnamed = [kill for kill in self._logged if self.is_named_by(kill) is None and self._fits_in_limit(kill)]
        is_victim = self.node_oom_victim is Victim.THIS_KILL
        return [kill for kill in unnamed if is_victim or kill.scope is not OomScope.NODE]

    @property
    def is_named_by_kernel(self) -> bool:
        """Whether more than the time links `kernel_kills` to this container."""
        if isinstance(self.kill, ReportedKill):
            return self.kill.is_named
        return any(map(self.is_named_by, self.kernel_kills))

    @property
    def kernel_scopes(self) -> set[OomScope]:
        return {kill.scope for kill in self.kernel_kills if kill.scope}

    @cached_property
    def system_oom(self) -> ObservedEvent | None:
        return min(self._now("SystemOOM"), key=lambda event: oom_victims.distance(event, self.kill.at), default=None)

    @cached_property
    def node_oom_victim(self) -> Victim | None:
        """Whom the kernel killed, if the whole node ran out of memory at that time."""
        if not self.record.node_history.events:
            return None
        named = [self.is_named_by(kill) for kill in self._logged if kill.scope is OomScope.NODE]
        if set(named) == {False} and len(named) >= len(self._now("SystemOOM")):
            return Victim.ANOTHER_KILL
        # The kubelet and node-problem-detector report the same kills, and either can lose a report.
        by_kernel = [event for event in self._events("OOMKilling") if self._may_be_own_node_oom(event)]
        own, on_node = node_kill(self.record, self.container, self.kill), self.record.node_history.kills
        found = {oom_victims.victim_of(reports, own, on_node) for reports in (self._events("SystemOOM"), by_kernel)}
        return next((victim for victim in Victim if victim in found), None)

    def is_named_by(self, logged: KernelKill) -> bool | None:
        """None if the kernel's message cannot be compared with this container."""
        if logged.container_id and (own := cgroups.container_id(self.kill.container_id)):
            return logged.container_id == own
        if logged.pod_uid and self.record.about.uid:
            return logged.pod_uid == self.record.about.uid
        return False if logged.is_outside_pods else None

    @cached_property
    def _logged(self) -> list[KernelKill]:
        """The agent and node-problem-detector may report the same kill, and the agent knows more of it."""
        if not self.record.node_history.events:
            return []
        reports = (event.report for event in (*self._now(NODE_KILL), *self._now("OOMKilling")))
        full = [KernelKill.of(report) for report in reports if isinstance(report, NodeReport)]
        quoted = kernel.parse(event.text for event in self._now("OOMKilling") if not event.report)
        return [*full, *(kill for kill in quoted if all(kill.pid != other.pid for other in full))]

    def _fits_in_limit(self, logged: KernelKill) -> bool:
        """A process cannot have held more than its container's limit."""
        return not (self.kill.limit and logged.resident_bytes and logged.resident_bytes > self.kill.limit)

    def _may_be_own_node_oom(self, event: ObservedEvent) -> bool:
        return any(kill.scope is OomScope.NODE and self._fits_in_limit(kill) for kill in kernel.parse([event.text]))

    def _events(self, reason: str) -> list[ObservedEvent]:
        return [event for event in self.record.node_history.events if event.reason == reason]

    def _now(self, reason: str) -> list[ObservedEvent]:
        return [event for event in self._events(reason) if oom_victims.coincides(event, self.kill.at)]

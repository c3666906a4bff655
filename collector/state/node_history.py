"""What happened to one node: its states, the transitions of its conditions, its events and its kills."""

from bisect import bisect_right
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import groupby

import msgspec

from collector.kube import quantity
from collector.kube.configz import KubeletConfig
from collector.kube.meta import earliest, to_utc
from collector.kube.node import Node
from collector.signals import names
from collector.signals.thresholds import Thresholds
from collector.state.events import ObservedEvent, merge_events
from collector.util import value_history
from collector.util.value_history import Timestamped

PRESSURES = ("MemoryPressure", "DiskPressure", "PIDPressure")
# The kubelet reports its status every 10 s, so a condition can change after the eviction that it caused.
REPORTING_LAG = timedelta(seconds=15)
_TRANSITION_EVENTS = {
    "NodeHasInsufficientMemory": ("MemoryPressure", "True"),
    "NodeHasSufficientMemory": ("MemoryPressure", "False"),
    "NodeHasDiskPressure": ("DiskPressure", "True"),
    "NodeHasNoDiskPressure": ("DiskPressure", "False"),
    "NodeHasInsufficientPID": ("PIDPressure", "True"),
    "NodeHasSufficientPID": ("PIDPressure", "False"),
}
_MAX_TRANSITIONS_OF_A_CONDITION = 100
_MAX_KILLS = 100
_OOM_REASONS = ("SystemOOM", "OOMKilling")
# Kills this far apart can both be matched to one OOM report.
_SAME_OOM = timedelta(seconds=20)


class Transition(msgspec.Struct, frozen=True, order=True, array_like=True, gc=False):
    condition: str
    at: datetime
    status: str


class NodeKill(msgspec.Struct, frozen=True, order=True, array_like=True, gc=False):
    """A container's kill, with what helps to tell which of several kills a node's OOM report is about."""

    at: datetime
    pod: str
    container: str
    reported_oom: bool
    has_limit: bool
    image: str  # Without its registry, path and tag.

    @property
    def identity(self) -> tuple[datetime, str, str]:
        return self.at, self.pod, self.container


class NodeHistory(msgspec.Struct, omit_defaults=True):
    states: list[Timestamped[Node]] = []
    configs: list[Timestamped[KubeletConfig]] = []
    capacities: list[Timestamped[dict[str, int]]] = []
    transitions: list[Transition] = []
    events: list[ObservedEvent] = []
    gone_at: datetime | None = None
    kills: list[NodeKill] = []

    @classmethod
    def of_node(cls, node: Node, at: datetime, *, deleted: bool) -> "NodeHistory":
        transitions = [
            Transition(condition.type, changed, condition.status)
            for condition in node.status.conditions
            if (changed := to_utc(condition.last_transition_time))
        ]
        # Without the resourceVersion, a heartbeat is not a new state.
        state = msgspec.structs.replace(node, metadata=msgspec.structs.replace(node.metadata, resource_version=""))
        return cls(states=[Timestamped(at, state)], transitions=sorted(transitions), gone_at=at if deleted else None)

    @classmethod
    def of_event(cls, event: ObservedEvent) -> "NodeHistory":
        if event.reason not in _TRANSITION_EVENTS:
            return cls(events=[event])
        condition, status = _TRANSITION_EVENTS[event.reason]
        return cls(transitions=[Transition(condition, at, status) for at in event.times], events=[event])

    def merged(self, other: "NodeHistory") -> "NodeHistory":
        conditions = groupby(
            sorted({*self.transitions, *other.transitions}), key=lambda transition: transition.condition
        )
        return NodeHistory(
            states=value_history.merge(self.states, other.states),
            configs=value_history.merge(self.configs, other.configs),
            capacities=value_history.merge(self.capacities, other.capacities),
            transitions=[
                transition for _, group in conditions for transition in list(group)[-_MAX_TRANSITIONS_OF_A_CONDITION:]
            ],
            events=merge_events(self.events, other.events),
            gone_at=max(filter(None, (self.gone_at, other.gone_at)), default=None),
            kills=sorted({*self.kills, *other.kills})[-_MAX_KILLS:] if other.kills else self.kills,
        )

    def without_repeats(self) -> "NodeHistory":
        """For comparing two histories: a state that was seen twice counts once."""
        return msgspec.structs.replace(
            self, states=value_history.changes(self.states), configs=value_history.changes(self.configs)
        )

    def around(self, moments: Sequence[datetime], before: timedelta, after: timedelta) -> "NodeHistory":
        """The part that matters for failures at these times."""
        transitions: set[Transition] = set()
        for _, group in groupby(self.transitions, key=lambda transition: transition.condition):
            changes = list(group)
            for at in moments:
                index = bisect_right(changes, at, key=lambda transition: transition.at)
                transitions.update(changes[max(0, index - 2) : index])
                # The first later transition to each status: when the pressure began, and when it ended.
                transitions.update({transition.status: transition for transition in reversed(changes[index:])}.values())
        events = [
            event for event in self.events if any(event.first - after <= at <= event.last + before for at in moments)
        ]
        reported = [at + REPORTING_LAG for at in moments]
        last_up = [state.since for at in moments if (state := self._last_state_up(at))]
        transitions.update(transition for at in moments for transition in self._outage(at)[:2])
        ooms = [at for at in moments if self.reports_oom_near(at)]
        return NodeHistory(
            states=value_history.states_at(self.states, [*reported, *last_up]),
            configs=value_history.states_at(self.configs, reported),
            capacities=value_history.states_at(self.capacities, reported),
            transitions=sorted(transitions),
            events=events,
            gone_at=self.gone_at,
            kills=[kill for kill in self.kills if any(abs(kill.at - at) <= _SAME_OOM for at in ooms)] if ooms else [],
        )

    def reports_oom_near(self, at: datetime) -> bool:
        return any(
            event.reason in _OOM_REASONS and event.first - _SAME_OOM <= at <= event.last + _SAME_OOM
            for event in self.events
        )

    def allocatable_memory(self, at: datetime) -> int | None:
        """What the node can give to all its pods. Without the Node, the size of their cgroup in the samples."""
        node = self.node_at(at)
        declared = quantity.to_int(node.status.allocatable.get("memory")) if node else None
        return declared or self.thresholds_at(at).capacity.get(names.ALLOCATABLE_MEMORY)

    def was_cordoned_while_up(self, at: datetime) -> bool:
        """Whether the node was taken out of service on purpose. A repair also cordons a node, but after it failed."""
        if state := self._last_state_up(at):
            return state.value.is_cordoned
        return self.reported_cordon(at) is not None

    def reported_cordon(self, at: datetime) -> datetime | None:
        """When the kubelet first reported the cordon that held at this time. It reports it again when it restarts."""
        cordons = [event for event in self.events if event.reason in ("NodeSchedulable", "NodeNotSchedulable")]
        since = None
        for time, reason in sorted((time, event.reason) for event in cordons for time in event.times if time <= at):
            since = (since or time) if reason == "NodeNotSchedulable" else None
        return since

    @property
    def is_unschedulable(self) -> bool:
        last = self.states[-1] if self.states else None
        return last is not None and last.value.spec.unschedulable and not (self.gone_at and self.gone_at >= last.since)

    def not_ready_since(self, at: datetime) -> datetime | None:
        return next((transition.at for transition in self._outage(at) if transition.status != "True"), None)

    def became_ready_between(self, start: datetime, end: datetime) -> bool:
        return any(t.condition == "Ready" and t.status == "True" and start < t.at <= end for t in self.transitions)

    def was_deleted_before(self, at: datetime) -> bool:
        """Whether the node was deleted by then, and no node has reused its name."""
        return (
            self.gone_at is not None and self.gone_at < at and all(state.since <= self.gone_at for state in self.states)
        )

    def node_at(self, at: datetime) -> Node | None:
        return value_history.value_at(self.states, at + REPORTING_LAG)

    def thresholds_at(self, at: datetime) -> Thresholds:
        node, config = self.node_at(at), value_history.value_at(self.configs, at + REPORTING_LAG)
        capacity = value_history.value_at(self.capacities, at + REPORTING_LAG) or {}
        return Thresholds(config, capacity, windows=node is not None and node.is_windows)

    def status_at(self, condition: str, at: datetime) -> str | None:
        changes = [
            transition.status
            for transition in self.transitions
            if transition.condition == condition and transition.at <= at
        ]
        return changes[-1] if changes else None

    def is_under_pressure(self, at: datetime) -> bool:
        return any(self.status_at(condition, at) == "True" for condition in PRESSURES)

    def had(self, condition: str, at: datetime) -> bool:
        return self.status_at(condition, at) == "True" or any(
            transition.condition == condition
            and transition.status == "True"
            and at <= transition.at <= at + REPORTING_LAG
            for transition in self.transitions
        )

    def relieved_at(self, conditions: Sequence[str], after: datetime) -> datetime | None:
        """When the last of these conditions ended, or the node was deleted."""
        ended = [
            earliest(
                t.at for t in self.transitions if t.condition == condition and t.status == "False" and t.at > after
            )
            for condition in conditions
        ]
        gone_at = self.gone_at if self.gone_at and self.gone_at >= after else None
        return earliest((max(filter(None, ended)) if ended and all(ended) else None, gone_at))

    def _last_state_up(self, at: datetime) -> Timestamped[Node] | None:
        return next((state for state in reversed(self.states) if state.since <= at and not state.value.is_down), None)

    def _outage(self, at: datetime) -> list[Transition]:
        """The transitions of Ready since it last became True, with that one. Empty if the node was Ready."""
        changes = [t for t in self.transitions if t.condition == "Ready" and t.at <= at]
        last_ready = max((index for index, change in enumerate(changes) if change.status == "True"), default=0)
        return changes[last_ready:] if changes and changes[-1].status != "True" else []

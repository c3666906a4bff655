"""Arranges the incidents that are related to one incident: its chain of causes, and its node's episode."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from collector.incidents.model.bundle import Incident

MAX_LINKED = 2000  # How many linked incidents the store reads at one step.


@dataclass(frozen=True)
class WorkloadImpact:
    """How many pods one workload lost, and the longest time from a pod's removal until its replacement was ready."""

    namespace: str
    workload: str
    pods: int
    recovered: int
    seconds: int | None


@dataclass(frozen=True)
class RelatedIncidents:
    chain: list[tuple[int, Incident]]  # (depth, incident), causes first. Empty if nothing is linked.
    episode: list[Incident]
    impacts: list[WorkloadImpact]

    @property
    def may_be_cut(self) -> bool:
        return max(len(self.chain), len(self.episode)) >= MAX_LINKED

    @classmethod
    def of(cls, incident: Incident, others: Iterable[Incident]) -> "RelatedIncidents":
        known = {other.id: other for other in (*others, incident) if not other.withdrawn}
        oldest_first = sorted(known.values(), key=lambda other: (other.first_seen, other.id))
        effects = defaultdict(list)
        for effect in oldest_first:
            effects[effect.caused_by].append(effect)
        root, visited = incident, {incident.id}
        while root.caused_by in known and root.caused_by not in visited:
            root = known[root.caused_by]
            visited.add(root.id)
        chain = list(_descend(root, effects, 0, set()))
        episode_ids = {end.episode.id for end in (incident, root) if end.episode}
        episode = [other for other in oldest_first if other.episode and other.episode.id in episode_ids]
        related = (*episode, *(linked for _, linked in chain))
        removals = {other.id: other for other in related if other.episode or other.recovery}
        return cls(chain if len(chain) > 1 else [], episode, list(_impacts(removals.values())))


def _descend(
    incident: Incident, effects: dict[str | None, list[Incident]], depth: int, visited: set[str]
) -> Iterator[tuple[int, Incident]]:
    if incident.id not in visited:
        visited.add(incident.id)
        yield depth, incident
        for effect in effects.get(incident.id, ()):
            yield from _descend(effect, effects, depth + 1, visited)


def _impacts(removals: Iterable[Incident]) -> Iterator[WorkloadImpact]:
    by_workload = defaultdict(list)
    for removal in removals:
        workload = str(removal.workload or f"Pod/{removal.pod and removal.pod.name}")
        by_workload[removal.namespace, workload].append(removal)
    for (namespace, workload), incidents in sorted(by_workload.items()):
        recoveries = (removal.recovery for removal in incidents if removal.recovery)
        ready = [recovery.seconds for recovery in recoveries if recovery.seconds is not None]
        seconds = max(ready) if len(ready) == len(incidents) else None
        yield WorkloadImpact(namespace, workload, len(incidents), len(ready), seconds)

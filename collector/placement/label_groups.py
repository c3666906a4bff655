"""Groups the pods that share a namespace and labels, so that a selector is matched once per group and not per pod."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime

from collector.kube.records import PodRecord
from collector.kube.selectors import Labels


class LabelGroup:
    """The pods of a group that take room on a node at one moment."""

    __slots__ = ("anti_affinities", "by_node", "labels", "namespace", "nodes_of_active_pods", "pods")

    def __init__(
        self,
        namespace: str,
        labels: Labels,
        pods: Iterable[PodRecord],
        is_terminating: Callable[[PodRecord], bool] = lambda _: False,
    ) -> None:
        self.namespace, self.labels = namespace, labels
        self.pods = sorted(pods, key=lambda pod: pod.name, reverse=True)
        self.nodes_of_active_pods = [pod.node for pod in self.pods if not is_terminating(pod)]
        self.by_node = {pod.node: pod for pod in self.pods}
        # For each pod spec with anti-affinity: the terms, and one pod with that spec per node.
        by_spec: dict[int, dict[str, PodRecord]] = {}
        for pod in self.pods:
            if pod.spec.affinity and pod.spec.anti_affinity:
                by_spec.setdefault(id(pod.spec), {})[pod.node] = pod
        self.anti_affinities = [(next(iter(hosts.values())).spec.anti_affinity, hosts) for hosts in by_spec.values()]


@dataclass(slots=True, eq=False)
class LabelGroupMembers:
    """Every pod in the inventory that has these labels, whether it is pending, running or recently deleted."""

    labels: Labels
    changed_at: datetime
    keys: dict[str, None] = field(default_factory=dict)
    has_anti_affinity: bool = False
    cached: tuple[datetime, LabelGroup] | None = None  # The current group, and the `changed_at` that it was built for.

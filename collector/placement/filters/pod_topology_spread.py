"""Topology spread constraints that are not mere preferences."""

from collections.abc import Iterator

from collector.kube.constraints import SpreadConstraint
from collector.kube.records import PodRecord
from collector.placement.cluster import Cluster, NodeInfo
from collector.placement.filters import node_affinity, taint_toleration
from collector.placement.filters.base import Check, Note
from collector.placement.findings import Blocker

NAME = "PodTopologySpread"
REASONS = r"topology spread"


def prepare(pod: PodRecord, cluster: Cluster, unchecked: Note) -> Check | None:
    constraints = [each for each in pod.spec.topology_spread_constraints if each.when_unsatisfiable == "DoNotSchedule"]
    if not constraints:
        return None
    keys = {each.topology_key for each in constraints}
    labelled = [node for node in cluster.nodes.values() if keys <= node.labels.keys()]
    spreads = [_Spread(each, pod, cluster, labelled) for each in constraints]
    return lambda node: [blocker for spread in spreads for blocker in spread.blockers(node)]


class _Spread:
    def __init__(self, constraint: SpreadConstraint, pod: PodRecord, cluster: Cluster, nodes: list[NodeInfo]) -> None:
        self._key, self._max_skew = constraint.topology_key, constraint.max_skew
        if constraint.node_affinity_policy == "Honor":
            nodes = [node for node in nodes if not node_affinity.blockers(pod.spec, node)]
        # By default a tainted node counts, and can hold the minimum at zero.
        if constraint.node_taints_policy == "Honor":
            nodes = [node for node in nodes if not taint_toleration.untolerated(pod.spec, node.node)]
        domains = {node.name: node.labels[self._key] for node in nodes}
        self._counts = dict.fromkeys(domains.values(), 0)
        selector = constraint.label_selector and constraint.label_selector.narrowed(
            pod.labels, constraint.match_label_keys
        )
        if selector and not selector.is_empty:
            for other, node in cluster.pods(pod.namespace.__eq__, selector.matches):
                if node.name in domains and not cluster.source.is_terminating(other):
                    self._counts[domains[node.name]] += 1
        self._own = int(selector is not None and selector.matches(pod.labels))
        self._fewest = min(self._counts.values()) if len(self._counts) >= max(1, constraint.min_domains) else 0

    def blockers(self, node: NodeInfo) -> Iterator[Blocker]:
        if (domain := node.labels.get(self._key)) is None:
            yield Blocker(NAME, f"the node has no label {self._key}")
        elif (skew := (count := self._counts.get(domain, 0)) + self._own - self._fewest) > self._max_skew:
            detail = (
                f"its {self._key} has {count} such pods and the emptiest {self._fewest}, so the skew would pass maxSkew"
            )
            yield Blocker(NAME, detail, None, skew, self._max_skew)

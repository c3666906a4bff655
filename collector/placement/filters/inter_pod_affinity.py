"""The pod's affinity and anti-affinity to other pods, and theirs to it. Terminating pods count."""

from collections.abc import Callable, Iterator
from functools import cache

from collector.kube.constraints import PodAffinityTerm
from collector.kube.policy import Namespace
from collector.kube.records import PodRecord
from collector.kube.selectors import Labels
from collector.placement.cluster import Cluster, NodeInfo
from collector.placement.filters.base import Check, Note
from collector.placement.findings import Blocker

NAME = "InterPodAffinity"
REASONS = r"affinity rules|MatchInterPodAffinity"

# For each topology key and value, one pod that is the reason.
Domains = dict[str, dict[str, str]]


def prepare(pod: PodRecord, cluster: Cluster, unchecked: Note) -> Check | None:
    terms = _Terms(cluster, unchecked)
    wanted = _wanted(pod, terms)
    avoided = (
        ("its anti-affinity keeps it from", _avoided(pod, terms)),
        ("it is kept off by the anti-affinity of", _kept_off(pod, cluster, terms)),
    )

    def check(node: NodeInfo) -> Iterator[Blocker]:
        labels = node.labels
        for term in pod.spec.pod_affinity:
            if (value := labels.get(term.topology_key)) is None:
                yield Blocker(NAME, f"its affinity needs the label {term.topology_key}")
            elif wanted is not None and value not in wanted.get(term.topology_key, ()):
                yield Blocker(
                    NAME, f"its affinity needs a pod with {term.label_selector} in the same {term.topology_key}"
                )
        for why, domains in avoided:
            for key, holders in domains.items():
                if (value := labels.get(key)) in holders:
                    yield Blocker(NAME, f"{why} {holders[value]} in the same {key}")

    return check if pod.spec.pod_affinity or any(domains for _, domains in avoided) else None


class _Terms:
    def __init__(self, cluster: Cluster, unchecked: Note) -> None:
        self._cluster, self._unchecked = cluster, unchecked
        self._labels = cache(cluster.namespace_labels)

    def covers(self, term: PodAffinityTerm, owner: PodRecord, namespace: str) -> bool:
        if (selector := term.namespace_selector) is None:
            return namespace in (term.namespaces or (owner.namespace,))
        keys = {*selector.match_labels, *(each.key for each in selector.match_expressions)}
        if keys - {"kubernetes.io/metadata.name"} and not self._cluster.source.knows(Namespace):
            self._unchecked("the labels of namespaces were not seen")
        return namespace in term.namespaces or selector.matches(self._labels(namespace))

    def matches(self, term: PodAffinityTerm, owner: PodRecord, other: PodRecord) -> bool:
        return _selects(term, other.labels) and self.covers(term, owner, other.namespace)

    def pods(self, all_of: tuple[PodAffinityTerm, ...], owner: PodRecord) -> Iterator[tuple[PodRecord, NodeInfo]]:
        return self._cluster.pods(
            lambda namespace: all(self.covers(term, owner, namespace) for term in all_of),
            _selects_all(all_of),
        )


def _selects(term: PodAffinityTerm, labels: Labels) -> bool:
    return term.label_selector is not None and term.label_selector.matches(labels)


def _selects_all(terms: tuple[PodAffinityTerm, ...]) -> Callable[[Labels], bool]:
    if len(terms) == 1 and terms[0].label_selector is not None:
        return terms[0].label_selector.matches
    return lambda labels: all(_selects(term, labels) for term in terms)


def _wanted(pod: PodRecord, terms: _Terms) -> Domains | None:
    """None for the first pod of a group that wants to be with itself, which may go anywhere."""
    own = pod.spec.pod_affinity
    domains: Domains = {}
    for other, node in terms.pods(own, pod) if own else ():
        for term in own:
            _mark(domains, term, other, node)
    return None if not domains and all(terms.matches(term, pod, pod) for term in own) else domains


def _avoided(pod: PodRecord, terms: _Terms) -> Domains:
    domains: Domains = {}
    for term in pod.spec.anti_affinity:
        for other, node in terms.pods((term,), pod):
            _mark(domains, term, other, node)
    return dict(sorted(domains.items()))


def _kept_off(pod: PodRecord, cluster: Cluster, terms: _Terms) -> Domains:
    domains: Domains = {}
    of_template: dict[tuple[int, str], list[PodAffinityTerm]] = {}
    for other, node in cluster.pods_with_anti_affinity():
        if (template := (id(other.spec), other.namespace)) not in of_template:
            of_template[template] = [term for term in other.spec.anti_affinity if terms.matches(term, other, pod)]
        for term in of_template[template]:
            _mark(domains, term, other, node)
    return dict(sorted(domains.items()))


def _mark(domains: Domains, term: PodAffinityTerm, pod: PodRecord, node: NodeInfo) -> None:
    if (value := node.labels.get(term.topology_key)) is not None:
        holders, name = domains.setdefault(term.topology_key, {}), pod.qualified_name
        holders[value] = min(holders.get(value, name), name)

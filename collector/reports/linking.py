"""Decides where a name or a figure leads. A page draws the link, and every other format prints only the text."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from collector.incidents.model.bundle import Incident
from collector.incidents.model.finding import AFTER, BEFORE
from collector.privacy.fields import NameKind
from collector.privacy.namespace_filter import names_of
from collector.state.workloads import Workload

# A word, or two with a slash between them. A part of a path, an image or a label's value is none.
_WORD = re.compile(r"(?<![\w./:=@-])\w[\w.-]*+(?:/\w[\w.-]*+)?+(?![/=@]|:\w)")
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")
_IN_NAMESPACE = re.compile(r" in (?:namespace )?([a-z0-9-]{1,63})")
_NOT_WORKLOADS = ("Workload", "PodGroup", "PersistentVolumeClaim", "ResourceClaim")
# After these nouns, NAMESPACE/NAME is no pod.
_NOT_PODS = ("budget", "workload", "podgroup", "job", "set", "cluster")


@dataclass(frozen=True)
class Target:
    path: tuple[str, ...]
    parameters: Mapping[str, object]


class Link(str):
    """Text that leads to a page."""

    target: Target

    def __new__(cls, text: object, target: Target) -> Self:
        link = super().__new__(cls, text)
        link.target = target
        return link


def to_incidents(**filters: object) -> Target:
    return Target(("/",), filters)


def to_node(name: str, **filters: object) -> Target:
    return Target(("/nodes", name), filters)


def to_workload(namespace: str, workload: Workload | str, **filters: object) -> Target:
    kind, _, name = str(workload).partition("/")
    return Target(("/workloads", namespace, kind, name), filters)


def to_node_at(incident: Incident) -> Target | None:
    """The node's page for the time around the incident."""
    period = between(incident.first_seen - BEFORE, incident.last_seen + AFTER)
    return to_node(incident.node, cluster=incident.cluster, **period) if incident.node else None


def to_own_workload(incident: Incident) -> Target | None:
    workload = incident.workload if incident.namespace else None
    return to_workload(incident.namespace, workload, cluster=incident.cluster) if workload else None


def subject_filters(given: Mapping[str, object]) -> dict[str, object]:
    """The filters of the stats page that a list of incidents also takes, apart from the period."""
    return {name: value for name, value in given.items() if name in ("cluster", "namespace", "workload", "team")}


def between(since: datetime, until: datetime) -> dict[str, str]:
    """Keeps the fractions of a second, so that a count and the list behind it cover the same period."""
    return {name: at.isoformat().replace("+00:00", "Z") for name, at in (("since", since), ("until", until))}


def link(text: str | None, target: Target | None) -> str | None:
    return Link(text, target) if text and target else text


class KnownNames:
    """Finds an incident's pods, workloads and nodes in its sentences. The forms are those of `privacy/mentions.py`."""

    def __init__(self, incident: Incident, related: Iterable[Incident] = ()) -> None:
        self._incident = incident
        self._names: dict[NameKind, set[str]] = {NameKind.NAMESPACE: set(), NameKind.NODE: set()}
        for _, kind, name in names_of(incident):
            if kind in self._names and _NAME.fullmatch(name):
                self._names[kind].add(name)
        for other in related:
            self._names[NameKind.NAMESPACE].add(other.namespace)

    def split(self, text: str, *, lists_nodes: bool = False) -> Iterator[str]:
        """The pieces of the text, of which each name is a `Link`."""
        done = 0
        for match in _WORD.finditer(text):
            word, start = match[0].rstrip("."), match.start()
            noun = "node" if lists_nodes else text[max(0, start - 40) : start].lower().rstrip().rpartition(" ")[2]
            end = start + len(word)
            if target := self._target(word, noun, _IN_NAMESPACE.match(text, end)):
                yield from (text[done:start], Link(word, target))
                done = end
        yield text[done:]

    def _target(self, word: str, noun: str, in_namespace: re.Match[str] | None) -> Target | None:
        incident, namespaces = self._incident, self._names[NameKind.NAMESPACE]
        first, _, name = word.partition("/")
        if not name:
            # A node may be called "memory" or "worker".
            is_node = word in self._names[NameKind.NODE] and (noun == "node" or not word.isalnum() or _is_mixed(word))
            return to_node(word, cluster=incident.cluster) if is_node else None
        if not _NAME.fullmatch(name):
            return None
        if first[0].isupper():
            if in_namespace:
                is_workload = first not in _NOT_WORKLOADS
                return to_workload(in_namespace[1], word, cluster=incident.cluster) if is_workload else None
            return to_own_workload(incident) if word == str(incident.workload) else None
        if first == incident.namespace and f"{noun}/{name}" == str(incident.workload).lower() and noun != "pod":
            return to_own_workload(incident)
        if _NAME.fullmatch(first) and (noun == "pod" or (first in namespaces and not noun.endswith(_NOT_PODS))):
            return to_incidents(cluster=incident.cluster, namespace=first, pod=name)
        return None


def _is_mixed(word: str) -> bool:
    return not (word.isalpha() or word.isdigit())

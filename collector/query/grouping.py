"""An incident's state, and the keys by which alerts, reports and rankings group incidents."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from typing import NamedTuple

from collector.incidents.model.bundle import Incident
from collector.incidents.model.causes import Category
from collector.query.patterns import SHORT_LIVED_KINDS, WILDCARD, name_pattern, reason_of

# About the time that a cluster autoscaler needs to add a node.
BRIEF_WAIT = timedelta(minutes=2)
# A smaller group is quicker to read than to expand.
MIN_GROUP_SIZE = 10
_GENERATED_SUFFIX = re.compile(r"(?<=-)(?:[a-z0-9]*\d[a-z0-9]*|[bcdfghjklmnpqrstvwxz]{5})(?:-.*)?$|\d+$")


class IncidentState(StrEnum):
    OPEN = "open"
    RESOLVED = "resolved"
    BRIEF = "brief"
    WITHDRAWN = "withdrawn"


class GroupKey(NamedTuple):
    cluster: str
    namespace: str
    family: str
    cause: str
    reason: str


@dataclass(frozen=True)
class Representative:
    """One incident, or the newest incident of a group and the group's size."""

    incident: Incident
    count: int = 1


def state_of(incident: Incident) -> IncidentState:
    if incident.withdrawn:
        return IncidentState.WITHDRAWN
    if incident.resolved_at is None:
        return IncidentState.OPEN
    is_pending = incident.cause.is_wait and incident.category is Category.SCHEDULER_REJECTION
    is_brief = is_pending and incident.resolved_at - incident.first_seen <= BRIEF_WAIT
    return IncidentState.BRIEF if is_brief else IncidentState.RESOLVED


def family_name(name: str) -> str:
    """Cuts the name at its first part that may be generated. Families are stored, so this must not change."""
    return _GENERATED_SUFFIX.sub("*", name[:253], count=1)


def family_of(incident: Incident) -> str:
    """The workload as KIND/NAME. For a bare pod or a Job, `*` replaces the generated suffix of the name."""
    if not incident.namespace:
        return f"Node/{incident.node or '*'}"
    kind, name = _owner(incident)
    return f"{kind}/{family_name(name or '*') if kind in SHORT_LIVED_KINDS else name or '*'}"


def workload_pattern(namespace: str, node: str | None, kind: str | None, name: str | None) -> str:
    """Narrower than a family: `#` replaces only the generated parts, so Jobs with different words stay apart."""
    if not namespace:
        return f"Node/{node or WILDCARD}"
    kind, name = kind or "Pod", name or WILDCARD
    return f"{kind}/{name_pattern(name) if kind in SHORT_LIVED_KINDS else name}"


def workload_pattern_of(incident: Incident) -> str:
    return workload_pattern(incident.namespace, incident.node, *_owner(incident))


def group_key_of(incident: Incident) -> GroupKey:
    family, reason = workload_pattern_of(incident).replace(WILDCARD, "*"), reason_of(incident.cause, incident.summary)
    return GroupKey(incident.cluster, incident.namespace, family, incident.cause.value, reason)


def representatives(newest_first: Iterable[Incident], sizes: Mapping[GroupKey, int]) -> Iterator[Representative]:
    """A large group has one, at the place of its newest incident."""
    listed: set[GroupKey] = set()
    for incident in newest_first:
        if (size := sizes.get(key := group_key_of(incident), 0)) < MIN_GROUP_SIZE:
            yield Representative(incident)
        elif key not in listed:
            listed.add(key)
            yield Representative(incident, size)


def _owner(incident: Incident) -> tuple[str, str | None]:
    kind, name = (incident.workload.kind, incident.workload.name) if incident.workload else ("Pod", None)
    return kind, name or (incident.pod.name if incident.pod else None)

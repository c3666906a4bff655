"""One pod's removal, as the records of other pods see it."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from collector.incidents.model.bundle import PodRef
from collector.incidents.model.causes import Cause

# Sorts removals, or the pods of a controller: a time, and the pod's key.
Position = tuple[datetime, str]


@dataclass(frozen=True)
class Disruption:
    key: str
    pod: PodRef
    at: datetime
    cause: Cause
    conditions: tuple[str, ...]  # The node's pressure conditions. Empty unless it is a node-pressure eviction.
    node: str | None
    controller_uid: str
    to_cluster_time: timedelta
    priority: int | None
    preemptor: str  # The UID. Older schedulers give the namespace and name.
    replaced_by: str = field(default="", compare=False)  # The UID of the replacement that its record already has.

    @property
    def position(self) -> Position:
        return self.at, self.key

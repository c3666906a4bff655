"""Separates new failures, which alert, from the old failures that the first list of a namespace finds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from collector.incidents.model.bundle import Incident
from collector.observations import Cursor

_LABELS_ARRIVE_WITHIN = timedelta(minutes=5)


@dataclass
class AlertCutoff:
    started_at: datetime
    _watch_starts: dict[str, datetime] = field(default_factory=dict)

    def add_cursors(self, committed: Mapping[str, Cursor]) -> None:
        """A cursor is committed after everything that its list found, so a cursor marks the end of the first list."""
        self._watch_starts |= {stream: cursor.since for stream, cursor in committed.items()}

    def new_failure_at(
        self, previous: Incident | None, incident: Incident, now: datetime, *, was_routed: bool
    ) -> datetime | None:
        """When the failure that this revision adds began, or None. `was_routed` refers to the previous revision."""
        watched_since = self._watched_since(incident.namespace)
        # A wait's `last_seen` advances without a new failure. The cluster's times are whole seconds.
        happened_at = incident.first_seen if incident.cause.is_wait else incident.last_seen
        is_after_cutoff = happened_at >= (watched_since or self.started_at).replace(microsecond=0)
        # After the first list every failure is new, even if a node's slow clock dates the failure earlier.
        is_new = watched_since is not None or is_after_cutoff
        if previous is None:
            return incident.first_seen if is_new else None
        has_reopened = previous.resolved_at and not previous.withdrawn and not incident.resolved_at
        has_repeated = incident.occurrences > previous.occurrences and incident.last_seen > previous.last_seen
        if has_reopened or (has_repeated and not incident.cause.is_wait):
            return incident.last_seen if is_new else None
        is_newly_routed = not was_routed and not self._is_only_relabelled(previous, incident, now)
        return incident.first_seen if is_after_cutoff and (previous.withdrawn or is_newly_routed) else None

    def _is_only_relabelled(self, previous: Incident, incident: Incident, now: datetime) -> bool:
        """An upgrade or a namespace's new label gives a team to failures that ended earlier. They are no news."""
        old_before = max(self.started_at.replace(microsecond=0), now - _LABELS_ARRIVE_WITHIN)
        return incident.cause is previous.cause and (incident.resolved_at or old_before) < old_before

    def _watched_since(self, namespace: str) -> datetime | None:
        for scope in ("", f"/{namespace}"):
            if f"pods{scope}" in self._watch_starts and f"events{scope}" in self._watch_starts:
                return self._watch_starts[f"pods{scope}"]
        return None

"""The records of a standby, which reconciles nothing. It holds each one until the leader has stored its evidence."""

from dataclasses import dataclass, field
from datetime import datetime

from collector.incidents.engine.cache import RecordCache
from collector.incidents.engine.queue import WorkQueue
from collector.incidents.evidence.record import FailureRecord
from collector.redaction.redactor import Redactor
from collector.state.cluster_state import ClusterState


@dataclass
class HeldRecords:
    state: ClusterState
    cache: RecordCache
    queue: WorkQueue
    redactor: Redactor
    _changed_by: dict[str, datetime] = field(default_factory=dict)

    def hold(self, now: datetime) -> None:
        """Empties the queue, so that it shows which records change from now on."""
        opened = self.cache.entries.keys() - self._changed_by.keys()
        self._changed_by |= dict.fromkeys((*opened, *self.queue.queued), now)
        self.queue.queued.clear()

    def release(self) -> None:
        self._changed_by = {}
        self.queue.add(self.cache.entries)

    def drop_stored(self, *, stored_until: datetime, quiet_since: datetime) -> None:
        """Leaves what a list at `stored_until` would show, and all that came later. Call `hold` first."""
        state, entries = self.state, self.cache.entries
        pods = {key: state.pods[key] for key in entries if key in state.pods}
        state.replicas.keep_counts_of(state.inventory.forget(before=stored_until))
        state.queues.forget(gone_before=stored_until)
        for key, record in [(key, entry.record) for key, entry in entries.items()]:
            horizon = min(stored_until, quiet_since) if key in state.pods else stored_until
            if self._changed_by[key] <= horizon and not self._may_fail_unseen(record):
                del entries[key], self.cache.unloaded[key], self._changed_by[key]
                if not record.lacks_uid:  # Only the stored record knows which pod each of those events meant.
                    self.cache.merge(FailureRecord(key=key, subject=record.subject, own_events=record.own_events))
            elif key in pods and key not in state.pods:
                record.pod = self.redactor.view(pods[key]).merged(record.pod)

    def _may_fail_unseen(self, record: FailureRecord) -> bool:
        """Time alone can give a job or a node its first incident, and the store has no record before that."""
        if job := self.state.queues.jobs.get(record.key):
            return job.is_waiting or job.system == "coscheduling"
        return record.about.kind == "Node" and record.about.name in self.state.nodes

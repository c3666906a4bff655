"""Turns observations into revisions of incidents. Every caller runs the same loop:

    investigator.observe(observation)  # Cheap: updates the state and the cache, and queues the keys that it affects.

    for batch in investigator.batches(limit):
        stored = load(investigator.missing(batch))
        result = investigator.reconcile(batch, stored)

A burst of observations about one pod therefore costs one reconcile.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import Enum, auto
from itertools import islice
from typing import NamedTuple

from collector.incidents.engine.cache import RecordCache
from collector.incidents.engine.held_records import HeldRecords
from collector.incidents.engine.queue import WorkQueue
from collector.incidents.engine.reconciler import LINGER, Outcome, Reconciler
from collector.incidents.engine.router import ObservationRouter
from collector.incidents.enrich import audit, stored_usage
from collector.incidents.enrich.disruption_index import DisruptionIndex
from collector.incidents.enrich.sheets import SheetBuilder
from collector.incidents.evidence.record import FailureRecord
from collector.incidents.evidence.stored_usage import StoredUsage
from collector.kube.kinds import BUILT_IN, Kinds
from collector.kube.records import PodRecord
from collector.kube.teams import DEFAULT_TEAM_LABEL
from collector.observations import Observation
from collector.placement.model import MeasuredRequests
from collector.redaction.redactor import Redactor
from collector.state.cluster_state import ClusterState
from collector.state.node_history import NodeHistory

# As long as the API server keeps an event by default.
_EVENT_TTL = timedelta(hours=1)
_CROWD = 100


class _Stage(Enum):
    INDEX = auto()  # Every queued record is indexed before any is built, so that each bundle knows the others.
    PREPARE = auto()  # Returns the computing of sheets as a job.
    BUILD = auto()


class WorkBatch(NamedTuple):
    keys: list[str]
    stage: _Stage
    is_last: bool = False  # After this batch, everything that was observed before the pass began is reconciled.


class Missing(NamedTuple):
    """What a batch needs from the store."""

    records: list[str]
    requests: list[PodRecord]  # Pending pods, so that no remedy lowers a request below their measured usage.
    usage: list[PodRecord]  # Killed pods, for the curves of their runs and the versions of their workloads.


class Stored(NamedTuple):
    """The answer to `Missing`, by key. None says that the store has nothing."""

    records: Mapping[str, FailureRecord | None]
    requests: Mapping[str, MeasuredRequests | None]
    usage: Mapping[str, StoredUsage] = {}


@dataclass
class Result:
    outcomes: list[Outcome] = field(default_factory=list)
    # Slow work that is safe in a thread while observations go on. If nobody runs it, a later batch does it.
    jobs: list[Callable[[], None]] = field(default_factory=list)
    errors: dict[str, Exception] = field(default_factory=dict)  # By key. One odd pod must not stop the others.


class Investigator:
    def __init__(
        self,
        cluster: str,
        redactor: Redactor,
        *,
        live: bool = False,
        kinds: Kinds = BUILT_IN,
        team_label: str = DEFAULT_TEAM_LABEL,
    ) -> None:
        """A live run never ends and sees things in order, so its buffers drop their oldest entries."""
        self.cluster, self.redactor = cluster, redactor
        self.state = ClusterState(live=live, kinds=kinds, team_label=team_label)
        self._cache, self._disruptions = RecordCache(live=live), DisruptionIndex(self.state)
        self._queue, self._sheets = WorkQueue(self._cache.entries), SheetBuilder(self.state.inventory, redactor)
        parts = self._disruptions, self.state, self._cache, self._queue, self._sheets, redactor
        self._router, self._reconciler = ObservationRouter(*parts), Reconciler(cluster, *parts)
        self.held = HeldRecords(self.state, self._cache, self._queue, redactor)
        self._resumed: list[str] = []
        self.dropped_events = self._cache.normal_events.losses

    @property
    def backlog(self) -> int:
        return len(self._queue) or int(self._disruptions.has_changes)

    def is_queued(self, key: str) -> bool:
        return key in self._queue.queued

    def observe(self, observation: Observation) -> None:
        self._router.route(observation)

    def resume(self, records: Iterable[FailureRecord], *, only_if_observed: bool = False) -> None:
        """Takes the records that an earlier run left unfinished. An import must not resolve what it has not seen."""
        taken = list(filter(self._was_observed, records) if only_if_observed else records)
        for record in taken:
            self._cache.open(record.key, record.about)
            self._load(record.key, record)
            if record.about.kind == "Pod":  # A pod that is gone must keep the events that name it without its UID.
                self.state.pod_names.add(record.about.namespace, record.about.name, record.about.uid)
        self._resumed = [record.key for record in taken]
        (self._queue.add if only_if_observed else self._queue.add_background)(self._resumed)

    def batches(self, limit: int, *, only: str | None = None) -> Iterator[WorkBatch]:
        """One pass over the queue, or over the key `only`. New failures go first."""
        queued, entries, waiting = self._queue.queued, self._cache.entries, self._disruptions.waiting
        self._postpone_crowd()
        self._queue.promote_background()
        resumed, self._resumed = [key for key in self._resumed if key not in queued], []
        yield from (WorkBatch(keys, _Stage.INDEX) for keys in _chunks(resumed, limit))
        # Indexing a record can queue the records that it is linked to, so there is a second round for those.
        selected: dict[str, None] = {}
        for _ in range(2):
            self._queue.add(self._disruptions.take_outdated())
            due = [key for key, changed in queued.items() if (changed or key not in selected) and only in (None, key)]
            selected |= dict.fromkeys(due)
            yield from (WorkBatch(keys, _Stage.INDEX) for keys in _chunks(due, limit))
        # Sheets of a large cluster are slow, so pending pods go last.
        ordered = sorted(selected, key=lambda key: (key in waiting, bool(entries[key].record.published)))
        chunks = _chunks(ordered, limit)
        first = sum(key not in waiting and not entries[key].record.published for key in ordered)
        if len(ordered) - first >= limit // 2 > 0:
            # New failures do not wait for many revisions, and revisions keep the next failure waiting less long.
            chunks = _chunks(ordered[:first], limit) + _chunks(ordered[first:], limit // 2)
        *earlier, last = chunks or [[]]
        for keys in earlier:
            yield from self._build(keys)
            # A failure that arrives during a long pass does not wait for the end of the pass.
            if new := list(islice(self._cache.unloaded, limit)):
                yield WorkBatch(new, _Stage.INDEX)
                yield from self._build(new)
        yield from self._build(last, is_last=True)

    def missing(self, batch: WorkBatch) -> Missing:
        entries = [self._cache.entries[key] for key in batch.keys]
        unasked = [entry.record for entry in entries if not entry.has_loaded_requests and not entry.record.needs]
        pending = [record.pod for record in unasked if record.pod and record.key in self._disruptions.waiting]
        built = entries if batch.stage is _Stage.BUILD else ()
        killed = [entry.record.pod for entry in built if entry.record.pod and entry.ask_for_usage()]
        return Missing([entry.key for entry in entries if not entry.is_loaded], pending, killed)

    def reconcile(self, batch: WorkBatch, stored: Stored) -> Result:
        result = Result()
        for key in batch.keys:
            entry = self._cache.entries[key]
            if not entry.is_loaded:
                # A KeyError here is right: going on without the stored record would overwrite its evidence.
                self._load(key, stored.records[key])
            if key in stored.requests:
                entry.record.needs, entry.has_loaded_requests = stored.requests[key] or entry.record.needs, True
            try:
                if key in stored.usage:
                    stored_usage.copy_stored_usage(entry.record, stored.usage[key], self.redactor)
                    entry.usage_loaded_for = entry.usage_asked_for
                if batch.stage is _Stage.INDEX:
                    self._queue.mark_indexed(key)
                    self._reconciler.index(entry)
                elif batch.stage is _Stage.BUILD:
                    self._queue.done(key)
                    result.outcomes.append(self._reconciler.build(entry))
                elif job := self._sheets.job(entry.record, self.state.now):
                    result.jobs.append(job)
            except Exception as error:
                result.errors[key] = error
        return result

    @contextmanager
    def unloading_quiet(self) -> Iterator[list[Outcome]]:
        """Call when all outcomes are stored. Store what it yields, and the quiet records leave memory."""
        quiet = self._cache.take_quiet(self.state.now, self._queue.queued) if self.state.now else []
        yield [Outcome(entry.record, [], entry.unfinished, {}) for entry in quiet if not entry.is_stored]
        for entry in quiet:
            if not self.is_queued(entry.key):
                entry.unload()

    def forget(self) -> None:
        """Bounds memory in a long run. Call it between passes, while the watches are current."""
        if (now := self.state.now) is None:
            return
        horizon = now - LINGER
        for key, entry in list(self._cache.entries.items()):
            if key in self._queue or entry.reconciled_at is None or entry.reconciled_at >= horizon:
                continue
            if not entry.unfinished and entry.has_skipped_node_news and not entry.has_caught_up:
                entry.has_caught_up = True
                self._queue.add_background([key])
            elif not entry.unfinished:
                self._cache.remove(key)
                self._queue.subscribe(key, set())
                self._disruptions.remove(key)
            elif key not in self.state.pods and not entry.gone_at and entry.record.about.kind == "Pod":
                entry.record.missing_since = now
                self._queue.add([key])
        self._forget_state(now, horizon)

    def forget_held(self, *, stored_until: datetime, now: datetime) -> None:
        """As `forget`, for a standby. Nothing is dropped that was observed after `stored_until`."""
        self.held.drop_stored(stored_until=stored_until, quiet_since=now - LINGER)
        self._disruptions.take_outdated()
        self._forget_state(now, min(stored_until, now - LINGER))

    def _postpone_crowd(self) -> None:
        """An outage affects every open incident, and a cursor that waited for them all would be too old to resume from.

        A record that is not in memory has no unstored evidence of its own, and a restart reconciles it anyway.
        """
        self._queue.add(self._disruptions.take_outdated())
        if len(self._queue.queued) > _CROWD:
            stored = (key for key in self._queue.queued if not self._cache.entries[key].is_in_memory)
            self._queue.postpone(self._cache.by_failure_time(stored))

    def _forget_state(self, now: datetime, horizon: datetime) -> None:
        self._sheets.forget(before=horizon)
        self._cache.forget_unopened(before=now - _EVENT_TTL, now=now)
        self.state.forget(now=now, gone_before=horizon, has_evidence=self._cache.has_evidence)
        self._disruptions.forget()

    def _build(self, keys: list[str], *, is_last: bool = False) -> Iterator[WorkBatch]:
        self._queue.add(self._disruptions.take_outdated())
        if pending := [key for key in keys if key in self._disruptions.waiting]:
            yield WorkBatch(pending, _Stage.PREPARE)
        yield WorkBatch(keys, _Stage.BUILD, is_last)

    def _load(self, key: str, stored: FailureRecord | None) -> None:
        if not (entry := self._cache.entries[key]).is_loaded:
            entry.load(stored)
            if stored and stored.links.co_evicted:
                self._disruptions.co_evicted[key] = stored.links.co_evicted
        self._cache.unloaded.pop(key, None)

    def _was_observed(self, stored: FailureRecord) -> bool:
        """Whether the pod, a request about it, or a later state of its node was observed."""
        if stored.is_audit_log and not stored.about.namespace:
            return stored.about.name in self.state.nodes
        if stored.is_audit_log and self.state.same_name_pods(stored.qualified_name):
            return True
        if any(map(self._cache.has_record, audit.keys_read(stored))):
            return True
        states = self.state.nodes.get(stored.node or "", NodeHistory()).states
        has_later_node = bool(states) and not stored.has_reached(states[-1].since)
        # Text has no UIDs, so between text and JSON the pod's name is the only link.
        by_name = self._cache.has_evidence(stored.qualified_name) or self.state.same_name_pods(stored.key)
        if stored.job:
            job = stored.job.latest
            is_missing = self.state.availability.missing_since(job.resource, job.namespace, job.at)
            return stored.key in self.state.queues.jobs or is_missing is not None
        return has_later_node or bool(by_name) or stored.key in self.state.pods or self._cache.has_evidence(stored.key)


def reconcile_in_memory(
    investigator: Investigator, *, only: str | None = None, requests: MeasuredRequests | None = None
) -> Iterator[Outcome]:
    """The loop for a caller that has no store and no threads."""
    for batch in investigator.batches(1000, only=only):
        missing = investigator.missing(batch)
        stored = Stored(dict.fromkeys(missing.records), {pod.key: requests for pod in missing.requests})
        result = investigator.reconcile(batch, stored)
        for error in result.errors.values():
            raise error
        yield from result.outcomes


def _chunks(keys: list[str], size: int) -> list[list[str]]:
    return [keys[start : start + size] for start in range(0, len(keys), size)]

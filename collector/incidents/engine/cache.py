"""The open failure records. The evidence of a quiet one is only in the store, until something changes it."""

from collections import OrderedDict
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice, takewhile

from collector.incidents.engine.crash_buffer import CrashBuffer
from collector.incidents.enrich import stored_usage
from collector.incidents.evidence.record import FailureRecord, key_of
from collector.kube.meta import ObjectReference, earliest, latest
from collector.observations import Gap
from collector.state.events import ObservedEvent
from collector.state.normal_events import NormalEventBuffer

_MAX_UNOPENED = 20_000
# A failure's log, events and next status usually arrive within this time.
_QUIET_AFTER = timedelta(minutes=1)
# In a flood, records are unloaded sooner. Loading one again costs a fraction of reconciling it.
_MAX_RECENT, _UNLOADED_TOGETHER = 200, 50


@dataclass(slots=True)
class CacheEntry:
    """The record of a pod that has failed, with the state that is not stored."""

    key: str
    _record: FailureRecord | None
    # What stays of a record that is unloaded.
    _subject: ObjectReference | None = None
    _gone_at: datetime | None = None
    _event_hashes: tuple[int, ...] = ()
    is_loaded: bool = False  # Whether the stored record, if there is one, is merged in.
    is_stored: bool = False  # Whether the last reconcile went to the store.
    has_loaded_requests: bool = False
    # A hash of the evidence for which the stored usage was asked for, and read. More can arrive in between.
    usage_asked_for: int | None = None
    usage_loaded_for: int | None = None
    unfinished: bool = True
    reconciled_at: datetime | None = None
    needs_samples_until: datetime | None = None
    gaps_matter_until: datetime | None = None  # None while an incident is unresolved.
    node_matters_until: datetime | None = None  # None if any news of the node can change a verdict.
    has_skipped_node_news: bool = False
    has_caught_up: bool = False

    @property
    def record(self) -> FailureRecord:
        """Until the entry is loaded, this holds only the new evidence."""
        if self._record is None:
            self._record = FailureRecord(key=self.key, subject=self._subject)
        return self._record

    @property
    def is_in_memory(self) -> bool:
        return self._record is not None

    @property
    def gone_at(self) -> datetime | None:
        return earliest((self._gone_at, self._record.gone_at if self._record else None))

    def has_event(self, event: ObservedEvent) -> bool:
        if not self.is_loaded and _hash_of(event) in self._event_hashes:
            return True
        events = self._record.own_events if self._record else ()
        return any(known.identity == event.identity and known.merged(event) == known for known in events)

    def note_pod_changed(self) -> None:
        """The pod's new state is unstored evidence too, so the record counts as in memory."""
        self._record = self.record

    def load(self, stored: FailureRecord | None) -> None:
        if stored:
            self.record.merge(stored)
        self.is_loaded, self._gone_at = True, None

    def unload(self) -> None:
        self._subject, self._gone_at = self.record.subject, self.record.gone_at
        self._event_hashes = tuple(map(_hash_of, self.record.own_events))
        self._record, self.is_loaded = None, False

    def ask_for_usage(self) -> bool:
        evidence = stored_usage.needed_for(self.record)
        self.usage_asked_for = None if evidence is None else hash(evidence)
        return self.usage_asked_for != self.usage_loaded_for

    def is_affected_by_gap(self, gap: Gap) -> bool:
        # The first reconcile reads all gaps anyway.
        until = self.node_matters_until if gap.source == "summary" else self.gaps_matter_until
        return self.reconciled_at is not None and (until is None or gap.start <= until)

    def is_affected_by_pod_list(self, listed_at: datetime) -> bool:
        gone_at = self.gone_at
        return gone_at is None or gone_at > listed_at or (self.reconciled_at is not None and self.unfinished)


class RecordCache:
    """A record is opened when its pod fails. Until then its events and logs wait here, in case the pod does."""

    def __init__(self, *, live: bool) -> None:
        self.entries: dict[str, CacheEntry] = {}
        self.unloaded: dict[str, None] = {}  # The entries that have never been loaded. Oldest first.
        self.normal_events = NormalEventBuffer(bounded=live)
        self.crashes = CrashBuffer(live=live)
        self._unopened: dict[str, FailureRecord] = {}  # Least recently changed first.
        self._recent: OrderedDict[str, datetime] = OrderedDict()  # When each that may be unloaded was reconciled.

    def has_record(self, key: str) -> bool:
        return key in self.entries or key in self._unopened

    def has_evidence(self, key: str) -> bool:
        return self.has_record(key) or key in self.normal_events

    def has_event(self, event: ObservedEvent) -> bool:
        entry = self.entries.get(key_of(event.subject))
        return entry is not None and entry.has_event(event)

    def get(self, key: str) -> FailureRecord | None:
        if key in self.normal_events:
            self._unopened[key] = self._pop_unopened(key)
        return self.entries[key].record if key in self.entries else self._unopened.get(key)

    def open(self, key: str, subject: ObjectReference) -> CacheEntry:
        if key not in self.entries:
            self.entries[key] = CacheEntry(key, self._pop_unopened(key))
            self.entries[key].record.subject, self.unloaded[key] = subject, None
        return self.entries[key]

    def merge(self, update: FailureRecord) -> None:
        if entry := self.entries.get(update.key):
            entry.record.merge(update)
        else:
            record = self._pop_unopened(update.key)
            record.merge(update)
            self._unopened[update.key] = record

    def loaded(self, key: str) -> FailureRecord | None:
        entry = self.entries.get(key)
        return entry.record if entry and entry.is_loaded else None

    def in_memory(self) -> Iterator[CacheEntry]:
        """Includes every record of a node or a job, because only those of pods are unloaded."""
        return (entry for entry in self.entries.values() if entry.is_in_memory)

    def by_failure_time(self, keys: Iterable[str]) -> list[str]:
        """Failures that are close in time read the same samples, which are then unpacked only once."""

        def order(key: str) -> tuple[float, str]:
            until = self.entries[key].node_matters_until
            return until.timestamp() if until else 0, key

        return sorted(keys, key=order)

    def remove(self, key: str) -> None:
        del self.entries[key]
        self._recent.pop(key, None)

    def note_reconciled(self, key: str, at: datetime | None, *, may_unload: bool) -> None:
        self._recent.pop(key, None)
        if may_unload and at:
            self._recent[key] = at

    def take_quiet(self, now: datetime, queued: Container[str]) -> list[CacheEntry]:
        """The entries to unload. One that is queued comes back after its reconcile."""
        surplus = len(self._recent) - _MAX_RECENT
        keys = list(takewhile(lambda key: now - self._recent[key] >= _QUIET_AFTER, self._recent))
        if surplus >= max(_UNLOADED_TOGETHER, len(keys)):
            keys = list(islice(self._recent, surplus))
        for key in keys:
            del self._recent[key]
        return [self.entries[key] for key in keys if key not in queued]

    def forget_unopened(self, *, before: datetime, now: datetime) -> None:
        self.normal_events.forget(before=before)
        self.crashes.forget(before=before)
        surplus = len(self._unopened) - _MAX_UNOPENED
        for index, (key, record) in enumerate(list(self._unopened.items())):
            changed_at = latest((*(event.last for event in record.own_events), *(log.at for log in record.logs)))
            if not changed_at or changed_at < before:
                del self._unopened[key]
            elif index < surplus:
                del self._unopened[key]
                self.normal_events.note_dropped(now)

    def _pop_unopened(self, key: str) -> FailureRecord:
        record = self._unopened.pop(key, None) or FailureRecord(key=key)
        for event in self.normal_events.take(key):
            record.merge(FailureRecord.of_event(event))
        return record


def _hash_of(event: ObservedEvent) -> int:
    return hash((event.identity, event.count, event.last))

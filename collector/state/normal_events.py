"""Routine events of pods that have not failed. Most events are routine, so they are kept packed."""

import sys
from collections import OrderedDict
from datetime import datetime, timedelta

import msgspec
from msgspec.structs import replace

from collector.kube.event import Event, EventAnnotations, EventMeta, EventSource
from collector.kube.meta import ObjectReference
from collector.observations import Gap
from collector.redaction.redactor import Redactor
from collector.state.events import ObservedEvent
from collector.state.losses import EVENT_BUFFER, Losses

MAX_PODS = 20_000
_ROUTINE = frozenset(
    {"Scheduled", "SuccessfulAttachVolume", "AddedInterface", "Pulling", "Pulled", "Created", "Started"}
)
_EVENTS_PER_POD, _MAX_MESSAGE = 32, 4096
_RECENT = timedelta(minutes=15)
# As long as the API server keeps an event by default, and Inquest that of a pod that has not failed.
_EVENT_TTL = timedelta(hours=1)
_DROPPED = "Too many pods had events, so some events of pods that had not failed were dropped."


class _Entry(msgspec.Struct, gc=False):
    subject: ObjectReference
    last: datetime
    redactor: Redactor
    count: int = 0
    rows: bytes = b""  # Pairs of a `_Row` and the time at which it was seen, one after another.


class _Row(msgspec.Struct, array_like=True, gc=False):
    """What differs between the routine events of one pod."""

    name: str
    field_path: str
    type: str
    reason: str
    message: str
    first: datetime | None
    last: datetime | None
    count: int
    reporter: str
    host: str
    action: str
    related: ObjectReference | None
    annotations: EventAnnotations | None

    def event(self, subject: ObjectReference) -> Event:
        return Event(
            metadata=EventMeta(self.name, annotations=self.annotations),
            type=self.type,
            involved_object=replace(subject, field_path=self.field_path),
            reason=self.reason,
            message=self.message,
            first_timestamp=self.first,
            last_timestamp=self.last,
            count=self.count,
            source=EventSource(self.reporter, self.host),
            action=self.action,
            related=self.related,
        )


_encode, _ROWS = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(list[tuple[_Row, datetime]])
_PAIR, _LIST = b"\x92", b"\xdc"  # MessagePack's headers. That of a list is followed by its length, in two bytes.


def is_routine(event: Event) -> bool:
    """Whether the event only matters for a timeline, and shows no failure."""
    is_stop = event.reason == "Killing" and event.text.startswith("Stopping container ")
    return event.type in ("Normal", "") and (is_stop or event.reason in _ROUTINE) and event.subject.kind == "Pod"


class NormalEventBuffer:
    def __init__(self, *, bounded: bool) -> None:
        self._bounded = bounded
        self._pods: OrderedDict[str, _Entry] = OrderedDict()
        self.losses = Losses(EVENT_BUFFER, _DROPPED)

    def __contains__(self, uid: str) -> bool:
        return uid in self._pods

    def accepts(self, event: Event, at: datetime) -> bool:
        """A full buffer takes only recent events, so that a list or an expiry does not push out newer ones."""
        if not self._bounded or len(self._pods) < MAX_PODS or event.subject.uid in self._pods:
            return True
        if (age := at - (event.latest_time() or at)) < _RECENT:
            return True
        if age < _EVENT_TTL:
            self.note_dropped(at)
        return False

    def note_dropped(self, at: datetime) -> None:
        self.losses.add(at - _EVENT_TTL, at)

    def gap_of_pod(self, created_at: datetime | None, now: datetime) -> Gap | None:
        """The gap in which the pod may have lost an event that would otherwise still be here."""
        gap = self.losses.latest
        return gap if gap and gap.overlaps(max(created_at or now - _EVENT_TTL, now - _EVENT_TTL), None) else None

    def put(self, event: Event, at: datetime, redactor: Redactor) -> ObjectReference | None:
        """Returns the pod, or None if the event does not fit, as in a crash loop. It must then go into a record."""
        about, meta, text, last = event.subject, event.metadata, event.text, event.latest_time()
        subject = ObjectReference(
            "Pod", sys.intern(about.namespace or meta.namespace or "default"), about.name, about.uid
        )
        if len(text) > _MAX_MESSAGE:
            return None
        if (entry := self._pods.get(about.uid)) is None:
            entry = self._pods[about.uid] = _Entry(subject, last or at, redactor)
            if self._bounded and len(self._pods) > MAX_PODS:
                self._pods.popitem(last=False)
                self.note_dropped(at)
        elif entry.subject != subject or entry.count >= _EVENTS_PER_POD:
            return None
        row = _encode(
            _Row(
                meta.name,
                about.field_path,
                event.type,
                event.reason,
                text,
                event.first_time(),
                last,
                event.occurrences,
                event.reporter,
                event.host,
                event.action,
                event.related,
                meta.annotations,
            )
        )
        # Each new list repeats an event, and so does its expiry. A live run sees the copy that counts first.
        if not (self._bounded and last and row in entry.rows):
            entry.count, entry.rows = entry.count + 1, b"".join((entry.rows, _PAIR, row, _encode(at)))
            entry.last = max(entry.last, last or at)
        return subject

    def take(self, uid: str) -> list[ObservedEvent]:
        """Events are redacted only now, because few are ever taken."""
        if (entry := self._pods.pop(uid, None)) is None:
            return []
        rows = _ROWS.decode(_LIST + entry.count.to_bytes(2) + entry.rows)
        return [ObservedEvent.of(row.event(entry.subject), seen_at, entry.redactor) for row, seen_at in rows]

    def forget(self, *, before: datetime) -> None:
        for uid in [uid for uid, entry in self._pods.items() if entry.last < before]:
            del self._pods[uid]

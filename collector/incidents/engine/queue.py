"""The keys of the failure records that must be reconciled."""

import heapq
from collections.abc import Container, Hashable, Iterable
from datetime import datetime, timedelta
from itertools import islice
from typing import Literal

from collector.util.set_index import SetIndex

# Something outside a record that can change its incidents, such as ("node", "node-1").
Topic = tuple[
    Literal[
        "node",
        "pod",
        "sibling",
        "owner",
        "namespace",
        "template",
        "first_nodes",
        "object",
        "queued_job",  # A Workload or PodGroup was first seen.
        "gang",  # A pod of the gang started, stopped or failed.
        "audit",
        "autoscaler",
        "device_fault",
    ],
    Hashable,
]

# Old records, as after a restart, are reconciled this many at a time, so that they delay no new failure and no cursor.
_BACKGROUND_PER_PASS = 50
_RETRY = timedelta(minutes=1)


class WorkQueue:
    """A key stays queued until it is reconciled, so a pass that is abandoned loses nothing."""

    def __init__(self, open_keys: Container[str]) -> None:
        self._open_keys = open_keys
        self.queued: dict[str, bool] = {}  # Oldest first. True if the record has changed since it was indexed.
        self.subscribers: SetIndex[Topic] = SetIndex()
        self._topics: dict[str, tuple[Topic, ...]] = {}
        # For each topic that was notified in this pass, the subscribers that may since have left the queue.
        self._to_notify: dict[Topic, set[str]] = {}
        self._background: dict[str, None] = {}
        self._delayed: dict[str, datetime] = {}
        self._by_due_time: list[tuple[datetime, str]] = []  # A heap. It also has times that were replaced.

    def __len__(self) -> int:
        return len(self.queued) + min(len(self._background), _BACKGROUND_PER_PASS)

    def __contains__(self, key: str) -> bool:
        return key in self.queued or key in self._background

    def add(self, keys: Iterable[str]) -> None:
        """Ignores a key that has no open record."""
        for key in keys:
            if key in self._open_keys:
                self.queued[key] = True

    def add_background(self, keys: Iterable[str]) -> None:
        self._background |= dict.fromkeys(keys)

    def postpone(self, keys: list[str]) -> None:
        self.add_background(keys)
        for key in keys:
            del self.queued[key]

    def promote_background(self) -> None:
        self._to_notify = {}
        self.add(keys := list(islice(self._background, _BACKGROUND_PER_PASS)))
        for key in keys:
            del self._background[key]

    def add_at(self, key: str, due: datetime | None) -> None:
        """Replaces the key's earlier due time."""
        if due is None:
            self._delayed.pop(key, None)
        elif due != self._delayed.get(key):
            self._delayed[key] = due
            heapq.heappush(self._by_due_time, (due, key))
        if len(self._by_due_time) > 2 * len(self._delayed):
            self._by_due_time = sorted((at, delayed) for delayed, at in self._delayed.items())

    def add_by(self, key: str, due: datetime) -> None:
        """Keeps the key's due time if that is sooner."""
        self.add_at(key, min(due, self._delayed.get(key, due)))

    def promote_due(self, now: datetime) -> None:
        while self._by_due_time and self._by_due_time[0][0] <= now:
            due, key = heapq.heappop(self._by_due_time)
            if due == self._delayed.get(key):
                self.add([key])
                # A reconcile replaces this time. If the reconcile fails, the key comes due again.
                self.add_at(key, now + _RETRY if key in self._open_keys else None)

    def mark_indexed(self, key: str) -> None:
        if key in self.queued:
            self.queued[key] = False
            self._notify_again(key)

    def done(self, key: str) -> None:
        """A record that has changed since it was indexed stays queued for the next pass."""
        if self.queued.get(key) is False:
            del self.queued[key]

    def subscribe(self, key: str, topics: set[Topic]) -> None:
        """Replaces the key's earlier topics."""
        before = set(self._topics.pop(key, ()))
        for topic in before - topics:
            self.subscribers.discard(topic, key)
        for topic in topics - before:
            self.subscribers.add(topic, key)
        if topics:
            self._topics[key] = tuple(topics)
            self._notify_again(key)

    def add_topics(self, key: str, topics: set[Topic]) -> None:
        if topics:
            self.subscribe(key, topics.union(self._topics.get(key, ())))

    def notify(self, topic: Topic) -> None:
        """A burst of changes to one topic reads its subscribers once."""
        if subscribers := self.subscribers[topic]:
            self.add(sorted(subscribers & self._to_notify.get(topic, subscribers)))
            self._to_notify[topic] = set()

    def _notify_again(self, key: str) -> None:
        for topic in self._topics.get(key, ()):
            if topic in self._to_notify:
                self._to_notify[topic].add(key)

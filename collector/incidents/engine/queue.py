"""The keys of the failure records that must be reconciled."""

from collections import deque
from collections.abc import Container, Hashable, Iterable
from datetime import datetime, timedelta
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
        "autoscaler",
        "device_fault",
    ],
    Hashable,
]

# After a restart, old records are reconciled this many at a time, so that they delay no new failure and no cursor.
_BACKGROUND_PER_PASS = 50
_RETRY = timedelta(minutes=1)


class WorkQueue:
    """A key stays queued until it is reconciled, so a pass that is abandoned loses nothing."""

    def __init__(self, open_keys: Container[str]) -> None:
        self._open_keys = open_keys
        self.queued: dict[str, bool] = {}  # Oldest first. True if the record has changed since it was indexed.
        self.subscribers: SetIndex[Topic] = SetIndex()
        self._topics: dict[str, set[Topic]] = {}
        # For each topic that was notified in this pass, the subscribers that may since have left the queue.
        self._to_notify: dict[Topic, set[str]] = {}
        self._background: deque[str] = deque()
        self._delayed: dict[str, datetime] = {}
        self._next_due: datetime | None = None

    def __len__(self) -> int:
        return len(self.queued) + min(len(self._background), _BACKGROUND_PER_PASS)

    def add(self, keys: Iterable[str]) -> None:
        """Ignores a key that has no open record."""
        for key in keys:
            if key in self._open_keys:
                self.queued[key] = True

    def add_background(self, keys: Iterable[str]) -> None:
        self._background.extend(keys)

    def promote_background(self) -> None:
        self._to_notify = {}
        self.add(self._background.popleft() for _ in range(min(len(self._background), _BACKGROUND_PER_PASS)))

    def add_at(self, key: str, due: datetime | None) -> None:
        """Replaces the key's earlier due time."""
        self._delayed.pop(key, None)
        if due:
            self._delayed[key], self._next_due = due, min(due, self._next_due or due)

    def promote_due(self, now: datetime) -> None:
        if self._next_due and self._next_due <= now:
            keys = [key for key, due in self._delayed.items() if due <= now]
            self.add(keys)
            # A reconcile replaces this time. If the reconcile fails, the key comes due again.
            self._delayed |= dict.fromkeys(keys, now + _RETRY)
            self._next_due = min(self._delayed.values(), default=None)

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
        before = self._topics.pop(key, set())
        for topic in before - topics:
            self.subscribers.discard(topic, key)
        for topic in topics - before:
            self.subscribers.add(topic, key)
        if topics:
            self._topics[key] = topics
            self._notify_again(key)

    def add_topics(self, key: str, topics: set[Topic]) -> None:
        if topics:
            self.subscribe(key, topics | self._topics.get(key, set()))

    def notify(self, topic: Topic) -> None:
        """A burst of changes to one topic reads its subscribers once."""
        if subscribers := self.subscribers[topic]:
            self.add(sorted(subscribers & self._to_notify.get(topic, subscribers)))
            self._to_notify[topic] = set()

    def _notify_again(self, key: str) -> None:
        for topic in self._topics.get(key, ()):
            if topic in self._to_notify:
                self._to_notify[topic].add(key)

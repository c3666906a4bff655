"""What lists at old resourceVersions have shown of the pods during an outage, and which versions are still needed.

On etcd every write of any kind takes the next version. So between two lists, the writes that the lists do not explain
can be counted. If they are too few to hide a failure, nothing between those lists needs to be read.

There is no I/O here. `recovery.py` makes the requests.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from collector.kube.meta import latest
from collector.kube.pod import FINISHED_PHASES, ContainerStatus, Pod
from collector.observations import Change

# A pod that no list shows needs these writes to fail: its creation, its status and its deletion.
_WRITES_OF_AN_UNSEEN_POD = 3
# For a pod that only the later list shows: its creation, and a status that was then replaced.
_WRITES_OF_A_NEW_POD = 2
# A creationTimestamp is rounded down to a second. It is set before validating webhooks, whose timeout is usually 10 s.
_CREATION_TO_WRITE = timedelta(seconds=11)


class PodState(NamedTuple):
    uid: str
    namespace: str
    name: str
    version: int
    ended_runs: dict[str, int]  # By container.
    is_bound: bool
    is_stopping: bool
    has_ended: bool
    created_at: datetime | None

    @classmethod
    def of(cls, pod: Pod) -> "PodState":
        meta, has_ended = pod.metadata, pod.status.phase in FINISHED_PHASES
        runs = {status.name: count for status in pod.status.containers if (count := _ended_runs(status))}
        is_stopping = has_ended or bool(meta.deletion_timestamp or pod.status.condition("DisruptionTarget"))
        is_bound, created_at = bool(pod.spec.node_name), meta.creation_timestamp
        return cls(
            meta.uid, meta.namespace, meta.name, meta.version, runs, is_bound, is_stopping, has_ended, created_at
        )


def _ended_runs(status: ContainerStatus) -> int:
    """The restart count rises only when the next run starts."""
    is_between_runs = status.state.terminated or (status.last_state.terminated and not status.state.running)
    return status.restart_count + bool(is_between_runs)


PodList = dict[str, PodState]  # By UID, without the pods that the outage left unchanged.


class PodHistory:
    def __init__(self, start: int) -> None:
        self.start, self.end = start, start
        self.oldest = start  # The versions before it are compacted.
        self.searched = start  # No failure is unseen between `oldest` and this version.
        self.at_end: PodList = {}
        self.found: dict[int, Change] = {}  # The states that no watch delivered, by version.
        self._unchanged: set[int] = set()
        self._lists: dict[int, PodList] = {}
        self._ahead: list[int] = []  # The listed versions after `searched`, newest first.
        self._taken: set[tuple[int, bool]] = set()
        self._present_at: dict[str, int] = {}  # By UID, the latest version at which a pod was seen.

    @property
    def size(self) -> int:
        """About how many pods a list has."""
        return len(self._unchanged) + len(self.at_end)

    @property
    def at_oldest(self) -> PodList:
        return self._lists[self.oldest]

    def add_current(self, change: Change) -> None:
        """Takes an item of the list that ends the outage."""
        assert isinstance(change.object, Pod)
        if (version := change.object.metadata.version) <= self.start:
            self._unchanged.add(version)
        else:
            self.at_end[change.object.metadata.uid] = PodState.of(change.object)

    def end_at(self, version: int) -> None:
        self.end = version
        self.add_list(version, self.at_end)

    def add_item(self, version: int, change: Change) -> PodState | None:
        """Takes an item of a list at that version. Returns None if the outage left the pod unchanged."""
        assert isinstance(change.object, Pod)
        if change.object.metadata.version in self._unchanged:
            return None
        state = PodState.of(change.object)
        if state.version > self.start and state != self.at_end.get(state.uid):
            self.found[state.version] = change
            self._present_at[state.uid] = max(version, self._present_at.get(state.uid, 0))
        return state

    def add_list(self, version: int, pods: PodList) -> None:
        self._lists[version] = pods
        self._ahead += [version] if version > self.searched else []

    def drop_before(self, version: int) -> None:
        """Gives up on the versions before this one. The states that were found there stay."""
        self.oldest = self.searched = version
        self._lists = {listed: pods for listed, pods in self._lists.items() if listed >= version}
        self._ahead = [listed for listed in self._ahead if listed > version]

    def known_since(self) -> datetime | None:
        """A time after the write of the oldest version. A version has no time, but a pod that was created later has."""
        later = (state for pods in self._lists.values() for state in pods.values() if state.uid not in self.at_oldest)
        first = min((state.created_at for state in later if state.created_at), default=None)
        return first + _CREATION_TO_WRITE if first else None

    def searched_until(self, *, before: datetime) -> datetime | None:
        """A time before the write of the searched version. A later one than `before` comes from a wrong clock."""
        times = (state.created_at for state in self._lists[self.searched].values())
        return max((at for at in times if at and at < before), default=None)

    def next_version(self) -> int | None:
        """The middle of the oldest span between two lists that could still hide a failure."""
        while self._ahead:
            if self._may_hide_failure(self.searched, self._ahead[-1]):
                return (self.searched + self._ahead[-1]) // 2
            self.searched = self._ahead.pop()
        return None

    def _may_hide_failure(self, old: int, new: int) -> bool:
        before, after = self._lists[old], self._lists[new]
        deleted = [state for uid, state in before.items() if uid not in after]
        changed = [state for state in after.values() if state.version > old]
        # One write is enough for a failure of a pod that was then deleted.
        needed = [1 for state in deleted if not state.has_ended]
        # No write can come before one that directly follows the earlier list.
        needed += (_writes_to_hide_failure(state, before) for state in changed if state.version > old + 1)
        unexplained = new - old - len(deleted) - len(changed)
        return new - old > 1 and unexplained >= min(needed, default=_WRITES_OF_AN_UNSEEN_POD)

    def take_changes(self, since: datetime, until: datetime, *, only_searched: bool = False) -> Iterator[Change]:
        """What a watch would have delivered, each change once. Each gets the latest time that is known before it."""
        last_states = {self.found[version].object.metadata.uid: version for version in sorted(self.found)}
        deletions = [(self._present_at[uid], True, last) for uid, last in last_states.items() if uid not in self.at_end]
        server_time, pod_times = since, dict[str, datetime]()
        for place, is_deletion, version in sorted([*((version, False, version) for version in self.found), *deletions]):
            if only_searched and (place, is_deletion) > (self.searched, False):
                return
            pod = (change := self.found[version]).object
            # The API server writes the creation time. A node's clock may be wrong, so it dates only its own pod.
            server_time = latest((server_time, pod.metadata.creation_timestamp)) or since
            at = latest((server_time, pod.latest_time(), pod_times.get(pod.metadata.uid))) or since
            pod_times[pod.metadata.uid] = at = min(at, until)
            if (version, is_deletion) not in self._taken:
                self._taken.add((version, is_deletion))
                kind = "DELETED" if is_deletion else "MODIFIED"
                yield replace(change, at=at, type=kind, line=change.line.replace(b"ADDED", kind.encode(), 1))


def hides_restart(state: PodState, earlier: PodList) -> bool:
    """A status may show only a container's last termination, so two of them hide the first one's cause."""
    before = earlier[state.uid].ended_runs if state.uid in earlier else {}
    return any(count - before.get(name, 0) > 1 for name, count in state.ended_runs.items())


def _writes_to_hide_failure(state: PodState, earlier: PodList) -> int:
    """A binding replaces the scheduler's rejection, and the kubelet may replace the reason why a pod stops."""
    if (before := earlier.get(state.uid)) is None:
        return _WRITES_OF_A_NEW_POD
    may_have_replaced = not before.is_bound or (state.is_stopping and not before.has_ended)
    return 1 if may_have_replaced or hides_restart(state, earlier) else _WRITES_OF_AN_UNSEEN_POD

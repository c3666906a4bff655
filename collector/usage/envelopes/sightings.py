"""Notes which templates each controller's pods have, how long they run and when they fail, until that is stored."""

from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice

from collector.incidents.evidence.kills import OOM_REASONS, SIGKILL_EXIT_CODE
from collector.incidents.evidence.stored_usage import ContainerFailures, TimeSpan
from collector.kube.meta import earliest, latest, to_utc
from collector.kube.pod import Pod, PodSpec
from collector.kube.records import PodRecord
from collector.state.cluster_state import ClusterState
from collector.usage.envelopes.buffer import ReadingSource, unpack
from collector.usage.envelopes.keys import envelope_key
from collector.usage.envelopes.pod_time import PodLife, PodTime
from collector.usage.envelopes.record import WorkloadKey
from collector.usage.envelopes.versions import HASH_LABELS, DeployedVersion, without_injected

# Reading a controller takes time for each of its pods, so kills that come together share one reading of a large one.
_LARGE_CONTROLLER, _REUSE_FOR = 100, timedelta(seconds=10)
Sighting = tuple[WorkloadKey, DeployedVersion]


class MeteredPod(ReadingSource):
    spec: PodSpec
    template_key: int
    is_unready: bool = False
    was_ready: bool = False
    running_since: int = 0  # When the last of its running containers started, in seconds since the epoch.


class Sightings:
    def __init__(self, state: ClusterState, metered: Callable[[str], MeteredPod | None]) -> None:
        self._state, self._metered = state, metered
        self._changed: dict[str, datetime] = {}  # By the controller's UID, oldest first.
        self._controllers: dict[str, set[str]] = {}  # By namespace.
        self._failures: dict[str, dict[str, ContainerFailures]] = {}  # By pod, then by container.
        self._large_taken_at: dict[str, datetime] = {}
        self._unfinished: dict[str, set[str]] = {}  # For a large controller, the pods that may still have news.
        self._grouped: dict[str, tuple[object, dict[WorkloadKey, list[str]]]] = {}  # By namespace.

    def add_pod(self, pod: Pod, record: PodRecord, metered: MeteredPod, *, is_new: bool) -> None:
        """An update to a pod that goes on running, and has never restarted, returns at once."""
        is_ending = record.deleting_since or record.ended_at or record.gone_at
        became_ready = not metered.was_ready and record.ready_at is not None
        is_routine = metered.running_since and not (record.restarts or is_ending or became_ready)
        if is_routine or not (uid := record.controller_uid):
            return
        running_since = metered.running_since if is_ending else _running_since(pod)
        if is_new or is_ending or became_ready or running_since != metered.running_since:
            self._controllers.setdefault(record.namespace, set()).add(uid)
            self._note_change(record)
        metered.running_since, metered.was_ready = running_since, record.ready_at is not None
        for container, at, is_kill in _failures_in(pod, record) if record.restarts else ():
            self.add_failure(record, container, TimeSpan(at, at), is_kill=is_kill)

    def add_failure(self, pod: PodRecord, container: str, times: TimeSpan, *, is_kill: bool) -> None:
        if pod.controller_uid:
            known, new = self._failures.setdefault(pod.key, {}), ContainerFailures(times if is_kill else None, times)
            if (joined := new.joined(known.get(container, new))) != known.get(container):
                known[container] = joined
                self._note_change(pod)

    def note_running_pods(self) -> None:
        """A pod that keeps running sends no update, so call this from time to time, and before stopping."""
        if now := self._state.now:
            for uids in self._controllers.values():
                self._changed |= {uid: now for uid in sorted(uids) if uid not in self._changed}

    def take_due(self, before: datetime | None, limit: int) -> list[Sighting]:
        oldest = islice(self._changed.items(), limit)
        return self._take([uid for uid, since in oldest if before is None or since <= before])

    def take_of(self, keys: Collection[WorkloadKey]) -> list[Sighting]:
        """The present state of these workloads, changed or not."""
        uids = (uid for key in set(keys) for uid in self._by_workload(key.namespace).get(key, ()))
        return self._take(sorted(uid for uid in uids if not self._is_fresh(uid)))

    def of_pod(self, pod: PodRecord) -> DeployedVersion | None:
        return next(self._versions([pod]), None) if pod.controller_uid else None

    def forget(self) -> None:
        state, self._large_taken_at, self._grouped = self._state, {}, {}
        self._unfinished = {uid: keys for uid, keys in self._unfinished.items() if state.inventory.of_controller[uid]}
        self._changed = {uid: at for uid, at in self._changed.items() if state.inventory.of_controller[uid]}
        self._failures = {key: failures for key, failures in self._failures.items() if key in state.pods}
        alive = ((name, {uid for uid in uids if any(state.pods_of(uid))}) for name, uids in self._controllers.items())
        self._controllers = {namespace: uids for namespace, uids in alive if uids}

    def _by_workload(self, namespace: str) -> dict[WorkloadKey, list[str]]:
        """The namespace's controllers. The batches of one flush share the answer."""
        state, uids = self._state, self._controllers.get(namespace, ())
        version = state.now, len(uids), len(state.top_owners)
        if namespace not in self._grouped or self._grouped[namespace][0] != version:
            grouped: dict[WorkloadKey, list[str]] = {}
            for uid in uids:
                if pod := next(state.pods_of(uid), None):
                    grouped.setdefault(envelope_key(pod, state), []).append(uid)
            self._grouped[namespace] = version, grouped
        return self._grouped[namespace][1]

    def _is_fresh(self, uid: str) -> bool:
        taken_at = self._large_taken_at.get(uid)
        return taken_at is not None and (self._state.now or taken_at) - taken_at < _REUSE_FOR

    def _take(self, uids: list[str]) -> list[Sighting]:
        taken: list[Sighting] = []
        for uid in uids:
            self._changed.pop(uid, None)
            if pods := sorted(self._pods_to_read(uid), key=lambda pod: (pod.created_at or pod.at, pod.key)):
                # The roles of a training job have one controller, but are not versions of each other.
                roles: dict[WorkloadKey, list[PodRecord]] = {}
                for pod in pods:
                    roles.setdefault(envelope_key(pod, self._state), []).append(pod)
                taken += ((key, version) for key, own in roles.items() for version in self._versions(own))
                if len(pods) > _LARGE_CONTROLLER and self._state.now:
                    self._large_taken_at[uid] = self._state.now
                if len(pods) > _LARGE_CONTROLLER or uid in self._unfinished:
                    self._skip_ended(uid, pods)
        return taken

    def _pods_to_read(self, uid: str) -> Iterator[PodRecord]:
        if uid not in self._unfinished:
            return self._state.pods_of(uid)
        return (
            pod for key in self._unfinished[uid] if (pod := self._state.pods.get(key)) and pod.controller_uid == uid
        )

    def _skip_ended(self, uid: str, oldest_first: list[PodRecord]) -> None:
        """An ended pod is read once, unless it is the first of its template. Thousands can wait to be collected."""
        firsts = {
            metered.template_key: pod.key for pod in reversed(oldest_first) if (metered := self._metered(pod.key))
        }
        running = (pod.key for pod in oldest_first if not (pod.ended_at or pod.gone_at))
        self._unfinished[uid] = {*running, *firsts.values()}

    def _note_change(self, pod: PodRecord) -> None:
        self._changed.setdefault(pod.controller_uid, pod.at)
        if pod.controller_uid in self._unfinished:
            self._unfinished[pod.controller_uid].add(pod.key)

    def _versions(self, pods: list[PodRecord]) -> Iterator[DeployedVersion]:
        """Of pods with one controller, oldest first."""
        versions: dict[int, DeployedVersion] = {}
        lives: dict[str | int, tuple[DeployedVersion, list[PodLife]]] = {}
        for pod in pods:
            if pod.created_at is None or (metered := self._metered(pod.key)) is None:
                continue
            known, until = versions.get(metered.template_key), self._seen_until(pod)
            since = datetime.fromtimestamp(metered.running_since, UTC)
            seen = DeployedVersion(
                template=known.template if known else without_injected(unpack(metered.template)),
                first_pod_at=pod.created_at,
                seen_until=until,
                owners={pod.labels[label]: pod.controller_uid for label in HASH_LABELS if label in pod.labels},
                longest_run=TimeSpan(since, until) if metered.running_since and since < until else None,
                completions=[pod.ended_at] if pod.ended_at and pod.phase == "Succeeded" else [],
                failures=dict(self._failures.get(pod.key, {})),
            )
            if known:
                known.add(seen)
            else:
                versions[metered.template_key] = seen
            # A pod that was resized in place has a template of its own, but the hash of the others.
            group = lives.setdefault(next(iter(seen.owners), metered.template_key), (known or seen, []))
            group[1].append(_life(pod, pod.created_at, until, is_live=until == self._state.now and not _end_of(pod)))
        for version, of_version in lives.values():
            version.pod_time = PodTime.of(f"{pods[0].controller_uid}/{next(iter(version.owners), '')}", of_version)
        return iter(versions.values())

    def _seen_until(self, pod: PodRecord) -> datetime:
        if ended := _end_of(pod):
            return ended
        is_missing = self._state.inventory.missing_since(pod.namespace, pod.at) is not None
        return pod.at if is_missing else self._state.now or pod.at


def _end_of(pod: PodRecord) -> datetime | None:
    return earliest((pod.deleting_since, pod.ended_at, pod.gone_at))


def _life(pod: PodRecord, created_at: datetime, until: datetime, *, is_live: bool) -> PodLife:
    """A pod that never became ready gets no traffic, so its time proves nothing, unless it failed or finished."""
    ran_from = (pod.bound_at or created_at) if pod.restarts or (pod.ended_at and pod.node) else pod.ready_at
    ran_second = int(ran_from.timestamp()) if ran_from else None
    return PodLife(int(created_at.timestamp()), ran_second, int(until.timestamp()), is_live)


def _running_since(pod: Pod) -> int:
    """Zero unless all of the pod's main containers run."""
    starts = []
    for status in pod.status.container_statuses:
        if status.state.running is None:
            return 0
        starts.append(status.state.running.started_at)
    return int(started.timestamp()) if (started := latest(starts)) else 0


def _failures_in(pod: Pod, record: PodRecord) -> Iterator[tuple[str, datetime, bool]]:
    """Each container that ended badly, the time, and whether it was killed."""
    for status in pod.status.containers:
        for ended in filter(None, (status.last_state.terminated, status.state.terminated)):
            is_oom = ended.reason in OOM_REASONS
            # Stopping a pod ends its containers with any exit code.
            was_stopped = ended is status.state.terminated and bool(record.deleting_since or pod.status.reason)
            if (is_oom or (ended.exit_code and not was_stopped)) and (at := to_utc(ended.finished_at)):
                yield status.name, at, is_oom or ended.exit_code == SIGKILL_EXIT_CODE

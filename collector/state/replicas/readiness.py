"""When each pod was ready. A pod's record has its first ready time, so only a pod that lost readiness costs memory."""

from collections.abc import Container, Iterator
from datetime import datetime, timedelta

from collector.kube.meta import to_utc
from collector.kube.pod import Pod
from collector.kube.records import PodRecord

# The kubelet dates the Ready condition when it notices that a container has ended, which is a little later.
_NOTICED_WITHIN = timedelta(seconds=30)
_MAX_TRANSITIONS = 64

_Transition = tuple[datetime, bool]
_LastSeen = tuple[datetime, int, int]  # Orders transitions. Their own times have whole seconds, and several clocks.


class Readiness:
    def __init__(self, *, live: bool) -> None:
        self._is_live = live
        self._transitions: dict[str, dict[_Transition, _LastSeen]] = {}

    def add(self, pod: Pod, record: PodRecord, at: datetime) -> None:
        """Files may come in any order, so there a transition is kept even if it says nothing new yet."""
        if self._is_live and (record.ready_at is None or record.deleting_since or record.ended_at):
            return
        if (condition := pod.status.condition("Ready")) is None:
            return
        changed_at, is_ready = to_utc(condition.last_transition_time) or at, condition.status == "True"
        if self._is_live and is_ready and changed_at == record.ready_at and record.key not in self._transitions:
            return
        known, version = self._transitions.setdefault(record.key, {}), pod.metadata.version
        found = [*((ended_at, False) for ended_at in _ends_before(pod, changed_at)), (changed_at, is_ready)]
        for place, transition in enumerate(found):
            seen = at, version, place
            known[transition] = max(seen, known.get(transition, seen))
        while self._is_live and len(known) > _MAX_TRANSITIONS:
            del known[next(iter(known))]

    def periods(self, pod: PodRecord, stopped_at: datetime | None) -> Iterator[tuple[datetime, datetime | None]]:
        """The periods in which the pod was ready, oldest first."""
        if pod.ready_at is None:
            return
        known = self._transitions.get(pod.key, {})
        at = max(pod.ready_at, pod.created_at or pod.ready_at)
        since: datetime | None = at
        for changed_at, is_ready in sorted(known, key=lambda transition: (known[transition], transition)):
            at = max(at, changed_at)
            if stopped_at and at >= stopped_at:
                break
            if since and not is_ready and since < at:
                yield since, at
            since = (since or at) if is_ready else None
        if since and (stopped_at is None or since < stopped_at):
            yield since, stopped_at

    def forget(self, pods: Container[str]) -> None:
        self._transitions = {key: known for key, known in self._transitions.items() if key in pods}


def _ends_before(pod: Pod, changed_at: datetime) -> list[datetime]:
    """The end of a container dates the loss of readiness exactly, even if no status showed the pod as not ready."""
    states = (state for status in pod.status.container_statuses for state in (status.last_state, status.state))
    ends = (to_utc(state.terminated.finished_at) for state in states if state.terminated)
    return sorted(at for at in ends if at and changed_at - _NOTICED_WITHIN <= at <= changed_at)

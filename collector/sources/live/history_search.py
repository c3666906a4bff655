"""Searches etcd's history for the pod changes of one outage, with lists at exact old resourceVersions."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from collector.config.file import RecoverySettings
from collector.kube.decoding import Unreadable
from collector.kube.event import Event
from collector.kube.resources import EVENTS
from collector.kubeclient.api import ApiError, ApiServer, Unreachable
from collector.kubeclient.listing import read_list
from collector.kubeclient.streams import NO_OBJECT, Stream, name_selector
from collector.observations import Change
from collector.sources.live.pod_history import PodHistory, PodList, PodState, hides_restart
from collector.sources.live.watch_progress import version_number
from collector.util import clock

_MAX_STATES = 20_000
_RETRY_SECONDS, _KEEP_PROGRESS_SECONDS = 1, 2
# An API server that has just started answers 403 until it has read the roles.
_RETRIES_IF_FORBIDDEN = 10
_EVENTS_TRIED_FOR_A_POD = 3
COMPACTED = "the API server no longer has the history"


class Incomplete(Exception):
    """The search has stopped. The text says why."""


class _Compacted(Incomplete):
    def __init__(self, version: int) -> None:
        super().__init__(COMPACTED)
        self.version = version


@dataclass
class Cost:
    lists: int = 0
    objects: int = 0
    bytes: int = 0


class HistorySearch:
    def __init__(self, api: ApiServer, stream: Stream, history: PodHistory, budget: RecoverySettings) -> None:
        self._api, self._stream, self._history, self._budget = api, stream, history, budget
        self.cost = Cost()
        self._max_objects = budget.max_objects
        self._has_skipped = False

    async def run(self, keep_progress: Callable[[], Awaitable[None]]) -> None:
        """Returns only if no failure after `history.oldest` can have been missed. What was found is kept anyway."""
        while self._history.oldest < self._history.end:
            try:
                await self._search(keep_progress)
                break
            except _Compacted as refused:
                self._history.drop_before(await self._oldest_kept(after=refused.version))
        if self._has_skipped:
            raise Incomplete("an object in the API server's history could not be read")

    async def _search(self, keep_progress: Callable[[], Awaitable[None]]) -> None:
        history, objects = self._history, self.cost.objects
        # The oldest version is compacted first. Without it nothing can be compared, so it is outside the budget.
        history.add_list(history.oldest, await self._pods_at(history.oldest, self._stream))
        self._max_objects += self.cost.objects - objects
        lists = (history.end - history.oldest) // 2
        if lists > self._budget.max_lists or lists * history.size > self._budget.max_objects:
            await self._follow_known_pods()
        kept_at = time.monotonic()
        while version := history.next_version():
            is_due = time.monotonic() - kept_at >= _KEEP_PROGRESS_SECONDS
            if is_due and history.searched > history.oldest and not self._has_skipped:
                await keep_progress()
                kept_at = time.monotonic()
            self._check_budget(history.size)
            history.add_list(version, await self._pods_at(version, self._stream))

    async def _oldest_kept(self, *, after: int) -> int:
        """Bisects for where the compaction ended. Each request looks up one key that does not exist."""
        nothing = replace(self._stream, namespace=self._stream.namespace or "default", field_selector=NO_OBJECT)
        compacted, kept = after, self._history.end
        while kept - compacted > 1:
            self._check_budget(0)
            middle = (compacted + kept) // 2
            try:
                await self._pods_at(middle, nothing)
                kept = middle
            except _Compacted:
                compacted = middle
        return kept

    async def _follow_known_pods(self) -> None:
        """For a cluster that is too large to list many times. etcd finds one pod by its name at almost no cost."""
        history, events = self._history, await self._events_by_pod()
        at_oldest, at_end = history.at_oldest, history.at_end
        deleted = {uid for uid, state in at_oldest.items() if uid not in at_end and not state.has_ended}
        restarted = {uid for uid, state in at_end.items() if hides_restart(state, at_oldest)}
        unseen = events.keys() - at_oldest.keys() - at_end.keys()
        warned = {uid for uid, found in events.items() if any(event.type == "Warning" for event in found)}
        for uid in sorted(deleted | restarted | unseen, key=lambda uid: (uid not in warned, uid)):
            state = at_end.get(uid) or at_oldest.get(uid) or await self._find_by_events(events[uid])
            if state and uid not in at_end:
                state = await self._last_state(state)
            while state and hides_restart(state, at_oldest):
                state = await self._pod_at(state.version - 1, state.namespace, state.name, uid)

    async def _events_by_pod(self) -> dict[str, list[Event]]:
        """The events that were last written during the outage. Reading them takes half of the budget at most."""
        history, events = self._history, defaultdict[str, list[Event]](list)

        def add(change: Change) -> None:
            self._check_budget(self._budget.max_objects // 2)
            event = change.object
            if isinstance(event, Event) and event.subject.uid and history.oldest < _version(event) <= history.end:
                events[event.subject.uid].append(event)

        with suppress(Incomplete):
            await self._read(Stream(EVENTS, self._stream.namespace, "involvedObject.kind=Pod"), None, add)
        return dict(events)

    async def _find_by_events(self, events: list[Event]) -> PodState | None:
        """A pod usually exists at the version of one of its events."""
        for event in sorted(events, key=_version)[:_EVENTS_TRIED_FOR_A_POD]:
            about = event.subject
            # Anyone may write an event, and its subject goes into a request's path and selector.
            if about.namespace == event.metadata.namespace and (
                state := await self._pod_at(_version(event), about.namespace, about.name, about.uid)
            ):
                return state
        return None

    async def _last_state(self, state: PodState) -> PodState:
        """Bisects for the last version before the pod's deletion."""
        present, absent = max(state.version, self._history.oldest), self._history.end
        while absent - present > 1 and not state.has_ended:
            middle = (present + absent) // 2
            if later := await self._pod_at(middle, state.namespace, state.name, state.uid):
                present, state = middle, later
            else:
                absent = middle
        return state

    async def _pod_at(self, version: int, namespace: str, name: str, uid: str) -> PodState | None:
        self._check_budget(1)
        stream = replace(self._stream, namespace=namespace, field_selector=name_selector(name))
        return (await self._pods_at(max(version, self._history.oldest), stream)).get(uid)

    async def _pods_at(self, version: int, stream: Stream) -> PodList:
        pods: PodList = {}

        def add(change: Change) -> None:
            if state := self._history.add_item(version, change):
                pods[state.uid] = state
            if len(self._history.found) > _MAX_STATES:
                raise Incomplete(f"more than {_MAX_STATES:,} pod updates were missed")

        if await self._read(stream, str(version), add) != str(version):
            raise Incomplete("the API server does not list at an old resourceVersion")
        return pods

    async def _read(self, stream: Stream, version: str | None, add: Callable[[Change], None]) -> str:
        """Returns the list's version. The caller's time limit ends the retries."""

        def count(change: Change) -> None:
            self.cost.objects += 1
            self.cost.bytes += len(change.line)
            add(change)

        refusals = 0
        while True:
            began = time.monotonic()
            try:
                listed, _ = await read_list(self._api, stream, clock.now(), count, self._skip, version)
            except ApiError as error:
                if error.is_expired:
                    self.cost.lists += 1
                    raise _Compacted(version_number(version or "")) from None
                refusals += error.code == 403
                if (error.code not in (401, 403, 429) and error.code < 500) or refusals > _RETRIES_IF_FORBIDDEN:
                    raise Incomplete(f"the API server answered {error.code} to a list of its history") from None
            except Unreachable:
                pass
            else:
                self.cost.lists += 1
                # A server that has just restarted is busy. This keeps a request open half of the time at most.
                await asyncio.sleep(time.monotonic() - began)
                return listed
            await asyncio.sleep(_RETRY_SECONDS)

    def _skip(self, _: Unreadable) -> None:
        self._has_skipped = True

    def _check_budget(self, objects: int) -> None:
        if self.cost.lists >= self._budget.max_lists or self.cost.objects + objects > self._max_objects:
            raise Incomplete("the search of the API server's history used up its budget")


def _version(event: Event) -> int:
    return version_number(str(event.metadata.resource_version))

"""Fetches the last log lines of killed, evicted and crashed containers, within one budget in which kills go first."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import NamedTuple

import msgspec

from collector.config.file import LogSettings
from collector.incidents.evidence.crashes import MAX_LOG_AGE
from collector.incidents.evidence.kills import shows_kill, terminations
from collector.kernel.reports import PodKill
from collector.kube.decoding import Unreadable
from collector.kube.event import Event
from collector.kube.meta import stable_uid, to_utc
from collector.kube.pod import ContainerStatus, Pod
from collector.kube.resources import PODS
from collector.kubeclient.api import TIMED_OUT, ApiServer
from collector.kubeclient.listing import Page, decode_page
from collector.kubeclient.streams import name_selector
from collector.observations import Change, LogTail, Observation
from collector.redaction.redactor import last_lines
from collector.sources.live.crash_logs import CrashLogs
from collector.sources.live.log_client import FETCH_ERRORS, GONE, TIMEOUT_SECONDS, LogClient, Run, Turn
from collector.sources.live.rate_limit import RateLimiter
from collector.sources.live.source import ClusterAccess, ObservationHandler
from collector.state import kernel_reports
from collector.util import clock
from collector.util.health import Health
from collector.util.recent import RecentCounts

_KILL_WORKERS, _EVICTION_WORKERS = 4, 2
_MAX_QUEUED = 500
_MAX_REMEMBERED = 20_000
# For how many seconds a request lets more urgent ones pass.
_EVICTIONS_YIELD, _CRASHES_YIELD = 30, 300
# Replicas are often killed together, and the alert of each waits for its log.
_BURST_SECONDS = 2
# A record keeps this many logs.
_MAX_EVICTED_CONTAINERS = 4
_MAX_POD_BYTES = 2**22
_TOO_MANY = "too many containers were killed at once"


class _Lookup(NamedTuple):
    """An evicted pod, or one with a killed child, whose containers may have to be looked up."""

    namespace: str
    name: str
    uid: str
    runs: list[Run] | None  # None if only an event was seen, which names no container.
    container_id: str = ""  # Set for a killed child.

    @property
    def key(self) -> str:
        return self.uid + self.container_id


class LogFetcher:
    def __init__(self, api: ApiServer, handler: ObservationHandler, settings: LogSettings) -> None:
        self._api, self._client, self._handler, self._settings = api, LogClient(api), handler, settings
        # The newest goes first, because its log is the most likely to still exist.
        self._kills: asyncio.LifoQueue[Run] = asyncio.LifoQueue(_MAX_QUEUED)
        self._lookups: asyncio.LifoQueue[_Lookup] = asyncio.LifoQueue(_MAX_QUEUED)
        self._seen = RecentCounts(_MAX_REMEMBERED)
        self._budget = RateLimiter(settings.max_per_second, burst_seconds=_BURST_SECONDS)
        self._crashes = CrashLogs(self._client, handler, settings, partial(self._budget.acquire, _CRASHES_YIELD))

    def gauges(self) -> dict[str, int]:
        return {"logs": self._kills.qsize() + self._lookups.qsize() + self._crashes.waiting}

    def on_watch(self, observation: Observation) -> None:
        if not isinstance(observation, Change):
            return
        if isinstance(item := observation.object, Pod):
            self._on_pod(item, observation)
        elif isinstance(item, Event) and kernel_reports.claims_report(item):
            self._on_report(item, observation.at)
        # The kubelet writes the event before it stops the pod, and deletes the logs soon after it writes the status.
        elif isinstance(item, Event) and item.reason == "Evicted" and item.type == "Warning":
            about = item.subject
            if (
                about.kind == "Pod"
                and (uid := stable_uid(about.uid))
                and _is_recent(item.latest_time(), observation.at)
            ):
                self._add_lookup(_Lookup(about.namespace, about.name, uid, None))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for work in [self._fetch_kills] * _KILL_WORKERS + [self._fetch_lookups] * _EVICTION_WORKERS:
                tasks.create_task(work())
            tasks.create_task(self._crashes.run())

    def _on_pod(self, pod: Pod, change: Change) -> None:
        for status in pod.status.containers:
            if shows_kill(status):
                for run in _killed_runs(pod, status, change.at):
                    self._add_kill(run)
            if status.state.terminated or status.last_state.terminated:
                self._crashes.add(pod, status, change)
        if pod.status.reason == "Evicted" and not change.deleted and _is_recent(pod.stopped_at(), change.at):
            metadata = pod.metadata
            self._add_lookup(_Lookup(metadata.namespace, metadata.name, metadata.uid, _evicted_runs(pod)))

    def _on_report(self, event: Event, at: datetime) -> None:
        """The pod is looked up first, because anyone may write an event that gives one pod's name and another's UID."""
        kill, about = kernel_reports.report_in(event, at), event.subject
        if isinstance(kill, PodKill) and kill.container_id and not kill.ends_container and _is_recent(kill.at, at):
            self._add_lookup(_Lookup(about.namespace, about.name, about.uid, None, kill.container_id))

    def _add_kill(self, run: Run) -> None:
        if self._seen.add((run.pod_uid, run.container_id)):
            try:
                self._kills.put_nowait(run)
            except asyncio.QueueFull:
                self._report(run, missing=_TOO_MANY)

    def _add_lookup(self, lookup: _Lookup) -> None:
        # Without room for an event, the pod's status will bring the names of the containers to report.
        is_event = lookup.runs is None
        if self._seen[lookup.key] or (is_event and self._lookups.full()):
            return
        if not self._seen.add((lookup.key, is_event)):
            return
        try:
            self._lookups.put_nowait(lookup)
        except asyncio.QueueFull:
            for run in lookup.runs or ():
                self._report(run, missing=_TOO_MANY)

    async def _fetch_kills(self) -> None:
        while True:
            await self._fetch(await self._kills.get(), self._budget.acquire)

    async def _fetch_lookups(self) -> None:
        turn = partial(self._budget.acquire, _EVICTIONS_YIELD)
        while True:
            lookup = await self._lookups.get()
            # The event and the status both queue the pod. The first to name its containers fetches their logs.
            if self._seen[lookup.key]:
                continue
            runs = await self._look_up(lookup, turn) if lookup.runs is None else lookup.runs
            if runs and self._seen.add(lookup.key):
                for run in runs:
                    await self._fetch(run, turn)

    async def _look_up(self, lookup: _Lookup, turn: Turn) -> list[Run]:
        """Lists the pod by name, because Inquest has no permission to get a pod."""
        query = {"fieldSelector": name_selector(lookup.name), "resourceVersion": "0"}
        await turn()
        with suppress(*FETCH_ERRORS, Unreadable):
            async with asyncio.timeout(TIMEOUT_SECONDS):
                body = await self._api.read(PODS.path(lookup.namespace), query, limit=_MAX_POD_BYTES)
            for item in decode_page(body, Page[msgspec.Raw]).items or ():
                pod = Change.from_item(PODS, item, clock.now()).object
                if isinstance(pod, Pod) and pod.metadata.uid == lookup.uid:
                    return _living_runs(pod, lookup.container_id) if lookup.container_id else _evicted_runs(pod)
        return []

    async def _fetch(self, run: Run, turn: Turn) -> None:
        try:
            tail = await self._client.tail(run, self._settings.lines, turn)
        except FETCH_ERRORS as error:
            self._report(run, missing=str(error) or TIMED_OUT)
        else:
            text = last_lines("".join(tail.lines), self._settings.max_bytes) if tail else ""
            self._report(run, text=text, missing="" if tail else GONE)

    def _report(self, run: Run, *, text: str = "", missing: str = "") -> None:
        self._handler.observe(LogTail(clock.now(), run.pod_uid, run.container, text, run.container_id, missing))


def create(api: ApiServer, access: ClusterAccess, handler: ObservationHandler, health: Health) -> LogFetcher | None:
    return LogFetcher(api, handler, access.config.logs) if access.logs and access.config.logs.lines else None


def _is_recent(ended_at: datetime | None, now: datetime) -> bool:
    return now - (ended_at or now) < MAX_LOG_AGE


def _killed_runs(pod: Pod, status: ContainerStatus, at: datetime) -> Iterator[Run]:
    current, names = status.state.terminated, (pod.metadata.namespace, pod.metadata.name, pod.metadata.uid, status.name)
    for kill in terminations(pod, status, at):
        is_ordinary = not (kill.reported_oom or kill.before_deletion or kill.restarted)
        if kill.container_id and _is_recent(kill.at, at) and not is_ordinary and not kill.at_start:
            is_previous = not current or current.container_id != kill.container_id
            yield Run(*names, kill.container_id, kill.started_at, kill.at, is_previous)


def _living_runs(pod: Pod, container_id: str) -> list[Run]:
    """The id has no prefix, so the log of the run's own end is later kept beside this one."""
    names = pod.metadata.namespace, pod.metadata.name, pod.metadata.uid
    return [
        Run(*names, status.name, container_id, to_utc(status.state.running.started_at), None)
        for status in pod.status.containers
        if status.state.running and status.container_id.endswith(container_id)
    ]


def _evicted_runs(pod: Pod) -> list[Run]:
    """The main containers that still run, or whose log is not fetched anyway as that of a kill."""
    metadata, runs = pod.metadata, []
    for status in pod.status.container_statuses:
        ended = status.state.terminated
        if (state := status.state.running or ended) and not (ended and ended.container_id and shows_kill(status)):
            names = metadata.namespace, metadata.name, metadata.uid, status.name
            runs.append(Run(*names, ended.container_id if ended else "", to_utc(state.started_at), None))
    return runs[:_MAX_EVICTED_CONTAINERS]

"""Lists and watches one stream of any kind. This loop does the I/O, and `WatchProgress` makes the decisions."""

import asyncio
import logging
import random
import time
from contextlib import suppress
from datetime import datetime, timedelta

import msgspec

from collector.kube.decoding import Decoder, Unreadable
from collector.kube.resources import PODS
from collector.kubeclient.api import ApiError, ApiServer, Unreachable
from collector.kubeclient.framing import LineSplitter
from collector.kubeclient.listing import ListMeta, read_list
from collector.kubeclient.streams import Stream
from collector.observations import Change, Cursor, Gap, Listed
from collector.sources.live.coalescing import Coalescer
from collector.sources.live.pod_history import PodHistory
from collector.sources.live.recovery import Outage, Recovery
from collector.sources.live.source import ObservationHandler
from collector.sources.live.stall_probe import StallProbe
from collector.sources.live.watch_progress import Timing, WatchProgress, version_number
from collector.util import clock, humanize
from collector.util.backoff import Backoff
from collector.util.health import Health
from collector.util.tasks import race

log = logging.getLogger(__name__)

_CHANGE_TYPES = frozenset({"ADDED", "MODIFIED", "DELETED"})
_UNREADABLE_REPORT_INTERVAL = timedelta(minutes=1)


class _OtherLine(msgspec.Struct):
    """A bookmark, an error, or an object that does not fit its view."""

    class Content(msgspec.Struct):
        code: int = 0
        message: str = ""
        metadata: ListMeta = msgspec.field(default_factory=ListMeta)

    type: str
    object: Content


_OTHER_LINE = Decoder(_OtherLine)


class _Stalled(Exception):
    pass


class Watcher:
    def __init__(
        self,
        api: ApiServer,
        stream: Stream,
        handler: ObservationHandler,
        health: Health,
        cursor: Cursor | None,
        timing: Timing,
        recovery: Recovery | None = None,
        *,
        is_listed: bool = False,
        coalescer: Coalescer | None = None,
        is_standby: bool = False,
    ) -> None:
        """With `is_listed`, the handler has the objects at the cursor already."""
        self._is_standby = is_standby
        self._api, self._stream, self._handler, self._health, self._timing = api, stream, handler, health, timing
        self._component, self._recovery, self._coalescer = stream.component, recovery, coalescer or Coalescer()
        is_pods = stream.resource is PODS
        self._progress = WatchProgress(cursor, timing, is_probed=stream.is_probed, is_pods=is_pods)
        if is_listed:
            self._progress.on_resumed()
        # A server that has restarted cannot replay, and every second of waiting makes recovery cost more.
        self._backoff = Backoff(timing.first_retry, timing.longest_retry / (4 if is_pods else 1))
        self._probe = StallProbe(api, stream, timing.max_overrun)
        self._next_probe_at = 0.0
        self._unreadable_at: datetime | None = None
        health.busy(self._component, "listing")

    @property
    def cursor(self) -> Cursor | None:
        return self._progress.cursor

    async def run(self) -> None:
        """Runs until it is cancelled. For an optional kind it raises the `ApiError` of a 403 or a 404."""
        while True:
            while self._handler.is_full:
                self._progress.on_interrupted()
                self._health.busy(self._component, "paused until the database has caught up")
                await asyncio.sleep(self._timing.first_retry)
            try:
                if self._progress.needs_list:
                    await self._list()
                await (race(self._watch(), self._probe_forever()) if self._stream.is_probed else self._watch())
                self._backoff.reset()
            except _Stalled:
                self._report_health()
            except ApiError as error:
                if self._stream.resource.optional and error.code in (403, 404):
                    raise
                await asyncio.sleep(self._on_api_error(error))
            except Unreachable as error:
                self._progress.on_interrupted()
                self._health.failing(self._component, f"cannot reach the API server: {error}")
                await asyncio.sleep(self._backoff.next())

    def _on_api_error(self, error: ApiError) -> float:
        """Returns the seconds to wait before the next attempt."""
        if error.is_expired:
            self._progress.on_expired()
            # The outage is over. A leader that still counted as failing could lose its lease during a long list.
            self._health.healthy(self._component)
            self._health.busy(self._component, "listing again")
            return self._backoff.next()
        self._progress.on_interrupted()
        if error.code in (403, 404) and self._stream.if_forbidden:
            self._health.forbidden(self._stream.description, self._stream.if_forbidden)
            self._health.healthy(self._component)
            return self._timing.retry_forbidden
        self._health.failing(self._component, f"the API server answered {error}")
        return max(self._backoff.next(), error.retry_after or 0)

    async def _list(self) -> None:
        await (self._list_at(cursor) if (cursor := self._progress.resume_from) else self._list_now())
        self._next_probe_at = time.monotonic() + self._timing.probe_interval

    async def _list_at(self, cursor: Cursor) -> None:
        stream, observe = self._stream, self._handler.observe
        await read_list(self._api, stream, cursor.at, observe, self._report_unreadable, cursor.version)
        observe(Listed(cursor.at, stream.resource.name, stream.namespace, fresh=False))
        self._progress.on_resumed()

    async def _list_now(self) -> None:
        stream, before, at = self._stream, self.cursor, clock.now()
        history = PodHistory(version_number(before.version)) if before and self._recovery else None

        def observe(change: Change) -> None:
            self._handler.observe(change)
            if history:
                history.add_current(change)

        version, answered_at = await read_list(self._api, stream, at, observe, self._report_unreadable)
        self._handler.observe(Listed(at, stream.resource.name, stream.namespace))
        if period := self._progress.on_listed(version, at, answered_at):
            gap = self._gap(*period, "The watch could not resume, so changes in this period may be missing.")
            # Versions are opaque by contract. They can be searched only where they are rising numbers, as on etcd.
            if self._recovery and before and history and 0 < history.start <= version_number(version):
                history.end_at(version_number(version))
                self._recovery.add(Outage(stream, history, before, at, gap))
            else:
                if not self._is_standby:  # What only a standby misses is not lost.
                    length = humanize.duration(period[1] - period[0])
                    log.warning("watch %s could not resume, so changes during %s may be missing", stream.name, length)
                self._handler.observe(gap)
        self._report_cursor()

    async def _watch(self) -> None:
        stream, progress, splitter = self._stream, self._progress, LineSplitter()
        from_version, seconds = progress.version, random.randint(*self._timing.watch_timeout)
        query = stream.query(
            watch="true", resourceVersion=from_version, allowWatchBookmarks="true", timeoutSeconds=str(seconds)
        )
        began, due_at = time.monotonic(), clock.now() + timedelta(seconds=seconds)
        accept, read_timeout = stream.accept(watch=True), seconds + self._timing.max_overrun
        async with self._api.open(stream.path, query, accept=accept, read_timeout=read_timeout) as response:
            self._health.allowed(stream.description)
            caught_up = asyncio.get_running_loop().call_later(self._timing.catch_up, self._report_health)
            try:
                async for chunk in self._coalescer.chunks(response, may_wait_long=stream.resource is PODS):
                    self._read_lines(splitter.feed(chunk))
                    if self._handler.is_full:
                        return
            finally:
                caught_up.cancel()
        ended = time.monotonic()
        if progress.on_watch_ended(due_at, ended - began - seconds, ended, is_mid_line=splitter.is_mid_line):
            self._report_cursor()
        elif ended - began < 1 and progress.version == from_version:
            raise Unreachable("the server closes every watch immediately")
        self._report_health()

    def _read_lines(self, lines: list[bytes]) -> None:
        at, resource, version, has_changes = clock.now(), self._stream.resource, "", False
        try:
            for line in lines:
                at = clock.now()
                try:
                    change = Change.from_line(resource, line, at)
                except Unreadable as error:
                    version = self._read_other_line(line, error) or version
                    continue
                if change.type in _CHANGE_TYPES:
                    self._handler.observe(change)
                    has_changes = True
                    version = str(change.object.metadata.resource_version) or version
                else:
                    version = self._read_other_line(line, Unreadable(f"unknown event type {change.type!r}")) or version
        finally:  # The lines before an error line count too.
            if self._progress.on_lines(version, at, time.monotonic(), has_changes=has_changes):
                self._report_health()
            if version:
                self._report_cursor()

    def _read_other_line(self, line: bytes, error: Unreadable) -> str:
        """Returns the line's resourceVersion, if it has one."""
        try:
            event = _OTHER_LINE.decode(line)
        except Unreadable:
            self._report_unreadable(error)
            return ""
        if event.type == "ERROR":
            raise ApiError(event.object.code, event.object.message)
        if event.type != "BOOKMARK":
            self._report_unreadable(error)
        return event.object.metadata.version

    async def _probe_forever(self) -> None:
        while True:
            await asyncio.sleep(self._next_probe_at - time.monotonic())
            self._next_probe_at = time.monotonic() + self._timing.probe_interval
            with suppress(ApiError):  # The watch reports its own errors.
                await (self._probe_for_stall() if self._progress.is_idle(time.monotonic()) else self._probe_for_lag())

    async def _probe_for_lag(self) -> None:
        now = clock.now()
        if self._progress.lag_marker is None:
            with suppress(Unreachable):
                self._progress.lag_marker = await self._probe.current_version(), now
        elif self._progress.check_lag(now):
            self._report_health()

    async def _probe_for_stall(self) -> None:
        try:
            newest = await self._probe.newest_object_version()
        except Unreachable:
            if self._progress.is_idle(time.monotonic()):
                raise
            return
        if undelivered := self._progress.undelivered_version(newest):
            await asyncio.sleep(self._timing.grace)
            if self._progress.check_stall(undelivered, time.monotonic()):
                self._report_cursor()
                raise _Stalled

    def _report_cursor(self) -> None:
        if self._progress.cursor:
            (self._recovery or self._handler).advance(self._stream.name, self._progress.cursor)

    def _report_health(self) -> None:
        if self._progress.is_stalled:
            self._health.failing(self._component, "the watch has stalled: it does not get the API server's changes")
        elif self._progress.is_behind:
            self._health.failing(self._component, "the watch is more than 1 minute behind; give Inquest more CPU")
        else:
            self._health.healthy(self._component)

    def _report_unreadable(self, error: Unreadable) -> None:
        now, interval = clock.now(), _UNREADABLE_REPORT_INTERVAL
        if self._unreadable_at is None or now - self._unreadable_at > interval:
            self._unreadable_at = now
            log.warning("watch %s skipped an unreadable object: %s", self._stream.name, error)
            reason = "One or more objects could not be read and were skipped."
            self._handler.observe(self._gap(now, now + interval, reason))

    def _gap(self, start: datetime, end: datetime, reason: str) -> Gap:
        # Nodes' events are stored in `default`, but matter to every namespace.
        namespace = None if self._stream.field_selector else self._stream.namespace
        return Gap(source=self._stream.resource.name, namespace=namespace, start=start, end=end, reason=reason)

"""Watches an optional kind only while the API server serves it and the account may read it."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from collector.kube.availability import Unavailable
from collector.kube.decoding import Unreadable
from collector.kube.resources import Resource
from collector.kubeclient.api import ApiError, ApiServer, Unreachable
from collector.kubeclient.discovery import discover
from collector.kubeclient.streams import Stream
from collector.observations import Cursor, Listed
from collector.sources.live.coalescing import Coalescer
from collector.sources.live.source import ObservationHandler
from collector.sources.live.watch import Watcher
from collector.sources.live.watch_progress import Timing
from collector.util import clock
from collector.util.health import Health
from collector.util.tasks import race

# The required watches already report an API server that does not answer.
_REQUEST_ERRORS = (ApiError, Unreachable, Unreadable)


class DiscoveryLoop:
    """Repeats API discovery for all optional watches together."""

    def __init__(self, api: ApiServer, resources: Sequence[Resource], timing: Timing) -> None:
        self._api, self._resources, self._timing = api, resources, timing
        self.served: dict[str, Resource] | None = None  # None until the API server has answered once.
        self.has_asked, self._round = asyncio.Event(), asyncio.Event()

    async def run(self) -> None:
        while True:
            with suppress(*_REQUEST_ERRORS):
                self.served = await discover(self._api, self._resources)
            self.has_asked.set()
            self._round.set()
            self._round = asyncio.Event()
            await asyncio.sleep(self._timing.discovery_interval)

    async def next_round(self) -> None:
        await self._round.wait()


class OptionalWatcher:
    def __init__(
        self,
        api: ApiServer,
        stream: Stream,
        handler: ObservationHandler,
        health: Health,
        cursor: Cursor | None,
        timing: Timing,
        discovery: DiscoveryLoop,
        *,
        is_listed: bool = False,
        coalescer: Coalescer | None = None,
        is_standby: bool = False,
    ) -> None:
        self._is_standby = is_standby
        self._api, self._stream, self._handler, self._health, self._timing = api, stream, handler, health, timing
        self._cursor, self._discovery, self._is_listed, self._coalescer = cursor, discovery, is_listed, coalescer
        self._is_not_served = self._is_forbidden = self._was_watched = False
        health.busy(stream.component, "listing")

    async def run(self) -> None:
        await self._discovery.has_asked.wait()
        while True:
            with suppress(*_REQUEST_ERRORS):
                await self._watch_if_available()
            self._health.healthy(self._stream.component)
            await (asyncio.sleep(self._timing.recheck_access) if self._is_forbidden else self._discovery.next_round())

    async def _watch_if_available(self) -> None:
        if (served := self._discovery.served) is None:
            return
        name = self._stream.resource.name
        if name not in served and self._cursor:  # Make sure, because the kind's objects will count as deleted.
            served = await discover(self._api, [self._stream.resource], ask_each=True)
        if name not in served:
            self._report_not_served()
        elif not await self._may_watch():
            self._report_forbidden()
        else:
            await self._watch(served[name])

    async def _may_watch(self) -> bool:
        resource = self._stream.resource
        target = resource.plural, resource.group, self._stream.namespace
        with suppress(ApiError):  # If the account may not ask, the list gives the answer.
            return await self._api.can_i("list", *target) and await self._api.can_i("watch", *target)
        return True

    async def _watch(self, resource: Resource) -> None:
        stream, health = replace(self._stream, resource=resource), _FirstListHealth(self._health)
        parts = self._api, stream, self._handler, health, self._cursor, self._timing
        watcher = Watcher(*parts, is_listed=self._is_listed, coalescer=self._coalescer, is_standby=self._is_standby)
        self._is_not_served = self._is_forbidden = self._is_listed = False
        try:
            await race(watcher.run(), self._until_other_version(resource))
        except ApiError as error:
            self._was_watched |= watcher.cursor != self._cursor
            if error.code == 403:
                self._report_forbidden()
        finally:
            self._cursor = watcher.cursor

    async def _until_other_version(self, resource: Resource) -> None:
        """Does not end when the kind goes: the watch then delivers the deletions, and ends with a 404."""
        while (self._discovery.served or {}).get(resource.name, resource).api_version == resource.api_version:
            await self._discovery.next_round()

    def _report_not_served(self) -> None:
        if not self._is_not_served:
            now, name, namespace = clock.now(), self._stream.resource.name, self._stream.namespace
            self._handler.observe(Listed(now, name, namespace))
            self._handler.observe(Unavailable(now, name, "not_served", namespace))
        self._health.allowed(self._stream.description)
        self._is_listed = False
        self._is_not_served, self._is_forbidden, self._was_watched, self._cursor = True, False, False, None

    def _report_forbidden(self) -> None:
        stream = self._stream
        if not self._is_forbidden:
            self._handler.observe(Unavailable(clock.now(), stream.resource.name, "forbidden", stream.namespace))
        # A permission that was never there is for `doctor` to mention. One that was taken away is a loss.
        if self._was_watched and stream.if_forbidden:
            self._health.forbidden(stream.description, stream.if_forbidden)
        self._is_not_served, self._is_forbidden, self._is_listed = False, True, False


class _FirstListHealth(Health):
    """Readiness waits for the first list. Later problems, such as a CRD's broken webhook, are only logged."""

    def __init__(self, shared: Health) -> None:
        super().__init__()
        self._shared = shared

    def healthy(self, component: str) -> None:
        super().healthy(component)
        self._shared.healthy(component)

    def failing(self, component: str, problem: str) -> None:
        super().failing(component, problem)
        self._shared.healthy(component)

    def allowed(self, objects: str) -> None:
        self._shared.allowed(objects)

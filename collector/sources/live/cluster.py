"""Connects to a cluster, and runs its watches and the other live sources."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, replace

import msgspec

from collector.config.file import RecoverySettings
from collector.kube.resources import PODS
from collector.kubeclient.api import ApiServer
from collector.kubeclient.credentials import Credentials
from collector.kubeclient.preflight import forbidden_requests, try_stream
from collector.kubeclient.streams import Stream, streams_for
from collector.observations import Cursor, Observation
from collector.sources.live import audit_log, logs, sampler
from collector.sources.live.coalescing import Coalescer
from collector.sources.live.handover import Handover
from collector.sources.live.optional_watch import DiscoveryLoop, OptionalWatcher
from collector.sources.live.own_namespaces import own_namespaces
from collector.sources.live.recovery import Recovery
from collector.sources.live.source import ClusterAccess, LiveSource, ObservationHandler
from collector.sources.live.watch import Watcher
from collector.sources.live.watch_progress import Timing
from collector.util import shell
from collector.util.errors import InquestError
from collector.util.health import Health

__all__ = ["ClusterAccess", "LiveCluster", "connect"]

# One row for each live source. A row returns None if the settings turn its source off.
SOURCES: tuple[Callable[[ApiServer, ClusterAccess, ObservationHandler, Health], LiveSource | None], ...] = (
    sampler.create,
    logs.create,
    audit_log.create,
)


class LiveCluster:
    def __init__(self, api: ApiServer, access: ClusterAccess, cluster_refusal: InquestError | None = None) -> None:
        self.name, self.server = api.credentials.cluster_name, api.credentials.server
        self._api, self.access = api, access
        self.cluster_refusal = cluster_refusal  # Set if `access` was narrowed to the user's own namespaces.
        self._sources: list[LiveSource] = []
        self._is_standby = False

    def gauges(self) -> dict[str, int]:
        return {name: value for source in self._sources for name, value in source.gauges().items()}

    def watches_only(self) -> "LiveCluster":
        """For a standby, which must not repeat the leader's other requests."""
        config = msgspec.structs.replace(self.access.config, recovery=RecoverySettings(max_lists=0))
        standby = LiveCluster(self._api, replace(self.access, kubelet="off", logs=False, audit_log=None, config=config))
        standby._is_standby = True
        return standby

    async def observe(
        self,
        handler: ObservationHandler,
        health: Health,
        cursors: Mapping[str, Cursor] | None,
        warm: Handover | None = None,
    ) -> None:
        """Runs until it is cancelled. `cursors` is None if none are stored, so that no later run resumes this one."""
        self._sources = [source for create in SOURCES if (source := create(self._api, self.access, handler, health))]
        warm = warm or Handover({}, ())
        resumed = {**(cursors or {}), **warm.cursors}
        for change in warm.for_sources:
            for source in self._sources:
                source.on_watch(change)
        fan_out, streams, timing = _FanOut(handler, self._sources), streams_for(self.access.namespaces), Timing()
        discovery, coalescer = DiscoveryLoop(self._api, [stream.resource for stream in streams], timing), Coalescer()
        # Recovered changes bypass the sources, which would fetch logs and samples for pods that are gone.
        recovery = Recovery(self._api, handler, self.access.config.recovery, len(set(self.access.namespaces)) or 1)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(recovery.run())
                for source in self._sources:
                    tasks.create_task(source.run())
                tasks.create_task(discovery.run())
                for stream in streams:
                    parts = self._api, stream, fan_out, health, resumed.get(stream.name), timing
                    is_listed = stream.name in warm.cursors
                    watcher: Watcher | OptionalWatcher
                    if stream.resource.optional:
                        watcher = OptionalWatcher(
                            *parts, discovery, is_listed=is_listed, coalescer=coalescer, is_standby=self._is_standby
                        )
                    else:
                        is_recovered = stream.resource is PODS and self.access.config.recovery.max_lists
                        own_recovery = recovery if is_recovered else None
                        watcher = Watcher(
                            *parts, own_recovery, is_listed=is_listed, coalescer=coalescer, is_standby=self._is_standby
                        )
                    tasks.create_task(watcher.run())
        finally:
            self._sources = []
            if cursors is None:
                recovery.give_up()

    async def can_watch(self) -> bool:
        pods = Stream(PODS, max(self.access.namespaces, default=None))
        return not await try_stream(self._api, pods)


@asynccontextmanager
async def connect(access: ClusterAccess, *, may_narrow: bool = False) -> AsyncIterator[LiveCluster]:
    """With `may_narrow`, a user who may not watch the whole cluster gets the user's own namespaces."""
    async with aclosing(Credentials(access.kubeconfig, access.context)) as credentials:
        api, refusal = ApiServer(credentials), None
        if forbidden := await forbidden_requests(api, streams_for(access.namespaces)):
            own = () if access.namespaces else await own_namespaces(api)
            refusal = _refusal(forbidden, () if access.namespaces else own or ("NAME",))
            if not (may_narrow and own) or await forbidden_requests(api, streams_for(own)):
                raise refusal
            access = replace(access, namespaces=own)
        yield LiveCluster(api, access, refusal)


def _refusal(forbidden: Sequence[str], suggested: Sequence[str]) -> InquestError:
    fix = "add the RBAC rules in docs/security.md"
    if suggested:
        flags = shell.command(*(word for name in suggested for word in ("--namespace", name)))
        fix = f"to watch only your own namespace pass {flags}, or {fix}"
    return InquestError(f"not allowed to {', '.join(forbidden)}; {fix}")


@dataclass(frozen=True)
class _FanOut:
    """Passes the watches' observations to the handler and to every live source."""

    handler: ObservationHandler
    sources: Sequence[LiveSource]

    def observe(self, observation: Observation) -> None:
        self.handler.observe(observation)
        for source in self.sources:
            source.on_watch(observation)

    def advance(self, stream: str, cursor: Cursor) -> None:
        self.handler.advance(stream, cursor)

    @property
    def is_full(self) -> bool:
        return self.handler.is_full

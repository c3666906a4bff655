"""A live cluster as one source: its watches and the sampler of its kubelets."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field

from collector.config import Sampling
from collector.health import Health
from collector.kube.resources import NODES
from collector.observations import Cursor, Observation
from collector.sources.api import ApiServer
from collector.sources.credentials import Credentials
from collector.sources.intake import Intake
from collector.sources.kubelet import Kubelets, Route
from collector.sources.sampler import Sampler
from collector.sources.streams import preflight, streams_for
from collector.sources.watch import Timing, Watcher


@dataclass(frozen=True)
class Access:
    """How to reach a cluster, and what to look at."""

    kubeconfig: str | None = None
    context: str | None = None
    namespaces: tuple[str, ...] = ()
    kubelet: str = "auto"
    kubelet_insecure_tls: bool = False
    sampling: Sampling = field(default_factory=Sampling)
    timing: Timing = field(default_factory=Timing)


class LiveCluster:
    def __init__(self, api: ApiServer, access: Access) -> None:
        self.name, self.server = api.credentials.cluster_name, api.credentials.server
        self._api, self._access = api, access

    async def observe(self, intake: Intake, health: Health, cursors: Mapping[str, Cursor]) -> None:
        """Runs until it is cancelled."""
        access = self._access
        async with aclosing(self._kubelets()) as kubelets, asyncio.TaskGroup() as tasks:
            sampler = Sampler(kubelets, intake, access.sampling)
            if access.kubelet != "off":
                tasks.create_task(sampler.run())
            for stream in streams_for(access.namespaces):
                into = _AlsoToSampler(intake, sampler) if stream.resource is NODES else intake
                tasks.create_task(
                    Watcher(self._api, stream, into, health, cursors.get(stream.name), access.timing).run()
                )

    def _kubelets(self) -> Kubelets:
        access = self._access
        only = Route(access.kubelet) if access.kubelet in list(Route) else None
        return Kubelets(
            self._api, only, verify_tls=not access.kubelet_insecure_tls, timeout=access.sampling.timeout_seconds
        )


@asynccontextmanager
async def connect(access: Access) -> AsyncIterator[LiveCluster]:
    async with aclosing(Credentials(access.kubeconfig, access.context)) as credentials:
        api = ApiServer(credentials)
        await preflight(api, streams_for(access.namespaces))
        yield LiveCluster(api, access)


@dataclass(frozen=True)
class _AlsoToSampler:
    intake: Intake
    sampler: Sampler

    def observe(self, observation: Observation) -> None:
        self.intake.observe(observation)
        self.sampler.follow(observation)

    def advance(self, stream: str, cursor: Cursor) -> None:
        self.intake.advance(stream, cursor)

    @property
    def is_full(self) -> bool:
        return self.intake.is_full

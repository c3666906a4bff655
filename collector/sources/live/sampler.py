"""Samples every kubelet's /stats/summary: often on a node that is at risk, and less often on a calm node.

A kubelet that fails or is slow is reported as a gap, and does not delay the others.
"""

import asyncio
import logging
import math
import random
import time
from contextlib import aclosing, nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

import msgspec

from collector.config.file import SamplingSettings
from collector.incidents.evidence.record import shows_failure
from collector.kube.configz import KubeletConfig
from collector.kube.decoding import Unreadable
from collector.kube.event import Event
from collector.kube.node import Node
from collector.kube.pod import Pod
from collector.kubeclient.api import ApiServer
from collector.kubeclient.connection_pool import Endpoint
from collector.kubeclient.kubelet import Kubelets, SampleError
from collector.observations import Change, Gap, Listed, Observation
from collector.signals.risk import Headroom
from collector.signals.thresholds import Thresholds
from collector.sources.live.rate_limit import RateLimiter
from collector.sources.live.source import ClusterAccess, ObservationHandler
from collector.state.node_history import PRESSURES
from collector.util import clock, instruments
from collector.util.health import Health

log = logging.getLogger(__name__)

# A starved kubelet misses a sample or two just when the next one matters most, so only a dead one is sampled less.
_FAILURES_BEFORE_SLOWING = 6
# A node is sampled often for this long after a container starts or fails there, to record what follows.
_BOOST_SECONDS = 90
_BOOST_REASONS = frozenset({"Started", "Evicted", "EvictionThresholdMet", "SystemOOM", "OOMKilling"})
_RECENT = timedelta(minutes=10)
_CONFIG_TTL_SECONDS = 3600


@dataclass(slots=True)
class SampledNode:
    name: str
    seen_at: datetime
    endpoint: Endpoint | None = None
    task: asyncio.Task[None] | None = None
    gap: Gap | None = None
    fix: str = ""  # What the gap tells the user to do.
    failures: int = 0
    headroom: Headroom | None = None
    config: KubeletConfig | None = None
    config_due: float = 0
    at_risk: bool = True  # Until two samples show the trend.
    under_pressure: bool = False
    boosted_until: float = 0
    wake_up: asyncio.Future[None] | None = None  # Ends the long wait of a calm node.
    deferred: asyncio.Future[None] | None = None  # Its wait at the rate limit, unless the node is at risk.

    @property
    def is_calm(self) -> bool:
        if self.failures:
            return self.failures > _FAILURES_BEFORE_SLOWING
        return not (self.at_risk or self.under_pressure or time.monotonic() < self.boosted_until)


class Sampler:
    def __init__(
        self, kubelets: Kubelets, handler: ObservationHandler, settings: SamplingSettings, health: Health
    ) -> None:
        self._kubelets, self._handler, self._settings = kubelets, handler, settings
        self._nodes: dict[str, SampledNode] = {}
        self._node_added = asyncio.Event()
        # Listing a large cluster needs a whole core, and no failure is detected until the list is complete.
        # The first flush waits too, and after a takeover it holds the failures that no leader has reported.
        self._rate_limiter = RateLimiter(
            settings.max_per_second, is_throttled=lambda: health.is_busy("watch") or health.is_busy("investigator")
        )
        self._slots = asyncio.Semaphore(settings.concurrency)
        # Failing nodes may fill only half of the slots with their timeouts.
        self._slots_for_failing = asyncio.Semaphore(max(1, settings.concurrency // 2))
        self._failing = 0
        self._warned_all_failing = False

    def gauges(self) -> dict[str, int]:
        return {"sampled": len(self._nodes) - self._failing, "failing": self._failing}

    def on_watch(self, observation: Observation) -> None:
        """Tracks which nodes exist, and on which of them a container has just started or failed."""
        if isinstance(observation, Change):
            self._on_change(observation)
        elif isinstance(observation, Listed) and observation.resource == "nodes":
            for name in [name for name, known in self._nodes.items() if known.seen_at < observation.at]:
                self._remove(name)

    async def run(self) -> None:
        async with aclosing(self._kubelets), asyncio.TaskGroup() as tasks:
            while True:
                await self._node_added.wait()
                self._node_added.clear()
                for node in self._nodes.values():
                    node.task = node.task or tasks.create_task(self._sample_forever(node))

    def _on_change(self, change: Change) -> None:
        item, at = change.object, change.at
        if isinstance(item, Pod):
            if shows_failure(item) and at - (item.latest_time() or at) < _RECENT:
                self._boost(item.spec.node_name)
        elif isinstance(item, Event):
            if item.reason in _BOOST_REASONS and at - (item.latest_time() or at) < _RECENT:
                self._boost(item.subject.name if item.subject.kind == "Node" else item.host)
        elif isinstance(item, Node) and change.deleted:
            self._remove(item.metadata.name)
        elif isinstance(item, Node):
            self._update(item, at)

    def _update(self, view: Node, at: datetime) -> None:
        node = self._nodes.setdefault(view.metadata.name, SampledNode(view.metadata.name, at))
        if node.endpoint != (endpoint := view.kubelet_endpoint()):
            node.endpoint, node.failures = endpoint, 0
        node.seen_at = at
        node.under_pressure = view.has_condition(*PRESSURES)
        if not node.is_calm:
            self._wake(node)
        if node.task is None:
            self._node_added.set()

    def _boost(self, name: str) -> None:
        if node := self._nodes.get(name):
            node.boosted_until = time.monotonic() + _BOOST_SECONDS
            self._wake(node)

    def _wake(self, node: SampledNode) -> None:
        if node.wake_up and not node.wake_up.done():
            node.wake_up.set_result(None)
        # At the rate limit, a calm node spends much of its time in the queue.
        if node.deferred and not node.is_calm:
            self._rate_limiter.prioritize(node.deferred)
            node.deferred = None

    async def _sample_forever(self, node: SampledNode) -> None:
        interval, calm_interval = self._settings.interval_seconds, self._settings.calm_interval_seconds
        while True:
            if node.endpoint:
                node.deferred = self._rate_limiter.acquire(defer_seconds=calm_interval) if node.is_calm else None
                await (node.deferred or self._rate_limiter.acquire())
            began = time.monotonic()
            async with self._slots_for_failing if node.failures else nullcontext(), self._slots:
                await self._sample(node)
            if not node.is_calm:
                await asyncio.sleep(began + interval - time.monotonic())
            if node.is_calm:
                node.wake_up = asyncio.get_running_loop().create_future()
                await asyncio.wait([node.wake_up], timeout=began + calm_interval - time.monotonic())
            if (too_early := began + interval - time.monotonic()) > 0:
                await asyncio.sleep(too_early)

    async def _sample(self, node: SampledNode) -> None:
        requested_at = clock.now()
        try:
            sampled = await self._kubelets.sample(node.name, node.endpoint)
        except SampleError as error:
            self._on_failure(node, requested_at, error)
            return
        headroom = Headroom.of(sampled.sample, Thresholds(node.config, sampled.sample.capacity), node.headroom)
        sampled.at_risk = headroom.is_at_risk(node.headroom)
        node.at_risk, node.headroom = sampled.at_risk or node.headroom is None, headroom
        instruments.SAMPLES.add(1, {"result": "ok"})
        self._close_gap(node, clock.now())
        node.failures = 0
        self._handler.observe(sampled)
        if self._warned_all_failing:
            log.info("sampling of kubelets has recovered")
            self._warned_all_failing = False
        if time.monotonic() >= node.config_due:
            await self._read_config(node)

    async def _read_config(self, node: SampledNode) -> None:
        """If this fails, a bundle takes the thresholds from the eviction message or the defaults, and says so."""
        node.config_due = time.monotonic() + _CONFIG_TTL_SECONDS * random.uniform(0.5, 1)
        # This task holds a slot, so it must not queue behind tasks that need one.
        await self._rate_limiter.acquire(defer_seconds=-math.inf)
        with suppress(SampleError, Unreadable):
            configured = await self._kubelets.config(node.name, node.endpoint)
            node.config = configured.config
            self._handler.observe(configured)

    def _on_failure(self, node: SampledNode, since: datetime, error: SampleError) -> None:
        instruments.SAMPLES.add(1, {"result": "failed"})
        node.failures += 1
        # The pages show the open gap, so it must not name a fix that has already been made.
        if error.fix != node.fix:
            self._close_gap(node, since)
        if node.gap is None:
            node.fix, reason = error.fix, f"The kubelet could not be sampled ({error}). To fix this, {error.fix}."
            node.gap = Gap(source="summary", node=node.name, start=since, reason=reason)
            self._failing += 1
            self._handler.observe(node.gap)
        if self._warned_all_failing or self._failing < len(self._nodes):
            return
        # The error of a node without an address does not explain why the other nodes fail.
        if node.endpoint or not any(other.endpoint for other in self._nodes.values()):
            self._warned_all_failing = True
            log.warning(
                "cannot sample any kubelet, so incidents lack usage data (%s: %s); %s", node.name, error, error.fix
            )

    def _close_gap(self, node: SampledNode, at: datetime) -> None:
        if node.gap:
            self._handler.observe(msgspec.structs.replace(node.gap, end=at))
            self._failing -= 1
        node.gap = None

    def _remove(self, name: str) -> None:
        if node := self._nodes.pop(name, None):
            if node.task:
                node.task.cancel()
            self._close_gap(node, clock.now())
            self._kubelets.forget(name)


def create(api: ApiServer, access: ClusterAccess, handler: ObservationHandler, health: Health) -> Sampler | None:
    if access.kubelet == "off":
        return None
    settings = access.config.sampling
    kubelets = Kubelets(api, access.kubelet, access.kubelet_trust, timeout=settings.timeout_seconds)
    return Sampler(kubelets, handler, settings, health)

"""Samples every node's /stats/summary. A kubelet that refuses or is slow becomes a gap, and delays no other."""

import asyncio
import logging
import random
import time
from dataclasses import dataclass
from datetime import datetime

import msgspec

from collector import clock
from collector.config import Sampling
from collector.kube.decoding import Unreadable
from collector.kube.node import Node
from collector.observations import Change, Gap, Listed, Observation, Sampled
from collector.sources.intake import Intake
from collector.sources.kubelet import Endpoint, Kubelets, NoSample

log = logging.getLogger(__name__)

SOURCE = "summary"
# A starved kubelet misses a sample or two just when the next matters most, so only a dead one is left alone.
_FAILURES_BEFORE_SLOWING = 6
_SLOWED_BY = 3
# The first samples are spread, so that a large cluster is not asked all at once.
_FIRST_SAMPLES_PER_SECOND = 200


@dataclass
class Target:
    name: str
    endpoint: Endpoint | None
    seen_at: datetime
    task: asyncio.Task[None] | None = None
    gap: Gap | None = None
    failures: int = 0


class Sampler:
    def __init__(self, kubelets: Kubelets, intake: Intake, settings: Sampling) -> None:
        self._kubelets, self._intake, self._settings = kubelets, intake, settings
        self._targets: dict[str, Target] = {}
        self._arrived = asyncio.Event()
        self._slots = asyncio.Semaphore(settings.concurrency)
        # Nodes that are failing may fill only half of the slots with their time-outs.
        self._slots_for_failing = asyncio.Semaphore(max(1, settings.concurrency // 2))
        self._failing = 0
        self._said_blind = False

    def follow(self, observation: Observation) -> None:
        """Learns from the watch on nodes which there are."""
        match observation:
            case Change(object=Node() as node) if observation.deleted:
                self._drop(node.metadata.name)
            case Change(object=Node() as node):
                name, endpoint = node.metadata.name, node.kubelet_endpoint()
                target = self._targets.setdefault(name, Target(name, endpoint, observation.at))
                target.endpoint, target.seen_at = endpoint, observation.at
                if target.task is None:
                    self._arrived.set()
            case Listed(resource="nodes"):
                for name in [name for name, target in self._targets.items() if target.seen_at < observation.at]:
                    self._drop(name)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._arrived.wait()
                self._arrived.clear()
                for target in self._targets.values():
                    target.task = target.task or tasks.create_task(self._sample_forever(target))

    async def _sample_forever(self, target: Target) -> None:
        interval = self._settings.interval_seconds
        await asyncio.sleep(random.uniform(0, min(interval, len(self._targets) / _FIRST_SAMPLES_PER_SECOND)))
        while True:
            began = time.monotonic()
            if target.failures:
                async with self._slots_for_failing:
                    await self._sample(target)
            else:
                await self._sample(target)
            slowed = target.failures > _FAILURES_BEFORE_SLOWING and target.endpoint is not None
            await asyncio.sleep(interval * (_SLOWED_BY if slowed else 1) - (time.monotonic() - began))

    async def _sample(self, target: Target) -> None:
        async with self._slots:
            asked_at = clock.now()
            try:
                reply = await self._kubelets.get(target.name, target.endpoint, "/stats/summary")
                sampled = Sampled.from_reply(target.name, reply, clock.now())
            except Unreadable:
                self._failed(
                    target, asked_at, NoSample("its reply is not a summary", "check what listens on that port")
                )
            except NoSample as failure:
                self._failed(target, asked_at, failure)
            else:
                self._close_gap(target)
                self._intake.observe(sampled)
                if self._said_blind:
                    log.info("nodes are being sampled again")
                    self._said_blind = False

    def _failed(self, target: Target, since: datetime, failure: NoSample) -> None:
        target.failures += 1
        if target.gap is None:
            target.gap = Gap(
                source=SOURCE, node=target.name, start=since, reason=f"The kubelet could not be sampled ({failure})."
            )
            self._failing += 1
            self._intake.observe(target.gap)
        if self._said_blind or self._failing < len(self._targets):
            return
        # A node with no address says nothing of why the others fail.
        if target.endpoint or not any(each.endpoint for each in self._targets.values()):
            self._said_blind = True
            log.warning(
                "no node can be sampled, so bundles will lack signals (%s: %s); %s", target.name, failure, failure.fix
            )

    def _close_gap(self, target: Target) -> None:
        if target.gap:
            self._intake.observe(msgspec.structs.replace(target.gap, end=clock.now()))
            self._failing -= 1
        target.gap, target.failures = None, 0

    def _drop(self, name: str) -> None:
        if target := self._targets.pop(name, None):
            if target.task:
                target.task.cancel()
            self._close_gap(target)
            self._kubelets.forget(name)

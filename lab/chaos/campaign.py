"""Sets the stage, lets failures and faults run together, and waits for the dust to settle."""

import asyncio
import itertools
import random
import sys
import time
from collections import Counter
from collections.abc import Coroutine, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab.chaos import audit, failures
from lab.chaos.faults import FAULTS
from lab.chaos.stage import Stage, staged
from lab.control import Lab

_SETTLING_SECONDS = 300


@dataclass(frozen=True)
class Plan:
    """The seed fixes the failures and the order and lengths of the faults. How they interleave is up to the machine."""

    seed: int = 1
    failures: int = 10_000
    rate: float = 12
    database: str = "postgresql"
    faults: Sequence[str] = tuple(FAULTS)
    faults_at_once: int = 2
    calm_seconds: float = 30  # The most between two faults of one lane.
    resumes: bool = True


async def campaign(plan: Plan, lab: Lab, folder: Path) -> audit.Count:
    async with AsyncExitStack() as stack:
        stage = await staged(stack, lab, folder, database=plan.database, resumes=plan.resumes)
        injected: Counter[str] = Counter()
        is_over = asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            for lane in _lanes(plan, stage, is_over, injected):
                tasks.create_task(lane)
            ledger = await failures.cause(stage.api, random.Random(plan.seed), plan.failures, plan.rate)
            is_over.set()
        await _settle(stage)
        await stage.collectors.stop()
        return await audit.count(stage, ledger, injected, folder / "inquest.db")


def _lanes(plan: Plan, stage: Stage, is_over: asyncio.Event, injected: Counter[str]) -> list[Coroutine[Any, Any, None]]:
    """The faults are dealt from a shuffled deck, so that each comes once before any comes again."""
    dice, began = random.Random(plan.seed), time.monotonic()
    names = [name for name in plan.faults if plan.database == "postgresql" or name != "postgresql-restart"]
    deck = itertools.chain.from_iterable(dice.sample(names, len(names)) for _ in itertools.count())
    locks = {FAULTS[name].part: asyncio.Lock() for name in names}

    async def lane() -> None:
        while not is_over.is_set() or len(injected) < len(names):
            name, calm, strength = next(deck), dice.uniform(0, plan.calm_seconds), dice.random()
            injected[name] += 1
            await asyncio.sleep(calm)
            async with locks[FAULTS[name].part]:
                print(f"{time.monotonic() - began:6.0f} s  {time.strftime('%X')}  {name}", file=sys.stderr)
                await FAULTS[name].inject(stage, strength)

    return [lane() for _ in range(plan.faults_at_once)]


async def _settle(stage: Stage) -> None:
    """Changes are read in order, so once the alert of a last failure has come, all before it has been read."""
    async with asyncio.timeout(_SETTLING_SECONDS):
        # Its pod stays, so that even a collector that lists afresh finds it.
        last = await failures.oom_kill(stage.api, "last", lingers=None)
        while not (stage.receiver.has_heard_of(last) and await audit.all_is_delivered(stage)):  # noqa: ASYNC110
            await asyncio.sleep(0.5)

"""Files that a person gives. Each yields a result or an `InquestError`, and nothing else."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import msgspec

from collector import config
from collector.cli import planning
from collector.errors import InquestError
from collector.incidents import digests
from collector.incidents.bundle import Bundle
from collector.placement.fitting import Fitter
from collector.placement.inventory import LATEST, Inventory
from collector.sources import files
from fuzz import seeds
from fuzz.harnesses import outcomes


def evidence(data: bytes) -> None:
    with _refusable(data) as path:
        asyncio.run(outcomes.analyze(files.contents(files.find([path]))))


def exports(data: bytes) -> None:
    """Anyone can compute the digests, so they are made to fit the change."""
    with suppress(ValueError, TypeError, RecursionError):
        data = msgspec.json.encode(digests.sealed(msgspec.json.decode(data, type=Bundle)))
    with _refusable(data) as path:
        list(files.exported(files.find([path])))
        contents = list(files.contents(files.find([path])))
        asyncio.run(outcomes.analyze(contents))
        asyncio.run(outcomes.store(contents))


def manifests(data: bytes) -> None:
    with _refusable(data) as path:
        plan = planning.read_manifests([path], "default")
        fitter = Fitter(plan.added_to(_inventory().at(LATEST)), at=datetime(2026, 1, 1, tzinfo=UTC), growth=None)
        for manifest in plan.manifests[:3]:
            msgspec.json.encode(fitter.fit(manifest, 2))


def configuration(data: bytes) -> None:
    with _refusable(data) as path:
        config.load(path).redactor()


@cache
def _inventory() -> Inventory:
    inventory = Inventory()
    for each in files.observations(files.find([seeds.SMALL_CLUSTER])):
        inventory.observe(each)
    return inventory


@contextmanager
def _refusable(data: bytes) -> Iterator[Path]:
    path = outcomes.scratch("input")
    path.write_bytes(data)
    with suppress(InquestError):
        yield path

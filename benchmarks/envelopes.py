"""Measures the stored size of the envelopes of 10,000 workloads, after 3 days and after 30."""

import asyncio
import math
import random
import tempfile
import time
from array import array
from datetime import timedelta
from pathlib import Path

from collector.redaction.redactor import Redactor
from collector.store.db import tables
from collector.store.db.database import upsert
from collector.store.db.packing import pack
from collector.store.db.schema import open_for_writing
from collector.usage.envelopes import aggregation, template
from collector.usage.envelopes.record import RUNNING, UsageDelta, UsagePeriod, UsageRecord, WorkloadKey
from collector.util import humanize
from tests.support.objects import EPOCH, MI
from tests.support.usage import container, deployment

WORKLOADS, PROFILES, REPLICAS, STEP = 10_000, 40, 2, 60
DAY, START = 86_400, int(EPOCH.timestamp())


def one_day(rng: random.Random, profile: int, day: int) -> UsageDelta:
    """One day of usage: a daily cycle, noise and a burst every six hours, in pods that are replaced each day."""
    profile_rng = random.Random(profile)
    cpu, memory = profile_rng.uniform(20, 2000), profile_rng.uniform(50, 4000) * MI
    env = [{"name": f"SETTING_{number}", "value": f"{profile} {number}"} for number in range(12)]
    spec = deployment(container(limits={"memory": "8Gi"}, env=env))["spec"]["template"]
    version, delta = template.of_manifest(spec, Redactor()), UsageDelta(WorkloadKey("", "", ""))
    for _ in range(REPLICAS):
        period = UsagePeriod(f"web-6cb5bf6d87-{rng.getrandbits(20):05x}", version, EPOCH + timedelta(days=day))
        readings = period.readings["main"] = array("q")
        start = START + day * DAY
        for second in range(start, start + DAY, STEP):
            cycle = 1 + 0.4 * math.sin(second * math.tau / DAY)
            burst = 2 if second % (DAY // 4) < 2 * STEP else 1
            figures = (cpu * cycle * rng.lognormvariate(0, 0.4), memory * burst * rng.lognormvariate(0, 0.05))
            readings.extend((second, start, RUNNING, *map(int, figures), (second - start) * 500))
        delta.periods[period.pod, 0, "kubelet"] = period
    return delta


async def stored_bytes(records: list[bytes]) -> int:
    rows = [
        {"cluster": "prod", "namespace": f"team-{number % 100}", "kind": "Deployment", "name": f"service-{number}"}
        | {"expires_at": EPOCH, "record": records[number % PROFILES]}
        for number in range(WORKLOADS)
    ]
    with tempfile.TemporaryDirectory() as scratch:
        async with (
            open_for_writing(f"{scratch}/usage.db") as database,
            database.transaction(writing=True) as connection,
        ):
            await upsert(connection, tables.envelopes, rows)
        return await asyncio.to_thread(lambda: Path(scratch, "usage.db").stat().st_size)


def main() -> None:
    rng, records, sizes, spent = random.Random(1), [UsageRecord() for _ in range(PROFILES)], [], 0.0
    for day in range(30):
        for profile, record in enumerate(records):
            delta, start = one_day(rng, profile, day), time.process_time()
            aggregation.aggregate(record, delta, lambda digest: f"0000:{digest[:12]}")
            spent += time.process_time() - start
        if day + 1 in (3, 30):
            packed = [pack(record) for record in records]
            sizes.append((asyncio.run(stored_bytes(packed)), sum(map(len, packed)) // PROFILES))
    for days, (file, record_bytes) in zip((3, 30), sizes, strict=True):
        print(f"{days} days: {humanize.size(file)} in SQLite, {humanize.size(record_bytes)} for each record")
    print(f"Ratio: {sizes[1][0] / sizes[0][0]:.2f} of the files, {sizes[1][1] / sizes[0][1]:.2f} of the records")
    print(f"Aggregating one reading: {spent / (30 * PROFILES * REPLICAS * DAY / STEP) * 1e6:.1f} µs")

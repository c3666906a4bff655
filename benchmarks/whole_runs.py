"""Measures what the curve of a container's run, and a workload's versions, add to the database and to memory."""

import random
import sys
import time
import tracemalloc
from array import array
from datetime import timedelta

from msgspec.structs import replace

from collector.incidents.engine.investigator import Investigator
from collector.incidents.evidence.stored_usage import TimeSpan
from collector.pipeline.pipeline import Pipeline
from collector.pipeline.replay import MemoryStore
from collector.redaction.redactor import Redactor
from collector.store.db.packing import pack
from collector.usage.envelopes import aggregation, runs, sightings, template
from collector.usage.envelopes.record import RUNNING, UsageDelta, UsagePeriod, UsageRecord, WorkloadKey
from collector.usage.envelopes.versions import DeployedVersion, VersionHistory
from tests.support.objects import EPOCH, MI, seen
from tests.support.runs import running, web
from tests.support.usage import container, deployment, replica

REPLICAS, READINGS, PODS, START = 15, 1000, 3000, int(EPOCH.timestamp())
ENV = [{"name": f"SETTING_{number}", "value": str(number)} for number in range(12)]


def version(number: int) -> template.Template:
    spec = deployment(container(limits={"memory": "8Gi"}, image=f"web:{number}", env=ENV))["spec"]["template"]
    return template.of_manifest(spec, Redactor())


def keyed(digest: str) -> str:
    return f"0000:{digest[:12]}"


def curves(hours: float) -> None:
    rng, record, delta = random.Random(1), UsageRecord(), UsageDelta(WorkloadKey("", "", ""))
    for _ in range(REPLICAS):
        period = UsagePeriod(f"web-6cb5bf6d87-{rng.getrandbits(20):05x}", version(0), EPOCH)
        readings = period.readings["main"] = array("q")
        for index in range(READINGS):
            memory = int(500 * MI * rng.lognormvariate(0, 0.1))
            readings.extend((START + int(index * hours * 3600 / READINGS), START, RUNNING, 100, memory, 1))
        delta.periods[period.pod, 0, "kubelet"] = period
    began = time.process_time()
    aggregation.aggregate(record, delta, keyed)
    aggregated = time.process_time()
    for period in delta.periods.values():
        numbers = period.readings["main"]
        runs.add_readings(UsageRecord(), period.pod, zip(numbers[::6], numbers[1::6], numbers[4::6], strict=True))
    share = (time.process_time() - aggregated) / (aggregated - began)
    added = (len(pack(record)) - len(pack(replace(record, runs={})))) // REPLICAS
    print(f"A run of {hours} h: {added} stored bytes for a container, and {share:.0%} of the time to add a reading")


def versions(count: int) -> None:
    history = VersionHistory()
    for number in range(count):
        span = TimeSpan(EPOCH + timedelta(days=number), EPOCH + timedelta(days=number + 1))
        owners = {random.randbytes(5).hex(): random.randbytes(18).hex()}
        deployed = DeployedVersion(template=version(number), first_pod_at=span.first, seen_until=span.last)
        history.add(replace(deployed, owners=owners, longest_run=span), keyed)
    print(f"{count} of a workload's versions: {len(pack(history))} stored bytes")


def memory() -> None:
    pipeline = Pipeline(Investigator("test", Redactor()), MemoryStore())
    changes = [seen(running(replica(web(), number, version=f"v{number // REPLICAS}"), 0)) for number in range(PODS)]
    tracemalloc.start()
    for change in changes:
        pipeline.observe(change)
    traces = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, sightings.__file__)]).traces
    slot = sys.getsizeof([None]) - sys.getsizeof([])
    print(f"Memory: {sum(trace.size for trace in traces) // PODS + slot} bytes for a pod")


def main() -> None:
    for hours in (0.75, 50, 720):
        curves(hours)
    for count in (1, 6):
        versions(count)
    memory()

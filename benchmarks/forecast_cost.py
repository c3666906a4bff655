"""Measures the CPU for a sample and the memory for a pod that forecasting adds, on summaries of full size."""

import time
import tracemalloc
from collections.abc import Iterator
from datetime import timedelta

import orjson

from benchmarks.curves.node import MI, NODE, START, Usage, stamp, steady
from benchmarks.simulated.cluster import Load, SimulatedCluster
from collector.forecasts.forecaster import Forecaster
from collector.incidents.engine.investigator import Investigator
from collector.observations import Sampled
from collector.redaction.redactor import Redactor
from lab.churn import PODS_PER_NODE

_SECONDS, _INTERVAL, _LIMIT, _NODE_MEMORY = 1800, 30, 1000, 10_000


def _replies(anonymous: Usage, cache: float, of_node: Usage) -> Iterator[tuple[bytes, int]]:
    summary = orjson.loads(SimulatedCluster([("127.0.0.1", 0)], Load(0)).summary(0))

    def memory(second: int, used: float, capacity: int) -> dict[str, object]:
        left = capacity * MI - int(used * MI)
        return {"time": stamp(second), "workingSetBytes": int(used * MI), "availableBytes": left}

    for second in range(0, _SECONDS, _INTERVAL):
        summary["node"]["memory"] |= memory(second, of_node(second), _NODE_MEMORY)
        for container in (container for pod in summary["pods"] for container in pod["containers"]):
            container["memory"] |= memory(second, anonymous(second) + cache, _LIMIT)
            container["memory"]["rssBytes"] = int(anonymous(second) * MI)
        yield orjson.dumps(summary), second


def _size(investigator: Investigator, samples: list[Sampled]) -> int:
    """What deleting a forecaster frees. That leaves out the cluster's one cache of unpacked samples."""
    tracemalloc.start()
    forecaster = Forecaster("test", investigator.state, investigator.redactor)
    for sampled in samples:
        forecaster.observe(sampled)
    before = tracemalloc.get_traced_memory()[0]
    del forecaster
    size = before - tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return size


def _measure(title: str, anonymous: Usage, cache: float = 0, of_node: Usage | None = None) -> None:
    replies = list(_replies(anonymous, cache, of_node or steady(2000)))
    investigator, samples, reading, own = Investigator("test", Redactor()), [], 0.0, 0.0
    forecaster = Forecaster("test", investigator.state, investigator.redactor)
    for reply, second in replies:
        began = time.process_time()
        samples.append(Sampled.from_reply(NODE, reply, START + timedelta(seconds=second)))
        investigator.observe(samples[-1])
        observed = time.process_time()
        forecaster.observe(samples[-1])
        reading, own = reading + observed - began, own + time.process_time() - observed
    reading, own, size = reading / len(samples), own / len(samples), _size(investigator, samples) / PODS_PER_NODE
    print(
        f"{title}: {own * 1e6:.0f} us for a sample of {len(replies[0][0]) // 1024} KiB and "
        f"{len(samples[0].readings)} containers, {own / reading:.0%} of decoding and keeping it; "
        f"{size:.0f} bytes for a pod, {size * 150_000 / MI:.0f} MiB for 150,000"
    )


def main() -> None:
    _measure("all far below their limits", steady(300))
    _measure("all level at 85%", steady(850))
    _measure("all at their limits with page cache", steady(300), cache=690)
    _measure("all growing from 60% to 96%", lambda second: 600 + second / 5)
    _measure("the node nears its threshold", steady(300), of_node=lambda second: 2000 + second * 4.3)


if __name__ == "__main__":
    main()

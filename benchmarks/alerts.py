"""Measures how soon an OOM kill reaches a webhook, in 0.1.0 and now."""

import random
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.flood import inquest, load_average, percentiles
from benchmarks.processes import python, wait_until_idle
from benchmarks.releases import both_releases
from lab import churn
from lab.cluster import Cluster, wait
from lab.control import Lab
from tests.support.receivers import Receiver, receiving

KILLS, KILLS_PER_SECOND = 500, 8
_TIMEOUT_SECONDS = 600


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, Lab(Path(scratch)) as lab:
        k = Cluster(lab.kubeconfig)
        churn.fill(k, KILLS)
        latency(k, Path(scratch))
        began = time.monotonic()
        churn.in_parallel(lambda number: churn.touch(k, number), range(KILLS))
        print(f"The lab accepts {KILLS / (time.monotonic() - began):.0f} writes a second from four threads")


def latency(k: Cluster, scratch: Path) -> None:
    sent, rng = {}, random.Random(0)
    with both_releases() as releases, ExitStack() as stack:
        bare, receivers = stack.enter_context(receiving()), [stack.enter_context(receiving()) for _ in releases]
        watchers = [python("benchmarks.bare_watch", k.kubeconfig, bare.url)] + [
            inquest(k.kubeconfig, scratch / f"{release.name}.db", "--webhook", receiver.url, release=release)
            for release, receiver in zip(releases, receivers, strict=True)
        ]
        wait_until_idle(*map(stack.enter_context, watchers))
        for number in range(KILLS):
            # Random pauses keep the kills from lining up with the daemon's batches.
            time.sleep(rng.expovariate(KILLS_PER_SECOND))
            sent[f"app-{number}"] = time.time()
            churn.oom_kill(k, number)
        wait(lambda: all(len(each.requests) >= KILLS for each in (bare, *receivers)), _TIMEOUT_SECONDS, "the alerts")
    print(f"{KILLS} kills, from the write to the API server until the webhook gets the alert; {load_average()}")
    least = _delays(bare, sent)
    print(f"The bare watch: {percentiles(least.values())}")
    for release, receiver in zip(releases, receivers, strict=True):
        own = _delays(receiver, sent)
        print(f"{release.name}: {percentiles(own.values())}")
        print(f"  After the bare watch, per kill: {percentiles(own[name] - least[name] for name in sent)}")


def _delays(receiver: Receiver, sent: dict[str, float]) -> dict[str, float]:
    first = {request.json["data"]["pod"]["name"]: request.at for request in reversed(receiver.requests)}
    return {name: first[name] - at for name, at in sent.items()}

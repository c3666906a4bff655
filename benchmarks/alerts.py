"""Measures how soon an OOM kill reaches a webhook."""

import random
import tempfile
import time
from pathlib import Path

from benchmarks.flood import inquest, load_average, percentiles
from benchmarks.processes import python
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
        latency(k, Path(scratch, "latency.db"))
        began = time.monotonic()
        churn.in_parallel(lambda number: churn.touch(k, number), range(KILLS))
        print(f"The lab accepts {KILLS / (time.monotonic() - began):.0f} writes a second from four threads")


def latency(k: Cluster, database: Path) -> None:
    sent, rng = {}, random.Random(0)
    with (
        receiving() as inquest_receiver,
        receiving() as peer_receiver,
        inquest(k.kubeconfig, database, "--webhook", inquest_receiver.url) as daemon,
        python("benchmarks.bare_watch", k.kubeconfig, peer_receiver.url) as peer,
    ):
        daemon.wait_until_idle()
        peer.wait_until_idle()
        for number in range(KILLS):
            # Random pauses keep the kills from lining up with the daemon's batches.
            time.sleep(rng.expovariate(KILLS_PER_SECOND))
            sent[f"app-{number}"] = time.time()
            churn.oom_kill(k, number)
        wait(
            lambda: min(len(inquest_receiver.requests), len(peer_receiver.requests)) >= KILLS,
            _TIMEOUT_SECONDS,
            "the alerts",
        )
    own, bare = _delays(inquest_receiver, sent), _delays(peer_receiver, sent)
    print(f"{KILLS} kills, from the write to the API server until the webhook gets the alert; {load_average()}")
    print(f"Inquest: {percentiles(own.values())}")
    print(f"The bare watch: {percentiles(bare.values())}")
    print(f"Inquest after the bare watch, per kill: {percentiles(own[name] - bare[name] for name in sent)}")


def _delays(receiver: Receiver, sent: dict[str, float]) -> dict[str, float]:
    first = {request.json["data"]["pod"]["name"]: request.at for request in reversed(receiver.requests)}
    return {name: first[name] - at for name, at in sent.items()}

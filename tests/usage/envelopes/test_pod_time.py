import random

import msgspec
import pytest

from collector.usage.envelopes.pod_time import PodLife, PodTime


def as_seen_at(lives, now):
    return [PodLife(start, start, min(end, now), end > now) for start, end in lives if start <= now]


@pytest.mark.parametrize("seed", range(5))
def test_the_total_holds_however_often_the_pods_are_read_and_the_size_is_bounded(seed):
    rng, stored, expected = random.Random(seed), PodTime(), 0
    for controller in range(50):
        starts = [controller * 10_000 + rng.randrange(8000) for _ in range(rng.choice((1, 5, 100)))]
        lives = [(start, start + rng.randrange(1, 5000)) for start in starts]
        expected += sum(end - start for start, end in lives)
        readings = sorted(rng.sample(range(min(starts), min(starts) + 13_000), 3))
        for now in (*readings, 10**7, readings[0], 10**7):
            stored.add(PodTime.of(f"uid-{controller}/", as_seen_at(lives, now)))
    assert sum(step.pod_seconds for step in stored.running) == pytest.approx(expected, rel=0.002)
    assert len(msgspec.msgpack.encode(stored)) < 4096
    assert not any(pods.live for pods in stored.controllers.values())

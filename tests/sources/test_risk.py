import asyncio
import json
import time

import pytest

from collector.health import Health
from collector.observations import Sampled
from collector.signals.risk import Headroom
from collector.signals.thresholds import Thresholds
from collector.sources.pacing import Pacer
from tests.support.objects import MI, at, summary


def headroom(when, available=900, used=10):
    reply = summary(when, available=available * MI, used=used * MI)
    reply["pods"][0]["containers"][0]["memory"]["availableBytes"] = (100 - used) * MI
    sample = Sampled.from_reply("node-1", json.dumps(reply).encode(), at(when)).sample
    return Headroom.of(sample, Thresholds(None, sample.capacity))


@pytest.mark.parametrize(
    ("now", "at_risk"),
    [({}, False), ({"available": 890}, False), ({"available": 800}, True), ({"used": 11}, False), ({"used": 20}, True)],
)
def test_a_node_is_at_risk_when_it_or_a_container_is_heading_for_its_line(now, at_risk):
    assert headroom(30, **now).is_at_risk(headroom(0)) is at_risk


@pytest.mark.parametrize("now", [{"available": 140}, {"used": 85}])
def test_or_is_close_to_it(now):
    assert headroom(30, **now).is_at_risk(headroom(0, **now))


async def test_under_the_cap_the_urgent_go_first_and_the_rate_holds():
    pacer, served = Pacer(per_second=20), []

    async def ask(name, patience):
        await pacer.turn(patience)
        served.append(name)

    began = time.monotonic()
    await asyncio.gather(*(ask("calm", 30) for _ in range(5)), *(ask("risky", 0) for _ in range(5)))
    assert served[-3:] == ["calm"] * 3
    assert time.monotonic() - began >= 8 / 20


async def test_the_rate_is_a_tenth_while_a_watch_lists_but_not_while_one_fails():
    health = Health()
    pacer = Pacer(per_second=100, gives_way=lambda: health.is_busy("watch"))
    health.busy("watch pods", "listing")
    began = time.monotonic()
    await asyncio.gather(*(pacer.turn() for _ in range(6)))
    assert time.monotonic() - began >= 4 / 10
    health.failing("watch pods", "refused")
    assert not health.is_busy("watch")

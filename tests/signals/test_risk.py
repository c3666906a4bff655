import json

import pytest

from collector.kube.configz import KubeletConfig
from collector.observations import Sampled
from collector.signals.risk import Headroom
from collector.signals.thresholds import Thresholds
from tests.support.objects import MI, at, summary


def headroom(when, available=900, used=10, config=None, earlier=None):
    reply = summary(when, available=available * MI, used=used * MI)
    reply["pods"][0]["containers"][0]["memory"]["availableBytes"] = (100 - used) * MI
    sample = Sampled.from_reply("node-1", json.dumps(reply).encode(), at(when)).sample
    return Headroom.of(sample, Thresholds(config, sample.capacity), earlier)


@pytest.mark.parametrize(
    ("now", "at_risk"),
    [({}, False), ({"available": 890}, False), ({"available": 800}, True), ({"used": 11}, False), ({"used": 20}, True)],
)
def test_a_node_is_at_risk_when_it_or_a_container_is_moving_towards_its_limit(now, at_risk):
    assert headroom(30, **now).is_at_risk(headroom(0)) is at_risk


@pytest.mark.parametrize("now", [{"available": 140}, {"used": 85}])
def test_a_node_is_at_risk_when_it_or_a_container_is_close_to_its_limit(now):
    assert headroom(30, **now).is_at_risk(headroom(0, **now))


def test_a_new_threshold_counts_from_the_next_sample():
    earlier = headroom(0)
    assert not headroom(30, earlier=earlier).is_close
    assert headroom(30, config=KubeletConfig(eviction_hard={"memory.available": "800Mi"}), earlier=earlier).is_close

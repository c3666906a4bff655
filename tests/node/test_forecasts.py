"""A slow leak on the lab's real kubelet is forecast in time."""

import json

import pytest

from lab.cluster import wait
from lab.forecast_scenarios import slow_leak
from tests.support.forecasts import assert_foretold_the_slow_leak
from tests.support.receivers import receiving

pytestmark = pytest.mark.node


def test_a_slow_leak_is_forecast_two_minutes_before_its_eviction(real_node, serve, tmp_path):
    real_node.reset()
    config = tmp_path / "config.yaml"
    config.write_text("alerts: {routes: [{match: {forecasts: true}}]}")
    with receiving() as receiver:
        flags = ("--database", tmp_path / "inquest.db", "--config", config, "--webhook", receiver.url)
        daemon = serve("run", "--kubeconfig", real_node.kubeconfig, "--kubelet", "proxy", *flags).ready()

        slow_leak(real_node)

        def sent():
            return [json.loads(request.body)["type"] for request in receiver.requests]

        wait(lambda: "io.inquest.forecast.ended" in sent(), 120, "the end of the forecast")
    assert sent()[0] == "io.inquest.forecast.made"
    assert_foretold_the_slow_leak(json.loads(daemon.get("/api/v1/forecasts?pod=bystander")[1]))
    assert 'inquest_forecasts_ended_total{outcome="came_true"} 1.0' in daemon.get("/metrics")[1]

"""Forecasts on what real kubelets and real programs did."""

import json

import pytest

from benchmarks.forecasts import on_a_small_node, real_curves, replayed, under_a_limit
from collector.forecasts.nodes import NodeCurves
from collector.incidents.engine.investigator import Investigator
from collector.observations import Sampled
from collector.redaction.redactor import Redactor
from tests.support import cases
from tests.support.forecasts import as_the_daemon, assert_foretold_the_slow_leak
from tests.support.site import output

SLOW_LEAK = cases.case("slow-leak")


def test_an_import_forecasts_the_slow_leak_two_minutes_before_its_eviction(tmp_path):
    database = tmp_path / "inquest.db"
    output("import", SLOW_LEAK.path, "--database", database)
    assert_foretold_the_slow_leak(json.loads(output("forecasts", "--database", database, "-o", "json")))


def test_a_pod_that_is_being_evicted_is_not_forecast_again():
    """The evicted pod stays in the kubelet's samples for 20 s, and one of the two memory signals still has room."""
    assert [each.outcome for each in as_the_daemon(SLOW_LEAK.observations()).forecasts.values()] == ["came_true"]


def test_no_shortage_is_coming_once_one_signal_is_past_its_hard_threshold():
    investigator, curves, coming = Investigator("test", Redactor()), NodeCurves(), {}
    for observation in SLOW_LEAK.observations():
        investigator.observe(observation)
        if isinstance(observation, Sampled):
            _, available = observation.sample.available["allocatableMemory.available"]
            coming[available // 2**20] = curves.add(observation.sample, investigator.state.nodes["real-node"])
    assert {shortage.signal for shortage in coming[201]} == {"memory.available", "allocatableMemory.available"}
    assert coming[194] == []


def test_no_recording_gives_a_false_forecast():
    made = [
        (str(case), each.outcome)
        for case in cases.RECORDED
        for each in replayed(case.observations()).forecasts.values()
    ]
    assert made == [("slow-leak", "came_true")]


@pytest.mark.parametrize("place", [under_a_limit, on_a_small_node])
def test_a_real_leak_is_forecast_and_a_real_cache_is_not(place):
    curves = real_curves()
    leak, cache = curves["tuning/python-leak"], curves["tuning/node-cache"]
    (forecast,) = replayed(place(leak, leak[240])).forecasts.values()
    assert forecast.actual.lead_seconds >= 100
    assert replayed(place(cache, max(cache) * 1.05)).forecasts == {}

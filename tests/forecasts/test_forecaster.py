"""What is forecast, what is not, and how a forecast is scored."""

from datetime import timedelta

import pytest

from benchmarks.curves.generated import sawtooth, warm_up
from benchmarks.curves.node import CurveNode, CurvePod, change, steady
from benchmarks.forecasts import replayed
from collector.forecasts import forecaster
from collector.observations import Gap, Tick
from tests.support.forecasts import as_the_daemon, crowded, leak, leaker, leaking_container
from tests.support.objects import at


def forecasts(*observations, live=False):
    run = as_the_daemon if live else replayed
    return list(run(each for part in observations for each in part).forecasts.values())


@pytest.mark.parametrize(
    "more",
    [{}, {"cache": steady(2000)}, {"memory": lambda second: 100 + second + sawtooth(-40, 0, 40)(second)}],
    ids=["alone", "while page cache fills the limit", "under a sawtooth"],
)
def test_a_leak_is_forecast_before_the_kill(more):
    (forecast,) = forecasts(leaking_container(**more).observations(1000))
    assert (forecast.cause, str(forecast.victim), forecast.container) == ("memory_limit", "shop/api", "main")
    assert (forecast.outcome, forecast.actual.victim_was_right) == ("came_true", True)
    assert forecast.actual.lead_seconds >= 80
    assert abs(forecast.expected_at - forecast.actual.at) <= timedelta(seconds=20)


def test_a_leak_of_hours_is_forecast_a_quarter_of_an_hour_ahead():
    node = leaking_container(memory=leak(700, 0.02))
    node.interval = 60
    (forecast,) = forecasts(node.observations(15_100))
    assert 720 <= forecast.actual.lead_seconds <= 960


def test_each_run_of_a_kill_loop_has_its_own_forecast():
    first, second = forecasts(leaking_container().observations(1900))
    assert (first.actual.at, second.actual.at) == (at(900), at(1800))


@pytest.mark.parametrize(
    "more",
    [
        {"memory": warm_up(990, 200)},
        {"memory": warm_up(999, 400)},
        {"memory": leak(100, 1, until=780)},
        {"memory": sawtooth(400, 980, 120)},
        {"memory": lambda second: sawtooth(500, 980, 600)(second + 550)},
        {"memory": steady(200), "cache": leak(0, 1)},
        {"memory": lambda second: 650 if second < 600 else 980},
    ],
    ids=["warm-up", "slow warm-up", "a cache that fills", "sawtooth", "slow sawtooth", "page cache", "step"],
)
def test_a_healthy_container_is_not_forecast(more):
    assert forecasts(leaking_container(**more).observations(1500)) == []


def test_growth_that_was_not_sampled_is_not_a_trend():
    node = leaking_container(memory=leak(600, 0.3, until=1200))
    assert forecasts(node.observations(100), node.observations(1500, since=1150)) == []


def test_an_eviction_is_forecast_with_its_victim_and_culprit():
    node = crowded(CurvePod("web/within-request", steady(50), request=100), leaker(memory=leak(50, 1)))
    forecast = forecasts(node.observations(620))[0]
    assert (forecast.cause, str(forecast.victim), str(forecast.culprit)) == (
        "memory_pressure",
        "web/quiet",
        "ml/leaker",
    )
    assert (forecast.threshold, forecast.threshold_kind) == (100 * 2**20, "hard")
    assert (forecast.actual.victim_was_right, forecast.actual.culprit_was_right) == (True, True)
    assert forecast.actual.lead_seconds >= 170
    assert abs(forecast.expected_at - forecast.actual.at) <= timedelta(seconds=20)


def test_a_node_that_has_lost_memory_for_hours_gets_a_longer_warning():
    (forecast,) = forecasts(crowded(leaker(memory=leak(100, 0.1)), interval=60).observations(6100))
    assert 780 <= forecast.actual.lead_seconds <= 960


def test_the_victim_is_ranked_by_its_usage_at_the_time_of_the_eviction():
    pods = [leaker(memory=leak(0, 1), priority=0), CurvePod("web/large", steady(450))]
    (forecast,) = forecasts(CurveNode(pods, memory=1100).observations(570))
    assert forecast.made_at < at(450)
    assert (str(forecast.victim), forecast.actual.victim_was_right) == ("ml/leaker", True)


def test_nodes_past_the_budget_are_forecast_at_a_later_sample(monkeypatch):
    monkeypatch.setattr(forecaster, "MAX_INQUIRIES", 2)
    nodes = [CurveNode([leaker(f"ops/agent-{n}", node=f"node-{n}")], memory=800, interval=30) for n in range(3)]
    made = forecasts(sorted((each for node in nodes for each in node.observations(640)), key=lambda each: each.at))
    assert [(forecast.made_at, forecast.outcome) for forecast in made] == [
        (at(second), "came_true") for second in (420, 420, 450)
    ]


def test_growth_from_before_an_eviction_foretells_no_second_one():
    """The kubelet's own figure crossed the threshold between two samples."""
    node = crowded(leaker())
    before, evicted = list(node.observations(560)), node.pods[0].evicted("memory", 555)
    node.pods[0].is_gone = False
    (forecast,) = forecasts(before, [evicted], node.observations(610, since=560), live=True)
    assert forecast.outcome == "came_true"


def test_a_wrong_victim_is_scored_as_wrong():
    node = crowded(leaker())
    node.pods.reverse()
    (forecast,) = forecasts(node.observations(620))
    assert (forecast.actual.victim_was_right, str(forecast.actual.pod)) == (False, "ml/leaker")


def test_a_soft_threshold_counts_with_its_grace_period():
    (forecast,) = forecasts(crowded(leaker(), soft_memory=(300, 90)).observations(510))
    assert forecast.threshold_kind == "soft"
    assert abs(forecast.expected_at - forecast.actual.at) <= timedelta(seconds=20)


@pytest.mark.parametrize(("usage", "cause"), [("scratch", "disk_pressure"), ("inodes", "inode_pressure")])
def test_a_disk_that_fills_is_forecast(usage, cause):
    pods = [CurvePod("ci/builder", **{usage: leak(0, 15)}), CurvePod("web/quiet")]
    (forecast,) = forecasts(CurveNode(pods, images=steady(500)).observations(620))
    assert (forecast.cause, str(forecast.culprit), forecast.actual.victim_was_right) == (cause, "ci/builder", True)


@pytest.mark.parametrize("more", [{"daemons": leak(100, 1)}, {"host_files": leak(0, 15)}], ids=["memory", "disk"])
def test_growth_outside_the_pods_has_no_culprit(more):
    (forecast,) = forecasts(crowded(**more).observations(620))
    assert (forecast.culprit, forecast.outside_pods, forecast.actual.culprit_was_right) == (None, True, True)


_HEALTHY_NODES = {
    "warm-up": lambda: crowded(leaker(memory=warm_up(690, 300))),
    "a cache that is full four minutes short": lambda: crowded(leaker(memory=leak(0, 0.7, until=760))),
    "growth within the request": lambda: crowded(leaker(memory=leak(100, 1, until=550), request=680)),
    "page cache up to a limit": lambda: crowded(leaker(memory=steady(50), cache=leak(0, 1), limit=650)),
    "a new pod": lambda: crowded(leaker(memory=steady(650), since=600)),
    "new pods, one by one": lambda: crowded(*(CurvePod(f"ci/job-{n}", steady(30), since=30 * n) for n in range(22))),
    "image garbage collection": lambda: crowded(images=sawtooth(3000, 8500, 600)),
    "log rotation": lambda: crowded(CurvePod("web/chatty", logs=sawtooth(3000, 8500, 600))),
    "an emptyDir with a limit": lambda: crowded(CurvePod("ci/a", scratch=leak(0, 15, 550), scratch_limit=8500)),
    "a pod that restarts at its limit": lambda: crowded(leaker(memory=leak(100, 2), limit=650)),
}


@pytest.mark.parametrize("name", _HEALTHY_NODES)
def test_a_healthy_node_is_not_forecast_to_evict(name):
    assert [each for each in forecasts(_HEALTHY_NODES[name]().observations(1000)) if not each.container] == []


def _raise_limit(pod):
    pod.limit = 5000
    return []


def _restart(pod):
    pod.since = 830
    return []


def _finish(pod):
    pod.is_gone = True
    return [change(pod.manifest(phase="Succeeded"), 830)]


def _stop_growing(pod):
    pod.memory = steady(930)
    return []


def _lose_the_watch(pod):
    return [*_stop_growing(pod), Gap(source="pods", start=at(830), end=at(850), reason="The watch expired.")]


@pytest.mark.parametrize(
    ("act", "outcome", "reason"),
    [
        (lambda pod: [pod.deleted(830)], "prevented", "was deleted"),
        (_raise_limit, "prevented", "limit was raised"),
        (_restart, "prevented", "restarted"),
        (_finish, "did_not_happen", "finished"),
        (_stop_growing, "did_not_happen", "slowed or stopped"),
        (_lose_the_watch, "unknown", "not watched"),
    ],
)
def test_a_forecast_without_a_failure_says_why(act, outcome, reason):
    node = leaking_container()
    before = list(node.observations(830))
    (forecast,) = forecasts(before, act(node.pods[0]), node.observations(1300, since=830))
    assert (forecast.outcome, forecast.actual) == (outcome, None)
    assert reason in forecast.outcome_reason


@pytest.mark.parametrize(("end", "reason"), [(840, "recording ended"), (2000, "not sampled")])
def test_the_outcome_is_unknown_if_the_samples_end(end, reason):
    (forecast,) = forecasts(leaking_container().observations(830), [Tick(at(end))])
    assert forecast.outcome == "unknown"
    assert reason in forecast.outcome_reason

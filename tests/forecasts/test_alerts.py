"""A forecast reaches only the sinks whose route asks for it."""

import asyncio
import json
from contextlib import suppress

import pytest
from msgspec.structs import replace

from benchmarks.forecasts import replayed
from collector.alerts.service import AlertService
from collector.forecasts.model import Outcome
from collector.store.batch import Batch
from collector.store.writer import Writer
from collector.util import clock
from collector.util.health import Health
from lab.cluster import wait
from tests.alerts.conftest import SINK_TYPES, setup_of, sink
from tests.support.alertmanager import running_alertmanager
from tests.support.forecasts import crowded, leaker
from tests.support.incidents import incident
from tests.support.objects import seen
from tests.support.receivers import as_pagerduty, as_slack, receiving

ASKS = {"match": {"forecasts": True}}


@pytest.fixture(scope="module")
def ended():
    (forecast,) = replayed(crowded(leaker()).observations(620)).forecasts.values()
    now, length = clock.now(), forecast.valid_until - forecast.made_at
    return replace(forecast, made_at=now, valid_until=now + length, team="finders")


def test_a_route_for_a_team_gets_only_that_teams_forecasts(ended):
    routes = [{"match": {"forecasts": True, "team": "search"}}]
    router = setup_of(sink("slack"), routes=routes).router
    observations = list(crowded(leaker()).observations(620))
    namespace = seen({"kind": "Namespace", "metadata": {"name": "web", "labels": {"team": "search"}}})
    (owned,) = replayed([replace(namespace, at=observations[0].at), *observations]).forecasts.values()
    assert (router.forecast_severities(owned), router.forecast_severities(ended)) == ({"slack": "warning"}, {})


def opened(forecast):
    return replace(forecast, outcome=Outcome.OPEN, ended_at=None, actual=None)


async def always():
    pass


async def deliver(store, service, forecast, until):
    await Writer(store, service).commit(Batch("test", forecasts=[forecast]))
    running = asyncio.create_task(service.run())
    try:
        await asyncio.to_thread(wait, until, 60, "the messages", every=0.05)
    finally:
        running.cancel()
        with suppress(asyncio.CancelledError):
            await running


@pytest.mark.parametrize(
    ("routes", "expected"),
    [
        ([], {}),
        ([{"sinks": ["slack"]}, {"match": {"causes": "all"}}], {}),
        ([ASKS], {"slack": "warning", "webhook": "warning"}),
        ([{"match": {"forecasts": True, "namespace": "ml"}}], {}),
        ([{"match": {"forecasts": True, "cause": "memory_limit"}}], {}),
        ([{"match": {"forecasts": True, "selector": "app=quiet"}, "sinks": []}, ASKS], {}),
        (
            [{**ASKS, "sinks": ["slack"], "severity": "info", "continue": True}, ASKS],
            {"slack": "info", "webhook": "warning"},
        ),
    ],
)
def test_only_a_route_for_forecasts_sends_one(ended, routes, expected):
    assert setup_of(sink("slack"), sink("webhook"), routes=routes).router.forecast_severities(ended) == expected


def test_a_route_for_forecasts_changes_nothing_for_incidents():
    sinks, failure = (sink("slack"), sink("webhook")), incident("api")
    with_route = setup_of(*sinks, routes=[{**ASKS, "sinks": []}])
    assert with_route.router.rules(failure) == setup_of(*sinks).router.rules(failure) != {}


async def test_every_sink_is_told_of_a_forecast_and_of_its_end_even_if_the_route_is_gone(store, ended):
    def answer(body):
        return as_slack(body) if b'"blocks"' in body else as_pagerduty(body) if b"routing_key" in body else 200

    with receiving(answer) as receiver:
        sinks = [sink(kind, f"{receiver.url}/{kind}") for kind in SINK_TYPES]
        routes = [{**ASKS, "sinks": list(SINK_TYPES)}]
        setup = setup_of(*sinks, sink("webhook", f"{receiver.url}/silent", name="silent"), routes=routes)
        service = AlertService(store, "test", setup, {}, Health(), always)
        await Writer(store, service).commit(Batch("test", forecasts=[opened(ended)]))
        service.replace(setup_of(*sinks, sink("webhook", f"{receiver.url}/silent", name="silent")))
        await deliver(store, service, ended, lambda: len(receiver.requests) >= 2 * len(sinks))
    assert {request.status for request in receiver.requests} == {200, 202}
    bodies = {kind: [each.body for each in receiver.requests if kind in each.path] for kind in (*SINK_TYPES, "silent")}
    assert bodies.pop("silent") == []
    for made, _ in bodies.values():
        assert b"Node node-1 is expected to evict web/quiet" in made
        assert b"finders" in made
    types = [json.loads(body)["type"] for body in bodies["webhook"]]
    assert types == ["io.inquest.forecast.made", "io.inquest.forecast.ended"]
    assert [json.loads(body)["event_action"] for body in bodies["pagerduty"]] == ["trigger", "resolve"]


async def test_a_real_alertmanager_fires_and_resolves_it(store, ended, tmp_path):
    with receiving() as receiver, running_alertmanager(tmp_path / "alertmanager", receiver.url) as url:
        service = AlertService(store, "test", setup_of(sink("alertmanager", url), routes=[ASKS]), {}, Health(), always)

        def statuses():
            return [json.loads(request.body)["status"] for request in receiver.requests]

        await deliver(store, service, opened(ended), lambda: "firing" in statuses())
        await deliver(store, service, ended, lambda: "resolved" in statuses())
    assert json.loads(receiver.requests[0].body)["commonLabels"]["alertname"] == "InquestForecast"

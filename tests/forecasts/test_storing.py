"""Forecasts in the store: imports, restarts, retention and readers."""

from datetime import timedelta
from types import SimpleNamespace

from msgspec.structs import replace

from collector.forecasts.model import Outcome
from collector.incidents.engine.investigator import Investigator
from collector.pipeline.pipeline import Pipeline
from collector.privacy.scope import Scope
from collector.query.filters import Filter
from collector.redaction.redactor import Redactor
from collector.store.reader import Reader
from collector.store.retention.policy import Retention, RetentionPolicy
from collector.store.writer import Writer
from collector.util import clock
from tests.support.forecasts import crowded, leaker, leaking_container
from tests.support.objects import at, killed, pod, seen
from tests.support.usage import feed


def sparse(node):
    node.interval = 30
    return node


async def read(store, filters=None, viewer=None, **more):
    return await Reader(store, viewer).forecasts(filters or Filter(), **{"limit": 10} | more)


async def test_imports_in_any_order_give_one_score(store):
    observations = list(sparse(leaking_container()).observations(930))
    await feed(Writer(store), *observations[:-3])
    assert [forecast.outcome for forecast in (await read(store)).forecasts] == ["unknown"]
    await feed(Writer(store), *observations, pod("spike", containerStatuses=killed(20)))
    first = await read(store)
    assert (first.total, first.score.came_true, first.score.right_victim, first.score.missed) == (1, 1, 1, 1)
    assert await Reader(store).bundle(first.forecasts[0].actual.incident)
    for again in (observations, observations[:-3]):
        await feed(Writer(store), *again)
        assert await read(store) == first


async def test_a_forecast_is_scored_against_an_incident_that_is_already_stored(store):
    observations = list(sparse(leaking_container()).observations(930))
    await feed(Writer(store), *(each for each in observations if not hasattr(each, "sample")))
    await feed(Writer(store), *observations)
    score = (await read(store)).score
    assert (score.came_true, score.missed) == (1, 0)


async def test_an_open_forecast_survives_a_restart(store, monkeypatch):
    node = sparse(leaking_container())
    monkeypatch.setattr(clock, "now", lambda: at(860))
    for since, until, outcome in ((0, 850, "open"), (870, 930, "came_true")):
        pipeline = Pipeline(Investigator("test", Redactor(), live=True), Writer(store))
        pipeline.resume(await Writer(store).checkpoint("test", since=at(0)), at(since))
        assert len(pipeline.forecaster.open) == bool(since)
        for observation in node.observations(until, since):
            pipeline.observe(observation)
        await pipeline.flush()
        assert [forecast.outcome for forecast in (await read(store)).forecasts] == [outcome]
    assert pipeline.forecaster.open == []


async def test_a_forecast_that_no_collector_ends_is_unknown(store):
    pipeline = Pipeline(Investigator("test", Redactor(), live=True), Writer(store))
    for observation in sparse(leaking_container()).observations(850):
        pipeline.observe(observation)
    await pipeline.flush()
    reply = await read(store, outcomes=[Outcome.UNKNOWN])
    assert (reply.score.open, reply.score.unknown, reply.forecasts[0].outcome) == (0, 1, "unknown")


async def test_filters_choose_by_the_victim(store):
    await feed(Writer(store), *sparse(crowded(leaker())).observations(640))
    matching = [Filter(namespaces=("web",)), Filter(pods=("quiet",), nodes=("node-1",)), Filter(since=at(600))]
    others = [Filter(namespaces=("ml",)), Filter(nodes=("node-2",)), Filter(since=at(700)), Filter(until=at(100))]
    assert [(await read(store, each)).total for each in matching + others] == [1, 1, 1, 0, 0, 0, 0]
    assert (await read(store, outcomes=[Outcome.OPEN])).forecasts == []


async def test_a_team_has_its_own_forecasts_and_score(store):
    observations = list(sparse(crowded(leaker())).observations(640))
    namespace = seen({"kind": "Namespace", "metadata": {"name": "web", "labels": {"team": "search"}}})
    await feed(Writer(store), replace(namespace, at=observations[0].at), *observations)
    await feed(Writer(store), pod("spike", containerStatuses=killed(20)))
    replies = [await read(store, Filter.parse(at(0), team=teams)) for teams in ([], ["search"], ["ml"])]
    assert [(reply.total, reply.score.missed) for reply in replies] == [(1, 1), (1, 0), (0, 0)]


async def test_retention_deletes_a_forecast(store):
    await feed(Writer(store), *sparse(leaking_container()).observations(850))
    for days, total in ((29, 1), (31, 0)):
        await Retention(store, "test", RetentionPolicy()).apply(at(0) + timedelta(days=days))
        assert (await read(store)).total == total


async def test_a_reader_of_one_namespace_learns_nothing_of_another(store):
    node = sparse(crowded(leaker()))
    node.pods.reverse()
    await feed(Writer(store), *node.observations(640))
    (whole,) = (await read(store)).forecasts
    assert "ml/leaker" in whole.summary
    for namespace, total in (("web", 1), ("ml", 0), ("shop", 0)):
        reply = await read(store, viewer=SimpleNamespace(scope=Scope(namespaces=frozenset({namespace}))))
        assert (reply.total, reply.score.came_true, reply.score.missed) == (total, total, 0)
        assert [secret for secret in ("leaker", "'ml'", whole.actual.incident) if secret in repr(reply)] == []

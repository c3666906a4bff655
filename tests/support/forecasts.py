"""Made-up nodes on which a failure is coming, and a store with their forecasts."""

import asyncio
import math

from benchmarks.curves.node import CurveNode, CurvePod, steady
from benchmarks.forecasts import ForecastStore, replayed
from collector.incidents.engine.investigator import Investigator
from collector.pipeline.pipeline import Pipeline
from collector.redaction.redactor import Redactor
from collector.store.batch import Batch
from tests.support.site import write


def leak(start, per_second, until=math.inf):
    return lambda second: start + per_second * min(second, until)


def leaking_container(ref="shop/api", **more):
    """Forecast at second 800, and killed at second 900."""
    return CurveNode([CurvePod(ref, **{"memory": leak(100, 1), "limit": 1000} | more)])


def crowded(*pods, **more):
    """With a `leaker`, it evicts at second 610."""
    return CurveNode([CurvePod("web/quiet", steady(200), request=20), *pods], memory=1000, **more)


def leaker(ref="ml/leaker", **more):
    return CurvePod(ref, **{"memory": leak(100, 1), "priority": 10} | more)


def as_the_daemon(observations):
    """An import stores in large batches. The daemon finds each incident at once."""
    store = ForecastStore()

    async def run():
        pipeline = Pipeline(Investigator("test", Redactor()), store)
        for observation in observations:
            pipeline.observe(observation)
            await pipeline.flush()

    asyncio.run(run())
    return store


def add_forecasts(location, cluster):
    """One is for shop/checkout. The other is for web/quiet, but ml/trainer grows and is evicted in its place."""
    node = crowded(leaker("ml/trainer"))
    node.pods.reverse()
    runs = leaking_container("shop/checkout").observations(910), node.observations(620)
    forecasts = [forecast for run in runs for forecast in replayed(run, cluster).forecasts.values()]
    return write(location, lambda writer: writer.commit(Batch(cluster, forecasts=forecasts)))


def assert_foretold_the_slow_leak(reply):
    """`reply` is the JSON of the forecasts for `lab.forecast_scenarios.slow_leak`."""
    (forecast,) = reply["forecasts"]
    assert (forecast["victim"]["name"], forecast["culprit"]["name"]) == ("bystander", "leaker")
    assert (forecast["cause"], forecast["outcome"]) == ("memory_pressure", "came_true")
    assert (forecast["actual"]["victim_was_right"], forecast["actual"]["culprit_was_right"]) == (True, True)
    assert forecast["actual"]["lead_seconds"] >= 120
    assert reply["score"]["missed"] == 0

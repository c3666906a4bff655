"""Counts the failures that are foretold and missed, and the false forecasts, and measures what forecasting costs.

python -m benchmarks.forecasts [tuning | unseen] runs one set of curves alone.
"""

import asyncio
import gzip
import json
import sys
import time
import tracemalloc
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.curves.node import CurveNode, CurvePod, Usage, steady
from benchmarks.curves.record import INTERVAL
from collector.forecasts.forecaster import Forecaster
from collector.forecasts.model import SCORED_CAUSES, Forecast, Outcome
from collector.incidents.engine.investigator import Investigator
from collector.observations import Observation, Sampled
from collector.pipeline.replay import MemoryStore, replay
from collector.redaction.redactor import Redactor
from collector.sources.files import inputs
from collector.store.batch import Batch

_ROOT = Path(__file__).parents[1]
# Where the limit, or the node's threshold, lies: as a multiple of a healthy curve's peak, or at a minute of a leak.
_MARGINS, _LEAK_MINUTES = (1.05, 1.1, 1.25, 1.5, 2), (10, 20, 35)
_SCALE = 10  # A limit is a whole number of Mi, so small curves are scaled up.
_PODS, _SAMPLES = 30, 120


class ForecastStore(MemoryStore):
    def __init__(self) -> None:
        super().__init__()
        self.forecasts: dict[str, Forecast] = {}

    async def commit(self, batch: Batch) -> None:
        await super().commit(batch)
        self.forecasts |= {forecast.id: forecast for forecast in batch.forecasts}


def replayed(observations: Iterable[Observation]) -> ForecastStore:
    store = ForecastStore()
    asyncio.run(replay(observations, store, cluster="test", redactor=Redactor()))
    return store


def real_curves(file: Path = _ROOT / "benchmarks/curves/recorded.json.gz") -> dict[str, list[float]]:
    """In Mi."""
    recorded = json.loads(gzip.decompress(file.read_bytes()))
    return {name: [kib / 1024 * _SCALE for kib in curve] for name, curve in recorded.items()}


def under_a_limit(curve: list[float], ceiling: float) -> Iterator[Observation]:
    return _until_failure(CurveNode([CurvePod("shop/api", _following(curve), limit=round(ceiling))]), curve, ceiling)


def on_a_small_node(curve: list[float], ceiling: float) -> Iterator[Observation]:
    """The pod has no limit and no request, which is the hardest case."""
    pods = [CurvePod("web/quiet", steady(200)), CurvePod("shop/api", _following(curve), priority=10)]
    return _until_failure(CurveNode(pods, memory=300 + round(ceiling)), curve, ceiling)


def _following(curve: list[float]) -> Usage:
    return lambda second: curve[int(second) // INTERVAL]


def _until_failure(node: CurveNode, curve: list[float], ceiling: float) -> Iterator[Observation]:
    steps = next((step for step in range(0, len(curve), 2) if curve[step] > ceiling + 1), len(curve) - 1)
    return node.observations(steps * INTERVAL + 1)


def _report(title: str, runs: Iterable[tuple[str, Iterable[Observation]]]) -> None:
    counts, leads, notes = Counter[str](), [], []
    for name, observations in runs:
        store = replayed(observations)
        true = [forecast.actual for forecast in store.forecasts.values() if forecast.actual]
        foretold = {actual.incident for actual in true}
        counts["missed"] += sum(
            each.cause in SCORED_CAUSES and each.id not in foretold for each in store.current_bundles()
        )
        counts["right"] += sum(bool(actual.victim_was_right and actual.culprit_was_right) for actual in true)
        counts["runs"] += 1
        leads += [actual.lead_seconds for actual in true]
        # No failure follows in these inputs, so a forecast that is open at the end is false too.
        notes += [name for forecast in store.forecasts.values() if forecast.outcome is not Outcome.CAME_TRUE]
    warning = (
        f"; {counts['right']} with the right victim and culprit, {min(leads)} to {max(leads)} s ahead" if leads else ""
    )
    print(f"{title} ({counts['runs']}): {len(leads)} foretold, {counts['missed']} missed, {len(notes)} false{warning}")
    if notes:
        print(f"  false: {', '.join(notes)}")


def _curves(chosen: str, curves: dict[str, list[float]]) -> None:
    curves = {name: curve for name, curve in curves.items() if name.startswith(chosen)}
    leaks = {name: curve for name, curve in curves.items() if name.endswith("leak")}
    healthy = {name: curve for name, curve in curves.items() if name not in leaks}
    print(f"{chosen}: {sum(map(len, healthy.values())) * INTERVAL / 3600:.1f} hours of healthy curves")
    for place, run in (("limit", under_a_limit), ("node's threshold", on_a_small_node)):
        for margin in _MARGINS:
            runs = ((name, run(curve, max(curve) * margin)) for name, curve in healthy.items())
            _report(f"  healthy, {place} at {margin} times the peak", runs)
        for minutes in _LEAK_MINUTES:
            step = minutes * 60 // INTERVAL
            runs = ((name, run(curve, max(curve[:step]) + 1)) for name, curve in leaks.items() if step < len(curve))
            _report(f"  leaks, {place} after {minutes} minutes", runs)


def _cost(title: str, usage: Usage) -> None:
    node = CurveNode([CurvePod(f"shop/api-{number}", usage, limit=1000) for number in range(_PODS)])
    observations, investigator = list(node.observations(_SAMPLES * node.interval)), Investigator("test", Redactor())
    samples = [observation for observation in observations if isinstance(observation, Sampled)]
    began = time.process_time()
    for sampled in samples:
        investigator.observe(Sampled.from_reply(sampled.sample.node, sampled.reply, sampled.at))
    others = time.process_time() - began

    def forecast() -> Forecaster:
        forecaster = Forecaster("test", investigator.state, investigator.redactor)
        for sampled in samples:
            forecaster.observe(sampled)
        return forecaster

    began = time.process_time()
    forecast()
    own = time.process_time() - began
    tracemalloc.start()
    kept = [forecast() for _ in range(5)]
    size = tracemalloc.get_traced_memory()[0] / len(kept)
    tracemalloc.stop()
    print(
        f"{_PODS} containers {title}: {own / _SAMPLES * 1e6:.0f} us a sample, {own / others:.0%} of decoding and keeping "
        f"it; {size * 150_000 / _PODS / 2**20:.0f} MiB for 150,000"
    )


def main() -> None:
    paths = sorted([*(_ROOT / "tests/cases").rglob("*.jsonl*"), *(_ROOT / "collector/demo").glob("*.jsonl.gz")])
    _report("recordings", ((str(path), inputs.observations(inputs.find([path]))) for path in paths))
    for chosen in ("tuning", "unseen"):
        _curves(chosen, real_curves())
    _cost("far below their limits", steady(300))
    _cost("level near their limits", steady(850))
    _cost("growing near their limits", lambda second: 600 + second / 5)


if __name__ == "__main__":
    _curves(sys.argv[1], real_curves()) if sys.argv[1:] else main()

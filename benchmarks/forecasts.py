"""Counts the failures that are foretold and missed, and the false forecasts.

python -m benchmarks.forecasts [recordings | tuning | unseen | generated | FOLDER]...
"""

import asyncio
import gzip
import json
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.curves.generated import healthy_curves
from benchmarks.curves.node import CurveNode, CurvePod, Usage, steady
from benchmarks.curves.record import INTERVAL
from collector.forecasts.model import SCORED_CAUSES, Forecast, Outcome
from collector.observations import Observation
from collector.pipeline.replay import MemoryStore, replay
from collector.redaction.redactor import Redactor
from collector.sources.files import inputs
from collector.store.batch import Batch

_ROOT = Path(__file__).parents[1]
# Where the limit, or the node's threshold, lies: as a multiple of a healthy curve's peak, or at a minute of a leak.
_MARGINS, _LEAK_MINUTES = (1.05, 1.1, 1.25, 1.5), (10, 20)
_SAMPLE_SECONDS = 20  # A kubelet's figures change about this often.
_SCALE = 10  # A limit is a whole number of Mi, so small curves are scaled up.


class ForecastStore(MemoryStore):
    def __init__(self) -> None:
        super().__init__()
        self.forecasts: dict[str, Forecast] = {}

    async def commit(self, batch: Batch) -> None:
        await super().commit(batch)
        self.forecasts |= {forecast.id: forecast for forecast in batch.forecasts}


def replayed(observations: Iterable[Observation], cluster: str = "test") -> ForecastStore:
    store = ForecastStore()
    asyncio.run(replay(observations, store, cluster=cluster, redactor=Redactor()))
    return store


def real_curves(file: Path = _ROOT / "benchmarks/curves/recorded.json.gz") -> dict[str, list[float]]:
    """In Mi."""
    recorded = json.loads(gzip.decompress(file.read_bytes()))
    return {name: [kib / 1024 * _SCALE for kib in curve] for name, curve in recorded.items()}


def under_a_limit(curve: list[float], ceiling: float) -> Iterator[Observation]:
    return _until_failure(CurveNode([CurvePod("shop/api", _following(curve), limit=round(ceiling))]), curve, ceiling)


def on_a_small_node(curve: list[float], ceiling: float, request: float = 0) -> Iterator[Observation]:
    """The pod has no limit. With no request either, nothing says how much it should take."""
    growing = CurvePod("shop/api", _following(curve), request=round(request), priority=10)
    pods = [CurvePod("web/quiet", steady(200)), growing]
    return _until_failure(CurveNode(pods, memory=300 + round(ceiling)), curve, ceiling)


def _following(curve: list[float]) -> Usage:
    return lambda second: curve[int(second) // INTERVAL]


def _until_failure(node: CurveNode, curve: list[float], ceiling: float) -> Iterator[Observation]:
    node.interval, stride = _SAMPLE_SECONDS, _SAMPLE_SECONDS // INTERVAL
    steps = next((step for step in range(0, len(curve), stride) if curve[step] > ceiling + 1), len(curve) - 1)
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


def _curves(title: str, curves: dict[str, list[float]]) -> None:
    leaks = {name: curve for name, curve in curves.items() if name.endswith("leak")}
    healthy = {name: curve for name, curve in curves.items() if name not in leaks}
    print(f"{title}: {sum(map(len, healthy.values())) * INTERVAL / 3600:.1f} hours of healthy curves")
    runs = ((name, on_a_small_node(curve, max(curve) * 1.05, max(curve) + 1)) for name, curve in healthy.items())
    _report("  healthy, requests its peak, node's threshold at 1.05 times the peak", runs)
    for place, run in (("limit", under_a_limit), ("node's threshold", on_a_small_node)):
        for margin in _MARGINS:
            runs = ((name, run(curve, max(curve) * margin)) for name, curve in healthy.items())
            _report(f"  healthy, {place} at {margin} times the peak", runs)
        for minutes in _LEAK_MINUTES if leaks else ():
            runs = ((name, run(curve, max(curve[: minutes * 60 // INTERVAL]) + 1)) for name, curve in leaks.items())
            _report(f"  leaks, {place} after {minutes} minutes", runs)


def _recordings(*folders: Path) -> None:
    paths = sorted(path for folder in folders for path in folder.rglob("*.jsonl*"))
    _report("recordings", ((str(path), inputs.observations(inputs.find([path]))) for path in paths))


def main(*chosen: str) -> None:
    for part in chosen or ("recordings", "tuning", "unseen", "generated"):
        if part == "recordings":
            _recordings(_ROOT / "tests/cases", _ROOT / "collector/demo")
        elif part == "generated":
            _curves(part, healthy_curves())
        elif curves := {name: curve for name, curve in real_curves().items() if name.startswith(f"{part}/")}:
            _curves(part, curves)
        elif Path(part).is_dir():
            _recordings(Path(part))
        else:
            raise SystemExit(f"no part {part}; choose from recordings, tuning, unseen, generated, or give a folder")


if __name__ == "__main__":
    main(*sys.argv[1:])

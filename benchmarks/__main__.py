"""Runs the named benchmarks, or all of them: python -m benchmarks [NAME...]"""

import sys
from collections.abc import Callable

from benchmarks import (
    agent,
    alerts,
    crashes,
    dumps,
    envelopes,
    evictions,
    exports,
    flood,
    forecast_cost,
    forecasts,
    leaks,
    linearity,
    queries,
    rates,
    sampling,
    scale,
    sheets,
    soak,
    storm,
    takeover,
    watching,
    whole_runs,
)

BENCHMARKS: dict[str, Callable[[], object]] = {
    "watching": watching.main,
    "rates": rates.main,
    "sampling": sampling.main,
    "scale": scale.main,
    "soak": soak.main,
    "leaks": leaks.main,
    "storm": storm.main,
    "evictions": evictions.main,
    "crashes": crashes.main,
    "linearity": linearity.main,
    "sheets": sheets.main,
    "queries": queries.main,
    "exports": exports.main,
    "dumps": dumps.main,
    "envelopes": envelopes.main,
    "whole_runs": whole_runs.main,
    "forecasts": forecasts.main,
    "forecast_cost": forecast_cost.main,
    "alerts": alerts.main,
    "flood": flood.main,
    "takeover": takeover.main,
    "agent": agent.main,
}

if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
    raise SystemExit(f"no benchmark {', '.join(unknown)}; choose from {', '.join(BENCHMARKS)}")
for name in sys.argv[1:] or BENCHMARKS:
    print(f"# {name}")
    BENCHMARKS[name]()

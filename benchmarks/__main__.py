"""python -m benchmarks [NAME...]"""

import sys

from benchmarks import alerts, dumps, sheets, storm, watching

BENCHMARKS = {
    "watching": watching.main,
    "storm": storm.main,
    "sheets": sheets.main,
    "dumps": dumps.main,
    "alerts": alerts.main,
}

if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
    raise SystemExit(f"no benchmark {', '.join(unknown)}; choose from {', '.join(BENCHMARKS)}")
for name in sys.argv[1:] or BENCHMARKS:
    print(f"# {name}")
    BENCHMARKS[name]()

"""Runs the programs, and records the memory of each: python -m benchmarks.curves.record MINUTES FILE."""

import gzip
import json
import re
import subprocess
import sys
import time
from pathlib import Path

INTERVAL = 5
# A name starts with its set. `tuning` was used to choose the forecast's constants, and `unseen` was not.
PROGRAMS = {
    "tuning/java-g1": "java -XX:+UseG1GC -Xmx200m Service.java 30 32 200 100000 0",
    "tuning/java-serial-slow": "java -XX:+UseSerialGC -Xmx300m Service.java 8 16 500 100000 0",
    "tuning/java-cache": "java -XX:+UseParallelGC -Xmx300m Service.java 10 32 9999 3000 0",
    "tuning/node-garbage": "node service.js 10 32 300 100000 0",
    "tuning/node-cache": "node service.js 6 32 9999 2500 0",
    "tuning/python-cycles": "python3 service.py 5 64 100 100000 0",
    "tuning/python-lru": "python3 service.py 4 64 1500 100000 0",
    "tuning/python-leak": "python3 service.py 2 16 50 100000 100",
    "tuning/node-leak": "node service.js 5 16 100 100000 100",
    "tuning/java-leak": "java -XX:+UseG1GC -Xmx600m Service.java 10 16 100 100000 100",
    "unseen/java-g1-cache": "java -XX:+UseG1GC -Xmx256m Service.java 8 24 9999 4000 0",
    "unseen/java-parallel": "java -XX:+UseParallelGC -Xmx256m Service.java 15 16 1000 100000 0",
    "unseen/java-serial": "java -XX:+UseSerialGC -Xmx160m Service.java 20 24 2000 100000 0",
    "unseen/java-shenandoah": "java -XX:+UseShenandoahGC -Xmx200m Service.java 12 24 300 100000 0",
    "unseen/node-lru": "node service.js 5 24 3000 100000 0",
    "unseen/node-garbage": "node --max-old-space-size=200 service.js 4 96 200 100000 0",
    "unseen/python-cache": "python3 service.py 3 48 9999 1200 0",
    "unseen/python-cycles": "python3 service.py 2 128 20 100000 0",
    "unseen/python-leak": "python3 service.py 3 48 100 100000 60",
    "unseen/node-leak": "node service.js 4 48 200 100000 150",
    "unseen/java-leak": "java -XX:+UseSerialGC -Xmx700m Service.java 6 24 200 100000 150",
}


def _anonymous_kib(pid: int) -> int:
    """What the kubelet calls `rssBytes`: the memory that the kernel cannot reclaim without swap."""
    found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    if found is None:
        raise SystemExit(f"process {pid} has ended")
    return int(found[1])


def main(minutes: str, file: str) -> None:
    running = {name: subprocess.Popen(line.split(), cwd=Path(__file__).parent) for name, line in PROGRAMS.items()}
    curves: dict[str, list[int]] = {name: [] for name in running}
    began = time.monotonic()
    try:
        for step in range(1, int(minutes) * 60 // INTERVAL + 1):
            time.sleep(max(0, began + step * INTERVAL - time.monotonic()))
            for name, process in running.items():
                curves[name].append(_anonymous_kib(process.pid))
            if step % 12 == 0:
                Path(file).write_bytes(gzip.compress(json.dumps(curves).encode(), mtime=0))
    finally:
        for process in running.values():
            process.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])

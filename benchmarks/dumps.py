"""Measures the time and memory to analyse a very large dump, and the time to refuse a decompression bomb.

python -m benchmarks.dumps [MEGABYTES] measures only the dump.
"""

import gzip
import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import textwrap
import uuid
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.releases import CURRENT, Release, both_releases
from collector.util import humanize

_MEGABYTES, _NODES_PER_MEGABYTE = 1000, 2
_REPLICAS, _FAILS_EVERY = 20, 200
_AT = "2026-03-01T12:00:00Z"
_BARE_PARSE = "import json, sys; json.load(open(sys.argv[1]))"
_BOMB_BYTES, _PART = 2**30, 2**24


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int
    status: int
    output: str


def run(*arguments: object, release: Release = CURRENT) -> Run:
    """Measures CPU seconds, which do not depend on other work on the machine."""
    with tempfile.TemporaryFile() as output:
        command = [sys.executable, *map(str, arguments)]
        child = subprocess.Popen(command, cwd=release.folder, stdout=output, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        return Run(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, child.returncode, output.read().decode())


def _uid(name: str) -> str:
    return str(uuid.UUID(bytes=hashlib.sha256(name.encode()).digest()[:16]))


def _pod(index: int, nodes: int) -> dict[str, Any]:
    app, name = f"app-{index // _REPLICAS}", f"app-{index // _REPLICAS}-6cb5bf6d87-{index}"
    containers = [
        {
            "name": container,
            "image": f"example.com/{app}/{container}:1.4.2",
            "env": [{"name": f"SETTING_{number}", "value": f"{app}-{number}"} for number in range(20)],
            "resources": {"limits": {"memory": "512Mi"}, "requests": {"cpu": "100m", "memory": "256Mi"}},
            "livenessProbe": {"httpGet": {"path": "/healthz", "port": 8080}, "periodSeconds": 10},
            "volumeMounts": [{"name": f"config-{number}", "mountPath": f"/etc/{number}"} for number in range(4)],
        }
        for container in ("main", "proxy")
    ]
    running = {"running": {"startedAt": _AT}}
    statuses: list[dict[str, Any]] = [
        {"name": container, "containerID": f"containerd://{_uid(name + container)}", "state": running}
        for container in ("main", "proxy")
    ]
    if index % _FAILS_EVERY == 0:
        ended = {"reason": "OOMKilled", "exitCode": 137, "finishedAt": _AT}
        statuses[0] |= {"restartCount": 1, "lastState": {"terminated": ended}}
    conditions = ("Initialized", "Ready", "ContainersReady", "PodScheduled")
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "namespace": f"team-{index // 1000}",
            "name": name,
            "uid": _uid(name),
            "creationTimestamp": _AT,
            "labels": {"app": app, "pod-template-hash": "6cb5bf6d87"},
            "ownerReferences": [{"kind": "ReplicaSet", "name": f"{app}-6cb5bf6d87", "uid": _uid(app)}],
        },
        "spec": {"nodeName": f"node-{index % nodes}", "containers": containers},
        "status": {
            "phase": "Running",
            "startTime": _AT,
            "conditions": [{"type": kind, "status": "True", "lastTransitionTime": _AT} for kind in conditions],
            "containerStatuses": statuses,
        },
    }


def _event(pod: dict[str, Any]) -> dict[str, Any]:
    reference = {name: pod["metadata"][name] for name in ("namespace", "name", "uid")}
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"namespace": reference["namespace"], "name": f"{reference['name']}.1"},
        "involvedObject": {"kind": "Pod", **reference},
        "reason": "Started",
        "message": "Started container main",
        "lastTimestamp": _AT,
    }


def write_dump(path: Path, megabytes: int, nodes: int) -> int:
    """Writes a dump with the same indentation as kubectl. Returns the number of pods."""
    status = {"allocatable": {"cpu": "32", "memory": "128Gi", "pods": "110"}}
    with path.open("w") as file:

        def put(item: dict[str, Any], after: str = ",\n") -> int:
            return file.write(textwrap.indent(json.dumps(item, indent=4), " " * 8) + after)

        size, pods = file.write('{\n    "apiVersion": "v1",\n    "items": [\n'), 0
        while size < megabytes * 10**6:
            pod = _pod(pods, nodes)
            size, pods = size + put(pod) + put(_event(pod)), pods + 1
        for index in range(nodes):
            node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": f"node-{index}"}, "status": status}
            put(node, ",\n" if index < nodes - 1 else "\n")
        file.write('    ],\n    "kind": "List"\n}\n')
    return pods


def _gzipped(unit: bytes, start: bytes = b"") -> bytes:
    """Repeats `unit` for 1 GiB, in parts that gzip reads as one stream."""
    return gzip.compress(start) + gzip.compress(unit * (_PART // len(unit))) * (_BOMB_BYTES // _PART)


def _tarred(name: str, unit: bytes, header_type: bytes = tarfile.REGTYPE) -> bytes:
    entry = tarfile.TarInfo(name)
    entry.size, entry.type = _BOMB_BYTES, header_type
    return _gzipped(unit, entry.tobuf())


def _zipped(name: str, content: bytes, times: int = 1) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive, archive.open(name, "w") as file:
        for _ in range(times):
            file.write(content)
    return buffer.getvalue()


def bombs() -> Iterator[tuple[str, bytes]]:
    aliases = "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 60))
    yield "YAML aliases", aliases.encode()
    yield "deep YAML", b"a: " + b"[" * 500_000
    yield "deep JSON", b"[" * 500_000
    units = (b"\0", b" ", b"\n", b"{}", b"---\n", b"- a: 1\n", b"$ kubectl get pods\n", b"Name: a\n")
    for unit in (*units, b'{"kind":"Pod","metadata":{"name":"a"}}'):
        yield f"gzip of {unit!r}", _gzipped(unit)
    for start, unit in ((b'{"a":[', b"0,"), (b"a: [", b"0,"), (b"a: 1\n", b"---\n"), (b"a: 1\n", b"#\n")):
        yield f"gzip of {unit!r} after {start!r}", _gzipped(unit, start)
    yield "tar.gz of zeros in a log", _tarred("logs.txt", b"\0")
    yield "tar.gz of {}", _tarred("pods.json", b"{}")
    for kind, header_type in (("pax", tarfile.XHDTYPE), ("long-name", tarfile.GNUTYPE_LONGNAME)):
        yield f"tar.gz of one {kind} header", _tarred("pods.json", b"1", header_type)
    yield "zip of blanks", _zipped("pods.json", b" " * _PART, _BOMB_BYTES // _PART // 4)
    nested = _gzipped(b"\n")
    for _ in range(10):
        nested = _zipped("inner", nested)
    yield "zips in zips", nested


def main() -> None:
    time_dump(_MEGABYTES)
    with tempfile.TemporaryDirectory() as scratch:
        time_bombs(Path(scratch, "input"), _empty_list(Path(scratch)))


def _empty_list(folder: Path) -> Path:
    (path := folder / "empty").write_text('{"kind": "List", "items": []}')
    return path


def time_dump(megabytes: int) -> None:
    with both_releases() as releases, tempfile.TemporaryDirectory() as scratch:
        path, empty, nodes = Path(scratch, "input"), _empty_list(Path(scratch)), megabytes * _NODES_PER_MEGABYTE
        pods = write_dump(path, megabytes, nodes)
        size, kills = path.stat().st_size, -(-pods // _FAILS_EVERY)
        print(f"{size / 1e9:.2f} GB: {pods:,} pods, as many events, {nodes:,} nodes, {kills} incidents")
        bare = run("-c", _BARE_PARSE, path)
        print(f"json.load: {bare.seconds:.1f} s, peak {humanize.size(bare.peak_bytes)}")
        for release in releases:
            idle, ours = (
                run("-m", "collector", "analyze", file, "-o", "jsonl", release=release) for file in (empty, path)
            )
            if (incidents := len(ours.output.splitlines())) != kills:
                raise RuntimeError(f"{release.name} found {incidents} incidents, so the results are invalid")
            print(
                f"{release.name}: {ours.seconds:.1f} s ({ours.seconds / bare.seconds:.2f} of json.load), "
                f"peak {humanize.size(ours.peak_bytes)} ({ours.peak_bytes / size:.2f} of the file); "
                f"an empty List takes {idle.seconds:.1f} s and {humanize.size(idle.peak_bytes)}"
            )


def time_bombs(path: Path, empty: Path) -> None:
    for name, content in bombs():
        path.write_bytes(content)
        uses: dict[str, tuple[object, ...]] = {name: (path,)}
        if "YAML" in name:
            uses[f"{name} as --config"] = (empty, "--config", path)
        for label, arguments in uses.items():
            result = run("-m", "collector", "analyze", *arguments)
            print(
                f"{label}: {'refused' if result.status == 2 else 'NOT REFUSED'} in {result.seconds:.1f} s", flush=True
            )


if __name__ == "__main__":
    time_dump(int(sys.argv[1]) if sys.argv[1:] else _MEGABYTES)

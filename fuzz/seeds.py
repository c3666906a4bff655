"""Builds the fuzzer's starting inputs from the test cases and the examples in the docs."""

import asyncio
import gzip
import io
import json
import re
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import yaml

from collector.agent.kernel_log import KernelLog, Record
from collector.incidents.model.digests import with_digests
from collector.kernel.events import ANNOTATION
from collector.pipeline import replay
from collector.redaction.redactor import Redactor
from collector.sources.files import inputs, recording

_ROOT = Path(__file__).parents[1]
_CASES, _DEMO = _ROOT / "tests/cases", _ROOT / "collector/demo"
SMALL_CLUSTER = _DEMO / "scheduler-three-nodes-three-blockers.jsonl.gz"
# A short input runs faster, and a mutation more often hits a field that matters.
_LINES_PER_SOURCE = 5


def _dumps() -> list[Path]:
    return sorted(_CASES.glob("field/*/input.*"))


@cache
def recordings() -> list[bytes]:
    """Every case as a recording, cut down to a few lines per source."""
    whole = [
        gzip.decompress(path.read_bytes()) for path in sorted([*_DEMO.glob("*.gz"), *_CASES.glob("recorded/*/*.gz")])
    ]
    redactor = Redactor()
    for path in [*_dumps(), _CASES / "scheduler/seed-1/input.json.gz"]:
        whole.append(
            b"".join(
                recording.write_line(observation, redactor) for observation in inputs.observations(inputs.find([path]))
            )
        )
    return [_shortened(text) for text in whole]


def _shortened(text: bytes) -> bytes:
    lines, by_source = text.splitlines(), dict[str, list[int]]()
    for number, line in enumerate(lines):
        by_source.setdefault(json.loads(line)["source"], []).append(number)
    kept: list[int] = []
    for numbers in by_source.values():
        failures = [
            number for number in numbers if re.search(rb"Warning|OOMKilled|Evicted|Unschedulable", lines[number])
        ]
        kept += _spread(failures or numbers)
    return b"\n".join(lines[number] for number in sorted(kept))


def _spread(numbers: list[int]) -> list[int]:
    return numbers[:: -(-len(numbers) // _LINES_PER_SOURCE)]


@cache
def fields() -> dict[str, list[Any]]:
    """The values that each key has in the cases."""
    found: dict[str, dict[str, Any]] = {}

    def note(pairs: dict[str, Any]) -> dict[str, Any]:
        for key, value in pairs.items():
            found.setdefault(key, {})[repr(value)] = value
        return pairs

    for line in b"\n".join(recordings()).splitlines():
        json.loads(line, object_hook=note)
    return {key: list(values.values()) for key, values in found.items()}


def _texts(*keys: str) -> list[bytes]:
    return [value.encode() for key in keys for value in fields()[key] if isinstance(value, str)]


def quantities() -> list[bytes]:
    return [*_texts("cpu", "memory", "ephemeral-storage"), b"1.5e3", b"-.5n"]


def durations() -> list[bytes]:
    return [b"90s", b"2h30m", b"1.5d", b"4w"]


def selectors() -> list[bytes]:
    labels = [",".join(f"{key}={value}" for key, value in pairs.items()).encode() for pairs in fields()["labels"]]
    return [*labels, b"app!=web,tier in (a, b),!canary,x notin (),y"]


def filters() -> list[bytes]:
    return [
        b"since=2h\nuntil=2026-12-25T06:00+01:00\nnamespace=a,b\nworkload=deploy/web\npinned=true",
        b'until=2025-12-25\nselector=a in (b),!c\ntext=one "two three"\nstate=open\ncause=preempted\nid=4bbd',
    ]


def cursors() -> list[bytes]:
    return [b"2026-12-25T06:00:00.5+00:00 4bbdad1e"]


def messages() -> list[bytes]:
    return _texts("message")


@cache
def kernel_report() -> list[str]:
    """The records of one real kill, of a process called awk."""
    return [record.text for record in _kernel_records("limit-of-the-container")]


def _kernel_records(name: str) -> list[Record]:
    with closing(KernelLog(_CASES / f"kmsg/{name}.txt")) as log:
        return list(filter(None, log.read()))


def kernel_logs() -> list[bytes]:
    names = (path.stem for path in sorted(_CASES.glob("kmsg/*.txt")))
    logs = ["\n".join(record.text for record in _kernel_records(name)).encode()[-(2**14) :] for name in names]
    old = b"Task in /kubepods/pod1/a killed as a result of limit of /kubepods\nKill process 1 (a) score 1\n"
    return [
        *logs,
        old + b"Memory cgroup stats for /: cache:1KB rss:2KB",
        b"NVRM: Xid (PCI:0000:3b:00): 79, pid=1, name=a, b",
    ]


def process_names() -> list[bytes]:
    return [b"a,pid=1,uid=0\n", b",global_oom,", b") total-vm:1kB,", b"Out of memory: ", b"\n[1] 1 1 1", b"\xff\x1b"]


def agent_reports() -> list[bytes]:
    lines = gzip.decompress((_DEMO / "kernel-all-pods-together.jsonl.gz").read_bytes()).splitlines()
    events = (json.loads(line)["object"] for line in lines if ANNOTATION.encode() in line)
    return [event["metadata"]["annotations"][ANNOTATION].encode() for event in events]


def secrets() -> list[bytes]:
    shapes = [b'password="a b" token: c\n-u a:b https://a:b@c', b"- name: A\n  value: b\n<secret>c</secret>"]
    return [bytes([number % 256, 1]) + text[:400] for number, text in enumerate([*shapes, *_texts("message", "text")])]


def streams() -> list[bytes]:
    return [b"\x40\x00\x07\x01\xff" + text[:200] + b"\n\n" + text[-90:] for text in recordings()[:3]]


def dumps() -> list[bytes]:
    plain = [path.read_bytes() for path in _dumps()]
    small = min(plain, key=len)
    pasted = b"It failed:\n```\n$ kubectl get pods -o yaml\nWarning: old\n" + small + b"\n```\n"
    return [*plain, pasted, small.decode().encode("utf-16"), min(recordings(), key=len)]


def audit_logs() -> list[bytes]:
    lines = (_ROOT / "tests/sources/audit/drain.log").read_bytes()
    wrapped = {"events": [{"message": line} for line in lines.decode().splitlines()]}
    return [lines, json.dumps(wrapped).encode()]


def archives() -> list[bytes]:
    content = min((path.read_bytes() for path in _dumps()), key=len)
    found = [gzip.compress(content, mtime=0)]
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as zipped:
            zipped.writestr(zipfile.ZipInfo("dump/pods.yaml"), content, method)
        found.append(buffer.getvalue())
    for form in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w", format=form) as tarred:
            member = tarfile.TarInfo("long" * 30 + "/pods.zip")
            member.size = len(found[2])
            tarred.addfile(member, io.BytesIO(found[2]))
        found.append(buffer.getvalue()[:4096])
    return found


def printed() -> list[bytes]:
    return [path.read_bytes() for path in sorted((_ROOT / "tests/cases/printed").glob("*.txt"))]


def bundles() -> list[bytes]:
    async def investigate() -> list[bytes]:
        observations = (map(recording.read_line, text.splitlines()) for text in recordings())
        found = [await replay.analyze(case, cluster="fuzz", redactor=Redactor()) for case in observations]
        return list(
            {bundle.cause: msgspec.json.encode(with_digests(bundle)) for case in found for bundle in case}.values()
        )

    return asyncio.run(investigate())


def manifests() -> list[bytes]:
    specs = [spec for spec in fields()["spec"] if "containers" in spec]
    return [json.dumps(workload).encode() for workload in _workloads(specs)]


def _workloads(specs: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    claim = {"metadata": {"name": "data"}, "spec": {"resources": {"requests": {"storage": "1Gi"}}}}
    for number, spec in enumerate(specs):
        kind = ("Pod", "Deployment", "StatefulSet", "DaemonSet", "CronJob")[number % 5]
        template = {"metadata": {"labels": {"app": "web"}}, "spec": {**spec, "nodeName": ""}}
        controller = {"replicas": 2, "template": template, "volumeClaimTemplates": [claim]}
        own = {"Pod": spec, "CronJob": {"jobTemplate": {"spec": controller}}}.get(kind, controller)
        policy = (
            ("LimitRange", {"limits": [{"type": "Container", "default": {"cpu": "1"}, "max": {"memory": "1Gi"}}]}),
            ("ResourceQuota", {"hard": {"requests.cpu": "2", "pods": "3"}}),
            ("HorizontalPodAutoscaler", {"minReplicas": 2, "scaleTargetRef": {"kind": kind, "name": "web"}}),
        )[number % 3]
        items = [{"kind": name, "metadata": {"name": "web"}, "spec": body} for name, body in ((kind, own), policy)]
        yield {"kind": "List", "items": items}


def configurations() -> list[bytes]:
    pages = [_ROOT / "docs/configuration.md", _ROOT / "docs/alerts.md"]
    examples = [block for page in pages for block in re.findall(r"(?s)```yaml\n(.*?)```", page.read_text())]
    return [text.encode() for example in examples for text in (example, json.dumps(yaml.safe_load(example)))]

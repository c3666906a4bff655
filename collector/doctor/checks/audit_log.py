"""Checks that the file of `--audit-log` can be read, is an audit log, and is still written."""

import asyncio
from contextlib import closing, suppress
from datetime import timedelta
from pathlib import Path

from collector.doctor.context import CheckContext
from collector.doctor.results import CheckResult, CheckResults, Skipped, fault, ok, warning
from collector.kube.decoding import Unreadable
from collector.sources.audit import entries
from collector.sources.audit.following import LogFollower
from collector.util import clock, humanize

_SAMPLE = 8 * 2**20
_STALE = timedelta(days=1)
_POLICY = "add the rules in docs/evictions.md to the API server's audit policy"


async def readable(context: CheckContext) -> CheckResults:
    if (path := context.flags.access.audit_log) is None:
        raise Skipped("--audit-log is not set")
    try:
        yield await asyncio.to_thread(_check, path)
    except OSError as error:
        yield fault(f"cannot read {path}: {error.strerror}", "check --audit-log, its mount, and who may read the file")


def _check(path: Path) -> CheckResult:
    lines: list[bytes] = []
    with closing(LogFollower(path, since=float("inf"), backlog=_SAMPLE)) as follower:
        for _ in range(_SAMPLE // 2**20 + 1):
            lines += follower.read() or ()
    found, requests = list(filter(entries.looks_like_entry, lines)), 0
    if 2 * len(found) < len(lines):
        return fault(
            f"{path} is not an audit log with one JSON event on each line",
            "set the API server's --audit-log-format=json",
        )
    for line in found:
        with suppress(Unreadable):
            requests += len(entries.requests_on(line))
    age = timedelta(seconds=clock.now().timestamp() - path.stat().st_mtime)
    if age > _STALE:
        return warning(f"{path} was last written {humanize.duration(age)} ago", "check that the API server writes it")
    if not requests:
        return warning(f"the end of {path} has no eviction or cordon", f"if there was one lately, {_POLICY}")
    return ok(f"the end of {path} has {humanize.plural(requests, 'request')} to evict a pod or change a cordon")

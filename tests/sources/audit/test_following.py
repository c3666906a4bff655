import asyncio
import os
from contextlib import closing

import pytest

from collector.doctor.checks.audit_log import _check
from collector.observations import Gap
from collector.sources.audit.following import LogFollower
from collector.sources.live.audit_log import AuditLog
from collector.util import clock
from tests.support.audit import as_lines, cordon, eviction


@pytest.fixture
def path(tmp_path):
    return tmp_path / "audit.log"


@pytest.fixture
def follower(path):
    with closing(LogFollower(path, since=1000, backlog=100)) as opened:
        yield opened


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def drain(follower):
    return [line.decode() for lines in iter(follower.read, None) for line in lines]


def test_a_half_written_line_is_read_once_it_is_whole(path, follower):
    append(path, "one\ntw")
    assert drain(follower) == ["one"]
    append(path, "o\n")
    assert drain(follower) == ["two"]


def test_no_line_is_lost_in_rotations(path, follower):
    append(path, "one\n")
    assert drain(follower) == ["one"]
    for number, line in enumerate(("two\n", "three\n")):
        append(path, line)
        path.rename(path.with_name(f"audit-2026-0{number}.log"))
    append(path, "four\n")
    assert drain(follower) == ["two", "three", "four"]
    append(path.with_name("audit-2026-00.log"), "late\n")
    assert drain(follower) == ["late"]


@pytest.mark.parametrize("new", ["a", "longer than before"])
def test_a_truncated_log_is_read_from_its_start_with_its_copy(path, follower, new):
    append(path, "one\ntw")
    drain(follower)
    path.with_name("audit.log.1").write_text("one\ntwo\n")
    path.write_text(f"{new}\n")
    assert drain(follower) == ["one", "two", new]


def test_a_start_reads_the_recent_copies_and_no_other_file(path, follower):
    for name in ("audit.log", "audit-2026.log", "audit-1970.log", "audit-policy.log"):
        append(path.with_name(name), f"{name}\n")
    os.utime(path.with_name("audit-1970.log"), (1, 1))
    assert (drain(follower), follower.has_skipped) == (["audit-2026.log", "audit.log"], False)


def test_only_the_end_of_a_huge_log_is_read(path, follower):
    append(path, "x" * 500 + "\nlast\n")
    assert (drain(follower), follower.has_skipped) == (["last"], True)


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, str])
def test_what_is_no_file_raises_and_does_not_block(path, follower, make):
    make(path)
    with pytest.raises(OSError, match=r"regular file|No such file"):
        follower.read()


class Handler(asyncio.Queue):
    is_full = False
    observe = asyncio.Queue.put_nowait

    async def next(self):
        return await asyncio.wait_for(self.get(), 60)


async def test_a_missing_or_damaged_log_is_a_gap_and_reading_goes_on(path):
    handler, now = Handler(), {"requestReceivedTimestamp": clock.now().isoformat()}
    task = asyncio.create_task(AuditLog(path, ("shop",), handler).run())
    try:
        missing = await handler.next()
        assert (missing.source, missing.end) == ("audit", None)
        elsewhere = eviction("elsewhere", **now)
        elsewhere["objectRef"]["namespace"] = "other"
        lines = as_lines(eviction("long ago"), cordon("long ago"), elsewhere, eviction("alice", **now))
        append(path, lines + '{"eviction\n')
        ended, first, second, damaged = [await handler.next() for _ in range(4)]
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
    assert (ended.identity, bool(ended.end)) == (missing.identity, True)
    assert [(found.request.action, found.request.user) for found in (first, second)] == [
        ("cordon", "long ago"),
        ("evict", "alice"),
    ]
    assert isinstance(damaged, Gap)
    assert "could not be read" in damaged.reason


@pytest.mark.parametrize(
    ("text", "age", "status"),
    [
        (as_lines(eviction()), 0, "ok"),
        (as_lines(eviction()), 10**6, "warning"),
        ("", 0, "warning"),
        ("a\n", 0, "fault"),
    ],
    ids=["current", "stale", "empty", "another file"],
)
def test_doctor_judges_the_log(path, text, age, status):
    append(path, text)
    os.utime(path, (clock.now().timestamp() - age,) * 2)
    assert _check(path).status == status

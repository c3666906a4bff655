"""Recovery against a scripted history, for what the lab cannot show on demand. tests/cluster has the real server."""

import asyncio
import itertools
from contextlib import aclosing

import pytest
from aiohttp import web

from collector.config.file import RecoverySettings
from collector.kube.resources import PODS
from collector.kubeclient.api import ApiServer
from collector.kubeclient.credentials import Credentials
from collector.kubeclient.streams import NO_OBJECT, Stream
from collector.observations import Change, Cursor, Gap
from collector.sources.live import history_search
from collector.sources.live.pod_history import PodHistory
from collector.sources.live.recovery import Outage, Recovery
from lab.loopback import serving
from tests.support.lab import write_kubeconfig
from tests.support.objects import at, killed, pod
from tests.support.scripted import RecordingHandler, page, running, status, until

START, END = 1000, 1_000_000
BEFORE, AFTER = Cursor(str(START), at(0), at(0)), Cursor(str(END), at(60), at(0))
# The pod is created, fails and is deleted at these versions. Other kinds take all the versions between.
CREATED, FAILED, DELETED = 400_000, 400_700, 400_900


def history_of_one_pod(request):
    if request.path.endswith("/events"):
        about = {"kind": "Pod", "namespace": "web", "name": "brief", "uid": "u"}
        event = {"metadata": {"namespace": "web", "resourceVersion": str(CREATED + 5)}, "involvedObject": about}
        return page(END, event)(request)
    version = int(request.query["resourceVersion"])
    written, phase = (FAILED, "Failed") if version >= FAILED else (CREATED, "Running")
    meta = {"namespace": "web", "name": "brief", "uid": "u", "resourceVersion": str(written)}
    pods = [{"metadata": meta, "status": {"phase": phase}}] if CREATED <= version < DELETED else []
    return page(version, *pods)(request)


@pytest.fixture
def recover(tmp_path, monkeypatch):
    monkeypatch.setattr(history_search, "_RETRY_SECONDS", 0.01)

    async def run(reply, end=END, *, is_stopped=False, keeps_progress=False, **budget):
        monkeypatch.setattr(history_search, "_KEEP_PROGRESS_SECONDS", 0 if keeps_progress else 3600)
        handler, history, requests, held = RecordingHandler(), PodHistory(START), [], []
        history.end_at(end)

        async def handle(request):
            requests.append(request)
            held.append(handler.cursors["pods"])
            answer = reply(request)
            return await answer if asyncio.iscoroutine(answer) else answer

        async with serving(handle) as port:
            path = write_kubeconfig(tmp_path / "config", f"http://127.0.0.1:{port}", {"token": "t"})
            async with aclosing(Credentials(str(path), None)) as credentials:
                recovery = Recovery(ApiServer(credentials), handler, RecoverySettings(**budget), streams=1)
                gap = Gap(source="pods", start=at(0), end=at(60), reason="Lost.")
                recovery.add(Outage(Stream(PODS), history, BEFORE, at(60), gap))
                recovery.advance("pods", AFTER)
                async with running(recovery.run()):
                    await until(lambda: requests if is_stopped else handler.cursors["pods"] == AFTER)
                recovery.give_up()
        # The last request can reach the server after the search has run out of time.
        assert set(held[:-1] or held) == {BEFORE} or keeps_progress
        handler.held = held
        return handler, requests

    return run


async def test_an_event_leads_to_a_pod_that_neither_end_has_and_the_budget_holds(recover):
    handler, requests = await recover(history_of_one_pod, max_lists=30)
    last = handler.of(Change)[-1]
    assert (last.type, last.object.status.phase, len(requests)) == ("DELETED", "Failed", 30)
    assert requests[2].path_qs.startswith("/api/v1/namespaces/web/pods?")
    assert requests[2].query["fieldSelector"] == "metadata.name=brief"
    assert "used up its budget" in handler.gaps[0].reason


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (status(400), "answered 400"),
        (page(END), "does not list at an old resourceVersion"),
    ],
)
async def test_the_first_refusal_ends_the_search_with_a_gap(recover, reply, reason):
    handler, requests = await recover(reply)
    ((gap,), (request,)) = handler.gaps, requests
    assert (gap.start, gap.end, request.query["resourceVersion"]) == (at(0), at(60), str(START))
    assert reason in gap.reason


async def test_a_history_that_is_all_compacted_costs_a_few_lookups_and_leaves_the_whole_gap(recover):
    handler, requests = await recover(status(410))
    (gap,) = handler.gaps
    assert (gap.start, gap.end, "no longer has the history" in gap.reason) == (at(0), at(60), True)
    assert len(requests) <= 21
    assert {request.query["fieldSelector"] for request in requests[1:]} == {NO_OBJECT}


def compacted_below(oldest, *, after_requests=0, created=20):
    """A pod is created at version 1030, fails at 1031 and is deleted at 1032."""
    count = itertools.count()

    def reply(request):
        version = int(request.query.get("resourceVersion", END))
        if next(count) >= after_requests and version < oldest:
            return status(410)(request)
        meta = {
            "name": "brief",
            "uid": "u",
            "resourceVersion": str(version),
            "creationTimestamp": at(created).isoformat(),
        }
        item = {"metadata": meta, "status": {"phase": "Running" if version == 1030 else "Failed"}}
        is_listed = version in (1030, 1031) and "fieldSelector" not in request.query
        return page(version, *[item] * is_listed)(request)

    return reply


@pytest.mark.parametrize("after_requests", [0, 2], ids=["before the search", "during the search"])
async def test_what_a_compaction_left_is_searched_and_the_gap_ends_there(recover, after_requests):
    handler, _ = await recover(compacted_below(1017, after_requests=after_requests), end=1040)
    assert handler.of(Change)[-1].object.status.phase == "Failed"
    assert [(gap.start, gap.end) for gap in handler.gaps] == [(at(0), at(31))]


@pytest.mark.parametrize(("created", "budget"), [(-3600, {}), (3600, {}), (20, {"max_lists": 10})])
async def test_a_wrong_clock_or_an_unfinished_search_leaves_the_whole_gap(recover, created, budget):
    handler, _ = await recover(compacted_below(1017, created=created), end=1040, **budget)
    assert [(gap.start, gap.end) for gap in handler.gaps] == [(at(0), at(60))]


async def test_an_unreadable_pod_leaves_the_gap(recover):
    handler, _ = await recover(page(START, {"metadata": 7}), end=START + 1)
    assert "could not be read" in handler.gaps[0].reason


async def test_a_failing_server_is_asked_again_until_it_answers_or_the_time_is_over(recover):
    replies = iter([status(503), status(401), page(START)])
    handler, requests = await recover(lambda request: next(replies)(request), end=START + 1)
    assert (handler.gaps, len(requests)) == ([], 3)
    handler, _ = await recover(lambda _: web.Response(status=503), max_seconds=1)
    assert "ran out of time" in handler.gaps[0].reason


async def test_a_recording_that_ends_during_the_search_gets_the_gap(recover):
    handler, _ = await recover(status(503), is_stopped=True)
    assert [gap.reason for gap in handler.gaps] == ["Lost. Recovery stopped because Inquest was stopped."]


@pytest.mark.parametrize("step", ["next_version", "take_changes"])
async def test_a_bug_leaves_a_gap_and_frees_the_cursor(recover, monkeypatch, contained_faults, step):
    monkeypatch.setattr(PodHistory, step, lambda *_: 1 / 0)
    handler, _ = await recover(page(START), end=START + 1)
    assert ("internal error" in handler.gaps[0].reason, len(contained_faults)) == (True, 1)
    contained_faults.clear()


@pytest.mark.parametrize(
    ("reason", "when", "gaps"), [("Error", 5, ["crash-logs"]), ("Error", -5, []), ("OOMKilled", 5, [])]
)
async def test_a_recovered_crash_leaves_a_gap_for_its_log(recover, reason, when, gaps):
    ended = pod(metadata={"resourceVersion": str(START + 1)}, containerStatuses=killed(when, reason=reason, code=1))
    replies = iter([page(START, pod(metadata={"resourceVersion": "1"})), page(START + 1, ended)])
    handler, _ = await recover(lambda request: next(replies)(request), end=START + 2)
    assert (len(handler.of(Change)), [gap.source for gap in handler.gaps]) == (2, gaps)


@pytest.mark.parametrize(("refusals", "has_gap"), [(3, False), (1000, True)])
async def test_a_server_that_is_still_reading_its_roles_is_asked_again(recover, refusals, has_gap):
    count, history = itertools.count(), compacted_below(0)

    def reply(request):
        return (status(403) if next(count) < refusals else history)(request)

    handler, _ = await recover(reply, end=1040)
    assert ["answered 403" in gap.reason for gap in handler.gaps] == [True] * has_gap
    assert bool(handler.of(Change)) != has_gap


async def test_the_cursor_follows_the_search_and_passes_a_compaction_only_with_its_gap(recover):
    handler, _ = await recover(compacted_below(1017), end=1040, keeps_progress=True)
    versions = [int(cursor.version) for cursor in handler.held]
    assert (versions == sorted(versions), versions[0], versions[-1] > 1031) == (True, START, True)
    assert [change.type for change in handler.of(Change)] == ["MODIFIED", "DELETED"]
    assert [(gap.start, gap.end) for gap in handler.gaps] == [(at(0), at(31))]


async def test_a_search_that_stops_leaves_a_gap_only_for_the_rest(recover):
    _, requests = await recover(compacted_below(0), end=1040)
    handler, _ = await recover(compacted_below(0), end=1040, keeps_progress=True, max_lists=len(requests) - 1)
    assert [(gap.start, gap.end) for gap in handler.gaps] == [(at(20), at(60))]

import asyncio
import time
from contextlib import aclosing
from dataclasses import replace

import pytest

from collector.kube.resources import BY_NAME, EVENTS, PODS
from collector.kubeclient import credentials
from collector.kubeclient.api import ApiServer
from collector.kubeclient.streams import NO_OBJECT, Stream
from collector.observations import Change, Cursor, Listed
from collector.sources.live.watch import Watcher
from collector.sources.live.watch_progress import Timing
from collector.util import clock
from collector.util.health import Health
from lab.loopback import serving
from tests.support.lab import write_kubeconfig
from tests.support.objects import EPOCH
from tests.support.scripted import (
    RecordingHandler,
    Script,
    item,
    line,
    page,
    running,
    self_signed,
    status,
    stream,
    until,
)

ALL_PODS = Stream(PODS)
QUICK = Timing(watch_timeout=(1, 1), max_overrun=0.3, first_retry=0.01, longest_retry=0.02, retry_forbidden=0.01)
EXPIRED = line("ERROR", {"kind": "Status", "status": "Failure", "code": 410, "message": "too old resource version"})
TOO_LARGE = status(504, '{"message": "Timeout: Too large resource version: 9, current: 5"}')


class WatchRunner:
    def __init__(self, folder):
        self._folder = folder
        self.handler, self.health = RecordingHandler(), Health()
        self.server_version = 0
        self.scripts_stall_probes = True

    async def __call__(self, *replies, cursor=None, user=None, watched=ALL_PODS, meanwhile=None, timing=QUICK):
        script = Script(*replies)

        async def handle(request):
            is_lag_probe = request.query.get("fieldSelector") == NO_OBJECT
            is_unscripted = is_lag_probe or (request.query.get("limit") == "100" and not self.scripts_stall_probes)
            return page(self.server_version)(request) if is_unscripted else await script.handle(request)

        async with serving(handle) as port:
            path = write_kubeconfig(self._folder / "config", f"http://127.0.0.1:{port}", user or {"token": "t"})
            async with aclosing(credentials.Credentials(str(path), None)) as loaded:
                watcher = Watcher(ApiServer(loaded), watched, self.handler, self.health, cursor, timing)
                async with running(watcher.run()), asyncio.timeout(20):
                    if meanwhile:
                        await meanwhile(script)
                    await script.done.wait()
        return script


@pytest.fixture
def watch(tmp_path):
    return WatchRunner(tmp_path)


async def test_it_reads_every_page_and_watches_from_the_lists_version(watch):
    script = await watch(page(5, item("a", 9), token="x"), page(5, token="y"), page(5, item("b", 2)))
    assert script.calls == [("list", None), ("list", "x"), ("list", "y"), ("watch", "5")]
    assert (watch.handler.names, len(watch.handler.of(Listed)), watch.handler.gaps) == (["a", "b"], 1, [])


async def test_an_expired_page_restarts_the_list(watch):
    script = await watch(page(5, item("a", 1), token="x"), status(410), page(6, item("a", 1)))
    assert script.calls == [("list", None), ("list", "x"), ("list", None), ("watch", "6")]


async def test_a_bookmark_moves_the_cursor_and_is_no_observation(watch):
    script = await watch(
        page(5), stream(line("ADDED", item("a", 6)), line("BOOKMARK", {"metadata": {"resourceVersion": "8"}}))
    )
    assert (script.calls[-1], watch.handler.names, watch.handler.cursors["pods"].version) == (
        ("watch", "8"),
        ["a"],
        "8",
    )


@pytest.mark.parametrize("expiry", [status(410), stream(EXPIRED), TOO_LARGE], ids=["status", "line", "too large"])
async def test_an_expired_version_means_a_new_list_and_a_gap(watch, expiry):
    script = await watch(page(5), expiry, page(9, item("a", 9)))
    assert script.calls == [("list", None), ("watch", "5"), ("list", None), ("watch", "9")]
    assert [gap.source for gap in watch.handler.gaps] == ["pods"]


async def test_a_gap_lasts_until_the_new_list_is_answered(watch):
    taken_at = []

    async def slow(request):
        await asyncio.sleep(0.1)
        taken_at.append(clock.now())
        return page(9)(request)

    await watch(page(5), status(410), slow)
    assert watch.handler.gaps[0].end >= taken_at[0]


async def test_a_version_that_expires_just_after_a_watch_ended_on_time_is_no_gap(watch):
    await watch(page(5), stream(then="time out"), stream(EXPIRED), page(9), watched=Stream(EVENTS))
    assert watch.handler.gaps == []


async def test_a_restart_lists_at_exactly_the_cursor_and_replays_from_there(watch):
    script = await watch(page(5, item("a", 4)), cursor=Cursor("5", EPOCH, EPOCH))
    assert script.calls == [("list", "5"), ("watch", "5")]
    assert script.requests[0].query["resourceVersionMatch"] == "Exact"
    assert ([change.at for change in watch.handler.of(Change)], watch.handler.gaps) == ([EPOCH], [])


async def test_a_cursor_that_is_gone_makes_a_gap_from_its_time(watch):
    await watch(status(410), page(9), cursor=Cursor("5", EPOCH, EPOCH))
    assert [gap.start for gap in watch.handler.gaps] == [EPOCH]


@pytest.mark.parametrize(
    "fault",
    [
        stream(line("ADDED", item("b", 7))[:20], then="cut"),
        stream(line("ADDED", item("b", 7))[:20]),
        stream(then="hang"),
        stream(),
        status(500),
        status(403),
        status(502, "<html>Bad gateway</html>"),
        stream(line("ERROR", {"code": 500, "status": "Failure"})),
    ],
    ids=["cut", "ended mid-line", "half-open", "closed at once", "500", "403", "a proxy's page", "an error line"],
)
async def test_other_faults_resume_without_a_list(watch, fault):
    script = await watch(page(5), stream(line("ADDED", item("a", 6))), fault, stream(line("ADDED", item("b", 7))))
    assert script.calls[1:] == [("watch", "5"), ("watch", "6"), ("watch", "6"), ("watch", "7")]
    assert (watch.handler.names, watch.handler.gaps, watch.health.problems) == (["a", "b"], [], {})


async def test_a_429_is_retried_after_its_retry_after(watch):
    began = time.monotonic()
    script = await watch(page(5), status(429, "Too many requests", **{"Retry-After": "1"}))
    assert script.calls[1:] == [("watch", "5"), ("watch", "5")]
    assert time.monotonic() - began >= 1
    assert "429" in watch.health.problems["watch pods"]


async def test_the_list_after_an_outage_does_not_count_as_part_of_it(watch):
    health_during_list = []

    def slow_list(request):
        health_during_list.append((watch.health.problems, watch.health.failing_for("watch pods")))
        return page(9)(request)

    await watch(page(5), status(503), status(410), slow_list)
    assert health_during_list == [({"watch pods": "listing again"}, 0)]


PROBED = replace(QUICK, watch_timeout=(30, 30), max_overrun=5, probe_interval=0.3, grace=0.1, catch_up=0.01)


async def test_a_watch_that_is_open_but_misses_a_change_is_replaced_and_is_not_ready(watch, caplog):
    async def deliver(request):
        assert "stalled" in watch.health.problems["watch pods"]
        return await stream(line("ADDED", item("a", 7)))(request)

    script = await watch(page(5), stream(then="hang"), page(9, item("a", 7)), deliver, timing=PROBED)
    assert script.calls[1:] == [("watch", "5"), ("list", None), ("watch", "5"), ("watch", "7")]
    assert (watch.handler.names, watch.handler.gaps, watch.health.problems) == (["a"], [], {})


async def test_if_a_new_watch_stalls_too_it_lists_again_and_reports_the_gap(watch):
    stalled = (stream(then="hang"), page(9, item("a", 7)))
    script = await watch(page(5), *stalled, *stalled, page(9, item("a", 7)), timing=PROBED)
    assert (script.calls[-1], watch.handler.names) == (("watch", "9"), ["a"])
    assert [gap.start for gap in watch.handler.gaps] == [watch.handler.cursors["pods"].since]


async def test_a_stalled_watch_that_had_ended_on_time_does_not_shorten_the_gap(watch):
    """A pod that came and went leaves no object for a probe to find, so the stall may have begun before it was seen."""
    watches = []

    def reply(request):
        if "watch" in request.query:
            watches.append(request)
            return stream(then="time out" if len(watches) == 1 else "hang")(request)
        return page(9, *[item("a", 7)] * (len(watches) > 1))(request)

    async def until_it_is_reported(script):
        await until(lambda: watch.handler.gaps)
        script.done.set()

    timing = replace(PROBED, watch_timeout=(1, 1), grace=0.3)
    await watch(page(5), *[reply] * 100, timing=timing, meanwhile=until_it_is_reported)
    assert [gap.start for gap in watch.handler.gaps] == [watch.handler.cursors["pods"].since]


async def test_an_idle_watch_is_kept_while_the_probes_go_through_the_pages(watch):
    pages = (page(9, item("a", 4), token="x"), status(503), page(9, item("b", 5)))
    script = await watch(page(5), stream(then="hang"), *pages, timing=PROBED)
    assert script.calls[1:] == [("watch", "5"), ("list", None), ("list", "x"), ("list", None), ("list", None)]
    assert watch.health.problems == {}


def trickle(versions):
    return stream(*(line("MODIFIED", item("a", version)) for version in versions), then="cut")


@pytest.mark.parametrize(("server_is_at", "is_confirmed"), [(20, True), (9000, False)])
async def test_a_gap_begins_where_the_watch_was_last_known_to_be_current(watch, caplog, server_is_at, is_confirmed):
    """Lines that keep coming prove nothing: they may be the backlog of a paused process or proxy."""
    watch.server_version, timing = server_is_at, replace(PROBED, probe_interval=0.5, max_lag=0.1)
    watch.scripts_stall_probes = False  # On a busy machine there is one before the first line.
    await watch(page(5), trickle(range(6, 150)), status(410), page(9999), timing=timing)
    (gap,) = watch.handler.gaps
    assert (gap.start > watch.handler.cursors["pods"].since) == is_confirmed
    assert ("behind" in caplog.text) != is_confirmed


async def test_a_watch_that_ends_long_after_its_time_does_not_count_as_current(watch):
    async def late(request):
        await asyncio.sleep(0.5)
        return await stream(then="time out")(request)

    timing = replace(QUICK, grace=0.3, max_overrun=5)
    await watch(page(5), late, stream(EXPIRED), page(9), watched=Stream(EVENTS), timing=timing)
    assert [gap.start for gap in watch.handler.gaps] == [watch.handler.cursors["events"].since]


async def test_an_unreadable_object_is_skipped_and_reported(watch):
    odd = {**item("odd", 8), "spec": {"containers": 7}}
    nulls = {**item("nulls", 6), "spec": None, "status": {"conditions": None, "startTime": ""}}
    broken_text = line("ADDED", {**item("text", 7), "status": {"message": "@"}}).replace(b"@", b"\xff\\ud800")
    script = await watch(page(5, odd), stream(line("ADDED", nulls), b"not json\n", broken_text, line("ADDED", odd)))
    assert (watch.handler.names, script.calls[-1]) == (["nulls", "text"], ("watch", "8"))
    assert ["could not be read" in gap.reason for gap in watch.handler.gaps] == [True]


async def test_a_line_larger_than_any_buffer_is_read(watch):
    await watch(page(5), stream(line("ADDED", {**item("big", 6), "padding": "x" * 6_000_000})))
    assert watch.handler.names == ["big"]


async def test_an_optional_kind_may_be_forbidden(watch, caplog):
    await watch(status(403), status(403), watched=Stream(BY_NAME["jobs"], if_forbidden="workloads are deduced"))
    assert (watch.health.problems, len(caplog.records)) == ({}, 1)


async def test_a_full_handler_stops_the_reading_until_it_has_room(watch):
    watch.handler.is_full = True

    async def drain(script):
        await until(lambda: "paused" in watch.health.problems["watch pods"])
        assert script.requests == []
        watch.handler.is_full = False

    await watch(page(5, item("a", 1)), meanwhile=drain)
    assert len(watch.handler.of(Change)) == 1


def plugin(folder, expiry):
    """Gives token-1, then token-2 and so on."""
    path = folder / "plugin.sh"
    path.write_text(
        f'#!/bin/sh\necho >>{folder}/runs\ncat <<END\n{{"apiVersion": "v1", "kind": "ExecCredential", "status":\n'
        f'{{"token": "token-$(grep -c "" {folder}/runs)", "expirationTimestamp": "{expiry}"}}}}\nEND\n'
    )
    path.chmod(0o700)
    return {"exec": {"apiVersion": "v1", "command": "./plugin.sh"}}


def tokens(script):
    return [request.headers["Authorization"].removeprefix("Bearer ") for request in script.requests]


async def test_a_plugins_token_is_kept_until_the_server_rejects_it(watch, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "_RELOAD_INTERVAL", 0)
    script = await watch(page(5), status(401), user=plugin(tmp_path, "2999-01-01T00:00:00Z"))
    assert tokens(script) == ["token-1", "token-1", "token-2"]


async def test_a_plugin_is_run_again_when_its_token_has_expired(watch, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "_RELOAD_INTERVAL", 0)
    assert tokens(await watch(page(5), user=plugin(tmp_path, "2001-01-01T00:00:00Z"))) == ["token-1", "token-2"]


async def test_a_rotated_token_file_is_read_again(watch, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "_RELOAD_INTERVAL", 0)
    (tmp_path / "token").write_text("old\n")

    def rotate(request):
        (tmp_path / "token").write_text("new\n")
        return status(401)(request)

    assert tokens(await watch(rotate, user={"tokenFile": "token"})) == ["old", "new"]


async def test_in_a_pod_the_service_account_is_used(tmp_path, monkeypatch):
    self_signed(tmp_path)
    (tmp_path / "token").write_text("of-the-pod\n")
    (tmp_path / "tls.crt").rename(tmp_path / "ca.crt")
    monkeypatch.setattr("collector.kubeclient.server_settings.SERVICE_ACCOUNT", tmp_path)
    monkeypatch.delenv("KUBECONFIG")
    for name, value in {"HOME": tmp_path, "KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": 1}.items():
        monkeypatch.setenv(name, str(value))
    async with aclosing(credentials.Credentials(None, None)) as loaded:
        assert await loaded.headers() == {"Authorization": "Bearer of-the-pod"}
        assert loaded.server == "https://127.0.0.1:1"

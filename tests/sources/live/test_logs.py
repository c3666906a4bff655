from contextlib import aclosing
from types import SimpleNamespace

from aiohttp import web

from collector.config.file import LogSettings
from collector.kubeclient.api import ApiServer
from collector.kubeclient.credentials import Credentials
from collector.observations import LogTail
from collector.sources.live.logs import LogFetcher
from lab.loopback import serving
from tests.support.lab import write_kubeconfig
from tests.support.objects import deleting, event, killed, pod, seen, stamp
from tests.support.scripted import RecordingHandler, Script, running, until

KILLED_RUN_LOG, NEXT_RUN_LOG = f"{stamp(-3)} first\n{stamp(-1)} last\n", f"{stamp(9)} starting again\n"
ENDED = pod(containerStatuses=killed(restarted=False))


async def fetch(tmp_path, changes, replies, expect=1, **settings):
    """`replies` holds what the kubelet has for `previous=true` and `previous=false`."""
    handler, requests = RecordingHandler(), []

    async def kubelet(request):
        requests.append(request)
        reply = replies.get(request.query["previous"] == "true", 400)
        return web.Response(status=reply) if isinstance(reply, int) else web.Response(text=reply)

    async with serving(kubelet) as port:
        path = write_kubeconfig(tmp_path / "config", f"http://127.0.0.1:{port}", {"token": "t"})
        async with aclosing(Credentials(str(path), None)) as credentials:
            fetcher = LogFetcher(ApiServer(credentials), handler, LogSettings(**{"max_per_second": 1000, **settings}))
            for change in changes:
                fetcher.on_watch(change)
            async with running(fetcher.run()):
                await until(lambda: len(handler.of(LogTail)) >= expect)
    return [(tail.text, tail.missing) for tail in handler.of(LogTail)], requests


async def test_each_kill_is_fetched_once_and_nothing_else_is(tmp_path):
    deleted = pod("b", metadata=deleting(-30), containerStatuses=killed(reason="Error", restarted=False))
    changes = [
        seen(ENDED),
        seen(pod(containerStatuses=killed()), 5),
        seen(deleted),
        seen(pod("old", containerStatuses=killed()), 9000),
    ]
    tails, requests = await fetch(tmp_path, changes, {False: KILLED_RUN_LOG})
    assert (tails, [request.path for request in requests]) == (
        [("first\nlast\n", "")],
        ["/api/v1/namespaces/shop/pods/api/log"],
    )


async def test_a_restart_that_overtakes_the_request_does_not_give_the_wrong_runs_log(tmp_path):
    assert (await fetch(tmp_path, [seen(ENDED)], {False: NEXT_RUN_LOG, True: KILLED_RUN_LOG}))[0] == [
        ("first\nlast\n", "")
    ]
    assert (await fetch(tmp_path, [seen(ENDED)], {False: NEXT_RUN_LOG, True: NEXT_RUN_LOG}))[0] == [
        ("", "the log no longer exists")
    ]


async def test_an_error_served_as_a_log_is_no_log_and_an_empty_log_is_no_error(tmp_path):
    assert (await fetch(tmp_path, [seen(ENDED)], {False: "unable to retrieve container logs"}))[0] == [
        ("", "the log no longer exists")
    ]
    assert (await fetch(tmp_path, [seen(ENDED)], {False: ""}))[0] == [("", "")]


async def test_a_403_is_reported_once_with_the_fix(tmp_path, caplog):
    changes = [seen(pod(name, containerStatuses=killed())) for name in "ab"]
    tails, _ = await fetch(tmp_path, changes, {True: 403}, expect=2)
    assert (["403" in missing for _, missing in tails], caplog.text.count("pods/log")) == ([True, True], 1)


async def test_the_size_is_bounded_by_whole_lines_from_the_end(tmp_path):
    log = "".join(f"{stamp(-1)} {number:099}\n" for number in range(50))
    ((text, _),), _ = await fetch(tmp_path, [seen(ENDED)], {False: log}, max_bytes=256)
    assert list(map(int, text.split())) == [48, 49]


async def test_a_flood_of_kills_is_reported_and_not_queued_without_bound(tmp_path):
    changes = [seen(pod(f"p{n}", containerStatuses=killed())) for n in range(520)]
    tails, requests = await fetch(tmp_path, changes, {True: KILLED_RUN_LOG}, expect=21, max_per_second=0.1)
    assert (sum("too many" in missing for _, missing in tails), len(requests)) == (20, 1)


async def test_the_logs_of_replicas_that_are_killed_together_do_not_wait_for_each_other(tmp_path, monkeypatch):
    monkeypatch.setattr("collector.sources.live.rate_limit.time", SimpleNamespace(monotonic=lambda: 100.0))
    changes = [seen(pod(f"p{n}", containerStatuses=killed())) for n in range(30)]
    _, requests = await fetch(tmp_path, changes, {True: KILLED_RUN_LOG}, expect=9, max_per_second=4)
    assert len(requests) == 9  # With the clock stopped: the one that is due, and those saved up in 2 s.


async def test_the_names_in_an_event_stay_text_in_the_request_for_its_pod(tmp_path):
    evicted = event("Evicted", name="a,b=c\\", uid="uid-a", type="Warning")
    evicted["involvedObject"]["namespace"] = "../nodes?x="
    script = Script()
    async with serving(script.handle) as port:
        path = write_kubeconfig(tmp_path / "config", f"http://127.0.0.1:{port}", {"token": "t"})
        async with aclosing(Credentials(str(path), None)) as credentials:
            fetcher = LogFetcher(ApiServer(credentials), RecordingHandler(), LogSettings())
            fetcher.on_watch(seen(evicted))
            async with running(fetcher.run()):
                await until(script.done.is_set)
    (request,) = script.requests
    assert request.url.parts[1:] == ("api", "v1", "namespaces", "../nodes?x=", "pods")
    assert request.query["fieldSelector"] == r"metadata.name=a\,b\=c\\"

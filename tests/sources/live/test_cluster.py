import asyncio

import pytest

from collector.config.file import Config, LogSettings
from collector.observations import Change, Cursor
from collector.sources.live import cluster
from collector.sources.live.cluster import ClusterAccess, connect
from collector.util.health import Health
from lab.loopback import serving
from tests.support.lab import write_kubeconfig
from tests.support.objects import EPOCH
from tests.support.scripted import RecordingHandler, item, page, running, status, stream, until


def api_server(request):
    if "watch" in request.query:
        return stream(then="hang")(request)
    return asyncio.sleep(0, page(1, *[item("a", 1)] * request.path.endswith("/pods"))(request))


@pytest.fixture
async def kubeconfig(tmp_path):
    async with serving(api_server) as port:
        yield str(write_kubeconfig(tmp_path / "config", f"http://127.0.0.1:{port}", {"token": "t"}))


class PodCounter:
    pods, is_running = 0, False

    def on_watch(self, observation):
        self.pods += isinstance(observation, Change)

    async def run(self):
        self.is_running = True

    def gauges(self):
        return {"pods": self.pods}


async def test_a_row_is_enough_to_run_a_source_feed_it_and_report_its_gauges(kubeconfig, monkeypatch):
    source, handler = PodCounter(), RecordingHandler()
    monkeypatch.setattr(cluster, "SOURCES", (lambda *_: None, lambda *_: source))
    async with connect(ClusterAccess(kubeconfig)) as live:
        async with running(live.observe(handler, Health(), {})):
            await until(lambda: handler.names)
            assert (source.is_running, live.gauges()) == (True, {"pods": 1})
        assert live.gauges() == {}


@pytest.mark.parametrize(
    ("settings", "gauges"),
    [
        ({}, {"sampled", "failing", "logs"}),
        ({"kubelet": "off"}, {"logs"}),
        ({"logs": False}, {"sampled", "failing"}),
        ({"config": Config(logs=LogSettings(lines=0))}, {"sampled", "failing"}),
    ],
)
async def test_the_settings_turn_a_source_off(kubeconfig, settings, gauges):
    handler = RecordingHandler()
    async with connect(ClusterAccess(kubeconfig, **settings)) as live, running(live.observe(handler, Health(), {})):
        await until(lambda: handler.names)
        assert set(live.gauges()) == gauges


@pytest.mark.parametrize("is_standby", [False, True])
async def test_only_a_leader_warns_that_changes_may_be_missing(tmp_path, caplog, is_standby):
    def without_history(request):
        return (
            asyncio.sleep(0, status(410)(request))
            if request.query.get("resourceVersion") == "5"
            else api_server(request)
        )

    handler = RecordingHandler()
    async with serving(without_history) as port:
        path = write_kubeconfig(tmp_path / "config", f"http://127.0.0.1:{port}", {"token": "t"})
        async with connect(ClusterAccess(str(path))) as live:
            watching = live.watches_only() if is_standby else live
            async with running(watching.observe(handler, Health(), {"events": Cursor("5", EPOCH, EPOCH)})):
                await until(lambda: handler.gaps)
    assert ("could not resume" in caplog.text) is not is_standby

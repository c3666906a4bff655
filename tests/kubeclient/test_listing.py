"""A list asks for its next page while it reads the current one."""

import asyncio
from contextlib import aclosing, asynccontextmanager

import pytest

from collector.kube.resources import PODS
from collector.kubeclient.api import ApiError, ApiServer
from collector.kubeclient.credentials import Credentials
from collector.kubeclient.listing import read_list
from collector.kubeclient.streams import Stream
from lab.loopback import serving
from tests.support.lab import write_kubeconfig
from tests.support.objects import EPOCH
from tests.support.scripted import RecordingHandler, Script, item, page, status

NAMES = [f"pod-{number}" for number in range(250)]
FIRST_PAGE = page(7, *(item(name, 1) for name in NAMES), token="second")


@pytest.fixture
def listing(tmp_path):
    async def run(script, observe):
        async with serving(script.handle) as port:
            path = write_kubeconfig(tmp_path / "config", f"http://127.0.0.1:{port}", {"token": "t"})
            async with aclosing(Credentials(str(path), None)) as credentials, asyncio.timeout(20):
                return await read_list(ApiServer(credentials), Stream(PODS), EPOCH, observe, pytest.fail, "7")

    return run


async def test_pages_are_observed_once_and_in_order(listing):
    script, handler = Script(FIRST_PAGE, page(7, token="third"), page(7, item("last", 2))), RecordingHandler()
    version, _ = await listing(script, handler.observe)
    assert (version, handler.names) == ("7", [*NAMES, "last"])
    assert script.calls == [("list", "7"), ("list", "second"), ("list", "third")]


async def test_a_page_is_observed_whole_before_the_error_of_the_next_is_raised(listing):
    handler = RecordingHandler()
    with pytest.raises(ApiError) as raised:
        await listing(Script(FIRST_PAGE, status(410)), handler.observe)
    assert (raised.value.code, handler.names) == (410, NAMES)


async def test_the_next_page_is_requested_early_and_cancelled_if_the_list_fails(listing, monkeypatch):
    requests, real_open = [], ApiServer.open

    @asynccontextmanager
    async def recording_open(*arguments, **options):
        requests.append(asyncio.current_task())
        async with real_open(*arguments, **options) as response:
            yield response

    def observe(change):
        if change.object.metadata.name == NAMES[-1]:
            raise LookupError

    async def never_answer(_):
        await asyncio.sleep(60)

    monkeypatch.setattr(ApiServer, "open", recording_open)
    with pytest.raises(LookupError):
        await listing(Script(FIRST_PAGE, never_answer), observe)
    _, second = requests
    assert second.cancelled()

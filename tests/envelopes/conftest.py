import pytest

from collector.envelopes.record import WorkloadKey
from collector.incidents.redaction import Redactor
from collector.replay import NoStore, replay
from collector.store.schema import open_for_writing
from tests.support.objects import seen

WEB = WorkloadKey("shop", "Deployment", "web")


async def feed(ledger, *evidence, **more):
    observations = [seen(each) if isinstance(each, dict) else each for each in evidence]
    await replay(observations, ledger, cluster="test", redactor=Redactor(), **more)
    return ledger


async def envelope_in(ledger, key=WEB):
    (found,) = await ledger.envelopes("test", [key])
    return found


async def envelope_from(*evidence, key=WEB):
    return await envelope_in(await feed(NoStore(), *evidence), key)


@pytest.fixture
async def store(database):
    async with open_for_writing(database) as opened:
        yield opened

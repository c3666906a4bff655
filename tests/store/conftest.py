import pytest

from collector.store.schema import open_for_writing


@pytest.fixture
async def store(database):
    async with open_for_writing(database) as opened:
        yield opened

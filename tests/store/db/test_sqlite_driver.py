import pytest
from sqlalchemy import text

from collector.store.db.database import Database

NUMBERS = text("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n LIMIT :count")


@pytest.fixture
async def database(tmp_path):
    database = Database(str(tmp_path / "test.db"))
    yield database
    await database.aclose()


@pytest.mark.parametrize("count", [0, 255, 256, 257, 1000])
async def test_a_result_is_whole_whether_it_is_fetched_or_streamed(database, count):
    async with database.transaction() as connection:
        fetched = list(await connection.scalars(NUMBERS, {"count": count}))
        async with connection.stream_scalars(NUMBERS.execution_options(yield_per=100), {"count": count}) as rows:
            streamed = [row async for row in rows]
    assert fetched == streamed == list(range(1, count + 1))


async def test_a_stream_does_not_read_ahead_to_the_end(database):
    async with database.transaction() as connection, connection.stream_scalars(NUMBERS, {"count": -1}) as endless:
        assert (await endless.fetchmany(300))[-1] == 300

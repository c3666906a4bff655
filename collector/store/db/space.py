"""Measures the size of a database, and returns SQLite's free pages to the filesystem."""

from sqlalchemy import Table, func, literal, select, tablesample, text
from sqlalchemy.ext.asyncio import AsyncConnection

from collector.store.db import postgresql_text_index, tables
from collector.store.db.database import Database

_SAMPLED_BYTES = 4 * 2**20
# Bytes of header and pointer for a row and for an index entry. Index pages are about 70% full.
_ROW_OVERHEAD, _ENTRY_OVERHEAD, _INDEX_FILL = 28, 12, 0.7
# Bytes in PostgreSQL's text index for each byte of text.
_TEXT_INDEX_SHARE = 1.2
_PAGES_PER_VACUUM = 256
_FILE_SIZES = text(
    "SELECT name, pg_relation_size(to_regclass(name)), pg_total_relation_size(to_regclass(name)) "
    "FROM unnest(CAST(:names AS text[])) AS name"
).bindparams(names=list(tables.metadata.tables))
_COLUMNS = text("SELECT CAST(attname AS text) FROM pg_attribute WHERE attrelid = to_regclass(:name)")


async def size_on_disk(database: Database) -> int:
    async with database.transaction() as connection:
        if database.path:
            return await _page_bytes(connection, "page_count")
        return sum(total or 0 for _, _, total in await connection.execute(_FILE_SIZES))


async def size_in_use(database: Database) -> int:
    """PostgreSQL's files do not shrink when rows are deleted, so its size is estimated from a sample of each table."""
    async with database.transaction() as connection:
        if database.path:
            return await _page_bytes(connection, "page_count") - await _page_bytes(connection, "freelist_count")
        files = (await connection.execute(_FILE_SIZES)).all()
        return sum([await _estimate(connection, tables.metadata.tables[name], heap) for name, heap, _ in files if heap])


async def vacuum(database: Database) -> bool:
    """Shrinks SQLite's file a little. Returns whether the file can shrink further."""
    if database.path is None:
        return False
    async with database.autocommit() as connection:
        if not (free := await _page_bytes(connection, "freelist_count")):
            return False
        # The pragma frees one page for each step, and the driver runs all steps only in a script.
        driver = (await connection.get_raw_connection()).driver_connection
        assert driver is not None
        await driver.executescript(f"PRAGMA incremental_vacuum({_PAGES_PER_VACUUM})")
        # The file shrinks only at a checkpoint.
        await connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)")
        return 0 < await _page_bytes(connection, "freelist_count") < free


async def _page_bytes(connection: AsyncConnection, pragma: str) -> int:
    size: int = await connection.scalar(text(f"SELECT {pragma} * page_size FROM pragma_{pragma}, pragma_page_size"))
    return size


async def _estimate(connection: AsyncConnection, table: Table, heap_bytes: int) -> int:
    share = min(1.0, _SAMPLED_BYTES / heap_bytes)
    # A fixed seed samples the same pages each time, so frequent checks cannot hit a high estimate by chance.
    sample = tablesample(table, func.system(100 * share), seed=literal(1))
    # A database that 0.1.0 still runs on lacks the columns that were added later.
    stored = set(await connection.scalars(_COLUMNS, {"name": table.name}))
    columns = [column for column in sample.c if column.name in stored]
    widths = [func.coalesce(func.sum(func.pg_column_size(column)), 0) for column in columns]
    rows, *sums = (await connection.execute(select(func.count(), *widths).select_from(sample))).one()
    column_bytes = {column.key: size for column, size in zip(columns, sums, strict=True)}
    indexes = filter(None, (table.primary_key.columns.keys(), *(index.columns.keys() for index in table.indexes)))
    entries = sum(rows * _ENTRY_OVERHEAD + sum(column_bytes[name] for name in names) for names in indexes)
    size = (rows * _ROW_OVERHEAD + sum(sums) + entries / _INDEX_FILL) / share
    if table is tables.incidents and await postgresql_text_index.is_ready(connection):
        size += _TEXT_INDEX_SHARE * (column_bytes["text"] + column_bytes["private_text"]) / share
    return int(size)

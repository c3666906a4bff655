"""The tables. A change here needs a new migration; a test compares the two."""

import zlib
from datetime import UTC, datetime
from typing import TypeVar

import msgspec
from sqlalchemy import (
    Boolean,
    Column,
    DateTime,
    Dialect,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)

T = TypeVar("T")


class UtcTime(TypeDecorator[datetime]):
    """SQLite drops a time's offset without converting."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


def pack(value: object) -> bytes:
    """Documents are compressed JSON in a binary column: `jsonb` would refuse a NUL and reorder what is hashed."""
    return zlib.compress(msgspec.json.encode(value), 3)


def unpack(data: bytes, kind: type[T]) -> T:
    return msgspec.json.decode(zlib.decompress(data), type=kind)


metadata = MetaData()

incidents = Table(
    "incidents",
    metadata,
    Column("id", Text, primary_key=True),
    Column("revision", Integer, nullable=False),
    Column("cluster", Text, nullable=False),
    Column("namespace", Text, nullable=False),
    Column("pod", Text),
    Column("workload_kind", Text),
    Column("workload_name", Text),
    Column("node", Text),
    Column("category", Text, nullable=False),
    Column("cause", Text, nullable=False),
    Column("withdrawn", Boolean, nullable=False),
    Column("first_seen", UtcTime, nullable=False),
    Column("lasted_until", UtcTime),  # Null while it goes on.
    Column("headline", LargeBinary, nullable=False),
    Index("incidents_newest", "first_seen", "id"),
    Index("incidents_of_namespace", "namespace", "first_seen", "id"),
    Index("incidents_of_workload", "workload_name", "first_seen", "id"),
    Index("incidents_of_node", "node", "first_seen", "id"),
    Index("incidents_of_cause", "cause", "first_seen", "id"),
)

# Apart from `incidents`, so that listing does not read past the evidence.
bundles = Table(
    "bundles",
    metadata,
    Column("id", Text, primary_key=True),
    Column("bundle", LargeBinary, nullable=False),
)

dossiers = Table(
    "dossiers",
    metadata,
    Column("cluster", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("unresolved", Boolean, nullable=False),
    Column("dossier", LargeBinary, nullable=False),
    Index("dossiers_unresolved", "cluster", "unresolved"),
)

cursors = Table(
    "cursors",
    metadata,
    Column("cluster", Text, primary_key=True),
    Column("stream", Text, primary_key=True),
    Column("version", Text, nullable=False),
    Column("at", UtcTime, nullable=False),
)

# An empty node or namespace means all of them, since a key cannot be null.
gaps = Table(
    "gaps",
    metadata,
    Column("cluster", Text, primary_key=True),
    Column("started_at", UtcTime, primary_key=True),
    Column("source", Text, primary_key=True),
    Column("node", Text, primary_key=True),
    Column("namespace", Text, primary_key=True),
    Column("ended_at", UtcTime),
    Column("reason", Text, nullable=False),
)

samples = Table(
    "samples",
    metadata,
    Column("cluster", Text, primary_key=True),
    Column("node", Text, primary_key=True),
    Column("at", UtcTime, primary_key=True),
    Column("sample", LargeBinary, nullable=False),
    Index("samples_by_time", "cluster", "at"),
)

"""The tables. A change here needs a new migration; a test compares the two."""

from datetime import UTC, datetime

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


class UtcTime(TypeDecorator[datetime]):
    """SQLite drops a time's offset without converting."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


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
    Column("caused_by", Text),
    Column("episode", Text),
    Column("withdrawn", Boolean, nullable=False),
    Column("first_seen", UtcTime, nullable=False),
    Column("lasted_until", UtcTime),  # Null while it goes on.
    Column("headline", LargeBinary, nullable=False),
    Index("incidents_newest", "first_seen", "id"),
    Index("incidents_of_namespace", "namespace", "first_seen", "id"),
    Index("incidents_of_workload", "workload_name", "first_seen", "id"),
    Index("incidents_of_node", "node", "first_seen", "id"),
    Index("incidents_of_cause", "cause", "first_seen", "id"),
    Index("incidents_caused_by", "caused_by"),
    Index("incidents_of_episode", "episode"),
)

# Apart from `incidents`, so that listing does not read past the evidence.
bundles = Table(
    "bundles",
    metadata,
    Column("id", Text, primary_key=True),
    Column("bundle", LargeBinary, nullable=False),
)

parts = Table(
    "parts",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

sheets = Table(
    "sheets",
    metadata,
    Column("id", Text, primary_key=True),
    Column("sheet", LargeBinary, nullable=False),
)

dossiers = Table(
    "dossiers",
    metadata,
    Column("cluster", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("as_of", UtcTime),  # Null while it is unfinished.
    Column("dossier", LargeBinary, nullable=False),
    Index("dossiers_recent", "cluster", "as_of"),
)

cursors = Table(
    "cursors",
    metadata,
    Column("cluster", Text, primary_key=True),
    Column("stream", Text, primary_key=True),
    Column("version", Text, nullable=False),
    Column("since", UtcTime, nullable=False),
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

# When a node was sampled, or with an empty node, when a recording ran. These outlast the samples.
spans = Table(
    "spans",
    metadata,
    Column("cluster", Text, primary_key=True),
    Column("node", Text, primary_key=True),
    Column("started_at", UtcTime, primary_key=True),
    Column("ended_at", UtcTime, nullable=False),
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

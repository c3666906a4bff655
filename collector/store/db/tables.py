"""Defines the tables. A change here needs a new migration, and a test compares the two."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    BigInteger,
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
    literal_column,
)


class UtcTime(TypeDecorator[datetime]):
    """Converts to UTC before storing, because SQLite drops a time's offset."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


metadata = MetaData()
# SQLite uses a primary key as the row id only if its type is exactly INTEGER.
_ROW_NUMBER = BigInteger().with_variant(Integer, "sqlite")


def _key(**types: Any) -> list[Column[Any]]:
    return [Column(name, column_type, primary_key=True) for name, column_type in types.items()]


def _required(**types: Any) -> list[Column[Any]]:
    return [Column(name, column_type, nullable=False) for name, column_type in types.items()]


def _optional(**types: Any) -> list[Column[Any]]:
    return [Column(name, column_type) for name, column_type in types.items()]


def _where_not_null(name: str) -> dict[str, Any]:
    return dict.fromkeys(("sqlite_where", "postgresql_where"), literal_column(name).is_not(None))


def _incident_columns() -> list[Column[Any]]:
    return [
        *_required(revision=Integer, cluster=Text, namespace=Text),
        *_optional(pod=Text, workload_kind=Text, workload_name=Text),
        *_required(family=Text),
        *_optional(node=Text),
        *_required(category=Text, cause=Text, state=Text),
        *_optional(caused_by=Text, episode=Text),
        *_required(label_set=Text, first_seen=UtcTime),
        *_required(minute=Integer),  # `first_seen` in minutes since the epoch.
        *_optional(lasted_until=UtcTime),  # Null while the incident is open.
        *_optional(long_until=UtcTime),  # Null for a short incident.
        *_required(text=Text, private_text=Text),  # Only a viewer who may see everything searches `private_text`.
        *_required(headline=LargeBinary),
    ]


_FILTERED = (
    "cluster",
    "namespace",
    "pod",
    "workload_name",
    "family",
    "node",
    "category",
    "cause",
    "state",
    "label_set",
)

incidents = Table(
    "incidents",
    metadata,
    *_key(id=Text),
    *_incident_columns(),
    Index("incidents_newest", "first_seen", "id", "lasted_until"),
    *(Index(f"incidents_by_{name}", name, "first_seen", "id") for name in _FILTERED),
    Index("incidents_caused_by", "caused_by"),
    Index("incidents_of_episode", "episode"),
    # Long incidents are scattered over the table and every count reads them, so this index covers the overview.
    Index(
        "incidents_lasting",
        *("long_until", "minute", "first_seen", "cluster", "state", "category", "cause"),
        *("namespace", "node", "workload_kind", "family"),
        **_where_not_null("long_until"),
    ),
)

# Pods with the same labels share one label set.
labels = Table(
    "labels",
    metadata,
    *_key(label_set=Text, key=Text),
    *_required(value=Text),
    Index("labels_by_value", "value"),
    Index("labels_by_key", "key"),
)

# `key` is a digest of the text columns, which together are too long for an index.
tallies = Table(
    "tallies",
    metadata,
    *_key(facet=Integer, grain=Integer, minute=Integer, key=LargeBinary),
    *_required(cluster=Text, state=Text),
    *_optional(
        category=Text, cause=Text, namespace=Text, node=Text, workload_kind=Text, workload_name=Text, family=Text
    ),
    *_required(count=Integer),
    Index("tallies_by_namespace", "facet", "grain", "namespace", "minute", **_where_not_null("namespace")),
    Index("tallies_by_family", "facet", "grain", "family", "minute", **_where_not_null("family")),
    sqlite_with_rowid=False,
)

# The latest revisions, numbered in commit order. The only row of `feed` has the last number.
changes = Table(
    "changes",
    metadata,
    Column("number", _ROW_NUMBER, primary_key=True, autoincrement=False),
    *_required(id=Text),
    *_incident_columns(),
    Index("changes_of_incident", "id"),
)
feed = Table("feed", metadata, *_required(head=BigInteger))

pins = Table("pins", metadata, *_key(id=Text), *_required(at=UtcTime, note=Text))

# The incidents that each pin protects, and the time around each incident in which samples and gaps are kept.
kept = Table(
    "kept",
    metadata,
    *_key(pin=Text, id=Text),
    *_required(cluster=Text, node=Text, started_at=UtcTime, ended_at=UtcTime),
    Index("kept_of_node", "cluster", "node"),
)

clusters = Table("clusters", metadata, *_key(name=Text), *_optional(nodes=Integer))

# Bundles are separate from `incidents`, so that a list does not read the evidence.
bundles = Table("bundles", metadata, *_key(id=Text), *_required(bundle=LargeBinary))
parts = Table("parts", metadata, *_key(digest=Text), *_required(content=LargeBinary))
sheets = Table("sheets", metadata, *_key(id=Text), *_required(sheet=LargeBinary))
uses = Table(
    "uses", metadata, *_key(holder=Text, target=Text), Index("uses_of_target", "target"), sqlite_with_rowid=False
)

records = Table(
    "dossiers",
    metadata,
    *_key(cluster=Text, key=Text),
    *_optional(as_of=UtcTime),  # Null while the record is unfinished.
    *_required(dossier=LargeBinary),
    Index("dossiers_recent", "cluster", "as_of"),
)

leaders = Table(
    "leaders",
    metadata,
    *_key(cluster=Text),
    *_required(holder=Text, name=Text, since=UtcTime, renewed_at=UtcTime, is_blind=Boolean),
)

cursors = Table(
    "cursors",
    metadata,
    *_key(cluster=Text, stream=Text),
    *_required(version=Text, since=UtcTime, at=UtcTime),
    *_optional(confirmed_at=UtcTime),
)

# An empty node or namespace means all, because a key column cannot be null.
gaps = Table(
    "gaps",
    metadata,
    *_key(cluster=Text, started_at=UtcTime, source=Text, node=Text, namespace=Text),
    *_optional(ended_at=UtcTime),
    *_required(reason=Text),
)

# When a node was sampled or, with an empty node, when a recording ran. Spans are kept longer than samples.
spans = Table("spans", metadata, *_key(cluster=Text, node=Text, started_at=UtcTime), *_required(ended_at=UtcTime))

samples = Table(
    "samples",
    metadata,
    *_key(cluster=Text, node=Text, at=UtcTime),
    *_required(sample=LargeBinary),
    Index("samples_by_time", "cluster", "at"),
)

# What was last sent to each sink about an incident or a group. Kept while more messages may follow.
alert_states = Table(
    "alert_states",
    metadata,
    *_key(cluster=Text, sink=Text, key=Text),
    *_optional(due_at=UtcTime),
    *_required(state=LargeBinary),
    Index("alert_states_due", "due_at"),
)

# `state` is pending, dead, or overtaken: dead, and made out of date by a later message.
outbox = Table(
    "outbox",
    metadata,
    *_key(number=_ROW_NUMBER),
    *_required(cluster=Text, sink=Text, key=Text, kind=Text, state=Text, attempts=Integer),
    *_optional(error=Text),
    *_required(created_at=UtcTime, due_at=UtcTime, message=LargeBinary),
    Index("outbox_due", "cluster", "sink", "state", "due_at", "number"),
    Index("outbox_of_key", "cluster", "sink", "state", "key", "number"),
    sqlite_autoincrement=True,
)

envelopes = Table(
    "envelopes",
    metadata,
    *_key(cluster=Text, namespace=Text, kind=Text, name=Text),
    *_required(expires_at=UtcTime, record=LargeBinary),  # `expires_at` is when the record's first version expires.
    Index("envelopes_by_name", "name", "cluster"),
    Index("envelopes_expiring", "expires_at"),
)

workload_versions = Table(
    "workload_versions",
    metadata,
    *_key(cluster=Text, namespace=Text, kind=Text, name=Text),
    *_required(expires_at=UtcTime, record=LargeBinary),
    Index("workload_versions_by_name", "name", "cluster"),
    Index("workload_versions_expiring", "expires_at"),
)

# One row, with the key that is used to hash environment values.
hash_key = Table("hash_key", metadata, *_required(key=LargeBinary))

# One row for each pod. Times are seconds since the epoch, which both databases can subtract.
starts = Table(
    "starts",
    metadata,
    *_key(cluster=Text, key=Text),
    *_required(namespace=Text, workload_kind=Text, workload_name=Text),
    *_optional(cause=Text),
    *_required(created=BigInteger),
    *_optional(bound=BigInteger, running=BigInteger, ready=BigInteger, abandoned=BigInteger),
    *_optional(queued=BigInteger, admitted=BigInteger),
    Index("starts_by_time", "created"),
)

gpu_levels = Table("gpu_levels", metadata, *_key(cluster=Text, at=UtcTime), *_required(levels=LargeBinary))

# `pod` is the key in `starts`, for a pod's wait for a node.
gpu_spans = Table(
    "gpu_spans",
    metadata,
    *_key(cluster=Text, key=Text),
    *_required(namespace=Text, workload_kind=Text, workload_name=Text),
    *_optional(pod=Text),
    *_required(started_at=UtcTime, ended_at=UtcTime, span=LargeBinary),
    Index("gpu_spans_by_end", "cluster", "ended_at"),
)

# The names are the victim's. `until` is the end, or for an open forecast the end of its period.
# `sinks` is JSON: the severity for each sink that was told.
forecasts = Table(
    "forecasts",
    metadata,
    *_key(cluster=Text, id=Text),
    *_required(node=Text, namespace=Text, pod=Text, workload_kind=Text, workload_name=Text, outcome=Text),
    *_required(made_at=UtcTime, until=UtcTime),
    *_optional(team=Text, incident=Text, episode=Text, sinks=Text),
    *_optional(lead_seconds=Integer, right_victim=Boolean, right_culprit=Boolean),
    *_required(forecast=LargeBinary),
    Index("forecasts_by_end", "cluster", "until"),
)

# The namespaces that have envelopes or starts. Signing in checks a user's access to each.
namespaces = Table("namespaces", metadata, *_key(cluster=Text, name=Text))

# Signed-in browsers. `sealed` is encrypted with a key that only the browser's cookie gives.
sessions = Table(
    "sessions",
    metadata,
    *_key(id_hash=Text),
    *_required(expires_at=UtcTime, sealed=LargeBinary),
    Index("sessions_expiring", "expires_at"),
)

"""Incidents with their dossiers, tallies, feed and pins; watch cursors, gaps and node samples."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    _incidents()
    _evidence()


def _texts(*names: str, **settings: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, sa.Text, **settings) for name in names]


def _only_with(name: str) -> dict[str, Any]:
    return dict.fromkeys(("sqlite_where", "postgresql_where"), sa.text(f"{name} IS NOT NULL"))


def _incident_columns() -> list[sa.Column[Any]]:
    return [
        *_texts("cluster", "namespace", "family", "category", "cause", "state", "label_set", nullable=False),
        *_texts("pod", "workload_kind", "workload_name", "node", "caused_by", "episode"),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("first_seen", TIME, nullable=False),
        sa.Column("minute", sa.Integer, nullable=False),
        sa.Column("lasted_until", TIME),
        sa.Column("long_until", TIME),
        *_texts("text", "private_text", nullable=False),
        sa.Column("headline", sa.LargeBinary, nullable=False),
    ]


def _incidents() -> None:
    op.create_table("incidents", *_texts("id", primary_key=True), *_incident_columns())
    op.create_index("incidents_newest", "incidents", ["first_seen", "id", "lasted_until"])
    subjects = ("cluster", "namespace", "pod", "workload_name", "family", "node", "label_set")
    for name in (*subjects, "category", "cause", "state"):
        op.create_index(f"incidents_by_{name}", "incidents", [name, "first_seen", "id"])
    op.create_index("incidents_caused_by", "incidents", ["caused_by"])
    op.create_index("incidents_of_episode", "incidents", ["episode"])
    counted = ("cluster", "state", "category", "cause", "namespace", "node", "workload_kind", "family")
    lasting = ["long_until", "minute", "first_seen", *counted]
    op.create_index("incidents_lasting", "incidents", lasting, **_only_with("long_until"))
    op.create_table("labels", *_texts("label_set", "key", primary_key=True), *_texts("value", nullable=False))
    op.create_index("labels_by_value", "labels", ["value"])
    op.create_index("labels_by_key", "labels", ["key"])
    op.create_table(
        "tallies",
        *(sa.Column(name, sa.Integer, primary_key=True) for name in ("facet", "grain", "minute")),
        sa.Column("key", sa.LargeBinary, primary_key=True),
        *_texts("cluster", "state", nullable=False),
        *_texts("category", "cause", "namespace", "node", "workload_kind", "workload_name", "family"),
        sa.Column("count", sa.Integer, nullable=False),
        sqlite_with_rowid=False,
    )
    for name in ("namespace", "family"):
        op.create_index(f"tallies_by_{name}", "tallies", ["facet", "grain", name, "minute"], **_only_with(name))
    op.create_table(
        "changes",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True, autoincrement=False),
        *_texts("id", nullable=False),
        *_incident_columns(),
    )
    op.bulk_insert(op.create_table("feed", sa.Column("head", sa.BigInteger, nullable=False)), [{"head": 0}])
    op.create_table(
        "pins", *_texts("id", primary_key=True), sa.Column("at", TIME, nullable=False), *_texts("note", nullable=False)
    )
    op.create_table(
        "kept",
        *_texts("pin", "id", primary_key=True),
        *_texts("cluster", "node", nullable=False),
        sa.Column("started_at", TIME, nullable=False),
        sa.Column("ended_at", TIME, nullable=False),
    )
    op.create_index("kept_of_node", "kept", ["cluster", "node"])
    op.create_table("clusters", *_texts("name", primary_key=True), sa.Column("nodes", sa.Integer))


def _evidence() -> None:
    op.create_table(
        "sheets",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("sheet", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "parts",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "bundles",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("bundle", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "dossiers",
        sa.Column("cluster", sa.Text, primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("as_of", TIME),
        sa.Column("dossier", sa.LargeBinary, nullable=False),
    )
    op.create_index("dossiers_recent", "dossiers", ["cluster", "as_of"])
    op.create_table(
        "cursors",
        sa.Column("cluster", sa.Text, primary_key=True),
        sa.Column("stream", sa.Text, primary_key=True),
        sa.Column("version", sa.Text, nullable=False),
        sa.Column("since", TIME, nullable=False),
        sa.Column("at", TIME, nullable=False),
    )
    op.create_table(
        "gaps",
        sa.Column("cluster", sa.Text, primary_key=True),
        sa.Column("started_at", TIME, primary_key=True),
        sa.Column("source", sa.Text, primary_key=True),
        sa.Column("node", sa.Text, primary_key=True),
        sa.Column("namespace", sa.Text, primary_key=True),
        sa.Column("ended_at", TIME),
        sa.Column("reason", sa.Text, nullable=False),
    )
    op.create_table(
        "spans",
        sa.Column("cluster", sa.Text, primary_key=True),
        sa.Column("node", sa.Text, primary_key=True),
        sa.Column("started_at", TIME, primary_key=True),
        sa.Column("ended_at", TIME, nullable=False),
    )
    op.create_table(
        "samples",
        sa.Column("cluster", sa.Text, primary_key=True),
        sa.Column("node", sa.Text, primary_key=True),
        sa.Column("at", TIME, primary_key=True),
        sa.Column("sample", sa.LargeBinary, nullable=False),
    )
    op.create_index("samples_by_time", "samples", ["cluster", "at"])

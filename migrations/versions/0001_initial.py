"""Incidents, their dossiers, watch cursors, gaps and node samples."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "incidents",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("cluster", sa.Text, nullable=False),
        sa.Column("namespace", sa.Text, nullable=False),
        sa.Column("pod", sa.Text),
        sa.Column("workload_kind", sa.Text),
        sa.Column("workload_name", sa.Text),
        sa.Column("node", sa.Text),
        sa.Column("category", sa.Text, nullable=False),
        sa.Column("cause", sa.Text, nullable=False),
        sa.Column("caused_by", sa.Text),
        sa.Column("episode", sa.Text),
        sa.Column("withdrawn", sa.Boolean, nullable=False),
        sa.Column("first_seen", TIME, nullable=False),
        sa.Column("lasted_until", TIME),
        sa.Column("headline", sa.LargeBinary, nullable=False),
    )
    op.create_index("incidents_newest", "incidents", ["first_seen", "id"])
    op.create_index("incidents_of_namespace", "incidents", ["namespace", "first_seen", "id"])
    op.create_index("incidents_of_workload", "incidents", ["workload_name", "first_seen", "id"])
    op.create_index("incidents_of_node", "incidents", ["node", "first_seen", "id"])
    op.create_index("incidents_of_cause", "incidents", ["cause", "first_seen", "id"])
    op.create_index("incidents_caused_by", "incidents", ["caused_by"])
    op.create_index("incidents_of_episode", "incidents", ["episode"])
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

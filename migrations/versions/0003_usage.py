"""Workloads' envelopes, pods' starts and the levels of GPUs."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "envelopes",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("cluster", "namespace", "kind", "name")),
        sa.Column("expires_at", TIME, nullable=False),
        sa.Column("record", sa.LargeBinary, nullable=False),
    )
    op.create_index("envelopes_by_name", "envelopes", ["name", "cluster"])
    op.create_index("envelopes_expiring", "envelopes", ["expires_at"])
    hash_key = op.create_table("hash_key", sa.Column("key", sa.LargeBinary, nullable=False))
    op.bulk_insert(hash_key, [{"key": secrets.token_bytes(32)}])
    op.create_table(
        "starts",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("cluster", "key")),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("namespace", "workload_kind", "workload_name")),
        sa.Column("cause", sa.Text),
        sa.Column("created", sa.BigInteger, nullable=False),
        *(sa.Column(name, sa.BigInteger) for name in ("bound", "running", "ready", "abandoned")),
    )
    op.create_index("starts_by_time", "starts", ["created"])
    op.create_table(
        "gpu_levels",
        sa.Column("cluster", sa.Text, primary_key=True),
        sa.Column("at", TIME, primary_key=True),
        sa.Column("levels", sa.LargeBinary, nullable=False),
    )
    op.create_table("namespaces", *(sa.Column(name, sa.Text, primary_key=True) for name in ("cluster", "name")))

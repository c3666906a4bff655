"""Forecasts, and what then happened."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    names = ("node", "namespace", "pod", "workload_kind", "workload_name", "outcome")
    op.create_table(
        "forecasts",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("cluster", "id")),
        *(sa.Column(name, sa.Text, nullable=False) for name in names),
        *(sa.Column(name, sa.DateTime(timezone=True), nullable=False) for name in ("made_at", "until")),
        *(sa.Column(name, sa.Text) for name in ("team", "incident", "episode", "sinks")),
        sa.Column("lead_seconds", sa.Integer),
        *(sa.Column(name, sa.Boolean) for name in ("right_victim", "right_culprit")),
        sa.Column("forecast", sa.LargeBinary, nullable=False),
    )
    op.create_index("forecasts_by_end", "forecasts", ["cluster", "until"])

"""The outbox of alerts, and what each sink has been told."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "alert_states",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("cluster", "sink", "key")),
        sa.Column("due_at", TIME),
        sa.Column("state", sa.LargeBinary, nullable=False),
    )
    op.create_index("alert_states_due", "alert_states", ["due_at"])
    op.create_table(
        "outbox",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("cluster", "sink", "key", "kind", "state")),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("error", sa.Text),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("due_at", TIME, nullable=False),
        sa.Column("message", sa.LargeBinary, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("outbox_due", "outbox", ["cluster", "sink", "state", "due_at", "number"])
    op.create_index("outbox_of_key", "outbox", ["cluster", "sink", "state", "key", "number"])

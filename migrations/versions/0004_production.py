"""Leaders, what retention needs, and how far a cursor is confirmed."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "leaders",
        sa.Column("cluster", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("holder", "name")),
        *(sa.Column(name, TIME, nullable=False) for name in ("since", "renewed_at")),
        sa.Column("is_blind", sa.Boolean, nullable=False),
    )
    op.create_table(
        "uses", *(sa.Column(name, sa.Text, primary_key=True) for name in ("holder", "target")), sqlite_with_rowid=False
    )
    op.create_index("uses_of_target", "uses", ["target"])
    # It is not known what uses these, so they stay.
    op.execute("INSERT INTO uses SELECT 'unknown', 'part/' || digest FROM parts")
    op.execute("INSERT INTO uses SELECT 'unknown', 'sheet/' || id FROM sheets")
    op.execute("INSERT INTO uses SELECT 'unknown', 'dossier/' || cluster || '/' || key FROM dossiers")
    op.create_index("changes_of_incident", "changes", ["id"])
    op.add_column("cursors", sa.Column("confirmed_at", TIME))

"""A table for memos, what a commit does to a merged table, and the name that an act was recorded under."""

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.add_column("decisions", sa.Column("effect", sa.JSON))
    op.add_column("acts", sa.Column("recorded_as", sa.Text))
    # A new `schema_v` that serves anything has been answering for its dataset, and goes on doing so.
    op.execute(
        "INSERT INTO notes (dataset, at, kind, detail) SELECT dataset, max(at), 'switched', '{}' FROM decisions "
        "WHERE reason IS NULL AND dataset LIKE '%@%' GROUP BY dataset"
    )
    op.create_table(
        "memos",
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("value", sa.JSON, nullable=False),
    )

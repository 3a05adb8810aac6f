"""Indexes that find a dataset's newest facts, and its few holds and retractions, without reading all of its facts."""

import sqlalchemy as sa
from alembic import op

revision = "7"
down_revision = "6"


def upgrade() -> None:
    op.create_index("arrivals_in_order", "arrivals", ["dataset", "id"])
    op.create_index("decisions_in_order", "decisions", ["dataset", "id"])
    op.create_index("decisions_of_version", "decisions", ["dataset", "version"])
    not_promoted = sa.text("reason IS NOT NULL")
    op.create_index(
        "decisions_by_reason",
        "decisions",
        ["dataset", "reason"],
        sqlite_where=not_promoted,
        postgresql_where=not_promoted,
    )

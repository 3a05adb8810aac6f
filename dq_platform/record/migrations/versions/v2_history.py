"""Profiles, sinks, insights, the audit chain, alerts and the current-state index."""

import sqlalchemy as sa
from alembic import op

from dq_platform.record.migrations.facts import create_facts

revision = "2"
down_revision = "1"


def upgrade() -> None:
    """Adds the tables and columns for rules' history, profiles and the audit log."""
    op.add_column("verdicts", sa.Column("fraction", sa.Float))
    op.add_column("verdicts", sa.Column("evidence", sa.JSON))
    create_facts("profiles", "judgement:number profile:json", sa.Index("profiles_of_judgement", "judgement"))
    create_facts(
        "shipments",
        "sink:text label:text decision:number version:text run_id:text",
        sa.Index("shipments_to_sink", "dataset", "sink"),
    )
    create_facts("builds", "basis:text inputs:json tables:json run_id:text", sa.Column("failure", sa.Text))
    create_facts(
        "publications", "name:text sequence:number token:text build:number basis:text insights:number chunks:number"
    )
    create_facts(
        "deliveries",
        "publication:number chunk:number destination:text outcome:text detail:text",
        sa.Index("deliveries_of_message", "publication", "chunk"),
    )
    op.add_column("decisions", sa.Column("mode", sa.Text))
    op.add_column("verdicts", sa.Column("status", sa.Text))
    op.create_index("verdicts_of_assertion", "verdicts", ["dataset", "assertion"])
    added = {
        "subject": sa.Text,
        "detail": sa.JSON,
        "expires_at": sa.DateTime,
        "sequence": sa.BigInteger,
        "hash": sa.Text,
    }
    for name, kind in added.items():
        op.add_column("acts", sa.Column(name, kind))
    op.create_index("acts_of_kind", "acts", ["kind"])
    op.create_index("acts_in_the_chain", "acts", ["sequence"], unique=True)
    op.create_index("judgements_by_time", "judgements", ["at"])
    create_facts(
        "incidents",
        "token:text event:text kind:text subject:text severity:text summary:text",
        sa.Column("owner", sa.Text),
        sa.Index("incidents_by_token", "token"),
    )
    create_facts("notices", "route:text token:text body:json", sa.Index("notices_of_incident", "token"))
    create_facts(
        "dispatches", "route:text position:number outcome:text", sa.Index("dispatches_to_route", "route", "position")
    )
    op.create_table(
        "states",
        sa.Column("dataset", sa.Text, primary_key=True),
        sa.Column("generation", sa.BigInteger, nullable=False),
        sa.Column("basis", sa.Text),
        sa.Column("state", sa.JSON),
        sa.Column("since", sa.DateTime),
        sa.Column("until", sa.DateTime),
    )

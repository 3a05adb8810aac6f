"""Versions, verdicts, decisions and acts, all append-only."""

import sqlalchemy as sa
from alembic import op

from dq_platform.record.migrations.facts import create_facts

revision = "1"
down_revision = None


def upgrade() -> None:
    """Creates the record's tables, and the triggers that keep them append-only."""
    if op.get_bind().dialect.name == "postgresql":
        body = "BEGIN RAISE EXCEPTION USING MESSAGE = TG_TABLE_NAME || ' is append-only'; END"
        op.execute(f"CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$ {body} $$")
    create_facts(
        "versions",
        "version:text sha256:text bronze:text size:number",
        sa.UniqueConstraint("dataset", "version", name="one_version"),
    )
    create_facts(
        "arrivals",
        "version:text source:text kind:text run_id:text",
        sa.Column("stored_at", sa.DateTime),
        sa.Index("arrivals_of_version", "dataset", "version"),
    )
    create_facts("sightings", "origin:text stamp:text version:text", sa.Index("sightings_of_dataset", "dataset"))
    create_facts(
        "judgements",
        "token:number version:text arrival:number run_id:text basis:text conventions:text report:json",
        sa.Column("digest", sa.Text),
        sa.UniqueConstraint("token", name="one_token"),
        sa.Index("judgements_of_version", "dataset", "version"),
    )
    create_facts(
        "files",
        "judgement:number layer:text path:text size:number rows:number partition:json",
        sa.Index("files_of_judgement", "judgement"),
    )
    create_facts(
        "assertion_versions",
        "assertion:text assertion_version:text definition:json",
        sa.UniqueConstraint("dataset", "assertion", "assertion_version", name="one_assertion_version"),
    )
    create_facts(
        "verdicts",
        "version:text judgement:number assertion:text assertion_version:text outcome:text detail:text action:text "
        "retroactive:flag run_id:text",
        sa.Column("measured", sa.Text),
        sa.Index("verdicts_of_version", "dataset", "version"),
        sa.Index("verdicts_of_judgement", "judgement"),
    )
    create_facts(
        "decisions",
        "version:text arrival:number judgement:number message:text repeat:flag run_id:text",
        sa.Column("reason", sa.Text),
        sa.Column("doubt", sa.Text),
        sa.Column("delta_version", sa.BigInteger),
        sa.Index("decisions_of_arrival", "dataset", "arrival"),
    )
    create_facts(
        "acts",
        "kind:text actor:text reason:text",
        sa.Column("version", sa.Text),
        sa.Column("arrival", sa.BigInteger),
        sa.Index("acts_of_dataset", "dataset", "kind"),
    )

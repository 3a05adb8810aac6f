"""Versions, verdicts, decisions and acts, all append-only."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def _create(table: str, required: str, *others: sa.schema.SchemaItem) -> None:
    """`required` lists columns as name:kind."""
    kinds = {"text": sa.Text, "number": sa.BigInteger, "json": sa.JSON, "flag": sa.Boolean, "time": sa.DateTime}
    columns = (column.split(":") for column in f"dataset:text at:time {required}".split())
    op.create_table(
        table,
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        *(sa.Column(name, kinds[kind], nullable=False) for name, kind in columns),
        *others,
    )
    if op.get_bind().dialect.name == "sqlite":
        for change in ("UPDATE", "DELETE"):
            refusal = f"SELECT RAISE(ABORT, '{table} is append-only')"
            op.execute(f"CREATE TRIGGER {table}_no_{change.lower()} BEFORE {change} ON {table} BEGIN {refusal}; END")
    else:
        changes = "UPDATE OR DELETE OR TRUNCATE"
        op.execute(f"CREATE TRIGGER append_only BEFORE {changes} ON {table} EXECUTE FUNCTION refuse_change()")


def upgrade() -> None:
    if op.get_bind().dialect.name == "postgresql":
        body = "BEGIN RAISE EXCEPTION USING MESSAGE = TG_TABLE_NAME || ' is append-only'; END"
        op.execute(f"CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$ {body} $$")
    _create(
        "versions",
        "version:text sha256:text bronze:text size:number",
        sa.UniqueConstraint("dataset", "version", name="one_version"),
    )
    _create(
        "arrivals",
        "version:text source:text kind:text run_id:text",
        sa.Column("stored_at", sa.DateTime),
        sa.Index("arrivals_of_version", "dataset", "version"),
    )
    _create("sightings", "origin:text stamp:text version:text", sa.Index("sightings_of_dataset", "dataset"))
    _create(
        "judgements",
        "token:number version:text arrival:number run_id:text basis:text conventions:text report:json",
        sa.Column("digest", sa.Text),
        sa.UniqueConstraint("token", name="one_token"),
        sa.Index("judgements_of_version", "dataset", "version"),
    )
    _create(
        "files",
        "judgement:number layer:text path:text size:number rows:number partition:json",
        sa.Index("files_of_judgement", "judgement"),
    )
    _create(
        "assertion_versions",
        "assertion:text assertion_version:text definition:json",
        sa.UniqueConstraint("dataset", "assertion", "assertion_version", name="one_assertion_version"),
    )
    _create(
        "verdicts",
        "version:text judgement:number assertion:text assertion_version:text outcome:text detail:text action:text "
        "retroactive:flag run_id:text",
        sa.Column("measured", sa.Text),
        sa.Index("verdicts_of_version", "dataset", "version"),
        sa.Index("verdicts_of_judgement", "judgement"),
    )
    _create(
        "decisions",
        "version:text arrival:number judgement:number message:text repeat:flag run_id:text",
        sa.Column("reason", sa.Text),
        sa.Column("doubt", sa.Text),
        sa.Column("delta_version", sa.BigInteger),
        sa.Index("decisions_of_arrival", "dataset", "arrival"),
    )
    _create(
        "acts",
        "kind:text actor:text reason:text",
        sa.Column("version", sa.Text),
        sa.Column("arrival", sa.BigInteger),
        sa.Index("acts_of_dataset", "dataset", "kind"),
    )

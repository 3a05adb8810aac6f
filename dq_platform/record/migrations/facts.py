"""How migrations make an append-only table."""

from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa
from alembic import op


def create_facts(table: str, required: str, *others: sa.schema.SchemaItem) -> None:
    """Creates an append-only table. `required` lists columns as name:kind."""
    kinds = {"text": sa.Text, "number": sa.BigInteger, "json": sa.JSON, "flag": sa.Boolean, "time": sa.DateTime}
    columns = (column.split(":") for column in f"dataset:text at:time {required}".split())
    op.create_table(
        table,
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        *(sa.Column(name, kinds[kind], nullable=False) for name, kind in columns),
        *others,
    )
    _forbid_changes(table)


@contextmanager
def changeable(table: str) -> Iterator[None]:
    """Lets a migration change the rows of an append-only table."""
    if op.get_bind().dialect.name == "sqlite":
        for change in ("update", "delete"):
            op.execute(f"DROP TRIGGER {table}_no_{change}")
        yield
        _forbid_changes(table)
    else:  # dropping the trigger would lock readers out until the commit
        op.execute(f"ALTER TABLE {table} DISABLE TRIGGER append_only")
        yield
        op.execute(f"ALTER TABLE {table} ENABLE TRIGGER append_only")


def _forbid_changes(table: str) -> None:
    if op.get_bind().dialect.name == "sqlite":
        for change in ("UPDATE", "DELETE"):
            refusal = f"SELECT RAISE(ABORT, '{table} is append-only')"
            op.execute(f"CREATE TRIGGER {table}_no_{change.lower()} BEFORE {change} ON {table} BEGIN {refusal}; END")
    else:
        changes = "UPDATE OR DELETE OR TRUNCATE"
        op.execute(f"CREATE TRIGGER append_only BEFORE {changes} ON {table} EXECUTE FUNCTION refuse_change()")

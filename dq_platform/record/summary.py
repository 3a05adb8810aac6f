"""The few facts about a record that every step asks for, which one statement can give together."""

from functools import cache
from typing import Any

import sqlalchemy as sa

from dq_platform.model.acts import RENAME
from dq_platform.record.schema import acts, decisions, findings, notes, states, table_checks, versions

TABLES = (acts, decisions, findings, notes, table_checks)
"""A new row in one of these outdates a summary."""
# A file that another table's retraction keeps out is `retracted` too, and changes nothing here.
IS_COMMIT = decisions.c.reason.is_(None) | (decisions.c.delta_version.is_not(None))
ROW_IDENTITY = "row_identity"
"""The kind of note that has the key and the partition column of a table whose rows outlast their version."""
_RECORD, _DATASET = sa.bindparam("record", type_=sa.Text), sa.bindparam("name", type_=sa.Text)


def of_dataset(table: sa.Table, name: Any) -> Any:
    """A condition for the facts about a dataset, under any `schema_v`."""
    column, start = table.c.dataset, name + "@v"
    # An index serves the range, and would not serve LIKE. What else is in the range depends on the collation.
    is_later = column.between(start + "0", start + "9" * 20) & (
        sa.func.substr(column, 1, sa.func.length(start)) == start
    )
    return (column == name) | is_later


def _last(column: Any, *conditions: Any) -> Any:
    table = column.table
    return sa.select(column).where(table.c.dataset == _RECORD, *conditions).order_by(table.c.id.desc()).limit(1)


def _any(table: sa.Table, *conditions: Any) -> Any:
    return sa.select(table.c.id).where(table.c.dataset == _RECORD, *conditions).limit(1)


def _listed(column: Any, *conditions: Any) -> Any:
    """The distinct values under any `schema_v`, a line each."""
    values = sa.select(column.label("value")).where(of_dataset(column.table, _DATASET), *conditions).distinct()
    return sa.select(sa.func.aggregate_strings(values.subquery().c.value, "\n"))


_PARTS = {
    "generation": sa.select(states.c.generation).where(states.c.dataset == _DATASET),
    "last_change": _last(decisions.c.id, IS_COMMIT),
    "mode": _last(decisions.c.mode, IS_COMMIT),
    "delta_version": _last(decisions.c.delta_version, decisions.c.delta_version.is_not(None)),
    "checked_version": _last(table_checks.c.delta_version),
    "row_identity": _last(notes.c.detail, notes.c.kind == ROW_IDENTITY),
    "a_hold": _any(decisions, decisions.c.reason.is_not(None)),
    "a_rename": sa.select(acts.c.id).where(acts.c.kind == RENAME).limit(1),  # of any dataset
    "a_finding": _any(findings),
    "kinds_of_acts": _listed(acts.c.kind),
    "kinds_of_notes": _listed(notes.c.kind),
    "siblings": _listed(versions.c.dataset, versions.c.dataset != _RECORD),
}


@cache
def query(*names: str) -> Any:
    """The statement for these parts, or for all. Its parameters are `record` and `name`."""
    return sa.select(*(_PARTS[name].scalar_subquery().label(name) for name in names or _PARTS))

"""Gives a dataset's facts another name. Like a migration, it lifts the guard that keeps facts from changing."""

import json
from collections.abc import Collection
from dataclasses import asdict

import sqlalchemy as sa
from alembic.migration import MigrationContext
from alembic.operations import Operations

from dq_platform.record import schema
from dq_platform.record.copying import FACTS
from dq_platform.record.database import Database
from dq_platform.record.erasures import DONE, SUBJECTS
from dq_platform.record.insight_record import InsightRecord, renamed
from dq_platform.record.memos import COMMITTED, Memos
from dq_platform.record.migrations.facts import changeable
from dq_platform.record.notes import PURGE_DUE
from dq_platform.record.state_index import outdate
from dq_platform.record.summary import of_dataset

_WITH_PATHS = {schema.files: ["path"], schema.versions: ["bronze", "files"], schema.notes: ["detail"]}


def rename_facts(database: Database, old: str, new: str, folders: Collection[str], keeps_erasures: bool) -> None:
    """Moves the facts, and their paths in these folders of the lake. Erasures can stay with the old name instead."""
    with database.writing() as connection, Operations.context(MigrationContext.configure(connection)):
        for table in FACTS:
            theirs = of_dataset(table, old)
            if table is schema.notes and keeps_erasures:
                theirs &= table.c.kind.not_in([SUBJECTS, DONE])
            values = {"dataset": new + sa.func.substr(table.c.dataset, len(old) + 1, type_=sa.Text)}
            if table is schema.acts:
                values["recorded_as"] = sa.func.coalesce(table.c.recorded_as, table.c.dataset)
            with changeable(table.name):
                _move_paths(connection, table, theirs, {f'"{it}/{old}/': f'"{it}/{new}/' for it in folders})
                connection.execute(table.update().where(theirs).values(values))
        _rename_in_insights(database, connection, old, new)
        if token := (committed := Memos(database, COMMITTED)).all().get(old):
            committed.update({new: token}, forget=[old])
        for name in (old, new):
            outdate(connection, name, reaches_far=True)


def _rename_in_insights(database: Database, connection: sa.Connection, old: str, new: str) -> None:
    """What was built on the dataset must go on following its state, its private columns and its erasures."""
    builds, notes = schema.builds, schema.notes
    with changeable(builds.name):
        for build in (each for each in InsightRecord(database).builds() if old in each.inputs):
            values = asdict(build.with_name(old, new))
            connection.execute(builds.update().where(builds.c.id == values.pop("id")).values(values))
    with changeable(notes.name):
        for due in connection.execute(notes.select().where(notes.c.kind == PURGE_DUE)).all():
            detail = due.detail | {"record": renamed(due.detail["record"], old, new)}
            connection.execute(notes.update().where(notes.c.id == due.id).values(detail=detail))


def _move_paths(
    connection: sa.Connection, table: sa.Table, theirs: sa.ColumnElement[bool], starts: dict[str, str]
) -> None:
    if not (starts and (names := _WITH_PATHS.get(table))):
        return
    for id, *values in connection.execute(
        sa.select(table.c.id, *(table.c[name] for name in names)).where(theirs)
    ).all():
        text = before = json.dumps(dict(zip(names, values, strict=True)))
        for start, moved in starts.items():
            text = text.replace(start, moved)
        if text != before:
            connection.execute(table.update().where(table.c.id == id).values(json.loads(text)))

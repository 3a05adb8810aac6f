"""The only changes that are made to stored facts: taking out what should not have left the lake."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from dq_platform.model.fields import fingerprint
from dq_platform.record.alert_record import ALERTS
from dq_platform.record.database import Database
from dq_platform.record.insight_record import INSIGHTS
from dq_platform.record.schema import (
    arrivals,
    builds,
    decisions,
    files,
    incidents,
    judgements,
    notices,
    profiles,
    sightings,
    verdicts,
    versions,
)

_PAGE = 200
_NOT_SHOWN = "what was measured in a pii column is not shown"
_SOME = "partitions of a pii column"
_NUMBERED = re.compile(r"\*\*\*\d+")
_PARTITIONING = re.compile(r" \w+(?: in blocks)?$")  # what follows the column's name
Change = Callable[[Any], Mapping[str, Any]]


def _rewrite(database: Database, table: sa.Table, record: str, change: Change) -> int:
    """Gives each of a record's rows the values that `change` returns for it. Returns how many that changed."""
    from alembic.migration import MigrationContext  # slow to import
    from alembic.operations import Operations

    from dq_platform.record.migrations.facts import changeable

    own, last, count = table.select().where(table.c.dataset == record).order_by(table.c.id).limit(_PAGE), 0, 0
    while True:
        with database.writing() as connection:
            if not (page := connection.execute(own.where(table.c.id > last)).all()):
                return count
            wanted = ((row, change(row)) for row in page)
            due = {row.id: new for row, new in wanted if any(getattr(row, name) != it for name, it in new.items())}
            if due:
                with Operations.context(MigrationContext.configure(connection)), changeable(table.name):
                    for id, new in due.items():
                        connection.execute(table.update().where(table.c.id == id).values(**new))
        last, count = page[-1].id, count + len(due)


def _replaced(value: Any, new_texts: Mapping[str, str]) -> Any:
    """Text or JSON, with a new text for each of these."""
    if isinstance(value, dict):
        return {name: _replaced(each, new_texts) for name, each in value.items()}
    if isinstance(value, list):
        return [_replaced(each, new_texts) for each in value]
    if not isinstance(value, str):
        return value
    either = "|".join(map(re.escape, sorted((it for it in new_texts if it in value), key=len, reverse=True)))
    return re.sub(rf"(?<![\w-])(?:{either})", lambda found: new_texts[found[0]], value) if either else value


def _in_alerts(database: Database, record: str, new_texts: Mapping[str, str]) -> int:
    """Replaces texts in a dataset's incidents, and in the notices about them. Returns how many that changed."""
    name = record.partition("@")[0]

    def in_notice(row: Any) -> dict[str, Any]:
        is_ours = row.body.get("dataset") == name and "summary" in row.body
        return {"body": row.body | {"summary": _replaced(row.body["summary"], new_texts)}} if is_ours else {}

    count = _rewrite(database, incidents, name, lambda row: {"summary": _replaced(row.summary, new_texts)})
    return count + _rewrite(database, notices, ALERTS, in_notice)


def redact_profiles(database: Database, record: str, redacted: Callable[[Any], Any]) -> int:
    """Replaces each stored profile with what `redacted` makes of it. Returns how many that changed."""
    return _rewrite(database, profiles, record, lambda row: {"profile": redacted(row.profile)})


def forget_measurements(database: Database, record: str, rule_versions: Collection[str]) -> int:
    """Takes what these rules have measured out of their verdicts, and out of the decisions that quote those."""
    telling = verdicts.c.assertion_version.in_(rule_versions), verdicts.c.measured.is_not(None)
    with database.reading() as connection:
        found = connection.execute(verdicts.select().where(verdicts.c.dataset == record, *telling)).all()
    ids, said = {row.id for row in found}, defaultdict[int, dict[str, str]](dict)
    for row in (row for row in found if row.detail):
        said[row.judgement][row.detail] = _NOT_SHOWN

    def unquoted(row: Any) -> dict[str, Any]:
        return {"message": _replaced(row.message, said[row.judgement])}

    def without(row: Any) -> dict[str, Any]:
        return {"measured": None, "detail": _NOT_SHOWN} if row.id in ids else {}

    if not ids:
        return 0
    # The verdicts come last, since only they tell what the others quote.
    count = _in_alerts(database, record, {row.detail: _NOT_SHOWN for row in found if row.detail})
    return count + _rewrite(database, decisions, record, unquoted) + _rewrite(database, verdicts, record, without)


def _addresses(database: Database, record: str) -> dict[str, list[str]]:
    """The paths under which each version's files have been named, in a zip too."""
    found = defaultdict[str, list[str]](list)
    with database.reading() as connection:
        listed = sa.select(judgements.c.version, judgements.c.report["files"].label("named")).where(
            judgements.c.dataset == record
        )
        for row in connection.execute(listed):
            found[row.version] += [name for name, _ in row.named or ()]
        for row in connection.execute(sightings.select().where(sightings.c.dataset == record)):
            found[row.version].append(row.origin)
    return found


def mask_folders(database: Database, record: str, masks: Callable[[Sequence[str]], Mapping[str, str]]) -> int:
    """Renames folders wherever a file is named, as `masks` says for a version's paths. Counts the changed rows."""
    hidden = {id: found for id, paths in _addresses(database, record).items() if (found := masks(paths))}
    if not hidden:
        return 0

    def in_column(name: str) -> Change:
        return lambda row: {name: _replaced(getattr(row, name), hidden[row.version])} if row.version in hidden else {}

    def in_names(row: Any) -> dict[str, Any]:
        renamed = [it | {"name": _replaced(it["name"], hidden.get(row.version, {}))} for it in row.files or ()]
        return {"files": renamed} if renamed else {}

    # The reports come last, since only they tell what was in a zip.
    texts = ((arrivals, "source"), (verdicts, "detail"), (decisions, "message"), (judgements, "report"))
    changes = [(versions, in_names), *((table, in_column(name)) for table, name in texts)]
    count = _in_alerts(database, record, {old: new for each in hidden.values() for old, new in each.items()})
    return count + sum(_rewrite(database, table, record, change) for table, change in changes)


def mask_partitions(database: Database, record: str, is_private: Callable[[str], bool]) -> int:
    """Gives numbers for names to a database table's partitions by a private column. Returns how many rows changed."""
    parts = judgements.c.version, judgements.c.report["partitioned_by"], judgements.c.report["partitions"]
    with database.reading() as connection:
        found: Sequence[Any] = connection.execute(sa.select(*parts).where(judgements.c.dataset == record)).all()
        titles = connection.execute(arrivals.select().where(arrivals.c.dataset == record)).all()
    every = {name for _, _, names in found for name in names or ()}
    private = {name for _, by, names in found if by and is_private(_PARTITIONING.sub("", by)) for name in names}
    if not (private := {name for name in private if not _NUMBERED.fullmatch(name)}):
        return 0
    # Numbered in the order of their digests, since that of their names would tell something.
    hidden = {name: f"***{at}" for at, name in enumerate(sorted(private, key=fingerprint), len(every))}
    # The first version by another column names them too, as gone.
    naming = {version for version, _, names in found if not private.isdisjoint(names or ())}
    title = {row.version: row.source for row in titles if row.version in naming}

    def untitled(name: str) -> Change:
        return lambda row: {name: getattr(row, name).replace(title[row.version], _SOME)} if row.version in title else {}

    def numbered(row: Any) -> dict[str, Any]:
        stamps = {hidden.get(name, name): it for name, it in row.report.get("partitions", {}).items()}
        return {"report": row.report | {"partitions": stamps}} if row.version in naming else {}

    changes = ((decisions, untitled("message")), (arrivals, untitled("source")), (judgements, numbered))
    count = _in_alerts(database, record, dict.fromkeys(title.values(), _SOME))
    return count + sum(_rewrite(database, table, record, change) for table, change in changes)


def note_pii(database: Database, record: str) -> int:
    """Marks every judgement as one whose raw rows are private, so that they stay masked if the column is removed."""
    return _rewrite(database, judgements, record, lambda row: {"report": row.report | {"has_pii": True}})


def forget_partitions(database: Database, record: str) -> int:
    """Takes the partitions out of the list of a table's files, and out of their paths. Returns how many had one."""

    def without(row: Any) -> dict[str, Any]:
        *folders, name = row.path.split("/")
        return {"path": "/".join([*folders[: len(folders) - len(row.partition)], name]), "partition": {}}

    return _rewrite(database, files, record, without)


def forget_dbt_messages(database: Database) -> int:
    """Cuts each failure that 0.1.0 recorded after the kind of DuckDB's error. Returns how many had more."""

    def without(row: Any) -> dict[str, Any]:
        is_old = row.failure and row.kept is None
        return {"failure": re.sub(r"(?s)(?<= Error): .*", ".", row.failure)} if is_old else {}

    return _rewrite(database, builds, INSIGHTS, without)


def drop_old_values(database: Database) -> None:
    """Has the database write these tables afresh, since it keeps changed rows in its files for a while."""
    with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("VACUUM")
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
        else:
            changed = (arrivals, builds, decisions, files, incidents, judgements, notices, profiles, verdicts, versions)
            connection.exec_driver_sql(f"VACUUM FULL {', '.join(table.name for table in changed)}")

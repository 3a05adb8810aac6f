"""Deliveries of many files, findings, table checks, and tables of their own for what is not audited."""

import re

import sqlalchemy as sa
from alembic import op

from dq_platform.record.migrations.facts import changeable, create_facts

revision = "3"
down_revision = "2"


def _create_tables() -> None:
    op.add_column("versions", sa.Column("files", sa.JSON))
    op.add_column("judgements", sa.Column("as_of", sa.BigInteger))
    create_facts(
        "attempts",
        "kind:text actor:text work:text",
        sa.Index("attempts_of_dataset", "dataset", "kind"),
        sa.Index("attempts_of_kind", "kind"),
    )
    create_facts(
        "readings",
        "kind:text consumer:text",
        sa.Column("caller", sa.Text),
        sa.Column("version", sa.Text),
        sa.Column("delta_version", sa.BigInteger),
        sa.Index("readings_of_dataset", "dataset", "kind"),
    )
    create_facts("digests", "version:text digest:text", sa.Index("digests_of_dataset", "dataset"))
    create_facts(
        "notes",
        "kind:text detail:json",
        sa.Column("arrival", sa.BigInteger),
        sa.Index("notes_of_dataset", "dataset", "kind"),
    )
    create_facts(
        "findings",
        "arrival:number kind:text subject:text rows:number first_rows:json checksum:text",
        sa.Index("findings_of_dataset", "dataset"),
    )
    create_facts(
        "rechecks", "as_of:number basis:text parents:json spent:number", sa.Index("rechecks_of_dataset", "dataset")
    )
    create_facts(
        "table_checks",
        "delta_version:number",
        sa.Column("change", sa.Text),
        sa.Index("table_checks_of_dataset", "dataset"),
    )


def _rows(query: str) -> list[sa.RowMapping]:
    return list(op.get_bind().execute(sa.text(query).columns(at=sa.DateTime, detail=sa.JSON)).mappings())


def _add(table: str, rows: list[dict[str, object]]) -> None:
    if rows:
        op.get_bind().execute(sa.Table(table, sa.MetaData(), autoload_with=op.get_bind()).insert(), rows)


def _finding(row: sa.RowMapping, kind: str, rows: int, first_rows: list[int]) -> dict[str, object]:
    about = {name: row[name] for name in ("dataset", "at", "arrival")}
    return about | {"kind": kind, "subject": "", "rows": rows, "first_rows": first_rows, "checksum": ""}


def _move_bookkeeping() -> None:
    op.execute(
        "INSERT INTO attempts (dataset, at, kind, actor, work) SELECT dataset, at, kind, actor, reason FROM acts "
        "WHERE kind IN ('attempt', 'request', 'sweep') ORDER BY id"
    )
    op.execute(
        "INSERT INTO digests (dataset, at, version, digest) SELECT dataset, at, version, reason FROM acts "
        "WHERE kind = 'digest' ORDER BY id"
    )
    _add(
        "readings",
        [
            {name: row[name] for name in ("dataset", "at", "kind", "version")}
            | {"consumer": row["actor"], "caller": row["subject"], "delta_version": row["detail"]["delta_version"]}
            for row in _rows("SELECT * FROM acts WHERE kind IN ('pin', 'read', 'ask') ORDER BY id")
        ],
    )
    _add(
        "notes",
        [
            {name: row[name] for name in ("dataset", "at", "kind", "arrival")}
            | {"detail": {"by_keys": True} if row["reason"].startswith("its keys are all") else row["detail"] or {}}
            for row in _rows("SELECT * FROM acts WHERE kind IN ('filled', 'expire', 'vacuum', 'cover') ORDER BY id")
        ],
    )
    gaps = _rows("SELECT * FROM acts WHERE kind IN ('gap', 'filled', 'dismiss', 'retract') ORDER BY id")
    last = {row["arrival"]: row for row in gaps}.values()
    _add("findings", [_finding(row, "missing_rows", 1, []) for row in last if row["kind"] == "gap"])
    moved = (
        "'attempt', 'request', 'sweep', 'digest', 'pin', 'read', 'ask', 'filled', 'expire', 'vacuum', 'cover', 'gap'"
    )
    with changeable("acts"):
        op.execute(f"DELETE FROM acts WHERE sequence IS NULL AND kind IN ({moved})")


def _find_conflicts() -> None:
    """Corrections that were condemned used to leave no trace in the state."""
    promoted = _rows(
        "SELECT d.dataset, d.at, d.arrival, j.report AS detail FROM decisions d "
        "JOIN judgements j ON j.token = d.judgement "
        "WHERE d.reason IS NULL AND CAST(j.report AS TEXT) LIKE '%KEY_CONFLICT%' AND d.mode <> 'watched' ORDER BY d.id"
    )
    conflicts = ((row, row["detail"]["errors"].get("KEY_CONFLICT")) for row in promoted)
    _add("findings", [_finding(row, "stale_rows", it["rows"], it["first_rows"]) for row, it in conflicts if it])


def _move_staged_files() -> None:
    """The files themselves follow when each table is next written."""
    staged = _rows("SELECT id, dataset, at, path FROM files WHERE layer = 'staged' ORDER BY id")
    inside_silver = re.compile(r"^silver/([^/]+/schema_v=[^/]+)/_staged/")
    paths = [{"id": row["id"], "path": inside_silver.sub(r"staged/\1/", row["path"])} for row in staged]
    with changeable("files"):
        if paths:
            op.get_bind().execute(sa.text("UPDATE files SET path = :path WHERE id = :id"), paths)
    last = {row["dataset"]: row["at"] for row in staged}
    _add("notes", [{"dataset": name, "at": at, "kind": "old_layout", "detail": {}} for name, at in last.items()])


def _refill_sinks() -> None:
    """An SQL sink could miss a version that was retracted and then ingested again."""
    op.execute(
        "INSERT INTO shipments (dataset, at, sink, label, decision, version, run_id) "
        "SELECT dataset, max(at), sink, max(label), 0, '', '' FROM shipments "
        "WHERE dataset IN (SELECT dataset FROM acts WHERE kind = 'reinstate') GROUP BY dataset, sink ORDER BY max(id)"
    )


def upgrade() -> None:
    """Adds the new tables, and carries over what belongs in them."""
    _create_tables()
    _move_bookkeeping()
    _find_conflicts()
    _move_staged_files()
    _refill_sinks()
    op.execute("UPDATE states SET basis = NULL")

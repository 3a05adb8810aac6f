"""Silver follows a declaration where it can, and a new schema_v starts afresh where it cannot."""

from datetime import UTC, datetime
from decimal import Decimal

import polars as pl
import pytest
from deltalake import DeltaTable

from dq_platform.model.errors import UsageError
from dq_platform_tests.support import INTEGER, MONEY, OPEN_GATE, REQUIRED, TEXT

COLUMNS = {"id": INTEGER, "amount": MONEY, "day": {"type": "date"}}
FIRST = "id,amount,day\n1,1.50,2026-01-05\n2,2,\n3,bad,\n"


def declare(lab, columns=COLUMNS, **spec):
    lab.declare(**{"columns": columns, "key": ["id"], "partition_by": "day", "gate": OPEN_GATE} | spec)


def test_adding_and_widening_evolve_the_table_in_place(anywhere, dq):
    lab = anywhere
    declare(lab)
    first = lab.ingest(FIRST)
    wider = {
        "id": {"type": "decimal(20,0)"},
        "amount": {"type": "decimal(20,4)"},
        "day": {"type": "timestamp"},
        "note": TEXT,
    }
    declare(lab, wider)
    assert dq("schema", "things", "--json").lines[-1]["since"] is None
    second = lab.ingest("id,amount,day,note\n1,1.5,2026-01-05,\n4,1.2345,2026-02-01 10:00,x\n")
    assert second["errors"] == {"DUPLICATE_KEY": 1}
    assert lab.silver().select(*wider, "month").rows() == [
        (1, Decimal("1.5"), datetime(2026, 1, 5, tzinfo=UTC), None, 1),
        (2, 2, None, None, None),
        (4, Decimal("1.2345"), datetime(2026, 2, 1, 10, tzinfo=UTC), "x", 2),
    ]
    history = dq("schema", "things", "--json").lines
    assert [(each["schema_v"], each["version"]) for each in history] == [
        ("v1", first["version"]),
        ("v1", second["version"]),
    ]
    assert "amount: decimal(16,2) to decimal(20,4)" in history[1]["changes"]
    assert lab.check(FIRST)["repeat"]


def test_after_widening_every_file_has_the_new_type_and_a_vacuum_loses_nothing(lab):
    declare(lab)
    lab.ingest(FIRST)
    declare(lab, COLUMNS | {"amount": {"type": "decimal(20,4)"}})
    later = lab.file("id,amount\n4,1\n")
    lab.ingest(later)
    table = DeltaTable(lab.root / "lake/silver/things/schema_v=v1")
    table.vacuum(0, dry_run=False, enforce_retention_duration=False)
    files = [lab.table().location / file.name for file in lab.table().store.files]
    assert [file.scan_parquet().collect_schema()["amount"] for file in files] == [pl.Decimal(20, 4)] * 3
    assert (lab.check(later)["rows"]["valid"], lab.ingest("id,amount\n2,2\n")["errors"]) == (1, {"DUPLICATE_KEY": 1})


@pytest.mark.parametrize(
    ("columns", "spec", "message"),
    [
        (COLUMNS | {"amount": {"type": "decimal(16,3)"}}, {}, "amount goes from decimal.16,2. to decimal.16,3."),
        (COLUMNS | {"amount": {"type": "float"}}, {}, "amount goes from"),
        (COLUMNS | {"more": TEXT | REQUIRED}, {}, "more is new and required"),
        (COLUMNS, {"processors": [{"type": "rename_columns", "mapping": {"amount": "total"}}]}, "amount is removed"),
        (COLUMNS, {"partition_by": None}, "partition_by has changed"),
    ],
)
def test_other_changes_are_refused(lab, columns, spec, message):
    declare(lab)
    lab.ingest(FIRST)
    declare(lab, columns, **spec)
    with pytest.raises(UsageError, match=f"{message}.*`schema_v: v2`"):
        lab.ingest("id,amount,more\n9,1,x\n")
    assert lab.column("id") == [1, 2]


def test_a_new_schema_v_starts_a_table_beside_the_old_one(lab, dq):
    declare(lab)
    lab.ingest(FIRST)
    declare(lab, COLUMNS | {"amount": TEXT})
    assert "needs a new schema_v" in dq("schema", "things", code=1).out
    declare(lab, COLUMNS | {"amount": TEXT}, schema_v=2)
    assert lab.state()["state"] == "unknown"
    (again,) = dq("backfill", "things", "--from", "v1", "--json").lines
    assert (again["repeat"], lab.column("amount"), lab.state()["state"]) == (False, ["1.50", "2", "bad"], "good")
    both = 'select (select count(*) from silver."things@v1") as old, count(*) as new from silver.things'
    assert dq("query", both, "--json").lines == [{"old": 2, "new": 3}]
    assert [each["schema_v"] for each in dq("schema", "things", "--json").lines] == ["v1", "v2"]
    assert len(lab.set_aside()) == 0
    declare(lab)
    assert (lab.column("id"), lab.set_aside()["amount"].to_list()) == ([1, 2], ["bad"])


@pytest.mark.slow
@pytest.mark.system
def test_a_new_table_is_not_made_without_approval_by_a_version_that_adds_nothing(lab, dq):
    declare(lab)
    lab.ingest(FIRST)
    for was, now in (("bad", "worse"), ("worse", "3")):
        dq("quarantine", "things", "--export", export := lab.root / f"{was}.csv")
        export.write_text(export.read_text().replace(f",{was},", f",{now},"))
        dq("replay", "things", export)
    declare(lab, schema_v="v2", gate=OPEN_GATE | {"approval": True})
    dq("backfill", "things", "--from", "v1", code=1)
    assert (lab.delta(), lab.state()["last_known_good"]) == (None, None)

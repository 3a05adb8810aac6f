"""Edits to the YAML after rows have been served."""

import sqlite3

import polars as pl
import pytest

from dq_platform.ingest import rechecks
from dq_platform.model.errors import UsageError
from dq_platform_tests.support import INTEGER, OPEN_GATE, PAIR, TEXT, WHY

pytestmark = [pytest.mark.slow, pytest.mark.system]
SQL = {"type": "sql", "connection_url_env": "BI", "table_name": "copy"}
FOLDER = {"type": "file", "path": "out"}
DATE, STAMP = {"type": "date"}, {"type": "timestamp"}
DOWN = "sqlite:////nowhere/at/all/bi.db"


@pytest.fixture
def bi(lab, monkeypatch):
    """Reads the SQLite sink. `bi.up(False)` takes it down."""

    def read(columns="id, n"):
        with sqlite3.connect(lab.root / "bi.db") as connection:
            return sorted(connection.execute(f"select {columns} from copy"))

    read.up = lambda is_up=True: monkeypatch.setenv("BI", "sqlite:///bi.db" if is_up else DOWN)
    read.up()
    monkeypatch.setenv("BI2", "sqlite:///bi.db")
    return read


def send(lab, *rows, header="id,n", name="things"):
    return lab.ingest(header + "\n" + "".join(f"{row}\n" for row in rows), name)["version"]


def state(lab, name="things"):
    assert not lab.state(name)["sinks_behind"]
    return lab.state(name)["state"]


def folder(lab):
    return sorted(row for file in lab.root.glob("out/*.parquet") for row in pl.read_parquet(file)["id", "n"].rows())


@pytest.mark.parametrize("mode", ["append", "merge"])
def test_a_sink_whose_settings_are_changed_back(lab, dq, bi, mode):
    def declare(sink):
        lab.declare(columns=PAIR, key=["id"], mode=mode, sinks=[sink])

    declare(SQL), send(lab, "1,1"), bi.up(False)
    send(lab, "2,2"), send(lab, "3,3" if mode == "append" else "2,3")
    declare(SQL | {"connection_url_env": "BI2"}), dq("sink", "things")
    assert bi() == lab.pairs()
    bi.up(), declare(SQL), dq("sink", "things")
    assert (state(lab), bi()) == ("good", lab.pairs())


@pytest.mark.parametrize(
    ("old", "new", "key"), [("date", "timestamp", "2026-01-01"), ("decimal(6,2)", "decimal(8,4)", "1.50")]
)
def test_a_merged_sink_catches_up_under_a_wider_key(lab, dq, bi, old, new, key):
    spec = {"key": ["id"], "mode": "merge", "sinks": [SQL]}
    lab.declare(**spec, columns=PAIR | {"id": {"type": old}}), send(lab, f"{key},1")
    bi.up(False), send(lab, f"{key},5"), bi.up()
    lab.declare(**spec, columns=PAIR | {"id": {"type": new}}), dq("sink", "things")
    assert (state(lab), bi("n")) == ("good", [(5,)])


def test_a_folder_sink_after_merge_mode_is_taken_back(lab, dq):
    lab.declare(columns=PAIR, key=["id"]), send(lab, "1,1"), send(lab, "2,2")
    lab.declare(columns=PAIR, key=["id"], mode="merge", sinks=[FOLDER]), dq("sink", "things")
    lab.declare(columns=PAIR, key=["id"], sinks=[FOLDER])
    lab.retract(send(lab, "3,3"))
    assert (state(lab), folder(lab)) == ("good", lab.pairs())


def test_a_folder_sink_in_another_format(lab, dq):
    lab.declare(columns=PAIR, key=["id"], sinks=[FOLDER]), send(lab, "1,1")
    wrong = send(lab, "2,2")
    lab.declare(columns=PAIR, key=["id"], sinks=[FOLDER | {"format": "csv"}]), lab.retract(wrong)
    assert (2, 2) not in folder(lab)


def test_a_sqlite_sink_after_a_date_becomes_a_timestamp(lab, dq, bi):
    lab.declare(columns=PAIR | {"n": DATE}, key=["id"], sinks=[SQL]), send(lab, "1,2026-01-01")
    lab.declare(columns=PAIR | {"n": STAMP}, key=["id"], sinks=[SQL]), send(lab, "2,2026-01-01")
    assert len(set(lab.column("n"))) == 1
    assert (state(lab), len(set(bi("n")))) == ("good", 1), bi()


def test_a_folder_sink_after_a_column_is_widened(lab):
    lab.declare(columns=PAIR, key=["id"], sinks=[FOLDER]), send(lab, "1,1")
    lab.declare(columns=PAIR | {"n": {"type": "decimal(22,2)"}}, key=["id"], sinks=[FOLDER]), send(lab, "2,2.5")
    assert state(lab) == "good"
    assert len({pl.read_parquet(file).schema["n"] for file in lab.root.glob("out/*.parquet")}) == 1


@pytest.mark.parametrize("mode", ["append", "merge"])
@pytest.mark.parametrize(("old", "new"), [([], ["id"]), (["id", "n"], ["id"]), (["id"], []), (["id"], ["id", "n"])])
def test_another_key_is_refused_until_it_is_changed_back_or_starts_a_new_table(lab, dq, old, new, mode):
    lab.declare(columns=PAIR, key=old, mode=mode if old else "append"), send(lab, "1,1")
    lab.declare(columns=PAIR, key=new, mode=mode if old and new else "append", sinks=[FOLDER])
    for command in (["ingest", "things", lab.file("id,n\n1,2\n")], ["sink", "things"], ["run", "things"]):
        assert "schema_v: v2" in dq(*command, code=2).err
    assert (lab.state()["state"], lab.pairs()) == ("unknown", [(1, 1)])
    lab.declare(columns=PAIR, key=old, mode=mode if old else "append")
    assert state(lab) == "good"
    lab.declare(columns=PAIR, key=new, schema_v="v2"), dq("backfill", "things", "--from", "v1")
    assert (state(lab), lab.pairs()) == ("good", [(1, 1)])


def test_a_key_may_change_in_a_snapshot_or_before_anything_is_served(lab):
    lab.declare(columns=PAIR, key=["n"], gate={"approval": True}), send(lab, "1,1")
    lab.declare(columns=PAIR, key=["id"]), send(lab, "2,2")
    for key in (["n"], ["id"]):
        lab.declare("snapshots", columns=PAIR, key=key, mode="replace"), send(lab, f"1,{len(key[0])}", name="snapshots")
    assert (lab.pairs(), lab.pairs("snapshots")) == ([(2, 2)], [(1, 2)])


def test_partition_by_may_not_name_another_column(lab):
    columns, header = {"id": INTEGER, "ordered": DATE, "shipped": DATE}, "id,ordered,shipped"
    lab.declare(columns=columns, partition_by="ordered"), send(lab, "1,2025-12-30,2026-01-02", header=header)
    lab.declare(columns=columns, partition_by="shipped")
    with pytest.raises(UsageError, match="partition_by has changed"):
        send(lab, "2,2025-12-30,2026-01-02", header=header)


@pytest.mark.parametrize("first", ["a", "A"])
def test_another_case_for_the_key_waits_until_all_versions_are_read_again(lab, dq, first):
    spec = {"key": ["id"], "mode": "merge", "merge": {"delete_when": "n < 0"}}
    lab.declare(**spec, columns=PAIR | {"id": TEXT}), send(lab, f"{first},1", "B,1")
    lab.declare(**spec, columns=PAIR | {"id": TEXT | {"case": "upper"}})
    for command in (["reprocess", "things", "--since", "2020-01-01", *WHY], ["reprocess", "things", "--dry-run"]):
        dq(*command, code=2 * ("--since" in command))
        with pytest.raises(UsageError, match="only `dq reprocess things` of all versions"):
            lab.check("id,n\na,2\n")
    dq("reprocess", "things", *WHY), send(lab, "a,2", "b,-1")
    assert (state(lab), lab.pairs()) == ("good", [("A", 2)])


@pytest.mark.parametrize(("there", "then"), [("8,0", "degraded"), ("1,0", "good")])
def test_orphans_are_owed_until_the_edited_rule_has_looked(lab, there, then):
    lab.configure(probation=False)
    for name in "ab":
        lab.declare(name, columns=PAIR, key=["id"])
    refer_to(lab, "a"), send(lab, there, name="b"), send(lab, "8,0", name="a")
    gone = send(lab, "1,0", name="a")
    send(lab, "1,1"), lab.retract(gone, "a"), refer_to(lab, "b")
    assert state(lab) == "degraded"
    assert rechecks.is_due(lab.project(), "things")
    rechecks.recheck(lab.project(), "things")
    assert (state(lab), "before it was edited" in lab.state()["why"]) == (then, False)
    refer_to(lab, "a")
    assert state(lab) == "degraded"


@pytest.mark.parametrize(("where", "then"), [("id > 0", "degraded"), ("id > 1", "good")])
def test_doubles_are_owed_until_the_edited_rule_has_looked(lab, where, then):
    lab.configure(probation=False)
    rule, spec = {"name": "once", "type": "unique", "columns": ["n"]}, {"columns": PAIR, "key": ["id"], "mode": "merge"}
    lab.declare(**spec, assertions=[rule]), send(lab, "1,1")
    middle = send(lab, "1,2")
    send(lab, "2,1"), lab.retract(middle), lab.declare(**spec, assertions=[rule | {"where": where}])
    assert state(lab) == "degraded"
    send(lab, "3,3")
    assert (state(lab), "before it was edited" in lab.state()["why"]) == (then, False)
    lab.declare(**spec, assertions=[rule])
    assert state(lab) == "degraded"


@pytest.mark.parametrize(("n", "then"), [(2, "degraded"), (1, "good")])
def test_rows_are_looked_up_again_when_their_parent_goes_back_to_its_old_schema_v(lab, dq, n, then):
    rule = {"name": "known", "type": "references", "column": "n", "to": "a.id"}
    lab.declare("a", columns=PAIR, key=["id"]), lab.declare(columns=PAIR, key=["id"], assertions=[rule])
    send(lab, "1,0", name="a")
    lab.declare("a", columns=PAIR, key=["id"], schema_v="v2"), dq("backfill", "a", "--from", "v1")
    send(lab, "2,0", name="a"), send(lab, f"1,{n}"), lab.declare("a", columns=PAIR, key=["id"])
    assert state(lab) == "unknown"
    lab.runner().finish(), send(lab, "2,1")
    assert state(lab) == then


def refer_to(lab, parent):
    rule = {"name": "known", "type": "references", "column": "n", "to": f"{parent}.id"}
    lab.declare(columns=PAIR, key=["id"], assertions=[rule])


def test_the_state_follows_the_earlier_parent_of_a_rule_that_is_on_probation(lab):
    for name in "ab":
        lab.declare(name, columns=PAIR, key=["id"])
    refer_to(lab, "a"), send(lab, "1,0", name="b"), send(lab, "8,0", name="a")
    gone = send(lab, "1,0", name="a")
    send(lab, "1,1"), refer_to(lab, "b"), send(lab, "2,1")
    assert state(lab) == "good"
    lab.retract(gone, "a")
    assert state(lab) == "unknown"


def test_a_key_that_is_derived_otherwise_waits_until_all_versions_are_read_again(lab, dq):
    def declare(sql):
        derived = {"type": "derive_column", "name": "k", "sql": sql}
        lab.declare(columns=PAIR, mode="merge", key=["k"], processors=[derived])

    declare("id + 0"), send(lab, "1,0"), declare("ID+0"), send(lab, "1,1"), declare("id + 100")
    assert "k tells rows apart" in dq("schema", "things", code=1).out
    dq("reprocess", "things", *WHY), send(lab, "1,2")
    assert (state(lab), lab.pairs()) == ("good", [(1, 2)])


def test_so_does_one_whose_input_is_read_otherwise(lab):
    spec = {"key": ["k"], "processors": [{"type": "derive_column", "name": "k", "sql": "id || '-'"}]}
    lab.declare(**spec, columns=PAIR | {"id": TEXT}), send(lab, "a,1")
    lab.declare(**spec, columns=PAIR | {"id": TEXT | {"case": "upper"}})
    with pytest.raises(UsageError, match="k tells rows apart"):
        send(lab, "a,1", "b,1")


@pytest.mark.parametrize("between", [{"action": "advise"}, {"where": "id > 0"}], ids=["advising", "edited"])
def test_doubles_stay_owed_whichever_version_of_the_rule_found_them(lab, between):
    def declare(**changes):
        rule = {"name": "once", "type": "unique", "columns": ["n"]} | changes
        lab.declare(columns=PAIR, key=["id"], mode="merge", assertions=[rule])

    lab.configure(probation=False), declare(), send(lab, "1,1")
    middle = send(lab, "1,2")
    send(lab, "2,1"), lab.retract(middle), declare(**between), send(lab, "3,3"), declare()
    assert state(lab) == "degraded"
    mending = send(lab, "2,5")
    assert state(lab) == "good"
    declare(where="id > 0"), lab.retract(mending), declare()
    assert state(lab) == "degraded"
    count = len(lab.record().findings.all())
    send(lab, "4,4"), send(lab, "5,6"), send(lab, "6,7")
    assert (state(lab), len(lab.record().findings.all()) <= count + 2) == ("degraded", True)


def test_a_table_that_serves_nothing_may_have_another_key(lab):
    lab.declare(columns=PAIR, key=["n"]), lab.retract(send(lab, "1,1"))
    lab.declare(columns=PAIR, key=["id"]), send(lab, "1,2", "2,2")
    assert (state(lab), lab.pairs()) == ("good", [(1, 2), (2, 2)])


def test_migrating_takes_out_what_was_measured_before_its_column_was_private(lab, dq):
    rules = [{"name": it, "type": "aggregate", "metric": "max", "column": it, "max": 5} for it in PAIR]
    lab.declare(columns=PAIR, assertions=rules), (version := send(lab, "123456,987654"))
    lab.declare(columns=PAIR | {"n": INTEGER | {"pii": True}}, assertions=rules), lab.state(), dq("migrate")
    shown = (dq("verdicts", "things", "--version", version).out + str(lab.state())).replace(",", "")
    assert ("123456" in shown, "987654" in shown) == (True, False)
    assert b"987654" not in (lab.root / ".dq/state.db").read_bytes().replace(b",", b"")


def test_applied_deletes_stand_without_their_condition_until_they_are_read_again(lab, dq):
    spec = {"columns": PAIR, "key": ["id"], "mode": "merge"}
    lab.declare(**spec, merge={"delete_when": "n = 0"}), send(lab, "1,1", "2,2"), send(lab, "1,0")
    lab.declare(**spec), send(lab, "3,3")
    assert lab.pairs() == [(2, 2), (3, 3)]
    dq("reprocess", "things", *WHY)
    assert lab.pairs() == [(1, 0), (2, 2), (3, 3)]


def test_an_override_does_not_cover_more_deletes_than_the_version_was_held_for(lab, dq):
    spec = {"columns": PAIR, "key": ["id"], "mode": "merge", "gate": {"max_deleted": 1}}
    lab.declare(**spec, merge={"delete_when": "n = 0"}), send(lab, "1,5", "2,5", "3,5")
    version = send(lab, "1,0", "2,0", "3,1")
    lab.declare(**spec, merge={"delete_when": "n < 2"})
    dq("override", "things", version, "--for", "1h", *WHY, code=1)
    assert len(lab.pairs()) == 3


@pytest.mark.parametrize("gate", [{}, OPEN_GATE], ids=["held", "served"])
def test_a_merged_correction_that_lost_a_unique_value_to_the_old_version(lab, dq, gate):
    lab.declare(
        columns=PAIR,
        key=["id"],
        mode="merge",
        assertions=[{"name": "one", "type": "unique", "columns": ["n"]}],
        gate=gate,
    )
    old, new = send(lab, "9,7"), send(lab, "1,1", "2,7")
    dq("replace", "things", old, new, *WHY)
    assert (lab.state()["state"], lab.pairs()) == ("good", [(1, 1), (2, 7)])

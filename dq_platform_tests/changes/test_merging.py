"""Merge mode: what changes do to the table, to its rules, to its past and to its sinks."""

import random
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from unittest.mock import patch

import polars as pl
import psycopg
import pytest

from dq_platform.quarantine import retention
from dq_platform.record.dataset_record import Record
from dq_platform.tables.delta import DeltaStore
from dq_platform_tests.support import INTEGER, OPEN_GATE, REQUIRED, TEXT, WHY, floor, killed_at, later, outcomes

HEAD = "id,n,seq,op\n"
COLUMNS = {"id": INTEGER, "n": INTEGER | REQUIRED, "seq": INTEGER, "op": TEXT}
BY_SEQ = {"order_by": "seq", "delete_when": "op = 'D'"}
UNIQUE = {"name": "one_each", "type": "unique", "columns": ["n"]}


def merged(lab, *rules, name="things", **more):
    settings = {"mode": "merge", "key": ["id"], "columns": COLUMNS, "merge": BY_SEQ, "gate": OPEN_GATE}
    lab.declare(name, **settings | {"assertions": list(rules)} | more)


def send(lab, changes, name="things"):
    return lab.ingest(HEAD + changes.replace(" ", "\n") + "\n", name)


def test_every_engine_applies_counts_and_takes_back_the_same(engine_lab):
    lab = engine_lab
    merged(lab, floor(0), UNIQUE)
    send(lab, "1,10,1,I 2,20,1,I 3,30,1,I 4,40,1,I")
    second = send(lab, "1,11,3,U 1,12,2,U 2,,2,D 3,30,1,I 4,-1,2,U 5,50,1,I 6,,1,D 7,30,1,I 8,1,1,I 8,2,1,I")
    assert second["changes"] == {"inserted": 1, "updated": 1, "deleted": 1, "outdated": 2}
    assert second["errors"] == {"DUPLICATE_KEY": 1, "FLOOR": 1, "KEY_CONFLICT": 2, "ONE_EACH": 1}
    assert (lab.pairs(), lab.state()["state"]) == ([(1, 11), (3, 30), (4, 40), (5, 50)], "degraded")
    late = send(lab, "2,21,1,U 6,60,0,I 5,51,2,U")
    assert (late["errors"], late["changes"]["outdated"], lab.delta().version()) == ({"KEY_CONFLICT": 1}, 1, 2)
    lab.retract(second["version"])
    assert lab.pairs() == [(1, 10), (2, 20), (3, 30), (4, 40), (5, 51), (6, 60)]


def test_a_delete_needs_only_its_key_and_order_and_an_upsert_needs_the_rest(lab):
    merged(lab, {"name": "mean", "type": "aggregate", "metric": "mean", "column": "n", "max": 99}, gate={})
    send(lab, "1,1,1,I 2,2,1,I 3,3,1,I")
    assert lab.ingest("id,seq,op\n1,2,D\n")["decision"] == send(lab, "2,junk,2,D")["decision"] == "promoted"
    assert (lab.pairs(), lab.state()["state"]) == ([(3, 3)], "good")
    assert lab.ingest("id,seq,op\n3,2,U\n")["errors"] == send(lab, "3,,,D")["errors"] == {"NULL_VALUE_ERROR": 1}


def test_a_condition_that_cannot_be_computed_is_no_upsert(lab):
    merged(lab, merge={"delete_when": "1 / n > 1"})
    assert (send(lab, "1,0,1,I 2,1,1,I")["errors"], lab.pairs()) == ({"TYPE_ERROR": 1}, [(2, 1)])


def test_without_an_order_a_held_or_replayed_change_keeps_its_place(lab, dq):
    lab.configure(probation=False)
    merged(lab, floor(0), merge={}, gate=OPEN_GATE | {"max_updated": 1})
    send(lab, "1,1,, 2,2,, 3,3,,")
    held = send(lab, "1,5,, 2,5,, 3,-5,,")
    send(lab, "1,6,,"), send(lab, "3,-6,,")
    dq("override", "things", held["version"], "--for", "1h", *WHY)
    merged(lab, floor(-9), merge={})
    dq("replay", "things", "--version", lab.state()["version"])
    dq("replay", "things")
    assert (held["reason"], lab.pairs(), lab.state()["state"]) == (
        "too_many_changes",
        [(1, 6), (2, 5), (3, -6)],
        "good",
    )


def test_a_stale_row_is_settled_by_a_correction_a_newer_change_or_a_person(lab, dq):
    merged(lab, floor(0))
    send(lab, "1,1,1,I 2,2,1,I")
    bad = send(lab, "1,-1,5,U 2,-1,5,U x,1,5,U")["version"]
    for changes, stale in (("1,3,4,U", 3), ("1,4,5,U", 2), ("2,,6,D", 1)):
        send(lab, changes)
        assert lab.state()["why"].startswith(f"{stale} row")
    assert lab.set_aside()["resolution"].to_list() == ["resolved", "resolved", "open"]
    dq("dismiss", "things", bad, *WHY)
    send(lab, "x,1,5,U 3,3,1,I")
    assert lab.state()["state"] == "good"


def test_a_hold_ends_once_its_changes_have_come_and_not_when_its_keys_have(lab):
    merged(lab, floor(0), gate={})
    send(lab, "1,1,1,I 2,2,1,I")
    held = send(lab, "1,5,5,U 2,-5,5,U")["version"]
    send(lab, "1,3,3,U 2,3,3,U")
    assert lab.state()["held"] == [held]
    corrected = send(lab, "1,5,5,U 2,5,5,U")["version"]
    assert lab.state()["state"] == "good"
    lab.retract(corrected)
    assert lab.state()["held"] == [held]


@pytest.mark.parametrize(
    ("changes", "served", "failed"),
    [
        ("1,20,2,U 2,10,2,U", [(1, 20), (2, 10)], 0),
        ("3,10,2,I 1,,2,D", [(2, 20), (3, 10)], 0),
        ("3,10,2,I 1,10,2,U", [(1, 10), (2, 20)], 1),
        ("3,10,2,I 1,20,2,U", [(1, 10), (2, 20)], 2),
        ("1,30,2,U 1,20,3,U", [(1, 30), (2, 20)], 1),
        ("3,10,1,I 3,30,2,U", [(1, 10), (2, 20), (3, 30)], 0),
    ],
    ids=["swap", "freed", "kept", "chain", "the change before", "outdated"],
)
def test_unique_sees_the_table_as_it_would_be(lab, changes, served, failed):
    merged(lab, UNIQUE)
    send(lab, "1,10,1,I 2,20,1,I")
    assert (send(lab, changes)["errors"].get("ONE_EACH", 0), lab.pairs()) == (failed, served)


def test_a_chain_too_long_to_follow_leaves_the_values_unique(lab):
    merged(lab, UNIQUE)
    send(lab, " ".join(f"{n},{n},1,I" for n in range(40)))
    assert send(lab, " ".join(f"{n},{n + 1},2,U" for n in range(39)))["errors"] == {"ONE_EACH": 39}


@pytest.mark.parametrize("seed", range(3))
def test_no_changes_make_a_unique_value_twice(lab, seed):
    pick = random.Random(seed)
    merged(lab, UNIQUE)
    for turn in range(4):
        rows = (f"{pick.randrange(8)},{pick.randrange(8)},{10 * turn + at},{pick.choice('UUUD')}" for at in range(9))
        send(lab, " ".join(rows))
        assert len(set(lab.column("n"))) == len(lab.column("n"))


def test_a_retraction_that_brings_back_a_taken_value_is_not_good(lab):
    merged(lab, UNIQUE)
    send(lab, "1,10,1,I")
    moved = send(lab, "1,11,2,U")["version"]
    send(lab, "2,10,1,I")
    lab.retract(moved)
    assert (lab.state()["state"], "one_each fails on 1 row" in lab.state()["why"]) == ("degraded", True)
    send(lab, "1,12,3,U")
    assert lab.state()["state"] == "good"


def test_reconciles_sees_the_table_as_it_would_be_then_and_now(lab, dq):
    total = {"name": "total", "type": "reconciles", "metric": "sum", "column": "n", "scope": "silver"}
    total |= {"against": {"dataset": "ledger"}}
    lab.declare("ledger", mode="replace", columns={"n": INTEGER})
    merged(lab, total)
    for sum_, changes, outcome in (
        (30, "1,10,1,I 2,20,1,I", "pass"),
        (7, "1,7,3,U 1,99,2,U 2,,2,D", "pass"),
        (8, "1,,4,D", "fail"),
    ):
        lab.ingest(f"n\n{sum_}\n", "ledger")
        assert outcomes(send(lab, changes))["total"] == outcome
    merged(lab, total, total | {"name": "again", "tolerance": 0.5})
    dq("rules", "backfill", "things", "again")
    assert [each["outcome"] for each in dq("verdicts", "things", "--json").lines if each["assertion"] == "again"] == [
        "pass"
    ] * 2


def test_a_child_follows_its_parents_deletes_and_its_own_changes(lab):
    merged(lab, name="parent")
    merged(lab, {"name": "known", "type": "references", "column": "n", "to": "parent.id"})
    send(lab, "1,0,1,I 2,0,1,I", "parent"), send(lab, "7,1,1,I 8,2,1,I")
    assert send(lab, "9,99,1,D")["errors"] == {}
    send(lab, "1,,2,D", "parent")
    assert lab.state()["state"] == "degraded"
    mended = send(lab, "7,2,2,U")["version"]
    assert lab.state()["state"] == "good"
    lab.retract(mended)
    assert lab.state()["state"] == "degraded"


@pytest.mark.parametrize(("gate", "reason"), [({"max_deleted": "49%"}, "too_many_changes"), ({"max_deleted": 2}, None)])
def test_the_gate_holds_a_version_that_deletes_too_much(lab, gate, reason):
    merged(lab, gate=gate)
    send(lab, "1,1,1,I 2,1,1,I 3,1,1,I 4,1,1,I")
    assert lab.check(HEAD + "1,,2,D\n2,,2,D\n")["reason"] == send(lab, "1,,2,D 2,,2,D 9,,2,D")["reason"] == reason


def test_a_window_lasts_while_any_of_its_changes_is_the_latest(lab, dq):
    merged(lab)
    send(lab, "1,1,1,I 2,1,1,I")
    bad = send(lab, "1,-1,2,U 2,,2,D")["version"]
    send(lab, "1,2,3,U")
    merged(lab, floor(0))
    dq("rules", "backfill", "things", "floor", code=1), dq("rules", "confirm", "things", "floor", *WHY)
    assert (lab.state()["suspect"], lab.state()["delta_version"]) == ([bad], 0)
    last = send(lab, "2,2,3,I")["version"]
    assert (lab.state()["state"], lab.state()["delta_version"]) == ("good", 3)
    dq("rules", "close", "things", "floor", *WHY)
    assert f"would bring back rows of {bad}" in dq("retract", "things", last, *WHY, code=2).err


def test_history_has_each_row_with_when_it_was_valid(lab, dq):
    merged(lab)
    send(lab, "1,10,1,I 1,,5,D 1,13,7,I"), send(lab, "1,11,3,U")
    lab.retract(send(lab, "1,99,4,U")["version"])
    found = dq("query", "select n, valid_from, valid_to from history.things order by 2", "--json").lines
    assert [tuple(each.values()) for each in found] == [(10, 1, 3), (11, 3, 5), (13, 7, None)]


def test_a_keyed_dataset_moves_to_merge_mode_with_its_rows(lab, dq, monkeypatch):
    monkeypatch.setattr("dq_platform.maintenance.tidying.FEWEST_FILES", 2)
    lab.declare(columns={"id": INTEGER, "n": INTEGER}, key=["id"], gate=OPEN_GATE)
    first = lab.ingest("id,n\n1,1\n2,2\n")["version"]
    second = lab.ingest("id,n\n3,3\n")["version"]
    assert "mode: merge" in dq("ingest", "things", lab.file("id,n\n3,4\n")).out
    dq("tidy")
    merged(lab, columns=COLUMNS | {"n": INTEGER})
    assert lab.check(HEAD + "1,5,1,U\n")["changes"]["updated"] == 1
    update = send(lab, "1,5,1,U 3,4,1,U")["version"]
    dq("dismiss", "things", lab.state()["owed"][0]["version"], *WHY)  # the conflict has no order to compare
    assert (lab.pairs(), lab.state()["state"]) == ([(1, 5), (2, 2), (3, 4)], "good")
    lab.retract(update), lab.retract(first)
    assert lab.pairs() == [(3, 3)]
    merged(lab, columns=COLUMNS | {"n": INTEGER}, merge={})
    assert "merge.order_by: [seq]" in dq("ingest", "things", lab.file(HEAD + "1,1,9,U\n"), code=2).err
    assert "merge.order_by: [seq]" in dq("retract", "things", second, *WHY, code=2).err


def test_rows_that_were_served_before_they_counted_as_deletes_are_owed(lab, dq):
    lab.declare(columns=COLUMNS, key=["id"])
    send(lab, "1,1,1,I 2,2,1,D")
    merged(lab)
    send(lab, "3,3,1,I")
    assert "dq reprocess things" in lab.state()["why"]
    dq("reprocess", "things", *WHY)
    assert (lab.pairs(), lab.state()["state"]) == ([(1, 1), (3, 3)], "good")


def test_a_change_whose_order_is_not_known_is_not_made_up_for_by_a_later_file(lab):
    merged(lab)
    send(lab, "1,9,9x,U"), send(lab, "1,5,5,U")
    assert lab.state()["state"] == "degraded"


def test_a_conflict_ends_when_one_of_its_rows_comes_alone(lab):
    merged(lab)
    send(lab, "1,2,2,U 1,3,2,U"), send(lab, "1,3,2,U")
    merged(lab, gate={})
    send(lab, "1,4,3,U 1,5,3,U"), send(lab, "1,6,4,U")
    assert (lab.pairs(), lab.state()["state"]) == ([(1, 6)], "good")


def test_an_outdated_change_comes_back_with_the_column_that_it_was_first_to_have(lab):
    merged(lab)
    newer = send(lab, "1,1,5,U")["version"]
    merged(lab, columns=COLUMNS | {"note": TEXT})
    lab.ingest("id,n,seq,op,note\n1,2,3,U,hello\n"), lab.retract(newer)
    assert lab.column("note") == ["hello"]


def test_a_stale_row_whose_change_has_expired_is_owed_again_after_a_retraction(lab):
    merged(lab, floor(0), quarantine_retention="1d")
    send(lab, "1,1,1,I"), send(lab, "1,-1,2,U")
    mended = send(lab, "1,3,3,U")["version"]
    with later(days=2):
        retention.expire(lab.project(), "things")
    lab.retract(mended)
    assert (len(lab.set_aside()), lab.state()["state"]) == (0, "degraded")


def test_a_file_of_deletes_is_no_change_of_schema(lab):
    merged(lab, {"name": "same", "type": "schema"})
    files = (HEAD + "1,1,1,I\n", "id,seq,op\n1,2,D\n", HEAD + "2,1,1,I\n")
    assert [lab.ingest(each)["decision"] for each in files] == ["promoted"] * 3


def test_a_change_log_that_is_lost_is_noticed(lab):
    merged(lab)
    send(lab, "1,1,1,I")
    shutil.rmtree(lab.root / "lake/staged")
    assert ("is missing" in lab.runner().recover(thorough=True), lab.state()["state"]) == (True, "unknown")


def test_a_sink_finds_its_rows_after_the_key_is_widened(lab, monkeypatch):
    monkeypatch.setenv("SINK", "sqlite:///sink.db")
    for kind, changes in (("decimal(8,1)", "1,1,1,I 2,2,1,I"), ("decimal(10,2)", "1,5,2,U 2,,2,D")):
        sink = {"type": "sql", "connection_url_env": "SINK", "table_name": "t"}
        merged(lab, columns=COLUMNS | {"id": {"type": kind}}, sinks=[sink])
        send(lab, changes)
    with closing(sqlite3.connect(lab.root / "sink.db")) as database:
        assert database.execute("select n from t").fetchall() == [(5,)]


def test_rows_that_the_key_does_not_tell_apart_are_not_merged(lab, dq):
    lab.declare(columns=COLUMNS)
    with patch.object(Record, "keep_row_identity"):  # as 0.1.0 left its tables
        send(lab, "1,1,1,I 1,2,2,U")
    merged(lab)
    assert "cannot be merged by this key" in dq("ingest", "things", lab.file(HEAD + "2,1,1,I\n"), code=2).err


def test_a_row_moves_between_partitions_while_a_column_is_widened(lab):
    at = {"at": {"type": "timestamp"}}
    merged(lab, columns={"id": TEXT, "n": INTEGER} | at, merge={"order_by": "at"}, partition_by="at")
    lab.ingest("id,n,at\na,1,2026-01-05T00:00:00Z\nb,2,2026-01-06T00:00:00Z\n")
    merged(lab, columns={"id": TEXT, "n": {"type": "decimal(24,2)"}} | at, merge={"order_by": "at"}, partition_by="at")
    moved = lab.ingest("id,n,at\na,1.50,2026-02-05T00:00:00Z\n")["version"]
    assert sorted(lab.silver().select("id", "month", pl.col("n").cast(str)).rows()) == [
        ("a", 2, "1.50"),
        ("b", 1, "2.00"),
    ]
    lab.retract(moved)
    assert lab.silver().filter(id="a").select("month", "at").rows() == [(1, datetime(2026, 1, 5, tzinfo=UTC))]


def test_what_another_program_changes_can_only_be_undone(lab, dq):
    merged(lab)
    send(lab, "1,1,1,I 2,2,1,I")
    lab.delta().delete("id = 1")
    assert "ingest the change as a file" in dq("table", "accept", "things", *WHY, code=2).err
    dq("table", "undo", "things", *WHY)
    assert lab.pairs() == [(1, 1), (2, 2)]


@pytest.mark.slow
def test_postgresql_gets_each_update_and_delete_once(anywhere, postgres_server, monkeypatch):
    lab, table = anywhere, f"merged_{random.randrange(10**9)}"
    monkeypatch.setenv("SINK", f"{postgres_server}/postgres")
    merged(lab, sinks=[{"type": "sql", "connection_url_env": "SINK", "table_name": table}])

    def sunk():
        with psycopg.connect(f"{postgres_server}/postgres") as connection:
            return connection.execute(f"select id, n, xmin::text from {table} order by id").fetchall()

    send(lab, "1,1,1,I 2,2,1,I 3,3,1,I")
    untouched = sunk()[2]
    with killed_at(type(lab.record().shipments), "add"):
        send(lab, "1,5,2,U 2,,2,D")
    with killed_at(DeltaStore, "hide_private_columns"):
        send(lab, "1,6,3,U")
    send(lab, "1,6,3,U")
    assert ([row[:2] for row in sunk()], sunk()[1]) == ([(1, 6), (3, 3)], untouched)


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        ({"key": []}, "needs a `key`"),
        ({"merge": {"order_by": "sq"}}, "did you mean"),
        ({"merge": {"order_by": "id"}}, "part of the key"),
        ({"merge": {"delete_when": "n"}}, "true or false"),
        ({"mode": "append"}, "needs `mode: merge`"),
        ({"processors": [{"type": "filter_rows", "column": "n", "operator": ">", "value": 0}]}, "delete_when"),
        ({"merge": {}, "source": {"type": "sql", "connection_url_env": "U", "query": "select 1"}}, "order_by"),
    ],
)
def test_lint_refuses_what_would_merge_wrongly(lab, dq, settings, told):
    merged(lab, **settings)
    assert told.lower() in dq("lint", code=2).err.lower()


def test_a_row_that_failed_twice_in_append_mode_is_no_stale_change(lab, dq):
    lab.declare(key=["id"], columns=COLUMNS, gate=OPEN_GATE, assertions=[floor(0)])
    send(lab, "1,1,1,I 2,-2,1,I")
    assert dq("replay", "things", "--json").lines[0]["errors"] == {"DUPLICATE_FAILURE": 1}
    unwanted = send(lab, "3,3,1,I")["version"]
    merged(lab, floor(0))
    lab.retract(unwanted)
    assert (lab.pairs(), lab.state()["state"]) == ([(1, 1)], "good")

"""Freshness, schema change and drift, from one delivery to the next."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
import sqlalchemy as sa

from dq_platform.ingest import freshness
from dq_platform.record import schema
from dq_platform_tests.support import INTEGER, OPEN_GATE, TEXT, later, named, outcomes, verdict

DAILY = {"name": "daily", "type": "freshness", "within": "26h"}


def test_data_that_does_not_come_degrades_the_dataset_with_nothing_running(anywhere):
    lab = anywhere
    lab.declare(columns={"n": INTEGER}, key=["n"], assertions=[DAILY])
    first = lab.ingest("n\n1\n")
    with later(hours=25):
        assert lab.state()["state"] == "good"
    with later(hours=27):
        assert lab.state()["why"] == "daily fails: the newest delivery is 27h old; expected at most 26h"
        assert (lab.state()["state"], lab.state()["last_known_good"]) == ("degraded", first["version"])
        assert [len(freshness.record_changes(lab.project(), "things")) for _ in range(2)] == [1, 0]
        assert lab.ingest("N\n1\n")["repeat"]
        assert lab.state()["state"] == "degraded"
        assert lab.ingest("n\n2\n")["decision"] == "promoted"
        assert lab.state()["state"] == "good"
    history = [
        each["outcome"] for each in lab.record().verdicts.listed(first["version"]) if each["assertion"] == "daily"
    ]
    assert history == ["pass", "fail"]


@pytest.mark.parametrize(("spec", "state"), [({"mode": "replace"}, "good"), ({}, "degraded"), ({"tier": 3}, "good")])
def test_only_a_snapshot_is_confirmed_by_coming_again(lab, spec, state):
    lab.declare(columns={"n": INTEGER}, assertions=[DAILY], **spec)
    lab.ingest("n\n1\n")
    with later(days=2):
        lab.ingest("n\n1\n")
        assert lab.state()["state"] == state


def test_freshness_of_a_column_holds_no_file_and_is_not_fooled(lab):
    def days(*ago):
        return "day\n" + "".join(f"{datetime.now(UTC).date() - timedelta(days=n)}\n" for n in ago)

    lab.declare(columns={"day": {"type": "date"}}, assertions=[DAILY | {"column": "day"}])
    states = []
    for content in (days(9, -4000), days(1), days(30)):
        result = lab.ingest(content)
        states.append((result["decision"], outcomes(result)["daily"], lab.state()["state"]))
    assert states == [("promoted", "fail", "degraded"), ("promoted", "pass", "good"), ("promoted", "pass", "good")]
    with later(hours=27):
        assert lab.state()["why"].startswith("daily fails: the newest day is")


def test_schema_changes(lab):
    def detail(content, columns=None, **settings):
        rule = {"name": "same", "type": "schema", **settings}
        declared = {"id": INTEGER | {"aliases": ["no"]}, "b": TEXT} | (columns or {})
        lab.declare(columns=declared, assertions=[rule], source={"ignore_columns": ["d", "secret"]})
        return verdict(lab.check(content), "same")["detail"]

    unchanged = "the columns are as expected"
    assert detail("id,b,c\n1,x,y\n") == "its 3 columns are the first on the record"
    assert detail("b,c,id\n1,x,2\n", against="declared", allow=[]) == "added: c; reordered: b, id"
    lab.declare(columns={"id": INTEGER, "b": TEXT})
    lab.ingest(pl.DataFrame({"id": [1], "b": ["x"], "c": [1.5]}))
    assert detail("C;B;No\n1;x;2\n") == unchanged
    assert detail("id,d\n2,x\n") == "added: d; removed: b, c"
    assert detail("id,d\n2,x\n", ignore=["B", "c"], allow=["added"]) == unchanged
    assert detail("id,b,c,d\n2,x,y,z\n", {"c": TEXT, "d": TEXT}) == unchanged
    assert detail(pl.DataFrame({"id": [2], "b": ["x"], "c": ["1.5"]})) == "retyped: c (float64 to string)"
    assert detail("id,c,secret\n2,x,y\n", {"b": TEXT | {"pii": True}}) == "added: column 3; removed: b"


def test_a_watched_table_is_judged_by_its_log_alone(lab, dq, tmp_path):
    def commit(**columns):
        pl.DataFrame(columns).write_delta(tmp_path / "t", mode="append", delta_write_options={"schema_mode": "merge"})

    lab.declare(
        source={"type": "delta", "path": str(tmp_path / "t")}, assertions=[DAILY, {"name": "same", "type": "schema"}]
    )
    commit(a=[1])
    (first,) = dq("run", "things", "--json").lines
    assert (first["engine"], outcomes(first)) == ("metadata", {"daily": "pass", "same": "pass"})
    with later(days=2):
        assert lab.state()["state"] == "degraded"
    commit(a=[2], b=[3])
    assert "added: b" in dq("run", "things", "--json", code=1).lines[0]["message"]


def test_drift_that_blocks_still_learns_and_keeps_no_private_value(lab):
    def day(number, rows=200):
        return "who,kind,n\n" + "".join(f"secret{number}x{n},label{n % 3},{n % 50}\n" for n in range(rows))

    columns = {"who": TEXT | {"pii": True}, "kind": TEXT, "n": INTEGER}
    lab.declare(columns=columns, assertions=named({"steady": {"type": "drift", "action": "block"}}))
    results = [lab.ingest(day(number)) for number in range(8)]
    assert [outcomes(each)["steady"] for each in results] == ["unknown"] * 7 + ["pass"]
    assert {each["decision"] for each in results} == {"promoted"}
    assert lab.ingest(day(8, 100))["reason"] == "blocked"
    # A served version is judged again by the baseline of its time.
    assert verdict(lab.check(day(7)), "steady") == verdict(results[7], "steady")
    with lab.project().database.engine.connect() as connection:
        stored = str(connection.execute(sa.select(schema.profiles)).all())
    assert "kind" in stored and "secret" not in stored and "label" not in stored.replace("labels", "")


def test_rules_about_a_whole_delivery_do_not_hold_a_replay(lab, dq):
    rules = {
        "rises": {"type": "monotonic", "column": "n"},
        "sent": {"type": "reconciles", "metric": "count", "against": {"file": "{stem}.ctl", "column": "rows"}},
        "same": {"type": "schema"},
    }
    lab.declare(
        columns={"n": INTEGER},
        gate=OPEN_GATE,
        assertions=named(rules | {"big": {"type": "between", "column": "n", "min": 5}}),
    )
    lab.file("rows\n2\n", "a.ctl")
    assert lab.ingest(lab.file("n,extra\n1,x\n7,y\n", "a.csv"))["decision"] == "promoted"
    lab.declare(columns={"n": INTEGER}, assertions=named(rules))
    dq("replay", "things")
    assert (lab.column("n"), lab.state()["state"]) == ([7, 1], "good")


def test_freshness_that_was_never_measured_is_not_a_pass(lab):
    columns, rule = {"n": INTEGER, "day": {"type": "date"}}, DAILY | {"column": "day"}
    lab.declare(columns=columns, assertions=[rule], budget={"scan": 1})
    lab.ingest("n,day\n1,\n")
    assert lab.state()["state"] == "unknown"
    lab.ingest("n,day\n2,2001-01-01\n")
    lab.ingest("n,day\n3,\n")
    assert lab.state()["state"] == "degraded"
    lab.declare(columns=columns, assertions=[rule | {"name": "renamed"}])
    assert lab.state()["state"] == "unknown"


def test_a_tolerance_cannot_empty_a_snapshot(lab):
    rule = {"name": "small", "type": "between", "column": "n", "max": 5, "tolerance": 100}
    lab.declare(columns={"n": INTEGER}, mode="replace", assertions=[rule])
    lab.ingest("n\n1\n")
    assert (lab.ingest("n\n8\n9\n")["reason"], lab.column("n")) == ("empty", [1])

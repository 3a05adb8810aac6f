"""Reading history again: `dq reprocess`, a new `schema_v`, `dq rename` and `dq drop`."""

import sqlite3
from contextlib import closing
from datetime import date

import pytest
import sqlalchemy as sa

from dq_platform.actions import reprocessing
from dq_platform.model import clock
from dq_platform.record.drafts import DraftRecord
from dq_platform_tests.support import INTEGER, OPEN_GATE, PAIR, WHY, floor, killed_at, later

MARCH, APRIL = date(2026, 3, 4), date(2026, 4, 3)


def dated(lab, order, *rules, **more):
    columns = {"id": INTEGER, "day": {"type": "date", "date_order": order}}
    lab.declare(**{"columns": columns, "key": ["id"], "gate": OPEN_GATE, "assertions": list(rules)} | more)


def days(lab):
    return dict(lab.silver().select("id", "day").rows())


def lake(lab):
    return {file: file.stat().st_size for file in (lab.root / "lake").rglob("*") if file.is_file()}


def test_every_engine_swaps_in_one_commit_and_says_what_changed(engine_lab):
    lab = engine_lab
    dated(lab, "dmy", partition_by="day")
    lab.ingest("id,day\n1,03/04/2026\n2,01/31/2026\n3,31/01/2026\n4,2026-01-01\n")
    dated(lab, "mdy", partition_by="day")
    found = reprocessing.reprocess(lab.runner(), None, "they are American")
    assert (found.rows, found.columns) == ({"added": 1, "removed": 1, "changed": 1}, {"day": 1})
    assert (days(lab), lab.delta().version()) == ({1: MARCH, 2: date(2026, 1, 31), 4: date(2026, 1, 1)}, 1)
    assert (lab.set_aside()["id"].to_list(), lab.state()["delta_version"], lab.state()["state"]) == (["3"], 1, "good")


@pytest.mark.slow
@pytest.mark.system
def test_corrections_and_retractions_are_kept_however_often_it_is_read(anywhere, dq):
    lab = anywhere
    dated(lab, "dmy")
    wrong = lab.ingest("id,day\n9,03/04/2026\n")["version"]
    lab.ingest("id,day\n1,03/04/2026\n2,12/31/2026\n9,03/04/2026\n")
    dq("quarantine", "things", "--export", export := lab.root / "fix.csv")
    export.write_text(export.read_text().replace("12/31/2026", "2026-12-30"))
    dq("replay", "things", export), lab.retract(wrong)
    dq("dismiss", "things", lab.state()["owed"][0]["version"], *WHY)
    for order, first in (("mdy", MARCH), ("dmy", APRIL), ("mdy", MARCH)):
        dated(lab, order)
        dq("reprocess", "things", *WHY)
        assert (days(lab), lab.state()["state"]) == ({1: first, 2: date(2026, 12, 30)}, "good")


def test_a_dry_run_a_hold_and_no_difference_change_nothing(lab, dq):
    dated(lab, "dmy", gate={})
    lab.ingest("id,day\n1,03/04/2026\n"), lab.ingest(lab.file("id,day\n2,31/01/2026\n", "late.csv"))
    before = lake(lab)
    assert "read as they did" in dq("reprocess", "things", *WHY).out
    dated(lab, "mdy", gate={})
    assert "because late.csv" in dq("reprocess", "things", *WHY, code=1).out
    dated(lab, "mdy")
    assert "day differs in 1 row" in dq("reprocess", "things", "--dry-run").out
    assert lake(lab) == before
    said = dq("backfill", "things").out
    assert ("promoted" in said, "dq reprocess" in said, days(lab)[1]) == (False, True, APRIL)


def test_since_leaves_what_came_before(lab, dq, monkeypatch):
    monkeypatch.setattr("dq_platform.maintenance.tidying.FEWEST_FILES", 2)
    dated(lab, "dmy")
    with later(days=-3):
        lab.ingest("id,day\n1,03/04/2026\n")
    since = lab.record().versions.get(lab.ingest("id,day\n2,03/04/2026\n")["version"]).arrived_at.date()
    dq("tidy")
    dated(lab, "mdy")
    dq("reprocess", "things", "--since", since, *WHY)
    assert days(lab) == {1: APRIL, 2: MARCH}


def test_a_swap_that_the_record_never_got_is_taken_back(lab, dq):
    dated(lab, "dmy", sinks=[{"type": "file", "path": "out.csv"}])
    lab.ingest("id,day\n1,03/04/2026\n")
    dated(lab, "mdy", sinks=[{"type": "file", "path": "out.csv"}])
    with killed_at(DraftRecord, "adopt"):
        dq("reprocess", "things", *WHY)
    dq("sink", "things")
    assert (days(lab), lab.state()["state"]) == ({1: APRIL}, "good")
    dq("reprocess", "things", *WHY)
    assert "2026-03-04" in (lab.root / "out.csv").read_text()


def test_it_ends_a_window_only_if_the_rule_passes_now(lab, dq, ui):
    early = {"name": "early", "type": "between", "column": "day", "max": "2026-03-31", "action": "advise"}
    dated(lab, "dmy")
    lab.ingest("id,day\n1,03/04/2026\n"), lab.ingest("id,day\n2,01/02/2026\n")
    dated(lab, "dmy", early)
    dq("rules", "backfill", "things", "early", code=1), dq("rules", "confirm", "things", "early", *WHY)
    dated(lab, "mdy")
    assert "window of early is open" in dq("reprocess", "things", *WHY, code=2).err
    dated(lab, "mdy", early)
    dq("reprocess", "things", *WHY)
    assert (lab.state()["state"], set(ui.assets()["silver/things"].statuses.values())) == ("good", {"materialized"})
    dq("rules", "close", "things", "early", *WHY)


def test_a_snapshot_that_comes_back_from_before_is_owed_a_new_reading(lab, dq):
    dated(lab, "dmy", mode="replace")
    lab.ingest("id,day\n1,03/04/2026\n")
    newer = lab.ingest("id,day\n2,03/04/2026\n")["version"]
    dated(lab, "mdy", mode="replace")
    dq("reprocess", "things", *WHY), lab.retract(newer)
    assert lab.state()["state"] == "degraded"
    dq("reprocess", "things", *WHY)
    assert (days(lab), lab.state()["state"]) == ({1: MARCH}, "good")


def test_sinks_and_children_wait_for_a_new_table_to_be_filled(lab, dq):
    sinks, known = (
        [{"type": "file", "path": "out.csv"}],
        {"name": "known", "type": "references", "column": "n", "to": "things.id"},
    )
    lab.declare(columns=PAIR, sinks=sinks), lab.declare("child", columns=PAIR, assertions=[known])
    lab.ingest("id,n\n1,1\n")
    lab.declare(columns=PAIR, sinks=sinks, schema_v="v2")
    lab.ingest("id,n\n2,2\n")
    assert (lab.ingest("id,n\n9,1\n", "child")["reason"], (lab.root / "out.csv").read_text().split()[1:]) == (
        "unknown",
        ["1,1"],
    )
    dq("backfill", "things", "--from", "v1")
    assert sorted((lab.root / "out.csv").read_text().split()[1:]) == ["1,1", "2,2"]


def test_an_override_is_kept_for_as_long_as_it_had(lab, dq):
    rule = {"name": "many", "type": "row_count", "min": 2}
    dated(lab, "dmy", rule)
    dq("override", "things", lab.ingest("id,day\n1,03/04/2026\n")["version"], "--for", "2h", *WHY)
    dated(lab, "mdy", rule)
    dq("reprocess", "things", *WHY)
    assert (days(lab), lab.state()["state"]) == ({1: MARCH}, "good")
    with later(hours=3):
        assert lab.state()["state"] == "blocked"


def test_a_total_is_compared_with_the_whole_table_afterwards(lab, dq):
    total = {
        "name": "total",
        "type": "reconciles",
        "metric": "count",
        "scope": "silver",
        "against": {"dataset": "other"},
    }
    lab.declare("other", columns=PAIR)
    dated(lab, "dmy", total)
    for id in (1, 2):
        lab.ingest(f"id,n\n{id},1\n", "other"), lab.ingest(f"id,day\n{id},03/04/2026\n")
    dated(lab, "mdy", total)
    dq("reprocess", "things", *WHY)
    assert (days(lab), lab.state()["state"]) == ({1: MARCH, 2: MARCH}, "good")


@pytest.mark.parametrize(
    ("command", "rows"), [(("backfill", "things", "--from", "v1"), 3), (("table", "switch", "things", *WHY), 1)]
)
def test_the_old_table_answers_until_the_new_one_is_filled(lab, dq, command, rows):
    def count():
        return dq("query", "select count(*) as n from silver.things", "--json").lines[0]["n"]

    lab.declare(columns=PAIR)
    lab.ingest("id,n\n1,1\n2,2\n")
    lab.declare(columns=PAIR, schema_v="v2")
    assert count() == 2
    lab.ingest("id,n\n3,3\n")
    assert (count(), lab.state()["why"].split(";")[0]) == (2, "it lacks 1 version of v1")
    dq(*command)
    assert (count(), lab.state()["state"]) == (rows, "good")


@pytest.mark.parametrize("yaml_first", [False, True])
@pytest.mark.slow
@pytest.mark.system
def test_a_renamed_dataset_keeps_all_that_it_had(anywhere, dq, monkeypatch, yaml_first):
    lab = anywhere
    monkeypatch.setenv("SINK", "sqlite:///sink.db")
    sinks = [{"type": "sql", "connection_url_env": "SINK", "table_name": "t"}, {"type": "file", "path": "out"}]
    settings = {"columns": PAIR, "key": ["id"], "gate": OPEN_GATE, "assertions": [floor(0)], "sinks": sinks}
    lab.declare(**settings)
    lab.ingest("id,n\n1,1\n2,-2\n3,3\n")
    lab.declare(**settings, mode="merge")
    update = lab.ingest("id,n\n1,5\n")["version"]
    dq("erase", "things", "--where", "id = 3", *WHY)

    def edit():
        (lab.root / "datasets/things.yaml").unlink()
        lab.declare("items", **settings, mode="merge")

    if yaml_first:
        edit()
        assert "has data of things" in dq("doctor").out
    dq("rename", "things", "items", *WHY)
    assert yaml_first or "It became items" in dq("rename", "things", "other", *WHY, code=2).err
    if not yaml_first:
        assert "Set `name: items`" in dq("ingest", "things", lab.file("id,n\n7,7\n"), code=2).err
        edit()
    lab.retract(update, "items"), lab.ingest("id,n\n3,4\n4,4\n", "items")
    assert (lab.pairs("items"), len(lab.set_aside(name="items"))) == ([(1, 1), (4, 4)], 1)
    with closing(sqlite3.connect(lab.root / "sink.db")) as sink:
        assert sink.execute("select id, source_dataset from t order by 1").fetchall() == [(1, "items"), (4, "items")]
    assert [file.name for file in (lab.root / "out").iterdir()] == ["items.parquet"]
    assert not any("/things/" in file.uri for file in lab.project().lake.root.walk())
    dq("audit", "verify"), dq("reprocess", "items", "--dry-run"), dq("backup", lab.root / "backup")


def test_a_dropped_dataset_frees_its_name_and_keeps_its_erasures(anywhere, dq):
    lab = anywhere
    lab.declare(columns=PAIR)
    lab.retract(lab.ingest("id,n\n1,1\n2,2\n")["version"])
    dq("erase", "things", "--where", "id = 2", *WHY)
    assert "First delete the declaration" in dq("drop", "things", *WHY, code=2).err
    (lab.root / "datasets/things.yaml").unlink()
    assert ("dq drop things" in dq("lint").err) == lab.project().lake.root.is_local
    dq("drop", "things", *WHY), dq("drop", "things", *WHY), dq("drop", "other", *WHY, code=2)
    with pytest.raises(sa.exc.DBAPIError, match="append-only"), lab.project().database.writing() as connection:
        connection.exec_driver_sql("UPDATE acts SET reason = 'another'")
    left = [file.name for file in lab.project().lake.root.walk()]
    assert (dq("lint").err, left) == ("", ["head.json", "profiles.salt"])
    lab.declare(columns=PAIR)
    assert lab.state()["state"] == "unknown"
    lab.ingest("id,n\n1,1\n2,2\n")
    assert (lab.pairs(), lab.state()["state"]) == ([(1, 1)], "good")
    dq("audit", "verify"), dq("backup", lab.root / "backup")


KNOWN = {"name": "known", "type": "references", "column": "p", "to": "parents.id"}


def feed(lab, content, name="things"):
    result = lab.ingest(content, name)
    lab.runner(name).finish()
    return result


def parents(lab):
    lab.declare("parents", columns={"id": INTEGER}, key=["id"])
    feed(lab, "id\n1\n", "parents")


def test_reprocess_reads_a_retried_orphan_from_its_file(lab, dq):
    parents(lab)

    def declare(alias):
        lab.declare(
            columns={"id": INTEGER, "p": INTEGER, "n": INTEGER | {"aliases": [alias]}},
            key=["id"],
            assertions=[KNOWN],
            gate=OPEN_GATE,
        )

    declare("gross")
    feed(lab, "id,p,gross,net\n1,1,120,100\n2,2,240,200\n")
    feed(lab, "id\n2\n", "parents")
    assert lab.pairs() == [(1, 120), (2, 240)]
    declare("net")
    dq("reprocess", "things", *WHY)
    assert (lab.state()["state"], lab.pairs()) == ("good", [(1, 100), (2, 200)])


def test_reprocess_mends_the_date_of_a_retried_orphan(lab, dq):
    parents(lab)

    def declare(order):
        lab.declare(
            columns={"id": INTEGER, "p": INTEGER, "n": {"type": "date", "date_order": order}},
            key=["id"],
            assertions=[KNOWN],
            gate=OPEN_GATE,
        )

    declare("dmy")
    feed(lab, "id,p,n\n1,1,03/04/2026\n2,2,03/04/2026\n")
    declare("mdy")
    feed(lab, "id\n2\n", "parents")
    dq("reprocess", "things", *WHY)
    assert (lab.state()["state"], lab.column("n")) == ("good", [date(2026, 3, 4)] * 2)


def test_an_orphan_whose_parent_came_in_a_later_version_is_served_again(lab, dq):
    def declare(alias):
        columns = {"id": INTEGER, "p": INTEGER, "n": INTEGER | {"aliases": [alias]}}
        lab.declare(columns=columns, key=["id"], assertions=[KNOWN | {"to": "things.id"}], gate=OPEN_GATE)

    declare("gross")
    for rows in ("1,1,12,10\n2,3,24,20\n", "3,3,36,30\n"):
        feed(lab, f"id,p,gross,net\n{rows}")
    declare("net")
    dq("reprocess", "things", *WHY)
    assert (lab.state()["state"], lab.pairs()) == ("good", [(1, 10), (2, 20), (3, 30)])


def test_a_replay_that_nobody_corrected_is_read_from_its_files(lab, dq):
    def declare(alias, least):
        lab.declare(
            columns={"id": INTEGER, "n": INTEGER | {"aliases": [alias]}}, assertions=[floor(least)], gate=OPEN_GATE
        )

    lab.configure(probation=False)
    declare("gross", 0)
    lab.ingest("id,gross,net\n1,12,10\n2,-24,-20\n")
    with later(days=2):
        lab.ingest("id,gross,net\n3,36,30\n4,-48,-40\n")
        declare("gross", -100)
        dq("replay", "things")
        declare("net", -100)
        since = f"{clock.now():%Y-%m-%d}"
        assert "an earlier --since" in dq("reprocess", "things", "--since", since, *WHY, code=2).err
        dq("reprocess", "things", *WHY)
        assert (lab.state()["state"], lab.pairs()) == ("good", [(1, 10), (2, -20), (3, 30), (4, -40)])


@pytest.mark.parametrize("by", ["the backfill", "the source"])
def test_a_new_table_reads_a_replay_that_nobody_corrected_from_its_files(lab, dq, by):
    def declare(alias, least, **more):
        columns = {"id": INTEGER, "n": INTEGER | {"aliases": [alias]}}
        lab.declare(columns=columns, assertions=[floor(least)], gate=OPEN_GATE, **more)

    lab.configure(probation=False)
    declare("gross", 0), lab.ingest(file := "id,gross,net\n1,12,10\n2,-24,-20\n")
    declare("gross", -100), dq("replay", "things"), declare("net", -100, schema_v="v2")
    dq("backfill", "things", "--from", "v1") if by == "the backfill" else lab.ingest(file)
    assert (lab.state()["state"], lab.pairs()) == ("good", [(1, 10), (2, -20)])
    assert len(dq("backfill", "things", "--from", "v1", "--json").lines) == 1

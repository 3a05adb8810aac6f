"""Insight tables that lose their inputs' rows and cannot be built again. There is no dbt project, so no build can."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from functools import partial
from unittest.mock import ANY, patch

import polars as pl
import pytest

from dq_platform import api
from dq_platform.insights import purging, withdrawing
from dq_platform.record.insight_record import INSIGHTS, Build, InsightRecord
from dq_platform.record.notes import PURGE_DUE, Notes
from dq_platform.server.console import insight_cards
from dq_platform.status.index import insight_state
from dq_platform_tests.insights.test_older_builds import COLUMNS, build, catch_up, in_sink, long, prepare, token
from dq_platform_tests.support import TEXT, WHY, files_with, killed_at

ERASE = ("erase", "things", "--where", "who = 'erased@example.com'", *WHY)
SQL = {"type": "sql", "connection_url_env": "BI", "table_name": "a"}
CSV = {"type": "file", "path": "out/a.csv"}


class Killed(BaseException):
    pass


@pytest.fixture
def wrong(lab, monkeypatch):
    """The second of two versions, which the table `a` and its sinks have."""
    monkeypatch.setenv("BI", "sqlite:///bi.db")
    prepare(lab, a=[CSV, SQL])
    version = lab.ingest("who,n\nerased@example.com,2\n")["version"]
    build(lab, "a")
    assert catch_up(lab) == (["a", "a"], [])
    return version


def everywhere(lab):
    """What readers of the lake, the file and the database see."""
    with closing(sqlite3.connect(lab.root / "bi.db")) as database:
        in_sql = [n for (n,) in database.execute("select n from a order by n")]
    return [sorted(pl.read_delta(str(lab.root / "lake/insight/a"))["n"]), in_sink(lab, "a"), in_sql]


def test_a_retraction_empties_only_the_tables_that_read_the_version(lab, dq):
    prepare(lab)
    build(lab, "a")
    wrong = lab.ingest("who,n\nbo,2\n")["version"]
    build(lab, "b", withheld=["a"])
    catch_up(lab)
    assert "insight.b is blocked: it has been emptied" in dq("retract", "things", wrong, *WHY).out
    assert (in_sink(lab, "a"), in_sink(lab, "b")) == ([1], [])
    answer = dq("query", "from insight.b", "--json")
    assert (answer.lines, "has been emptied" in answer.err) == ([], True)
    now = insight_state(lab.project(), "b")
    assert (now.state, now.delta_version, now.sinks_behind, wrong in now.why) == ("blocked", None, {}, True)
    assert list(lab.project().insights.withheld()) == ["a"]
    build(lab, "b")
    assert (catch_up(lab), in_sink(lab, "b")) == ((["b"], []), [1])


def test_a_purge_does_not_stand_for_an_erasure_that_came_while_it_ran(lab, wrong):
    project = lab.project()
    due = partial(Notes(project.database, INSIGHTS).add, PURGE_DUE, delta_version=9)
    due(record="others")
    with patch.object(purging, "publishers", lambda _: due(record="things") or []):
        assert purging.purge(project)
    assert not purging.purge(project)


def test_python_reads_an_insight_table_only_while_its_rows_are_good(lab, dq, wrong):
    at = {"project": lab.root}
    assert api.state("insight.a", **at) == dq("state", "insight.a", "--json").lines[0]
    assert (api.is_safe("insight.a", **at), sorted(api.read("insight.a", **at)["n"])) == (True, [1, 2])
    assert api.scan("insight.a", **at).filter(n=2).select("n").collect().rows() == [(2,)]
    with pytest.raises(api.DqError, match="only for datasets"):
        api.pin("insight.a", "finance", **at)
    dq("retract", "things", wrong, *WHY)
    assert not api.is_safe("insight.a", **at)
    with pytest.raises(api.DqError, match="is blocked: it has been emptied"):
        api.read("insight.a", **at)


@long
@pytest.mark.parametrize(("retracted", "left"), [(0, [2]), (1, []), (2, [2])])
def test_of_snapshots_only_the_one_that_was_read_counts(lab, dq, retracted, left):
    versions = [prepare(lab, "replace"), lab.ingest("who,n\nbo,2\n")["version"]]
    build(lab, "a")
    catch_up(lab)
    versions.append(lab.ingest("who,n\ncy,3\n")["version"])
    dq("retract", "things", versions[retracted], *WHY)
    assert in_sink(lab, "a") == left


def rename(lab, dq, **more):
    dq("rename", "things", "stuff", *WHY)
    (lab.root / "datasets/things.yaml").unlink()
    lab.declare("stuff", columns=COLUMNS, **more)


@long
def test_a_table_follows_the_state_of_an_input_that_was_renamed(lab, dq, wrong):
    rename(lab, dq, assertions=[{"name": "size", "type": "aggregate", "metric": "mean", "column": "n", "max": 1.5}])
    assert insight_state(lab.project(), "a").state == "good"
    dq("rules", "backfill", "stuff", "size", code=ANY)
    dq("rules", "confirm", "stuff", "size", *WHY)
    assert insight_state(lab.project(), "a").state == "suspect"
    assert "insight.a" in dq("impact", "stuff", code=ANY).out
    lab.retract(wrong, "stuff")  # as if `dq retract` were killed before the insights
    assert insight_state(lab.project(), "a").pin is None


@long
def test_private_columns_of_an_input_that_was_renamed_stay_private(lab, dq):
    prepare(lab, a=[CSV])
    build(lab, "a")
    record = lab.project().insights
    made = record.last_try()
    traced = replace(made.tables["a"], origins=[["things.who"], ["things.n"], ["things.who"]])
    record.add(replace(made, tables={"a": traced}))
    rename(lab, dq)
    assert catch_up(lab) == (["a"], [])
    assert pl.read_csv(lab.root / "out/a.csv").rows() == [(token("ada"), 1, token("ada"))]


@long
def test_a_table_whose_input_has_gone_is_not_good_for_a_new_dataset_of_that_name(lab, dq, wrong):
    (lab.root / "datasets/things.yaml").unlink()
    assert insight_state(lab.project(), "a").state == "unknown"
    dq("drop", "things", *WHY)
    lab.declare(columns=COLUMNS)
    lab.ingest("who,n\nzed,7\n")
    lab.ingest("who,n\nerased@example.com,8\n")
    assert insight_state(lab.project(), "a").state == "unknown"
    dq(*ERASE)
    assert (everywhere(lab), files_with(lab.root / "lake", "erased@")) == ([[], [], []], [])


@long
@pytest.mark.parametrize("earlier", [[], ["a"]])
def test_an_erasure_removes_the_table_of_a_build_that_was_killed(lab, dq, earlier):
    prepare(lab, a=[CSV])
    lab.ingest("who,n\nerased@example.com,2\n")
    for table in earlier:
        build(lab, table)
    with killed_at(InsightRecord, "add"):
        build(lab, "b")
    dq(*ERASE)
    assert files_with(lab.root / "lake", "erased@") == []


@long
def test_a_backup_needs_no_table_that_an_erasure_has_removed(lab, dq, wrong, tmp_path):
    build(lab, "b")
    record = lab.project().insights
    record.add(Build("basis", {}, {}, None, "run", {"a": record.served()["a"].id}))  # the model b has gone
    dq(*ERASE)
    assert not (lab.root / "lake/insight/b").exists()
    dq("backup", tmp_path / "backup")


@long
def test_a_restore_does_not_bring_erased_rows_back(lab, dq, wrong, tmp_path):
    dq("backup", tmp_path / "backup")
    dq(*ERASE)
    for folder in (lab.project().declared.home, lab.root / "lake"):
        shutil.rmtree(folder)
    dq("restore", tmp_path / "backup")
    assert (everywhere(lab), files_with(lab.root / "lake", "erased@")) == ([[]] * 3, [])


@long
def test_an_erasure_follows_a_dataset_that_was_renamed_after_the_build(lab, dq, wrong):
    rename(lab, dq)
    dq("erase", "stuff", *ERASE[2:])
    assert (everywhere(lab), files_with(lab.root / "lake", "erased@")) == ([[]] * 3, [])


@long
def test_rows_that_were_misread_go_too(lab, dq, wrong):
    lab.declare(columns=COLUMNS | {"who": TEXT | {"pii": True, "case": "upper"}})
    assert "since been read again" in " ".join(dq("reprocess", "things", *WHY).out.split())
    assert everywhere(lab) == [[]] * 3


@long
@pytest.mark.parametrize("step", ["add", "add_copy"])
@pytest.mark.parametrize("command", [["tidy"], ERASE])
def test_an_erasure_that_is_killed_between_a_commit_and_its_record_is_finished(lab, dq, wrong, step, command):
    with patch.object(InsightRecord, step, side_effect=Killed), pytest.raises(Killed):
        dq(*ERASE)
    assert insight_state(lab.project(), "a").delta_version is None
    dq(*command)
    assert (everywhere(lab), files_with(lab.root / "lake", "erased@")) == ([[]] * 3, [])
    assert (withdrawing.notices(lab.project())[1:], len(lab.project().insights.builds())) == ([], 2)


@long
def test_a_sink_that_is_down_is_named_until_it_has_been_emptied(lab, dq, wrong, monkeypatch):
    monkeypatch.setenv("BI", "sqlite:///dq.yaml/bi.db")
    assert "The sink sql of insight.a may still have" in dq(*ERASE, code=1).out
    assert everywhere(lab) == [[], [], [1, 2]]
    assert insight_state(lab.project(), "a").sinks_behind == {"sql": 1}
    assert "may still have" in dq("state", "insight.a", code=1).out
    lab.ingest("who,n\ncy,\n")  # it is held, so no build can be offered
    (card,) = insight_cards.of(lab.project(), "insight.a")
    assert ("may still have" in str(card), "Catch up" in str(card)) == (True, True)
    dq("sink", "insight.a", code=3)
    monkeypatch.setenv("BI", "sqlite:///bi.db")
    assert "are empty" in dq("sink", "insight.a").out
    assert everywhere(lab) == [[]] * 3
    dq(*ERASE)


@long
@pytest.mark.parametrize("obstacle", ["input", "key", "type"])
def test_a_sink_that_cannot_be_sent_the_new_build_still_loses_the_old_one(lab, wrong, obstacle):
    lab.retract(wrong)
    build(lab, "a", **{"source_dataset": pl.lit("taken")} if obstacle == "type" else {})
    if obstacle == "input":
        lab.ingest("who,n\ncy,\n")
    elif obstacle == "key":
        (lab.root / ".secrets/token.key").unlink()
    catch_up(lab)
    assert everywhere(lab) == [[1], [1] * (obstacle == "type"), []]
    assert "sql" in insight_state(lab.project(), "a").sinks_behind


@long
@pytest.mark.parametrize("ending", ["csv", "parquet", "jsonl"])
def test_a_file_is_emptied_although_its_settings_no_longer_fit(lab, dq, ending):
    sink = {"type": "file", "path": f"out/a.{ending}", "safe": ["who", "name"]}
    prepare(lab, a=[sink])
    lab.ingest("who,n\nerased@example.com,2\n")
    build(lab, "a")
    catch_up(lab)
    assert files_with(lab.root / "out", "erased@")
    lab.configure(insights={"sinks": {"a": [sink | {"columns": ["gone"]}]}})
    dq(*ERASE)
    assert files_with(lab.root / "out", "erased@") == []


@long
def test_sinks_are_emptied_although_the_lake_cannot_be_written(lab, dq, wrong):
    with patch.object(withdrawing, "write_deltalake", side_effect=PermissionError):
        assert "insight.a must be emptied" in dq("retract", "things", wrong, *WHY).err
    assert (everywhere(lab), insight_state(lab.project(), "a").delta_version) == ([[1, 2], [], []], None)

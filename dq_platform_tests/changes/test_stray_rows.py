"""Rows in sinks that the record does not account for: after a restore, a killed rename or a drop."""

import shutil
import sqlite3
from contextlib import closing

import polars as pl
import pytest

from dq_platform.sinks import shipping
from dq_platform_tests.support import PAIR, WHY, killed_at

SINKS = [{"type": "sql", "connection_url_env": "SINK", "table_name": "t"}, {"type": "file", "path": "out"}]


@pytest.fixture(autouse=True)
def sink_url(monkeypatch):
    monkeypatch.setenv("SINK", "sqlite:///sink.db")


def declare(lab, *names, sinks=SINKS):
    for file in lab.root.glob("datasets/*.yaml"):
        file.unlink()
    for name in names:
        lab.declare(name, columns=PAIR, key=["id"], sinks=sinks)


def in_sinks(lab):
    """The dataset and id of each row, which both sinks must agree on."""
    with closing(sqlite3.connect(lab.root / "sink.db")) as sink:
        rows = sorted(sink.execute("select source_dataset, id from t"))
    files = lab.root.glob("out/*.parquet")
    assert sorted((it.stem.split("-")[0], id) for it in files for id in pl.read_parquet(it)["id"]) == rows
    return rows


def restore(lab, dq):
    shutil.rmtree(lab.root / "lake"), shutil.rmtree(lab.root / ".dq")
    dq("restore", lab.root / "backup")


@pytest.fixture
def renamed_since_the_backup(lab, dq):
    declare(lab, "things")
    lab.ingest("id,n\n1,1\n2,2\n"), dq("backup", lab.root / "backup")
    declare(lab, "items")
    dq("rename", "things", "items", *WHY), lab.ingest("id,n\n3,3\n", "items")


@pytest.mark.usefixtures("renamed_since_the_backup")
class TestAfterARestoreFromBeforeARename:
    @pytest.mark.parametrize("yaml_first", [False, True])
    def test_the_old_name_takes_its_sinks_back(self, lab, dq, yaml_first):
        declare(lab, "things") if yaml_first else shutil.rmtree(lab.root / ".secrets", ignore_errors=True)
        restore(lab, dq), declare(lab, "things")
        dq("erase", "things", "--where", "id = 1", *WHY)
        assert in_sinks(lab) == [("things", 2)]

    def test_the_rename_may_be_made_again(self, lab, dq):
        restore(lab, dq), dq("rename", "things", "items", *WHY)
        assert in_sinks(lab) == [("items", 1), ("items", 2)]

    def test_a_dataset_that_has_taken_the_new_name_keeps_its_rows(self, lab, dq):
        restore(lab, dq), declare(lab, "things", "items")
        lab.ingest("id,n\n7,7\n", "items"), dq("sink", "things")
        assert in_sinks(lab) == [("items", 7), ("things", 1), ("things", 2)]


def test_a_dataset_that_the_backup_lacks_loses_the_rows_in_its_sinks(lab, dq):
    declare(lab, "things", sinks=[*SINKS, {"type": "file", "path": "whole.csv"}])
    dq("backup", lab.root / "backup"), lab.ingest("id,n\n1,1\n")
    restore(lab, dq), dq("sink", "things")
    assert (in_sinks(lab), (lab.root / "whole.csv").read_text().split()[1:]) == ([], [])


def test_the_next_shipment_finishes_a_rename_that_was_killed(lab, dq):
    declare(lab, "things")
    lab.ingest("id,n\n1,1\n"), declare(lab, "items")
    with killed_at(shipping, "clear_strays"):
        dq("rename", "things", "items", *WHY)
    dq("sink", "items")
    assert in_sinks(lab) == [("items", 1)]


def test_a_dataset_that_has_taken_the_old_name_keeps_its_rows_while_its_yaml_has_errors(lab, dq):
    declare(lab, "things", sinks=[])
    lab.ingest("id,n\n1,1\n"), declare(lab, "items", sinks=[]), dq("rename", "things", "items", *WHY)
    declare(lab, "things", "items"), lab.ingest("id,n\n7,7\n")
    (file := lab.root / "datasets/things.yaml").write_text(file.read_text() + "\nbogus: 1\n")
    dq("sink", "items")
    assert in_sinks(lab) == [("items", 1), ("things", 7)]


def test_an_erasure_reaches_the_sinks_of_a_dropped_dataset_once_they_are_declared(lab, dq):
    declare(lab, "things", "others")
    lab.ingest("id,n\n1,1\n"), lab.ingest("id,n\n1,1\n", "others"), declare(lab, "others")
    dq("drop", "things", *WHY), declare(lab, "things", sinks=[])
    assert "sink sql of the earlier things" in dq("erase", "things", "--where", "id = 1", *WHY).out
    declare(lab, "things")
    dq("erase", "things", "--where", "id = 1", *WHY)
    assert in_sinks(lab) == [("others", 1)]

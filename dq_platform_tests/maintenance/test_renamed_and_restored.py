"""Renames and restores, together with erasures, children and a new `schema_v`."""

import shutil
from unittest.mock import ANY

import polars as pl
import pytest

from dq_platform_tests.support import PAIR, TEXT, WHY

pytestmark = [pytest.mark.slow, pytest.mark.system]
TWO = "id,n\n1,1\n2,2\n"
ERASE_ONE = ("--where", "id = 1", *WHY)


def declare(lab, *names, **changes):
    for file in lab.root.glob("datasets/*.yaml"):
        file.unlink()
    for name in names:
        lab.declare(name, **{"columns": PAIR, "key": ["id"]} | changes)


def restore(lab, dq):
    shutil.rmtree(lab.root / "lake"), shutil.rmtree(lab.root / ".dq")
    dq("restore", "backup")


def test_a_child_is_looked_up_again_when_another_dataset_is_renamed_to_its_parent(lab, dq):
    def declare_all(*parents):
        declare(lab, *parents)
        rule = {"name": "known", "type": "references", "column": "n", "to": "customers.id"}
        lab.declare(columns=PAIR, key=["id"], assertions=[rule])

    declare_all("customers", "fresh")
    lab.ingest("id,n\n5,5\n", "fresh"), lab.ingest(TWO, "customers"), lab.ingest(TWO)
    dq("rename", "customers", "former", *WHY), declare_all("former", "customers")
    dq("rename", "fresh", "customers", *WHY), dq("backfill", "things", code=ANY)
    assert (lab.column("id", "customers"), lab.column("n")) == ([5], [1, 2])
    assert lab.state()["state"] == "degraded", "both of its rows are orphans"


def test_an_erasure_under_the_old_name_is_refused(lab, dq):
    declare(lab, "things")
    lab.ingest(TWO), dq("rename", "things", "items", *WHY)
    assert "has been renamed" in dq("erase", "things", *ERASE_ONE, code=2).err


def test_an_erasure_between_a_restore_and_the_repeated_rename_reaches_the_renamed_rows(lab, dq):
    declare(lab, "things")
    lab.ingest(TWO), dq("backup", "backup")
    declare(lab, "items"), dq("rename", "things", "items", *WHY), restore(lab, dq)
    dq("erase", "items", *ERASE_ONE), dq("rename", "things", "items", *WHY)
    assert lab.column("id", "items") == [2]


@pytest.mark.parametrize("name", ["fresh", "things"], ids=["before", "after"])
def test_a_restore_erases_nothing_from_a_dataset_whose_name_another_took_later(lab, dq, name):
    declare(lab, "things", "fresh")
    lab.ingest(TWO), lab.ingest("id,n\n1,10\n2,20\n", "fresh")
    name == "fresh" and dq("erase", name, *ERASE_ONE), dq("backup", "backup")
    dq("rename", "things", "former", *WHY), declare(lab, "former", "things"), dq("rename", "fresh", "things", *WHY)
    name == "things" and dq("erase", name, *ERASE_ONE)
    declare(lab, "things", "fresh"), restore(lab, dq)
    assert (lab.pairs(), lab.pairs("fresh")) == ([(1, 1), (2, 2)], [(2, 20)])


def test_a_key_that_was_erased_whole_stays_away_after_a_restore_without_order_by(lab, dq):
    declare(lab, "things", mode="merge", columns=PAIR | {"email": TEXT})
    lab.ingest("id,n,email\n1,1,ann@old.example\n2,2,bob@example.com\n"), dq("backup", "backup")
    lab.ingest("id,n,email\n1,1,ann@example.com\n")
    dq("erase", "things", "--where", "email = 'ann@example.com'", *WHY)
    assert lab.column("email") == ["bob@example.com"]
    restore(lab, dq)
    assert lab.column("email") == ["bob@example.com"]


def test_sinks_keep_their_rows_through_a_rename_while_a_new_table_is_unfilled(lab, dq):
    sinks = [{"type": "file", "path": "out"}]
    declare(lab, "things", sinks=sinks), lab.ingest(TWO)
    declare(lab, "items", sinks=sinks, schema_v="v2")
    dq("rename", "things", "items", *WHY), dq("sink", "items")
    for _ in ("before", "after"):
        assert [id for file in lab.root.glob("out/*.parquet") for id in pl.read_parquet(file)["id"]] == [1, 2]
        dq("backfill", "items", "--from", "v1")


def test_a_retraction_that_cannot_bring_back_a_snapshot_does_not_stop_the_next_one(lab, dq):
    declare(lab, "things", mode="replace")
    lab.ingest(TWO)
    second = lab.ingest("id,n\n3,3\n")["version"]
    dq("backup", "record", "--record-only"), dq("erase", "things", *ERASE_ONE)
    (lab.root / "lake").rename(lab.root / "replica"), shutil.rmtree(lab.root / ".dq")
    dq("restore", "record", "--lake", "replica", code=ANY), dq("retract", "things", second, *WHY, code=2)
    dq("ingest", "things", lab.file("id,n\n4,4\n"))
    assert (lab.pairs(), lab.state()["state"]) == ([(4, 4)], "good")


def test_a_rename_does_not_erase_someone_else_who_has_the_key_of_a_dropped_datasets_subject(lab, dq):
    spec = {"mode": "merge", "columns": PAIR | {"email": TEXT}}
    declare(lab, "things", "fresh", **spec)
    lab.ingest("id,n,email\n1,1,ann@example.com\n")
    lab.ingest("id,n,email\n1,1,bob@example.com\n2,1,cyd@example.com\n", "fresh")
    dq("erase", "things", "--where", "email = 'ann@example.com'", *WHY)
    declare(lab, "fresh", **spec), dq("drop", "things", *WHY)
    declare(lab, "things", **spec), dq("rename", "fresh", "things", *WHY), dq("backfill", "things", code=ANY)
    assert (lab.state()["state"], lab.column("email")) == ("good", ["bob@example.com", "cyd@example.com"])


def test_a_restore_does_not_erase_someone_else_who_has_the_key_of_a_later_datasets_subject(lab, dq):
    spec = {"mode": "merge", "columns": PAIR | {"email": TEXT}}
    declare(lab, "things", **spec)
    lab.ingest("id,n,email\n1,5,bob@example.com\n2,5,cyd@example.com\n"), dq("backup", "backup")
    declare(lab), dq("drop", "things", *WHY), declare(lab, "things", **spec)
    lab.ingest("id,n,email\n1,1,ann@example.com\n")
    dq("erase", "things", "--where", "email = 'ann@example.com'", *WHY), restore(lab, dq)
    assert (lab.state()["state"], lab.column("email")) == ("good", ["bob@example.com", "cyd@example.com"])

"""When another program changes silver's rows, the state is unknown until a person undoes or accepts that."""

from unittest.mock import patch

import polars as pl
import pytest

from dq_platform.tables.delta import DeltaStore
from dq_platform_tests.support import PAIR, WHY

ROWS = [(1, 1), (2, 2)]
CHANGES = {
    "delete": (lambda table: table.delete("id = 1"), [(2, 2)]),
    "update": (lambda table: table.update({"n": "9"}, predicate="id = 1"), [(1, 9), (2, 2)]),
    "insert": (
        lambda table: pl.DataFrame({"id": [7], "n": [7]}).write_delta(
            table, mode="append", delta_write_options={"schema_mode": "merge"}
        ),
        [*ROWS, (7, 7)],
    ),
}
EACH_CHANGE = pytest.mark.parametrize(("change", "changed"), CHANGES.values(), ids=CHANGES)


def served(lab, **more):
    lab.declare(columns=PAIR, key=["id"], sinks=[{"type": "file", "path": "out.csv"}], **more)
    return lab.ingest("id,n\n1,1\n2,2\n")["version"]


def sunk(lab):
    return sorted(pl.read_csv(lab.root / "out.csv").select("id", "n").rows())


@pytest.mark.parametrize("by", ["a write", "the sweeper", "the doctor"])
def test_it_is_noticed(lab, dq, daemon, by):
    served(lab)
    lab.delta().delete("id = 1")
    if by == "a write":
        assert lab.ingest("id,n\n3,3\n")["reason"] == "table_changed"
    else:
        daemon.run("sweeper") if by == "the sweeper" else dq("doctor", code=1)
    state = lab.state()
    assert (state["state"], state["delta_version"], lab.pairs()) == ("unknown", 0, [(2, 2)])
    assert "table_changed" in [each["kind"] for each in dq("alerts", "--json", code=1).lines]


@EACH_CHANGE
@pytest.mark.parametrize("way", ["undo", "accept"])
def test_once_it_is_settled_silver_and_sinks_agree_and_what_waited_follows(lab, dq, change, changed, way):
    served(lab)
    change(lab.delta())
    lab.ingest("id,n\n3,3\n")
    assert sunk(lab) == ROWS
    dq("table", way, "things", *WHY)
    expected = sorted([*(ROWS if way == "undo" else changed), (3, 3)])
    assert (lab.pairs(), sunk(lab), lab.state()["state"]) == (expected, expected, "good")
    assert "nothing to" in dq("table", way, "things", *WHY, code=2).err
    dq("audit", "verify")


@EACH_CHANGE
def test_an_accepted_snapshot_is_served_until_the_next(lab, dq, change, changed):
    served(lab, mode="replace")
    change(lab.delta())
    dq("table", "accept", "things", *WHY)
    assert (lab.pairs(), sunk(lab), lab.state()["state"]) == (changed, changed, "good")
    lab.retract(lab.ingest("id,n\n5,5\n")["version"])
    assert lab.pairs() == changed


def test_a_snapshot_is_not_retracted_while_an_accepted_change_keeps_its_rows(lab, dq):
    lab.declare(columns=PAIR, mode="replace")
    lab.ingest("id,n\n1,1\n")
    wrong = lab.ingest("id,n\n2,2\n3,3\n")["version"]
    lab.delta().delete("id = 2")
    dq("table", "accept", "things", *WHY)
    accepted = lab.state()["version"]
    assert accepted in dq("retract", "things", wrong, *WHY, code=2).err
    lab.retract(accepted)
    lab.retract(wrong)
    assert (lab.pairs(), lab.state()["state"]) == ([(1, 1)], "good")


def test_a_change_that_is_hidden_behind_a_compaction_is_noticed(lab, dq):
    served(lab)
    lab.ingest("id,n\n3,3\n")
    lab.delta().delete("id = 1")
    lab.delta().optimize.compact()
    assert "DELETE" in lab.runner().recover()


@pytest.mark.parametrize(("theirs", "reason"), [("compact", None), ("delete", "table_changed")])
def test_a_commit_that_comes_just_before_ours_is_looked_at_first(lab, theirs, reason):
    served(lab)
    lab.ingest("id,n\n3,3\n")
    write = DeltaStore.write

    def overtaken(*arguments, **options):
        patch.stopall()
        lab.delta().optimize.compact() if theirs == "compact" else lab.delta().delete("id = 3")
        return write(*arguments, **options)

    patch.object(DeltaStore, "write", overtaken).start()
    assert lab.ingest("id,n\n4,4\n")["reason"] == reason
    assert lab.column("id") == ([1, 2] if reason else [1, 2, 3, 4])


def with_a_child(lab, mode="append"):
    served(lab, mode=mode)
    rule = {"name": "known", "type": "references", "column": "n", "to": "things.id"}
    lab.declare("child", columns=PAIR, mode=mode, assertions=[rule])
    lab.ingest("id,n\n1,1\n2,2\n3,2\n", "child")


@pytest.mark.parametrize(("way", "state"), [("undo", "good"), ("accept", "degraded")])
def test_children_are_in_doubt_until_a_change_to_their_parent_is_settled(lab, dq, daemon, way, state):
    with_a_child(lab)
    assert lab.state("child")["state"] == "good"
    lab.delta().delete("id = 1")
    assert lab.check("id,n\n4,2\n", "child")["reason"] == "unknown"
    assert (daemon.tick("sweeper"), daemon.tick("sweeper"), lab.state("child")["state"]) == ([], [], "unknown")
    dq("table", way, "things", *WHY)
    assert lab.state("child")["state"] == state


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_accepted_rows_are_looked_up_in_their_parent(lab, dq, mode):
    with_a_child(lab, mode)
    for change, state in (({"n": "99"}, "degraded"), ({"id": "7"}, "degraded"), ({"n": "1"}, "good")):
        lab.delta("child").update(change, predicate="id >= 3")
        dq("table", "accept", "child", *WHY)
        assert lab.state("child")["state"] == state
    lab.delta().delete("id = 1")
    dq("table", "accept", "things", *WHY)
    assert lab.state("child")["state"] == "degraded"


@pytest.mark.parametrize("mode", ["append", "replace"])
@pytest.mark.parametrize("by", ["the source", "a backfill"])
def test_a_new_table_is_not_good_without_a_change_that_the_old_one_accepted(lab, dq, mode, by):
    served(lab, mode=mode)
    lab.delta().delete("id = 1")
    dq("table", "accept", "things", *WHY)
    accepted = lab.state()["version"]
    lab.declare(columns=PAIR, key=["id"], mode=mode, schema_v="v2")
    lab.ingest("id,n\n1,1\n2,2\n") if by == "the source" else dq("backfill", "things", "--from", "v1", code=1)
    assert (lab.state()["state"], lab.state()["held"]) == ("blocked", [accepted])


def test_an_accepted_change_to_appended_rows_cannot_be_retracted(lab, dq):
    served(lab)
    lab.delta().delete("id = 1")
    dq("table", "accept", "things", *WHY)
    assert "no rows of its own" in " ".join(dq("retract", "things", lab.state()["version"], *WHY, code=2).err.split())


def test_a_column_of_a_type_that_cannot_be_declared_can_only_be_undone(lab, dq):
    served(lab)
    small = pl.DataFrame({"id": [7], "small": pl.Series([1], dtype=pl.Int32)})
    small.write_delta(lab.delta(), mode="append", delta_write_options={"schema_mode": "merge"})
    assert "small" in dq("table", "accept", "things", *WHY, code=2).err
    dq("table", "undo", "things", *WHY)
    assert (lab.pairs(), lab.state()["state"]) == (ROWS, "good")


@pytest.mark.parametrize("by", ["a write", "the sweeper", "the doctor"])
def test_a_data_file_that_is_gone_is_noticed_and_bronze_can_fill_a_new_table(lab, dq, daemon, by):
    lab.declare(columns=PAIR)
    lab.ingest("id,n\n1,1\n2,2\n")
    (file,) = lab.root.glob("lake/silver/**/*.parquet")
    kept = file.rename(lab.root / "aside")
    if by == "the sweeper":
        daemon.tick("sweeper")
    else:
        dq("doctor", code=1) if by == "the doctor" else dq("ingest", "things", lab.file("id,n\n3,3\n"))
    assert (lab.state()["state"], lab.state()["delta_version"]) == ("unknown", None)
    assert "put that file back" in " ".join(dq("table", "undo", "things", *WHY, code=2).err.split())
    lab.declare(columns=PAIR, schema_v="v2")
    dq("backfill", "things", "--from", "v1")
    assert lab.pairs()[:2] == ROWS
    lab.declare(columns=PAIR)
    kept.rename(file)
    assert (lab.runner().recover(), lab.state()["state"]) == (None, "good")

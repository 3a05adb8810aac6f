"""Corruption windows, suspect marks and retraction."""

from unittest.mock import patch

import polars as pl
import pytest

from dq_platform import api
from dq_platform.actions import rule_life
from dq_platform.history import backfill
from dq_platform.record.decisions import Decisions
from dq_platform.tables.delta import DeltaStore
from dq_platform_tests.support import INTEGER

COLUMNS = {"id": INTEGER, "n": INTEGER}
SMALL = {"name": "small", "type": "aggregate", "metric": "max", "column": "n", "max": 10}
WHY = ("--reason", "because")


def send(lab, id, n, name="things"):
    return lab.ingest(f"id,n\n{id},{n}\n", name)["version"]


def discover(lab, **spec):
    lab.declare(**{"columns": COLUMNS, "key": ["id"], "assertions": [SMALL]} | spec)
    backfill.backfill(lab.project(), "things", "small")
    rule_life.confirm(lab.project(), "things", "small", "found")


def reached(dq, code=1):
    (found,) = dq("impact", "--json", code=code).lines
    return {each["name"]: (each["is_suspect"], each["items"]) for each in found["reached"]}, found


def test_marks_go_any_number_of_hops_and_no_later_run_clears_them(anywhere, dq):
    lab = anywhere
    lab.declare(columns=COLUMNS, key=["id"], sinks=[{"type": "file", "path": "out"}])
    lab.declare(
        "lookups",
        columns=COLUMNS,
        assertions=[{"name": "known", "type": "references", "column": "id", "to": "things.id"}],
    )
    lab.declare("report", columns=COLUMNS, mode="replace", upstream=["lookups"])
    good = send(lab, 1, 1)
    send(lab, 1, 0, "lookups")
    send(lab, 1, 0, "report")
    api.pin("things", "early bird")
    bad = [send(lab, 2, 99), send(lab, 3, 99)]
    fine, looked_up, reported = send(lab, 4, 1), send(lab, 1, 1, "lookups"), send(lab, 1, 1, "report")
    dq("sink", "things")
    assert (dq("pin", "things", "--consumer", "finance").out, len(api.read("report", consumer="board"))) == ("3\n", 1)

    discover(lab, sinks=[{"type": "file", "path": "out"}])
    now = lab.state()
    assert (now["state"], now["suspect"], now["last_known_good"], now["delta_version"]) == ("suspect", bad, good, 0)
    assert api.read("things")["id"].to_list() == [1]
    found, whole = reached(dq)
    assert [found[name] for name in ("things", "lookups", "report", "things/parquet")] == [
        (True, bad),
        (True, [looked_up]),
        (True, [reported]),
        (True, bad),
    ]
    assert ({"finance", "board", "early bird"} & set(found), whole["spans"][0]["first_passing"]) == (
        {"finance", "board"},
        fine,
    )
    assert any("report is made elsewhere" in gap for gap in whole["gaps"])

    assert "It is not safe yet" in dq("rules", "close", "things", "small", *WHY, code=2).err
    assert "`dq retract`" in dq("dismiss", "things", bad[0], *WHY, code=2).err
    for version in bad:
        dq("retract", "things", version, *WHY)
    assert (lab.state()["state"], lab.state()["last_known_good"], api.read("things")["id"].sort().to_list()) == (
        "good",
        fine,
        [1, 4],
    )
    assert pl.read_parquet(lab.root / "out")["id"].sort().to_list() == [1, 4]
    send(lab, 4, 2, "lookups")
    send(lab, 1, 2, "report")
    lab.declare("lookups", columns=COLUMNS)
    assert [lab.state(name)["state"] for name in ("lookups", "report")] == ["suspect"] * 2

    dq("retract", "lookups", looked_up, *WHY)
    assert [lab.state(name)["state"] for name in ("lookups", "report")] == ["good", "suspect"]
    send(lab, 1, 3, "report")
    assert not any(is_suspect for is_suspect, _ in reached(dq, code=0)[0].values())
    dq("rules", "close", "things", "small", *WHY)
    assert (lab.state("report")["state"], dq("impact", "--json").lines) == ("good", [])


def test_a_person_can_dismiss_a_mark_and_one_that_comes_later_is_new(lab, dq):
    lab.declare(columns=COLUMNS, key=["id"])
    lab.declare("report", columns=COLUMNS, upstream=["things"])
    send(lab, 1, 99)
    first = send(lab, 1, 1, "report")
    discover(lab)
    dq("dismiss", "report", first, *WHY)
    assert lab.state("report")["state"] == "good"
    second, still_wrong = send(lab, 2, 1, "report"), send(lab, 2, 99)
    assert (lab.state("report")["suspect"], lab.state()["suspect"][1:], lab.state()["last_known_good"]) == (
        [second],
        [still_wrong],
        None,
    )
    dq("clear", "report", *WHY)
    assert lab.state("report")["state"] == "good"


def test_retraction_is_one_commit_that_keeps_bronze_and_frees_keys(lab, dq):
    lab.declare(columns=COLUMNS | {"day": {"type": "date"}}, key=["id"], partition_by="day")
    wrong = lab.file("id,n,day\n1,100,2026-01-01\n2,200,\n", "landing/things/a.csv")
    version = lab.ingest(wrong)["version"]
    send(lab, 3, 3)
    assert lab.ingest("id,n\n1,1\n2,2\n")["errors"] == {"KEY_CONFLICT": 2}
    dq("retract", "things", version, *WHY)
    assert (lab.delta().version(), lab.column("id")) == (2, [3])
    assert (lab.project().lake.root / lab.record().versions.get(version).bronze).size()
    dq("retract", "things", version, *WHY)
    assert lab.delta().version() == 2

    wrong.touch()
    dq("run", "things", code=1)
    dq("backfill", "things", version, code=1)
    assert lab.column("id") == [3]
    assert (lab.ingest("id,n\n1,1\n2,2\n")["decision"], lab.column("n"), lab.state()["state"]) == (
        "promoted",
        [3, 1, 2],
        "good",
    )


def test_a_retracted_file_can_be_ingested_again_under_the_promoted_rule(lab, dq):
    lab.declare(columns=COLUMNS, key=["id"])
    file = lab.file("id,n\n1,1\n2,99\n")
    version = lab.ingest(file)["version"]
    discover(lab, assertions=[{"name": "small", "type": "between", "column": "n", "max": 10}], gate={"ceiling": 1})
    dq("rules", "promote", "things", "small", *WHY)
    dq("retract", "things", version, *WHY)
    assert lab.state()["state"] == "unknown"
    assert (lab.ingest(file)["errors"], lab.column("n"), lab.state()["state"]) == ({"SMALL": 1}, [1], "good")
    dq("rules", "close", "things", "small", *WHY)


def test_retracting_a_snapshot_brings_back_the_one_before(lab, dq):
    lab.declare(columns=COLUMNS, mode="replace", sinks=[{"type": "file", "path": "all.parquet"}])
    first, second, third = (send(lab, id, 1) for id in (1, 2, 3))
    served = []
    for version in (second, third, first):
        dq("retract", "things", version, *WHY)
        served.append(
            (
                lab.column("id"),
                pl.read_parquet(lab.root / "all.parquet")["id"].to_list(),
                lab.state()["last_known_good"],
            )
        )
    assert served == [([3], [3], third), ([1], [1], first), ([], [], None)]


@pytest.mark.parametrize("mode", ["append", "replace"])
@pytest.mark.parametrize("step", [(DeltaStore, "_commit"), (Decisions, "add")], ids=["before the commit", "after it"])
def test_a_retraction_that_crashes_is_finished_by_the_next_writer(lab, mode, step):
    lab.declare(columns=COLUMNS, mode=mode)
    first, second = send(lab, 1, 1), send(lab, 2, 2)
    with patch.object(*step, side_effect=OSError), pytest.raises(OSError):
        lab.retract(second)
    assert lab.state()["state"] != "good"
    assert (lab.runner().recover(), lab.delta().version()) == (None, 2)
    assert (lab.column("id"), lab.state()["state"], lab.state()["last_known_good"]) == ([1], "good", first)

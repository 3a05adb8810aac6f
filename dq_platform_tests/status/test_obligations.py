"""A dataset is not good while anything is owed about a version that it serves, however old that version is."""

import pytest

from dq_platform.ingest.runner import Runner
from dq_platform_tests.support import INTEGER, OPEN_GATE, PAIR, WHY, floor, killed_at, later

KNOWN = {"name": "known", "type": "references", "column": "n", "to": "parent.id"}


def owed(lab):
    state = lab.state()
    return state["state"], [(each["kind"], each["version"]) for each in state["owed"]]


def family(lab, mode="append", **child):
    lab.declare("parent", mode=mode, columns={"id": INTEGER}, key=["id"])
    lab.declare(columns=PAIR, key=["id"], assertions=[KNOWN], **child)


def incidents(dq):
    return [
        (each["kind"], each["severity"]) for each in dq("alerts", "--json", code=1).lines if each["kind"] != "unguarded"
    ]


@pytest.mark.parametrize(("n", "state"), [(5, "good"), (999, "degraded")])
def test_rows_that_were_served_unjudged_are_judged_when_their_parent_comes(lab, n, state):
    family(lab, tier=2)
    first = lab.ingest(f"id,n\n1,{n}\n")["version"]
    assert owed(lab) == ("unknown", [("unjudged", first)])
    lab.ingest("id\n5\n", "parent")
    second = lab.ingest("id,n\n2,5\n")["version"]
    assert (lab.state()["state"], lab.state()["last_known_good"]) == (state, second if state == "good" else None)


@pytest.mark.slow
@pytest.mark.system
@pytest.mark.parametrize(("least", "after"), [(0, ("good", [])), (10, ("degraded", ["failing_rows"]))])
def test_doubt_outlasts_good_versions_until_the_sweeper_can_judge(lab, daemon, least, after):
    switch = lab.file("", "broken")
    lab.file(
        f"import os\nimport pandera.polars as pa\nassert not os.path.exists({str(switch)!r})\n"
        f"class Model(pa.DataFrameModel):\n    n: int = pa.Field(ge={least})\n",
        "own.py",
    )
    lab.declare(tier=2, columns=PAIR, assertions=[{"name": "own", "type": "pandera", "model": "own:Model"}])
    first = lab.ingest("id,n\n1,5\n")["version"]
    daemon.run("sweeper")
    switch.unlink()
    lab.ingest("id,n\n2,50\n")
    assert (owed(lab), lab.state()["delta_version"]) == (("unknown", [("unjudged", first)]), None)
    with later(hours=1):
        assert [run.success for run in daemon.run("sweeper")] == [True]
        assert (lab.state()["state"], [kind for kind, _ in owed(lab)[1]]) == after
    with later(days=2):
        assert daemon.tick("sweeper") == []


def test_rows_whose_doubt_was_dismissed_are_still_looked_up_when_their_parent_comes(lab, dq):
    family(lab, tier=2)
    dq("dismiss", "things", version := lab.ingest("id,n\n1,999\n")["version"], *WHY)
    assert owed(lab) == ("good", [])
    lab.ingest("id\n5\n", "parent")
    assert owed(lab) == ("degraded", [("failing_rows", version)])


def test_a_snapshot_that_a_retraction_brings_back_is_judged_at_once(lab):
    lab.declare("parent", columns={"id": INTEGER}, key=["id"])
    lab.declare(columns=PAIR, mode="replace", tier=2, assertions=[KNOWN])
    first, second = (lab.ingest(f"id,n\n1,{n}\n")["version"] for n in (999, 5))
    lab.ingest("id\n5\n", "parent")
    lab.retract(second)
    assert owed(lab) == ("degraded", [("failing_rows", first)])


@pytest.fixture
def corrected(lab):
    lab.declare(columns=PAIR, key=["id"], gate=OPEN_GATE)
    return lab.ingest("id,n\n1,1\n")["version"], lab.ingest("id,n\n1,2\n2,2\n")["version"]


def test_a_correction_that_was_not_applied_degrades_and_raises_a_ticket(lab, dq, corrected):
    lab.ingest("id,n\n3,3\n")
    assert owed(lab) == ("degraded", [("stale_rows", corrected[1])])
    assert incidents(dq) == [("unsettled", "ticket")]
    dq("dismiss", "things", corrected[1], *WHY)
    assert (owed(lab), incidents(dq)) == (("good", []), [])
    lab.ingest("id,n\n1,2\n4,4\n")
    assert owed(lab) == ("good", []), "the same correction has been declined"
    assert lab.ingest("id,n\n1,9\n5,5\n")["version"] == owed(lab)[1][0][1]


def test_a_correction_is_settled_by_serving_it(lab, dq, corrected):
    dq("retract", "things", corrected[0], *WHY)
    assert lab.state()["state"] == "degraded"
    dq("replay", "things", "--condemned", *WHY)
    assert (lab.pairs(), owed(lab)) == ([(1, 2), (2, 2)], ("good", []))


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_two_values_for_one_key_in_one_file_are_not_good(lab, mode):
    lab.declare(columns=PAIR, key=["id"], gate=OPEN_GATE, mode=mode)
    version = lab.ingest("id,n\n1,1\n1,2\n")["version"]
    assert owed(lab) == ("degraded", [("stale_rows", version)])
    lab.ingest("id,n\n2,2\n")
    assert lab.state()["state"] == ("good" if mode == "replace" else "degraded")


def test_a_dismissed_snapshot_can_come_again(lab, dq):
    lab.declare(columns=PAIR, key=["id"], gate=OPEN_GATE, mode="replace")
    dq("dismiss", "things", lab.ingest("id,n\n1,1\n1,2\n")["version"], *WHY)
    lab.ingest("id,n\n2,2\n")
    lab.ingest("id,n\n1,1\n1,2\n")
    assert (lab.pairs(), owed(lab)) == ([(1, 1)], ("good", []))


def test_rows_that_gave_way_to_a_retracted_version_are_missed(lab, dq):
    lab.declare(columns=PAIR, key=["id"])
    first, second = lab.ingest("id,n\n1,1\n")["version"], lab.ingest("id,n\n1,1\n2,2\n")["version"]
    lab.retract(first)
    assert owed(lab) == ("degraded", [("missing_rows", second)])
    dq("replay", "things", "--condemned", *WHY)
    assert (lab.pairs(), owed(lab)) == ([(1, 1), (2, 2)], ("good", []))


@pytest.mark.parametrize("mode", ["replace", "append"])
def test_children_are_degraded_for_as_long_as_they_are_orphans(engine_lab, mode):
    lab = engine_lab
    family(lab, mode)
    lab.ingest("id\n6\n", "parent")
    both = lab.ingest("id\n5\n6\n", "parent")["version"]
    sound, orphaned = lab.ingest("id,n\n1,6\n")["version"], lab.ingest("id,n\n2,6\n3,5\n")["version"]
    lab.ingest("id\n6\n7\n", "parent") if mode == "replace" else lab.retract(both, "parent")
    assert (owed(lab), lab.state()["last_known_good"]) == (("degraded", [("failing_rows", orphaned)]), sound)
    lab.ingest("id\n6\n5\n8\n", "parent")
    assert (owed(lab), lab.state()["last_known_good"]) == (("good", []), orphaned)


def test_children_are_in_doubt_from_the_moment_that_their_parent_shrinks(lab, daemon):
    family(lab, "replace")
    lab.ingest("id\n5\n", "parent")
    version = lab.ingest("id,n\n1,5\n")["version"]
    with killed_at(Runner, "follow_up"):
        lab.ingest("id\n6\n", "parent")
    assert owed(lab) == ("unknown", [("unchecked", version)])
    daemon.run("sweeper")
    assert owed(lab) == ("degraded", [("failing_rows", version)])


def test_an_override_lasts_while_served_rows_fail_although_as_many_others_now_pass(lab, dq):
    def declare(rule, ceiling):
        lab.declare(columns=PAIR, assertions=[rule], gate={"ceiling": ceiling})

    lab.configure(probation=False)
    declare(floor(0), 0.1)
    version = lab.ingest(file := lab.file("id,n\n1,-1\n2,1\n"))["version"]
    dq("override", "things", version, "--for", "1h", *WHY)
    declare({"name": "floor", "type": "between", "column": "n", "max": 0}, 0.9)
    lab.ingest(file)
    with later(hours=2):
        assert (lab.pairs(), lab.state()["state"]) == ([(2, 1)], "blocked")
        declare(floor(0), 0.9)
        lab.ingest(file)
        assert lab.state()["state"] == "good"


def test_retracting_a_repeat_leaves_the_last_good_version_where_it_was(lab):
    cap = {"name": "cap", "type": "aggregate", "metric": "max", "column": "n", "max": 9}
    lab.declare(columns=PAIR, gate=OPEN_GATE, tier=2, assertions=[floor(0), cap])
    repeat = [lab.ingest(f"id,n\n{rows}")["version"] for rows in ("1,1\n2,2\n", "2,2\n1,1\n")][-1]
    good = lab.ingest("id,n\n3,3\n")["version"]
    lab.ingest("id,n\n4,-1\n"), lab.retract(repeat)
    assert (lab.state()["state"], lab.state()["last_known_good"]) == ("unknown", good)

"""Sequences of ordinary acts, none of which may end with bad rows called good."""

import getpass
import sqlite3
from contextlib import closing

from dq_platform.actions import rule_life
from dq_platform.history import backfill
from dq_platform_tests.history.test_windows import COLUMNS, SMALL, WHY, discover, send
from dq_platform_tests.support import OPEN_GATE, later

KEYED = {"columns": COLUMNS, "key": ["id"]}
TINY = {"name": "tiny", "type": "between", "column": "n", "max": 10}


def test_a_replay_needs_the_team_and_an_export(lab, dq):
    lab.declare(**KEYED, assertions=[TINY], owner="ours")
    lab.ingest(file := lab.file("id,n\n1,1\n2,99\n"))
    assert "no export" in dq("replay", "things", file, code=2).err
    dq("quarantine", "things", "--export", "rows.csv")
    lab.configure(teams={"ours": {"members": ["someone else"]}})
    assert "may not replay" in dq("replay", "things", "rows.csv", code=2).err
    assert (lab.column("id"), dq("audit", "--json").lines[-1]["kind"]) == ([], "refused")


def test_withdrawing_an_edit_leaves_the_window_and_withdrawing_the_rule_ends_its_power(lab, dq):
    lab.declare(**KEYED)
    send(lab, 1, 99)
    discover(lab)
    dq("rules", "promote", "things", "small", *WHY)
    lab.declare(**KEYED, assertions=[SMALL | {"max": 0}])
    assert "things is suspect" in dq("rules", "withdraw", "things", "small", *WHY).out
    lab.declare(**KEYED, assertions=[SMALL])
    assert "void. things is good" in dq("rules", "withdraw", "things", "small", *WHY).out
    lab.declare(**KEYED, assertions=[SMALL | {"name": "renamed"}])
    send(lab, 2, 99)
    assert (lab.column("id"), lab.state()["advising"]) == ([1, 2], {"renamed": "demoted"})


def test_a_window_runs_on_after_its_rule_is_changed_or_deleted(lab):
    lab.declare(**KEYED)
    first = send(lab, 1, 99)
    discover(lab)
    lab.declare(**KEYED, assertions=[SMALL | {"max": 9}])
    second = send(lab, 2, 99)
    lab.declare(**KEYED)
    unjudged = send(lab, 3, 99)
    lab.declare(**KEYED, assertions=[SMALL | {"max": 9}])
    send(lab, 4, 1)
    assert lab.state()["suspect"] == [first, second, unjudged]


def test_a_window_outlives_its_dataset_until_its_old_owner_closes_it(lab, dq):
    lab.declare(**KEYED, owner="ours")
    lab.declare("report", columns=COLUMNS, mode="replace", upstream=["things"])
    send(lab, 1, 99)
    send(lab, 1, 1, "report")
    discover(lab, owner="ours")
    lab.declare("report", columns=COLUMNS, mode="replace")
    (lab.root / "datasets/things.yaml").unlink()
    close = "rules", "close", "things", "small", *WHY
    assert "It is not safe yet" in dq(*close, code=2).err
    dq("clear", "report", *WHY)
    lab.configure(teams={"ours": {"members": ["someone else"]}, "theirs": {"members": [getpass.getuser()]}})
    assert "may not close" in dq(*close, code=2).err
    lab.configure(teams={"ours": {"members": [getpass.getuser()]}})
    dq(*close)
    assert (dq("impact", "--json").lines, dq("audit", "--json").lines[-1]["kind"]) == ([], "close")
    assert "There is no dataset" in dq(*close, code=2).err


def test_a_window_reaches_back_past_the_look_back(lab):
    lab.declare(**KEYED)
    versions = []
    for id, (days, n) in enumerate([(200, 99), (100, 1), (40, 99), (20, 99)]):
        with later(days=-days):
            versions.append(send(lab, id, n))
    discover(lab)
    assert lab.state()["suspect"] == versions[2:]


def test_a_false_positive_excuses_only_that_version_of_the_rule(lab, dq):
    lab.declare(**KEYED)
    version = send(lab, 1, 99)
    lab.declare(**KEYED, assertions=[SMALL | {"max": 0}])
    backfill.backfill(lab.project(), "things", "small")
    dq("rules", "false-positive", "things", "small", version, *WHY)
    discover(lab)
    assert lab.state()["suspect"] == [version]


def test_a_failure_after_a_window_has_closed_needs_a_new_answer(lab, dq):
    lab.declare(**KEYED, mode="replace")
    bad = send(lab, 1, 99)
    discover(lab, mode="replace")
    fix = send(lab, 1, 1)
    rule_life.close(lab.project(), "things", "small", "replaced")
    assert f"{bad}, which was found to be bad" in dq("retract", "things", fix, *WHY, code=2).err
    send(lab, 1, 98)
    assert "a discovery or a bad rule" in dq("rules", "promote", "things", "small", *WHY, code=2).err


def test_a_snapshot_that_was_served_twice_is_retracted_for_good(lab, dq):
    lab.declare(**KEYED, mode="replace")
    first, second, _ = send(lab, 1, 1), send(lab, 2, 2), send(lab, 1, 1)
    dq("retract", "things", first, *WHY)
    assert (lab.column("id"), lab.state()["last_known_good"]) == ([2], second)
    dq("retract", "things", second, *WHY)
    assert (lab.column("id"), lab.state()["state"]) == ([], "unknown")
    send(lab, 1, 1)
    assert (lab.column("id"), dq("audit", "--json").lines[-1]["kind"]) == ([1], "reinstate")


def test_a_version_goes_only_after_the_replay_of_its_rows(lab, dq):
    lab.declare(**KEYED, assertions=[TINY], gate=OPEN_GATE)
    version = lab.ingest("id,n\n1,1\n2,99\n")["version"]
    lab.declare(**KEYED)
    replay = dq("replay", "things", "--json").lines[0]["version"]
    assert replay in dq("retract", "things", version, *WHY, code=2).err
    for each in (replay, version):
        dq("retract", "things", each, *WHY)
    assert lab.column("id") == []


def test_rows_that_clashed_with_a_retracted_version_are_missed(lab, dq):
    lab.declare(**KEYED, gate=OPEN_GATE)
    wrong = lab.ingest("id,n\n1,100\n2,200\n")["version"]
    lab.ingest("id,n\n8,8\n8,8\n")
    amended, resent = (lab.ingest(f"id,n\n{lines}")["version"] for lines in ("1,1\n3,3\n", "2,200\n4,4\n"))
    told = dq("retract", "things", wrong, *WHY).out
    assert (told.count("--version"), lab.state()["state"]) == (2, "degraded")
    dq("replay", "things", "--condemned", "--version", amended, *WHY)
    assert resent in lab.state()["why"]
    dq("dismiss", "things", resent, *WHY)
    assert (sorted(lab.column("n")), lab.state()["state"]) == ([1, 3, 4, 8], "good")


def test_going_back_to_an_earlier_rule_is_a_change_like_any_other(lab, dq):
    lab.declare(**KEYED, assertions=[SMALL | {"max": 100}])
    send(lab, 1, 1)
    lab.declare(**KEYED, assertions=[SMALL])
    backfill.backfill(lab.project(), "things", "small")
    dq("rules", "promote", "things", "small", *WHY)
    lab.declare(**KEYED, assertions=[SMALL | {"max": 100}])
    assert lab.ingest("id,n\n2,50\n")["reason"] == "blocked"


def test_a_later_act_does_not_hide_that_the_end_of_the_log_was_cut_off(lab, dq):
    lab.declare(**KEYED, assertions=[SMALL])
    held = send(lab, 1, 99)
    lab.declare(**KEYED)
    send(lab, 2, 1)
    with closing(sqlite3.connect(lab.root / ".dq/state.db")) as database:
        database.executescript("DROP TRIGGER acts_no_delete; DELETE FROM acts WHERE kind = 'retire'")
    dq("audit", "verify", code=1)
    dq("dismiss", "things", held, *WHY)
    dq("audit", "verify", code=1)


def test_without_a_key_rows_of_a_held_version_are_not_served_ahead_of_it(lab, dq):
    lab.declare(columns=COLUMNS, assertions=[TINY])
    held = lab.ingest("id,n\n1,1\n2,99\n")["version"]
    dq("quarantine", "things", "--export", "rows.csv")
    lab.file((lab.root / "rows.csv").read_text().replace(",99,", ",9,"), "rows.csv")
    assert "served twice" in dq("replay", "things", "rows.csv", code=2).err
    dq("override", "things", held, "--for", "1h", *WHY)
    dq("replay", "things", "rows.csv")
    assert (lab.column("n"), lab.state()["held"]) == ([1, 9], [])

"""Rows that are older than one with their key which an erasure has taken or filtered."""

import polars as pl
import pytest

from dq_platform.ingest.runner import Runner
from dq_platform_tests.changes.test_erasing import COLUMNS, GONE, erase, people, traces
from dq_platform_tests.changes.test_stray_rows import restore
from dq_platform_tests.support import TEXT, WHY, files_with, killed_at, later

pytestmark = [pytest.mark.slow, pytest.mark.system]
ORDERED = {"mode": "merge", "merge": {"order_by": "n"}}
OLDER = "maiden.name@example.com"
BOTH = pytest.mark.parametrize("settings", [ORDERED, {"mode": "merge"}], ids=["by a column", "by arrival"])


def send(lab, *rows):
    return lab.ingest("id,email,n\n" + "".join(f"{row}\n" for row in rows))["version"]


def state(lab):
    return lab.state()["state"], "erased subject" in lab.state()["why"]


def test_a_late_change_does_not_bring_back_a_row_that_was_erased(engine_lab, dq, monkeypatch):
    monkeypatch.chdir((lab := engine_lab).root)
    people(lab, **ORDERED)
    send(lab, f"1,{GONE},10", "2,b@example.com,10"), erase(dq)
    send(lab, "1,maiden.name@example.com,9", "3,c@example.com,1")
    assert (lab.pairs(), state(lab)) == ([(2, 10), (3, 1)], ("good", False))
    assert files_with(lab.root / "lake", "maiden") == []
    send(lab, "1,heir@example.com,11")
    assert (lab.pairs()[0], state(lab)) == ((1, 11), ("good", False))


def test_times_are_compared_as_times(lab, dq):
    people(lab, **ORDERED, columns=COLUMNS | {"n": {"type": "timestamp"}}, assertions=[])
    send(lab, f"1,{GONE},2026-01-02T00:00:00Z", f"2,{GONE},2026-01-02T00:00:00Z"), erase(dq)
    send(lab, "1,a@example.com,2026-01-02T01:00:00+02:00", "2,b@example.com,2026-01-01T23:00:00-02:00")
    assert lab.column("id") == [2]


def test_a_late_change_that_is_older_than_a_filtered_one_is_owed_until_a_newer_comes(lab, dq):
    people(lab, **ORDERED)
    erase(dq), send(lab, f"1,{GONE},5", "2,b@example.com,1")
    assert state(lab) == ("good", False)
    with killed_at(Runner, "follow_up"):
        send(lab, "1,a@example.com,3")
    assert (state(lab), traces(lab)) == (("degraded", True), [])
    send(lab, "1,heir@example.com,6")
    assert state(lab) == ("good", False)


@BOTH
def test_a_retraction_that_brings_back_a_row_from_before_theirs_is_owed(lab, dq, settings):
    people(lab, **settings)
    send(lab, "1,a@example.com,1")
    theirs = send(lab, f"1,{GONE},2", "2,b@example.com,1")
    heir = send(lab, "1,heir@example.com,3")
    erase(dq)
    assert state(lab) == ("good", False)
    lab.retract(heir)
    assert (lab.pairs(), state(lab)) == ([(1, 1), (2, 1)], ("degraded", True))
    dq("dismiss", "things", theirs, *WHY)
    assert state(lab) == ("good", False)


def test_a_held_version_whose_erased_change_is_newer_than_a_row_served_since_is_owed(lab, dq):
    people(lab, **ORDERED, gate={"approval": True})
    held = send(lab, f"1,{GONE},5", "2,b@example.com,1")
    erase(dq), lab.approve(send(lab, "1,a@example.com,3")), lab.approve(held)
    assert state(lab) == ("degraded", True)


def test_a_change_of_theirs_that_was_set_aside_stays_owed(lab, dq):
    people(lab, mode="merge")
    send(lab, "1,a@example.com,1"), send(lab, f"1,{GONE},-2", "2,b@example.com,1"), erase(dq)
    assert state(lab) == ("degraded", True)
    erase(dq, where="id = 1")
    assert state(lab) == ("good", False)


@pytest.mark.parametrize("is_filtered", [False, True], ids=["erased", "filtered"])
@pytest.mark.parametrize("comes_before", [False, True], ids=["merged", "appended"])
def test_a_row_with_the_key_of_one_that_went_in_append_mode_may_be_older(lab, dq, is_filtered, comes_before):
    people(lab)
    if is_filtered:
        erase(dq)
    theirs = send(lab, f"1,{GONE},10", "2,b@example.com,1")
    erase(dq)
    steps = [lambda: people(lab, **ORDERED), lambda: send(lab, "1,maiden.name@example.com,9")]
    for step in steps[:: -1 if comes_before else 1]:
        step()
    send(lab, "3,c@example.com,1")
    assert (state(lab), traces(lab)) == (("degraded", True), [])
    dq("dismiss", "things", theirs, *WHY)
    assert state(lab) == ("good", False)


@pytest.mark.parametrize(("settings", "id"), [(ORDERED, 3), ({"mode": "merge"}, 1)], ids=["another key", "by arrival"])
def test_a_row_that_went_in_append_mode_casts_no_doubt_on_other_keys_or_later_arrivals(lab, dq, settings, id):
    people(lab)
    send(lab, f"1,{GONE},10", "2,b@example.com,1"), erase(dq), people(lab, **settings)
    send(lab, f"{id},heir@example.com,9")
    assert state(lab) == ("good", False)


def test_a_row_that_went_from_a_table_with_no_key_may_have_had_any(lab, dq):
    people(lab, key=[])
    send(lab, "1,a@example.com,1"), send(lab, f"1,{GONE},2", "2,b@example.com,1"), erase(dq)
    people(lab, mode="merge", schema_v="v2"), dq("backfill", "things", "--from", "v1")
    assert state(lab) == ("degraded", True)


def test_a_row_that_went_from_a_snapshot_counts_in_a_new_table_that_is_merged(lab, dq):
    people(lab, mode="replace")
    send(lab, f"1,{GONE},10", "2,b@example.com,1"), erase(dq), people(lab, **ORDERED, schema_v="v2")
    dq("backfill", "things", "--from", "v1"), send(lab, "1,maiden.name@example.com,9")
    assert state(lab) == ("degraded", True)


def kept_orders(lab):
    return sorted(pl.read_parquet(lab.root / "lake/erased/things")["order"].explode().drop_nulls())


@pytest.mark.parametrize("first", [None, f"email = '{GONE}'"], ids=["at once", "after another erasure"])
def test_an_order_that_subjects_are_named_by_is_not_kept(lab, dq, first):
    people(lab, **ORDERED)
    send(lab, f"1,{GONE},79460123", "2,b@example.com,1")
    if first:
        erase(dq, where=first)
    erase(dq, where="n = 79460123")
    assert (kept_orders(lab), state(lab)) == ([], ("good", False))
    send(lab, "1,a@example.com,3")
    assert state(lab) == ("degraded", True)


@pytest.mark.parametrize(("pii", "by"), [(True, "Ann"), (False, GONE.title())], ids=["pii", "a subject's text"])
def test_of_an_order_only_what_is_not_private_is_kept(lab, dq, pii, by):
    people(lab, mode="merge", merge={"order_by": ["n", "by"]}, columns=COLUMNS | {"by": TEXT | {"pii": pii}})
    lab.ingest(f"id,email,n,by\n1,{GONE},5,{by}\n"), erase(dq)
    assert kept_orders(lab) == ["5"]
    lab.ingest("id,email,n,by\n1,late@example.com,4,z\n1,a@example.com,5,z\n")
    assert (lab.pairs(), state(lab)) == ([(1, 5)], ("degraded", True))


def test_the_columns_of_a_key_may_change_places(lab, dq):
    settings = ORDERED | {"columns": COLUMNS | {"shop": TEXT}}
    people(lab, **settings, key=["id", "shop"])
    lab.ingest(f"id,shop,email,n\n1,x,{GONE},5\n"), erase(dq), people(lab, **settings, key=["shop", "id"])
    lab.ingest("id,shop,email,n\n1,x,late@example.com,4\n1,y,a@example.com,3\n")
    assert (lab.pairs(), state(lab)) == ([(1, 3)], ("good", False))


def test_an_erased_change_of_a_retracted_version_keeps_nobody_out(lab, dq):
    people(lab, **ORDERED)
    wrong = send(lab, f"1,{GONE},9999", "2,b@example.com,1")
    erase(dq), lab.retract(wrong), send(lab, "1,a@example.com,3")
    assert (lab.pairs(), state(lab)) == ([(1, 3)], ("good", False))


@pytest.mark.slow
@pytest.mark.system
@pytest.mark.parametrize("other", [ORDERED, {"mode": "merge", "key": ["id", "n"]}], ids=["order", "key"])
def test_a_table_that_is_merged_otherwise_cannot_tell_that_its_rows_are_newer_than_theirs(lab, dq, other):
    people(lab, mode="merge")
    send(lab, "1,a@example.com,1")
    theirs = send(lab, f"1,{GONE},2", "2,b@example.com,1")
    heir = send(lab, "1,heir@example.com,3")
    erase(dq), lab.retract(heir), people(lab, **other, schema_v="v2")
    dq("backfill", "things", "--from", "v1")
    assert state(lab) == ("degraded", True)
    dq("dismiss", "things", theirs, *WHY)
    assert state(lab) == ("good", False)


@pytest.mark.slow
@pytest.mark.system
@pytest.mark.parametrize("has_the_erasure", [False, True])
def test_a_late_change_is_still_filtered_after_a_restore_and_a_rename(lab, dq, has_the_erasure):
    people(lab, **ORDERED)
    send(lab, f"1,{GONE},10", "2,b@example.com,10")
    for step in [lambda: erase(dq), lambda: dq("backup", lab.root / "backup")][:: 1 if has_the_erasure else -1]:
        step()
    restore(lab, dq), (lab.root / "datasets/things.yaml").unlink()
    lab.declare("items", columns=COLUMNS, key=["id"], **ORDERED), dq("rename", "things", "items", *WHY)
    assert lab.ingest("id,email,n\n1,late@example.com,9\n3,c@example.com,1\n", "items")["rows"]["filtered"] == 1
    (lab.root / "datasets/items.yaml").unlink(), people(lab), dq("drop", "items", *WHY)
    assert list(lab.root.glob("lake/erased/*/*")) == []


@pytest.mark.parametrize("mode", ["append", "merge"])
@pytest.mark.parametrize("is_declared_first", [False, True])
def test_the_order_of_arrival_holds_in_a_new_table(lab, dq, mode, is_declared_first):
    people(lab, mode=mode, key=["id"] * (mode == "merge") or ["id", "n"])
    send(lab, "1,a@example.com,1"), send(lab, f"1,{GONE},2", "2,b@example.com,1")
    heir = send(lab, "1,heir@example.com,3")
    steps = [lambda: erase(dq), lambda: people(lab, mode="merge", schema_v="v2")]
    for step in steps[:: -1 if is_declared_first else 1]:
        step()
    dq("backfill", "things", "--from", "v1"), lab.retract(heir)
    assert (lab.pairs(), state(lab)) == ([(1, 1), (2, 1)], ("degraded", True))


def test_an_erasure_finishes_although_the_key_has_just_been_given_another_type(lab, dq):
    people(lab, mode="replace", columns=COLUMNS | {"day": TEXT}, key=["id", "day"])
    lab.ingest(f"id,email,n,day\n1,{GONE},1,2026-01-15\n2,b@example.com,1,2026-01-15\n")
    people(lab, mode="replace", columns=COLUMNS | {"day": {"type": "date"}}, key=["id", "day"])
    erase(dq)
    assert traces(lab) == []


@pytest.mark.parametrize("first", [{}, ORDERED], ids=["append", "merge"])
@pytest.mark.parametrize(
    ("was", "now", "ids"),
    [
        ("string", "integer", ("007", "008")),
        ("integer", "string", ("007", "008")),
    ],
)
def test_an_erased_change_counts_in_a_new_table_whose_key_has_another_type(lab, dq, first, was, now, ids):
    people(lab, **first, columns=COLUMNS | {"id": {"type": was}})
    send(lab, f"{ids[0]},{GONE},10", f"{ids[1]},b@example.com,1"), erase(dq)
    people(lab, **ORDERED, columns=COLUMNS | {"id": {"type": now}}, schema_v="v2")
    dq("backfill", "things", "--from", "v1"), send(lab, f"{ids[0]},{OLDER},9")
    assert state(lab) == ("degraded", True)


def test_an_erased_change_counts_in_a_new_table_whose_key_is_derived_otherwise(lab, dq):
    def derived(sql):
        return {"key": ["k"], "processors": [{"type": "derive_column", "name": "k", "sql": sql}]}

    people(lab, **derived("id + 0"))
    send(lab, f"1,{GONE},10", "2,b@example.com,1"), erase(dq)
    people(lab, **derived("id + 100"), **ORDERED, schema_v="v2")
    dq("backfill", "things", "--from", "v1"), send(lab, f"1,{OLDER},9")
    assert state(lab) == ("degraded", True)


@pytest.mark.parametrize("n", [5, -5], ids=["condemned", "quarantined"])
def test_an_erased_row_that_was_set_aside_counts_after_its_bronze_has_gone(lab, dq, n):
    people(lab, bronze_retention="1d")
    send(lab, f"1,{OLDER},1"), send(lab, f"1,{GONE},{n}", "2,b@example.com,1")
    with later(days=3):
        dq("tidy")
    erase(dq), people(lab, mode="merge"), send(lab, "3,c@example.com,1")
    assert state(lab) == ("degraded", True)


def test_erased_rows_are_sought_again_when_order_by_is_added_before_the_first_merge(lab, dq):
    people(lab)
    send(lab, f"1,{GONE},10", "2,b@example.com,1"), erase(dq), send(lab, f"1,{OLDER},9")
    people(lab, mode="merge"), dq("backfill", "things")  # any command that finds nothing to merge
    people(lab, **ORDERED), send(lab, "3,c@example.com,1")
    assert state(lab) == ("degraded", True)


def test_erased_rows_are_sought_again_when_merge_mode_is_declared_a_second_time(lab, dq):
    people(lab)
    send(lab, f"1,{GONE},10", "2,b@example.com,1")
    people(lab, **ORDERED), dq("backfill", "things")
    people(lab), erase(dq), send(lab, f"1,{OLDER},9")
    people(lab, **ORDERED), send(lab, "3,c@example.com,1")
    assert state(lab) == ("degraded", True)


@pytest.mark.parametrize("is_filtered", [False, True], ids=["erased", "filtered"])
def test_a_row_whose_correction_was_erased_is_still_out_of_date_in_append_mode(lab, dq, is_filtered):
    people(lab)
    send(lab, f"1,{OLDER},1")
    if is_filtered:
        erase(dq)
    theirs = send(lab, f"1,{GONE},5", "2,b@example.com,1")
    if not is_filtered:
        assert state(lab)[0] == "degraded"
        erase(dq)
    assert state(lab) == ("degraded", True)
    erase(dq, where="id = 1")
    if is_filtered:
        dq("dismiss", "things", theirs, *WHY)
    assert (lab.pairs(), state(lab)) == ([(2, 1)], ("good", False))


def test_their_own_key_conflict_goes_with_them(lab, dq):
    people(lab)
    send(lab, f"1,{GONE},1", "2,b@example.com,1"), send(lab, f"1,{GONE},5", "3,c@example.com,1"), erase(dq)
    send(lab, f"1,{GONE},6", "1,heir@example.com,7")
    assert (lab.pairs(), state(lab)) == ([(1, 7), (2, 1), (3, 1)], ("good", False))


def test_a_filtered_conflict_is_owed_on_every_engine(engine_lab, dq, monkeypatch):
    monkeypatch.chdir((lab := engine_lab).root)
    people(lab)
    send(lab, f"1,{OLDER},1"), erase(dq), send(lab, f"1,{GONE},2", "2,b@example.com,1", f"2,{GONE},2", f"3,{GONE},1")
    assert "2 rows of version" in lab.state()["why"]


@pytest.mark.parametrize("kind", ["decimal(22,2)", "string"], ids=["widened", "in a new table"])
def test_an_erased_conflict_stays_owed_when_the_key_gets_another_type(lab, dq, kind):
    people(lab)
    send(lab, f"1,{OLDER},1"), send(lab, f"1,{GONE},5", "2,b@example.com,1")
    columns = COLUMNS | {"id": {"type": kind}}
    if kind == "string":
        erase(dq), people(lab, columns=columns, schema_v="v2"), dq("backfill", "things", "--from", "v1")
    else:
        people(lab, columns=columns), erase(dq)
    assert state(lab) == ("degraded", True)


def test_a_dismissed_conflict_stays_dismissed_after_its_row_is_erased(lab, dq):
    people(lab)
    send(lab, f"1,{OLDER},1"), dq("dismiss", "things", send(lab, f"1,{GONE},5", "2,b@example.com,1"), *WHY), erase(dq)
    assert state(lab) == ("good", False)


def test_a_row_that_landed_before_an_erased_one_with_its_key_is_owed_once_it_is_served(lab, dq):
    people(lab)
    waiting = lab.land(f"id,email,n\n1,{OLDER},1\n")
    send(lab, f"1,{GONE},5", "3,c@example.com,1"), erase(dq), lab.release(waiting.id)
    assert state(lab) == ("degraded", True)

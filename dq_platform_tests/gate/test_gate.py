"""The gate table and the states that follow, through the pipeline."""

import time

import pytest

from dq_platform.actions import holds
from dq_platform.model.errors import UsageError
from dq_platform_tests.support import (
    HEADER,
    KNOWN_CURRENCY,
    ONE_A_DAY,
    OPEN_GATE,
    TEXT,
    USUAL_SIZE,
    outcomes,
    rows,
)

KNOWN_CUSTOMER = {"name": "known", "type": "references", "column": "customer", "to": "customers.id"}


def test_the_ceiling_is_inclusive_and_the_message_says_what_to_do(lab):
    lab.payments(gate={"ceiling": 0.07})
    assert lab.ingest(HEADER + rows(range(93)) + rows(range(93, 100), currency="XQZ"))["reason"] is None
    held = lab.ingest(HEADER + rows(range(100, 192)) + rows(range(192, 200), currency="XQZ"))
    assert held["reason"] == "over_ceiling"
    for part in ("8 of 100 rows", "CURRENCY on 8 rows (93, 94, 95, 96, 97, …)", f"dq dismiss things {held['version']}"):
        assert part in held["message"]
    assert (len(lab.silver()), len(lab.set_aside(version=held["version"]))) == (93, 8)


def test_resent_rows_count_on_neither_side_of_the_ceiling(lab):
    lab.payments()
    lab.ingest(HEADER + rows(range(100)))
    assert lab.ingest(HEADER + rows(range(101)))["reason"] is None
    assert lab.ingest(HEADER + rows(range(102)) + rows([200], currency="XQZ"))["reason"] == "over_ceiling"


def test_a_file_with_nothing_new_is_a_repeat_whatever_the_rules_say(lab):
    lab.payments(ONE_A_DAY | {"action": "block"}, {"name": "many", "type": "row_count", "min": 50})
    content = HEADER + rows(range(99)) + rows([99], currency="XQZ")
    first, again = lab.ingest(content), lab.ingest(content.replace("\n", "\r\n"))
    assert (again["decision"], again["repeat"]) == ("promoted", True)
    assert again["errors"] == {"DUPLICATE_KEY": 99, "DUPLICATE_FAILURE": 1}
    assert (lab.state()["state"], lab.state()["last_known_good"], len(lab.silver())) == ("good", first["version"], 99)


def test_one_row_that_fails_a_block_rule_holds_the_version(lab):
    lab.payments(assertions=[KNOWN_CURRENCY | {"action": "block"}], gate=OPEN_GATE)
    result = lab.ingest(HEADER + rows(range(5)) + rows([5], currency="XQZ"))
    assert (result["reason"], result["rows"]["quarantined"], len(lab.silver())) == ("blocked", 1, 0)


def test_advice_changes_neither_decision_nor_state(lab):
    lab.declare("customers", columns={"id": TEXT})
    advice = [rule | {"action": "advise"} for rule in (KNOWN_CURRENCY, USUAL_SIZE, KNOWN_CUSTOMER)]
    lab.payments(assertions=advice)
    result = lab.ingest(HEADER + rows(range(3), amount="900.00", currency="XQZ"))
    assert [outcomes(result)[name] for name in ("currency", "size", "known")] == ["fail", "fail", "unknown"]
    assert (result["rows"]["valid"], lab.state()["state"]) == (3, "good")


def test_on_tier_3_version_rules_only_advise(lab):
    lab.payments(USUAL_SIZE, tier=3)
    assert lab.ingest(HEADER + rows([1], amount="900.00"))["decision"] == "promoted"


@pytest.mark.parametrize(("tier", "reason", "served"), [(1, "unknown", 0), (2, None, 1), (3, None, 1)])
def test_not_knowing_is_never_a_pass(lab, tier, reason, served):
    lab.declare("customers", columns={"id": TEXT})
    lab.payments(KNOWN_CUSTOMER, tier=tier)
    assert (lab.ingest(HEADER + rows([1]))["reason"], len(lab.silver())) == (reason, served)
    assert (lab.state()["state"], lab.state()["last_known_good"]) == ("unknown", None)


def test_a_held_version_is_read_afresh_when_it_comes_again(lab):
    lab.declare("customers", columns={"id": TEXT})
    lab.payments(KNOWN_CUSTOMER)
    held = lab.ingest(HEADER + rows([1]))
    lab.ingest("id\nC1\n", "customers")
    again = lab.ingest(HEADER + rows([1]))
    assert (again["version"], again["decision"], again["repeat"]) == (held["version"], "promoted", False)
    assert [each["outcome"] for each in lab.record().verdicts.listed() if each["assertion"] == "known"] == [
        "unknown",
        "pass",
    ]


def test_judging_again_replaces_the_quarantined_rows(lab):
    lab.payments()
    for _ in range(3):
        lab.ingest(HEADER + rows([1, 2], currency="XQZ"))
    assert lab.set_aside()["attempt_count"].to_list() == [1, 1]
    assert len(list((lab.root / "lake/quarantine").rglob("*.parquet"))) == 1


def test_the_breaker_counts_across_files_and_stays_open(lab):
    lab.payments(gate=OPEN_GATE | {"breaker": {"errors": 3, "within": "1h"}})
    assert lab.ingest(HEADER + rows([1]) + rows([2, 3, 4], currency="XQZ") + rows([5], amount="x"))["reason"] is None
    assert lab.check(HEADER + rows([6], currency="XQZ"))["reason"] == "halted"
    assert lab.ingest(HEADER + rows([7]))["reason"] is None
    halted = [lab.ingest(HEADER + body) for body in (rows([8]) + rows([6], currency="XQZ"), rows([9]))]
    assert ([each["reason"] for each in halted], lab.state()["state"]) == (["halted", "halted"], "blocked")

    waiting = holds.resume(lab.project(), "things", "fixed")
    assert [lab.release(version.id)["reason"] for version in waiting] == [None, None]
    assert (lab.column("id"), lab.state()["state"]) == (["P1", "P7", "P8", "P9"], "good")


def test_the_breaker_forgets_what_is_outside_its_window(lab):
    lab.payments(gate=OPEN_GATE | {"breaker": {"errors": 3, "within": "1s"}})
    lab.ingest(HEADER + rows([1, 2, 3], currency="XQZ"))
    time.sleep(1.1)
    assert lab.ingest(HEADER + rows([4], currency="XQZ"))["reason"] is None


def test_a_release_checks_keys_and_unique_rules_against_silver_as_it_is_then(lab):
    lab.payments(ONE_A_DAY, gate=OPEN_GATE | {"approval": True})
    first = lab.ingest(HEADER + rows([1, 2]))
    second = lab.ingest(HEADER + rows([2, 3]) + rows([1]).replace("P1", "P9"))
    assert (second["reason"], second["errors"], len(lab.silver())) == ("awaiting_approval", {}, 0)
    lab.approve(first["version"])
    assert lab.approve(second["version"])["errors"] == {"DUPLICATE_KEY": 1, "ONE_A_DAY": 1}
    assert lab.column("id") == ["P1", "P2", "P3"]


def test_approval_is_no_way_round_another_hold(lab):
    lab.payments(USUAL_SIZE, gate={"approval": True})
    with pytest.raises(UsageError, match="not waiting for approval"):
        lab.approve(lab.ingest(HEADER + rows([1], amount="900.00"))["version"])


def test_a_hole_stays_until_every_key_has_come(lab):
    lab.payments()
    held = lab.ingest(HEADER + rows([1, 2]) + rows([3], currency="XQZ"))
    partial = lab.ingest(HEADER + rows([1, 2]))
    state = lab.state()
    assert (state["state"], state["held"], state["last_known_good"]) == (
        "degraded",
        [held["version"]],
        partial["version"],
    )
    lab.ingest(HEADER + rows([3]))
    assert (lab.state()["state"], lab.state()["held"]) == ("good", [])


@pytest.mark.parametrize(
    "content", ["nonsense", HEADER + rows([2]) + "P3,C3,1,250.00,EUR,\n", HEADER + rows([1], amount="7")]
)
def test_a_hole_that_keys_cannot_close_needs_a_person(lab, content):
    lab.payments()
    lab.ingest(HEADER + rows([1]))
    held = lab.ingest(content)
    lab.ingest(HEADER + rows([2]))
    assert lab.state()["state"] == "degraded"
    holds.dismiss(lab.project(), lab.record().versions.get(held["version"]), "not needed")
    assert lab.state()["state"] == "good"


def test_a_dismissed_version_is_not_released_by_a_looser_rule(lab):
    lab.payments()
    held = lab.ingest(HEADER + rows([1]) + rows([2], currency="XQZ"))
    holds.dismiss(lab.project(), lab.record().versions.get(held["version"]), "wrong file")
    lab.payments(gate=OPEN_GATE)
    assert (lab.release(held["version"])["decision"], len(lab.silver())) == ("held", 0)


def test_snapshots_replace_each_other_and_may_come_back(lab):
    lab.payments(mode="replace")
    a, b = HEADER + rows([1, 2]), HEADER + rows([2, 3])
    found = [(lab.ingest(content)["repeat"], lab.column("id")) for content in (a, a, b, a, a.replace("\n", "\r\n"))]
    first, second = ["P1", "P2"], ["P2", "P3"]
    assert found == [(False, first), (True, first), (False, second), (False, first), (True, first)]


def test_a_held_snapshot_leaves_the_last_one_served_and_no_hole(lab):
    lab.payments(mode="replace")
    lab.ingest(HEADER + rows([1]))
    lab.ingest(HEADER + rows([2], currency="XQZ"))
    assert (lab.state()["state"], lab.column("id")) == ("blocked", ["P1"])
    lab.ingest(HEADER + rows([3]))
    assert (lab.state()["state"], lab.state()["held"]) == ("good", [])


def test_an_older_snapshot_cannot_be_released(lab):
    lab.payments(mode="replace", gate={"approval": True})
    older, newer = (lab.ingest(HEADER + rows([n]))["version"] for n in (1, 2))
    lab.approve(newer)
    assert (lab.approve(older)["reason"], lab.column("id"), lab.state()["state"]) == ("superseded", ["P2"], "good")


def test_an_allowed_empty_snapshot_empties_the_table(lab):
    lab.payments(mode="replace", gate={"allow_empty": True})
    lab.ingest(HEADER + rows([1]))
    assert (lab.ingest(HEADER)["decision"], lab.column("id")) == ("promoted", [])


def test_conventions_are_remembered_from_promoted_versions_only(lab):
    lab.declare(columns={"day": {"type": "date"}})
    assert lab.ingest("day\n13/04/2026\nnever\n")["reason"] == "over_ceiling"
    assert lab.ingest("day\n03/04/2026\n")["reason"] == "unreadable"
    lab.ingest("day\n04/13/2026\n")
    assert lab.ingest("day\n03/04/2026\n")["conventions"] == {"day": {"date_order": "mdy"}}


def test_a_source_that_goes_back_to_the_served_snapshot_withdraws_the_held_one(lab):
    lab.payments(mode="replace")
    lab.ingest(HEADER + rows([1]))
    held = lab.ingest(HEADER + rows([2], currency="XQZ"))
    assert (lab.ingest(HEADER + rows([1]))["repeat"], lab.state()["state"]) == (True, "good")
    lab.payments(mode="replace", assertions=[])
    assert (lab.release(held["version"])["decision"], lab.column("id")) == ("held", ["P1"])


def test_a_snapshot_that_is_held_on_its_return_was_still_good_before(lab):
    lab.payments(mode="replace")
    first = lab.ingest(HEADER + rows([1]))
    second = lab.ingest(HEADER + rows([2]))
    lab.payments(mode="replace", gate={"approval": True})
    lab.ingest(HEADER + rows([1]))
    assert (lab.state()["held"], lab.state()["last_known_good"]) == ([first["version"]], second["version"])

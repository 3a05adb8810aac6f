"""A rule's life: probation, the look back, the answer, promotion, demotion and retirement."""

import itertools

import polars as pl
import pytest

from dq_platform.history import backfill
from dq_platform_tests.support import INTEGER, OPEN_GATE, TEXT, later, outcomes, verdict

COLUMNS = {"id": INTEGER, "n": INTEGER}
IDS = itertools.count()
WHY = ("--reason", "because")


def small(most, **more):
    return {"name": "small", "type": "between", "column": "n", "max": most, **more}


def declare(lab, *rules, **spec):
    lab.declare(**{"columns": COLUMNS, "key": ["id"], "gate": OPEN_GATE, "assertions": rules} | spec)


def send(lab, *values):
    return lab.ingest("id,n\n" + "".join(f"{next(IDS)},{n}\n" for n in values))


def statuses(dq):
    return {each["rule"]: each["status"] for each in dq("rules", "list", "things", "--json").lines}


def audited(dq):
    return [(each["kind"], each["subject"]) for each in dq("audit", "--json").lines]


def test_a_changed_rule_advises_while_the_one_it_replaces_enforces(lab, dq):
    declare(lab, small(100))
    first = send(lab, 1, 50)
    declare(lab, small(10))
    second = send(lab, 5, 60, 500)
    both = [
        (each["action"], each["status"], each["measured"])
        for each in second["verdicts"]
        if each["assertion"] == "small"
    ]
    assert both == [("quarantine", None, "1"), ("advise", "probation", "2")]
    assert (second["errors"], outcomes(second)["contract"], lab.state()["state"]) == ({"SMALL": 1}, "pass", "good")
    assert "advise (probation)" in dq("ingest", "things", lab.file("id,n\n-1,1\n")).out

    assert "Run `dq rules backfill things small` first" in dq("rules", "promote", "things", "small", *WHY, code=2).err
    (report,) = dq("rules", "backfill", "things", "small", "--json", code=1).lines
    assert (report["versions"], report["failed"]) == (3, [first["version"], second["version"]])
    assert (report["findings"][0]["first_rows"], lab.column("n")) == ([2], [1, 50, 5, 60, 1])
    assert "a discovery or a bad rule" in dq("rules", "promote", "things", "small", *WHY, code=2).err
    dq("rules", "confirm", "things", "small", *WHY)
    dq("rules", "promote", "things", "small", *WHY)
    assert (send(lab, 60, 1)["errors"], statuses(dq)) == ({"SMALL": 1}, {"small": "enforcing"})
    live = [each for each in lab.record().verdicts.listed(first["version"]) if each["assertion"] == "small"]
    assert [(each["outcome"], each["retroactive"]) for each in live] == [("pass", False), ("fail", True)]


def test_rules_enforce_at_once_only_until_the_first_promotion_or_if_told_to(lab):
    declare(lab, gate={})
    send(lab, "bad")
    declare(lab, small(10))
    assert send(lab, 11, 1)["errors"] == {"SMALL": 1}
    declare(lab, small(10, name="renamed"), small(5, name="late"))
    assert send(lab, 11, 6)["errors"] == {"RENAMED": 1}
    lab.configure(probation=False)
    assert send(lab, 6)["errors"] == {"LATE": 1}


def test_weakening_and_deleting_are_audited_and_verdicts_stay(lab, dq):
    declare(lab, small(10, action="block"))
    send(lab, 1)
    declare(lab, small(10, action="advise"))
    send(lab, 11)
    declare(lab)
    send(lab, 12)
    assert audited(dq)[1:] == [("enforce", "small"), ("weaken", "small"), ("retire", "small")]
    assert [v["outcome"] for v in dq("verdicts", "things", "--json").lines if v["assertion"] == "small"] == [
        "pass",
        "fail",
    ]


def test_a_withdrawn_rule_cannot_be_promoted_and_voids_its_window(lab, dq):
    declare(lab)
    send(lab, 11)
    declare(lab, small(10))
    dq("rules", "backfill", "things", "small", code=1)
    dq("rules", "confirm", "things", "small", *WHY)
    assert lab.state()["state"] == "suspect"
    dq("rules", "withdraw", "things", "small", *WHY)
    assert (lab.state()["state"], statuses(dq), verdict(send(lab, 11), "small")["status"]) == (
        "good",
        {"small": "withdrawn"},
        "withdrawn",
    )
    assert "bad rule" in dq("rules", "promote", "things", "small", *WHY, code=2).err


def test_a_rule_that_is_wrong_too_often_is_demoted_and_becomes_debt(lab, dq):
    declare(lab, small(10, action="block"))
    wrong = [send(lab, 11)["version"] for _ in range(2)]
    for _ in range(17):
        send(lab, 1)
    assert [dq("rules", "false-positive", "things", "small", each, *WHY).err for each in wrong] == ["", ""]
    last = send(lab, 11)["version"]
    assert "DEMOTED" in dq("rules", "false-positive", "things", "small", last, *WHY).err
    result = send(lab, 11)
    assert (result["decision"], verdict(result, "small")["status"]) == ("promoted", "demoted")
    assert "demoted rule" in [each["kind"] for each in dq("debt", "--json").lines]
    assert dq("scorecard", "--json").lines[0]["false_positive_rate"] == 3 / 21
    dq("rules", "promote", "things", "small", *WHY)
    assert send(lab, 11)["reason"] == "blocked"


def test_debt_grows_with_age(lab, dq):
    declare(lab, columns=COLUMNS | {"note": TEXT}, owner="sales")
    send(lab, 1, "bad")
    declare(lab, small(10), columns=COLUMNS | {"note": TEXT}, owner="sales")
    send(lab, 1)
    assert [(each["owner"], each["detail"]) for each in dq("debt", "--json").lines] == [
        ("sales", "only the type of n, note is enforced")
    ]
    assert "Coverage: 1 of 3 columns" in dq("state", "things").out
    with later(days=31):
        aged = {each["kind"]: each["days"] for each in dq("debt", "--json").lines}
    assert aged == {"coverage gap": 31, "old quarantine": 31, "long probation": 31}


def test_diff_reports_on_uncommitted_yaml_and_stores_nothing(lab, dq):
    declare(lab, small(100, name="old"))
    lab.ingest(lab.file("id,n\n1,1\n2,50\n", "a|b *@team*.csv"))
    assert "changes no rule" in dq("rules", "diff").out
    declare(lab, small(10), {"name": "mean", "type": "aggregate", "metric": "mean", "column": "n", "max": 99})
    before = lab.record().verdicts.listed(), audited(dq)
    (found,) = dq("rules", "diff", "--json", code=1).lines
    assert [(each["rule"], each["rows"]) for each in found["reports"]] == [("small", 1), ("mean", 0)]
    assert (
        "old: deleted from the YAML" in found["changes"],
        found["cost"]["bytes"] > found["cost_before"]["bytes"],
    ) == (True, True)
    assert "| ` a\\|b *@team*.csv ` |" in dq("rules", "diff", "things", "--markdown", code=1).out
    assert (lab.record().verdicts.listed(), audited(dq)) == before


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_the_look_back_and_versions_that_cannot_be_judged(lab, mode):
    declare(lab, mode=mode, columns={"id": INTEGER})
    versions = [send(lab, 11)["version"]]
    declare(lab, mode=mode)
    with later(days=40):
        versions += [send(lab, 11)["version"] for _ in range(2)]
        for file in list(lab.root.glob("lake/s*/things/**/*.parquet")):
            if versions[1] in pl.read_parquet(file.read_bytes())["source_file_id"]:
                file.unlink()
        declare(lab, small(10), mode=mode)
        assert backfill.due(lab.project(), "things") == ["small"]
        assert [each.detail for each in backfill.backfill(lab.project(), "things", "small").findings] == [
            "its rows are gone",
            "fails on 1 row (1)",
        ]
        assert backfill.due(lab.project(), "things") == []
        (oldest,) = backfill.backfill(lab.project(), "things", "small", only=versions[:1]).findings
    assert (oldest.outcome, oldest.detail) == ("unknown", "n was not declared when it came")

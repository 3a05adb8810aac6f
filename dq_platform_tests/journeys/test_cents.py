"""Amounts are sent in cents for 18 of 30 days, with every check green. Found, scoped, retracted, corrected, closed."""

from datetime import date
from decimal import Decimal

import pytest

from dq_platform.actions import rule_life
from dq_platform.authoring import scaffold
from dq_platform.insights.dbt_project import has_dbt
from dq_platform_tests.support import MONEY, TEXT, USUAL_SIZE, later, need, published

COLUMNS = {"TransactionID": TEXT, "CustomerID": TEXT, "Currency": TEXT, "TransactionAmount": MONEY}
COLUMNS["TransactionTimestamp"] = {"type": "timestamp"}
IN_CENTS = range(7, 25)


def day(number, factor=1):
    lines = (f"T{number}-{n},C{n},EUR,{factor * (20 + n)},{date(2026, 4, number)}\n" for n in range(5))
    return ",".join(COLUMNS) + "\n" + "".join(lines)


@pytest.mark.slow
@pytest.mark.system
def test_the_whole_story(lab, dq):
    need(has_dbt(), "the dbt extra")
    for name, text in scaffold.example_files("transactions").items():
        if name.startswith("dbt_project"):
            lab.file(text, name)
    lab.file("k" * 32, ".secrets/token.key")
    lab.configure(insights={"publish": {"daily_totals": {"key": ["day", "currency"]}}})
    spec = {"columns": COLUMNS, "key": ["TransactionID"], "owner": "payments"}
    lab.declare("transactions", **spec)
    versions = {}
    for number in range(1, 31):
        with later(days=number - 30):
            versions[number] = lab.ingest(day(number, 100 if number in IN_CENTS else 1), "transactions")["version"]
    dq("insights")
    dq("pin", "transactions", "--consumer", "board_pack")
    assert dq("state", "insight.daily_totals", "--json").lines[0]["state"] == "good"

    lab.declare("transactions", **spec, assertions=[USUAL_SIZE | {"column": "TransactionAmount"}])
    (report,) = dq("rules", "backfill", "transactions", "size", "--json", code=1).lines
    assert (report["versions"], report["failed"], report["rows"]) == (30, [versions[n] for n in IN_CENTS], 90)
    dq("rules", "confirm", "transactions", "size", "--reason", "amounts were sent in cents")
    dq("rules", "promote", "transactions", "size", "--reason", "history reviewed")
    assert lab.state("transactions")["last_known_good"] == versions[6]
    assert dq("state", "insight.month_end_balances", "--json", code=1).lines[0]["state"] == "suspect"
    assert "transactions is suspect" in dq("insights", code=1).out
    (found,) = dq("impact", "--json", code=1).lines
    reached = {each["name"]: each["items"] for each in found["reached"]}
    assert set(reached) == {
        "transactions",
        "board_pack",
        "insight.daily_totals",
        "insight.month_end_balances",
        "outbox/daily_totals",
    }
    assert (reached["outbox/daily_totals"], found["spans"][0]["first_passing"]) == (
        [published(lab)[0]["messageId"]],
        versions[25],
    )

    for number in IN_CENTS[1:]:
        lab.retract(versions[number], "transactions")
    assert "Insights: Serving" in dq("retract", "transactions", versions[7], "--reason", "in cents").out
    assert (len(published(lab)[1]["removed"]), published(lab)[1]["insights"]) == (18, [])
    assert lab.ingest(day(7, 100), "transactions")["reason"] == "blocked"
    for number in IN_CENTS:
        lab.ingest(day(number), "transactions")
    dq("insights")
    assert [each["total"] for each in published(lab)[2]["insights"]] == [Decimal(110)] * 18

    rule_life.close(lab.project(), "transactions", "size", "corrected")
    assert dq("query", "select sum(total) as total from insight.daily_totals", "--json").lines == [{"total": "3300.00"}]
    assert [dq("state", name, "--json").lines[0]["state"] for name in ("transactions", "insight.daily_totals")] == [
        "good"
    ] * 2
    assert round(dq("scorecard", "--json").lines[0]["hours_to_detect"] / 24) == 23
    dq("audit", "verify")

"""`dq plan`, and budgets over time."""

from decimal import Decimal
from unittest.mock import patch

import polars as pl

from dq_platform.checks import measurements
from dq_platform_tests.support import INTEGER, TEXT, later, named, outcomes, verdict

COLUMNS = {"n": INTEGER, "g": TEXT}
RULES = {
    "low": {"type": "between", "column": "n", "min": 0},
    "short": {"type": "length", "column": "g", "max": 3},
    "once": {"type": "unique", "columns": ["n"]},
    "mean": {"type": "aggregate", "metric": "mean", "column": "n", "min": 0},
    "nulls": {"type": "aggregate", "metric": "null_share", "column": "n", "max": 0},
    "median": {"type": "aggregate", "metric": "median", "column": "n", "min": 0},
    "top": {"type": "aggregate", "metric": "quantile", "quantile": 0.9, "column": "n", "min": 0},
    "gaps": {"type": "no_gaps", "column": "n"},
    "count": {"type": "row_count", "min": 1},
}


def numbers(start, count=1000):
    return pl.DataFrame({"n": range(start, start + count), "g": "a"})


def test_the_plan_shows_what_is_fused_and_is_what_runs(lab, dq):
    lab.declare(columns=COLUMNS, assertions=named(RULES))
    lab.configure(price={"per_tb": 2, "currency": "EUR"})
    assert "--rows" in dq("plan", "things", code=2).err
    (large,) = dq("plan", "things", "--rows", 10**9, "--json").lines
    assert [(scan["scan"], scan["assertions"], scan["bytes"] // 10**9) for scan in large["scans"]] == [
        ("read", ["columns", "once"], 28),
        ("rows", ["low", "short"], 28),
        ("aggregate", ["mean", "nulls"], 8),
        ("quantile", ["median", "top"], 8),
        ("order", ["gaps"], 8),
        ("no scan", ["count"], 0),
    ]
    assert (large["engine"], Decimal(large["cost"]), large["currency"]) == ("duckdb", Decimal("0.16"), "EUR")

    (small,) = dq("plan", "things", "--rows", 1000, "--json").lines
    with patch.object(measurements, "_found", wraps=measurements._found) as scans:
        lab.ingest(numbers(0))
    assert scans.call_count == 2
    assert lab.record().deliveries.reports(1)[0]["scanned"] == small["bytes"]
    assert "order + silver" in dq("plan", "things").out


def test_rules_that_scan_a_large_table_pick_the_engine_for_it(lab):
    lab.declare(columns=COLUMNS, assertions=named({"gaps": RULES["gaps"]}))
    lab.configure(engines={"polars": {"up_to": "5kB"}}, probation=False)
    lab.ingest(numbers(0))
    assert lab.check("n\n1000\n")["engine"] == "duckdb"
    lab.declare(columns=COLUMNS, assertions=named({"gaps": RULES["gaps"] | {"scope": "version"}}))
    assert lab.check("n\n1000\n")["engine"] == "polars"


def test_a_budget_is_shared_over_its_period_and_tier_1_waits_for_it(lab, dq):
    rules = named({"mean": RULES["mean"]})
    lab.declare(columns=COLUMNS, assertions=rules, budget={"cost": "0.00000006", "per": "1d"})
    assert outcomes(lab.ingest(numbers(0)))["mean"] == "pass"
    assert "4.0 kB left, so mean would be degraded" in dq("plan", "things").out
    held = lab.ingest(numbers(1000))
    assert (held["reason"], outcomes(held)["mean"], verdict(held, "mean")["fraction"]) == ("unknown", "degraded", 0.5)
    assert "the budget reached to 50% of the rows" in held["message"]
    assert verdict(lab.release(held["version"]), "mean")["detail"] == "the budget has run out"
    lab.declare(columns=COLUMNS, assertions=rules, budget={"scan": "8kB"})
    assert lab.release(held["version"])["decision"] == "promoted"


def test_retries_let_the_budget_build_up(lab):
    lab.declare(columns=COLUMNS, assertions=named({"mean": RULES["mean"]}), budget={"scan": "10kB", "per": "1d"})
    lab.ingest(numbers(0, 500))
    with later(hours=12):
        held = lab.ingest(numbers(500))["version"]
    decisions = []
    for hours in (25, 31, 37):
        with later(hours=hours):
            decisions.append(lab.release(held)["decision"])
    assert decisions == ["held", "held", "promoted"]


def test_a_sample_can_prove_a_failure_but_not_a_pass(lab):
    def outcome(**bounds):
        rule = {"name": "top", "type": "aggregate", "metric": "max", "column": "n", **bounds}
        lab.declare(columns=COLUMNS, assertions=[rule], budget={"scan": "2kB"})
        return outcomes(lab.check(numbers(0)))["top"]

    assert [outcome(max=5), outcome(max=5000), outcome(min=5000)] == ["fail", "degraded", "degraded"]

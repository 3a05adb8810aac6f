"""A rule that judges the past finds what it would have found at the time, on every engine."""

import polars as pl
import pytest
from deltalake import DeltaTable

from dq_platform.history import backfill
from dq_platform_tests.support import INTEGER, TEXT, Lab, named, verdict

COLUMNS = {"n": INTEGER, "g": TEXT, "day": {"type": "date"}}
FILES = ["n,g,day\n1,a,2026-01-01\n2,b,\n", "n,g,day\n", "n,g,day\n2,a,2999-01-01\n9,c,\n9,c,\n", "g,n,extra\nc,3,x\n"]
SOURCE = {"ignore_columns": ["extra"]}
RULES = {
    "row": {"type": "between", "column": "n", "max": 2, "tolerance": "70%"},
    "once": {"type": "unique", "columns": ["n"], "tolerance": 1},
    "mean_by": {"type": "aggregate", "metric": "mean", "column": "n", "max": 4, "group_by": ["g"]},
    "known": {"type": "references", "column": "g", "to": "groups.g"},
    "gaps": {"type": "no_gaps", "column": "n"},
}
ON_ONE_ENGINE = {
    "once_here": {"type": "unique", "columns": ["n"], "scope": "version"},
    "median": {"type": "aggregate", "metric": "median", "column": "n", "max": 4},
    "some": {"type": "row_count", "min": 1, "where": "n > 0"},
    "count": {"type": "row_count", "min": 2},
    "past": {"type": "not_in_future", "column": "day"},
    "same": {"type": "schema"},
    "steady": {"type": "drift"},
    "agrees": {"type": "reconciles", "metric": "count", "against": {"dataset": "groups"}},
    "sent": {"type": "reconciles", "metric": "count", "against": {"file": "control.csv", "column": "rows"}},
}


def play(lab, rules):
    lab.declare("groups", columns={"g": TEXT}, mode="replace")
    lab.declare(columns=COLUMNS, assertions=named(rules), gate={"allow_empty": True}, source=SOURCE)
    lab.file("rows\n2\n", "control.csv")
    results = []
    for number, content in enumerate(FILES):
        if number != 1:
            lab.ingest(f"g\na\n{'bbcc'[number]}\n" if number < 3 else "g\nz\n", "groups")
        results.append(lab.ingest(content))
    return results


def test_retroactive_verdicts_equal_those_of_the_time(engine_lab, tmp_path):
    rules = RULES | (ON_ONE_ENGINE if engine_lab.engine == "polars" else {})
    advising = {name: rule | {"action": "advise"} for name, rule in rules.items()}
    at_the_time = play(Lab(tmp_path / "then"), advising)
    play(Lab(engine_lab.root), {})
    engine_lab.declare(columns=COLUMNS, assertions=named(rules), source=SOURCE)
    for name in rules:
        found = [
            (each.outcome, each.detail) for each in backfill.backfill(engine_lab.project(), "things", name).findings
        ]
        assert found == [
            (verdict(result, name)["outcome"], verdict(result, name)["detail"]) for result in at_the_time
        ], name


@pytest.mark.parametrize("is_vacuumed", [False, True])
def test_a_watched_tables_commits_are_read_as_they_were(lab, dq, tmp_path, is_vacuumed):
    spec = {"source": {"type": "delta", "path": str(tmp_path / "t")}, "columns": {"n": INTEGER}}
    lab.declare(**spec)
    for n in (1, 9, 1):
        pl.DataFrame({"n": [n]}).write_delta(tmp_path / "t", mode="overwrite")
        dq("run", "things")
    if is_vacuumed:
        DeltaTable(tmp_path / "t").vacuum(0, dry_run=False, enforce_retention_duration=False)
    lab.declare(**spec, assertions=named({"small": {"type": "between", "column": "n", "max": 2}}))
    found = [each.outcome for each in backfill.backfill(lab.project(), "things", "small").findings]
    assert found == (["unknown", "unknown", "pass"] if is_vacuumed else ["pass", "fail", "pass"])

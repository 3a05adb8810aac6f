"""Held versions and exports, when the YAML is edited before a person deals with them."""

import pytest

from dq_platform_tests.support import INTEGER, OPEN_GATE, PAIR, REQUIRED, TEXT, WHY, floor

pytestmark = [pytest.mark.slow, pytest.mark.system]
SHUT = {"ceiling": 0}
HOUR = ("--for", "1h", *WHY)


@pytest.fixture(autouse=True)
def _without_probation(lab):
    lab.configure(probation=False)


@pytest.mark.parametrize("way", [["backfill"], ["reprocess", *WHY], ["backfill", "--from", "v1"]], ids=" ".join)
def test_an_export_does_not_double_rows_that_a_loosened_rule_has_served(lab, dq, way):
    lab.declare(columns=PAIR, assertions=[floor(0)], gate=OPEN_GATE if way[1:] else SHUT)
    lab.ingest("id,n\n1,1\n2,-2\n"), dq("quarantine", "things", "--export", "fix.csv")
    lab.declare(columns=PAIR, assertions=[floor(-5)], schema_v="v2" if "v1" in way else "v1")
    dq(way[0], "things", *way[1:])
    assert "are served by now" in dq("replay", "things", "fix.csv", code=2).err
    assert lab.pairs() == [(1, 1), (2, -2)]


def test_a_replay_that_is_approved_after_a_reprocess_does_not_double_its_rows(lab, dq):
    lab.declare(columns=PAIR, assertions=[floor(0)], gate=OPEN_GATE), lab.ingest("id,n\n1,1\n2,-2\n")
    lab.declare(columns=PAIR, assertions=[floor(-5)], gate={"approval": True})
    replay = dq("replay", "things", "--json", code=1).lines[0]["version"]
    dq("reprocess", "things", *WHY), dq("approve", "things", replay, *WHY, code=1)
    assert (lab.pairs(), lab.state()["state"]) == ([(1, 1), (2, -2)], "good")


@pytest.mark.parametrize(("kind", "mark"), [("integer", "-999"), ("decimal(8,2)", "-999"), ("date", "9999-12-31")])
def test_a_replay_reads_a_new_null_marker_as_null(lab, dq, kind, mark):
    lab.declare(columns=PAIR | {"x": {"type": kind}}, assertions=[floor(0)], gate=OPEN_GATE)
    lab.ingest(f"id,n,x\n1,1,\n2,-2,{mark}\n")
    lab.declare(columns=PAIR | {"x": {"type": kind, "nulls": [mark]}}), dq("replay", "things")
    assert lab.column("x") == [None, None]


def test_a_held_version_is_judged_by_todays_columns_before_it_is_exported(lab, dq):
    spec = {"assertions": [floor(0)], "gate": SHUT}
    lab.declare(columns=PAIR | {"note": TEXT}, **spec), lab.ingest("id,n,note\n1,1,a\n2,-2,kept\n")
    lab.declare(columns=PAIR | {"remark": TEXT | {"aliases": ["note"]}}, **spec)
    assert "Run `dq backfill things" in dq("quarantine", "things", "--export", "fix.csv", code=2).err
    dq("backfill", "things", code=1), dq("quarantine", "things", "--export", "fix.csv")
    assert "2,-2,kept" in (lab.root / "fix.csv").read_text()


def test_an_export_names_the_columns_that_its_rows_lack(lab, dq):
    lab.declare(columns=PAIR, assertions=[floor(0)], gate=OPEN_GATE), lab.ingest("id,n,note\n1,1,a\n2,-2,b\n")
    lab.declare(columns=PAIR | {"note": TEXT})
    assert "before note was declared" in dq("quarantine", "things", "--export", "fix.csv").err


def test_a_replay_keeps_letters_that_a_new_encoding_lacks(lab, dq):
    columns = PAIR | {"city": TEXT}
    lab.declare(columns=columns, assertions=[floor(0)], gate=OPEN_GATE), lab.ingest("id,n,city\n1,1,Oslo\n2,-2,Łódź\n")
    lab.declare(columns=columns, source={"encoding": "cp1252"}), dq("replay", "things")
    assert lab.column("city") == ["Oslo", "Łódź"]


def test_raw_rows_stay_masked_when_a_column_that_became_pii_is_removed(lab, dq):
    lab.declare(columns=PAIR | {"email": TEXT}, gate=SHUT), lab.ingest("id,n,email\n1,1,a\n2,2,ann@example.com,more\n")
    lab.declare(columns=PAIR | {"email": TEXT | {"pii": True}}), dq("migrate"), lab.declare(columns=PAIR)
    assert [row["raw_row"] for row in dq("quarantine", "things", "--json").lines] == ["***"]


@pytest.mark.parametrize(
    "edit",
    [
        {"assertions": [{"name": "top", "type": "aggregate", "metric": "max", "column": "n", "max": 0}]},
        {"columns": PAIR | {"n": INTEGER | REQUIRED}},
    ],
    ids=["a rule", "more rows"],
)
def test_an_override_covers_only_what_failed_when_the_version_was_last_held(lab, dq, edit):
    spec = {"columns": PAIR, "gate": SHUT}
    lab.declare(**spec)
    version = lab.ingest("id,n\n1,1\n2,\n3,x\n")["version"]
    lab.declare(**spec | edit)
    assert "More fails now than was overridden" in dq("override", "things", version, *HOUR, code=1).out
    assert lab.pairs() == []
    dq("override", "things", version, *HOUR)
    assert (1, 1) in lab.pairs()


def test_an_approval_after_an_override_does_not_empty_the_table(lab, dq):
    lab.declare(columns=PAIR, mode="replace"), lab.ingest("id,n\n1,100\n")
    spec = {"columns": PAIR, "mode": "replace", "gate": SHUT | {"approval": True}}
    lab.declare(**spec, assertions=[floor(0)])
    dq("override", "things", version := lab.ingest("id,n\n1,1\n2,-2\n")["version"], *HOUR, code=1)
    lab.declare(**spec, assertions=[floor(50)]), dq("approve", "things", version, *WHY, code=1)
    assert (lab.pairs(), lab.state()["state"]) == ([(1, 100)], "blocked")

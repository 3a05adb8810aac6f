import time

import polars as pl

from dq_platform.quarantine import retention
from dq_platform_tests.support import HEADER, KNOWN_CURRENCY, OPEN_GATE, TEXT, USUAL_SIZE, rows

WITH_POUNDS = KNOWN_CURRENCY | {"values": ["EUR", "GBP"]}
VOLUME = {"name": "volume", "type": "row_count", "min": 100}


def resolutions(lab, layer="quarantine"):
    return lab.set_aside(layer).select("id", "resolution").rows()


def test_a_replay_is_a_new_version_under_todays_rules_with_no_ceiling(lab, dq):
    lab.configure(probation=False)
    lab.payments(VOLUME)
    lab.ingest(HEADER + rows(range(100)) + rows([100], currency="GBP") + rows([101], currency="XQZ"))
    lab.ingest(HEADER + rows([200], currency="GBP"))
    lab.payments(assertions=[WITH_POUNDS, VOLUME])
    (result,) = dq("replay", "things", "--json").lines
    assert (result["decision"], result["rows"]["valid"], result["errors"]) == ("promoted", 1, {"DUPLICATE_FAILURE": 1})
    assert resolutions(lab) == [("P100", "resolved"), ("P101", "replayed"), ("P200", "open")]
    resolved = dq("query", "select resolved_by from quarantine.things where resolution = 'resolved'", "--json").lines
    assert resolved == [{"resolved_by": result["version"]}]
    assert (dq("replay", "things", "--json").lines, len(lab.silver())) == ([], 101)


def test_a_replay_still_meets_the_gate(lab, dq):
    lab.configure(probation=False)
    lab.payments(USUAL_SIZE, gate=OPEN_GATE)
    lab.ingest(HEADER + rows([1]) + rows([2], currency="GBP", amount="900.00"))
    lab.payments(assertions=[WITH_POUNDS, USUAL_SIZE])
    assert dq("replay", "things", "--json", code=1).lines[0]["reason"] == "blocked"
    assert resolutions(lab) == [("P2", "open")]


def test_a_corrected_export_resolves_rows_that_have_no_key(lab, dq):
    lab.declare(columns={"id": TEXT, "n": {"type": "integer"}}, gate=OPEN_GATE)
    lab.ingest("id,n\na,1\nb,two\nc,three\nd,four\n")
    dq("quarantine", "things", "--export", "fix.csv")
    export = lab.root / "fix.csv"
    header, b, c, _ = export.read_text().splitlines()
    export.write_text("\n".join([header, c.replace("three", "3"), ",,,,,", b.replace("two", "too"), ""]))
    dq("replay", "things", export)
    assert resolutions(lab) == [("b", "replayed"), ("c", "resolved"), ("d", "open"), ("b", "open")]
    assert lab.column("n") == [1, 3]


def test_condemned_rows_need_a_person_and_a_reason(lab, dq):
    lab.payments(gate=OPEN_GATE)
    for number, currency in enumerate(["AAA", "BBB", "CCC", "EUR"]):
        lab.ingest(HEADER + rows([number, 0]) + rows([9], currency=currency))
    assert "P9" not in lab.column("id")
    assert "reason" in dq("replay", "things", "--condemned", code=2).err
    (result,) = dq("replay", "things", "--condemned", "--reason", "confirmed by phone", "--json").lines
    assert (result["rows"]["read"], "P9" in lab.column("id")) == (1, True)
    assert lab.record().acts.last("pardon").reason == "confirmed by phone"
    assert ("P9", "resolved") in resolutions(lab, "condemned")


def test_a_few_rows_cannot_replace_a_snapshot(lab, dq):
    lab.payments(mode="replace", gate=OPEN_GATE)
    lab.ingest(HEADER + rows([1]) + rows([2], currency="XQZ"))
    assert "whole snapshots" in dq("replay", "things", code=2).err
    dq("quarantine", "things", "--export", "fix.csv", "--show-pii")
    assert (lab.ingest(lab.root / "fix.csv")["reason"], lab.column("id")) == ("unreadable", ["P1"])


def test_retention_removes_old_rows_only_where_it_is_set_and_nothing_is_held(anywhere):
    lab = anywhere
    lab.payments(gate={"ceiling": 0.5})
    lab.ingest(HEADER + rows([1]) + rows([2], currency="XQZ"))
    lab.ingest(HEADER + rows([3], currency="XQZ"))
    time.sleep(1)
    for setting, kept in ((None, ["P2", "P3"]), ("1h", ["P2", "P3"]), ("1s", ["P3"])):
        lab.payments(gate={"ceiling": 0.5}, quarantine_retention=setting)
        retention.expire(lab.project(), "things")
        assert lab.set_aside()["id"].to_list() == kept
    assert len(list(lab.root.glob("lake/quarantine/**/*.parquet"))) <= 1
    assert lab.ingest(HEADER + rows([4]) + rows([2], currency="XQZ"))["errors"] == {"CURRENCY": 1}


def test_a_backfill_is_safe_to_repeat(lab, dq):
    lab.configure(probation=False)
    lab.payments()
    lab.ingest(HEADER + rows([1]))
    lab.ingest(HEADER + rows([2], currency="GBP"))
    assert [each["decision"] for each in dq("backfill", "things", "--json", code=1).lines] == ["promoted", "held"]
    lab.payments(assertions=[WITH_POUNDS])
    for _ in range(2):
        dq("backfill", "things")
        assert (lab.column("id"), len(lab.set_aside())) == (["P1", "P2"], 0)


def test_a_dissenting_spelling_does_not_win_by_being_replayed_alone(lab, dq):
    lab.payments(gate=OPEN_GATE)
    lab.ingest(HEADER + rows([1, 2]) + rows([3], amount='"12,50"'))
    assert dq("replay", "things", "--json").lines[0]["errors"] == {"DUPLICATE_FAILURE": 1}


def test_without_a_key_an_export_cannot_be_served_twice(lab, dq):
    lab.declare(columns={"id": TEXT, "n": {"type": "integer"}}, gate=OPEN_GATE)
    lab.ingest("id,n\na,1\nb,two\nc,three\n")
    dq("quarantine", "things", "--export", "fix.csv")
    export = lab.root / "fix.csv"
    for word, number, code in (("two", "2", 0), ("three", "3", 2)):
        export.write_text(export.read_text().replace(word, number))
        reply = dq("replay", "things", export, code=code)
    assert ("earlier replay" in reply.err, lab.column("n")) == (True, [1, 2])


def test_rows_that_lack_a_column_declared_since_are_not_replayed_as_null(lab, dq):
    lab.declare(columns={"id": TEXT, "n": {"type": "integer"}}, gate=OPEN_GATE)
    lab.ingest("id,n\na,two\n")
    lab.declare(columns={"id": TEXT, "m": {"type": "integer", "aliases": ["n"]}}, gate=OPEN_GATE)
    assert "before m was declared" in dq("replay", "things", code=2).err


def test_rows_from_parquet_can_be_replayed(lab, dq):
    lab.configure(probation=False)
    lab.payments(source={"format": "parquet"}, gate=OPEN_GATE)
    lab.ingest(pl.read_csv((HEADER + rows([1], currency="GBP")).encode()))
    lab.payments(source={"format": "parquet"}, assertions=[WITH_POUNDS])
    dq("replay", "things")
    assert lab.column("id") == ["P1"]


def test_a_correction_can_be_approved_after_what_it_corrects_has_expired(lab):
    lab.payments(gate=OPEN_GATE | {"approval": True}, quarantine_retention="1s")
    lab.approve(lab.ingest(HEADER + rows([1], currency="XQZ"))["version"])
    waiting = lab.ingest(HEADER + rows([1]))
    time.sleep(1)
    retention.expire(lab.project(), "things")
    assert lab.approve(waiting["version"])["decision"] == "promoted"

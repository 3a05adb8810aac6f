"""Renamed columns, totals, causes and advice, through the whole gate."""

import json
import re
import shlex
import sys
from datetime import UTC, datetime

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from dq_platform_tests.support import INTEGER, MONEY, OPEN_GATE, TEXT, later, outcomes

COLUMNS = {"id": INTEGER, "amount": MONEY}


def test_a_column_that_may_have_been_renamed_holds_the_file(lab):
    lab.declare(columns=COLUMNS | {"email": TEXT | {"pii": True}})
    assert "'amount_eur'" not in lab.check("id,email,colour\n1,a,b\n")["message"]
    assert re.search(
        "lacks amount.*Amount EUR.*like name.*aliases", lab.check("id,email,Amount EUR\n1,a,5\n")["message"]
    )
    lab.ingest("id,email,amount,colour\n1,a,5,red\n")
    assert lab.ingest("id,email,colour\n2,a,red\n")["decision"] == "promoted"
    renamed = "id,email,total,colour\n3,a,6,red\n"
    assert re.search("lacks amount, and has the undeclared total,.*ignore_columns", lab.ingest(renamed)["message"])
    lab.declare(columns=COLUMNS | {"email": TEXT | {"pii": True}}, source={"ignore_columns": ["Total"]})
    assert lab.ingest(renamed)["decision"] == "promoted"


def test_one_part_of_a_delivery_may_not_rename_a_column(lab):
    lab.declare(columns=COLUMNS)
    lab.file("id,amount\n1,5\n", "day/part-0.csv")
    lab.file("", "day/_SUCCESS")
    folder = lab.file("id,total\n2,6\n", "day/part-1.csv").parent
    message = lab.ingest(folder)["message"]
    assert "part-1.csv: The file lacks amount" in message and shlex.quote(str(folder)) + "`" in message


def test_the_cells_of_a_title_are_not_named_where_there_is_pii(lab):
    lab.declare(columns={"name": TEXT | {"pii": True}, "region": TEXT, "id": INTEGER | {"required": True}})
    assert "Ann" not in json.dumps(lab.check("Name:,Ann,Region:,North\n"))


def test_totals_are_no_failure_and_are_not_replayed(engine_lab):
    lab, rule = engine_lab, {"name": "same", "type": "reconciles", "metric": "count", "scope": "file"}
    lab.file("rows\n2\n", "control.csv")
    lab.declare(
        columns=COLUMNS, assertions=[rule | {"against": {"file": str(lab.root / "control.csv"), "column": "rows"}}]
    )
    result = lab.ingest("id,amount\n1,5\n2,6\nTotal,11\nPrinted on Monday\n")
    assert (result["decision"], result["errors"], lab.state()["state"]) == ("promoted", {"NOT_DATA": 2}, "good")
    assert set(outcomes(result).values()) == {"pass"} and "--condemned`" in result["message"]
    assert lab.set_aside("condemned")["error_causes"].to_list() == [["is a total"], ["is a note after the data"]]
    assert lab.ingest("id,amount\n2,6\n1,5\n")["repeat"]
    assert lab.ingest("id,amount\n(0 rows affected)\n")["reason"] == "empty"


def test_a_corrected_file_makes_up_for_a_held_one_with_a_total(lab):
    lab.declare(columns=COLUMNS, key=["id"])
    assert lab.ingest("id,amount\n1,5\n2,x\nTotal,5\n")["reason"] == "over_ceiling"
    lab.ingest("id,amount\n1,5\n2,0\nTotal,5\n")
    assert lab.state()["state"] == "good"


CAUSES = [
    (MONEY, "1.0055", "has 4 decimal places, declared 2"),
    (MONEY, "12.55%", "looks like a percentage"),
    (MONEY, "1.23457E+13", "shortened by a spreadsheet"),
    (MONEY, "1" * 20, "too large for decimal(16,2)"),
    (MONEY | {"decimal": "."}, "12,5", "has a decimal comma"),
    (INTEGER, "12 kg", "a unit"),
    (INTEGER, "n/a", "`nulls`"),
    (INTEGER | {"required": True}, "", "is empty"),
    ({"type": "boolean"}, "maybe", "not true, false"),
    ({"type": "date"}, "46085", "`formats: [excel]`"),
    ({"type": "date"}, "2026-02-30", "no real day"),
    ({"type": "date"}, "2026-02-03 10:00", "time of day"),
    ({"type": "date"}, "3 März 2026", "`source.locale`"),
    ({"type": "date", "date_order": "dmy"}, "04/30/2026", "has the month first"),
    ({"type": "timestamp"}, "1767261600000", "epoch_ms"),
    ({"type": "timestamp"}, "2026-01-15 10:00 EST", "zone's name"),
    ({"type": "timestamp", "timezone": "Europe/Berlin"}, "2026-03-29 02:30", "skipped by daylight saving"),
    ({"type": "timestamp", "timezone": "Europe/Berlin"}, "2026-10-25 02:30", "repeated by daylight saving"),
]


def test_each_failure_has_a_cause_without_its_value(engine_lab):
    columns = {f"c{at}": column for at, (column, _, _) in enumerate(CAUSES)}
    engine_lab.declare(columns=columns, gate=OPEN_GATE)
    lines = [columns, [cell for _, cell, _ in CAUSES], *["x" * 20] * 2]
    result = engine_lab.ingest("".join(";".join(line) + "\n" for line in lines))
    found = {each["column"]: each["cause"] for each in result["causes"]}
    for name, (_, cell, cause) in zip(columns, CAUSES, strict=True):
        assert cause in found[name] and not (cell and cell in found[name])
    assert "Why: 2 rows have 20 cells, the header 18; " in result["message"]
    kept = engine_lab.set_aside()["error_causes"].to_list()
    assert sorted(kept[0]) == sorted(f"{name} {found[name]}" for name in columns)
    assert kept[1] == ["has 20 cells, the header 18"]


def test_advice_works_when_pasted(lab, dq):
    def pasted(text, start):
        return shlex.split(re.search(f"`dq ({start}[^`]*)`", " ".join(text.split()))[1])

    lab.declare(columns=COLUMNS, key=["id"])
    held = lab.ingest(lab.file("id,amount\n1,5.555555\n", "May's file.csv"))
    lab.declare(columns=COLUMNS | {"amount": {"type": "decimal(16,6)"}}, key=["id"], gate=OPEN_GATE)
    dq(*pasted(held["message"], "ingest"))
    conflict = lab.ingest("id,amount\n1,6\n2,7\nTotal,13\n")
    assert "has the key of an earlier row" in " ".join(
        dq(*pasted(conflict["message"], "quarantine"), "--json").out.split()
    )
    dq("replay", "things", "--condemned", "--reason", "test")
    assert lab.set_aside().is_empty()
    wrote = dq("quarantine", "things", "--condemned", "--export", "my fix.csv")
    assert pasted(wrote.out, "replay") == ["replay", "things", "my fix.csv", "--condemned", "--reason", "REASON"]


def test_an_export_of_any_dialect_can_be_replayed(lab, dq):
    source = {"separator": "¦", "quote": "'", "escape": "\\"}
    lab.declare(
        columns={"a": TEXT | {"aliases": ["n"], "position": 1}, "n": INTEGER | {"position": 2}},
        source=source,
        gate=OPEN_GATE,
    )
    lab.ingest("n¦n\n'\"x\\', y'¦one\nb¦2\n")
    dq("quarantine", "things", "--export", "fix.csv")
    lab.file((lab.root / "fix.csv").read_text().replace(",one,", ",1,"), "fix.csv")
    dq("replay", "things", "fix.csv")
    assert lab.silver().select("a", "n").rows() == [("b", 2), ("\"x', y", 1)]


def test_a_two_digit_year_is_seen_from_the_day_of_arrival(lab):
    lab.declare(columns={"born": {"type": "date", "two_digit_years": "past"}})
    year = datetime.now(UTC).year
    version = lab.land(f"born\n01-Jan-{(year + 1) % 100:02}\n")
    with later(days=800):
        lab.release(version.id)
    assert lab.column("born")[0].year == year - 99


def test_days_are_those_of_the_columns_zone_and_nulls_can_be_equal(engine_lab):
    columns = {"who": TEXT, "at": {"type": "timestamp", "timezone": "America/New_York"}}
    rules = [
        {"name": "daily", "type": "unique", "columns": ["who", "date(at)"], "nulls": "equal"},
        {"name": "awake", "type": "expression", "sql": "hour(at) >= 8"},
    ]
    engine_lab.declare(columns=columns, assertions=rules, gate=OPEN_GATE)
    first = engine_lab.ingest(
        "who,at\na,2026-07-01 09:00\na,2026-07-01 23:00\n,2026-01-01 21:00\n0,2026-01-01 21:00\nb,2026-01-01 07:00\n"
    )
    assert first["first_rows"] == {"DAILY": (2,), "AWAKE": (5,)}
    assert engine_lab.ingest("who,at\n,2026-01-01 10:00\na,2026-07-02 10:00\n")["first_rows"] == {"DAILY": (1,)}


def test_an_undeclared_interval_does_not_stop_a_new_process(lab):
    lab.declare(columns={"id": INTEGER})
    duckdb.sql(f"copy (select 1 id, interval 3 day wait) to '{lab.root}/a.parquet'")
    assert lab.dq("check", "things", "a.parquet", "--json").lines[0]["rows"]["valid"] == 1


def test_an_unused_json_key_is_no_change_of_schema(lab):
    lab.declare(columns=COLUMNS, assertions=[{"name": "shape", "type": "schema"}])
    lines = ['{"id":1,"amount":5,"x":1}', '{"id":2}', '{"x":1,"id":3}', '{"id":4,"amount":5,"y":1}']
    assert [outcomes(lab.ingest(line))["shape"] for line in lines] == ["pass", "pass", "pass", "fail"]


PLUGIN = """
import pyarrow as pa

def read(file):
    yield pa.record_batch({"id": file.read().decode().split("+")})

def register(registry):
    registry.add_reader("plus", read)
"""


def test_a_plugin_adds_a_format(engine_lab, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    engine_lab.file(PLUGIN, f"reader_for_{engine_lab.engine}.py")
    engine_lab.configure(plugins=[f"reader_for_{engine_lab.engine}"])
    engine_lab.declare(columns={"id": INTEGER}, source={"format": "plus"}, gate=OPEN_GATE)
    assert engine_lab.ingest("1+2+x")["errors"] == {"TYPE_ERROR": 1}
    assert "plus file is damaged" in engine_lab.ingest(b"\xff")["message"] and engine_lab.column("id") == [1, 2]


@pytest.mark.filterwarnings("ignore")
def test_a_watched_tables_int96_timestamps_keep_their_year(lab, dq):
    end, folder = datetime(9999, 12, 31, tzinfo=UTC), lab.root / "theirs"
    write_deltalake(folder, table := pa.table({"until": [end]}))
    (file,) = folder.glob("*.parquet")
    before = file.stat().st_size
    pq.write_table(table, file, use_deprecated_int96_timestamps=True, store_schema=False)
    log = folder / "_delta_log" / f"{0:020}.json"
    log.write_text(log.read_text().replace(f'"size":{before}', f'"size":{file.stat().st_size}'))
    rule = {"name": "open", "type": "between", "column": "until", "min": "9999-12-31"}
    columns = {"until": {"type": "timestamp", "timezone": "UTC"}}
    lab.declare(source={"type": "delta", "path": "theirs"}, columns=columns, assertions=[rule])
    dq("run", "things")
    assert "9999" in dq("query", "select year(until) from silver.things").out

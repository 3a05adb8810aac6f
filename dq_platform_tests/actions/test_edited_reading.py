"""Edits to processors, reading options and limits, after rows have been served."""

import json
import os
import time

import pytest
from openpyxl import Workbook, load_workbook

from dq_platform.quarantine import exporting
from dq_platform.readers.sheets import SheetReader
from dq_platform_tests.support import OPEN_GATE, PAIR, TEXT, WHY, files_with, floor

pytestmark = [pytest.mark.slow, pytest.mark.system]
HOUR = ("--for", "1h", *WHY)
FLOORED = {"columns": PAIR, "key": ["id"], "assertions": [floor(0)], "gate": OPEN_GATE}
TOP = {"name": "top", "type": "aggregate", "metric": "max", "column": "n", "max": 5}
PLUGIN = """from typing import Literal
import pyarrow as pa
from dq_platform.components import ProcessorSettings

class Settings(ProcessorSettings):
    type: Literal["scale"]
    def reads(self): return ["n"]
    def writes(self): return {"n": "integer"}

class Scale:
    def __init__(self, settings, project): pass
    def process(self, batch): return pa.record_batch({"n": [n * FACTOR for n in batch[0].to_pylist()]})

def register(registry): registry.add_processor(Settings, Scale)
"""


@pytest.fixture(autouse=True)
def _without_probation(lab):
    lab.configure(probation=False)


def scale_by(lab, factor):
    lab.file(PLUGIN.replace("FACTOR", str(factor)), "scaling.py"), lab.configure(plugins=["scaling"])


def put(lab, name, text, age):
    os.utime(lab.file(text, name), (time.time() - age,) * 2)


def workbook(lab, **sheets):
    book = Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in [("id", "n"), *rows]:
            sheet.append(row)
    book.save(file := lab.root / "may.xlsx")
    return file


def document(lab, **arrays):
    rows = {name: [{"id": id, "n": n} for id, n in pairs] for name, pairs in arrays.items()}
    return lab.file(json.dumps(rows), "may.json")


def correct(lab, dq, old, new, *only):
    (file := lab.root / "fix.csv").unlink(missing_ok=True)
    dq("quarantine", "things", "--export", "fix.csv", *only)
    file.write_text(file.read_text().replace(old, new))


def test_an_approval_serves_what_the_mended_processor_gives(lab):
    scale_by(lab, 1000), lab.declare(columns=PAIR, processors=[{"type": "scale"}], gate={"approval": True})
    version = lab.dq("ingest", "things", lab.file("id,n\n1,1\n"), "--json", code=1).lines[0]["version"]
    scale_by(lab, 10), lab.dq("approve", "things", version, *WHY)
    assert lab.dq("query", "select n from silver.things", "--json").lines == [{"n": 10}]


def test_a_run_releases_a_version_that_a_mended_processor_passes(lab):
    scale_by(lab, 1000), lab.declare(columns=PAIR, processors=[{"type": "scale"}], assertions=[TOP])
    put(lab, "landing/things/a.csv", "id,n\n1,1\n", 900), lab.dq("run", "things", code=1)
    scale_by(lab, 2), lab.dq("run", "things")
    assert lab.dq("query", "select n from silver.things", "--json").lines == [{"n": 2}]


def test_a_reprocess_does_not_stretch_an_override_over_new_failures(lab, dq):
    spec = {"columns": PAIR, "mode": "replace"}
    lab.declare(**spec, assertions=[TOP])
    dq("override", "things", lab.ingest("id,n\n1,1\n2,9\n")["version"], *HOUR)
    lab.declare(**spec, assertions=[TOP, floor(50)]), dq("reprocess", "things", *WHY, code=1)
    assert lab.pairs() == [(1, 1), (2, 9)]


def test_an_override_does_not_cover_a_snapshot_that_a_new_filter_empties(lab, dq):
    spec = {"columns": PAIR, "mode": "replace", "assertions": [TOP]}
    lab.declare(**spec), lab.ingest("id,n\n1,1\n")
    version = lab.ingest("id,n\n1,1\n2,9\n")["version"]
    lab.declare(**spec, processors=[{"type": "filter_rows", "column": "id", "operator": ">", "value": 100}])
    dq("override", "things", version, *HOUR, code=1)
    assert lab.pairs() == [(1, 1)]


def test_an_override_does_not_cover_a_limit_on_deletes_that_came_after_it(lab, dq):
    merge = {"delete_when": "op = 'D'"}
    spec = {"columns": PAIR | {"op": TEXT}, "mode": "merge", "key": ["id"], "merge": merge, "assertions": [TOP]}
    lab.declare(**spec), lab.ingest("id,n,op\n1,1,U\n2,2,U\n")
    version = lab.ingest("id,n,op\n1,1,D\n2,2,D\n3,9,U\n")["version"]
    lab.declare(**spec, gate={"max_deleted": 1}), dq("override", "things", version, *HOUR, code=1)
    assert lab.pairs() == [(1, 1), (2, 2)]


def test_a_narrower_pattern_takes_parts_out_of_the_served_snapshot(lab, dq):
    for name, text in {"part-eu.csv": "id,n\n1,1\n", "part-us.csv": "id,n\n2,2\n", "_SUCCESS": ""}.items():
        put(lab, f"in/day/{name}", text, 900)
    for path in ("in/**/*.csv", "in/**/*-eu.csv"):
        lab.declare(columns=PAIR, mode="replace", source={"path": path}), dq("run", "things")
    assert (lab.state()["state"], lab.pairs()) == ("good", [(1, 1)])


@pytest.mark.parametrize("way", ["reprocess", "backfill"])
def test_a_correction_does_not_condemn_a_row_of_another_sheet(lab, dq, way):
    file = workbook(lab, draft=[(1, 1), (2, -2)], final=[(7, 7), (8, 8)])
    spec = {"columns": PAIR, "key": ["id"], "assertions": [floor(0)], "gate": OPEN_GATE}
    lab.declare(**spec, source={"sheet": "draft"}), lab.ingest(file)
    correct(lab, dq, "2,-2", "2,2")
    correction = dq("replay", "things", "fix.csv", "--json").lines[0]["version"]
    lab.declare(**spec, source={"sheet": "final"}, schema_v="v1" if way == "reprocess" else "v2")
    again = (way, "things", *(WHY if way == "reprocess" else ("--from", "v1")))
    assert "Retract the corrections first" in dq(*again, code=1).out
    lab.retract(correction), dq(*again)
    assert (lab.state()["state"], lab.pairs()) == ("good", [(7, 7), (8, 8)])


def test_a_new_table_does_not_condemn_the_wrong_row_when_the_rows_are_numbered_otherwise(lab, dq):
    spec = {"columns": PAIR, "assertions": [floor(0)], "gate": OPEN_GATE}
    lab.declare(**spec, source={"header": False}), lab.ingest("id,n\n1,-1\n2,2\n3,3\n")
    correct(lab, dq, "1,-1", "1,1", "--code", "FLOOR"), dq("replay", "things", "fix.csv")
    lab.declare(**spec, schema_v="v2"), dq("backfill", "things", "--from", "v1", code=1)
    assert (set(lab.state()["reasons"].values()), lab.pairs()) == ({"unreadable"}, [])


def test_a_backfill_does_not_crash_on_a_replay_that_has_the_old_header_row(lab, dq):
    spec = {"columns": PAIR, "assertions": [floor(0)], "gate": OPEN_GATE}
    lab.declare(**spec, source={"header": False}), lab.ingest("id,n\n1,-1\n2,2\n3,3\n")
    correct(lab, dq, "1,-1", "1,1"), dq("replay", "things", "fix.csv")
    lab.declare(**spec, schema_v="v2")
    assert "is held" in dq("backfill", "things", "--from", "v1", code=1).out


def test_an_export_from_before_the_sheet_was_corrected_is_stale(lab, dq):
    file = workbook(lab, draft=[(1, 1), (2, -2)], final=[(7, 7)])
    spec = {"columns": PAIR, "assertions": [floor(0)], "gate": OPEN_GATE}
    lab.declare(**spec, source={"sheet": "draft"}), lab.ingest(file), correct(lab, dq, "2,-2", "2,2")
    lab.declare(**spec, source={"sheet": "final"}), dq("reprocess", "things", *WHY)
    assert "read otherwise since" in dq("replay", "things", "fix.csv", code=2).err
    assert (lab.state()["state"], lab.pairs()) == ("good", [(7, 7)])


@pytest.mark.parametrize("way", ["reprocess", "backfill"])
def test_an_erasure_does_not_take_the_row_of_its_number_from_another_sheet(lab, dq, way):
    file = workbook(lab, draft=[(1, 1), (2, 2)], final=[(7, 7), (8, 8)])
    lab.declare(columns=PAIR, source={"sheet": "draft"}), lab.ingest(file)
    dq("erase", "things", "--where", "id = 1", *WHY, code=1)  # a workbook cannot be rewritten
    lab.declare(columns=PAIR, source={"sheet": "final"}, schema_v="v1" if way == "reprocess" else "v2")
    dq(way, "things", *(WHY if way == "reprocess" else ("--from", "v1")))
    assert lab.pairs() == [(7, 7), (8, 8)]


def test_a_file_is_not_read_as_other_rows_if_an_erased_one_is_known_only_by_its_number(lab, dq):
    def declare(sheet, sql):
        derived = {"type": "derive_column", "name": "customer", "sql": sql}
        lab.declare(columns=PAIR, source={"sheet": sheet}, processors=[derived])

    declare("draft", "id + 100"), lab.ingest(workbook(lab, draft=[(1, 1), (2, 2)], final=[(2, 2), (1, 1)]))
    declare("draft", "id + 200"), dq("erase", "things", "--where", "customer = 101", *WHY, code=1)
    declare("final", "id + 200")
    assert "Rows were erased" in dq("reprocess", "things", *WHY, code=1).out


def test_an_erasure_after_the_sheet_was_changed_does_not_take_a_served_row_by_its_number(lab, dq):
    file = workbook(lab, draft=[(1, 1), (2, 2)], final=[(2, 2), (1, 1)])
    lab.declare(columns=PAIR, source={"sheet": "draft"}), lab.ingest(file)
    lab.declare(columns=PAIR, source={"sheet": "final"})
    dq("erase", "things", "--where", "id = 1", *WHY, code=1)
    assert (lab.state()["state"], lab.pairs()) == ("good", [(2, 2)])


def test_an_export_from_another_sheet_is_stale_although_the_row_of_its_number_is_set_aside(lab, dq):
    file = workbook(lab, draft=[(1, 1), (2, -2)], final=[(7, 7), (8, -8)])
    lab.declare(**FLOORED, source={"sheet": "draft"}), lab.ingest(file), correct(lab, dq, "2,-2", "2,2")
    lab.declare(**FLOORED, source={"sheet": "final"}), dq("reprocess", "things", *WHY)
    dq("replay", "things", "fix.csv", code=2)
    assert (lab.state()["state"], lab.pairs(), lab.set_aside()["resolution"].to_list()) == ("good", [(7, 7)], ["open"])
    correct(lab, dq, "8,-8", "8,8"), dq("replay", "things", "fix.csv")
    assert lab.pairs() == [(7, 7), (8, 8)]


def test_retracting_the_corrections_lets_a_version_be_read_again_after_an_earlier_reprocess(lab, dq):
    file = workbook(lab, draft=[(1, 1), (2, -2), (3, 0)], final=[(7, 7), (8, 8), (9, 9)])
    lab.declare(**FLOORED, source={"sheet": "draft"}), lab.ingest(file), correct(lab, dq, "2,-2", "2,2")
    correction = dq("replay", "things", "fix.csv", "--json").lines[0]["version"]
    lab.declare(**FLOORED | {"assertions": [floor(1)]}, source={"sheet": "draft"}), dq("reprocess", "things", *WHY)
    lab.declare(**FLOORED, source={"sheet": "final"})
    assert "Retract the corrections first" in dq("reprocess", "things", *WHY, code=1).out
    lab.retract(correction), dq("reprocess", "things", *WHY)
    assert lab.pairs() == [(7, 7), (8, 8), (9, 9)]


def test_a_file_that_nobody_corrected_is_not_held_for_its_corrections(lab, dq):
    spec = {"columns": PAIR, "key": ["id"], "gate": OPEN_GATE}
    lab.declare(**spec, source={"sheet": "draft"})
    first = lab.ingest(workbook(lab, draft=[(1, 1)], final=[(1, 1)]))["version"]
    lab.ingest(workbook(lab, draft=[(1, 1), (2, 2)], final=[(7, 7), (8, 8)])), lab.retract(first)
    lab.declare(**spec, source={"sheet": "final"}), dq("reprocess", "things", *WHY)
    assert lab.pairs() == [(7, 7), (8, 8)]


def test_an_override_of_the_ceiling_does_not_cover_a_limit_on_deletes_that_came_after_it(lab, dq):
    merge = {"delete_when": "op = 'D'"}
    spec = {"columns": PAIR | {"op": TEXT}, "mode": "merge", "key": ["id"], "merge": merge, "assertions": [floor(0)]}
    lab.declare(**spec), lab.ingest("id,n,op\n1,1,U\n2,2,U\n")
    held = lab.ingest("id,n,op\n1,1,D\n2,2,D\n3,-9,U\n4,4,U\n")
    assert held["reason"] == "over_ceiling"
    lab.declare(**spec, gate={"max_deleted": 1}), dq("override", "things", held["version"], *HOUR, code=1)
    assert lab.pairs() == [(1, 1), (2, 2)]


def test_a_version_that_a_reprocess_would_hold_can_be_retracted_and_overridden_again(lab, dq):
    lab.declare(columns=PAIR, assertions=[floor(0)])
    version = lab.ingest("id,n\n1,-1\n2,1\n3,3\n")["version"]
    dq("override", "things", version, *HOUR)
    lab.declare(columns=PAIR, assertions=[floor(2)]), dq("reprocess", "things", *WHY, code=1)
    lab.retract(version), lab.ingest("id,n\n1,-1\n2,1\n3,3\n"), dq("override", "things", version, *HOUR)
    assert lab.pairs() == [(3, 3)]


@pytest.mark.parametrize("way", ["reprocess", "backfill"])
def test_a_wider_sheet_pattern_that_reads_the_same_rows_keeps_the_corrections(lab, dq, way):
    file = workbook(lab, may=[(1, 1), (2, -2)])
    lab.declare(**FLOORED, source={"sheet": "may"}), lab.ingest(file), correct(lab, dq, "2,-2", "2,2")
    dq("replay", "things", "fix.csv")
    lab.declare(**FLOORED, source={"sheet": "*"}, schema_v="v1" if way == "reprocess" else "v2")
    dq(way, "things", *(WHY if way == "reprocess" else ("--from", "v1")))
    assert lab.pairs() == [(1, 1), (2, 2)]


def test_a_correction_does_not_condemn_a_row_of_a_sheet_that_is_named_only_later(lab, dq):
    book = load_workbook(file := workbook(lab, draft=[(1, 1), (2, -2)], final=[(7, 7), (8, 8)]))
    book["final"]["A1"], book["final"]["B1"] = "number", "amount"
    book.save(file)
    lab.declare(**FLOORED), lab.ingest(file), correct(lab, dq, "2,-2", "2,2"), dq("replay", "things", "fix.csv")
    columns = {"id": PAIR["id"] | {"aliases": ["number"]}, "n": PAIR["n"] | {"aliases": ["amount"]}}
    lab.declare(**FLOORED | {"columns": columns}, source={"sheet": "final"})
    assert "Retract the corrections first" in dq("reprocess", "things", *WHY, code=1).out


def test_an_erasure_does_not_take_the_row_of_its_number_from_a_later_table(lab, dq):
    lab.declare(columns=PAIR, source={"records": "draft"})
    lab.ingest(document(lab, draft=[(1, 1), (2, 2)], final=[(7, 7), (8, 8)]))
    lab.declare(columns=PAIR, source={"records": "final"}, schema_v="v2"), dq("backfill", "things", "--from", "v1")
    dq("erase", "things", "--where", "id = 1", *WHY, code=1)
    assert lab.pairs() == [(7, 7), (8, 8)]


def test_erasures_under_two_readings_do_not_pool_their_row_numbers(lab, dq):
    lab.declare(columns=PAIR, source={"sheet": "draft"})
    lab.ingest(workbook(lab, draft=[(1, 1), (2, 2)], final=[(7, 7), (8, 8)]))
    dq("erase", "things", "--where", "id = 1", *WHY, code=1)
    lab.declare(columns=PAIR, source={"sheet": "final"})
    dq("erase", "things", "--where", "id = 8", *WHY, code=1), dq("reprocess", "things", *WHY)
    assert lab.pairs() == [(7, 7)]


def test_an_erasure_does_not_pass_over_bronze_that_reads_as_other_rows_now(lab, dq):
    lab.declare(columns=PAIR, source={"records": "draft"})
    lab.ingest(document(lab, draft=[(123456, 1), (2, 2)], final=[(7, 7), (8, 8)]))
    lab.declare(columns=PAIR, source={"records": "final"})
    assert "--delete-files" in dq("erase", "things", "--where", "id = 123456", *WHY, code=1).out
    dq("erase", "things", "--where", "id = 123456", *WHY, "--delete-files")
    assert not files_with(lab.root / "lake", "123456")


def test_an_export_that_is_replayed_before_the_backfill_does_not_resolve_a_row_of_another_array(lab, dq):
    lab.declare(**FLOORED, source={"records": "draft"})
    lab.ingest(document(lab, draft=[(1, 1), (2, -2)], final=[(7, 7), (8, -8)])), correct(lab, dq, "2,-2", "2,2")
    lab.declare(**FLOORED, source={"records": "final"}, schema_v="v2")
    dq("replay", "things", "fix.csv")
    assert "Retract the corrections first" in dq("backfill", "things", "--from", "v1", code=1).out


@pytest.mark.parametrize("way", ["reprocess", "backfill"])
def test_a_correction_that_was_served_before_the_upgrade_is_read_again(lab, dq, monkeypatch, way):
    file = lab.file("id,n\n1,-1\n2,2\n3,3\n")
    with monkeypatch.context() as earlier:  # 0.1.0 neither wrote `dq_numbering` nor asked for it
        earlier.setattr(exporting, "numbering_marks", lambda record: {})
        lab.declare(**FLOORED | {"gate": {}}, source={"header": False}), dq("ingest", "things", file, code=1)
        lab.declare(**FLOORED), dq("ingest", "things", file)
        correct(lab, dq, "1,-1", "1,1"), dq("replay", "things", "fix.csv")
    lab.declare(**FLOORED, schema_v="v1" if way == "reprocess" else "v2")
    dq(way, "things", *(WHY if way == "reprocess" else ("--from", "v1")))
    assert lab.pairs() == [(1, 1), (2, 2), (3, 3)]


def test_an_export_stays_good_when_its_version_gets_a_section(lab, dq, monkeypatch):
    file = workbook(lab, draft=[(1, -1)], final=[(7, 7), (8, -8)])
    with monkeypatch.context() as earlier:  # 0.1.0 recorded no section
        earlier.setattr(SheetReader, "section", "")
        lab.declare(**FLOORED | {"gate": {}}, source={"sheet": "draft"}), dq("ingest", "things", file, code=1)
        lab.declare(**FLOORED, source={"sheet": "final"}), dq("ingest", "things", file)
    correct(lab, dq, "8,-8", "8,8"), dq("replay", "things", "fix.csv"), dq("reprocess", "things", *WHY)
    assert lab.pairs() == [(7, 7), (8, 8)]


def test_a_nul_in_a_key_does_not_stop_exports_on_postgresql(lab, dq, postgres_url):
    lab.configure(state=postgres_url), lab.declare(**FLOORED)
    dq("ingest", "things", lab.file('{"id": 1, "n": -1, "a\\u0000b": 1}\n{"id": 2, "n": 2}\n', "a.jsonl"))
    dq("quarantine", "things", "--export", "fix.csv")


def test_a_hold_that_an_override_would_lift_names_the_ceiling_too(lab, dq):
    merge = {"mode": "merge", "key": ["id"], "merge": {"delete_when": "op = 'D'"}, "gate": {"max_deleted": 1}}
    lab.declare(columns=PAIR | {"op": TEXT}, assertions=[floor(0)], **merge), lab.ingest("id,n,op\n1,1,U\n2,2,U\n")
    file = lab.file("id,n,op\n1,1,D\n2,2,D\n3,-9,U\n4,4,U\n5,-9,U\n6,-9,U\n")
    assert "above the ceiling" in dq("ingest", "things", file, code=1).out


@pytest.mark.parametrize("person", [1, 8])
def test_an_erasure_after_a_reprocess_goes_by_the_numbers_that_the_rows_have_now(lab, dq, person):
    lab.declare(columns=PAIR, source={"records": "draft"})
    lab.ingest(document(lab, draft=[(1, 1), (8, 8), (2, 2)], final=[(8, 8), (7, 7), (9, 9)]))
    lab.declare(columns=PAIR, source={"records": "final"}), dq("reprocess", "things", *WHY)
    dq("erase", "things", "--where", f"id = {person}", *WHY, code=int(person == 1))
    assert set(lab.column("id")) == {7, 8, 9} - {person}

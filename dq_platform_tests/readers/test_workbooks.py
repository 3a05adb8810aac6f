import io
import zipfile
from datetime import UTC, date, datetime
from decimal import Decimal

import pandas as pd
import pytest
import xlsxwriter
import xlwt

from dq_platform import limits
from dq_platform.model.errors import Unreadable
from dq_platform_tests.conformance.running import BAD, NOT_DATA, read
from dq_platform_tests.support import MONEY, OPEN_GATE, TEXT

COLUMNS = {"id": TEXT, "amount": MONEY}
TABLE = [["id", "amount"], ["a", 1]]


def workbook(rows=None, hidden=(), options=None, **sheets):
    """A tuple is a value with its number format, or a formula with its stored value."""
    out = io.BytesIO()
    with xlsxwriter.Workbook(out, {"in_memory": True} | (options or {})) as book:
        for name, table in (sheets or {"Data": rows}).items():
            sheet = book.add_worksheet(name)
            if name in hidden:
                sheet.hide()
            for row, cells in enumerate(table):
                for column, cell in enumerate(cells):
                    value, more = cell if isinstance(cell, tuple) else (cell, None)
                    if str(value).startswith("="):
                        sheet.write_formula(row, column, value, None, more)
                    else:
                        sheet.write(row, column, value, more and book.add_format({"num_format": more}))
    return out.getvalue()


def zipped(parts):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return out.getvalue()


def test_rows_obey_the_rules_of_csv():
    rows = [["Report"], [], [None, "ID", "Amount"], [None, 'a,"\nb', 1.5, None, "note"], [], [None, "ID", "Amount"]]
    rows += [[None, "c", "1.200,50"], [None, "Total", 1202]]
    found = read("polars", COLUMNS | {"more": TEXT}, workbook(rows))
    assert found == [('a,"\nb', Decimal("1.5"), None), ("c", Decimal("1200.50"), None), NOT_DATA]


def test_noise_is_dropped_and_real_places_are_not():
    amounts = [("=0.1+0.2", 0.1 + 0.2), ("=19.99*3", 19.99 * 3), 1.005, 12345678901234.56, 90071992547409.93]
    found = read("polars", {"amount": MONEY}, workbook([["amount"], *([amount] for amount in amounts)]))
    assert found == [(Decimal("0.3"),), (Decimal("59.97"),), (BAD,), (Decimal("12345678901234.56"),), (BAD,)]


def test_numbers_in_a_string_column_read_as_they_show():
    shown = {
        (870, "0000"): "0870",
        12.0: "12",
        (12.5, ".00"): "12.50",
        1e21: "1" + "0" * 21,
        (1234567.5, "#,##0.00"): "1,234,567.50",
    }
    shown |= {(12345678, "000-00-0000"): "012-34-5678", (0.125, "0.0%"): "12.5%", (7, '"days "00'): "days 07"}
    found = read("polars", {"id": TEXT}, workbook([["id"], *([cell] for cell in shown)]))
    assert found == [(text,) for text in shown.values()]


@pytest.mark.parametrize("date_1904", [False, True])
def test_dates_need_no_order_and_round_to_the_second(date_1904):
    nearly = datetime(2026, 4, 3, 9, 59, 59, 999_000)  # noqa: DTZ001
    rows = [["day", "at", "ok"], [(date(2026, 4, 3), "mm/dd/yy"), (nearly, "d/m/yy h:mm"), True]]
    rows += [["13/04/2026", (0.5, "h:mm"), "no"]]
    columns = {"day": {"type": "date"}, "at": {"type": "timestamp"}, "ok": {"type": "boolean"}}
    assert read("polars", columns, workbook(rows, options={"date_1904": date_1904})) == [
        (date(2026, 4, 3), datetime(2026, 4, 3, 10, tzinfo=UTC), True),
        (date(2026, 4, 13), BAD, False),
    ]


def test_errors_and_uncalculated_formulas_are_quarantined(lab):
    lab.declare(columns=COLUMNS, gate=OPEN_GATE)
    result = lab.ingest(workbook([*TABLE, [("=NA()", "#N/A"), 2], ["b", ("=1+1", 0)], [("=A1", ""), 3]]))
    assert result["errors"] == {"MALFORMED_ROW": 2, "TYPE_ERROR": 1}
    assert lab.set_aside()["raw_row"].to_list() == ["#N/A,2", None, "#UNCALCULATED,3"]


def test_the_sheet_is_the_named_one_or_the_only_visible_one_that_fits():
    book = workbook(Notes=[["Read me"]], Now=TABLE, Old=[TABLE[0], ["z", 2]], hidden=["Old"])
    assert read("polars", COLUMNS, book) == [("a", 1)]
    assert read("polars", COLUMNS, book, source={"sheet": "old"}) == [("z", 2)]
    with pytest.raises(Unreadable, match=r"source.sheet.*'Notes', 'Now', 'Old' \(hidden\)"):
        read("polars", COLUMNS, book, source={"sheet": "New"})


def test_a_sheet_may_have_no_header():
    assert read("polars", COLUMNS, workbook([["a", 1.5], ["b"]]), source={"header": False}) == [("a", 1.5), ("b", None)]


def test_merged_cells_hidden_rows_and_a_false_dimension_hide_nothing():
    with zipfile.ZipFile(io.BytesIO(workbook([*TABLE, [None, 2]]))) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    sheet = parts["xl/worksheets/sheet1.xml"].replace(b'<row r="3"', b'<row hidden="1" r="3"')
    sheet = sheet.replace(b"</sheetData>", b'</sheetData><mergeCells><mergeCell ref="A2:A3"/></mergeCells>')
    for stated in (b"A1", b"A1:XFD1048576"):
        parts["xl/worksheets/sheet1.xml"] = sheet.replace(b"A1:B3", stated)
        assert read("polars", COLUMNS, zipped(parts)) == [("a", 1), ("a", 2)]


REFUSED = {
    "'Jan', 'Feb'.*source.sheet": lambda: workbook(Jan=TABLE, Feb=TABLE),
    "damaged": lambda: workbook(TABLE)[:-100],
    "damaged, cut short or encrypted": lambda: b"\xd0\xcf\x11\xe0" + bytes(500),
    "not an xlsx": lambda: zipped({"a.csv": "id\n1\n"}),
    "expands": lambda: zipped({"xl/worksheets/sheet1.xml": bytes(2 * limits.MIB)}),
    "document type": lambda: zipped({"_rels/.rels": '<!DOCTYPE a [<!ENTITY b "c">]><a/>'}),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_its_cause(cause, monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_FLOOR", limits.MIB)
    with pytest.raises(Unreadable, match=cause):
        read("polars", COLUMNS, REFUSED[cause]())


def sheet_with(fill):
    out = io.BytesIO()
    with xlsxwriter.Workbook(out, {"in_memory": True}) as book:
        fill(book.add_worksheet())
    return out.getvalue()


def test_a_total_is_told_by_its_table_or_its_formula():
    columns = [
        {"header": "id", "total_string": "Zeilen"},
        {"header": "amount", "total_function": "count", "total_value": 2},
    ]
    table = {"data": [["a", 10], ["b", 20]], "total_row": True, "columns": columns}
    assert read("polars", COLUMNS, sheet_with(lambda it: it.add_table("A1:B4", table))) == [
        ("a", 10),
        ("b", 20),
        NOT_DATA,
    ]
    rows = [[*TABLE[0], "n"], ["a", 1, ("=SUBTOTAL(3,$A$2:A2)", 1)], ["North", ("=SUBTOTAL(9,B2:B2)", 1)]]
    rows += [["b", ("=SUM(C4:D4)", 5), 5], ["All", ("=SUM($B$2:$B$4)", 7)], [], ["Confidential"]]
    assert read("polars", COLUMNS, workbook(rows)) == [("a", 1), NOT_DATA, ("b", 5), NOT_DATA, NOT_DATA]


def test_a_sum_beside_the_table_is_no_total():
    rows = [[*TABLE[0], None, "side"], ["a", 1, None, 4], ["b", 2, None, 5], ["c", 3, None, ("=SUM(D2:D3)", 9)]]
    assert read("polars", COLUMNS, workbook(rows)) == [("a", 1), ("b", 2), ("c", 3)]


def test_merged_headers_and_cells():
    def fill(sheet):
        for area, value in {"A1:A2": "id", "B1:C1": "Sums", "A3:A5": "a", "A6:A7": "b", "B6:B7": 3}.items():
            sheet.merge_range(area, value)
        for place, value in {"B2": "Amount", "C2": "Tax", "B3": 1, "B5": 2}.items():
            sheet.write(place, value)

    assert read("polars", COLUMNS, sheet_with(fill)) == [("a", 1), ("a", 2), ("b", 3)]
    assert read("polars", {"id": TEXT}, sheet_with(fill)) == [("a",), ("a",), ("b",)]


def test_every_sheet_can_be_read(lab):
    lab.declare(columns=COLUMNS, source={"sheet": "*"})
    result = lab.ingest(
        lab.file(workbook(Notes=[["Read me"]], Jan=TABLE, Feb=[["amount", "id"], [2, "b"]]), "year.xlsx")
    )
    assert [each["name"] for each in result["files"]] == ["year.xlsx [Jan]", "year.xlsx [Feb]"]
    assert lab.column("id") == ["a", "b"]
    assert "'Sums' has only some" in lab.check(workbook(Jan=TABLE, Sums=[["month", "amount"], ["Jan", 1]]))["message"]


def test_xls_and_ods():
    columns = COLUMNS | {"day": {"type": "date"}}
    sheet = (book := xlwt.Workbook()).add_sheet("Data")
    for at, name in enumerate(columns):
        sheet.write(1, at + 1, name)
    sheet.write_merge(2, 3, 1, 1, 870)
    sheet.write(2, 2, 0.1 + 0.2)
    sheet.write(2, 3, date(2026, 4, 3), xlwt.easyxf(num_format_str="mm/dd/yy"))
    sheet.row(3).set_cell_error(2, 0x2A)
    book.save(out := io.BytesIO())
    assert read("polars", columns, out.getvalue()) == [("870", Decimal("0.3"), date(2026, 4, 3)), ("870", BAD, None)]
    rows = pd.DataFrame({"id": ["007"] * 2, "n": [1, 2], "amount": [1.25, 2], "day": [date(2026, 4, 3), None]})
    rows.set_index(["id", "n"]).to_excel(out := io.BytesIO(), engine="odf")  # which merges the ids
    assert read("polars", columns, out.getvalue()) == [("007", Decimal("1.25"), date(2026, 4, 3)), ("007", 2, None)]
    with zipfile.ZipFile(out) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    parts["content.xml"] = parts["content.xml"].replace(
        b"<table:table-row", b'<table:table-row table:number-rows-repeated="999999"'
    )
    with pytest.raises(Unreadable, match="expands"):
        read("polars", columns, zipped(parts))

"""Whatever is in a file, every row is accounted for; however it is spelt, it means the same."""

import csv
import io
import tempfile
from datetime import date
from decimal import Decimal
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dq_platform.model.errors import Unreadable
from dq_platform.readers import csv_file, rows
from dq_platform.readers.grammar import Grammar, leading
from dq_platform_tests.conformance.running import read
from dq_platform_tests.support import INTEGER, MONEY, OPEN_GATE, REQUIRED, TEXT, Lab

COLUMNS = {"id": INTEGER | REQUIRED, "name": TEXT, "amount": MONEY, "day": {"type": "date"}}
SOURCE = {"rows_in_cells": True, "quote": '"'}

names = st.text("abé£ ,;|\"'\n", min_size=1, max_size=6).map(str.strip).filter(bool)
amounts = st.decimals(-(10**9), 10**9, places=2)
days = st.dates(date(1970, 1, 1), date(2036, 1, 1))
tables = st.lists(st.tuples(st.none() | names, st.none() | amounts, st.none() | days), min_size=2, max_size=6)

AMOUNTS = [
    "{:f}".format,
    "{:,f}".format,
    lambda amount: f"(£{-amount:,f})" if amount < 0 else f"£{amount:,f}",
    lambda amount: f"{amount:,f}".translate(str.maketrans(",.", ".,")) + " €",
]
spellings = st.fixed_dictionaries(
    {
        "separator": st.sampled_from(",;\t|"),
        "line_end": st.sampled_from(["\n", "\r\n", "\r"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        "order": st.permutations(range(4)),
        "amount": st.sampled_from(AMOUNTS),
        "day": st.sampled_from(["%Y-%m-%d", "%d-%b-%y", "%B %d, %Y", "%Y/%m/%d"]),
        "title": st.sampled_from(["", "Payments, 2026\n\n"]),
        "padding": st.sampled_from(["", " "]),
        "extra": st.sampled_from([[], [""], ["other"]]),
        "blank_rows": st.booleans(),
        "block_bytes": st.sampled_from([30, 10**6]),
    }
)


def spelt(table, way):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=way["separator"], quoting=way["quoting"], lineterminator="\r\n")
    body = [
        [
            str(number),
            name or "",
            "" if amount is None else way["amount"](amount),
            day.strftime(way["day"]) if day else "",
        ]
        for number, (name, amount, day) in enumerate(table)
    ]
    for cells in [[name.upper() for name in COLUMNS], *body]:
        writer.writerow([f"{way['padding']}{cells[at]}{way['padding']}" for at in way["order"]] + way["extra"])
        writer.writerows([[""] * 4] * way["blank_rows"])
    return (way["title"] + text.getvalue().replace("\r\n", way["line_end"])).encode(way["encoding"])


@settings(max_examples=120)
@given(tables, spellings)
def test_respelling_a_file_does_not_change_its_rows(table, way):
    encoding = {"encoding": "cp1252"} if way["encoding"] == "cp1252" else {}  # too few letters would show it
    with patch.object(csv_file, "BLOCK_BYTES", way["block_bytes"]):
        found = read("polars", COLUMNS, spelt(table, way), source=SOURCE | encoding)
    assert found == [(number, *row) for number, row in enumerate(table)]


@settings(max_examples=12)
@given(tables, spellings, spellings)
def test_a_respelt_file_adds_nothing_to_silver(table, first, second):
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(folder)
        lab.declare(columns=COLUMNS, source=SOURCE)
        lab.ingest(spelt(table, first | {"encoding": "utf-16"}))
        assert lab.ingest(spelt(table, second | {"encoding": "utf-8"}))["repeat"]
        assert lab.silver().select("name", "amount", "day").rows() == table


def outcome(content):
    try:
        return read("polars", dict.fromkeys("abc", TEXT), content)
    except Unreadable as error:
        return str(error)


@pytest.mark.slow
@pytest.mark.system
@settings(max_examples=200)
@given(
    st.lists(
        st.sampled_from(["x", "é", ",", ",", '"', " ", "\n", "\r\n", "\r", "x,y,z\n", '"x",,""\n', "a,b,c\n"]),
        max_size=14,
    )
)
def test_neither_block_size_nor_the_fast_parser_changes_what_is_read(pieces):
    content = "a,b,c\n" + "".join(pieces)
    with patch.object(rows, "_plain_rows", return_value=None):
        careful = outcome(content)
    assert outcome(content) == careful
    with patch.object(csv_file, "BLOCK_BYTES", 4):
        in_blocks = outcome(content)
    # A file with two faults may be refused for either.
    assert in_blocks == careful or isinstance(in_blocks, str) is isinstance(careful, str) is True


cells = st.sampled_from(["1", "2", "3", "", "x", "1.50", "2026-01-05", "é", '5"', "1,5,0"])


@pytest.mark.slow
@pytest.mark.system
@settings(max_examples=25)
@given(st.lists(st.lists(st.lists(cells, min_size=1, max_size=5), max_size=12), min_size=1, max_size=2))
def test_every_row_is_in_exactly_one_table(files):
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(folder)
        small = {"name": "small", "type": "between", "column": "amount", "max": 2}
        lab.declare(columns=COLUMNS, key=["id"], gate=OPEN_GATE | {"allow_empty": True}, assertions=[small])
        for lines in files:
            result = lab.ingest("id;name;amount;day\n" + "".join(";".join(line) + "\n" for line in lines))
            served = lab.silver().filter(source_file_id=result["version"])
            tables = [served, *(lab.set_aside(layer, result["version"]) for layer in ("quarantine", "condemned"))]
            assert sorted(row for table in tables for row in table["source_row"]) == list(
                range(1, sum(map(any, lines)) + 1)
            )
            assert [sum(map(any, lines)), *map(len, tables)] == list(result["rows"].values())
            assert all(amount is None or amount <= Decimal(2) for amount in served["amount"])


@given(
    st.text('a,; \t"\\\r\n\ufeff\x85', max_size=10), st.sampled_from(",;\t "), st.sampled_from(['"', ""]), st.booleans()
)
def test_a_header_is_split_as_any_other_row_is(text, separator, quote, has_escape):
    grammar = Grammar(separator, quote, "\\" * has_escape)
    row = leading(text + "\n", grammar.row)
    assert grammar.first_row(text + "\n") == (row, grammar.rows(row)["cells"].item().to_list() if row else [""])

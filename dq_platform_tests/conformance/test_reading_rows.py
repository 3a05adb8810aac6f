"""Headers, separators, quotes and cell counts, on every engine."""

import gzip

import pyarrow as pa
import pytest

from dq_platform import limits
from dq_platform.model.errors import Unreadable
from dq_platform.readers import csv_file
from dq_platform_tests.conformance.running import MALFORMED, read
from dq_platform_tests.support import INTEGER, REQUIRED, TEXT

COLUMNS = {"id": INTEGER | REQUIRED, "name": TEXT | REQUIRED | {"aliases": ["Full name"]}, "note": TEXT}
A, B = (1, "a", "x"), (2, "b", "y")
CLEAN = "id,name,note\n1,a,x\n2,b,y\n"

READABLE = {
    "names in any spelling and order": ("NOTE ,full_name,I.D.,other\nx,a,1,?\ny,b,2,?\n", [A, B]),
    "title rows": ('Report "May\nid: 7, name: none\n\nid;name;note\n1;a;x\n2;b;y', [A, B]),
    "pipes and mixed line ends": ("id|name|note\r1|a|x\r\n2|b|y\n", [A, B]),
    "empty rows and repeated headers": ('id,name,note\n\n1,a,x\n,,\n  \n\ufeffID,name,note\n"","",""\n2,b,y\n', [A, B]),
    "quotes": ('id,name,note\n1, "a,""b""" ,"x\r\ny"\n2,5" nail,""\n', [(1, 'a,"b"', "x\r\ny"), (2, '5" nail', None)]),
    "text after a closing quote": ('id,name,note\n1,"a"b,x\n2,b,y\n', [MALFORMED, B]),
    "short rows": ("id,name,note\n1,a\n3\n2,b,y\n4,cut", [(1, "a", None), MALFORMED, B, MALFORMED]),
    "long rows": ("id,name,note\n1,a,x,z\n3,1,250.00,\n2,b,y\n", [MALFORMED, MALFORMED, B]),
    "one long and one short row": ("id,name,note\n1,a,x,\n2,b\n", [MALFORMED, (2, "b", None)]),
    "surplus cells on every row": (
        "id,name,note\n1,a,x,\n2,b,y,\n3,1,250.00,,\n4,d,x,z\n",
        [A, B, MALFORMED, MALFORMED],
    ),
    "a row with only an undeclared cell": ("id,name,note,other\n,,,z\n", [(None, None, None)]),
    "utf-16": ("id\tname\r\n1\tŁódź\r\n".encode("utf-16"), [(1, "Łódź", None)]),
    "windows-1252": ("id,name\n1,Café £5\n".encode("cp1252"), [(1, "Café £5", None)]),
    "utf-8 with a mark and loose accents": ("\ufeffid,name\n1,Cafe\u0301\n", [(1, "Café", None)]),
    "gzip": (gzip.compress(CLEAN.encode()), [A, B]),
    "zstandard": (pa.compress(CLEAN.encode(), "zstd", asbytes=True), [A, B]),
    "a title that names most columns": ("Id:,7,Name:,Ann\nid,name,note\n1,a,x\n2,b,y\n", [A, B]),
    "a header repeated in another spelling": ("id,name,note\n1,a,x\nI.D.,Full Name,NOTE\n2,b,y\n", [A, B]),
    "a number split under a padded header": (
        "name,id,,\na,1,,\nc,1,250,\nb,2,aside,\n",
        [(1, "a", None), MALFORMED, (2, "b", None)],
    ),
    "a last row that may be called Total": ("name,id,note\na,1,x\nb,2,y\nTotal,,\n,,\n", [A, B, (None, "Total", None)]),
    "an address on two lines": (
        'id,name,note\n1,a,"1 High St\nYork, YO1, UK"\n',
        [(1, "a", "1 High St\nYork, YO1, UK")],
    ),
    "only a header": ("id,name,note", []),
}
UNREADABLE = {
    "empty": (b"", "is empty"),
    "binary": (bytes(range(256)) * 9, "not text"),
    "a workbook": (b"PK\x03\x04" + bytes(50), "workbook"),
    "another table": ("a,b\n1,2\n", "none of the declared columns"),
    "required columns missing": ("note,nmae\nx,a\n", "lacks the required columns id, name. If 'nmae' is name"),
    "a column twice": ("id,name,Full name\n1,a,b\n", "name twice"),
    "an unclosed quote": ('id,name,note\n1,a,x\n2,"b,y\n3,c,z\n', "line 3 is never closed"),
    "a quote closed by the next quoted cell": ('id,name,note\n1,"a,x\n2,b,y\n3,"c",z\n', "line 2 is not closed"),
    "a quote closed by an inch mark": ('id,name,note\n1,"a,x\n2,b,y\n3,5",z\n', "line 2 is not closed"),
    "a quote closed in another column": ('id,name,note\n1,"a,x\n2,b,5"\n', "line 2 is not closed"),
    "a second header in another order": (CLEAN + "id,note,name\n3,z,c\n", "Line 4 is a second header"),
    "a second header with other columns": ("id,name,x\n1,a,x\n2,b,y\nname,id,note\n", "Line 4 is a second header"),
    "ditto marks": ('name,note,id\na,x,1\nb,",2\nc,",3\n', "line 3 is not closed"),
    "one swallowed row": ('id,name\n1,"big\n2,tv 32"\n', "line 2 is not closed"),
    "a short row among the swallowed": ('name,note,id\na,"x,1\nb,y,2\nc\nd,5",4\n', "line 2 is not closed"),
    "utf-16 without its mark": (CLEAN.encode("utf-16-le"), "not text"),
    "two encodings": (b"id,name\n1,\xc3\xa9\n2,\xe9\n", "Line 3 is not UTF-8"),
    "cut inside a letter": (b"id,name\n1,\xc3\xa9\n2,\xc3", "Line 3 is not UTF-8"),
    "cut gzip": (gzip.compress(CLEAN.encode() * 50)[:-12], "cut short"),
    "cut parquet": (b"PAR1\x15\x00\x15", "cut short"),
    "too many columns": ("id,name" + "," * limits.FILE_COLUMNS + "\n", "limit of 20,000 columns"),
}


@pytest.mark.parametrize("case", READABLE)
def test_readable(engine, case):
    content, expected = READABLE[case]
    assert read(engine, COLUMNS, content) == expected


@pytest.mark.parametrize("case", UNREADABLE)
def test_unreadable(engine, case):
    content, message = UNREADABLE[case]
    with pytest.raises(Unreadable, match=message):
        read(engine, COLUMNS, content)


def test_declared_source_settings(engine):
    source = {"header": False, "separator": "tab", "encoding": "cp1251"}
    assert read(engine, COLUMNS, "1\tЯ,б\tx\n".encode("cp1251"), source=source) == [(1, "Я,б", "x")]  # noqa: RUF001


def test_without_a_header_the_separator_must_be_clear(engine):
    columns, source = {"id": TEXT, "amount": INTEGER}, {"header": False}
    assert read(engine, columns, " \nA;5\nB;6\nC,D;7\n", source=source) == [("A", 5), ("B", 6), ("C,D", 7)]
    with pytest.raises(Unreadable, match=r"source\.separator"):
        read(engine, columns, "A1;5,20\nA2;6,30\n", source=source)


def test_a_cell_may_hold_rows_where_that_is_declared(engine):
    content = 'id,name,note\n1,a,"x\n2,b,y\n3,c,z"\n'
    assert read(engine, COLUMNS, content, source={"rows_in_cells": True}) == [(1, "a", "x\n2,b,y\n3,c,z")]


def test_blocks_never_cut_a_row(engine, monkeypatch):
    monkeypatch.setattr(csv_file, "BLOCK_BYTES", 40)
    notes = ["x", "one\ntwo\n" * 9 + "end", '5" nail', 'say "hi"\nthere']
    quoted = ["x", f'"{notes[1]}"', notes[2], '"say ""hi""\nthere"']
    content = "id,name,note\n" + "".join(f"{n},é,{quoted[n % 4]}\n" for n in range(9))
    assert read(engine, COLUMNS, content) == [(n, "é", notes[n % 4]) for n in range(9)]


def test_an_unclosed_quote_is_found_across_blocks(engine, monkeypatch):
    monkeypatch.setattr(csv_file, "BLOCK_BYTES", 100)
    with pytest.raises(Unreadable, match="line 32 is never closed"):
        read(engine, COLUMNS, "id,name,note\r\n" + "1,a,x\r\n" * 30 + '2,"b,y\r\n' + "1,a,x\r\n" * 30)

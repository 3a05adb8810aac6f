"""Quotes, escapes, separators, encodings and headers as other programs write them, on every engine."""

import bz2
import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dq_platform import limits
from dq_platform.model.errors import Unreadable
from dq_platform.readers import csv_file
from dq_platform_tests.conformance.running import MALFORMED, NOT_DATA, read
from dq_platform_tests.support import INTEGER, TEXT

COLUMNS = {"id": INTEGER, "v": TEXT}
DUMP = {"quote": "none", "escape": "\\", "header": False, "separator": "tab"}

VALUES = {
    "spark": (
        'id,v\n1,"27\\" screen, black"\n2,"C:\\\\a \\"b\\""\n3,D:\\new\n',
        {},
        ['27" screen, black', 'C:\\a "b"', "D:\\new"],
    ),
    "a path that ends in a backslash": ('id,v\n1,"C:\\dir\\"\n2,"a ""b"""\n', {}, ["C:\\dir\\", 'a "b"']),
    "json in a cell": ('id,v\n1,"{""a"": ""x\\""y""}"\n', {}, ['{"a": "x\\"y"}']),
    "an escaped quote on a second line": ('id,v\n1,"one\n\\"two\\" three"\n', {}, ['one\n"two" three']),
    "mysql": ('id,v\n1,\\N\n2,"a\\\\"\n3,"x\\\ny"\n', {"escape": "\\"}, [None, "a\\", "x\ny"]),
    "unquoted tsv": ('id\tv\n1\t"Weird Al" Yankovic\n2\t"open\n', {"quote": "none"}, ['"Weird Al" Yankovic', '"open']),
    "postgresql": ('1\ta\\tb\\nc\\\\n\n2\t\\N\n3\t"x\n', DUMP, ["a\tb\nc\\n", None, '"x']),
    "a dump with only its escape declared": ("id\tv\n1\ta\\nb\n", {"escape": "\\"}, ["a\nb"]),
    "a path in a tab-separated file": ("id\tv\n1\tC:\\temp\n", {}, ["C:\\temp"]),
    "single quotes in the header": ("'id','v'\n'1','it''s, \"so\"'\n", {}, ['it\'s, "so"']),
    "single quotes, declared": ("id,v\n1,'a,b'\n2,'it\\'s'\n", {"quote": "'"}, ["a,b", "it's"]),
    "a tilde": ("id~v\n1~a,b\n", {}, ["a,b"]),
    "hive": ("id\x01v\n1\x01a b\n", {}, ["a b"]),
    "a broken bar": ('id¦v\n1¦"é¦x"\n2¦y\n', {"separator": "¦"}, ["é¦x", "y"]),
    "a space": ('id v\n1 "a b"\n2 c\n', {"separator": " "}, ["a b", "c"]),
    "fixed width": ('id v    \n 1 é,"a \n22 b\n', {"widths": [3, 5]}, ['é,"a', "b"]),
    "kept zeros": ('id,v\n="1",="00123"\n2,"=""00456"""\n3,=A1\n', {}, ["00123", "00456", "=A1"]),
    "bzip2": (bz2.compress(b"id,v\n1,a\n"), {}, ["a"]),
}
REFUSED = {
    "source.escape: none": 'id,v\n1,"a\\\\"\n',
    "Column v has a database's escapes": "id,v\n1,\\N\n",
    "source.quote: none": "id\tv\n1\ta\\tb\n",
    "source.encoding": "id,v\n1,naïve\n".encode("cp1252"),
    "single quotes": "id,v\n1,'a'\n2,'b'\n",
    "source.header: false": "1,v\n2,b\n",
    "position: 2": "id,v,v\n1,a,b\n",
}


@pytest.mark.parametrize("case", VALUES)
def test_values_arrive_as_written(engine, case):
    content, source, expected = VALUES[case]
    assert [v for _, v in read(engine, COLUMNS, content, source=source)] == expected


@pytest.mark.parametrize("setting", REFUSED)
def test_a_doubtful_file_is_refused_with_the_setting_that_helps(setting):
    with pytest.raises(Unreadable, match=setting):
        read("polars", COLUMNS, REFUSED[setting])


def test_a_dump_may_end_in_its_marker_and_a_long_fixed_line_is_malformed():
    assert read("polars", COLUMNS, "1\ta\n\\.\n", source=DUMP) == [(1, "a"), NOT_DATA]
    source = {"format": "fixed", "widths": [2, 2], "header": False}
    assert read("polars", COLUMNS, " 1 a\n 2 bcd\n", source=source) == [(1, "a"), MALFORMED]


@settings(max_examples=25)
@given(st.lists(st.text("a\\\"',\té", max_size=5).map("<{}>".format), min_size=1, max_size=8), st.sampled_from("\"' "))
def test_what_python_writes_with_an_escape_reads_back_at_any_block_size(cells, quote):
    out, quoting = io.StringIO(), {"quoting": csv.QUOTE_ALL, "quotechar": quote}
    how = quoting if quote.strip() else {"quoting": csv.QUOTE_NONE, "quotechar": None}
    csv.writer(out, escapechar="\\", doublequote=False, **how).writerows([COLUMNS, *enumerate(cells)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv_file, "BLOCK_BYTES", 12)
        source = {"quote": quote.strip() or "none", "escape": "\\"}
        assert read("polars", COLUMNS, out.getvalue(), source=source) == list(enumerate(cells))


TEXTS = {
    "cp1251": ["Иван Петрович Сидоров", "Продукты у дома"],  # noqa: RUF001
    "cp1250": ["Řeznictví Dvořák", "Pekařství Černý"],
    "cp932": ["山田太郎", "東京都港区"],
    "cp1253": ["Αθήνα", "Θεσσαλονίκη"],
    "gb18030": ["北京市", "有限公司"],
    "cp1252": ["£5.00", "Señor Nuñez"],
    "windows-1252": ["£5 \u2013 £7", "UK\u2019s"],
}


@pytest.mark.parametrize("encoding", TEXTS)
@pytest.mark.parametrize("rows_before", [0, 30_000])
def test_a_code_page_is_told_by_a_few_words_wherever_they_are(encoding, rows_before):
    content = "id,v\n" + "1,TX00012345\n" * rows_before + "".join(f"2,{text}\n" for text in TEXTS[encoding])
    assert [v for _, v in read("polars", COLUMNS, content.encode(encoding))[-2:]] == TEXTS[encoding]


@pytest.mark.parametrize(
    "before", ["\ufffd", "x" * (limits.MIB - len("id,v\n1,") - 1)], ids=["a lost letter", "a chunk's end"]
)
def test_utf_8_is_not_taken_for_a_code_page(before):
    assert read("polars", COLUMNS, f"id,v\n1,{before}é\n") == [(1, f"{before}é")]


NAMES = {
    "accents": ({"debit": TEXT, "ulice": TEXT}, "Débit,ULICE\na,b\n", ("a", "b")),
    "an exact name wins": (
        {"margin": TEXT, "share": TEXT | {"aliases": ["Margin %"]}},
        "Margin %,Margin\na,b\n",
        ("b", "a"),
    ),
    "keys in two cases": ({"e": TEXT, "at": TEXT | {"aliases": ["E"]}}, '{"E":"a","e":"b"}\n', ("b", "a")),
    "an undeclared key in another case": ({"e": TEXT}, '{"E":"a","e":"b"}\n', ("b",)),
    "positions": (
        {"a": TEXT | {"aliases": ["n"], "position": 2}, "n": TEXT | {"position": 1}},
        "n,x,n\n1,2,3\n",
        ("3", "1"),
    ),
    "two rows": ({"id": TEXT, "debit": TEXT, "credit": TEXT}, "id,Amount,\n,Debit,Credit\nk,a,b\n", ("k", "a", "b")),
    "two rows that name together": (
        {"id": TEXT, "q1_net": TEXT, "q2_net": TEXT},
        "Report\n,Q1,,Q2,\nid,Net,Tax,Net,Tax\nk,a,b,c,d\n",
        ("k", "a", "c"),
    ),
    "a first row that names an absent column": (
        {"id": TEXT, "kind": TEXT, "debit": TEXT},
        "id,kind\nk,debit\n",
        ("k", "debit", None),
    ),
}


@pytest.mark.parametrize("case", NAMES)
def test_columns_are_found_under_their_names(engine, case):
    columns, content, expected = NAMES[case]
    assert read(engine, columns, content) == [expected]


def test_a_short_row_is_malformed_only_where_the_others_write_their_empty_cells(engine, monkeypatch):
    monkeypatch.setattr(csv_file, "BLOCK_BYTES", 16)
    columns = COLUMNS | {"note": TEXT}
    assert read(engine, columns, "id,v,note\n1,a,\n2,b,x\n3c,\n4,d,\n")[2] == MALFORMED
    assert read(engine, columns, "id,v,note\n1,a\n2,b,x\n3,c\n") == [(1, "a", None), (2, "b", "x"), (3, "c", None)]

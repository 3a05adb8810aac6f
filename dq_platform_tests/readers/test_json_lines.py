import gzip
from decimal import Decimal

import pytest

from dq_platform.model.errors import Unreadable
from dq_platform.readers import json_lines
from dq_platform_tests.conformance.running import BAD, MALFORMED, read
from dq_platform_tests.support import INTEGER, MONEY, REQUIRED, TEXT

COLUMNS = {"id": TEXT, "amount": MONEY}
DEEP = '[[[{"a": [1.10]}]]]'


def test_numbers_keep_their_digits_and_only_strings_vote():
    lines = '{"id":1.50,"amount":90071992547409.93,"n":9223372036854775807}\n{"amount":1.5e3,"n":1e999999}\n'
    lines += '{"amount":"1.200,50","id":" \\u00e9\\"\\ud83d\\ude00 "}\n{"amount":1.005}\n{"amount":true}'
    assert read("polars", COLUMNS | {"n": INTEGER}, lines) == [
        ("1.50", Decimal("90071992547409.93"), 2**63 - 1),
        (None, 1500, BAD),
        ('é"😀', Decimal("1200.50"), None),
        (None, BAD, None),
        (None, BAD, None),
    ]


def test_every_line_is_a_row_or_malformed_or_empty():
    broken = ['{"id":', "[1]", '{"id":1,"id":2}', '{"id":"\\ud800"}', '{"id":1}{"id":2}', '{"id":' + "[" * 9999 + "}"]
    others = ["", "{}", '{"id":null}', f'{{"id":{DEEP},"amount":1}}', '{"id":{"amount":2},"amount":[1]}']
    found = read("polars", COLUMNS, "\n".join(['{"id":"a"}', *broken, *others]))
    assert found == [("a", None), *[MALFORMED] * len(broken), (DEEP, 1), ('{"amount":2}', BAD)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_key_may_first_appear_in_a_late_block(encoding, monkeypatch):
    monkeypatch.setattr(json_lines, "BLOCK_BYTES", 2000)
    lines = '{"id": "café"}\r\n' * 300 + '\r\n{"Amount": 5}\r\n'
    found = read("polars", COLUMNS | {"amount": MONEY | REQUIRED}, gzip.compress(lines.encode(encoding)))
    assert found == [("café", None)] * 300 + [(None, 5)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"rows": [{"id": "secret"}]}', "source.records: rows"),
        ('{"rows": "secret"}', "none of the declared"),
        ("id\nsecret\n", "no JSON object"),
    ],
)
def test_other_files_are_named_for_what_they_are(content, cause):
    with pytest.raises(Unreadable, match=cause) as refusal:
        read("polars", COLUMNS, content, source={"format": "jsonl"})
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("first", ["# exported today", "```json", '{"i', '{"id":', "[1]"])
def test_a_stray_first_line_is_one_malformed_row(first):
    assert read("polars", COLUMNS, first + '\n{"id": 1}' * 2) == [MALFORMED, ("1", None), ("1", None)]


def test_an_empty_file_has_no_rows():
    assert read("polars", COLUMNS, "\n", source={"format": "jsonl"}) == []

"""JSON documents, nested data, Parquet's special types, Avro and ORC, on every engine."""

import io
import json
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import fastavro
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

from dq_platform import limits
from dq_platform.model.errors import Unreadable
from dq_platform_tests.conformance.running import MALFORMED, read
from dq_platform_tests.support import INTEGER, MONEY, TEXT

COLUMNS = {"id": INTEGER, "v": TEXT}
ROWS = [{"id": 1, "v": "a"}, {"id": 2, "v": "b ] é"}]
MOMENT = {"type": "timestamp"}


def parquet(table, **options):
    pq.write_table(pa.table(table), out := io.BytesIO(), **options)
    return out.getvalue()


DOCUMENTS = {
    "an array": (json.dumps(ROWS), None),
    "a pretty array": (json.dumps(ROWS, indent=2).replace("\n", "\r\n").encode("utf-8-sig"), None),
    "a comma after the last": (json.dumps(ROWS).replace("}]", "},\n]"), None),
    "pretty objects": ("\n".join(json.dumps(row, indent=1) for row in ROWS), None),
    "wrapped": (json.dumps({"id": 7, "links": [[1], {}], "data": ROWS, "more": False}), "data"),
    "a key with a point": (json.dumps({"odata.value": ROWS}), "odata.value"),
    "pages": ("\n".join(json.dumps({"result": {"items": [row]}}) for row in ROWS), "result.items"),
}


@pytest.mark.parametrize("case", DOCUMENTS)
def test_json_documents(engine, case):
    content, records = DOCUMENTS[case]
    assert read(engine, COLUMNS, content, source={"records": records}) == [(1, "a"), (2, "b ] é")]


def test_an_array_is_streamed_and_keeps_its_digits(monkeypatch):
    monkeypatch.setattr(limits, "MIB", 7)
    content = '[{"id": 1, "v": 0.12345678901234567890123}, 1234567890, {"id": 2, "v": "é"}]'
    assert read("polars", COLUMNS, content) == [(1, "0.12345678901234567890123"), MALFORMED, (2, "é")]
    assert read("polars", COLUMNS, "[ ]") == []


@pytest.mark.parametrize(
    ("content", "source", "cause"),
    [
        ('[{"id": "secret"},\n{"id": 2}', {}, "cut short, on line 2"),
        (json.dumps({"id": "secret", "page": {"data": ROWS}}), {}, "source.records: page.data"),
        ('```json\n[{"id": "secret"}]\n```', {}, "code fence"),
        (json.dumps({"id": "secret", "v": "ok", "data": ROWS}), {}, "source.records: data"),
        (json.dumps({"secret@example.org": ROWS}), {}, "source.records: KEY"),
        (json.dumps([{"data": ROWS}, {"error": "secret"}]), {"records": "data"}, "no array under the key data"),
        ('{"id": {"0": 1, "1": 2}, "v": {"0": "secret", "1": "b"}}', {}, "orient='records'"),
        ('{"error": "secret"}', {"records": "data"}, "no array under the key data"),
    ],
)
def test_a_document_that_cannot_be_read_says_why(content, source, cause):
    with pytest.raises(Unreadable, match=cause) as refusal:
        read("polars", COLUMNS, content, source=source)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("format", ["json", "parquet"])
def test_a_path_takes_the_first_nested_value(engine, format):
    rows = [
        {"country": "no", "to": {"place": {"country": "DE"}}, "payer": {"country": "FR", "limit": "1.10"}},
        {"country": "no", "to": None, "payer": {"country": "IT", "limit": None}},
        {"country": "no", "to": {"place": {"country": " "}}, "payer": None},
    ]
    columns = {
        "country": TEXT | {"path": ["to.place.country", "payer.country"]},
        "cap": MONEY | {"path": "payer.limit"},
    }
    content = "\n".join(map(json.dumps, rows)) if format == "json" else parquet(pa.Table.from_pylist(rows))
    assert read(engine, columns, content) == [("DE", Decimal("1.10")), ("IT", None), (None, None)]


def test_int96_timestamps_are_instants_in_any_year(engine):
    moments = [datetime(9999, 12, 31, tzinfo=UTC), datetime(1500, 6, 1, 12, tzinfo=UTC), None]
    table = {"id": [1, 2, 3], "at": moments, "row": [{"at": each} for each in moments]}
    content = parquet(table, use_deprecated_int96_timestamps=True, store_schema=False, row_group_size=2)
    columns = {"at": MOMENT | {"timezone": "Asia/Tokyo"}, "inner": MOMENT | {"path": "row.at"}}
    assert read(engine, columns, content) == [(each, each) for each in moments]


def test_uuids_periods_and_intervals(engine, tmp_path):
    id = uuid.UUID(int=2**100 + 5)
    duckdb.sql(f"copy (select 1 id, '{id}'::uuid v, interval 3 day wait) to '{tmp_path}/a' (format parquet)")
    assert read(engine, COLUMNS, (tmp_path / "a").read_bytes()) == [(1, str(id))]
    periods = {name: pd.period_range("1969-11-20", periods=3, freq=name) for name in ("D", "W", "M", "Q", "Y")}
    content = pd.DataFrame(periods | {"v": periods["Q"]}).to_parquet()
    found = read(engine, {name: {"type": "date"} for name in periods} | {"v": TEXT}, content)
    assert found == [
        (*(each[n].start_time.date() for each in periods.values()), str(periods["Q"][n])) for n in range(3)
    ]


def test_avro_and_orc_keep_their_types(engine):
    row = {"m": Decimal("1.234"), "at": datetime(2026, 1, 2, 3, tzinfo=UTC), "day": date(1, 1, 1), "who": {"name": "é"}}
    kinds = {
        "m": ["null", {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 3}],
        "at": {"type": "long", "logicalType": "timestamp-millis"},
        "day": {"type": "int", "logicalType": "date"},
        "who": {"type": "record", "name": "Who", "fields": [{"name": "name", "type": "string"}]},
        "tags": {"type": "array", "items": "int"},
    }
    schema = {"type": "record", "name": "Row", "fields": [{"name": name, "type": kind} for name, kind in kinds.items()]}
    fastavro.writer(avro := io.BytesIO(), schema, [row | {"tags": [1]}], codec="deflate")
    orc.write_table(pa.Table.from_pylist([row]), stripes := io.BytesIO())
    columns = {
        "m": {"type": "decimal(9,3)"},
        "at": MOMENT,
        "day": {"type": "date"},
        "name": TEXT | {"path": "who.name"},
    }
    for content in (avro.getvalue(), stripes.getvalue()):
        assert read(engine, columns, content) == [(row["m"], row["at"], row["day"], "é")]
        with pytest.raises(Unreadable, match="damaged or cut short"):
            read("polars", columns, content[:-20])
    assert read("polars", {"orc": TEXT}, "ORC,b\n1,2\n") == [("1",)]


@pytest.mark.parametrize("encoding", ["dictionary", "prefixes"])
def test_parquet_cannot_expand_without_end(encoding, monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_FLOOR", limits.MIB)
    if encoding == "dictionary":
        values = pa.DictionaryArray.from_arrays(pa.array([0] * 3000), ["x" * limits.MIB])
        options = {"dictionary_pagesize_limit": 16 * limits.MIB, "store_schema": False}
    else:
        values = ["x" * 10_000] * 1000
        options = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    with pytest.raises(Unreadable, match="expands to more than"):
        read("polars", COLUMNS, parquet({"v": values}, compression="zstd", **options))

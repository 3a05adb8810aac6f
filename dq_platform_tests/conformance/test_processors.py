"""Processors, on every engine."""

import sys
from decimal import Decimal
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dq_platform.readers import csv_file
from dq_platform_tests.support import INTEGER, MONEY, OPEN_GATE, REQUIRED, TEXT, Lab

COLUMNS = {"no": INTEGER, "region": TEXT, "net": MONEY, "units": INTEGER, "note": INTEGER | REQUIRED}
STEPS = [
    {"type": "filter_rows", "column": "units", "operator": ">=", "value": 0},
    {"type": "filter_rows", "column": "region", "operator": "!=", "value": "test"},
    {"type": "rename_columns", "mapping": {"no": "id", "net": "amount"}},
    {"type": "derive_column", "name": "each", "sql": "cast(amount / units as decimal(10,2))"},
    {"type": "derive_column", "name": "region", "sql": "upper(region)"},
    {"type": "select_columns", "columns": ["id", "each", "region"]},
]
FILE = """no,region,net,units,note
1,north,10.00,4,not judged
2,test,oops,1,
3,,9,3,
4,north,1,-1,
5,test,1,many,
6,north,1,0,
7,north,ten,1,
8,north,1,,
1,south,10.00,4,
9,north,500,1,
10,test,1,1,2,3
"""


def test_processors_in_order(engine_lab):
    lab, cheap = engine_lab, {"name": "cheap", "type": "between", "column": "each", "max": 100}
    lab.declare(columns=COLUMNS, processors=STEPS, key=["id"], assertions=[cheap], gate=OPEN_GATE)
    result = lab.ingest(FILE)
    assert result["rows"] == {"read": 11, "valid": 2, "quarantined": 5, "condemned": 1, "filtered": 3}
    assert lab.silver().columns[:4] == ["id", "each", "region", "source_file_id"]
    assert lab.silver().select("id", "each", "region", "source_row").rows() == [
        (1, Decimal("2.50"), "NORTH", 1),
        (3, Decimal("3.00"), None, 3),
    ]
    assert lab.set_aside().select("source_row", "error_code", "error_columns", "net").rows() == [
        (5, "TYPE_ERROR", ["units", "each"], "1"),
        (6, "TYPE_ERROR", ["each"], "1"),
        (7, "TYPE_ERROR", ["amount", "each"], "ten"),
        (10, "CHEAP", ["each"], "500"),
        (11, "MALFORMED_ROW", [], None),
    ]


def test_a_row_that_was_set_aside_goes_through_the_processors_again(lab, dq):
    lab.declare(columns=COLUMNS | {"note": TEXT}, processors=STEPS, key=["id"], gate=OPEN_GATE)
    lab.ingest("no,region,net,units\n1,north,ten,4\n2,test,1,1\n")
    dq("quarantine", "things", "--export", "fix.csv")
    lab.file((lab.root / "fix.csv").read_bytes().replace(b"ten", b"10"), "fix.csv")
    dq("replay", "things", "fix.csv")
    assert (lab.column("each"), lab.set_aside()["resolution"].to_list()) == ([Decimal("2.50")], ["resolved"])


def test_filtered_rows_neither_dilute_the_ceiling_nor_empty_a_snapshot(lab):
    spec = {"columns": {"n": INTEGER, "m": INTEGER}, "processors": [STEPS[0] | {"column": "n"}]}
    lab.declare(**spec)
    assert lab.check("n,m\n" + "-1,1\n" * 100 + "1,x\n1,1\n")["reason"] == "over_ceiling"
    assert lab.ingest("n,m\n-1,1\n")["decision"] == "promoted"
    lab.declare("snapshot", mode="replace", **spec)
    assert lab.ingest("n,m\n-1,1\n", "snapshot")["reason"] == "empty"


@pytest.mark.parametrize("engine", ["polars", "duckdb"])
@settings(max_examples=8)
@given(cells=st.lists(st.sampled_from(["-1", "-1", "0", "1", "2", "x"]), min_size=1, max_size=60))
def test_every_row_is_accounted_for_across_blocks(tmp_path_factory, engine, cells):
    lab = Lab(tmp_path_factory.mktemp("lab"), engine)
    odd = {"name": "no_two", "type": "not_in_set", "column": "n", "values": [2]}
    lab.declare(
        columns={"id": INTEGER, "n": INTEGER},
        key=["id"],
        processors=[STEPS[0] | {"column": "n"}],
        assertions=[odd],
        gate=OPEN_GATE,
    )
    with patch.object(csv_file, "BLOCK_BYTES", 40):
        result = lab.ingest("id,n\n" + "".join(f"{row},{cell}\n" for row, cell in enumerate(cells, 1)))
    assert (
        lab.column("source_row") == lab.column("id") == [row for row, cell in enumerate(cells, 1) if cell in ("0", "1")]
    )
    assert (result["rows"]["filtered"], result["rows"]["quarantined"]) == (
        cells.count("-1"),
        cells.count("2") + cells.count("x"),
    )


PLUGIN = """
from typing import Literal
import pyarrow as pa
from dq_platform.components import ProcessorSettings

class Settings(ProcessorSettings):
    type: Literal["backwards"]
    column: str
    kind: str = "string"

    def reads(self):
        return [self.column]

    def writes(self):
        return {"turned": self.kind}

class Backwards:
    def __init__(self, settings, project):
        pass

    def process(self, batch):
        return pa.record_batch({"turned": [text and text[::-1] for text in batch[0].to_pylist()]})

def register(registry):
    registry.add_processor(Settings, Backwards)
"""


def test_a_processor_written_in_python(engine_lab, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    module = f"plugin_for_{engine_lab.engine}"
    engine_lab.file(PLUGIN, f"{module}.py")
    engine_lab.configure(plugins=[module])
    steps = [
        {"type": "backwards", "column": "word"},
        {"type": "filter_rows", "column": "turned", "operator": "<", "value": "x"},
    ]
    engine_lab.declare(columns={"word": TEXT | {"pii": True}}, processors=steps)
    assert engine_lab.ingest("word\nabc\nxyz\n")["rows"]["filtered"] == 1
    assert (engine_lab.column("turned"), engine_lab.table().dataset.slots["turned"].spec.pii) == (["cba"], True)
    if engine_lab.engine == "polars":
        engine_lab.declare("other", columns={"word": TEXT}, processors=[steps[0] | {"kind": "integer"}])
        with pytest.raises(Exception, match="do not fit a integer column"):
            engine_lab.check("word\nabc\n", "other")

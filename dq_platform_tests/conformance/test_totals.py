"""The totals that dbt is fed, on the engine that a table's size picks."""

from decimal import Decimal

import polars as pl

from dq_platform.insights import inputs
from dq_platform.lake.location import Location
from dq_platform.model.insights import Totals
from dq_platform_tests.support import INTEGER, MONEY, TEXT, Lab


def test_totals_are_exact_and_pinned(engine_lab, tmp_path, caplog):
    lab, limits = (
        engine_lab,
        {"polars": {}, "duckdb": {"polars": {"up_to": 1}}, "spark": {"polars": {"up_to": 1}, "duckdb": {"up_to": 1}}},
    )
    lab.declare(columns={"who": TEXT, "m": MONEY, "n": INTEGER})
    small = Lab(lab.root, "polars")
    small.ingest(f"who,m,n\na,90071992547409.93,{2**63 - 1}\na,0.10,1\n,1,\n")
    lab.configure(engines=limits[lab.engine] | {"spark": {"config": {"spark.sql.shuffle.partitions": 2}}})
    pins, _ = inputs.pins_of(lab.project(), ["things"])
    small.ingest("who,m,n\nlater,1,1\n")
    inputs.reduce(
        lab.project(),
        lab.table(),
        Totals(dataset="things", group_by=["who"], sum=["m", "n"]),
        pins["things"],
        Location(str(tmp_path / "totals")),
    )
    assert pl.read_parquet(tmp_path / "totals").sort("who").rows() == [
        (None, 1, None, 1),
        ("a", Decimal("90071992547410.03"), 2**63, 2),
    ]
    assert f'"engine": "{lab.engine}"' in caplog.messages[-1]

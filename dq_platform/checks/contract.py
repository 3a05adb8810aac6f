"""The contract: a pandera schema for what may be served, checked against the staged files themselves."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

import numpy as np
import pandera.polars as pandera
import polars as pl
from pandera.config import ValidationDepth, config_context

from dq_platform.checks.plan import meaning_at
from dq_platform.engines.polars_expressions import to_polars
from dq_platform.engines.threads import collected
from dq_platform.expressions import tree
from dq_platform.expressions.tree import Expr
from dq_platform.lake.location import Location
from dq_platform.lake.schemas import dtype
from dq_platform.model.assertions.base import Assertion
from dq_platform.model.assertions.identity import Uniqueness
from dq_platform.model.assertions.values import RowTest
from dq_platform.model.columns import Slots


def pandera_schema(
    name: str,
    slots: Slots,
    key: Sequence[str],
    assertions: Sequence[Assertion],
    now: datetime,
    library: str = "polars",
) -> Any:
    """Builds the pandera schema for a dataset's columns, key and row rules, for frames of Polars or pandas.

    Rules that need other data (`references`, aggregates, uniqueness across versions) are the gate's alone.
    """
    values = [pl.col(slot.name).alias(slot.value.value) for slot in slots]
    checks = [("key", _uniqueness(values, [slots[column].value for column in key]))] if key else []
    for assertion in assertions:
        meaning = meaning_at(assertion, slots, now)
        if isinstance(meaning, RowTest):
            checks.append((assertion.name, _row_check(values, meaning.fails)))
        elif isinstance(meaning, Uniqueness):
            checks.append((assertion.name, _uniqueness(values, meaning.parts)))
    if library == "pandas":
        from dq_platform.checks.pandas_contract import for_pandas

        return for_pandas(name, slots, checks)
    columns = {slot.name: pandera.Column(dtype(slot.spec.type), nullable=not slot.required) for slot in slots}
    return pandera.DataFrameSchema(columns, checks=[pandera.Check(holds, name=it) for it, holds in checks], name=name)


def _row_check(values: list[pl.Expr], fails: Expr) -> Callable[[Any], Any]:
    def holds(data: Any) -> pl.LazyFrame:
        rows: pl.LazyFrame = data.lazyframe.select(values)
        return rows.with_columns(holds=to_polars(~fails)).select("holds")

    return holds


def _uniqueness(values: list[pl.Expr], parts: Sequence[Expr]) -> Callable[[Any], Any]:
    def holds(data: Any) -> bool:
        complete = data.lazyframe.select(values).filter(to_polars(tree.all_of([part.is_set() for part in parts])))
        named = (to_polars(part).alias(f"part{n}") for n, part in enumerate(parts))
        rows = complete.select(named).collect(engine="in-memory")
        # Sorting short hashes is several times faster than grouping, and leaves few rows to compare.
        hashes = rows.hash_rows().cast(pl.UInt32, wrap_numerical=True)
        ordered = np.sort(hashes.to_numpy())
        shared = pl.Series(ordered[1:][ordered[1:] == ordered[:-1]])
        return shared.is_empty() or not rows.filter(hashes.is_in(shared.implode())).is_duplicated().any()

    return holds


def breaches(schema: Any, files: Sequence[Location], expected_rows: int) -> list[str]:
    """What pandera finds wrong with these files taken together. Names of checks only, never values."""
    try:
        rows = collected(pl.concat([file.scan_parquet().select(list(schema.columns)) for file in files]), expected_rows)
    except (pl.exceptions.PolarsError, FileNotFoundError):
        return ["a staged file is missing or damaged"]
    found = [] if len(rows) == expected_rows else ["the staged files do not hold the rows that were counted"]
    try:
        # Set here so that no PANDERA_* variable can turn the contract off.
        with config_context(validation_enabled=True, validation_depth=ValidationDepth.SCHEMA_AND_DATA):
            schema.validate(rows, lazy=True)
    except pandera.errors.SchemaErrors as errors:
        found += [
            f"{getattr(error.check, 'name', error.check)} fails on {error.schema.name}"
            for error in errors.schema_errors
        ]
    return found

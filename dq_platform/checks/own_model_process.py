"""The process that runs a user's pandera model. It answers with names of checks and row numbers, never with values."""

import json
import pkgutil
import sys
from pathlib import Path
from typing import Any

import pandera.polars as pandera
import polars as pl
from pandera.config import ValidationDepth, config_context
from pandera.errors import SchemaErrorReason, SchemaErrors

from dq_platform.checks.row_verdicts import tally
from dq_platform.expressions.types import parse_type
from dq_platform.lake.location import Location
from dq_platform.lake.schemas import dtype
from dq_platform.model.columns import ROW

Answer = tuple[str, str, str | None]
_CHECKS_SHOWN = 5


def _rows(task: dict[str, Any]) -> tuple[pl.Series, pl.DataFrame]:
    schema = {field: dtype(parse_type(kind)) for field, kind in task["columns"].values()}
    nothing = pl.LazyFrame(schema={ROW.value: pl.Int64, **schema})
    rows = pl.concat([nothing, *(Location(file).scan_parquet() for file in task["files"])]).sort(ROW.value).collect()
    return rows[ROW.value], rows.select(pl.col(field).alias(name) for name, (field, _) in task["columns"].items())


def _failures(errors: SchemaErrors, numbers: pl.Series) -> Answer:
    if broken := [each for each in errors.schema_errors if each.reason_code == SchemaErrorReason.CHECK_ERROR]:
        return "unknown", f"its check {broken[0].check.name} raised an error", None
    cases, places = errors.failure_cases, dict[str, set[int]]()
    for context, column, check, index in zip(
        *(cases[name] for name in ("schema_context", "column", "check", "index")), strict=True
    ):
        found = places.setdefault(f"{check} on {column}" if context == "Column" else str(check), set())
        if index is not None and index == index:  # pandas writes a missing index as NaN
            found.add(int(index))
    causes = [f"{name} fails{f' on {tally(numbers.gather(sorted(at)))}' if at else ''}" for name, at in places.items()]
    return (
        "fail",
        "; ".join(causes[:_CHECKS_SHOWN]) + ("; and more" if causes[_CHECKS_SHOWN:] else ""),
        str(len(causes)),
    )


def judge(task: dict[str, Any]) -> Answer:
    sys.path.insert(0, task["project"])
    try:
        model = pkgutil.resolve_name(task["model"])
        schema = model.to_schema() if hasattr(model, "to_schema") else model
        validate = schema.validate
    except Exception as error:
        return (
            "unknown",
            f"{task['model']} could not be loaded as a pandera model: {type(error).__name__}: {error}",
            None,
        )
    numbers, rows = _rows(task)
    try:
        with config_context(validation_enabled=True, validation_depth=ValidationDepth.SCHEMA_AND_DATA):
            kept = validate(rows if isinstance(schema, pandera.DataFrameSchema) else rows.to_pandas(), lazy=True)
    except SchemaErrors as errors:
        return _failures(errors, numbers)
    except Exception as error:
        return "unknown", f"the model raised {type(error).__name__}", None
    if len(kept) < len(rows):
        return "fail", f"the model drops {len(rows) - len(kept):,} of {len(rows):,} rows", "1"
    return "pass", f"the model accepts {len(rows):,} rows", "0"


if __name__ == "__main__":
    answer = Path(sys.argv[1])
    answer.write_text(json.dumps(judge(json.load(sys.stdin))))

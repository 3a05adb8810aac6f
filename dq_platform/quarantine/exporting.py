"""Rows that were set aside, as a CSV that a person can correct in a spreadsheet and ingest again."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from dq_platform.model.dataset import Dataset
from dq_platform.model.sources import SEPARATORS
from dq_platform.readers import exports

MASK = "***"


def masked(rows: pl.LazyFrame, dataset: Dataset) -> pl.LazyFrame:
    """Masks the private cells. In a malformed row any cell may be the private one, so all are masked."""
    private = [name for name, column in dataset.columns.items() if column.pii]
    hidden = [*private, "raw_row", "row_hash"]
    return rows.with_columns(pl.when(pl.col(name).is_not_null()).then(pl.lit(MASK)).alias(name) for name in hidden)


def export(rows: pl.LazyFrame, dataset: Dataset, target: Path, labels: Mapping[str, str]) -> int:
    """Writes rows to a file, and counts them. `labels` are further columns with one value each."""
    cells = [
        exports.protected(pl.col(slot.name), slot.spec.type.kind == "string").alias(slot.name)
        for slot in dataset.as_read.slots
    ]
    notes = [
        pl.col(stored).alias(name)
        for stored, name in zip(("error_code", "source_file_id", "source_row"), exports.COLUMNS, strict=False)
    ]
    notes += [exports.protected(pl.col("raw_row"), is_text=True).alias(exports.RAW_ROW)]
    notes += [exports.protected(pl.col("error_causes").list.join("; "), is_text=True).alias(exports.CAUSES)]
    table = rows.select(*cells, *notes, *(pl.lit(text).alias(name) for name, text in labels.items()))
    names = table.collect_schema().names()
    table = table.rename(dict(zip(names, exports.protected_names(names), strict=True)))
    separator, written = dataset.files.separator if dataset.files.separator in SEPARATORS else ",", 0
    # The byte-order mark is what makes Excel read UTF-8.
    encoding = dataset.files.encoding if dataset.files.encoding not in (None, "utf-8") else "utf-8-sig"
    with target.open("w", encoding=encoding, newline="") as file:
        file.write(table.head(0).collect().write_csv(separator=separator))
        for batch in table.collect_batches():
            file.write(batch.write_csv(include_header=False, separator=separator))
            written += len(batch)
    return written

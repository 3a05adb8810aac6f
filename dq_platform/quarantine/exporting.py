"""Rows that were set aside, as a CSV file or a workbook that a person can correct and ingest again."""

from collections.abc import Mapping
from itertools import chain
from pathlib import Path

import polars as pl

from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import UsageError
from dq_platform.model.fields import fingerprint
from dq_platform.model.sources import SEPARATORS
from dq_platform.readers import exports
from dq_platform.record.dataset_record import Record
from dq_platform.tables.base import Table

MASK = "***"
_OTHER_FORMATS = (".xls", ".xlsm", ".xlsb", ".ods", ".parquet", ".json", ".jsonl")


def masked(rows: pl.LazyFrame, dataset: Dataset) -> pl.LazyFrame:
    """Masks the private cells. In a malformed row any cell may be the private one, so all are masked."""
    private = [name for name, column in dataset.columns.items() if column.pii]
    hidden = [*private, "raw_row", "row_hash"]
    return rows.with_columns(pl.when(pl.col(name).is_not_null()).then(pl.lit(MASK)).alias(name) for name in hidden)


def numbering_marks(record: Record) -> dict[str, str]:
    """What an export says in its NUMBERING column, by version."""
    return {id: f"reading {fingerprint(list(each))}" for id, each in record.judgements.renumbered().items()}


def export(rows: pl.LazyFrame, table: Table, target: Path, labels: Mapping[str, str]) -> int:
    """Writes rows as CSV, or as a workbook if the name ends in .xlsx, and counts them.

    `labels` are further columns with one value each.
    """
    if target.suffix.lower() in _OTHER_FORMATS:
        raise UsageError(f"An export is a .csv file or an .xlsx workbook, and cannot be {target.suffix}.")
    dataset, is_workbook = table.dataset, target.suffix.lower() == ".xlsx"

    def protected(cell: pl.Expr, is_text: bool = True) -> pl.Expr:
        return exports.for_a_sheet(cell) if is_workbook else exports.protected(cell, is_text)

    cells = [
        protected(pl.col(slot.name), slot.spec.type.kind == "string").alias(slot.name) for slot in dataset.as_read.slots
    ]
    notes = [
        pl.col(stored).alias(name)
        for stored, name in zip(("error_code", "source_file_id", "source_row"), exports.COLUMNS, strict=False)
    ]
    notes += [protected(pl.col("raw_row")).alias(exports.RAW_ROW)]
    notes += [protected(pl.col("error_causes").list.join("; ")).alias(exports.CAUSES)]
    if marks := numbering_marks(table.record):
        notes += [pl.col("source_file_id").replace_strict(marks, default=None).alias(exports.NUMBERING)]
    lines = rows.select(*cells, *notes, *(pl.lit(text).alias(name) for name, text in labels.items()))
    return _as_workbook(lines, target) if is_workbook else _as_csv(lines, dataset, target)


def _as_workbook(table: pl.LazyFrame, target: Path) -> int:
    from openpyxl import Workbook  # slow to import

    from dq_platform.quarantine import workbooks

    count: int = table.select(pl.len()).collect().item()
    if count >= workbooks.MOST_ROWS:
        raise UsageError(
            f"A sheet has no room for {count:,} rows. Export them to a .csv file, or fewer with --version."
        )
    names, book = table.collect_schema().names(), Workbook(write_only=True)
    header = [workbooks.Styled(name, "heading") for name in names]
    body = (row for batch in table.collect_batches() for row in batch.iter_rows())
    try:
        workbooks.add_sheet(book, exports.SHEET, [20] * len(names), chain([header], body))
    except workbooks.TooLong:
        raise UsageError(
            f"A cell is longer than the {workbooks.MOST_CHARACTERS:,} characters that a workbook holds. "
            "Export to a .csv file."
        ) from None
    book.save(target)
    return count


def _as_csv(table: pl.LazyFrame, dataset: Dataset, target: Path) -> int:
    names = table.collect_schema().names()
    table = table.rename(dict(zip(names, exports.protected_names(names), strict=True)))
    separator, written = dataset.files.separator if dataset.files.separator in SEPARATORS else ",", 0
    # The byte-order mark is what makes Excel read UTF-8, and us too, whatever `source.encoding` says.
    with target.open("w", encoding="utf-8-sig", newline="") as file:
        file.write(table.head(0).collect().write_csv(separator=separator))
        for batch in table.collect_batches():
            file.write(batch.write_csv(include_header=False, separator=separator))
            written += len(batch)
    return written

"""Reads the rows that were set aside."""

from collections.abc import Collection
from datetime import datetime

import polars as pl
import pyarrow.dataset

from dq_platform.lake import schemas
from dq_platform.lake.location import arrow_schema
from dq_platform.model.records import QUARANTINE, SET_ASIDE_LAYERS
from dq_platform.quarantine import resolutions
from dq_platform.tables.base import Table


def stored(
    table: Table, layer: str, version: str | Collection[str] | None = None, hidden: Collection[str] = ()
) -> pyarrow.dataset.Dataset:
    """The quarantined or condemned rows of each version's last judgement, as they were written."""
    columns = {**schemas.set_aside_schema(table.dataset), **dict.fromkeys(hidden, pl.String())}
    schema = arrow_schema(pl.Schema(columns))
    files, parquet = table.record.files.current(layer, version), pyarrow.dataset.ParquetFileFormat()
    # `pyarrow.dataset.dataset` would ask the store about each file.
    return pyarrow.dataset.FileSystemDataset.from_paths(files, schema, parquet, table.lake.root.as_file_system())


def set_aside_rows(
    table: Table,
    layer: str,
    version: str | Collection[str] | None = None,
    code: str | None = None,
    hidden: Collection[str] = (),
) -> pl.LazyFrame:
    """The quarantined or condemned rows, each with its resolution, and with these `hidden` columns of text."""
    written, resolved = pl.scan_pyarrow_dataset(stored(table, layer, version, hidden)), resolutions.read(table).lazy()
    rows = written.join(resolved, resolutions.ROW_ID, "left", maintain_order="left").with_columns(
        pl.col("resolution").fill_null("open")
    )
    return rows.filter(pl.col("error_code") == code.upper()) if code else rows


def versions_with_rows(table: Table, layer: str, code: str | None = None) -> list[str]:
    """The versions that have rows in a layer, from the record. With a `code`, only those that have it.

    Those come last whose rows have not all been dealt with, and among them the newest.
    """
    sizes = table.record.files.rows_by_version(layer, code and code.upper())
    resolved = dict(resolutions.read(table)["source_file_id"].value_counts().rows())
    others = table.record.files.rows_by_version(*(set(SET_ASIDE_LAYERS) - {layer})) if resolved else {}
    return sorted(sizes, key=lambda id: sizes[id] + others.get(id, 0) > resolved.get(id, 0))


def may_hold_pii(table: Table, set_aside: pl.LazyFrame) -> bool:
    """Whether these rows must be masked. A private column that is no longer declared is still in older rows' text."""
    if table.dataset.has_pii:
        return True
    once_private = set_aside.filter(pl.col("source_file_id").is_in(table.record.judgements.with_pii()))
    return not once_private.head(1).collect().is_empty()


def open_quarantine(table: Table, versions: Collection[str] | None = None) -> list[tuple[str, int, datetime]]:
    """Each error code of promoted versions with its open rows and the time of the oldest, commonest first."""
    if not table.record.files.promoted([QUARANTINE]):
        return []
    promoted = (each.version for each in table.record.decisions.promotions())
    among = [each for each in promoted if versions is None or each in versions]
    rows = set_aside_rows(table, QUARANTINE).filter(pl.col("source_file_id").is_in(among), resolution="open")
    by_code = rows.group_by("error_code").agg(pl.len(), pl.col("ingestion_timestamp").min())
    return by_code.sort("len", "error_code", descending=[True, False]).collect().rows()

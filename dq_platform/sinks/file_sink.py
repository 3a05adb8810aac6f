"""Promoted rows as files.

Commit point: the rename, or the upload, of a file that is whole.
"""

import codecs
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from dq_platform.lake.json_rows import ISO_TIME, as_json
from dq_platform.lake.location import Location
from dq_platform.model.columns import VERSION_COLUMN
from dq_platform.model.fields import resolved
from dq_platform.model.protocols import Shipment
from dq_platform.model.sinks import FileSink
from dq_platform.readers import exports

Rows = Iterator[pl.DataFrame]
Writer = Callable[[BinaryIO, pl.DataFrame, Rows], None]


def _parquet(file: BinaryIO, empty: pl.DataFrame, batches: Rows) -> None:
    with pq.ParquetWriter(file, empty.to_arrow().schema) as writer:
        for rows in batches:
            writer.write_table(rows.to_arrow())


def _csv(file: BinaryIO, empty: pl.DataFrame, batches: Rows) -> None:
    empty.write_csv(file)
    for rows in batches:
        rows.write_csv(file, include_header=False, datetime_format=ISO_TIME)


def _csv_for_spreadsheets(file: BinaryIO, empty: pl.DataFrame, batches: Rows) -> None:
    file.write(codecs.BOM_UTF8)  # what makes Excel read UTF-8
    texts = [
        exports.protected(pl.col(name), is_text=True).alias(name) for name in empty.select(pl.col(pl.String)).columns
    ]
    header = pl.DataFrame(schema=dict.fromkeys(exports.protected_names(empty.columns), pl.String))
    _csv(file, header, (rows.with_columns(texts) for rows in batches))


def _json_lines(file: BinaryIO, empty: pl.DataFrame, batches: Rows) -> None:
    for rows in batches:
        rows.select(as_json(empty.schema)).write_csv(file, include_header=False, quote_style="never")


@dataclass(frozen=True)
class Files:
    """The sink of `type: file`."""

    settings: FileSink
    project: Path
    left_out: tuple[str, ...] = (VERSION_COLUMN,)
    """The columns of a shipment that its file does not get."""
    _pruned_to: set[frozenset[str]] = field(default_factory=set, compare=False)

    def write(self, shipment: Shipment, batches: Iterator[pa.RecordBatch]) -> None:
        """Writes a shipment's file, and removes those of versions that are no longer served."""
        settings, place = self.settings, Location(resolved(self.project, self.settings.path))
        if settings.takes_whole_table:
            self._write(place, shipment, batches)
            return

        def file_of(version: str | None) -> Location:
            return place / f"{shipment.dataset}{f'-{version}' if version else ''}.{settings.written_as}"

        if shipment.served is None or shipment.version in shipment.served:
            self._write(file_of(None if shipment.replaces else shipment.version), shipment, batches)
        if shipment.replaces or (shipment.served is not None and shipment.served not in self._pruned_to):
            kept = {file_of(None)} if shipment.served is None else set(map(file_of, shipment.served))
            ours = re.compile(rf"{re.escape(shipment.dataset)}(?:-([0-9a-f]{{16}}))?\.(csv|jsonl|parquet)")
            for file, found in ((it, found) for it in place.children() if (found := ours.fullmatch(it.name))):
                # Another format may be another sink's, or this one's from before its `format` was changed.
                is_unserved = found[1] and shipment.served is not None and found[1] not in shipment.served
                if is_unserved or (found[2] == settings.written_as and file not in kept):
                    file.delete()
            self._pruned_to.update([] if shipment.served is None else [shipment.served])

    def _write(self, target: Location, shipment: Shipment, batches: Iterator[pa.RecordBatch]) -> None:
        writers: dict[str, Writer] = {"parquet": _parquet, "jsonl": _json_lines}
        write = writers.get(self.settings.written_as, _csv_for_spreadsheets if self.settings.spreadsheet_safe else _csv)
        empty = pl.DataFrame(shipment.schema.empty_table()).drop(self.left_out)
        with target.replaced() as file:
            write(file, empty, (pl.DataFrame(batch).drop(self.left_out) for batch in batches))

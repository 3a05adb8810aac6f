"""Takes columns out of a Parquet file as what they mean, where Polars alone would give something else."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from dq_platform.lake.location import Location
from dq_platform.model.errors import Unreadable
from dq_platform.readers.names import Names

# Otherwise Polars panics on a file with an INTERVAL column, even one that is not read.
os.environ.setdefault("POLARS_IMPORT_INTERVAL_AS_STRUCT", "1")
pl.Config.reload_env_vars()

_MONTHS_IN = {"M": 1, "Q-DEC": 3, "Y-DEC": 12, "A-DEC": 12}
_SECONDS_IN = {"D": 86_400, "h": 3600, "H": 3600, "min": 60, "T": 60, "s": 1, "S": 1}
_PERIOD_TEXT = {"M": "%Y-%m", "Q-DEC": "%YQ%q", "Y-DEC": "%Y", "A-DEC": "%Y"}


@dataclass(frozen=True)
class StoredColumn:
    """A column of a Parquet file, or a field of one of its structs."""

    path: tuple[str, ...]
    kind: pl.DataType
    special: str | None = None
    """INT96, UUID or INTERVAL."""

    @property
    def name(self) -> str:
        """Its path, with points between."""
        return ".".join(self.path)

    @property
    def type_name(self) -> str:
        """Its type in Polars' words, since Arrow's names for one Parquet type differ from writer to writer."""
        return "string" if self.kind in (pl.Categorical, pl.Enum) else str(self.kind).lower()

    def values(self, rows: pl.DataFrame, as_text: bool) -> pl.Series:
        """Takes the column out of rows that `read_rows` gave."""
        found = rows[self.path[0]]
        for name in self.path[1:]:
            found = found.struct.field(name)
        if isinstance(found.dtype, pl.Extension) and found.dtype.ext_name() == "pandas.period":
            return _period(
                self.name, found.ext.storage(), json.loads(found.dtype.ext_metadata() or "")["freq"], as_text
            )
        found = found.ext.storage() if isinstance(found.dtype, pl.Extension) else found
        if self.special == "UUID":
            return found.bin.encode("hex").str.replace("(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-")
        # INT96 values are instants, whatever zone the column declares.
        return found.dt.replace_time_zone("UTC") if self.special == "INT96" and not _zone(found.dtype) else found


def _zone(kind: pl.DataType) -> str | None:
    return kind.time_zone if isinstance(kind, pl.Datetime) else None


def _period(name: str, ordinals: pl.Series, frequency: str, as_text: bool) -> pl.Series:
    """A pandas Period as its start, or as pandas prints it."""
    ordinal = pl.first()
    if months := _MONTHS_IN.get(frequency):
        start = pl.date(1970 + ordinal * months // 12, ordinal * months % 12 + 1, 1)
    elif frequency in ("D", "W-SUN"):
        start = (ordinal if frequency == "D" else ordinal * 7 - 10).cast(pl.Int32).cast(pl.Date)
    elif frequency in _SECONDS_IN:
        start = (ordinal * _SECONDS_IN[frequency] * 10**6).cast(pl.Datetime("us"))
    else:
        raise Unreadable(f"Column {name} holds pandas periods of a kind that is not read. Write them as dates or text.")
    printed = start.dt.to_string(_PERIOD_TEXT[frequency]) if as_text and months else start
    return ordinals.to_frame().select(printed).to_series()


def stored_columns(metadata: pq.FileMetaData, declared: Names | None = None) -> list[StoredColumn]:
    """Lists a file's columns. A struct that a declared `path` goes through is given as its fields."""
    schema, leaves = metadata.schema.to_arrow_schema(), list(map(metadata.schema.column, range(metadata.num_columns)))
    special = {leaf.path: kind for leaf in leaves for kind in ("INT96", "UUID", "INTERVAL") if _is(leaf, kind)}
    kinds = pl.DataFrame(schema.empty_table().rename_columns(list(map(str, range(len(schema)))))).dtypes

    def columns_in(path: tuple[str, ...], kind: Any) -> Iterator[StoredColumn]:
        name = ".".join(path)
        is_parent = declared and isinstance(kind, pl.Struct) and declared.is_parent(name)
        if not is_parent:
            yield StoredColumn(path, kind, special.get(name))
        for field in kind.fields if is_parent else ():
            yield from columns_in((*path, field.name), field.dtype)

    return [each for name, kind in zip(schema.names, kinds, strict=True) for each in columns_in((name,), kind)]


def _is(leaf: Any, kind: str) -> bool:
    return kind in (leaf.physical_type, leaf.logical_type.type)


def read_rows(file: Location, columns: Sequence[StoredColumn], start: int, length: int) -> pl.DataFrame:
    """Reads some rows of these columns, or of the structs that they are in."""
    names = list(dict.fromkeys(column.path[0] for column in columns))
    rows = file.scan_parquet().slice(start, length).select(pl.selectors.by_name(names)).collect()
    # Polars reads INT96 as nanoseconds, and so clamps it to the years 1677 to 2262.
    if not (old_times := list({column.path[0] for column in columns if column.special == "INT96"})):
        return rows
    with file.open() as stream:
        parquet = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us")
        ends = list(accumulate(parquet.metadata.row_group(each).num_rows for each in range(parquet.num_row_groups)))
        spans = dict(enumerate(zip([0, *ends], ends, strict=False)))
        groups = [group for group, (first, end) in spans.items() if first < start + length and end > start]
        table: pa.Table = parquet.read_row_groups(groups, old_times)
    return rows.with_columns(pl.DataFrame(table.slice(start - spans[groups[0]][0], length))) if groups else rows

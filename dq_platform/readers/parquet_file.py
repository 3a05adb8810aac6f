"""Reads a Parquet file as blocks of typed rows. Text obeys the rules for CSV; numbers need no convention."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from dq_platform.expressions import types
from dq_platform.lake.extract_file import NUMBERS_AS_TEXT
from dq_platform.lake.location import Location
from dq_platform.lake.schemas import dtype
from dq_platform.model.columns import MALFORMED_TEXT, Column
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Unreadable
from dq_platform.model.records import Heading
from dq_platform.readers import cells, floats, moments
from dq_platform.readers.blocks import Assumptions, Earlier, Survey, guessed_conventions
from dq_platform.readers.cells import Cells
from dq_platform.readers.header import Supplied, headings_of, match_columns

MAGIC = b"PAR1"
BLOCK_CELLS, FRUGAL_BLOCK_CELLS = 2_500_000, 1_000_000
_BYTES_A_CELL = 12
_DAMAGED = "The Parquet file is damaged or cut short."


def _metadata(file: Location) -> pq.FileMetaData:
    with file.open() as stream:
        try:
            return pq.read_metadata(stream)
        except (pa.ArrowInvalid, OSError):
            raise Unreadable(_DAMAGED) from None


def expanded_size(file: Location) -> int:
    """Estimates what the rows would take as text. Dictionary encoding hides that from the stated sizes."""
    metadata = _metadata(file)
    stated = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    return int(max(stated, metadata.num_rows * metadata.num_columns * _BYTES_A_CELL))


@dataclass(frozen=True)
class ParquetReader:
    """The reader of a Parquet file."""

    dataset: Dataset
    file: Location
    stored_as: dict[int, str]
    slices: tuple[tuple[int, int], ...]
    drift: tuple[str, ...]
    headings: tuple[Heading, ...]
    printed_numbers: frozenset[str]
    is_export = False

    @classmethod
    def open(cls, dataset: Dataset, file: Location, frugal: bool = False, supplied: Supplied = ()) -> "ParquetReader":
        """Matches the file's schema with the declared columns, and cuts its rows into blocks."""
        metadata = _metadata(file)
        schema = metadata.schema.to_arrow_schema()
        positions, drift = match_columns(dataset, schema.names, supplied)
        stored_as = {index: schema.names[position] for index, position in positions.items()}
        if nested := [name for name in stored_as.values() if pa.types.is_nested(schema.field(name).type)]:
            raise Unreadable(f"The columns {', '.join(nested)} hold lists or structs, and a cell must be one value.")
        # Arrow's names for one Parquet type differ from writer to writer, and Polars' do not.
        kinds = pl.DataFrame(schema.empty_table().rename_columns(list(map(str, range(len(schema)))))).dtypes
        names = ["string" if kind in (pl.Categorical, pl.Enum) else str(kind).lower() for kind in kinds]
        slices = _slices(metadata, max(1, (FRUGAL_BLOCK_CELLS if frugal else BLOCK_CELLS) // len(stored_as)))
        printed = frozenset(
            each.name for each in schema if each.metadata == NUMBERS_AS_TEXT and each.type == pa.string()
        )
        headings = headings_of(dataset, schema.names, positions, names)
        return cls(dataset, file, stored_as, slices, tuple(drift), headings, printed)

    @property
    def blocks(self) -> int:
        """The number of blocks."""
        return len(self.slices)

    @property
    def own_slots(self) -> Collection[int]:
        """The slots of the declared columns that the file has."""
        return self.stored_as.keys()

    def guess(self, earlier: Earlier) -> Assumptions:
        """Guesses the conventions from earlier versions alone."""
        return Assumptions(guessed_conventions(self.dataset, Survey(), earlier))

    def surplus_cells(self, survey: Survey) -> int:
        """Gives 0, as this format has no surplus cells."""
        return 0

    def read(self, block: int, assumed: Assumptions) -> tuple[pl.DataFrame, Survey]:
        """Reads one block as typed rows, and surveys it."""
        rows = self.file.scan_parquet().slice(*self.slices[block])
        try:
            stored = rows.select(pl.selectors.by_name(self.stored_as.values())).collect()
            absent = pl.Series(dtype=pl.String).clear(len(stored))
            columns, votes, is_empty = [], {}, absent.is_null()
            for slot in self.dataset.slots:
                source = stored[self.stored_as[slot.index]] if slot.index in self.stored_as else absent
                if self.dataset.is_watched and slot.spec.type == types.STRING:
                    typed = Cells(source.cast(pl.String), None, None, Counter())  # its readers get it untrimmed
                elif source.name in self.printed_numbers and slot.spec.type.is_number:
                    typed = replace(cells.from_text(source, slot.spec, "."), votes=Counter())
                else:
                    typed = _typed(source, slot.spec, assumed.conventions[slot.index])
                columns += typed.columns(slot)
                votes[slot.index] = typed.votes
                is_empty &= typed.value.is_null()
            found = stored.select(*columns, pl.lit(None, pl.String).alias(MALFORMED_TEXT.value))
            if is_empty.any():
                texts = pl.selectors.string()
                filled = rows.select(texts.str.strip_chars() != "", (~texts).is_not_null())
                found = found.filter(filled.select(pl.any_horizontal(pl.all()).fill_null(False)).collect().to_series())
        except (pl.exceptions.ComputeError, pl.exceptions.PanicException):
            return pl.DataFrame(), Survey(unreadable=_DAMAGED)
        return found, Survey(len(found), votes)


def _slices(metadata: pq.FileMetaData, most: int) -> tuple[tuple[int, int], ...]:
    """Whole row groups where they are small enough, since a part of one costs about as much as all of it."""
    slices: list[tuple[int, int]] = []
    start = 0
    for group in range(metadata.num_row_groups):
        rows = metadata.row_group(group).num_rows
        if slices and slices[-1][1] + rows <= most:
            slices[-1] = (slices[-1][0], slices[-1][1] + rows)
        else:
            slices += [(start + at, min(3 * most, rows - at)) for at in range(0, rows, 3 * most)]
        start += rows
    return tuple(slices)


def _typed(stored: pl.Series, column: Column, convention: str | None) -> Cells:
    kind, wanted = stored.dtype, column.type
    if kind in (pl.String, pl.Binary, pl.Categorical, pl.Enum, pl.Null):
        return cells.from_text(stored.cast(pl.String), column, convention)
    value = None if column.nulls and not kind.is_temporal() else _converted(stored, column)
    if value is None:
        typed = cells.from_text(_printed(stored, wanted), column, "." if wanted.is_number else convention)
        return Cells(typed.value, typed.text, typed.unreadable, Counter())
    if value.null_count() == stored.null_count():
        return Cells(value, None, None, Counter())
    return Cells(value, _printed(stored, wanted), value.is_null() & stored.is_not_null(), Counter())


def _converted(stored: pl.Series, column: Column) -> pl.Series | None:
    """The values without a detour through text, where no digit can be lost unnoticed."""
    kind, wanted = stored.dtype, column.type
    if kind in (pl.Date, pl.Datetime) and wanted.is_temporal:
        if isinstance(kind, pl.Datetime) and kind.time_zone and wanted == types.TIMESTAMP:
            moment = pl.first().dt.convert_time_zone("UTC").dt.cast_time_unit("us")
        else:
            naive = pl.first().dt.replace_time_zone(None) if kind == pl.Datetime else pl.first()
            moment = moments.finished(naive.cast(pl.Datetime("us"), strict=False), None, column)
        return stored.to_frame().select(moments.in_range(moment, column)).to_series()
    fits_places = kind.is_integer() or (isinstance(kind, pl.Decimal) and kind.scale <= wanted.scale)
    if kind == dtype(wanted) or (wanted.is_exact and fits_places):
        return stored.cast(dtype(wanted), strict=False)
    return None


def _printed(stored: pl.Series, wanted: types.Type) -> pl.Series:
    if stored.dtype == pl.Duration:
        return stored.dt.to_string("iso")
    if stored.dtype.is_float() and wanted.is_exact:
        return floats.exact_column(stored, wanted.scale)
    text = stored.cast(pl.String, strict=False)
    if stored.dtype.is_float() and wanted != types.FLOAT:
        exponents = text.str.contains("e", literal=True)
        written_out = text.cast(pl.Decimal(38, 18), strict=False).cast(pl.String).fill_null(text)
        text = written_out.zip_with(exponents & (stored.abs() > 1e-10), text).str.strip_suffix(".0")
    return text

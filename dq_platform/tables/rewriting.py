"""Writes data files again without some of their rows. This runs where the engine does, on Spark's executors too."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from dq_platform.lake import schemas
from dq_platform.lake.location import Location
from dq_platform.model.columns import HIDDEN_PREFIX, VERSION_COLUMN
from dq_platform.model.records import STAGED, DataFile
from dq_platform.tables.delta import StoredFile

Choice = Callable[[pl.LazyFrame], pl.LazyFrame]
"""Gives those of a file's rows that are to go."""

PLACE = f"{HIDDEN_PREFIX}row_in_file"


def without(file: Location, doomed: Choice) -> pl.DataFrame | None:
    """The rows that a Parquet file has besides these. None if it has none of them, and was not read whole."""
    places = doomed(file.scan_parquet().with_row_index(PLACE)).select(PLACE).collect().to_series()
    if places.is_empty():
        return None
    rows = file.scan_parquet().collect()
    return rows.filter(pl.repeat(True, len(rows), eager=True).scatter(places, False))


def written(table: Location, partition: dict[str, str | None], rows: pl.DataFrame) -> DataFile:
    """Puts rows in a new file in a table's folder, which a commit may then name."""
    size = (file := table / (name := schemas.new_file_name(partition))).write_parquet(rows)
    file.sync()
    return DataFile(STAGED, name, size, len(rows), partition)


def successors(table: Location, doomed: Choice, file: StoredFile) -> list[DataFile] | None:
    """What takes the place of one of a table's files. None if it stays as it is."""
    rows = without(table / file.name, doomed)
    return None if rows is None else [written(table, file.partition, rows)] if len(rows) else []


@dataclass(frozen=True)
class OfVersions:
    """Chooses the rows that came in some versions."""

    versions: Collection[str]

    def __call__(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.filter(pl.col(VERSION_COLUMN).is_in(list(self.versions)))


@dataclass(frozen=True)
class WithKeysOf:
    """Chooses the rows whose keys are in some other files."""

    files: Sequence[Location]
    key: pl.Schema

    @cached_property
    def keys(self) -> pl.DataFrame:
        return pl.concat(file.scan_parquet().select(list(self.key)).cast(self.key) for file in self.files).collect()

    def __call__(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        first = self.keys.to_series()
        # Recent keys lie close together, and then a file's statistics are enough to pass it over.
        if rows.collect_schema()[first.name] == first.dtype and not first.dtype.is_decimal():
            near = pl.col(first.name).is_between(pl.lit(first.min(), first.dtype), pl.lit(first.max(), first.dtype))
            rows = rows.filter(near)
        return rows.cast(self.key).join(self.keys.lazy(), list(self.key), "semi")

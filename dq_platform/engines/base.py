"""What an engine offers: a few relational steps over the expression tree. Judging and routing are written in them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypeVar

import polars as pl

from dq_platform.expressions import tree
from dq_platform.expressions.tree import Expr
from dq_platform.lake.location import Location
from dq_platform.lake.schemas import project, schema_of
from dq_platform.model.columns import HIDDEN_PREFIX, ROW, VERSION_COLUMN, Slot
from dq_platform.model.records import DataFile
from dq_platform.readers.blocks import Background, Reader, ScanSummary

T = TypeVar("T")
Join = Literal["inner", "left", "semi", "anti"]
Order = Sequence[tuple[Expr, bool]]
"""Fields, each with whether it descends."""
BatchFunction = Callable[[pl.DataFrame], pl.DataFrame]
StageFunction = Callable[[pl.DataFrame], tuple[list[DataFile], T]]
"""Gives the files that it wrote, and anything else that it learnt from the batch."""

_NUMBER = f"{HIDDEN_PREFIX}number"
MAY_BE_DUPLICATE = tree.flag("may_be_duplicate")


class Frame(ABC):
    """Rows in no particular order, computed only when they are asked for. A field is a `column` node.

    Every step is relational, so a database can run it.
    """

    fields: tuple[Expr, ...]

    @abstractmethod
    def select(self, columns: Mapping[Expr, Expr]) -> Self:
        """Computes these fields, and drops the others."""

    @abstractmethod
    def where(self, condition: Expr) -> Self:
        """Keeps the rows for which the condition is true."""

    @abstractmethod
    def join(self, other: Self, on: Sequence[Expr], how: Join) -> Self:
        """Joins on equal fields. Nulls match nothing. `other` should be the smaller side."""

    @abstractmethod
    def group(self, by: Sequence[Expr], measures: Mapping[Expr, Expr]) -> Self:
        """Measures each group. With nothing to group by, the result is one row."""

    @abstractmethod
    def window(self, by: Sequence[Expr], order: Order, columns: Mapping[Expr, Expr]) -> Self:
        """Adds primitives of `tree.WINDOWS`, over fields. Nulls come first, and form a group."""

    @abstractmethod
    def union(self, other: Self) -> Self:
        """The rows of both, with the fields of this one."""

    @abstractmethod
    def head(self, rows: int) -> Self:
        """Keeps any of the rows, up to this many."""

    @abstractmethod
    def collect(self) -> pl.DataFrame:
        """Brings the rows to this process, so they must be few."""

    def only(self, *fields: Expr) -> Self:
        """Keeps these fields."""
        return self.select({field: field for field in fields})

    def derive(self, columns: Mapping[Expr, Expr]) -> Self:
        """Adds or replaces fields."""
        return self.select({field: field for field in self.fields} | dict(columns))

    def distinct(self) -> Self:
        """Drops repeated rows."""
        return self.group(self.fields, {})

    def flagged(self, flag: Expr, members: Self) -> Self:
        """Adds `flag`, true for the rows that agree with a row of `members` on all of its fields."""
        marked = members.distinct().derive({flag: tree.TRUE})
        return self.join(marked, members.fields, "left").derive({flag: flag.is_true()})

    def summary(self, measures: Mapping[Expr, Expr]) -> dict[Expr, Any]:
        """Measures all rows together."""
        return dict(zip(measures, self.group([], measures).collect().row(0), strict=True))

    def joined_fields(self, other: Self, on: Sequence[Expr], how: Join) -> tuple[Expr, ...]:
        """The fields that a join gives."""
        return (*self.fields, *(field for field in other.fields if field not in on and how in ("inner", "left")))


class BatchFrame(Frame):
    """A frame on an engine that can also keep rows, and run Python where they are."""

    size: float = math.inf
    """The number of rows in memory that it is made from, where that is known. With 0, it has none."""

    @abstractmethod
    def stored(self) -> Self:
        """Computes the rows now, for a frame that is used more than once."""

    @abstractmethod
    def map_batches(self, function: BatchFunction, fields: Sequence[Expr], *, as_one: bool = False) -> Self:
        """Passes the rows through a Polars function, in batches or `as_one`."""

    @abstractmethod
    def each_batch(self, function: Callable[[pl.DataFrame], T]) -> list[T]:
        """Calls `function` where the rows are. Only its results come back."""

    def collect(self) -> pl.DataFrame:
        return pl.concat([pl.DataFrame(schema=schema_of(self.fields)), *self.each_batch(pl.DataFrame.clone)])


@dataclass(frozen=True)
class Relation:
    """Stored rows as an engine reads them: Parquet files, with the field that each column of interest becomes."""

    name: str
    root: Location
    files: Sequence[str]
    columns: Mapping[str, Expr]
    versions: Mapping[str, int] | None = None
    """If only the rows of some versions count: those, each with a number."""
    whole_files: Mapping[str, int] = field(default_factory=dict)
    """The files that are known to hold rows of one such version alone, with its number."""
    number: Expr | None = None
    """A further field, for the number of each row's version."""
    labels: Mapping[Expr, Mapping[str, int]] = field(default_factory=dict)
    """Further fields, each with its value for the rows of some files. In the others it is 0."""
    stays_staged: bool = False
    """Staged files join it where they are, and not under their names in another folder."""

    @property
    def fields(self) -> tuple[Expr, ...]:
        """The fields of its rows."""
        return (*self.columns.values(), *([self.number] if self.number else []), *self.labels)

    def read(self, file: str, ranges: Mapping[Expr, pl.Series] = {}) -> pl.LazyFrame:
        """The rows of one of its files. It may leave out those that are not between the two ends in `ranges`."""
        rows, number = (self.root / file).scan_parquet(), pl.lit(self.whole_files.get(file), pl.Int64)
        for name, ends in ((name, ranges[it]) for name, it in self.columns.items() if it in ranges):
            if rows.collect_schema().get(name) == ends.dtype:  # after a cast, Parquet's statistics would not be used
                rows = rows.filter(pl.col(name).is_between(pl.lit(ends[0], ends.dtype), pl.lit(ends[1], ends.dtype)))
        if self.versions is not None and file not in self.whole_files:
            rows = rows.filter(pl.col(VERSION_COLUMN).is_in(list(self.versions)))
            number = pl.col(VERSION_COLUMN).replace_strict(dict(self.versions), default=None, return_dtype=pl.Int64)
        numbered = {_NUMBER: self.number} if self.number else {}
        rows = project(rows.with_columns(number.alias(_NUMBER)) if numbered else rows, {**self.columns, **numbered})
        labels = [pl.lit(of.get(file, 0), pl.Int64).alias(it.value) for it, of in self.labels.items()]
        return rows.with_columns(labels) if labels else rows

    def reading(self, slots: Iterable[Slot], numbered: bool = False) -> "Relation":
        """The same rows with only these columns and, if `numbered`, their `source_row`."""
        columns = {slot.name: slot.value for slot in slots}
        return replace(self, columns=columns | {"source_row": ROW} if numbered else columns)


@dataclass(frozen=True)
class DuplicateSearch:
    """Values that rows may share with each other, or with the rows of some tables."""

    parts: tuple[Expr, ...]
    tables: Sequence[Relation]
    staged_into: Relation | None
    """The table that valid rows will join, if it will be searched by these values."""


class Scan(ABC):
    """One delivery, read into typed rows."""

    summary: ScanSummary

    @abstractmethod
    def rows(self, without: BatchFrame | None = None) -> BatchFrame:
        """Every row, less those whose numbers `without` holds."""

    @abstractmethod
    def duplicate_candidates(self, searches: Sequence[DuplicateSearch]) -> BatchFrame:
        """The rows with MAY_BE_DUPLICATE, which is false only for a row that surely shares its values with no other."""

    @abstractmethod
    def each_block(self, function: Callable[[pl.DataFrame], T]) -> list[T]:
        """Calls `function` on each block of rows, where they are."""

    @abstractmethod
    def stage(self, write: StageFunction[T], without: BatchFrame) -> tuple[list[DataFile], list[T]]:
        """Passes the valid rows to `write`, and gathers what it gives."""


class Engine(ABC):
    """Runs frames: Polars, DuckDB or Spark."""

    name: str
    block_scale: float = 1
    """The size of its blocks, against the usual one."""

    @abstractmethod
    def map(self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """Calls `function` on each item, in parallel."""

    def meanwhile(self, work: Callable[[], T], rows: int) -> AbstractContextManager[Callable[[], T]]:
        """Does work on some rows beside the `with` block, or before it where that is no slower."""
        result = work()
        return nullcontext(lambda: result)

    @abstractmethod
    def scan(self, reader: Reader, background: Background) -> Scan:
        """Reads a delivery."""

    @abstractmethod
    def table(self, table: Relation) -> BatchFrame:
        """The rows of a relation."""

    @abstractmethod
    def interrupt(self) -> None:
        """Ends whatever is running. It is called from another thread."""

    @abstractmethod
    def matching(self, table: Relation, parts: Sequence[Expr], wanted: BatchFrame) -> BatchFrame:
        """At least those rows of `table` whose `parts` equal a row of `wanted`."""

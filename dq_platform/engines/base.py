"""What an engine offers: a few relational steps over the expression tree. Judging and routing are written in them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeVar

import polars as pl

from dq_platform.expressions import tree
from dq_platform.expressions.tree import Expr
from dq_platform.lake.location import Location
from dq_platform.lake.schemas import project
from dq_platform.model.records import DataFile
from dq_platform.readers.blocks import Earlier, Reader, ScanSummary

T = TypeVar("T")
Join = Literal["inner", "left", "semi", "anti"]
Order = Sequence[tuple[Expr, bool]]
"""Fields, each with whether it descends."""
BatchFunction = Callable[[pl.DataFrame], pl.DataFrame]
StageFunction = Callable[[pl.DataFrame], tuple[list[DataFile], T]]
"""Gives the files that it wrote, and anything else that it learnt from the batch."""

MAY_BE_DUPLICATE = tree.flag("may_be_duplicate")


class Frame(ABC):
    """Rows in no particular order, computed only when they are asked for. A field is a `column` node."""

    fields: tuple[Expr, ...]

    @abstractmethod
    def select(self, columns: Mapping[Expr, Expr]) -> Self: ...

    @abstractmethod
    def where(self, condition: Expr) -> Self: ...

    @abstractmethod
    def join(self, other: Self, on: Sequence[Expr], how: Join) -> Self:
        """Nulls match nothing. `other` should be the smaller side."""

    @abstractmethod
    def group(self, by: Sequence[Expr], measures: Mapping[Expr, Expr]) -> Self:
        """With nothing to group by, the result is one row."""

    @abstractmethod
    def window(self, by: Sequence[Expr], order: Order, columns: Mapping[Expr, Expr]) -> Self:
        """Adds primitives of `tree.WINDOWS`, over fields. Nulls come first, and form a group."""

    @abstractmethod
    def union(self, other: Self) -> Self: ...

    @abstractmethod
    def stored(self) -> Self:
        """Computed now, for a frame that is used more than once."""

    @abstractmethod
    def map_batches(self, function: BatchFunction, fields: Sequence[Expr], *, as_one: bool = False) -> Self: ...

    @abstractmethod
    def each_batch(self, function: Callable[[pl.DataFrame], T]) -> list[T]:
        """Calls `function` where the rows are. Only its results come back."""

    def only(self, *fields: Expr) -> Self:
        return self.select({field: field for field in fields})

    def derive(self, columns: Mapping[Expr, Expr]) -> Self:
        return self.select({field: field for field in self.fields} | dict(columns))

    def distinct(self) -> Self:
        return self.group(self.fields, {})

    def flagged(self, flag: Expr, members: Self) -> Self:
        """Adds `flag`, true for the rows that agree with a row of `members` on all of its fields."""
        marked = members.distinct().derive({flag: tree.TRUE})
        return self.join(marked, members.fields, "left").derive({flag: flag.is_true()})

    def summary(self, measures: Mapping[Expr, Expr]) -> dict[Expr, Any]:
        ((row,),) = self.group([], measures).each_batch(pl.DataFrame.rows)
        return dict(zip(measures, row, strict=True))

    def joined_fields(self, other: Self, on: Sequence[Expr], how: Join) -> tuple[Expr, ...]:
        return (*self.fields, *(field for field in other.fields if field not in on and how in ("inner", "left")))


@dataclass(frozen=True)
class Relation:
    """Parquet files in the lake, with the stored columns that matter and the field that each becomes."""

    name: str
    lake: Location
    files: Sequence[str]
    columns: Mapping[str, Expr]
    label: tuple[Expr, Mapping[str, int]] | None = None
    """A further field, with its value for each file."""

    @property
    def fields(self) -> tuple[Expr, ...]:
        return (*self.columns.values(), *(self.label[:1] if self.label else ()))

    def read(self, file: str) -> pl.LazyFrame:
        rows = project((self.lake / file).scan_parquet(), self.columns)
        return (
            rows.with_columns(pl.lit(self.label[1][file], pl.Int64).alias(self.label[0].value)) if self.label else rows
        )


@dataclass(frozen=True)
class DuplicateSearch:
    """Values that rows may share with each other, or with the rows of some tables."""

    parts: tuple[Expr, ...]
    tables: Sequence[Relation]
    staged_into: Relation | None
    """The table that valid rows will join, if it will be searched by these values."""


class Scan(ABC):
    """One file, read."""

    summary: ScanSummary

    @abstractmethod
    def rows(self, without: Frame | None = None) -> Frame:
        """`without` holds the numbers of rows to leave out."""

    @abstractmethod
    def duplicate_candidates(self, searches: Sequence[DuplicateSearch]) -> Frame:
        """The rows with MAY_BE_DUPLICATE, which is false only for a row that surely shares its values with no other."""

    @abstractmethod
    def each_block(self, function: Callable[[pl.DataFrame], T]) -> list[T]: ...

    @abstractmethod
    def stage(self, write: StageFunction[T], without: Frame) -> tuple[list[DataFile], list[T]]: ...


class Engine(ABC):
    name: str

    @abstractmethod
    def map(self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]: ...

    @abstractmethod
    def scan(self, reader: Reader, earlier: Earlier) -> Scan: ...

    @abstractmethod
    def table(self, table: Relation) -> Frame: ...

    @abstractmethod
    def interrupt(self) -> None:
        """Called from another thread, to end whatever is running."""

    @abstractmethod
    def matching(self, table: Relation, parts: Sequence[Expr], wanted: Frame) -> Frame:
        """At least those rows of `table` whose `parts` equal a row of `wanted`."""

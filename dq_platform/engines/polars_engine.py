"""Polars, in memory."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import polars as pl

from dq_platform.engines.base import BatchFunction, Frame, Join
from dq_platform.engines.local import LocalEngine
from dq_platform.engines.polars_expressions import to_polars
from dq_platform.engines.spilling import Batch
from dq_platform.model.expressions.tree import Expr
from dq_platform.storage.schemas import schema_of

T = TypeVar("T")
BATCH_ROWS = 500_000


def _named(columns: Mapping[Expr, Expr]) -> list[pl.Expr]:
    return [to_polars(value).alias(field.value) for field, value in columns.items()]


def _names(fields: Sequence[Expr]) -> list[str]:
    return [field.value for field in fields]


@dataclass(frozen=True, eq=False)
class PolarsFrame(Frame):
    rows: pl.LazyFrame
    fields: tuple[Expr, ...]

    def select(self, columns: Mapping[Expr, Expr]) -> "PolarsFrame":
        computed = {field: value for field, value in columns.items() if field != value}
        return PolarsFrame(self.rows.with_columns(_named(computed)).select(_names(list(columns))), tuple(columns))

    def where(self, condition: Expr) -> "PolarsFrame":
        return PolarsFrame(self.rows.filter(to_polars(condition)), self.fields)

    def join(self, other: "PolarsFrame", on: Sequence[Expr], how: Join) -> "PolarsFrame":
        return PolarsFrame(self.rows.join(other.rows, _names(on), how), self.joined_fields(other, on, how))

    def group(self, by: Sequence[Expr], measures: Mapping[Expr, Expr]) -> "PolarsFrame":
        grouped = self.rows.group_by(_names(by)).agg(_named(measures)) if by else self.rows.select(_named(measures))
        return PolarsFrame(grouped, (*by, *measures))

    def union(self, other: "PolarsFrame") -> "PolarsFrame":
        return PolarsFrame(pl.concat([self.rows, other.only(*self.fields).rows]), self.fields)

    def stored(self) -> "PolarsFrame":
        return PolarsFrame(self.rows.collect().lazy(), self.fields)

    def map_batches(self, function: BatchFunction, fields: Sequence[Expr], *, as_one: bool = False) -> "PolarsFrame":
        return PolarsFrame(function(self.rows.collect()).select(_names(fields)).lazy(), tuple(fields))

    def each_batch(self, function: Callable[[pl.DataFrame], T]) -> list[T]:
        return [function(batch) for batch in self.rows.collect().iter_slices(BATCH_ROWS)]


class PolarsEngine(LocalEngine):
    name = "polars"
    spills = False

    def frame(self, batches: Sequence[Batch], fields: Sequence[Expr]) -> Frame:
        loaded = self.map(lambda load: load(), batches) or [pl.DataFrame(schema=schema_of(fields))]
        return PolarsFrame(pl.concat(loaded, rechunk=False).lazy(), tuple(fields))

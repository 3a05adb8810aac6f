"""The Polars engine, for files that fit in memory."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar

import polars as pl

from dq_platform.engines.base import BatchFrame, BatchFunction, Join, Order, Relation
from dq_platform.engines.local import LocalEngine
from dq_platform.engines.polars_expressions import to_polars
from dq_platform.engines.spilling import UNPACKED, Batch
from dq_platform.engines.threads import FEW_ROWS, collected, in_threads
from dq_platform.expressions.tree import Expr
from dq_platform.lake.schemas import schema_of
from dq_platform.model.error_texts import with_keeper

T = TypeVar("T")
BATCH_ROWS = 500_000


def _named(columns: Mapping[Expr, Expr]) -> list[pl.Expr]:
    return [to_polars(value).alias(field.value) for field, value in columns.items()]


def _names(fields: Iterable[Expr]) -> list[str]:
    return [field.value for field in fields]


@dataclass(frozen=True, eq=False)
class PolarsFrame(BatchFrame):
    """A frame made of Polars lazy frames, one for each block."""

    blocks: tuple[pl.LazyFrame, ...]
    """Kept apart for as long as each row can be worked on by itself."""
    fields: tuple[Expr, ...]
    size: float = math.inf

    @classmethod
    def of(cls, rows: pl.LazyFrame, fields: Sequence[Expr], size: float = math.inf) -> "PolarsFrame":
        """A frame of a single block."""
        return cls((rows,), tuple(fields), size)

    @property
    def rows(self) -> pl.LazyFrame:
        return pl.concat(self.blocks) if self.blocks[1:] else self.blocks[0]

    def select(self, columns: Mapping[Expr, Expr]) -> "PolarsFrame":
        computed = _named({field: value for field, value in columns.items() if field != value})
        blocks = (block.with_columns(computed) if computed else block for block in self.blocks)
        return PolarsFrame(tuple(block.select(_names(columns)) for block in blocks), tuple(columns), self.size)

    def where(self, condition: Expr) -> "PolarsFrame":
        holds = to_polars(condition)
        return replace(self, blocks=tuple(block.filter(holds) for block in self.blocks))

    def join(self, other: "PolarsFrame", on: Sequence[Expr], how: Join) -> "PolarsFrame":
        if how == "anti" and not other.size:
            return self
        joined = self.rows.join(other.rows, _names(on), how)
        return self.of(joined, self.joined_fields(other, on, how), self.size + other.size)

    def group(self, by: Sequence[Expr], measures: Mapping[Expr, Expr]) -> "PolarsFrame":
        grouped = self.rows.group_by(_names(by)).agg(_named(measures)) if by else self.rows.select(_named(measures))
        return self.of(grouped, (*by, *measures), self.size if by else self.size + 1)

    def window(self, by: Sequence[Expr], order: Order, columns: Mapping[Expr, Expr]) -> "PolarsFrame":
        rows = self.rows.sort([field.value for field, _ in order], descending=[falls for _, falls in order])
        added = (
            (to_polars(value).over(_names(by)) if by else to_polars(value)).alias(field.value)
            for field, value in columns.items()
        )
        return self.of(rows.with_columns(added), (*self.fields, *columns), self.size)

    def union(self, other: "PolarsFrame") -> "PolarsFrame":
        if not other.size:
            return self
        return PolarsFrame((*self.blocks, *other.only(*self.fields).blocks), self.fields, self.size + other.size)

    def head(self, rows: int) -> "PolarsFrame":
        return self.of(self.rows.head(rows), self.fields, self.size)

    def collect(self) -> pl.DataFrame:
        return collected(self.rows, self.size)

    def stored(self) -> "PolarsFrame":
        if not self.blocks[1:] or self.size < FEW_ROWS:
            rows = self.collect()
        else:
            rows = pl.concat(in_threads(lambda block: block.collect(engine="in-memory"), self.blocks))
        return self.of(rows.lazy(), self.fields, len(rows))

    def map_batches(self, function: BatchFunction, fields: Sequence[Expr], *, as_one: bool = False) -> "PolarsFrame":
        rows = function(self.collect())
        return self.of(rows.lazy().select(_names(fields)), fields, len(rows))

    def each_batch(self, function: Callable[[pl.DataFrame], T]) -> list[T]:
        return [function(batch) for batch in self.collect().iter_slices(BATCH_ROWS)]


@contextmanager
def _in_a_thread(work: Callable[[], T]) -> Iterator[Callable[[], T]]:
    with ThreadPoolExecutor(1) as helper:
        yield helper.submit(with_keeper(work)).result


class PolarsEngine(LocalEngine):
    """Runs plans in memory with Polars."""

    name = "polars"
    spills = False

    def interrupt(self) -> None:
        """Does nothing, because Polars cannot be stopped inside a step. `in_threads` stops it between two blocks."""

    def meanwhile(self, work: Callable[[], T], rows: int) -> AbstractContextManager[Callable[[], T]]:
        return super().meanwhile(work, rows) if rows < FEW_ROWS else _in_a_thread(work)

    def table(self, table: Relation) -> BatchFrame:
        """The table as a lazy frame, so that a query reads only the columns and rows that it needs."""
        return PolarsFrame(tuple(map(table.read, table.files)), table.fields) if table.files else super().table(table)

    def frame(self, batches: Sequence[Batch], fields: Sequence[Expr]) -> BatchFrame:
        loaded = self.map(lambda load: load(), batches) or [pl.DataFrame(schema=schema_of(fields))]
        return PolarsFrame(
            tuple(rows.lazy().with_columns(UNPACKED) for rows in loaded), tuple(fields), sum(map(len, loaded))
        )

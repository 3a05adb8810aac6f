"""Looks keys up in silver, for rows that were set aside or held."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from dq_platform.engines.polars_engine import PolarsEngine, PolarsFrame
from dq_platform.expressions import tree, types
from dq_platform.gate.routing import PriorRows
from dq_platform.model.columns import ROW, VERSION_COLUMN
from dq_platform.tables.base import Table
from dq_platform.validation.compute import Compute

CODE, HASH, HOLDER = (tree.column(name, types.STRING) for name in ("error_code", "row_hash", "holder"))


@dataclass(frozen=True)
class ServedKeys:
    """Tells which version serves a key."""

    table: Table
    prior: PriorRows
    engine: PolarsEngine
    leaving: Collection[int] = ()
    """The arrivals whose rows have just left silver, and whose retraction is about to be recorded."""

    @classmethod
    def of(cls, table: Table, compute: Compute, leaving: Collection[int] = ()) -> "ServedKeys | None":
        """The keys of a table, or None for one whose versions do not add to its rows."""
        prior = table.prior_rows(pardons=True)
        return cls(table, prior, PolarsEngine(compute.workspace), leaving) if prior else None

    @property
    def key(self) -> list[tree.Expr]:
        """The fields of the key."""
        return [self.table.dataset.slots[name].value for name in self.table.dataset.key]

    def set_aside(self, paths: Sequence[str]) -> Iterator[pl.LazyFrame]:
        """The key, ROW, CODE and HASH of the rows in each of these quarantined or condemned files."""
        columns = {**self.prior.attempts.columns, "source_row": ROW, CODE.value: CODE, HASH.value: HASH}
        return map(replace(self.prior.attempts, columns=columns).read, paths)

    def staged(self, paths: Sequence[str]) -> Iterator[pl.LazyFrame]:
        """The rows in each of these staged files."""
        return map(replace(self.prior.silver, root=self.table.lake.root).read, paths)

    def with_holders(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Adds HOLDER: the version whose row has the same key in silver, or null."""
        if not (key := self.key) or rows.is_empty():
            return rows.with_columns(pl.lit(None, pl.String).alias(HOLDER.value))
        names, silver = [field.value for field in key], self.prior.silver
        columns = {name: field for name, field in silver.columns.items() if field in key} | {VERSION_COLUMN: HOLDER}
        wanted = PolarsFrame.of(rows.lazy().select(names), key)
        present = self.engine.matching(replace(silver, columns=columns), key, wanted)
        assert isinstance(present, PolarsFrame)
        return rows.join(present.rows.unique(names).collect(), names, "left")

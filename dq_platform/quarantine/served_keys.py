"""Looks keys up in silver, for rows that were set aside or held."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from dq_platform.engines.polars_engine import PolarsEngine, PolarsFrame
from dq_platform.expressions import tree, types
from dq_platform.gate.change_log import CAME, HARD_DELETE, HOLDER, KIND
from dq_platform.gate.routing import PriorRows
from dq_platform.model.columns import ROW, VERSION_COLUMN
from dq_platform.model.merge import ARRIVAL, PLACE
from dq_platform.model.records import DUPLICATE_KEY, KEY_CONFLICT, REPLACED_ROW, Judgement
from dq_platform.tables.base import Table
from dq_platform.tables.merge import MergeTable
from dq_platform.validation.compute import Compute

CODE, HASH = (tree.column(name, types.STRING) for name in ("error_code", "row_hash"))


@dataclass(frozen=True)
class ServedKeys:
    """Tells which version serves a key."""

    table: Table
    prior: PriorRows
    engine: PolarsEngine
    leaving: Collection[int] = ()
    """The arrivals whose rows have just left silver, and whose retraction is about to be recorded."""

    @classmethod
    def of(
        cls, table: Table, compute: Compute, leaving: Collection[int] = (), coming: Judgement | None = None
    ) -> "ServedKeys | None":
        """The keys of a table, or None for one whose versions do not add to its rows.

        Changes that are `coming` count as served.
        """
        prior, engine = table.prior_rows(pardons=True), PolarsEngine(compute.workspace)
        if prior and isinstance(table, MergeTable):
            staying = [each for each in table.record.decisions.promotions() if each.arrival not in leaving]
            return ServedChanges(table, replace(prior, changes=table.log(staying, coming).narrow), engine, leaving)
        return cls(table, prior, engine, leaving) if prior else None

    @property
    def key(self) -> list[tree.Expr]:
        """The fields of the key."""
        return [self.table.dataset.slots[name].value for name in self.table.dataset.key]

    def set_aside(self, paths: Sequence[str]) -> Iterator[pl.LazyFrame]:
        """The key, ROW, CODE and HASH of the rows in each of these quarantined or condemned files."""
        columns = {**self.prior.attempts.columns, "source_row": ROW, CODE.value: CODE, HASH.value: HASH}
        return map(replace(self.prior.attempts, columns=columns).read, paths)

    def staged(self, paths: Sequence[str], version: str) -> Iterator[pl.LazyFrame]:
        """The rows in each of these staged files."""
        return map(replace(self.prior.silver, root=self.table.lake.root).read, paths)

    def with_holders(self, rows: pl.DataFrame, version: str) -> pl.DataFrame:
        """Adds HOLDER to rows of a version: the version whose row has the same key in silver, or null."""
        if not (key := self.key) or rows.is_empty():
            return rows.with_columns(pl.lit(None, pl.String).alias(HOLDER.value))
        names, silver = [field.value for field in key], self.prior.silver
        columns = {name: field for name, field in silver.columns.items() if field in key} | {VERSION_COLUMN: HOLDER}
        wanted = PolarsFrame.of(rows.lazy().select(names), key)
        present = self.engine.matching(replace(silver, columns=columns), key, wanted)
        assert isinstance(present, PolarsFrame)
        return rows.join(present.rows.unique(names).collect(), names, "left")


class ServedChanges(ServedKeys):
    """Tells which version has a change that makes up for another: one to the same key that is no older."""

    @property
    def key(self) -> list[tree.Expr]:
        assert self.prior.changes
        return self.prior.changes.merging.identity

    def _came(self, version: str) -> int:
        return self.table.record.versions.first_arrivals(version)[version]

    def staged(self, paths: Sequence[str], version: str) -> Iterator[pl.LazyFrame]:
        assert self.prior.changes
        rows, own = (
            replace(self.prior.changes.rows, versions=None),
            {ARRIVAL: pl.lit(self._came(version)), PLACE: pl.col(ROW.value)},
        )
        order = [pl.coalesce(field.value, it).cast(pl.Int64) for field, it in own.items() if field in self.key]
        return (rows.read(path).with_columns(order) for path in paths)

    def with_holders(self, rows: pl.DataFrame, version: str) -> pl.DataFrame:
        log = self.prior.changes
        assert log
        if rows.is_empty():
            return rows.with_columns(pl.lit(None, pl.String).alias(HOLDER.value))
        key, order = ([field.value for field in fields] for fields in (log.merging.key_fields, log.merging.order))
        latest = log.latest(log.to_keys(self.engine, PolarsFrame.of(rows.lazy().select(key), log.merging.key_fields)))
        assert isinstance(latest, PolarsFrame)
        theirs = latest.rows.select(*key, HOLDER.value, CAME.value, KIND.value, pl.col(order).name.prefix("latest_"))
        code = pl.col(CODE.value) if CODE.value in rows else pl.lit("")
        # A change with the same order is a correction, unless this one was in conflict with it.
        came_later = pl.col(CAME.value) > self._came(version)
        is_newer = (code != KEY_CONFLICT) | came_later
        for name in reversed(order):
            is_newer = (pl.col(f"latest_{name}") > pl.col(name)) | (
                (pl.col(f"latest_{name}") == pl.col(name)) & is_newer
            )
        # Where either has no order, arrivals tell only of a hard delete, or in a table that goes by them.
        by_arrival = came_later & ((pl.col(KIND.value) == HARD_DELETE) | (not log.merging.ordered_by))
        was_appended = code.is_in([DUPLICATE_KEY, REPLACED_ROW]) & pl.col(order[0]).is_null()
        holder = pl.when(is_newer.fill_null(by_arrival | was_appended)).then(HOLDER.value).alias(HOLDER.value)
        return rows.join(theirs.collect(), key, "left").select(*rows.columns, holder)

"""The other side of a `reconciles` rule: a dataset's silver, a control file, or what a query answers."""

from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import islice
from typing import Any

import polars as pl

from dq_platform import limits
from dq_platform.checks.reconciling import Side
from dq_platform.connectors.sql_source import as_text
from dq_platform.engines.base import Engine
from dq_platform.expressions import tree, types
from dq_platform.lake.location import Location
from dq_platform.limits import SUMMABLE_DIGITS
from dq_platform.model.assertions.aggregates import Measurement
from dq_platform.model.assertions.outside import Reconciles
from dq_platform.model.columns import IS_NOT_DATA, MALFORMED_TEXT, Column
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import DqError, Undecided, Unreadable
from dq_platform.readers.blocks import Background
from dq_platform.readers.files import open_file
from dq_platform.validation.delivery import Delivery
from dq_platform.validation.prior_data import PriorData, served_rows

_THEIR_PLACES = 6
_FOUND, _BROKEN = tree.column("found", types.INTEGER), tree.column("broken", types.INTEGER)


@dataclass(frozen=True)
class ReconciliationTargets:
    """Reads the other side of one delivery's `reconciles` rules."""

    dataset: Dataset
    delivery: Delivery
    prior: PriorData
    engine: Engine
    scratch: Location
    conventions: dict[str, dict[str, str]]
    """The delivery's. Its control file comes from the same hand."""

    def side(self, rule: Reconciles, ours: Measurement) -> tuple[Side, bool]:
        """The other side of a rule, and whether its total is private."""
        if rule.against.dataset:
            return self._dataset(rule, rule.against.dataset)
        asks_for_pii = bool(rule.against.query and self.prior.may_name_pii(rule.against.query))
        try:
            return (self._control_file if rule.against.file else self._query)(rule, ours), asks_for_pii
        except Unreadable as error:
            raise Undecided(f"its totals cannot be read: {error}") from None

    def _dataset(self, rule: Reconciles, other: str) -> tuple[Side, bool]:
        silver, slots = self.prior.served(other)
        total = rule.their_total(slots)
        is_private = any(slot.spec.pii for slot in slots.used_by(total.value))
        return Side(served_rows(self.engine, silver, slots.used_by(*total.reads)), total, other), is_private

    def _control_file(self, rule: Reconciles, ours: Measurement) -> Side:
        if not (file := self.prior.control_file(rule, self.delivery.source)):
            raise Undecided(f"the control file {rule.against.file_for(self.delivery.source)} has not come")
        return self._read(rule, ours, file, [*rule.their_groups, str(rule.against.column)], "the control file")

    def _query(self, rule: Reconciles, ours: Measurement) -> Side:
        names = [f"column {number}" for number in range(1, len(ours.group_by) + 2)]
        parameters = {"source": self.delivery.source, "version": self.delivery.version}
        try:
            answer = list(islice(self.prior.answer(rule, parameters), limits.QUERY_ROWS + 1))
        except DqError as error:
            raise Undecided(str(error)) from None
        if len(answer) > limits.QUERY_ROWS or any(len(row) != len(names) for row in answer):
            raise Undecided(f"the query must give {len(names)} columns, and at most {limits.QUERY_ROWS:,} rows")
        # The sum of no rows is null in SQL, and 0 here.
        cells = [
            [*map(as_text, row[:-1]), as_text(_rounded(row[-1] or 0, _their_type(ours.value.type)))] for row in answer
        ]
        file = self.scratch / f"{rule.name}/answer.parquet"
        file.write_parquet(pl.DataFrame(cells, dict.fromkeys(names, pl.String), orient="row"))
        return self._read(rule, ours, file, names, "the query")

    def _read(self, rule: Reconciles, ours: Measurement, file: Location, names: list[str], title: str) -> Side:
        """Totals are read like any file, with the types of our side. `names` are the groups' and then the total's."""
        dataset, kind = self.dataset, _their_type(ours.value.type)
        columns = [*map(self._like, ours.group_by), Column.model_validate({"type": kind, "required": True})]
        if rule.against.query:
            columns = [each.model_copy(update={"decimal": "."} if each.type.is_number else {}) for each in columns]
        label = (
            {rule.against.source_column: Column.model_validate({"type": "string", "required": True})}
            if rule.against.source_column
            else {}
        )
        totals = Dataset(version=1, name=dataset.name, columns=dict(zip(names, columns, strict=True)) | label)
        ways = {way for column in self.conventions.values() for way in column.values()}
        earlier = {
            slot.name: ways & ({"dmy", "mdy"} if slot.spec.type.is_temporal else {".", ","}) for slot in totals.slots
        }
        reader = open_file(totals, file, self.scratch / rule.name).reader(self.engine.map)
        if absent := [name for name in names if name not in {heading.label for heading in reader.headings}]:
            raise Unreadable(f"{title} lacks the columns {', '.join(absent)}")
        rows = self.engine.scan(reader, Background(earlier, self.delivery.arrived_at.year)).rows().where(~IS_NOT_DATA)

        *groups, total = (totals.slots[name].value for name in names)
        about_us = tree.all_of(
            [tree.test("eq", totals.slots[name].value, tree.literal(self.delivery.source)) for name in label]
        )
        broken = tree.any_of([total.is_null(), *(slot.unreadable for slot in totals.slots)])
        found = rows.summary(
            {_FOUND: tree.count_if(about_us), _BROKEN: tree.count_if(MALFORMED_TEXT.is_set() | (about_us & broken))}
        )
        if found[_BROKEN]:
            raise Unreadable(f"{found[_BROKEN]:,} of the rows of {title} do not have the types of our side")
        if not found[_FOUND] and (rule.against.file or not groups):
            raise Undecided(f"{title} has no total for {self.delivery.source}")
        return Side(rows, replace(ours, value=total, where=about_us, group_by=tuple(groups)), title)

    def _like(self, group: tree.Expr) -> Column:
        ours = next((slot.spec for slot in self.dataset.slots if slot.value == group), None)
        return (ours or Column.model_validate({"type": group.type})).model_copy(
            update={"aliases": [], "required": False}
        )


def _their_type(ours: types.Type) -> types.Type:
    """With more places than ours, so that a difference in them is seen."""
    return types.decimal(SUMMABLE_DIGITS, max(ours.scale, _THEIR_PLACES)) if ours.is_exact else ours


def _rounded(total: Any, like: types.Type) -> Any:
    """A database that adds money as floats, as SQLite does, is off in the last digits."""
    return round(Decimal(f"{total:.15g}"), like.scale) if isinstance(total, float) and like.is_exact else total

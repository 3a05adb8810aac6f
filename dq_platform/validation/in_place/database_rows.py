"""The rows of a table in a database, which runs the rules itself."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from dq_platform import limits
from dq_platform.checks.drift.profile import Profile
from dq_platform.checks.drift.profiling import profile_of
from dq_platform.checks.drift.sampling import SAMPLE_ROWS
from dq_platform.engines.base import Frame
from dq_platform.engines.pushdown.columns import StoredColumn, columns_of
from dq_platform.engines.pushdown.engine import PushdownEngine
from dq_platform.engines.pushdown.frame import SqlFrame
from dq_platform.expressions import patterns, tree, types
from dq_platform.expressions.tree import Expr, count_if, literal
from dq_platform.expressions.types import FLOAT, INTEGER, STRING
from dq_platform.gate.rulings import standard_of
from dq_platform.model.assertions.identity import Reference, Uniqueness
from dq_platform.model.columns import ROW, Slot
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Undecided, Unreadable
from dq_platform.model.fields import fingerprint
from dq_platform.model.records import PartitionStamp
from dq_platform.model.watched_sources import TableSource
from dq_platform.readers.names import Match, Names, heading_of, match_columns
from dq_platform.validation.in_place.partitioning import Partitioning
from dq_platform.validation.in_place.rows import CONTENT, IS_EARLIER, WELL_FORMED, TableRows, with_exact_counts
from dq_platform.validation.prior_data import PriorData

_COUNT, _HASH = (tree.column(name, INTEGER) for name in ("counted", "hashed"))
_HASHED_AT_ONCE = 50
_MOST_HASHES = 10_000
# A character of each kind that a profile's shapes tell apart, with the pattern of that kind.
_KINDS = {
    "A": "[A-Z]",
    "a": "[a-z]",
    "0": "[0-9]",
    " ": r"\s",
    ".": r"[^A-Za-z0-9\s\x80-\U0010ffff]",
    "é": r"[^\x00-\x7f]",
}


def _hash(values: Sequence[Expr]) -> Expr:
    """Sixty-four bits that equal values share, within one database."""
    if len(values) > _HASHED_AT_ONCE:
        return _hash([_hash(values[at : at + _HASHED_AT_ONCE]) for at in range(0, len(values), _HASHED_AT_ONCE)])
    return Expr("hash", INTEGER, tuple(values))


@dataclass(frozen=True)
class StoredTable:
    """A table or a view, read as a dataset's columns."""

    engine: PushdownEngine
    dataset: Dataset
    name: str

    @cached_property
    def columns(self) -> list[StoredColumn]:
        """Its columns. Raises Undecided if the database does not give them."""
        return columns_of(self.engine, self.name)

    @cached_property
    def match(self) -> Match:
        """Where it has each declared column. Raises Unreadable if a required one is missing."""
        names, kinds = [each.name for each in self.columns], [each.stored_as for each in self.columns]
        if not self.dataset.columns:
            return Match(headings=tuple(map(heading_of, names, kinds)))
        return match_columns(Names(self.dataset), names, stored_types=kinds)

    @cached_property
    def partitioning(self) -> Partitioning:
        """How it is cut into partitions."""
        return Partitioning.of(self.dataset)

    @cached_property
    def part(self) -> Expr:
        """The field that says which partition a row is in."""
        return tree.column("part", self.partitioning.label.type)

    @cached_property
    def _cells(self) -> dict[Expr, Expr]:
        found: dict[Expr, Expr] = {}
        for slot in self.dataset.slots:
            absent = {slot.value: tree.null(slot.spec.type), slot.text: tree.null(STRING), slot.unreadable: tree.FALSE}
            at = self.match.positions.get(slot.index)
            found |= absent if at is None else self.columns[at].read_as(slot)
        return found

    def rows(self, partitions: Collection[str] | None = None) -> SqlFrame:
        """The cells of all rows, or of those in these partitions."""
        cut, places = self.partitioning, self.match.positions
        rows = SqlFrame.of_table(self.engine, self.name, [self.columns[at].field for at in places.values()])
        is_cut = partitions is not None and (cut.slot or not partitions)
        if partitions and cut.slot and cut.slot.index in places:
            rows = rows.where(cut.around(partitions, self.columns[places[cut.slot.index]].field))
        content = _hash([self.columns[at].content for at in places.values()]) if places else literal(0)
        rows = rows.select(self._cells | WELL_FORMED | {CONTENT: content}).derive({self.part: cut.label})
        return rows.where(cut.among(partitions or ())) if is_cut else rows

    def stamps(
        self, partitions: Collection[str] | None = None, with_checksum: bool = True
    ) -> dict[str, PartitionStamp]:
        """Reads, in one scan, what tells whether each partition has changed."""
        dataset, slots, cut = self.dataset, self.dataset.slots, self.partitioning
        measures = {_COUNT: count_if(tree.TRUE)}
        if isinstance(dataset.source, TableSource) and dataset.source.cursor:
            cursor = slots[dataset.source.cursor.column].value
            measures[tree.column("highest", cursor.type)] = tree.largest(cursor)
        if with_checksum:
            kind = types.decimal(types.MAX_PRECISION, 0)
            measures[tree.column("checksum", kind)] = Expr("checksum", kind, (CONTENT,))
        rows = self.rows(partitions).group([self.part] if cut.slot else [], measures)
        if len(found := rows.head(limits.TABLE_PARTITIONS + 1).collect()) > limits.TABLE_PARTITIONS:
            raise Unreadable(
                f"The table has more than {limits.TABLE_PARTITIONS:,} partitions. Choose a coarser column."
            )
        # With another table, other columns or other rules for its rows, no partition counts as judged.
        stored = {
            index: (self.columns[at].name, self.columns[at].stored_as) for index, at in self.match.positions.items()
        }
        table = [getattr(dataset.source, "connection_url_env", None), self.name]
        basis = fingerprint([table, sorted(stored.items()), standard_of(dataset, only_rows=True), str(cut)])
        return {
            cut.name(row.get(self.part.value, "")): PartitionStamp(
                row[_COUNT.value],
                fingerprint([basis, str(row.get("highest"))])[:8],
                fingerprint(str(row.get("checksum"))) if with_checksum else "",
            )
            for row in found.to_dicts()
            if row[_COUNT.value]
        }


class DatabaseRows(TableRows):
    """Some partitions of a table, or all of it."""

    def __init__(
        self, table: StoredTable, prior: PriorData, partitions: Collection[str] | None, count: int, earlier: int
    ) -> None:
        self._table, self._prior, self._partitions = table, prior, partitions
        self.name, self.match, self.part = table.engine.name, table.match, table.part
        self.count, self.earlier = count, earlier

    def interrupt(self) -> None:
        self._table.engine.interrupt()

    def rows(self, parts: Collection[Any] | None = None) -> SqlFrame:
        names = self._partitions if parts is None else set(map(self._table.partitioning.name, parts))
        return self._table.rows(names).derive({IS_EARLIER: tree.FALSE})

    def table(self) -> SqlFrame:
        if self._partitions is None:
            return self.rows()
        return self._table.rows().derive({IS_EARLIER: ~self._table.partitioning.among(self._partitions)})

    def suspects(self, identities: Sequence[Uniqueness], references: Mapping[Expr, Reference]) -> Frame | None:
        wanted = [each for identity in identities if (each := self._repeats(identity)) != tree.FALSE]
        rows = self.table() if wanted and any(each.across_versions for each in identities) else self.rows()
        for flag, reference in references.items():
            known, kept = self._parent(reference), {field: field for field in rows.fields}
            sought = self.rows().select(reference.sought).where(reference.is_complete)
            if not sought.join(known, known.fields, "anti").summary({_COUNT: count_if(tree.TRUE)})[_COUNT]:
                continue
            rows = rows.derive(reference.sought).flagged(flag, known)
            rows = rows.select(kept | {flag: reference.is_complete & ~flag & ~IS_EARLIER})
            wanted.append(flag)
        return rows.where(tree.any_of(wanted)) if wanted else None

    def _repeats(self, identity: Uniqueness) -> Expr:
        """A condition that holds at least for the rows that share the identity. Only hashes come back."""
        parts = {tree.column(f"part_{n}", part.type): part for n, part in enumerate(identity.parts)}
        rows = self.rows().select(parts)
        if identity.across_versions and self._partitions is not None:
            rows = self.table().select(parts).join(rows, list(parts), "semi")
        hashed = rows.where(tree.all_of([field.is_set() for field in parts])).select({_HASH: _hash(list(parts))})
        twice = hashed.group([_HASH], {_COUNT: count_if(tree.TRUE)}).where(tree.test("gt", _COUNT, literal(1)))
        found = twice.only(_HASH).head(_MOST_HASHES + 1).collect()[_HASH.value]
        if len(found) > _MOST_HASHES:
            return tree.all_of([part.is_set() for part in identity.parts])
        return tree.test("in", _hash(identity.parts), value=tuple(found)) if len(found) else tree.FALSE

    def _parent(self, reference: Reference) -> SqlFrame:
        if reference.dataset == self._table.dataset.name:
            return self._table.rows().select(reference.offered(self._table.dataset.slots))
        parent, engine = self._prior.declaration(reference.dataset), self._table.engine
        if not (
            isinstance(parent.source, TableSource) and parent.source.connection_url_env == engine.warehouse.variable
        ):
            raise Undecided(f"{parent.name} is not a table in the same database")
        try:
            rows = StoredTable(engine, parent, parent.source.table).rows()
        except Unreadable as error:
            raise Undecided(f"{parent.name} cannot be read: {error}") from None
        return rows.select(reference.offered(parent.slots))

    def profile(self, is_needed: bool) -> Profile | None:
        if not is_needed:
            return None
        slots, rows = self._table.dataset.slots, self.rows()
        # The limit is only a guard, for a table that has grown since it was counted.
        chosen = tree.test("lt", Expr("random", FLOAT), literal(SAMPLE_ROWS / max(self.count, 1)))
        sample = rows.where(chosen).select({slot.value: self._shown(slot) for slot in slots}).head(2 * SAMPLE_ROWS)
        numbered = sample.collect().with_columns(pl.int_range(1, pl.len() + 1).alias(ROW.value))
        return with_exact_counts(profile_of(numbered, list(slots), 0), rows, slots)

    def _shown(self, slot: Slot) -> Expr:
        """What a sample may bring back of a column. For private text, that is other text of the same shape."""
        if not slot.spec.pii:
            return slot.value
        shape = literal("")
        for example, kind in _KINDS.items() if slot.spec.type == STRING else ():
            has_it = tree.test("matches", slot.value, value=patterns.anywhere(patterns.portable(kind)))
            shape = Expr("concat", STRING, (shape, tree.choose(has_it, literal(example), literal(""))))
        can_tell = slot.spec.type == STRING and not self._table.engine.dialect.why_inexact(shape)
        return shape.only_if(slot.value.is_set()) if can_tell else tree.null(slot.spec.type)

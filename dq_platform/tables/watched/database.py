"""A table in a database. A version is the partitions that differ from those that were last found good."""

import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

import polars as pl

from dq_platform.checks.plan import compile_plan
from dq_platform.connectors import warehouse
from dq_platform.engines.base import Relation
from dq_platform.engines.pushdown.engine import PushdownEngine
from dq_platform.expressions.tree import Expr
from dq_platform.gate.rulings import asks_more, standard_of
from dq_platform.lake.schemas import project
from dq_platform.model import acts, clock
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import DqError, Undecided, Unreadable
from dq_platform.model.fields import counted, fingerprint
from dq_platform.model.records import Effect, Judgement, PartitionStamp, Verdict, Version
from dq_platform.model.watched_sources import TableSource
from dq_platform.readers.renames import refuse_renamed
from dq_platform.record.decisions import StoredDecision
from dq_platform.record.memos import Memos
from dq_platform.record.partitions import KnownPartitions
from dq_platform.tables.watched.base import Look, WatchedTable
from dq_platform.validation.delivery import Delivery
from dq_platform.validation.in_place.database_rows import DatabaseRows, StoredTable
from dq_platform.validation.in_place.validator import InPlaceValidator
from dq_platform.validation.validator import Validated, Validator

Stamps = dict[str, PartitionStamp]
_COMPARED = "compared"
_AS_NOW = "as its rows are now"


def _differing(now: Mapping[str, PartitionStamp], then: Mapping[str, PartitionStamp], by: int = 3) -> set[str]:
    """The partitions that differ in the first `by` parts of their stamps."""
    gone = PartitionStamp()
    return {name for name in {*now, *then} if now.get(name, gone)[:by] != then.get(name, gone)[:by]}


def _title(names: Collection[str]) -> str:
    if set(names) <= {""}:
        return "the table" if names else "no new rows"
    first, last = min(names, key=lambda it: (len(it), it)), max(names, key=lambda it: (len(it), it))
    return f"partition {first}" if first == last else f"{counted(len(names), 'partition')}, {first} to {last}"


@dataclass(frozen=True)
class _LiveRelation(Relation):
    """A table's columns as they are now, for the rules of a dataset that is not in its database."""

    source: Any = None
    _read: dict[str, pl.DataFrame] = field(default_factory=dict)

    def read(self, file: str, ranges: Mapping[Expr, pl.Series] = {}) -> pl.LazyFrame:
        dataset, folder = self.source
        if (key := repr(list(self.columns))) not in self._read:
            slots = [slot for slot in dataset.slots if slot.name in self.columns] or list(dataset.slots)[:1]
            with warehouse.session(dataset.source.connection_url_env, folder, dataset.source.timeout) as opened:
                rows = StoredTable(PushdownEngine(opened), dataset, dataset.source.table).rows()
                found = rows.only(*(slot.value for slot in slots)).collect()
            self._read[key] = found.rename({slot.value.value: slot.name for slot in slots})
        return project(self._read[key].lazy(), self.columns)


class DatabaseTable(WatchedTable):
    """It keeps no earlier versions, so it has nothing to pin."""

    _held: ExitStack | None = None
    _engine: PushdownEngine | None = None
    _surveyed: Stamps | None = None

    @property
    def source(self) -> TableSource:
        """Its settings."""
        assert isinstance(self.dataset.source, TableSource)
        return self.dataset.source

    @contextmanager
    def looking(self) -> Iterator[None]:
        if self._held:
            yield
            return
        try:
            with ExitStack() as self._held:
                yield
        finally:
            self._held = self._engine = self._surveyed = None

    @contextmanager
    def stored(self, dataset: Any = None, name: str | None = None) -> Iterator[StoredTable]:
        """The table, or another of this `name` with its columns, in a session that lasts as long as the look."""
        with self.looking():
            assert self._held
            if not self._engine:
                opened = warehouse.session(self.source.connection_url_env, self.folder, self.source.timeout)
                self._engine = PushdownEngine(self._held.enter_context(opened))
            yield StoredTable(self._engine, dataset or self.dataset, name or self.source.table)

    def describe(self) -> str:
        with self.stored() as table:
            table.rows()
            return f"{self.source.table} has the declared columns, in {table.engine.dialect.title}"

    def _survey(self, table: StoredTable, good: Stamps, thorough: bool = False) -> Stamps:
        """Every partition's stamp. With a cursor, only those in which it or the count has moved are read whole."""
        if self._surveyed is None:
            self._surveyed = self._by_cursor(table, good, thorough) if self.source.cursor else table.stamps()
        return self._surveyed

    def _by_cursor(self, table: StoredTable, good: Stamps, thorough: bool) -> Stamps:
        assert self.source.cursor
        memos, pause = Memos(self.record.database, _COMPARED), self.source.cursor.compare
        at, found = memos.get(self.dataset.record) or (None, {})
        if (
            at is None
            or thorough
            or (isinstance(pause, timedelta) and clock.now().timestamp() - at >= pause.total_seconds())
        ):
            at, now = clock.now().timestamp(), table.stamps()
        else:
            quick = table.stamps(with_checksum=False)
            # What only a checksum could find stays in doubt until a version that has it is promoted.
            unsettled = _differing(good | {name: PartitionStamp(*it) for name, it in found.items()}, good)
            moved = (_differing(quick, good, 2) | unsettled) & set(quick)
            now = {name: good[name] for name in quick.keys() - moved}
            now |= table.stamps(moved if now else None) if moved else {}
        memos.update({self.dataset.record: [at, {name: now[name] for name in _differing(now, good) & set(now)}]})
        return now

    def _to_judge(self, dataset: Dataset, known: KnownPartitions, now: Stamps) -> set[str]:
        """The partitions that have changed, or else those of the newest version if a measure has come to enforce."""
        owners = {name: known.owners[name] for name in now if name in known.owners}
        if (changed := _differing(now, known.stamps)) or not owners:
            return changed
        newest = max(owners.values(), key=lambda each: each.id)
        is_outdated = asks_more(dataset, self.record.judgements.get(newest.judgement).report.standard)
        return {name for name, owner in owners.items() if is_outdated and owner == newest}

    def discover(self, look: Look) -> None:
        is_waiting, newest = self._newest()
        if is_waiting or not look.is_asked_for:
            return
        good = (known := KnownPartitions.read(self.record)).stamps
        with self.stored(look.in_force) as table:
            try:
                now, headings = self._survey(table, good, look.thorough), list(table.match.headings)
                seen = newest and (not newest.unreadable or newest.headings) and newest.headings == headings
                is_new = not (newest and seen) or bool(_differing(now, good | newest.partitions))
                is_new |= bool(newest and newest.standard and asks_more(look.in_force, newest.standard))
                title, stamp = _title(self._to_judge(look.in_force, known, now)), fingerprint([now, headings])
            except (Undecided, Unreadable) as error:
                why = self._why(error)
                is_new, title, stamp = not newest or newest.unreadable != why, "the table", fingerprint(why)
        if is_new or not self._last_here():
            self._add(f"{stamp[:8]}-v{self._next_number()}", title, look, stamp)

    def _why(self, error: DqError, table: str | None = None) -> str:
        return str(error) if isinstance(error, Unreadable) else f"{table or self.source.table} cannot be read: {error}."

    def validate(self, validator: Validator, version: Version) -> Validated:
        delivery, known = Delivery.of(version, self.lake.root), KnownPartitions.read(self.record)
        with self.stored(validator.dataset) as table:
            try:
                now = self._survey(table, known.stamps)
                changed = _differing(now, known.stamps)
                if not (own := {name for name, it in known.owners.items() if it.arrival == version.arrival}):
                    self._require_rows_as_seen(version, known.stamps, now)
                    changed = known.with_troubled(self._to_judge(validator.dataset, known, now))
                elif changed & own:  # it is served, and is being judged again for its override
                    raise Unreadable("Its partitions, or the rules for them, have changed since it was promoted.")
                else:
                    changed = own
                found, failing = self._judge(validator, delivery, table, now, changed)
            except (Undecided, Unreadable) as error:
                return self._unreadable(validator, delivery, self._why(error))
        stamps = {name: now.get(name, PartitionStamp())._replace(failing=failing.get(name, 0)) for name in changed}
        report = replace(found.report, partitions=stamps, partitioned_by=str(table.partitioning))
        report = replace(report, standard=standard_of(validator.dataset))
        # Rows that are only judged again do not make the table fresh.
        if stamps and all(
            it.checksum == known.stamps.get(name, PartitionStamp()).checksum for name, it in stamps.items()
        ):
            report = replace(report, nothing_new=True)
        return replace(found, report=report)

    def _require_rows_as_seen(self, version: Version, good: Stamps, now: Stamps) -> None:
        """A person's override or approval is for the rows that had been judged, and those may be here no longer."""
        last = self.record.judgements.of(version)
        if last and self.record.acts.last(acts.OVERRIDE, acts.APPROVE, arrival=version.arrival):
            seen = {name: it.checksum for name, it in (good | last.report.partitions).items() if it.rows}
            if seen != {name: it.checksum for name, it in now.items()}:
                raise Unreadable("Its rows have changed since it was held. `dq run` judges them as a new version.")

    def _rows(self, validator: Validator, table: StoredTable, now: Stamps, wanted: Collection[str]) -> DatabaseRows:
        count, total = sum(now[name].rows for name in wanted if name in now), sum(it.rows for it in now.values())
        partitions = None if count == total else [name for name in wanted if name in now]
        return DatabaseRows(table, validator.prior, partitions, count, total - count)

    def _judge(
        self, validator: Validator, delivery: Delivery, table: StoredTable, now: Stamps, wanted: Collection[str]
    ) -> tuple[Validated, dict[str, int]]:
        """With the failing rows of each partition."""
        if earlier := validator.prior.earlier_headings:
            refuse_renamed(table.match, earlier)
        is_sweep = len(now) > 1 and now.keys() <= set(wanted)
        judging = InPlaceValidator(validator, delivery, self._rows(validator, table, now, wanted), is_sweep)
        found = judging.validate()
        return found, {table.partitioning.name(label): rows for label, rows in judging.failing_by_part.items()}

    def check(self, validator: Validator, delivery: Delivery, name: str | None) -> Validated:
        """Judges all of this table, or of another with its columns, as one version that is not recorded."""
        with self.stored(validator.dataset, name) as table:
            try:
                now = table.stamps(with_checksum=False)
                return self._judge(validator, delivery, table, now, now)[0]
            except (Undecided, Unreadable) as error:
                return self._unreadable(validator, delivery, self._why(error, name))

    def judge_again(self, validator: Validator, version: Version, judgement: Judgement, rule: str) -> Verdict:
        dataset, report = validator.dataset, judgement.report
        plan, owners = (
            compile_plan(dataset.slots, dataset.assertions, version.arrived_at),
            KnownPartitions.read(self.record).owners,
        )
        own = [name for name, it in report.partitions.items() if it.rows and owners[name].judgement == judgement.id]
        with self.stored(dataset) as table:
            if not own or report.partitioned_by != str(table.partitioning):
                had_rows = any(it.rows for it in report.partitions.values())
                why = "later versions have replaced its rows, and a database keeps no earlier ones"
                return (
                    plan.verdict(rule, "unknown", why)
                    if had_rows
                    else plan.verdict(rule, "pass", "it has no rows", "0")
                )
            # A later version answers for the rows that it has changed, but a measure is of the version as a whole.
            wanted = own if plan.rules[rule].judges_rows else list(report.partitions)
            try:
                now = table.stamps(wanted, with_checksum=False)
                rows = DatabaseRows(
                    table,
                    validator.prior,
                    wanted if table.partitioning.slot else None,
                    sum(it.rows for it in now.values()),
                    0,
                )
                found = InPlaceValidator(validator, Delivery.of(version, self.lake.root), rows).verdict(rule)
            except (Undecided, Unreadable) as error:
                return plan.verdict(rule, "unknown", self._why(error))
        return replace(found, detail=f"{_AS_NOW}, {found.detail}")

    def with_rows(self, promotions: Sequence[StoredDecision]) -> list[StoredDecision]:
        known = KnownPartitions.read(self.record)
        owners = {known.owners[name] for name, stamp in known.stamps.items() if stamp.rows}
        return [each for each in promotions if each in owners]

    def effect_of(self, judgement: Judgement) -> Effect:
        owners, stamps = KnownPartitions.read(self.record).owners, judgement.report.partitions
        current = {judgement.version: len(stamps)}
        for version in {owners[name].version for name in stamps if name in owners}:
            current[version] = sum(it.version == version and name not in stamps for name, it in owners.items())
        # Any partition that was there before may have lost rows.
        deleted = sum(name in owners for name in stamps)
        if not owners and (last := self.record.decisions.last_promotion()):  # it may be of another kind of source
            current, deleted = {last.version: 0} | current, 1
        return {"current": current, "updated": 0, "deleted": deleted}

    def rows(self, before: int | None = None) -> Relation:
        columns = {slot.name: slot.value for slot in self.dataset.slots}
        source = self.dataset, self.folder
        return _LiveRelation(self.dataset.name, self.location, [uuid.uuid4().hex], columns, source=source)

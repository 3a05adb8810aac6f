"""Compares a source's keys with silver's, to find what a cursor cannot: hard deletes, and rows that came late.

What it finds become versions like any other. It runs after an extract has been served, so that every key in silver
was in the source before the comparison began.
"""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from dq_platform.connectors.sql_source import SqlRows
from dq_platform.engines.base import BatchFrame, Engine
from dq_platform.expressions import tree
from dq_platform.gate.change_log import HARD_DELETE, KIND
from dq_platform.gate.routing import PriorRows
from dq_platform.ingest.bronze import sha256_of
from dq_platform.ingest.extracting import identity_of, source_of
from dq_platform.ingest.prior_data import StoredPriorData
from dq_platform.ingest.retracted_rows import as_text, retracted_extracts
from dq_platform.lake.delivery import DeliveredFile
from dq_platform.lake.extract_file import write_extract
from dq_platform.lake.location import Location
from dq_platform.model import clock
from dq_platform.model.columns import ROW, Slot
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import DqError, Unreadable
from dq_platform.model.protocols import Since
from dq_platform.model.records import COMPARISON, DUPLICATE_KEY, EXTRACT, LATE
from dq_platform.model.sources import SourceSettings
from dq_platform.project import Project
from dq_platform.quarantine.served_keys import CODE
from dq_platform.readers.names import Names
from dq_platform.record import notes
from dq_platform.status.timeline import Timeline
from dq_platform.tables.base import Table
from dq_platform.validation.compute import Compute
from dq_platform.validation.delivery import Delivery
from dq_platform.validation.reading import scan_of

_FOUND_AT = "dq-platform comparison"
# Keys pack well, so their file says little about the memory that they take.
_WEIGHT = 40


def _is_due(table: Table, timeline: Timeline, is_asked_for: bool) -> bool:
    source = table.dataset.source
    extracts = [each for each in timeline.arrivals if each.kind == EXTRACT]
    if not (isinstance(source, SourceSettings) and source.cursor and extracts and timeline.promoted):
        return False
    # The rows of an extract that is not served would all be taken for late ones.
    if {each.arrival for each in (*timeline.held, *timeline.waiting)} & {each.id for each in extracts}:
        return False
    last, every = table.record.notes.last(notes.COMPARED), source.cursor.compare
    # The last one may have deleted rows that the source gives again under its new settings.
    is_edited = last and last.detail.get("source", identity_of(source)) != identity_of(source)
    has_waited = isinstance(every, timedelta) and (is_edited or clock.now() - (last or extracts[0]).at >= every)
    return is_asked_for or has_waited


@contextmanager
def findings(project: Project, table: Table, is_asked_for: bool = False) -> Iterator[list[tuple[Location, str]]]:
    """Compares the keys if that is due. Gives the files to ingest, each with its kind."""
    record, folder = table.record, project.declared.home / "scratch" / f"{table.dataset.name}.comparison"
    with record.lock():
        if not _is_due(table, timeline := Timeline.read(record, table.mode), is_asked_for):
            yield []
            return
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        try:
            with project.compute(table.dataset.name) as compute:
                found = list(_Comparison(project, table, compute, folder).files())
            yield found
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        for held in timeline.held:  # what an earlier comparison found has now been looked for again
            if held.decision and held.decision.kind in (COMPARISON, LATE):
                record.notes.add(notes.FILLED, held.arrival)
        assert isinstance(table.dataset.source, SourceSettings)
        record.notes.add(notes.COMPARED, source=identity_of(table.dataset.source))


@dataclass(frozen=True)
class _Comparison:
    """One look at all of a source's keys."""

    project: Project
    table: Table
    compute: Compute
    folder: Path

    @property
    def _settings(self) -> SourceSettings:
        assert isinstance(self.table.dataset.source, SourceSettings)
        return self.table.dataset.source

    @property
    def _lenient(self) -> Dataset:
        """The dataset for a file that has only the columns which say what a row is."""
        dataset = self.table.dataset
        return dataset.changed(
            columns={name: it.model_copy(update={"required": False}) for name, it in dataset.columns.items()}
        )

    def _named(self, slots: Iterable[Slot], names: list[str]) -> list[str]:
        """The source's names for these declared columns."""
        places = Names(self.table.dataset.as_read).candidates(names)
        return list(dict.fromkeys(names[at] for slot in slots for at in places.get((slot.index, 0), ())))

    def _telling(self, names: list[str]) -> list[str]:
        """The columns that give a row its key and order, or that a filter or an erasure goes by."""
        dataset, cursor, prior = self.table.dataset, self._settings.cursor, StoredPriorData(self.project, self.table)
        assert cursor
        wanted = {*dataset.flow.required, *(slot.index for step in dataset.flow.steps for slot in step.inputs)}
        wanted |= {dataset.as_read.slots[cursor.column].index, *prior.erased.slots_in(dataset)}
        return self._named((slot for slot in dataset.as_read.slots if slot.index in wanted), names)

    def _write(self, name: str, batches: Iterable[pa.RecordBatch]) -> tuple[Location, int]:
        rows = write_extract(iter(batches), self.folder / name, {_FOUND_AT: clock.now().isoformat()})
        return Location(str(self.folder / name)), rows

    def _keys(self) -> Iterator[pa.RecordBatch]:
        source = source_of(self.project, self._settings)
        for batch in (replace(source, columns=self._telling) if isinstance(source, SqlRows) else source).read(None):
            yield batch.select(self._telling(batch.schema.names))

    def files(self) -> Iterator[tuple[Location, str]]:
        keys, now = self._write("keys.parquet", self._keys())[0], clock.now()
        with self.compute.open(self.compute.engine_for((keys.size() or 0) * _WEIGHT)) as engine:
            with (shared := self.compute.scratch / keys.name).create() as copy:  # where every executor can read it
                sha256_of(keys, copy)
            try:
                present = self._identities(
                    engine, Delivery(keys.name, [DeliveredFile(keys.name, shared)], "", now, now)
                )
            except Unreadable as error:
                raise DqError(f"The source's keys cannot be compared. {error}") from None
            late = self._unknown(engine, present).only(ROW).each_batch(pl.DataFrame.to_series)
            gone = self._gone(engine, present) if self.table.mode.updates_rows else []
        self.project.log("compared", self.table.dataset.name, late=sum(map(len, late)), gone=sum(map(len, gone)))
        if late and (found := self._write("late.parquet", self._late_rows(keys, pl.concat(late))))[1]:
            yield found[0], LATE
        if gone:
            yield self._write("deleted.parquet", map(self._as_deletes, gone))[0], COMPARISON

    @property
    def _identity(self) -> list[tree.Expr]:
        dataset = self.table.dataset
        return dataset.merging.identity if dataset.merging else [dataset.slots[name].value for name in dataset.key]

    def _identities(self, engine: Engine, delivery: Delivery) -> BatchFrame:
        scan = scan_of(self._lenient, delivery, StoredPriorData(self.project, self.table), engine, self.compute)
        return scan.rows().only(*self._identity, ROW).stored()

    def _unknown(self, engine: Engine, present: BatchFrame) -> BatchFrame:
        """The source's rows that have not been served, set aside or retracted."""
        prior, identity, lake = self.table.prior_rows(), self._identity, self.table.lake.root
        assert prior
        if log := prior.changes and prior.changes.narrow:
            # After a hard delete, whatever the source has for that key is new.
            ended = log.latest(log.every(engine)).where(tree.test("eq", KIND, tree.literal(HARD_DELETE)))
            key = log.merging.key_fields
            known = [log.standing(log.every(engine)), self._failed(engine, prior).join(ended.only(*key), key, "anti")]
        else:
            slots = [self.table.dataset.slots[name] for name in self.table.dataset.key]
            known = [engine.table(prior.silver.reading(slots)), engine.table(prior.attempts)]
        retracted = retracted_extracts(self.table.record, *self.table.record.siblings())
        for version in (each for each in retracted if (lake / each.bronze).size()):
            known.append(self._identities(engine, Delivery.of(version, lake)))
        rows = present.where(tree.all_of([field.is_set() for field in identity]))
        for each in known:
            rows = rows.join(each.only(*identity), identity, "anti")
        return rows

    def _failed(self, engine: Engine, prior: PriorRows) -> BatchFrame:
        """The changes that were set aside, less the copies of valid ones."""
        rows = engine.table(replace(prior.attempts, columns={**prior.attempts.columns, CODE.value: CODE}))
        return rows.where(tree.test("ne", CODE, tree.literal(DUPLICATE_KEY)))

    def _gone(self, engine: Engine, present: BatchFrame) -> list[pl.DataFrame]:
        """The keys that silver has, or whose only changes were set aside, and that the source has no longer."""
        prior = self.table.prior_rows()
        assert prior and prior.changes
        log, key = prior.changes.narrow, prior.changes.merging.key_fields
        failed = (
            self._failed(engine, prior)
            .only(*key)
            .where(tree.all_of([field.is_set() for field in key]))
            .distinct()
            .stored()
        )
        ours = engine.table(prior.silver.reading(log.merging.key)).union(
            failed.join(log.to_keys(engine, failed).only(*key), key, "anti")
        )
        return ours.join(present.only(*key), key, "anti").each_batch(pl.DataFrame.clone)

    def _as_deletes(self, keys: pl.DataFrame) -> pa.RecordBatch:
        cells = (
            (pl.col(slot.value.value) if slot.value.value in keys else pl.lit(None, pl.String)).alias(slot.name)
            for slot in self.table.dataset.as_read.slots
        )
        return keys.select(cells).rechunk().to_arrow().to_batches()[0]

    def _late_rows(self, keys: Location, numbers: pl.Series) -> Iterator[pa.RecordBatch]:
        """Asks from the earliest of them on, and keeps only them."""
        dataset, cursor = self.table.dataset, self._settings.cursor
        assert cursor
        # Empty rows are not numbered.
        rows = keys.scan_parquet().filter(pl.any_horizontal(pl.all().is_not_null())).with_row_index(ROW.value, 1)
        late = rows.filter(pl.col(ROW.value).is_in(numbers.implode())).drop(ROW.value).collect()
        column, declared = self._named([dataset.as_read.slots[cursor.column]], late.columns)[0], dataset.as_read.slots
        key = self._named((slot for slot in declared if slot.value in self._identity[: len(dataset.key)]), late.columns)
        earliest: Any = late[column].min()
        wanted = as_text(late.select(key or late.columns))
        for batch in source_of(self.project, self._settings).read(
            None if earliest is None else Since(column, earliest)
        ):
            places = as_text(pl.DataFrame(batch.select(wanted.columns))).with_row_index(ROW.value)
            yield batch.take(places.join(wanted, wanted.columns, "semi", maintain_order="left")[ROW.value].to_arrow())

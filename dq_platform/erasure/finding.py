"""Works out which rows an erasure takes."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from dq_platform.engines.base import Engine
from dq_platform.engines.polars_engine import PolarsEngine, PolarsFrame
from dq_platform.erasure import row_files
from dq_platform.erasure.bronze_files import BronzeCopy, lenient
from dq_platform.erasure.row_files import LAYERS, SILVER, Doomed
from dq_platform.erasure.subjects import Subjects
from dq_platform.gate.change_log import HOLDER, IS_UPSERT
from dq_platform.lake.delivery import DeliveredFile
from dq_platform.lake.location import Location
from dq_platform.lake.schemas import schema_of
from dq_platform.model.columns import ROW
from dq_platform.model.dataset import schema_of_record
from dq_platform.model.records import Numbering, Version
from dq_platform.project import Project
from dq_platform.readers.blocks import Background
from dq_platform.record.dataset_record import Record
from dq_platform.record.erasures import Found
from dq_platform.tables.base import Table
from dq_platform.tables.merge import MergeTable
from dq_platform.tables.silver import SilverTable
from dq_platform.validation.compute import Compute
from dq_platform.validation.delivery import Delivery
from dq_platform.validation.erased import Erased

_ByKeys = list[tuple[set[str], Erased]]
"""The keys that go whole, each time with the versions of the table that they are the keys of."""


@dataclass(frozen=True)
class Holdings:
    """All that the platform holds of one dataset, under every `schema_v`."""

    project: Project
    table: Table
    compute: Compute
    engine: Engine

    @classmethod
    @contextmanager
    def of(cls, project: Project, table: Table) -> Iterator["Holdings"]:
        """Opens them. Each file is read block by block, so one machine does for any size."""
        with project.compute(local=True) as compute:
            yield cls(project, table, compute, PolarsEngine(compute.workspace))

    @property
    def tables(self) -> list[Table]:
        """The declared table, and then the others."""
        name, others = self.table.dataset.name, self.table.record.siblings()
        return [self.table, *(self.project.table(name, schema_of_record(each.record)) for each in others)]

    def versions(self) -> list[tuple[Record, Version]]:
        """Each copy of a version in bronze, with a record that knows it."""
        return self.table.record.in_bronze()

    def rows_files(self) -> list[Location]:
        """The Parquet files of all layers but bronze."""
        return row_files.files_of(self.table.lake, self.table.dataset.name, SILVER, *LAYERS)

    def strays(self) -> list[Location]:
        """The files in bronze that belong to no version, as a crash while landing leaves them."""
        lake = self.table.lake.root
        known = {lake / file.path for _, version in self.versions() for file in version.files}
        return [file for file in (lake / f"bronze/{self.table.dataset.name}").walk() if file not in known]

    @contextmanager
    def opened(self, what: tuple[Record, Version] | Location) -> Iterator[BronzeCopy | None]:
        """A version's files in bronze, or a stray one, if that can be read."""
        files: Sequence[DeliveredFile] = [DeliveredFile(what.name, what)] if isinstance(what, Location) else []
        background, scratch = Background(), self.compute.scratch / "bronze"
        if not isinstance(what, Location):
            record, version = what
            files, judgement = Delivery.of(version, self.table.lake.root).files, record.judgements.of(version)
            own = judgement.report.conventions if judgement else {}
            background = Background({name: set(ways.values()) for name, ways in own.items()}, version.arrived_at.year)
        try:
            yield BronzeCopy.open(lenient(self.table.dataset), files, background, self.engine, scratch)
        finally:
            scratch.remove()

    @contextmanager
    def as_found(self, what: tuple[Record, Version], found: Found) -> Iterator[BronzeCopy | None]:
        """A version's files in bronze, if their rows still have the numbers by which some were found."""
        with self.opened(what) as copy:
            yield copy if copy and copy.summary.numbering.fits(found.numbering(what[1].id)) else None

    def find(self, erased: Erased) -> tuple[Found, Subjects, Subjects]:
        """The subjects' rows, and the changes that go with them in merge mode: by key and order, and else by key.

        Bronze and the other layers each show some rows that the other cannot.
        """
        changes, unordered, by_keys = list[pl.DataFrame](), list[pl.DataFrame](), _ByKeys()
        for table in (each for each in self.tables if isinstance(each, MergeTable)):
            if len(whole := self._of_whole_keys(table, erased)):
                keys = Subjects([whole.select(slot.name for slot in table.merging.key).unique()])
                # A key means nothing in the versions of another table.
                own = {each.version for each in table.record.versions.arrivals()}
                by_keys.append((own, Erased(erased.key, keys.digests(erased.key))))
                (changes if table.merging.ordered_by else unordered).append(whole.drop_nulls())
        return self._rows(erased, by_keys), Subjects(changes), Subjects(unordered)

    def _numbers_in(self, files: Sequence[Location], erased: Erased, by_keys: _ByKeys) -> dict[str, set[int]]:
        found = row_files.numbers_in(Doomed(self.table.dataset, erased), files)
        for own, keyed in by_keys:
            more = row_files.numbers_in(Doomed(self.table.dataset, keyed), files)
            found |= {id: found.get(id, set()) | numbers for id, numbers in more.items() if id in own}
        return found

    def _rows(self, erased: Erased, by_keys: _ByKeys) -> Found:
        """A number that is found in one place counts in each other that has numbered the version alike."""
        numbers_in = partial(self._numbers_in, erased=erased, by_keys=by_keys)
        rows, bronze, read = numbers_in(self.rows_files()), dict[str, list[int]](), dict[str, Numbering]()
        renumbered = {id for each in self.tables for id in each.record.judgements.renumbered()}
        apart, only_by_number = {id: dict[Numbering, set[int]]() for id in renumbered}, list[str]()
        for id, numbering, files in self._readings(renumbered & rows.keys()):
            apart[id].setdefault(numbering, set()).update(numbers_in(files).get(id, ()))
        for record, version in self.versions():
            id, judgement = version.id, record.judgements.of(version)
            with self.opened((record, version)) as copy:
                shown = set(copy.rows_of(erased, self.compute)) if copy else set()
                found = shown.union(*(copy.rows_of(keys, self.compute) for own, keys in by_keys if copy and id in own))
            if not (found or id in rows):
                continue
            was = record.served_as([id]).get(id) or (judgement.report.numbering if judgement else Numbering(0))
            now, readings = copy.summary.numbering if copy else was, apart.get(id, {was: set(rows.get(id, ()))})
            found.update(*(numbers for numbering, numbers in readings.items() if numbering.fits(now)))
            if id in apart or now.fits(was):
                readings[now], rows[id] = found, found | rows.get(id, set())
            if not found:  # bronze has them where today's settings do not look
                others = (it for it in (*filter(readings.get, readings), *self._numberings(id)) if not it.fits(now))
                found = readings.get(now := next(others, was)) or rows[id]
            bronze[id], read[id] = sorted({*found, *bronze.get(id, ())}), now
            only_by_number += [id] * (found != shown)
        pooled = Found.of({id: sorted(numbers) for id, numbers in rows.items()}, bronze, read)
        by_reading = {id: [(*it, sorted(apart[id][it])) for it in apart[id]] for id in renumbered & rows.keys()}
        return replace(pooled, by_reading=by_reading, only_by_number=only_by_number)

    def _numberings(self, version: str) -> list[Numbering]:
        return [numbering for each in self.tables for numbering in each.record.judgements.numberings(version)]

    def _readings(self, versions: Collection[str]) -> Iterator[tuple[str, Numbering, list[Location]]]:
        """The files that have rows of these versions, with how they are numbered there, but for silver's old ones."""
        if not versions:
            return
        present = set(self.rows_files())
        for table in self.tables:
            for id, numbering, paths in row_files.by_reading(table.record, versions):
                yield id, numbering, [file for path in paths if (file := table.lake.root / path) in present]
            if isinstance(table, SilverTable):
                served = [table.location / file.name for file in table.store.files]
                yield from ((id, numbering, served) for id, numbering in table.record.served_as(versions).items())

    def _of_whole_keys(self, table: MergeTable, erased: Erased) -> pl.DataFrame:
        """Where a key's last row or a delete of it goes, all its changes do, or an earlier one would take its place."""
        table.check_merged_alike()
        log, key = table.log(table.record.decisions.promotions()).narrow, table.merging.key_fields
        numbers = row_files.numbers_in(Doomed(table.dataset, erased), [log.rows.root / it for it in log.rows.files])
        ids = [(id, row) for id in numbers for row in numbers[id]]
        theirs = PolarsFrame.of(pl.LazyFrame(ids, schema_of([HOLDER, ROW]), orient="row"), [HOLDER, ROW])
        changes = log.to_keys(self.engine, log.every(self.engine).join(theirs, [HOLDER, ROW], "semi").stored()).stored()
        last = replace(log, has_hard_deletes=False).latest(changes.where(IS_UPSERT)).union(changes.where(~IS_UPSERT))
        keys = last.union(log.latest(changes)).join(theirs, [HOLDER, ROW], "semi").only(*key)
        named = {slot.value.value: slot.name for slot in (*table.merging.key, *table.merging.ordered_by)}
        batches = changes.join(keys, key, "semi").each_batch(lambda rows: rows.select(list(named)).rename(named))
        return pl.concat(batches) if batches else pl.DataFrame()

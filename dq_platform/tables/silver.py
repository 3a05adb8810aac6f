"""What the tables that this platform writes share: an ordinary Delta table, filled from staged files."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property, partial
from typing import Any

from dq_platform.engines.base import Relation
from dq_platform.engines.threads import threaded
from dq_platform.expressions.types import Type
from dq_platform.lake import schemas
from dq_platform.lake.location import Location
from dq_platform.model.columns import LINEAGE, VERSION_COLUMN
from dq_platform.model.errors import DqError, UsageError
from dq_platform.model.records import STAGED, DataFile
from dq_platform.readers.spans import ParallelMap
from dq_platform.record.decisions import StoredDecision
from dq_platform.record.table_checks import LOST_FILE
from dq_platform.tables import evolution, inspection
from dq_platform.tables.base import Table
from dq_platform.tables.delta import RETRACT, DeltaStore, StoredFile
from dq_platform.tables.delta_log import LogEntry
from dq_platform.tables.inspection import Inspection
from dq_platform.tables.rewriting import Choice, successors

SMALL_BYTES, COMPACTED_BYTES = 16 * 10**6, 64 * 10**6


def _placed(move: tuple[Location, int, Location]) -> bool:
    """Links or copies a file, unless it does not have its size."""
    staged, size, target = move
    if is_whole := staged.size() == size:
        target.link_or_copy(staged)
    return is_whole


class SilverTable(Table):
    """A table of our own. Its folder holds only what has passed the gate."""

    @cached_property
    def store(self) -> DeltaStore:
        """The Delta table, as it was when it was last inspected or written."""
        return DeltaStore(self.location, [slot.name for slot in self.dataset.slots if slot.spec.pii])

    def _relation(self, files: Sequence[str]) -> Relation:
        every = Relation(f"{self.dataset.record}/silver", self.location, files, {})
        return every.reading(self.dataset.slots)

    def rows_at(self, delta_version: int) -> Relation:
        return self._relation([file.name for file in self.store.at(self.readable(delta_version)).files])

    def row_count(self) -> int:
        return sum(file.rows for file in self.store.files)

    def columns(self) -> dict[str, Type]:
        return self.store.columns

    def changes(self) -> list[evolution.SchemaChange]:
        """How the declaration differs from the table."""
        if not (store := self.store).exists:
            return []
        of_columns = evolution.changes(store.columns, bool(store.partitions), self.dataset, self.mode.keeps_rows)
        return of_columns + evolution.identity_changes(self.record, self.dataset)

    def check_fit(self) -> None:
        if refused := [change.what for change in self.changes() if not change.is_compatible]:
            what = f"The declaration of {self.dataset.name} no longer fits the table that it serves"
            raise self.dataset.refusal(f"{what}: {'; '.join(refused)}")

    def _place(
        self, staged: Sequence[DataFile], parallel: ParallelMap = threaded, under_new_names: bool = False
    ) -> list[DataFile]:
        """Puts staged files into the table's folder, where a commit can name them."""
        placed = [replace(f, path=schemas.new_file_name(f.partition)) if under_new_names else f for f in staged]
        moves = [
            (self.lake.root / it.path, it.size, self.location / to.name) for it, to in zip(staged, placed, strict=True)
        ]
        for file, is_whole in zip(staged, parallel(_placed, moves), strict=True):
            if not is_whole:  # Delta would accept a file that is not there
                raise DqError(f"The staged file {file.path} is missing or was changed. Ingest the file again.")
        return placed

    def _commit(self, added: Sequence[DataFile | StoredFile], **how: Any) -> int:
        """Commits files that have the declared columns. Further settings are those of `DeltaStore.write`."""
        return self.store.write(
            added, schemas.silver_schema(self.dataset), schemas.partition_columns(self.dataset), **how
        )

    def rewritten(
        self, files: Sequence[StoredFile], doomed: Choice, parallel: ParallelMap = threaded
    ) -> tuple[list[StoredFile], list[DataFile]]:
        """Writes files again without some rows. Returns those that had any, and those that take their place."""
        found = parallel(partial(successors, self.location, doomed), files) if files else []
        removed = [file for file, new in zip(files, found, strict=True) if new is not None]
        return removed, [file for new in found for file in new or ()]

    def keep_only(self, remaining: Sequence[StoredDecision]) -> int:
        """Leaves only the rows that these promotions give, for a table that is about to get the others afresh."""
        return self.swap(self.store.files, [])

    def swap(self, removed: Sequence[StoredFile], added: Sequence[DataFile], purpose: str = RETRACT) -> int:
        """Commits files in the place of others, and leaves the columns as they are."""
        store = self.store
        if not (removed or added):
            return store.version
        return store.write(added, store.schema, store.partitions, keeps_rows=True, removed=removed, purpose=purpose)

    def _staged_folder(self, version: str, judgement: int) -> Location:
        return self.lake.layer(STAGED, self.dataset.record) / f"{version}/{judgement:x}"

    def inspect(self, thorough: bool = False) -> Inspection:
        if (seen := vars(self).get("store")) and not seen.is_newest():
            del self.store
        store, record, known = self.store, self.record, self.record.known_delta_version()
        if known is None:
            return inspection.inspect(store, -1, False)
        if store.version < known or store.last_judgement is None:
            gone = "is gone" if not store.exists else "is older than the record, or was made again"
            return Inspection(known, f"its table {gone}", is_lost=True)
        found = Inspection(known)
        if store.version > known:
            found = inspection.inspect(store, known, bool(record.unfinished_retractions()))
        if thorough and not found.change and (missing := store.missing_files()):
            return replace(found, change=f"{LOST_FILE}{missing[0]} is missing or was changed")
        return found

    def readable(self, delta_version: int) -> int:
        return inspection.last_with_same_rows(self.location, delta_version)

    def check_restorable(self, intact: int) -> None:
        """Refuses if the table cannot be brought back to this Delta version."""
        if self.store.version <= intact or self.store.at(intact).missing_files():
            raise UsageError(
                f"The files of Delta version {intact} of {self.dataset.name} are not all there, so it cannot be "
                "brought back. Restore them or a backup, or accept the table as it is."
            )

    def check_adoptable(self) -> None:
        """Refuses if the table cannot be served and added to as another program has left it."""
        store, name = self.store, self.dataset.name
        if not (store.is_plain and LINEAGE.keys() <= store.schema.keys()) or store.missing_files():
            raise UsageError(
                f"{name} cannot be served as it is now: it lacks files or lineage columns, or uses deletion vectors "
                f"or column mapping. Run `dq table undo {name} --reason REASON`, or restore a backup."
            )
        self.check_fit()

    def adopt(self, version: str, judgement: int, served: Collection[str]) -> tuple[int, list[DataFile]]:
        """Takes the table over as another program has left it. Returns the Delta version, and any files staged.

        Rows that belong to none of the `served` versions become those of `version`.
        """
        store = self.store
        scans = ((self.location / file.name).scan_parquet() for file in store.files)
        labels = (
            rows.select(VERSION_COLUMN).unique().collect().to_series()
            if VERSION_COLUMN in rows.collect_schema()
            else [None]
            for rows in scans
        )
        strangers = {each for found in labels for each in found} - {*served, version}
        return store.adopt(strangers, version) if strangers else store.version, []

    def get_ready(self) -> None:
        self.store.catch_up()

    def settle(self) -> None:
        self.store.hide_private_columns()
        self.store.mend_statistics()

    def compact(self, fewest_files: int) -> int:
        small = Counter(tuple(file.partition.items()) for file in self.store.files if file.size < SMALL_BYTES)
        joined = self.store.compact(COMPACTED_BYTES) if max(small.values(), default=0) >= fewest_files else 0
        self.settle()
        return joined

    def unused_files(self, oldest: int, pinned: Collection[int], start: datetime) -> list[Location]:
        store, present = self.store, self.location.walk()
        used = {file.name for version in {oldest, store.version, *pinned} - {-1} for file in store.at(version).files}
        names = {file.relative_to(self.location): file for file in present}
        unused = {name for name in names if not name.startswith("_delta_log/")} - used
        for version in range(oldest + 1, store.version + 1) if unused else ():
            entry = LogEntry.read(self.location, version)
            unused -= set(entry.paths("add")) if entry else unused
        # A new file that no commit names may be one that another engine is about to commit. Ours never are.
        ours = {file.name for _, file in self.record.files.staged()} if unused else set()
        old = [names[name] for name in sorted(unused) if present[names[name]].mtime <= start or name in ours]
        return [*old, *self._old_checkpoints(oldest)]

    def _old_checkpoints(self, oldest: int) -> list[Location]:
        """The checkpoints that no kept version needs. The commits stay, so every version can still be opened."""
        every = (
            each for each in (self.location / "_delta_log").children() if each.name.endswith(".checkpoint.parquet")
        )
        return [each for each in every if int(each.name.partition(".")[0]) <= oldest][:-1]

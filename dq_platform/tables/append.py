"""A table to which every version adds its rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from dq_platform.engines.base import Relation
from dq_platform.gate.routing import ATTEMPTS, ROW_HASH, PriorRows
from dq_platform.lake import schemas
from dq_platform.lake.location import Location
from dq_platform.model.merge import ADD_ROWS, REMOVE_ROWS, effect_of
from dq_platform.model.records import ACCEPTED, SET_ASIDE_LAYERS, STAGED, DataFile, Judgement, Version
from dq_platform.model.row_identity import RowIdentity
from dq_platform.readers.spans import ParallelMap, one_by_one
from dq_platform.record.decisions import StoredDecision
from dq_platform.tables import rewriting
from dq_platform.tables.delta import StoredFile
from dq_platform.tables.silver import SilverTable


class AppendTable(SilverTable):
    """A table to which each version adds rows. They name their version, so anyone may rewrite its files."""

    def check_takes_rows(self) -> None:
        pass

    def rows(self, before: int | None = None) -> Relation:
        if before is None:
            return self._relation([file.name for file in self.store.files])
        decisions = self.record.decisions
        then = decisions.promotions(before)
        if set(then) <= set(now := decisions.promotions()) and not any(each.rewrites for each in now[len(then) :]):
            return self.rows_of(then)
        return self.rows_at(decisions.last_delta_version(before) or 0)

    def rows_of(self, promotions: Sequence[StoredDecision]) -> Relation:
        numbers = {each.version: each.id for each in promotions}
        files = self.store.files
        whole = {file.name: numbers[file.only_version] for file in files if file.only_version in numbers}
        mixed = {file.name for file in files if not file.only_version and any(map(file.may_hold, numbers))}
        if mixed and len(promotions) == 1:
            found = sum(file.rows for file in files if file.name in whole)
            mixed = set() if self._is_all_of(promotions[0], found) else mixed
        relation = self._relation([file.name for file in files if file.name in whole or file.name in mixed])
        return replace(relation, versions=numbers, whole_files=whole)

    def _is_all_of(self, promotion: StoredDecision, rows: int) -> bool:
        """Saves reading every compacted file for a version that is still in files of its own."""
        staged = sum(file.rows for file in self.record.files.of(promotion.judgement, STAGED))
        return rows == staged and not self.record.deliveries.last_promoted(ACCEPTED)

    def prior_rows(self, before: int | None = None, pardons: bool = False) -> PriorRows:
        """The served and the set-aside rows. With `pardons`, it is as if nothing had failed before."""
        served = self.rows() if before is None else self.rows_of(self.record.decisions.promotions(before))
        attempts = self._set_aside_keys([] if pardons else self.record.files.promoted(SET_ASIDE_LAYERS, before))
        return PriorRows(served, attempts, replace(attempts, columns={"row_hash": ROW_HASH}))

    def _set_aside_keys(self, files: Sequence[str]) -> Relation:
        """The typed keys and the attempts of the rows in these quarantined or condemned files."""
        columns = schemas.typed_identity(self.dataset) | {"attempt_count": ATTEMPTS}
        return Relation(f"{self.dataset.record}/set_aside", self.lake.root, files, columns)

    def _widened(self, file: DataFile | StoredFile) -> DataFile:
        """Few Delta readers can widen a type as they read, so the served files are written again."""
        wanted, stored = schemas.staged_schema(self.dataset), (self.location / file.name).scan_parquet()
        rows = stored.select(pl.col(name).cast(wanted[name]) for name in stored.collect_schema() if name in wanted)
        return rewriting.written(self.location, file.partition, rows.collect())

    def _displaced(self, judgement: Judgement, staged: Sequence[DataFile]) -> tuple[list[StoredFile], list[DataFile]]:
        """The files that lose rows to a version, and what is left of them."""
        return [], []

    def publish(self, version: Version, judgement: Judgement, parallel: ParallelMap) -> int | None:
        staged = self.record.files.of(judgement.id, STAGED)
        # A change that is outdated may yet be brought back, and then needs the columns that it came with.
        changes_rows = any(effect_of(file.path) in (*ADD_ROWS, *REMOVE_ROWS) for file in staged)
        if self.store.exists and not (changes_rows or (staged and self.changes())):
            return None
        self.check_fit()
        self.record.keep_row_identity(RowIdentity.of(self.dataset))
        new = self._place([file for file in staged if effect_of(file.path) in ADD_ROWS], parallel)
        commit = partial(self._commit, judgement=judgement.id, parallel=parallel)
        removed, left = self._displaced(judgement, staged)
        if not any(change.rewrites for change in self.changes()):
            return commit([*left, *new], keeps_rows=True, removed=removed)
        old: list[StoredFile | DataFile] = [*(file for file in self.store.files if file not in removed), *left]
        return commit([*map(self._widened, old), *new], keeps_rows=False)

    def clean_up(self, version: str, judgement: int, parallel: ParallelMap = one_by_one) -> None:
        folder = self._staged_folder(version, judgement)
        if folder.is_local:
            (folder.parent if folder.parent.children() == [folder] else folder).remove()
        else:
            parallel(Location.delete, list(folder.walk()))

    def check_retractable(self, remaining: Sequence[StoredDecision]) -> None:
        pass

    def retract(self, version: str, remaining: Sequence[StoredDecision]) -> int:
        return self.store.delete(version)

    def keep_only(self, remaining: Sequence[StoredDecision]) -> int:
        return self._take_out(self._leaving(remaining), [])

    def _leaving(self, remaining: Sequence[StoredDecision]) -> list[StoredDecision]:
        kept = {each.id for each in remaining}
        return [each for each in self.record.decisions.promotions() if each.id not in kept]

    def _take_out(self, promotions: Sequence[StoredDecision], in_their_place: Sequence[DataFile]) -> int:
        versions = {each.version for each in promotions}
        whole = [file for file in self.store.files if file.only_version in versions]
        mixed = [file for file in self.store.files if not file.only_version and any(map(file.may_hold, versions))]
        removed, left = self.rewritten(mixed, rewriting.OfVersions(versions))
        return self.swap([*whole, *removed], [*left, *in_their_place])

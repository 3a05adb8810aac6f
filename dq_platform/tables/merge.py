"""A table that has the latest change to each key.

Every valid change stays in its version's staged files, which are the change log. Silver follows from that, so a
retraction can bring back what a version replaced, and a late change cannot undo a delete.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from dq_platform.checks.passes import row_bytes
from dq_platform.engines.base import BatchFrame, Engine, Relation
from dq_platform.expressions import tree, types
from dq_platform.gate import change_log
from dq_platform.gate.change_log import CAME, HOLDER, IS_UPSERT, KIND, ChangeLog
from dq_platform.gate.routing import PriorRows
from dq_platform.lake import schemas
from dq_platform.lake.layout import Lake
from dq_platform.lake.location import Location
from dq_platform.model import merge
from dq_platform.model.columns import LINEAGE, ROW, VERSION_COLUMN
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import UsageError
from dq_platform.model.merge import STORED_ORDER, effect_of
from dq_platform.model.records import COMPARISON, STAGED, DataFile, Effect, Judgement
from dq_platform.readers.spans import ParallelMap, one_by_one
from dq_platform.record import notes
from dq_platform.record.dataset_record import Record
from dq_platform.record.decisions import StoredDecision
from dq_platform.record.table_checks import LOST_FILE
from dq_platform.tables import rewriting
from dq_platform.tables.append import AppendTable
from dq_platform.tables.delta import StoredFile
from dq_platform.tables.inspection import Inspection
from dq_platform.validation.compute import Compute
from dq_platform.validation.writing import partitioned

APPENDED = "appended"
"""The folder, beside the staged versions, with the rows that the table was given in append mode."""
_COUNT = tree.column("counted", types.INTEGER)
_LINEAGE = {name: tree.column(name, kind) for name, kind in LINEAGE.items()} | {
    VERSION_COLUMN: HOLDER,
    "source_row": ROW,
}
# Sorting and joining hold several copies of what they read.
_WEIGHT = 4


@dataclass(frozen=True)
class _Revival:
    """What taking some versions out leaves in their place."""

    current: Counter[str]
    files: list[DataFile]


class MergeTable(AppendTable):
    """A table whose versions are sets of changes."""

    def __init__(
        self,
        dataset: Dataset,
        record: Record,
        lake: Lake,
        location: Location,
        compute: Callable[[], AbstractContextManager[Compute]],
    ) -> None:
        super().__init__(dataset, record, lake, location)
        assert dataset.merging
        self._compute, self.merging = compute, dataset.merging

    @property
    def _settings(self) -> dict[str, list[str]]:
        return {
            "key": [it.name for it in self.merging.key],
            "merge.order_by": [it.name for it in self.merging.ordered_by],
        }

    def _origin(self) -> notes.Note | None:
        """The note of how merging began. Until its first commit, the table may still be appended to."""
        note, decisions = self.record.notes.last(notes.MERGED), self.record.decisions
        if not note or decisions.mode() == self.mode:
            return note
        return (
            note
            if (note.detail["after"], note.detail["settings"]) == (decisions.last_change(), self._settings)
            else None
        )

    def appended_files(self) -> list[str]:
        """The paths of the files with the rows that were appended."""
        if note := self._origin():
            return list(note.detail["files"])
        return [(self.location / file.name).relative_to(self.lake.root) for file in self.store.files]

    def check_fit(self) -> None:
        super().check_fit()
        self.check_merged_alike()

    def check_merged_alike(self) -> None:
        """Refuses another key or order than the table has been merged by."""
        note = self._origin()
        for name, was in note.detail["settings"].items() if note else ():
            if sorted(was) != sorted(self._settings[name]) or (name != "key" and was != self._settings[name]):
                raise self.dataset.refusal(f"{self.dataset.name} has been merged with `{name}: [{', '.join(was)}]`")

    def inspect(self, thorough: bool = False) -> Inspection:
        found = super().inspect(thorough)
        if not thorough or found.change or self.record.decisions.mode() != self.mode:
            return found
        present = self.lake.layer(STAGED, self.dataset.record).walk()
        lost = (
            it for it in self.log(self.record.decisions.promotions()).rows.files if self.lake.root / it not in present
        )
        return replace(found, change=next((f"{LOST_FILE}{path} is missing" for path in lost), None))

    def check_adoptable(self) -> None:
        raise UsageError(
            f"{self.dataset.name} follows from its changes, and this is none of them. "
            f"Run `dq table undo {self.dataset.name} --reason REASON`, and ingest the change as a file."
        )

    def prepare(self) -> None:
        """Keeps the rows that were appended, as the oldest changes of the log."""
        if self._origin() or not self.record.versions.arrivals():
            return
        counts, folder, paths = self._appended_counts(), self.lake.layer(STAGED, self.dataset.record) / APPENDED, []
        folder.remove()
        for file in self.store.files:
            (copy := folder / file.name).link_or_copy(self.location / file.name)
            paths.append(copy.relative_to(self.lake.root))
        after = self.record.decisions.last_change()
        self.record.notes.add(notes.MERGED, after=after, settings=self._settings, files=paths, current=counts)

    def _appended_counts(self) -> dict[str, int]:
        if not self.store.files:
            return {}
        key, rows = self.merging.key_fields, self.rows().reading(self.merging.key)
        with self._compute() as compute, compute.open(self._engine_for(compute, self.row_count())) as engine:
            served = engine.table(replace(rows, columns={**rows.columns, VERSION_COLUMN: HOLDER}))
            is_unfit = tree.any_of([tree.test("gt", _COUNT, tree.literal(1)), *(field.is_null() for field in key)])
            if unfit := served.group(key, {_COUNT: tree.count_if(tree.TRUE)}).summary(
                {_COUNT: tree.count_if(is_unfit)}
            )[_COUNT]:
                raise UsageError(
                    f"{self.dataset.name} cannot be merged by this key: {unfit:,} of its values are empty, or are in "
                    "several rows. Choose another, or set a new `schema_v` and fill it with `dq backfill --from`."
                )
            return dict(_by_holder(served))

    def _engine_for(self, compute: Compute, rows: int) -> str:
        return compute.engine_for(rows * row_bytes(list(self.dataset.slots)) * _WEIGHT)

    def log(self, promotions: Sequence[StoredDecision], coming: Judgement | None = None) -> ChangeLog:
        """The changes of these promotions, and of a judgement that is about to be one."""
        came = self.record.versions.first_arrivals()
        merged = {each.judgement: (each.version, each.kind) for each in promotions if each.effect}
        merged |= {coming.id: (coming.version, self.record.versions.get(coming.version).kind)} if coming else {}
        files = {file.path: merged[id] for id, file in self.record.files.staged() if id in merged}
        kinds = {
            path: change_log.HARD_DELETE if kind == COMPARISON else change_log.DELETE
            for path, (_, kind) in files.items()
            if effect_of(path) in merge.DELETES
        }
        appended = {each.version: came[each.version] for each in promotions if not each.effect}
        order = {} if self.merging.ordered_by else STORED_ORDER
        rows = Relation(
            f"{self.dataset.record}/changes",
            self.lake.root,
            [*(self.appended_files() if appended else ()), *files],
            {slot.name: slot.value for slot in self.dataset.slots} | _LINEAGE | order,
            versions=appended,
            whole_files={path: came[version] for path, (version, _) in files.items()},
            number=CAME,
            labels={KIND: kinds},
            stays_staged=True,
        )
        return ChangeLog(self.merging, rows, change_log.HARD_DELETE in kinds.values())

    def rows(self, before: int | None = None) -> Relation:
        if before is None or not self.record.decisions.changes_after(before - 1):
            return super().rows()
        then = self.record.decisions.last_delta_version(before)
        return self._relation([]) if then is None else self.rows_at(then)

    def prior_rows(self, before: int | None = None, pardons: bool = False) -> PriorRows:
        changes = self.log(self.record.decisions.promotions(before))
        return replace(super().prior_rows(before, pardons), silver=self.rows(before), changes=changes)

    def delivered(self, promotions: Sequence[StoredDecision]) -> Relation:
        log, ids = self.log(promotions).rows, {each.judgement: each.id for each in promotions}
        upserts = [path for path in log.files if path not in log.labels[KIND]]
        own = {
            file.path: ids[id] for id, file in self.record.files.staged() if id in ids and file.path in log.whole_files
        }
        appended = {each.version: each.id for each in promotions if not each.effect}
        return replace(self._relation(upserts), root=self.lake.root, versions=appended, whole_files=own)

    def _displaced(self, judgement: Judgement, staged: Sequence[DataFile]) -> tuple[list[StoredFile], list[DataFile]]:
        if not (keys := [self.lake.root / file.path for file in staged if effect_of(file.path) in merge.REMOVE_ROWS]):
            return [], []
        key = pl.Schema({slot.name: schemas.dtype(slot.spec.type) for slot in self.merging.key})
        losing = [id for id, more in judgement.report.shift.items() if more < 0]
        files = [file for file in self.store.files if any(map(file.may_hold, losing))]
        with self._compute() as compute, compute.open(str(judgement.report.engine)) as engine:
            return self.rewritten(files, rewriting.WithKeysOf(keys, key), engine.map)

    def clean_up(self, version: str, judgement: int, parallel: ParallelMap = one_by_one) -> None:
        pass

    def _current(self) -> dict[str, int]:
        """How many keys each version has the latest change to."""
        found: dict[str, int] = dict(note.detail["current"]) if (note := self._origin()) else {}
        for each in self.record.decisions.all():
            found |= each.effect["current"] if each.effect else {}
        return found

    def _effect(self, shift: dict[str, int], gone: Collection[str] = (), updated: int = 0, deleted: int = 0) -> Effect:
        now = self._current()
        current = {id: now.get(id, 0) + more for id, more in shift.items()} | dict.fromkeys(gone, 0)
        return {"current": current, "updated": updated, "deleted": deleted}

    def effect_of(self, judgement: Judgement) -> Effect:
        changes = judgement.report.changes or {}
        return self._effect(judgement.report.shift, (), changes.get(merge.UPDATED, 0), changes.get(merge.DELETED, 0))

    def effect_of_keeping(self, remaining: Sequence[StoredDecision]) -> Effect:
        return self._effect(self._revival(remaining).current, [each.version for each in self._leaving(remaining)])

    def recounted(self) -> Effect:
        """The effect of a change to the log itself, worked out from all of it."""
        self.check_merged_alike()
        log = self.log(promotions := self.record.decisions.promotions()).narrow
        with self._compute() as compute, compute.open(self._engine_for(compute, self.row_count())) as engine:
            counts = _by_holder(log.latest(log.every(engine)))
        return {"current": {each.version: counts[each.version] for each in promotions}, "updated": 0, "deleted": 0}

    def brought_back(self, remaining: Sequence[StoredDecision]) -> list[StoredDecision]:
        revived = self._revival(remaining).current
        return [each for each in remaining if revived[each.version]]

    def _revival(self, remaining: Sequence[StoredDecision], writes: bool = False) -> _Revival:
        """Finds the latest remaining change to each key whose latest leaves, and `writes` it for silver."""
        leaving = self._leaving(remaining)
        if not (remaining and leaving):
            return _Revival(Counter(), [])
        theirs, others = self.log(leaving).narrow, self.log(remaining)
        others = others if writes else others.narrow
        both = replace(theirs, has_hard_deletes=theirs.has_hard_deletes or others.has_hard_deletes)
        size = sum(self.record.judgements.get(each.judgement).report.read for each in leaving)
        with self._compute() as compute, compute.open(self._engine_for(compute, size)) as engine:
            changes = self._revived(engine, both, others, tuple(each.version for each in leaving)).stored()
            files = (
                changes.where(IS_UPSERT).each_batch(partial(_write, self.dataset, self.location, self.store.schema))
                if writes
                else []
            )
            return _Revival(_by_holder(changes), [file for batch in files for file in batch])

    def _revived(self, engine: Engine, leaving: ChangeLog, others: ChangeLog, versions: tuple[str, ...]) -> BatchFrame:
        key, theirs = self.merging.key_fields, leaving.every(engine).stored()
        rivals = others.to_keys(engine, theirs).stored()
        freed = leaving.latest(theirs.union(rivals)).where(tree.test("in", HOLDER, value=versions)).only(*key)
        return others.latest(rivals.join(freed, key, "semi"))

    def check_retractable(self, remaining: Sequence[StoredDecision]) -> None:
        self.check_fit()  # the rows that come back are found, and written, by the declaration

    def keep_only(self, remaining: Sequence[StoredDecision]) -> int:
        self.check_fit()
        return self._take_out(self._leaving(remaining), self._revival(remaining, writes=True).files)

    def retract(self, version: str, remaining: Sequence[StoredDecision]) -> int:
        return self.keep_only(remaining)


def _by_holder(changes: BatchFrame) -> Counter[str]:
    counted = changes.group([HOLDER], {_COUNT: tree.count_if(tree.TRUE)}).each_batch(pl.DataFrame.rows)
    return Counter({version: rows for batch in counted for version, rows in batch})


def _write(dataset: Dataset, table: Location, kinds: pl.Schema, changes: pl.DataFrame) -> list[DataFile]:
    """Puts changes back as rows, with the lineage that they had and the types that the table has."""
    fields = {slot.name: slot.value for slot in dataset.slots} | _LINEAGE
    named = [pl.col(field.value).cast(kinds[name]).alias(name) for name, field in fields.items() if name in kinds]
    return [rewriting.written(table, where, rows.select(named)) for where, rows in partitioned(dataset, changes)]

"""A table whose every version is a snapshot."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from dq_platform.engines.base import Relation
from dq_platform.gate.gate import Circumstances
from dq_platform.lake import schemas
from dq_platform.model.errors import UsageError
from dq_platform.model.records import STAGED, DataFile, Judgement, Version
from dq_platform.readers.spans import ParallelMap
from dq_platform.record.decisions import StoredDecision
from dq_platform.tables.silver import SilverTable


class ReplaceTable(SilverTable):
    """Each snapshot also keeps its staged files, so that no other engine's vacuum can take it away."""

    terms = Circumstances(replaces_table=True)

    def rows(self, before: int | None = None) -> Relation:
        if before is None:
            return self._relation([file.name for file in self.store.files])
        return self.rows_of(self.record.decisions.promotions(before)[-1:])

    def _staged(self, promotion: StoredDecision) -> list[DataFile] | None:
        """None once they have been vacuumed."""
        staged = self.record.files.of(promotion.judgement, STAGED)
        return None if any((self.lake.root / file.path).size() is None for file in staged) else staged

    def _paths(self, promotion: StoredDecision) -> list[str]:
        if (staged := self._staged(promotion)) is not None:
            return [file.path for file in staged]
        files = self.rows_at(promotion.delta_version or 0).files
        return [(self.location / file).relative_to(self.lake.root) for file in files]

    def rows_of(self, promotions: Sequence[StoredDecision]) -> Relation:
        numbers = {path: each.id for each in promotions for path in self._paths(each)}
        return replace(self._relation(list(numbers)), root=self.lake.root, whole_files=numbers)

    def publish(self, version: Version, judgement: Judgement, parallel: ParallelMap) -> int:
        self.check_fit()
        files = self._place(self.record.files.of(judgement.id, STAGED), parallel)
        return self._commit(files, keeps_rows=False, judgement=judgement.id, parallel=parallel)

    def check_retractable(self, remaining: Sequence[StoredDecision]) -> None:
        if not (remaining and self._comes_back(remaining)):
            return
        # A lake that was restored beside an older record may have rewritten them.
        staged = self.record.files.of(remaining[-1].judgement, STAGED)
        if any((self.lake.root / file.path).size() != file.size for file in staged):
            raise UsageError(
                "The snapshot before this one has been vacuumed. Replace this one with a corrected one instead."
            )

    def _comes_back(self, remaining: Sequence[StoredDecision]) -> bool:
        last = self.record.decisions.last_promotion()
        return not (remaining and last and remaining[-1].id == last.id)

    def retract(self, version: str, remaining: Sequence[StoredDecision]) -> int:
        if not self._comes_back(remaining):
            return self.store.version
        staged = self.record.files.of(remaining[-1].judgement, STAGED) if remaining else []
        then = self.store.at(remaining[-1].delta_version or 0) if remaining else self.store
        # Under their old names, which a commit has removed, some engines' vacuum would delete them.
        return self.store.write(
            self._place(staged, under_new_names=True), then.schema, then.partitions, keeps_rows=False
        )

    def adopt(self, version: str, judgement: int, served: Collection[str]) -> tuple[int, list[DataFile]]:
        delta_version, staged = super().adopt(version, judgement, served)
        for file in self.store.files:
            name = schemas.new_file_name(file.partition)
            (copy := self._staged_folder(version, judgement) / name).link_or_copy(self.location / file.name)
            staged.append(DataFile(STAGED, copy.relative_to(self.lake.root), file.size, file.rows, file.partition))
        return delta_version, staged

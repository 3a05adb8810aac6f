"""Reads which files in the lake hold a dataset's rows."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from dq_platform.model import acts as kinds
from dq_platform.model.records import STAGED, DataFile, Judgement
from dq_platform.record.queries import Queries
from dq_platform.record.schema import acts, decisions, files, judgements


class DataFiles(Queries):
    def _is_kept(self) -> Any:
        """For files: not rows that were set aside and have since expired."""
        expired = self._of(acts, acts.c.arrival).where(acts.c.kind == kinds.EXPIRE)
        gone = self._of(judgements, judgements.c.token).where(judgements.c.arrival.in_(expired)).correlate(None)
        return (files.c.layer == STAGED) | files.c.judgement.not_in(gone)

    def _last_judgements(self, version: str | None = None) -> Any:
        """The id of each version's."""
        last = self._of(judgements, sa.func.max(judgements.c.id)).group_by(judgements.c.version).correlate(None)
        return last if version is None else last.where(judgements.c.version == version)

    def of(self, judgement: Judgement, *layers: str) -> list[DataFile]:
        query = self._of(files).where(files.c.judgement == judgement.id, files.c.layer.in_(layers)).order_by(files.c.id)
        return [DataFile(row.layer, row.path, row.size, row.rows, row.partition) for row in self._rows(query)]

    def paths(self, judgement: Judgement, *layers: str) -> list[str]:
        return [file.path for file in self.of(judgement, *layers)]

    def promoted(self, layers: Sequence[str], before: int | None = None) -> list[str]:
        promoted = files.c.judgement.in_(self._promotions(decisions.c.judgement, before))
        query = self._of(files, files.c.path).where(promoted, files.c.layer.in_(layers), self._is_kept())
        return [row.path for row in self._rows(query.order_by(files.c.id))]

    def promoted_rows(self) -> int:
        promoted = files.c.judgement.in_(self._promotions(decisions.c.judgement))
        query = self._of(files, sa.func.sum(files.c.rows)).where(promoted, files.c.layer == STAGED)
        return int(self._rows(query)[0][0] or 0)

    def current(self, layer: str, version: str | None = None) -> list[str]:
        """Those of each version's latest judgement, whether it was promoted or not."""
        tokens = sa.select(judgements.c.token).where(judgements.c.id.in_(self._last_judgements(version)))
        query = (
            self._of(files, files.c.path)
            .where(files.c.judgement.in_(tokens), files.c.layer == layer, self._is_kept())
            .order_by(files.c.id)
        )
        return [row.path for row in self._rows(query)]

    def set_aside_before(self, moment: datetime) -> set[str]:
        """Versions that still keep rows which were last set aside before then."""
        with_rows = self._of(files, files.c.judgement).where(files.c.layer != STAGED, self._is_kept())
        old = judgements.c.id.in_(self._last_judgements()), judgements.c.at < moment, judgements.c.token.in_(with_rows)
        return {row.version for row in self._rows(self._of(judgements, judgements.c.version).where(*old))}

    def versions_with_pii(self) -> set[str]:
        """Those that were ever judged while a column was declared as pii."""
        query = self._of(judgements, judgements.c.version).where(judgements.c.report["has_pii"].as_boolean())
        return {row.version for row in self._rows(query)}

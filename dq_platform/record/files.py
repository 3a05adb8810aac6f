"""Reads which files in the lake hold a dataset's rows."""

from collections.abc import Collection, Sequence
from dataclasses import asdict
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from dq_platform.model.records import SET_ASIDE_LAYERS, STAGED, DataFile
from dq_platform.record.notes import EXPIRE
from dq_platform.record.queries import Queries, typed
from dq_platform.record.schema import decisions, files, judgements, notes


def _as_they_are(rows: Sequence[Any]) -> list[Any]:
    """A file that an erasure has rewritten has a later row, which holds."""
    return list({row.path: row for row in rows}.values())


class DataFiles(Queries):
    """Reads the lists of files that judgements wrote."""

    def _is_kept(self) -> Any:
        """A condition that leaves out set-aside rows which have expired, or which a later judgement has removed."""
        expired = self._of(notes, notes.c.arrival).where(notes.c.kind == EXPIRE)
        kept = judgements.c.id.in_(self._last_judgements()), judgements.c.arrival.not_in(expired)
        tokens = sa.select(judgements.c.token).where(*kept).correlate(None)
        return (files.c.layer == STAGED) | files.c.judgement.in_(tokens)

    def _last_judgements(self, version: str | Collection[str] | None = None) -> Any:
        """A query for the id of the last judgement of this version, of these, or of each."""
        last = self._of(judgements, sa.func.max(judgements.c.id)).group_by(judgements.c.version).correlate(None)
        versions = [version] if isinstance(version, str) else version
        return last if versions is None else last.where(judgements.c.version.in_(versions))

    def of(self, judgement: int, *layers: str) -> list[DataFile]:
        """One judgement's files in these layers, in the order in which they were written."""
        rows = [row for row in self._with(files.c.judgement, judgement) if row.layer in layers]
        return [typed(DataFile, row) for row in _as_they_are(rows)]

    def rows_erased(self, judgement: int) -> int:
        """The number of rows that erasures have taken out of one judgement's files."""
        written = self._with(files.c.judgement, judgement)
        first, now = (sum(int(row.rows) for row in _as_they_are(each)) for each in (written[::-1], written))
        return first - now

    def paths(self, judgement: int, *layers: str) -> list[str]:
        """The paths of one judgement's files in these layers."""
        return [file.path for file in self.of(judgement, *layers)]

    def current_of(self, judgement: int, *layers: str) -> list[str]:
        """The paths of one judgement's files in these layers, less those that are gone."""
        wanted = files.c.judgement == judgement, files.c.layer.in_(layers), self._is_kept()
        return [row.path for row in _as_they_are(self._all(files, *wanted))]

    def promoted(self, layers: Sequence[str], before: int | None = None) -> list[str]:
        """The paths of the promoted versions' files in these layers."""
        promoted = files.c.judgement.in_(self._promotions(decisions.c.judgement, before))
        query = self._of(files, files.c.path).where(promoted, files.c.layer.in_(layers), self._is_kept())
        return list(dict.fromkeys(path for (path,) in self._rows(query.order_by(files.c.id))))

    def _current(self, version: str | Collection[str] | None, *columns: Any) -> Any:
        tokens = sa.select(judgements.c.token).where(judgements.c.id.in_(self._last_judgements(version)))
        return self._of(files, *columns).where(files.c.judgement.in_(tokens), self._is_kept())

    def current(self, layer: str, version: str | Collection[str] | None = None) -> list[str]:
        """The paths of each version's latest judgement, whether it was promoted or not."""
        query = self._current(version, files.c.path).where(files.c.layer == layer).order_by(files.c.id)
        return [row.path for row in _as_they_are(self._rows(query))]

    def rows_set_aside(self) -> dict[str, int]:
        """The number of rows that quarantine and condemned have now."""
        # An erasure rewrites a file only to take rows out.
        query = self._of(files, files.c.layer, sa.func.min(files.c.rows).label("rows"))
        each = query.where(files.c.layer != STAGED, self._is_kept()).group_by(files.c.layer, files.c.path).subquery()
        found = self._rows(sa.select(each.c.layer, sa.func.sum(each.c.rows)).group_by(each.c.layer))
        return dict.fromkeys(SET_ASIDE_LAYERS, 0) | {layer: int(rows) for layer, rows in found}

    def rows_by_version(self, layer: str, code: str | None = None) -> dict[str, int]:
        """The rows that each version has in a layer, oldest first. With a `code`, only of versions that have it."""
        own = judgements.alias()
        query = self._current(None, files.c.path, files.c.rows, own.c.version).where(files.c.layer == layer)
        query = query.join(own, own.c.token == files.c.judgement).order_by(files.c.id)
        query = (
            query.where(own.c.report["errors", code, "rows"].as_integer() > 0)
            if code and code.isidentifier()
            else query
        )
        found: dict[str, int] = {}
        for row in _as_they_are(self._rows(query)):
            found[row.version] = found.get(row.version, 0) + row.rows
        return found

    def by_judgement(self, layer: str) -> dict[int, list[str]]:
        """The paths of every judgement's files in a layer."""
        found: dict[int, list[str]] = {}
        query = self._of(files, files.c.judgement, files.c.path).where(files.c.layer == layer).order_by(files.c.id)
        for row in _as_they_are(self._rows(query)):
            found.setdefault(row.judgement, []).append(row.path)
        return found

    def set_aside_before(self, moment: datetime) -> set[str]:
        """The versions that still keep rows which were last set aside before then."""
        with_rows = self._of(files, files.c.judgement).where(files.c.layer != STAGED, self._is_kept())
        old = judgements.c.at < moment, judgements.c.token.in_(with_rows)
        return {row.version for row in self._rows(self._of(judgements, judgements.c.version).where(*old))}

    def staged(self) -> list[tuple[int, DataFile]]:
        """Every file that was ever staged, with its judgement."""
        return [
            (row.judgement, typed(DataFile, row)) for row in _as_they_are(self._all(files, files.c.layer == STAGED))
        ]

    def all(self) -> dict[str, tuple[int, DataFile]]:
        """Every file that was ever written, with its judgement, by its path."""
        return {row.path: (row.judgement, typed(DataFile, row)) for row in self._all(files)}

    def rewrite(self, judgement: int, file: DataFile) -> None:
        """Records the size and the rows that a file is about to have."""
        self._insert({files: [{"judgement": judgement, **asdict(file)}]})

    def placements(self) -> Sequence[Any]:
        """The layer and partition of each file of each arrival's last decision, with that decision's time."""
        last = self._of(decisions, sa.func.max(decisions.c.id)).group_by(decisions.c.arrival).correlate(None)
        query = self._of(decisions, decisions.c.arrival, decisions.c.at, files.c.layer, files.c.partition)
        return self._rows(query.where(decisions.c.id.in_(last)).join(files, files.c.judgement == decisions.c.judgement))

"""Works out why each row that is set aside has failed, and which cause is the commonest for each column and code."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from dq_platform.checks.plan import Mark
from dq_platform.gate.routing import CONDEMNED_AS
from dq_platform.model import records
from dq_platform.model.columns import ROW_CAUSE
from dq_platform.model.dataset import Dataset
from dq_platform.model.records import Cause
from dq_platform.readers import causes
from dq_platform.readers.conventions import Convention

Counts = Counter[tuple[str, str | None, str]]
"""Rows by code, column and cause."""
CONDEMNED_CAUSES = {
    records.DUPLICATE_KEY: "is a copy of a row with the same key",
    records.DUPLICATE_ROW: "is in a file whose rows have all been served",
    records.REPLACED_ROW: "has been corrected in an earlier table",
    records.KEY_CONFLICT: "has the key of an earlier row, and other values",
    records.DUPLICATE_FAILURE: "has failed before in just this form",
    records.MAX_ATTEMPTS: "has a key that has failed too often",
}


def has_code(codes: pl.Series, wanted: Sequence[str]) -> pl.Series:
    """Whether each row has one of these codes. Most often no row has any."""
    return codes.is_in(wanted).fill_null(False) if codes.count() else codes.is_not_null()


@dataclass(frozen=True)
class Causes:
    """Explains the failures of one delivery's rows. It runs where the rows are."""

    dataset: Dataset
    conventions: Mapping[int, Convention]

    def of_rows(self, rows: pl.DataFrame, marks: Sequence[Mark]) -> tuple[list[pl.Expr], Counts]:
        """Gives a column of causes for each way to fail, and counts those of the `columns` check."""
        condemned_as, counts = rows[CONDEMNED_AS.value], Counts()
        listed = list[pl.Expr]()
        if condemned_as.count():
            listed.append(pl.lit(condemned_as.replace_strict(CONDEMNED_CAUSES, default=None, return_dtype=pl.String)))
        is_note, is_counted = has_code(condemned_as, [records.NOT_DATA]), ~has_code(condemned_as, records.EXCUSED_CODES)
        for mark in marks:
            if mark.assertion != records.COLUMNS_CHECK:
                listed.append(pl.when(mark.flag.value).then(pl.lit(f"fails {mark.assertion}")))
                continue
            column, found = next(iter(mark.columns), None), self._of_mark(rows, mark)
            listed.append(f"{column} " + pl.lit(found) if column else pl.lit(found))
            for code, among in ((records.NOT_DATA, is_note), (mark.code, is_counted)):
                causes_of_code = found.filter(among).rename("cause").value_counts().rows()
                counts.update({(code, column, why): n for why, n in causes_of_code if why is not None})
        return listed, counts

    def _of_mark(self, rows: pl.DataFrame, mark: Mark) -> pl.Series:
        def where_it_fails(value: pl.Expr) -> pl.Series:
            return rows.select(pl.when(mark.flag.value).then(value)).to_series()

        if mark.code == records.MALFORMED_ROW:
            return where_it_fails(pl.col(ROW_CAUSE.value))
        if mark.code == records.NULL_VALUE_ERROR:
            return where_it_fails(pl.lit("is empty"))
        slot = next(each for each in self.dataset.slots.checked if each.name == mark.columns[0])
        if slot.is_derived:
            return where_it_fails(pl.lit("cannot be computed"))
        found = causes.of_cells(where_it_fails(pl.col(slot.text.value)), slot.spec, self.conventions[slot.index])
        return where_it_fails(pl.lit(found).fill_null("cannot be computed"))


def commonest(parts: Iterable[Counts]) -> list[Cause]:
    """Gives the commonest cause for each code and column, with the most rows first."""
    found: dict[tuple[str, str | None], Cause] = {}
    total = sum(parts, Counts())
    for (code, column, text), rows in sorted(total.items(), key=lambda item: (-item[1], str(item[0]))):
        found.setdefault((code, column), Cause(code, column, text, rows))
    return list(found.values())

"""Finds totals and subtotals by their sums. A label alone is no proof, since a company may be called Total."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from dq_platform.expressions import types
from dq_platform.lake.location import Location
from dq_platform.model.columns import TOTAL
from dq_platform.readers import numbers
from dq_platform.readers.grammar import Grammar, as_text
from dq_platform.readers.spans import ParallelMap, Span

NOT_THE_SUM = "looks like a total, but is not the sum of the rows above"
WORDS = (
    r"\b(?:(?:sub|sous|zwischen|teil|gesamt|end)-?)?(?:tota(?:l|ls|le|al|les|ux|lt)|sum|summe|summa|suma|somme|soma"
    r"|gesamt|insgesamt|ergebnis|razem|celkem|toplam|yhteensä|összesen|итого?|всего)\b"
    "|[合総小总][計计]|합계|소계"
)
_STATISTIC = r"^(?i:average|avg|mean|median|count|min|max|minimum|maximum)\W*$"
_LABEL = rf"(?i)^\W*(?:grand )?(?:{WORDS})|(?:{WORDS})\W*$|{_STATISTIC}"
_BARE_LABEL = rf"(?i)\W*(?:grand |sub )?(?:{WORDS})\W*"
_NO_COMPANY = r"(?i)\W*(?:grand |sub[- ]?)totals?\W*"
_MARKS, _LAST_LINES, _MOST_LEVELS, _ENOUGH_ROWS = ".,", 10, 1000, 5
_STORED_NUMBER = "\x01"
_Sums = NDArray[np.float64]
"""For each decimal mark and each column of numbers."""


class Line(NamedTuple):
    """A line that is not empty, as trimmed cells."""

    offset: int
    cells: list[str]
    filled: list[str]
    follows_a_gap: bool

    @classmethod
    def of(cls, offset: int, cells: Sequence[str], follows_a_gap: bool = False) -> "Line":
        """Trims the cells."""
        trimmed = [cell.strip() for cell in cells]
        return cls(offset, trimmed, list(filter(None, trimmed)), follows_a_gap)

    @property
    def is_labelled(self) -> bool:
        """Whether a cell starts or ends with a word for a total."""
        return any(re.search(_LABEL, cell[:200]) for cell in self.filled)


@dataclass(frozen=True)
class _Stretch:
    """The rows from one line that may be a total up to and with the next, or up to the end of a block."""

    rows: int
    sums: _Sums
    line: Line | None
    values: _Sums
    """The line's own, with NaN where it has no number."""


def find(
    file: Location,
    grammar: Grammar,
    blocks: Sequence[Span],
    parallel: ParallelMap,
    first: list[Line],
    last: list[Line],
    skipped: Collection[int],
) -> dict[int, str]:
    """Gives the offset of each total, with its cause. A file that has any has one among its `first` or `last` lines."""
    rows = [line for line in last if not line.is_labelled]
    unlabelled = [line for line in last[-1:] if _has_only_numbers(line, rows[:-1])]
    suspects = [line for line in (*first, *last[-_LAST_LINES:]) if line.is_labelled] + unlabelled
    places = sorted({at for line in suspects for at, cell in enumerate(line.cells) if re.search("[0-9]", cell)})
    found = {line.offset: cause for line in last[-_LAST_LINES:] if (cause := _by_its_shape(line, rows, last))}
    if not places:
        return found
    read = partial(_stretches, file, grammar, places, list(skipped), [line.offset for line in unlabelled])
    return found | dict.fromkeys(_that_add_up([each for some in parallel(read, blocks) for each in some]), TOTAL)


def _has_only_numbers(line: Line, above: list[Line]) -> bool:
    """A total may have no label at all, where every row has one."""
    is_bare = not line.cells[0] and not any(re.search(r"[^\W\d_]", cell) for cell in line.filled)
    return is_bare and len(above) > 1 and all(row.cells[0] for row in above)


def _by_its_shape(line: Line, rows: list[Line], last: list[Line]) -> str | None:
    """For a total at the end that is not the sum, as when a report was filtered."""
    label = next((cell for cell in line.filled[:1] if re.fullmatch(_BARE_LABEL, cell[:200])), None)
    if not (label and rows) or line.offset < rows[-1].offset:
        return None
    at = line.cells.index(label)
    if re.fullmatch(_NO_COMPANY, label) or all(re.search("[0-9]", "".join(row.cells[at : at + 1])) for row in rows):
        return TOTAL
    has_gaps = len(line.filled) < min(len(row.filled) for row in rows)
    return NOT_THE_SUM if has_gaps and len(last) > _ENOUGH_ROWS else None


def _stretches(
    file: Location, grammar: Grammar, places: list[int], skipped: list[int], unlabelled: list[int], block: Span
) -> list[_Stretch]:
    offset, cells = pl.col("offset"), pl.col("cells")
    rows = grammar.rows(as_text(block.read(file)) + "\n").with_columns(offset.cast(pl.Int64) + block.start)
    rows = rows.filter(~offset.is_in(skipped) & (cells.list.join("").str.strip_chars() != ""))
    is_labelled = cells.list.eval(pl.element().str.strip_chars().str.contains(_LABEL)).list.any()
    suspects = rows.with_row_index().filter(is_labelled | offset.is_in(unlabelled))
    values = np.array([[_numbers(rows["cells"], at, mark) for at in places] for mark in _MARKS]).transpose(2, 0, 1)
    nothing, found, start = np.full(values.shape[1:], np.nan), [], 0
    for at, where, own in suspects.select("index", "offset", "cells").iter_rows():
        found.append(_Stretch(at - start, np.nansum(values[start:at], 0), Line.of(where, own), values[at]))
        start = at + 1
    return [*found, _Stretch(len(rows) - start, np.nansum(values[start:], 0), None, nothing)]


def _numbers(cells: pl.Series, at: int, mark: str) -> NDArray[np.float64]:
    text = cells.list.get(at, null_on_oob=True).str.strip_chars().fill_null("")
    is_stored = text.str.starts_with(_STORED_NUMBER)
    text = text.str.strip_prefix(_STORED_NUMBER).str.replace(".", mark, literal=True).zip_with(is_stored, text)
    found = numbers.plain_numbers(text, types.FLOAT, mark)[0]
    if len(others := (found.is_null() & (text != "")).arg_true()):
        found = found.scatter(others, numbers.any_numbers(text.gather(others), types.FLOAT, mark)[0])
    return found.set(found.is_infinite().fill_null(False), None).to_numpy()


def _that_add_up(stretches: list[_Stretch]) -> list[int]:
    """A total is the sum of the rows since the start or since an earlier total, or of those below it."""
    so_far, rows, found = np.zeros_like(stretches[0].sums), 0, list[int]()
    starts, everything = [(so_far, 0)], sum(each.sums for each in stretches)
    for at, each in enumerate(stretches):
        so_far, rows = so_far + each.sums, rows + each.rows
        if not each.line:
            continue
        levels = [starts[0], *starts[1:][-_MOST_LEVELS:]]
        sums = [(so_far - before, rows - count) for before, count in levels if rows > count]
        if found and rows == starts[-1][1] and any(re.search(_STATISTIC, cell) for cell in each.line.filled):
            found.append(each.line.offset)
        elif _is_a_sum(each, [*sums, *_below(stretches, at, everything if not rows else None)]):
            found.append(each.line.offset)
            starts.append((so_far, rows))
        else:
            so_far, rows = so_far + np.nan_to_num(each.values), rows + 1
    return found


def _below(stretches: list[_Stretch], at: int, everything: _Sums | int | None) -> list[tuple[_Sums, int]]:
    """The sums that a total above its rows could be: of its group, or on the first line, of all."""
    end = next((to for to in range(at + 1, len(stretches)) if stretches[to].line), len(stretches) - 1)
    group = stretches[at + 1 : end + 1]
    found = [(np.sum([each.sums for each in group], 0), sum(each.rows for each in group))]
    found += [] if everything is None else [(np.asarray(everything), sum(each.rows for each in stretches))]
    return [(sums, rows) for sums, rows in found if rows > 1]


def _is_a_sum(stretch: _Stretch, options: list[tuple[_Sums, int]]) -> bool:
    if not options:
        return False
    values, sums, rows = stretch.values, np.array([it for it, _ in options]), np.array([it for _, it in options])
    is_whole, size = values == np.round(values), np.abs(values)
    # The rows may have been rounded after they were added.
    rounding = np.minimum(rows[:, None, None] * np.where(is_whole, 0.5, 0.005), size / 2000)
    fits = (np.abs(sums - values) <= np.maximum(rounding, size * 1e-9)) & (size > 0)
    # Small counts agree by chance, and 3 is the sum of the ids 1 and 2.
    is_third = stretch.line is not None and stretch.line.cells[0] == "3"
    telling = fits & ((size >= 100) | ~is_whole) & (rows[:, None, None] > 1)
    all_fit = (fits | ~(size > 0)).all(2) & (fits & ~((values == 3) & is_third)).any(2)
    return bool(telling.any() or all_fit.any())

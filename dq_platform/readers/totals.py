"""Finds totals and subtotals by their sums. A label alone is no proof, since a company may be called Total."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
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
# These may stand beside a group's name, as in East Total. The others are everyday words, and count only by themselves.
_ALSO_IN_A_PHRASE = (
    r"\b(?:(?:sub|sous|zwischen|teil|gesamt|end)-?)?(?:tota(?:l|ls|le|al|les|ux|lt)|summe|gesamt|insgesamt|ergebnis"
    r"|razem|celkem|toplam|yhteensä|összesen|итого?|всего)\b|[合総小总][計计]|합계|소계"
)
WORDS = rf"{_ALSO_IN_A_PHRASE}|\b(?:sum|summa|suma|somme|soma|all|overall)\b"
_BARE_LABEL = rf"^\W*(?i:(?:grand |sub )?(?:{WORDS}))\W*$"
_LABEL = rf"{_BARE_LABEL}|^\W*(?i:(?:grand )?(?:{_ALSO_IN_A_PHRASE})|sum of\b)|(?i:{_ALSO_IN_A_PHRASE})\W*$"
_STATISTIC = r"^(?i:average|avg|mean|median|count|min|max|minimum|maximum)\W*$"
_NO_COMPANY = r"(?i)\W*(?:grand |sub[- ]?)totals?\W*"
_MARKS, _LAST_LINES, _MOST_LEVELS, _ENOUGH_ROWS = ".,", 10, 1000, 5
_STORED_NUMBER = "\x01"
_Sums = NDArray[np.float64]
"""For each decimal mark and each column of numbers."""
_Options = list[tuple[_Sums, int]]
"""Sums that a total could be, each with its number of rows."""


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
    def label(self) -> str | None:
        """The first cell that is, starts with or ends with a word for a total."""
        return next((cell for cell in self.filled if re.search(_LABEL, cell[:200])), None)


@dataclass(frozen=True)
class _Suspect:
    """A line that may be a total."""

    line: Line
    above: Line
    places: Sequence[int]
    values: _Sums
    """NaN where it has no number."""

    @cached_property
    def label(self) -> str:
        """Its word for a total, if it has one."""
        return self.line.label or ""

    @cached_property
    def is_bare(self) -> bool:
        """Whether its label says nothing but total."""
        return bool(re.search(_BARE_LABEL, self.label))

    @property
    def is_a_statistic(self) -> bool:
        """Whether it is labelled as an average or the like."""
        return bool(re.search(_STATISTIC, self.line.filled[0]))

    @property
    def has_gaps(self) -> bool:
        """Whether it has fewer cells filled than the row above."""
        return len(self.line.filled) < len(self.above.filled)

    @property
    def names_its_group(self) -> bool:
        """Whether its label holds a cell of the row above, as East Total does."""
        return any(cell in self.label and not cell.isdigit() for cell in self.above.filled if cell != self.label)

    @cached_property
    def _label_at(self) -> int:
        return self.line.cells.index(self.label) if self.label else -1

    def _differs_at(self, at: int) -> bool:
        return self.line.cells[at : at + 1] != self.above.cells[at : at + 1]

    @property
    def has_own_id(self) -> bool:
        """Whether it has a number or a date of its own before its label, as a row of data has."""
        before = enumerate(self.line.cells[: max(0, self._label_at)])
        return any(re.search("[0-9]", cell) and self._differs_at(at) for at, cell in before)

    def is_one_of(self, options: _Options) -> bool:
        """Tells whether its numbers are one of these sums."""
        if not options:
            return False
        sums, rows = np.array([it for it, _ in options]), np.array([it for _, it in options])[:, None, None]
        values, size = self.values, np.abs(self.values)
        # The rows may have been rounded after they were added.
        unit = np.select([values == np.round(values, digits) for digits in (0, 1)], [1, 0.1], 0.01)
        rounding = np.minimum(rows * unit / 2, size / (200 if self.is_bare else 2000)) * (rows > 1)
        is_an_id = np.array([at < self._label_at for at in self.places]) & (unit == 1)
        fits = (np.abs(sums - values) <= np.maximum(rounding, 1e-9 * size + 1e-9)) & ~is_an_id
        fits &= (size > 0) | (self.is_bare and self.has_gaps) & (rows > 1)
        # Small counts agree by chance, so then each number must fit that is not carried down, as a year is.
        is_telling = fits & ((size >= 100) | (unit < 1)) & (rows > 1)
        may_differ = ~(size > 0) | ~np.array(list(map(self._differs_at, self.places)))
        return bool(is_telling.any() or ((fits | may_differ).all(2) & fits.any(2)).any())


class _Stretch(NamedTuple):
    """The rows up to a line that may be a total, or up to the end of a block."""

    rows: int
    sums: _Sums
    suspect: _Suspect | None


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
    rows = [line for line in last if not line.label]
    unlabelled = [line for line in last[-1:] if _has_only_numbers(line, rows[:-1])]
    suspects = [line for line in (*first, *last[-_LAST_LINES:]) if line.label] + unlabelled
    places = sorted({at for line in suspects for at, cell in enumerate(line.cells) if re.search("[0-9]", cell)})
    found = {line.offset: cause for line in last[-_LAST_LINES:] if (cause := _by_its_shape(line, rows, last))}
    if not places:
        return found
    read = partial(_stretches, file, grammar, places, list(skipped), [line.offset for line in unlabelled])
    stretches = [each for some in parallel(read, blocks) for each in some]
    totals = set(_that_add_up(stretches, last[-1].offset if last else -1, ()))
    # A label that is mostly on rows of data is a category, such as Total loss, and its few sums are chance.
    times = Counter((it.label, it.line.offset in totals) for *_, it in stretches if it)
    if categories := {label for label, _ in times if 0 < times[label, True] < times[label, False]}:
        totals = set(_that_add_up(stretches, last[-1].offset if last else -1, categories))
    return found | dict.fromkeys(totals, TOTAL)


def _has_only_numbers(line: Line, above: list[Line]) -> bool:
    """A total may have no label at all, where every row has one."""
    is_bare = not line.cells[0] and not any(re.search(r"[^\W\d_]", cell) for cell in line.filled)
    return is_bare and len(above) > 1 and all(row.cells[0] for row in above)


def _by_its_shape(line: Line, rows: list[Line], last: list[Line]) -> str | None:
    """For a total at the end that is not the sum, as when a report was filtered."""
    label = line.filled[0]
    if not (rows and re.search(_BARE_LABEL, label[:200])) or line.offset < rows[-1].offset:
        return None
    at = line.cells.index(label)
    is_among_numbers = all(re.search("[0-9]", "".join(row.cells[at : at + 1])) for row in rows)
    if re.fullmatch(_NO_COMPANY, label) or (is_among_numbers and re.search(f"(?i){_ALSO_IN_A_PHRASE}", label)):
        return TOTAL
    has_gaps = len(line.filled) < min(len(row.filled) for row in rows)
    return NOT_THE_SUM if has_gaps and len(last) > _ENOUGH_ROWS else None


def _stretches(
    file: Location, grammar: Grammar, places: list[int], skipped: list[int], unlabelled: list[int], block: Span
) -> list[_Stretch]:
    offset, cells, cell = pl.col("offset"), pl.col("cells"), pl.element().str.strip_chars()
    rows = grammar.rows(as_text(block.read(file)) + "\n").with_columns(offset.cast(pl.Int64) + block.start)
    rows = rows.filter(~offset.is_in(skipped) & (cells.list.join("").str.strip_chars() != ""))
    is_labelled = cells.list.eval(cell.str.contains(f"{_LABEL}|{_STATISTIC}")).list.any()
    suspects = rows.with_row_index().with_columns(above=cells.shift()).filter(is_labelled | offset.is_in(unlabelled))
    values = np.array([[_numbers(rows["cells"], at, mark) for at in places] for mark in _MARKS]).transpose(2, 0, 1)
    found, start = [], 0
    for at, where, own, above in suspects.select("index", "offset", "cells", "above").iter_rows():
        suspect = _Suspect(Line.of(where, own), Line.of(0, above or []), places, values[at])
        if suspect.label or suspect.is_a_statistic or where in unlabelled:
            found.append(_Stretch(at - start, np.nansum(values[start:at], 0), suspect))
            start = at + 1
    return [*found, _Stretch(len(rows) - start, np.nansum(values[start:], 0), None)]


def _numbers(cells: pl.Series, at: int, mark: str) -> NDArray[np.float64]:
    text = cells.list.get(at, null_on_oob=True).str.strip_chars().fill_null("")
    is_stored = text.str.starts_with(_STORED_NUMBER)
    text = text.str.strip_prefix(_STORED_NUMBER).str.replace(".", mark, literal=True).zip_with(is_stored, text)
    found = numbers.plain_numbers(text, types.FLOAT, mark)[0]
    if len(others := (found.is_null() & (text != "")).arg_true()):
        found = found.scatter(others, numbers.any_numbers(text.gather(others), types.FLOAT, mark)[0])
    return found.set(found.is_infinite().fill_null(False), None).to_numpy()


def _that_add_up(stretches: list[_Stretch], last_offset: int, categories: Collection[str]) -> Iterator[int]:
    """A total is the sum of the rows since the start or since an earlier total, or of those below it."""
    so_far, rows, unproven = np.zeros_like(stretches[0].sums), 0, list[_Suspect]()
    starts = [(so_far, 0)]
    for at, (count, sums, it) in enumerate(stretches):
        so_far, rows, unproven = so_far + sums, rows + count, [] if count else unproven
        if not it:
            continue
        is_last, follows_a_total = it.line.offset == last_offset and it.is_bare, starts[1:] and rows == starts[-1][1]
        fewest = 1 if it.is_bare or it.has_gaps or it.names_its_group or starts[1:] else 2
        levels = [starts[0], *starts[1:][-_MOST_LEVELS:]]
        above = [(so_far - before, rows - since) for before, since in levels if rows - since >= fewest]
        may_be_one = not it.is_a_statistic and (is_last or not (it.has_own_id or it.label in categories))
        # Totals by another column, such as for each sex, are shown up by a grand total that leaves them out.
        if is_last and unproven and it.is_one_of([(so_far - np.nansum([u.values for u in unproven], 0), rows)]):
            yield from (each.line.offset for each in (*unproven, it))
        elif may_be_one and it.is_one_of([*above, *_below(stretches, at, is_first=not rows)]):
            starts.append((so_far, rows))
            yield it.line.offset
        elif it.is_a_statistic and follows_a_total:
            yield it.line.offset
        else:
            so_far, rows = so_far + np.nan_to_num(it.values), rows + 1
            unproven = [*unproven[-_MOST_LEVELS:], it] if it.is_bare else []


def _below(stretches: list[_Stretch], at: int, is_first: bool) -> _Options:
    """The sums that a total above its rows could be: of its group, or on the first line, of all."""
    end = next((to for to in range(at + 1, len(stretches)) if stretches[to].suspect), len(stretches) - 1)
    groups = [stretches[at + 1 : end + 1], *([stretches] if is_first else [])]
    found = [(np.sum([each.sums for each in group], 0), sum(each.rows for each in group)) for group in groups]
    return [(sums, rows) for sums, rows in found if rows > 1]

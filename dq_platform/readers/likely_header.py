"""Picks the header out of a file's first rows, when no declared name shows which it is."""

import re
from collections import Counter
from itertools import zip_longest
from statistics import median_high

import polars as pl

from dq_platform.expressions import types
from dq_platform.expressions.types import Type
from dq_platform.model.columns import Column
from dq_platform.readers import cells
from dq_platform.readers.conventions import Convention

_NEARBY = 8
Rows = list[list[str]]


def filled(row: list[str]) -> int:
    """Counts the cells that are not empty."""
    return sum(map(bool, row))


def last_filled(row: list[str]) -> int:
    """Gives the number of the last cell that is not empty, from 1."""
    return max(at for at, cell in enumerate(row, 1) if cell)


def likely_header(rows: Rows) -> list[str]:
    """Gives the first row that is about as full as the table's, unless it is a title with names soon after it."""
    comments = next((at for at, row in enumerate(rows) if not row[0].startswith(("# ", "//"))), 0)
    # The last may be the header itself, as in "# of items,name".
    is_as_wide = comments and len(rows[comments - 1]) == len(rows[comments]) > 1
    is_header = is_as_wide and (is_data(rows[comments]) or not _is_a_note(rows[comments - 1]))
    rows = rows[comments - bool(is_header) :]
    rows = rows[_table_start(rows) :]
    usual, width = median_high(map(filled, rows)), median_high(map(last_filled, rows))
    # A data frame's index has no name.
    at = next(at for at, row in enumerate(rows) if filled(row) + (not row[0] and len(row) == 2) > 0.6 * usual)
    for upper in range(max(0, at - 1), min(at + 1, len(rows) - 2)):
        if _are_one_header(rows[upper], rows[upper + 1], rows[upper + 2 : upper + _NEARBY]):
            return _joined(rows[upper], rows[upper + 1])
    for later in range(at + 1, min(at + _NEARBY, len(rows) - 1)):
        row, below = rows[at], rows[later + 1 : later + _NEARBY]
        is_title = _is_a_pair(row) or last_filled(row) < width
        could_head = filled(rows[later]) >= max(usual, filled(row)) and last_filled(rows[later]) >= width
        if not (is_title or is_data(row)):
            break
        if could_head and not is_data(rows[later]) and (is_title or all(map(is_data, below))):
            at = later
    return rows[at]


def _table_start(rows: Rows) -> int:
    """Where the notes end. They may be longer than the table, and have separators of their own."""
    widest = [width for width, times in Counter(map(last_filled, rows)).items() if times > 2]
    fits = [last_filled(row) >= max(widest, default=0) for row in rows]
    start = next((at for at in range(len(rows)) if fits[at : at + 3] == [True] * 3), 0)
    # With gaps in its last column, a table's own header may stand well above its first full rows.
    names = (at for at in range(start + 1) if fits[at] and not is_data(rows[at]) and not _is_a_note(rows[at]))
    first = next(names, None)
    return 0 if first is None else first - (first > 0 and not _is_a_note(rows[first - 1]))


def _is_a_pair(row: list[str]) -> bool:
    """A label and its value, as in `Region:,North`."""
    return row[0].endswith(":") and not (row[1:] and row[1].endswith(":"))


def _is_a_note(row: list[str]) -> bool:
    is_prose = sum(len(cell.split()) for cell in row) > 4 * filled(row)
    return _is_a_pair(row) or ": " in row[0] or is_prose


def _are_one_header(upper: list[str], lower: list[str], below: Rows) -> bool:
    """Each has names where the other has none, or repeats them as a merged cell does."""
    pairs = list(zip_longest(upper, lower, fillvalue=""))
    own = [at for at, (over, under) in enumerate(pairs) if over and under in ("", over)]
    has_groups = filled(upper) > 1 and any(under and not over for over, under in pairs)
    is_filled_below = all(row[own[0] : own[0] + 1] not in ([], [""]) for row in below) if own else False
    return has_groups and is_filled_below and not (is_data(upper) or is_data(lower) or _is_a_note(upper))


def _joined(upper: list[str], lower: list[str]) -> list[str]:
    names, group = [], ""
    for over, under in zip_longest(upper, lower, fillvalue=""):
        group = over or group
        names.append(f"{group} {under}".strip() if under and under != over else over)
    return names


def is_data(row: list[str]) -> bool:
    """Tells whether a row has numbers, dates or email addresses. Those name no column, bar a run of years or days."""
    text = pl.Series(row, dtype=pl.String)
    if text.str.contains(r"^\S+@\S+\.\w+$").any():
        return True
    text = text.filter(text.str.contains("[0-9]"))
    if numbers := _readable(text, types.FLOAT, ".", ","):
        return not all(re.fullmatch("(?:19|20)[0-9]{2}", number) for number in numbers)
    return 0 < len(_readable(text, types.TIMESTAMP, "dmy", "mdy")) < 3


def _readable(text: pl.Series, kind: Type, *ways: str) -> set[str]:
    readings = (cells.from_text(text, Column(type=kind), Convention(way)).value for way in ways if len(text))
    return {cell for values in readings for cell in text.filter(values.is_not_null())}

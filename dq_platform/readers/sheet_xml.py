"""Gathers cells and shared strings from the events of an XML parser."""

import re
from collections.abc import Collection
from functools import cache, lru_cache
from typing import NamedTuple

from openpyxl.utils.cell import column_index_from_string

from dq_platform import limits
from dq_platform.model.errors import Unreadable

Attributes = dict[str, str]
Cell = tuple[int, str, str, int]
"""Its column from 0, its type as the file names it, what is stored, and its style."""
NUMBER, TEXT, BOOLEAN, ERROR = "n", "str", "b", "e"
UNCALCULATED = "#UNCALCULATED"
_LONGEST_SUM = 300
# The first few control characters stay escaped, which leaves them free to mark cells with.
_ESCAPE = re.compile("_x(?!000[0-2]|[dD][89a-fA-F])([0-9a-fA-F]{4})_")
_column_of = cache(column_index_from_string)
# A formula that is nothing but a sum, or the like, of a range in one column.
_SUM = re.compile(
    r"\+?(?:(?:SUM|AVERAGE|COUNTA?|MIN|MAX)\(|SUBTOTAL\([0-9]+, ?)\$?([A-Z]{1,3})\$?([0-9]+):\$?\1\$?([0-9]+)\)"
)


class Row(NamedTuple):
    """The filled cells of a sheet's row."""

    number: int
    cells: list[Cell]
    total_columns: Collection[int] = ()
    """The columns in which it is a total, by a formula or a table's definition."""
    is_merged_up: bool = False
    """A cell of it is merged with the one above."""


class Area(NamedTuple):
    """The first and last rows of a merged range, from 1, and its first column, from 0."""

    top: int
    bottom: int
    column: int


@lru_cache(maxsize=1024)
def local_name(name: str) -> str:
    """Gives an XML name without its prefix."""
    return name.rpartition(":")[2]


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text) if "_x" in text else text


class CellCollector:
    """Collects rows of cells, or shared strings, as an XML parser calls its three handlers."""

    def __init__(self, strings: list[str], awaits_calculation: bool) -> None:
        self.strings, self._awaits_calculation = strings, awaits_calculation
        self.rows: list[Row] = []
        self._row: list[Cell] = []
        self._cell: Attributes = {}
        self._stored, self._column, self._row_size = "", 0, 0
        self._in_value = self._in_phonetics = self._has_formula = self._has_value = False
        self._number, self._formula, self._in_formula, self._totals = 0, "", False, list[int]()

    def start(self, name: str, attributes: Attributes) -> None:
        """Handles an opening tag."""
        name = local_name(name)
        if name == "c":
            self._cell, self._stored, self._has_formula, self._has_value = attributes, "", False, False
            place = attributes.get("r")
            self._column = _column_of(place.rstrip("0123456789")) if place else self._column + 1
            if self._column > limits.FILE_COLUMNS:
                raise Unreadable(f"The file has more than the limit of {limits.FILE_COLUMNS:,} columns.")
        elif name == "v" or name == "t":
            self._in_value, self._has_value = not self._in_phonetics, True
        elif name == "f":
            self._has_formula, self._in_formula, self._formula = True, True, ""
        elif name == "row" or name == "si":
            self._row, self._stored, self._column, self._row_size = [], "", 0, 0
            self._number, self._totals = int(attributes.get("r", self._number + 1)), []
        elif name == "rPh":
            self._in_phonetics = True

    def characters(self, text: str) -> None:
        """Handles the text between tags."""
        if self._in_value:
            self._stored += text
            self._grow(text)
        elif self._in_formula and len(self._formula) < _LONGEST_SUM:
            self._formula += text

    def end(self, name: str) -> None:
        """Handles a closing tag."""
        name, self._in_value = local_name(name), False
        if name == "c":
            self._end_cell()
        elif name == "f":
            self._in_formula = False
            self._totals += [self._column - 1] if self._adds_its_column() else []
        elif name == "row" and self._row:
            self.rows.append(Row(self._number, self._row, self._totals))
        elif name == "si":
            self.strings.append(_unescaped(self._stored))
        elif name == "rPh":
            self._in_phonetics = False

    def _adds_its_column(self) -> bool:
        """Whether the formula sums other rows of its own column. A running count or a row's total does not."""
        if not (found := _SUM.fullmatch(self._formula)):
            return False
        letters, first, last = found.groups()
        return _column_of(letters) == self._column and not int(first) <= self._number <= int(last)

    def _grow(self, text: str) -> None:
        self._row_size += len(text)
        if self._row_size > limits.ROW_BYTES:
            raise Unreadable(f"A row is longer than the limit of {limits.ROW_BYTES // limits.MIB} MiB.")

    def _end_cell(self) -> None:
        kind, stored = self._cell.get("t", NUMBER), self._stored
        if self._has_formula and self._is_uncalculated(kind):
            kind, stored = ERROR, UNCALCULATED
        elif kind == "s" and stored:
            kind, stored = TEXT, self.strings[int(stored)]
            self._grow(stored)
        elif kind not in (NUMBER, BOOLEAN, ERROR):
            kind, stored = TEXT, _unescaped(stored)
        if stored or kind == ERROR:
            self._row.append((self._column - 1, kind, stored or "#ERROR", int(self._cell.get("s", 0))))

    def _is_uncalculated(self, kind: str) -> bool:
        if not self._stored:
            return not (kind == TEXT and self._has_value)
        # Libraries that cannot calculate store 0, and ask the spreadsheet to calculate on opening.
        return self._awaits_calculation and kind == NUMBER and self._stored == "0"

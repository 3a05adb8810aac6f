"""Reads .xls and .ods workbooks through calamine, which gives their values but not their formats or formulas."""

import datetime
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import python_calamine as calamine

from dq_platform import limits
from dq_platform.lake.location import Location
from dq_platform.model.errors import Unreadable
from dq_platform.readers import archives, sheet_xml, text
from dq_platform.readers.ods_layout import OdsLayout
from dq_platform.readers.sheet_xml import Area, Cell, Row
from dq_platform.readers.workbook import Book, Sheet

_BYTES_A_CELL = 32
_DAMAGED = "The workbook is damaged, cut short or encrypted. Save it again, without a password."


@contextmanager
def opened(file: Location, most_bytes: int) -> Iterator[Book]:
    """Opens a workbook, and turns any sign of damage while it is open into Unreadable."""
    size, layout = file.size() or 0, None
    if file.read(0, 4).startswith(archives.MAGIC) and (size := archives.expanded_size(file)) <= most_bytes:
        with file.open() as stream:
            layout = OdsLayout(stream)
    if max(size, _BYTES_A_CELL * layout.cells if layout else 0) > most_bytes:
        raise Unreadable(text.EXPANDS_TOO_FAR)
    try:
        with file.open() as stream, calamine.CalamineWorkbook.from_filelike(stream) as book:
            yield _Book(book, layout, size, most_bytes)
    except calamine.CalamineError:
        raise Unreadable(_DAMAGED) from None


class _Book(Book):
    """An open .xls or .ods file."""

    def __init__(self, book: calamine.CalamineWorkbook, layout: OdsLayout | None, size: int, most_bytes: int) -> None:
        self._book, self._layout, self.expanded_size, self.most_bytes = book, layout, size, most_bytes
        self.sheets = [
            Sheet(each.name, each.name, each.visible == calamine.SheetVisibleEnum.Visible)
            for each in book.sheets_metadata
            if each.typ == calamine.SheetTypeEnum.WorkSheet
        ]

    def merged_areas(self, sheet: Sheet) -> list[Area]:
        if self._layout:
            return self._layout.merged.get(sheet.name, [])
        ranges = self._book.get_sheet_by_name(sheet.name, load_merged_cells=True).merged_cell_ranges or []
        return [Area(top + 1, bottom + 1, left) for (top, left), (bottom, _) in ranges]

    def stored_rows(self, sheet: Sheet) -> Iterator[Row]:
        found = self._book.get_sheet_by_name(sheet.name, load_merged_cells=False)
        if found.total_width > limits.FILE_COLUMNS:
            raise Unreadable(f"The file has more than the limit of {limits.FILE_COLUMNS:,} columns.")
        rows: Any = found.iter_rows(preserve_errors=True) if found.start else ()
        for number, values in enumerate(rows, 1):
            numbered = enumerate(values, found.start[1] if found.start else 0)
            if cells := [_cell(at, value) for at, value in numbered if value != ""]:
                yield Row(number, cells)


def _cell(column: int, value: Any) -> Cell:
    if isinstance(value, calamine.CellError):
        return column, sheet_xml.ERROR, value.value, 0
    if isinstance(value, bool):
        return column, sheet_xml.BOOLEAN, str(int(value)), 0
    if isinstance(value, int | float):
        return column, sheet_xml.NUMBER, repr(value), 0
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        value = f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    written = value if isinstance(value, str) else value.isoformat()
    return column, sheet_xml.TEXT, written.lstrip("\x01\x02"), 0

"""Writes a sheet's cells as CSV. A control character, which XML cannot hold, marks those that are more than text."""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import islice

from dq_platform import limits
from dq_platform.expressions import types
from dq_platform.expressions.types import Type
from dq_platform.model.dataset import Dataset
from dq_platform.readers import floats, number_formats, sheet_xml
from dq_platform.readers.header import Layout
from dq_platform.readers.sheet_xml import Cell
from dq_platform.readers.workbook import Sheet, Workbook

NUMBER_MARK, ERROR_MARK = "\x01", "\x02"


def top(book: Workbook, sheet: Sheet) -> list[list[str]]:
    """Gives the rows that may hold the header, as they show."""
    rows, size = [], 0
    for row in islice(book.rows(sheet), limits.TITLE_LINES + 1):
        found = {cell[0]: _written(book, cell, types.STRING).lstrip(ERROR_MARK).strip() for cell in row}
        rows.append([found.get(at, "") for at in range(max(found) + 1)])
        if (size := size + sum(map(len, found.values()))) > limits.ROW_BYTES:
            break
    return rows


def body(dataset: Dataset, book: Workbook, rows: Iterable[list[Cell]], layout: Layout) -> Iterator[list[str]]:
    """Gives the rows below the header, with each cell written as its column's type needs."""
    declared = {
        layout.positions[slot.index]: slot.spec.type for slot in dataset.slots if slot.index in layout.positions
    }
    width = layout.named_width
    for row in rows:
        found = [""] * layout.width
        for cell in row:
            written = _written(book, cell, declared.get(cell[0], types.STRING))
            if cell[0] < width:
                found[cell[0]] = written
            elif written.strip():
                found[width:] = ["", written]
        yield found


def _written(book: Workbook, cell: Cell, wanted: Type) -> str:
    _, kind, stored, style = cell
    if kind == sheet_xml.TEXT:
        return stored
    if kind != sheet_xml.NUMBER:
        return ERROR_MARK + stored if kind == sheet_xml.ERROR else "TRUE" if stored in ("1", "true") else "FALSE"
    number, format = float(stored), number_formats.parse(book.number_formats.get(style, "General"))
    if format.has_date or format.has_time:
        return number_formats.moment(number, format, book.starts_in_1904) or ERROR_MARK + stored
    if wanted == types.STRING:
        return number_formats.shown(number, format)
    if len(stored) > 15 and abs(number) < 1e9 and (rounded := floats.to_15_digits(number)) == float(f"{number:.12g}"):
        number = rounded  # noise, even in a column with room for it
    digits = floats.exact_digits(number, wanted.scale) if wanted.is_exact else floats.shortest(number)
    return NUMBER_MARK + digits if wanted.is_number and "." in digits else digits


def as_csv(rows: Iterable[list[str]]) -> bytes:
    """Writes rows as CSV in UTF-8."""
    out = io.StringIO()
    csv.writer(out).writerows(rows)
    return out.getvalue().encode()

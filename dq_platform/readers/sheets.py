"""Reads a workbook's sheet as blocks of typed rows.

The sheet is copied once to CSV, so that headers and rows obey the same rules and any process can read any block.
"""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import islice

import polars as pl

from dq_platform.expressions import types
from dq_platform.lake.location import Location
from dq_platform.model.columns import MALFORMED_TEXT, ROW_CAUSE, Column
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Unreadable
from dq_platform.readers import cells, exports, footers, other_workbooks, sheet_copy, spans, text, workbook
from dq_platform.readers.blocks import WHOLE_ROW, Survey
from dq_platform.readers.conventions import Convention
from dq_platform.readers.csv_file import BLOCK_BYTES, CsvReader, with_our_quoting
from dq_platform.readers.header import Layout, find_layout
from dq_platform.readers.names import Names, Supplied
from dq_platform.readers.sheet_copy import ERROR_MARK, NUMBER_MARK
from dq_platform.readers.spans import ParallelMap, Span
from dq_platform.readers.workbook import Book, Sheet


@dataclass(frozen=True)
class SheetReader(CsvReader):
    """The reader of a sheet's copy in CSV, which knows the marks for stored numbers and errors."""

    sheet: str = ""
    leads: Sequence[tuple[int, int]] = ((0, 0),)
    """Lines of the copy, each with how far the sheet's row numbers are ahead from there on."""
    has_lines = False

    @property
    def section(self) -> str:
        """The sheet's name."""
        return self.sheet

    def _restored(self, texts: pl.DataFrame, data: bytes) -> pl.DataFrame:
        """Any text fits a string column, so an error there fails the row as a whole."""
        places, cell = self.layout.positions, pl.exclude(WHOLE_ROW)
        strings = [slot.index for slot in self.dataset.slots if slot.spec.type == types.STRING]
        errors = (pl.col(str(places[index])).str.starts_with(ERROR_MARK) for index in strings if index in places)
        is_broken = pl.any_horizontal(False, *errors).fill_null(False)
        row = pl.concat_str([pl.col(str(at)).fill_null("") for at in sorted(places.values())], separator=",")
        whole = pl.when(is_broken).then(row).otherwise(MALFORMED_TEXT.value)
        cause = pl.when(is_broken).then(pl.lit("has a spreadsheet's error in a text column"))
        return texts.with_columns(
            pl.when(~is_broken).then(cell).name.keep(),
            whole.str.replace_all(f"[{NUMBER_MARK}{ERROR_MARK}]", "").alias(MALFORMED_TEXT.value),
            pl.coalesce(ROW_CAUSE.value, cause),
        )

    def surplus_cells(self, survey: Survey) -> int:
        """Gives 0, as this format has no surplus cells."""
        return 0

    def _typed(self, raw: pl.Series, column: Column, convention: Convention, is_bare: bool) -> cells.Cells:
        is_number, is_error = (raw.str.starts_with(mark).fill_null(False) for mark in (NUMBER_MARK, ERROR_MARK))
        written = raw.str.strip_chars_start(NUMBER_MARK + ERROR_MARK)
        written = pl.select(exports.restored(pl.lit(written))).to_series() if self.is_export else written
        typed = cells.from_mixed(written.set(is_error, None), is_number, column, convention)
        if not is_error.any():
            return typed
        return replace(
            typed, text=written, unreadable=is_error if typed.unreadable is None else is_error | typed.unreadable
        )


def opened(format: str, file: Location, most_bytes: int | None = None) -> AbstractContextManager[Book]:
    """Opens a workbook, and turns any sign of damage while it is open into Unreadable."""
    return (workbook if format == "xlsx" else other_workbooks).opened(file, most_bytes or text.most_expanded(file))  # type: ignore[no-any-return]


def open_sheet(
    dataset: Dataset,
    format: str,
    file: Location,
    name: str | None,
    scratch: Location,
    parallel: ParallelMap,
    supplied: Supplied,
) -> SheetReader:
    """Copies the sheet of this name, or else the one that the dataset fits, into `scratch`, and gives its reader."""
    dataset, copy = with_our_quoting(dataset), scratch / "sheet.csv"
    with opened(format, file) as book, copy.create() as out:
        sheet, layout, above = _chosen(dataset, book, name or dataset.files.sheet, supplied)
        totals, leads = sheet_copy.write_body(dataset, book, islice(book.rows(sheet), above, None), layout, out)
    blocks, _ = spans.split(copy, Span(0, copy.size() or 0), layout.grammar, BLOCK_BYTES, parallel)
    layout = replace(layout, body_start=0)
    not_rows = footers.find(copy, layout, blocks, parallel, totals)
    return SheetReader(dataset, copy, layout, tuple(blocks), not_rows, sheet.name, leads)


def visible_tops(format: str, file: Location) -> dict[str, list[list[str]]]:
    """Gives the first rows of each visible sheet that has any, by its name."""
    with opened(format, file) as book:
        visible = (sheet for sheet in book.sheets if sheet.is_visible)
        tops = {sheet.name: [row for row, _ in sheet_copy.top(book, sheet) if any(row)] for sheet in visible}
    return {name: top for name, top in tops.items() if top}


def fitting(dataset: Dataset, format: str, file: Location) -> list[str]:
    """Names the visible sheets that `source.sheet` stands for, less those that have none of the declared columns."""
    pattern, declared = (dataset.files.sheet or "").casefold(), Names(dataset)
    named = {
        name: max(len(declared.candidates(row)) for row in top) if dataset.files.header else len(declared.slots)
        for name, top in visible_tops(format, file).items()
        if fnmatchcase(name.strip().casefold(), pattern)
    }
    if not (most := max(named.values(), default=0)):
        raise Unreadable(f"No visible sheet that fits `source.sheet` ({dataset.files.sheet}) has a declared column.")
    if odd := [name for name, columns in named.items() if 0 < 2 * columns <= most]:
        raise Unreadable(
            f"Sheet '{odd[0]}' has only some of the columns that the others have, and may be a summary. "
            "Hide it, or give `source.sheet` a pattern that leaves it out, such as 2026*."
        )
    return [name for name, columns in named.items() if columns]


def _chosen(dataset: Dataset, book: Book, wanted: str | None, supplied: Supplied) -> tuple[Sheet, Layout, int]:
    named = [sheet for sheet in book.sheets if wanted and sheet.name.strip().casefold() == wanted.strip().casefold()]
    if wanted and not named:
        raise Unreadable(f"The workbook has no sheet '{wanted}'. Set `source.sheet` to one of {_names(book.sheets)}.")
    candidates = [sheet for sheet in named if sheet.name == wanted] or named
    found, refusals = [], []
    for sheet in candidates or [sheet for sheet in book.sheets if sheet.is_visible]:
        if top := sheet_copy.top(book, sheet):
            try:
                found.append((sheet, *_layout(dataset, top, supplied)))
            except Unreadable as refusal:
                refusals.append(f"Sheet '{sheet.name}': {refusal}")
    if len(found) == 1:
        return found[0]
    if found:
        rivals = _names(sheet for sheet, *_ in found)
        raise Unreadable(f'The sheets {rivals} could each be the table. Name one in `source.sheet`, or all with "*".')
    causes = " ".join(refusals[:3]) or "The sheet is empty: it has no header and no rows."
    if wanted or len(book.sheets) == 1:
        raise Unreadable(causes)
    raise Unreadable(f"No visible sheet can be read; `source.sheet` can name one of {_names(book.sheets)}. {causes}")


def _names(sheets: Iterable[Sheet]) -> str:
    return ", ".join(f"'{sheet.name}'{'' if sheet.is_visible else ' (hidden)'}" for sheet in islice(sheets, 30))


def _layout(dataset: Dataset, top: list[tuple[list[str], bool]], supplied: Supplied) -> tuple[Layout, int]:
    """Also how many rows come before the body."""
    width = max(len(row) for row, _ in top) if dataset.files.header else 0
    head = sheet_copy.as_csv([" ".join(cell.split()) for cell in row] + [""] * (width - len(row)) for row, _ in top)
    layout = find_layout(dataset, head, supplied, [line for line, (_, is_merged_up) in enumerate(top) if is_merged_up])
    above = head.count(b"\n", 0, layout.body_start)
    if not layout.names:
        return layout, above
    # Two unnamed columns follow. What stands beside the table goes in the second: the first would mark a split number.
    names = (*layout.names[: layout.named_width], "", "")
    return replace(layout, names=names, width=len(names)), above

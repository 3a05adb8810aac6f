"""Reads a workbook's sheet as blocks of typed rows.

The sheet is copied once to CSV, so that headers and rows obey the same rules and any process can read any block.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import polars as pl

from dq_platform.expressions import types
from dq_platform.lake.location import Location
from dq_platform.model.columns import MALFORMED_TEXT, Column
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Unreadable
from dq_platform.readers import cells, sheet_copy, spans, text, workbook
from dq_platform.readers.blocks import Survey
from dq_platform.readers.csv_file import BLOCK_BYTES, CsvReader
from dq_platform.readers.header import Layout, Supplied, find_layout
from dq_platform.readers.sheet_copy import ERROR_MARK, NUMBER_MARK
from dq_platform.readers.spans import ParallelMap, Span
from dq_platform.readers.workbook import Sheet, Workbook

_ROWS_AT_A_TIME = 16


@dataclass(frozen=True)
class SheetReader(CsvReader):
    """The reader of a sheet's copy in CSV, which knows the marks for stored numbers and errors."""

    has_lines = False

    def _restored(self, texts: pl.DataFrame) -> pl.DataFrame:
        """Any text fits a string column, so an error there fails the row as a whole."""
        places, malformed = self.layout.positions, MALFORMED_TEXT.value
        strings = [slot.index for slot in self.dataset.slots if slot.spec.type == types.STRING]
        errors = (pl.col(str(places[index])).str.starts_with(ERROR_MARK) for index in strings if index in places)
        is_broken = pl.any_horizontal(False, *errors).fill_null(False)
        row = pl.concat_str([pl.col(str(at)).fill_null("") for at in sorted(places.values())], separator=",")
        whole = pl.when(is_broken).then(row).otherwise(malformed).str.replace_all(f"[{NUMBER_MARK}{ERROR_MARK}]", "")
        return (
            super()
            ._restored(texts)
            .with_columns(pl.when(~is_broken).then(pl.exclude(malformed)).name.keep(), whole.alias(malformed))
        )

    def surplus_cells(self, survey: Survey) -> int:
        """Gives 0, as this format has no surplus cells."""
        return 0

    def _typed(self, raw: pl.Series, column: Column, convention: str | None, is_bare: bool) -> cells.Cells:
        is_number, is_error = (raw.str.starts_with(mark).fill_null(False) for mark in (NUMBER_MARK, ERROR_MARK))
        written = raw.str.strip_chars_start(NUMBER_MARK + ERROR_MARK)
        typed = cells.from_mixed(written.set(is_error, None), is_number, column, convention)
        if not is_error.any():
            return typed
        return replace(
            typed, text=written, unreadable=is_error if typed.unreadable is None else is_error | typed.unreadable
        )


def open_sheet(
    dataset: Dataset, file: Location, scratch: Location, parallel: ParallelMap, supplied: Supplied = ()
) -> SheetReader:
    """Chooses the sheet, copies it into `scratch` as CSV, and gives its reader."""
    # The copy's quotes and separator are ours, so neither is in doubt.
    source = dataset.files.model_copy(update={"separator": ",", "rows_in_cells": True})
    settings: dict[str, Any] = {name: getattr(dataset, name) for name in Dataset.model_fields} | {"source": source}
    dataset = Dataset.model_construct(**settings)
    copy = scratch / "sheet.csv"
    with workbook.opened(file) as book, copy.create() as out:
        sheet, layout, above = _chosen(dataset, book, supplied)
        rows = sheet_copy.body(dataset, book, islice(book.rows(sheet), above, None), layout)
        while some := list(islice(rows, _ROWS_AT_A_TIME)):
            out.write(sheet_copy.as_csv(some))
            if out.tell() > book.most_bytes:
                raise Unreadable(text.EXPANDS_TOO_FAR)
    blocks = spans.split(copy, Span(0, copy.size() or 0), layout.grammar, BLOCK_BYTES, parallel)
    return SheetReader(dataset, copy, replace(layout, body_start=0), tuple(blocks))


def visible_tops(file: Location) -> dict[str, list[list[str]]]:
    """Gives the first rows of each visible sheet that has any, by its name."""
    with workbook.opened(file) as book:
        tops = {sheet.name: list(filter(any, sheet_copy.top(book, sheet))) for sheet in book.sheets if sheet.is_visible}
    return {name: top for name, top in tops.items() if top}


def _chosen(dataset: Dataset, book: Workbook, supplied: Supplied) -> tuple[Sheet, Layout, int]:
    wanted = dataset.files.sheet
    named = [sheet for sheet in book.sheets if wanted and sheet.name.strip().casefold() == wanted.strip().casefold()]
    if wanted and not named:
        raise Unreadable(f"The workbook has no sheet '{wanted}'. Set `source.sheet` to one of {_names(book.sheets)}.")
    candidates = [sheet for sheet in named if sheet.name == wanted] or named
    fitting, refusals = [], []
    for sheet in candidates or [sheet for sheet in book.sheets if sheet.is_visible]:
        if top := sheet_copy.top(book, sheet):
            try:
                fitting.append((sheet, *_layout(dataset, top, supplied)))
            except Unreadable as refusal:
                refusals.append(f"Sheet '{sheet.name}': {refusal}")
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        rivals = _names(sheet for sheet, *_ in fitting)
        raise Unreadable(f"The sheets {rivals} could each be the table. Name one in `source.sheet`.")
    causes = " ".join(refusals[:3]) or "The sheet is empty: it has no header and no rows."
    if wanted or len(book.sheets) == 1:
        raise Unreadable(causes)
    raise Unreadable(f"No visible sheet can be read; `source.sheet` can name one of {_names(book.sheets)}. {causes}")


def _names(sheets: Iterable[Sheet]) -> str:
    return ", ".join(f"'{sheet.name}'{'' if sheet.is_visible else ' (hidden)'}" for sheet in islice(sheets, 30))


def _layout(dataset: Dataset, top: list[list[str]], supplied: Supplied) -> tuple[Layout, int]:
    """Also how many rows come before the body."""
    width = max(map(len, top)) if dataset.files.header else 0
    head = sheet_copy.as_csv([" ".join(cell.split()) for cell in row] + [""] * (width - len(row)) for row in top)
    layout = find_layout(dataset, head, supplied)
    above = head.count(b"\n", 0, layout.body_start)
    if not layout.names:
        return layout, above
    # Two unnamed columns follow. What stands beside the table goes in the second: the first would mark a split number.
    names = (*layout.names[: layout.named_width], "", "")
    return replace(layout, names=names, width=len(names)), above

"""Reads a CSV file as blocks of typed rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import polars as pl

from dq_platform import limits
from dq_platform.expressions import types
from dq_platform.lake.location import Location
from dq_platform.model.columns import MALFORMED_TEXT, Column
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Unreadable
from dq_platform.model.sources import AUTO, NONE
from dq_platform.readers import cells, exports, footers, quoting, spans, text
from dq_platform.readers.blocks import WHOLE_ROW, Assumptions, Background, FileReader, Survey, guessed, with_shape
from dq_platform.readers.conventions import Convention
from dq_platform.readers.grammar import as_text
from dq_platform.readers.header import HEAD_BYTES, Layout, find_layout
from dq_platform.readers.names import Match, Supplied
from dq_platform.readers.rows import any_rows, split_rows
from dq_platform.readers.spans import ParallelMap, Span

BLOCK_BYTES = 10 * limits.MIB
_SAMPLE_BYTES = 16_384


def with_our_quoting(dataset: Dataset) -> Dataset:
    """Gives the dataset with the settings for a CSV copy that we wrote, in which nothing is in doubt."""
    settings = {"separator": ",", "quote": '"', "escape": NONE, "rows_in_cells": True}
    return dataset.changed(source=dataset.files.model_copy(update=settings))


@dataclass(frozen=True)
class CsvReader(FileReader):
    """The reader of a CSV file in UTF-8."""

    dataset: Dataset
    file: Location
    layout: Layout
    spans: tuple[Span, ...]
    not_rows: Mapping[int, str]
    """The lines that are totals or notes, by their offset, each with its cause."""
    has_lines = True
    """Whether the lines of `file` are those that the sender sees."""

    @classmethod
    def open(
        cls, dataset: Dataset, file: Location, parallel: ParallelMap, supplied: Supplied = (), scale: float = 1
    ) -> "CsvReader":
        """Finds the file's header, cuts the rest into blocks, and finds the lines that are not rows."""
        head, source, size = file.read(0, HEAD_BYTES), dataset.files, int(scale * BLOCK_BYTES)
        layout = find_layout(dataset, head, supplied)
        grammar, body = layout.grammar, Span(layout.body_start, file.size() or 0)
        first_lines = as_text(head[body.start : body.start + _SAMPLE_BYTES]).splitlines()
        is_in_doubt = source.quote == AUTO and grammar.quote == '"' and not layout.is_export
        if is_in_doubt and quoting.are_single_quoted(first_lines, grammar.separator):
            raise Unreadable(quoting.SINGLE_QUOTES)
        blocks, has_backslashes = spans.split(file, body, grammar, size, parallel)
        if has_backslashes and source.escape == AUTO and not layout.is_export:
            grammar, blocks = quoting.with_best_escape(file, body, (grammar, blocks), size, parallel)
            layout = replace(layout, grammar=grammar)
        return cls(dataset, file, layout, tuple(blocks), footers.find(file, layout, blocks, parallel))

    @property
    def blocks(self) -> int:
        """The number of blocks."""
        return len(self.spans)

    @property
    def match(self) -> Match:
        """Where the file has the declared columns."""
        return self.layout.match

    @property
    def is_export(self) -> bool:
        """Whether the file is a quarantine export."""
        return self.layout.is_export

    def guess(self, background: Background) -> Assumptions:
        """Guesses from a sample, unless the file is so small that a second reading costs little."""
        return guessed(self.dataset, background) if self.blocks < 2 else self.guess_from_sample(background)

    def guess_from_sample(self, background: Background) -> Assumptions:
        """Guesses the conventions and the width of rows from the file's first rows."""
        start = self.layout.body_start
        sample = Span(start, start + self.file.read(start, _SAMPLE_BYTES).rfind(b"\n") + 1)
        _, survey = replace(self, spans=(sample,)).read(0, guessed(self.dataset, background))
        return with_shape(self, guessed(self.dataset, background, survey), survey)

    def surplus_cells(self, survey: Survey) -> int:
        """Gives the number of cells that every row has beyond the header. A lone row has none."""
        return max(0, (survey.shape.fewest_cells or 0) - self.layout.width) if survey.rows > 1 else 0

    def read(self, block: int, assumed: Assumptions) -> tuple[pl.DataFrame, Survey]:
        """Reads one block as typed rows, and surveys it."""
        span, layout = self.spans[block], self.layout
        data = span.read(self.file)
        not_rows = {at - span.start: cause for at, cause in self.not_rows.items() if span.start <= at < span.end}
        try:
            rows = split_rows(data, self.dataset, layout, assumed, not_rows)
        except text.BrokenBlock as broken:
            line = text.line_at(self.file, span.start + broken.offset)
            return pl.DataFrame(), Survey(unreadable=broken.message.format(line=line))
        texts = self._restored(rows.cells, data)
        may_have_escapes = self.dataset.files.escape == AUTO and not self.is_export and b"\\" in data
        columns, votes = [], {}
        for slot in self.dataset.slots:
            position = layout.positions.get(slot.index)
            raw = texts[MALFORMED_TEXT.value].clear(len(texts)) if position is None else texts[str(position)]
            typed = self._typed(raw, slot.spec, assumed.conventions[slot.index], rows.is_bare)
            is_text = slot.spec.type == types.STRING
            if may_have_escapes and is_text and quoting.has_escapes(typed.value, layout.grammar.separator):
                return pl.DataFrame(), Survey(unreadable=quoting.UNTOLD_ESCAPES.format(column=slot.name))
            columns += typed.columns(slot)
            votes[slot.index] = typed.votes
        return texts.select(*columns, *WHOLE_ROW).rechunk(), Survey(len(texts), votes, rows.shape)

    def row_offsets(self, data: bytes, assumed: Assumptions) -> pl.Series:
        """Gives the byte at which each row starts, in the bytes of one block."""
        offsets = any_rows(data.decode(), self.dataset, self.layout, assumed, {}).offsets
        assert offsets is not None
        return offsets

    def _restored(self, texts: pl.DataFrame, data: bytes) -> pl.DataFrame:
        """Takes off what keeps a spreadsheet from reshaping a cell: an export's apostrophe, or the form ="007"."""
        cell = pl.exclude(WHOLE_ROW)
        if self.is_export:
            return texts.with_columns(exports.restored(cell))
        is_wrapped = b"=" in data and b'="' in data
        return texts.with_columns(cell.str.replace(r'^\s*="([^"]*)"\s*$', "$1")) if is_wrapped else texts

    def _typed(self, raw: pl.Series, column: Column, convention: Convention, is_bare: bool) -> cells.Cells:
        return cells.from_text(raw, column, convention, is_bare)

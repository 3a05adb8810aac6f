"""Reads a CSV file as blocks of typed rows."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import polars as pl

from dq_platform import limits
from dq_platform.lake.location import Location
from dq_platform.model.columns import MALFORMED_TEXT, Column
from dq_platform.model.dataset import Dataset
from dq_platform.model.records import Heading
from dq_platform.readers import cells, exports, spans, text
from dq_platform.readers.blocks import Assumptions, Earlier, Survey, guessed_conventions
from dq_platform.readers.header import HEAD_BYTES, Layout, Supplied, find_layout, headings_of
from dq_platform.readers.rows import row_offsets, split_rows
from dq_platform.readers.spans import ParallelMap, Span

BLOCK_BYTES = 24 * limits.MIB
_SAMPLE_BYTES = 16_384


@dataclass(frozen=True)
class CsvReader:
    """The reader of a CSV file in UTF-8."""

    dataset: Dataset
    file: Location
    layout: Layout
    spans: tuple[Span, ...]
    has_lines = True
    """Whether the lines of `file` are those that the sender sees."""

    @classmethod
    def open(cls, dataset: Dataset, file: Location, parallel: ParallelMap, supplied: Supplied = ()) -> "CsvReader":
        """Finds the file's header, and cuts the rest into blocks."""
        layout = find_layout(dataset, file.read(0, HEAD_BYTES), supplied)
        body = Span(layout.body_start, file.size() or 0)
        return cls(dataset, file, layout, tuple(spans.split(file, body, layout.grammar, BLOCK_BYTES, parallel)))

    @property
    def blocks(self) -> int:
        """The number of blocks."""
        return len(self.spans)

    @property
    def drift(self) -> tuple[str, ...]:
        """Notes on how the header differs from the declaration."""
        return self.layout.drift

    @property
    def headings(self) -> tuple[Heading, ...]:
        """The columns that the file has, declared or not."""
        return headings_of(self.dataset, self.layout.names, self.layout.positions)

    @property
    def is_export(self) -> bool:
        """Whether the file is a quarantine export."""
        return self.layout.is_export

    @property
    def own_slots(self) -> Collection[int]:
        """The slots of the declared columns that the file has."""
        return self.layout.positions.keys()

    def guess(self, earlier: Earlier) -> Assumptions:
        """Guesses from a sample, unless the file is so small that a second reading costs little."""
        if self.blocks < 2:
            return Assumptions(guessed_conventions(self.dataset, Survey(), earlier))
        return self.guess_from_sample(earlier)

    def guess_from_sample(self, earlier: Earlier) -> Assumptions:
        """Guesses the conventions and the surplus cells from the file's first rows."""
        blind = Assumptions(guessed_conventions(self.dataset, Survey(), earlier))
        start = self.layout.body_start
        sample = Span(start, start + self.file.read(start, _SAMPLE_BYTES).rfind(b"\n") + 1)
        _, survey = replace(self, spans=(sample,)).read(0, blind)
        return Assumptions(guessed_conventions(self.dataset, survey, earlier), self.surplus_cells(survey))

    def surplus_cells(self, survey: Survey) -> int:
        """Gives the number of cells that every row has beyond the header. A lone row has none."""
        return max(0, (survey.fewest_cells or 0) - self.layout.width) if survey.rows > 1 else 0

    def read(self, block: int, assumed: Assumptions) -> tuple[pl.DataFrame, Survey]:
        """Reads one block as typed rows, and surveys it."""
        span, layout = self.spans[block], self.layout
        data = self.file.read(span.start, span.end - span.start)
        try:
            rows = split_rows(
                data, self.dataset, layout, layout.width + assumed.surplus_cells, block == self.blocks - 1
            )
        except text.BrokenBlock as broken:
            line = text.line_at(self.file, span.start + broken.offset)
            return pl.DataFrame(), Survey(unreadable=broken.message.format(line=line))
        texts = self._restored(rows.cells)
        columns, votes = [], {}
        for slot in self.dataset.slots:
            position = layout.positions.get(slot.index)
            raw = texts[MALFORMED_TEXT.value].clear(len(texts)) if position is None else texts[str(position)]
            typed = self._typed(raw, slot.spec, assumed.conventions[slot.index], rows.is_bare)
            columns += typed.columns(slot)
            votes[slot.index] = typed.votes
        survey = Survey(len(texts), votes, rows.short, rows.fewest_cells)
        return texts.select(*columns, MALFORMED_TEXT.value).rechunk(), survey

    def row_offsets(self, data: bytes, assumed: Assumptions) -> pl.Series:
        """Gives the byte at which each row starts, in the bytes of one block."""
        return row_offsets(data, self.dataset, self.layout, self.layout.width + assumed.surplus_cells)

    def _restored(self, texts: pl.DataFrame) -> pl.DataFrame:
        return texts.with_columns(exports.restored(pl.exclude(MALFORMED_TEXT.value))) if self.is_export else texts

    def _typed(self, raw: pl.Series, column: Column, convention: str | None, is_bare: bool) -> cells.Cells:
        return cells.from_text(raw, column, convention, is_bare)

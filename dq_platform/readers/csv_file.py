"""A CSV file as blocks of typed rows."""

from dataclasses import dataclass, replace

import polars as pl

from dq_platform.lake.location import Location
from dq_platform.model import limits
from dq_platform.model.columns import MALFORMED_TEXT, Column
from dq_platform.model.dataset import Dataset
from dq_platform.model.records import Heading
from dq_platform.readers import cells, exports, spans, text
from dq_platform.readers.blocks import Assumptions, Earlier, Survey, guessed_conventions
from dq_platform.readers.header import HEAD_BYTES, Layout, find_layout, headings_of
from dq_platform.readers.rows import split_rows
from dq_platform.readers.spans import ParallelMap, Span

BLOCK_BYTES = 24 * limits.MIB
_SAMPLE_BYTES = 16_384


@dataclass(frozen=True)
class CsvReader:
    dataset: Dataset
    file: Location
    layout: Layout
    spans: tuple[Span, ...]

    @classmethod
    def open(cls, dataset: Dataset, file: Location, parallel: ParallelMap) -> "CsvReader":
        layout = find_layout(dataset, file.read(0, HEAD_BYTES))
        body = Span(layout.body_start, file.size() or 0)
        return cls(dataset, file, layout, tuple(spans.split(file, body, layout.grammar, BLOCK_BYTES, parallel)))

    @property
    def blocks(self) -> int:
        return len(self.spans)

    @property
    def drift(self) -> tuple[str, ...]:
        return self.layout.drift

    @property
    def headings(self) -> tuple[Heading, ...]:
        return headings_of(self.dataset, self.layout.names, self.layout.positions)

    @property
    def is_export(self) -> bool:
        return self.layout.is_export

    def guess(self, earlier: Earlier) -> Assumptions:
        blind = Assumptions(guessed_conventions(self.dataset, Survey(), earlier))
        if self.blocks < 2:
            return blind
        start = self.layout.body_start
        sample = Span(start, start + self.file.read(start, _SAMPLE_BYTES).rfind(b"\n") + 1)
        _, survey = replace(self, spans=(sample,)).read(0, blind)
        return Assumptions(guessed_conventions(self.dataset, survey, earlier), self.surplus_cells(survey))

    def surplus_cells(self, survey: Survey) -> int:
        return max(0, (survey.fewest_cells or 0) - self.layout.width) if survey.rows > 1 else 0

    def read(self, block: int, assumed: Assumptions) -> tuple[pl.DataFrame, Survey]:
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

    def _restored(self, texts: pl.DataFrame) -> pl.DataFrame:
        return texts.with_columns(exports.restored(pl.exclude(MALFORMED_TEXT.value))) if self.is_export else texts

    def _typed(self, raw: pl.Series, column: Column, convention: str | None, is_bare: bool) -> cells.Cells:
        return cells.from_text(raw, column, convention, is_bare)

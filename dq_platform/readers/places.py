"""Finds the file and the line that a row of a delivery came from."""

from bisect import bisect_right
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from dq_platform.readers import text
from dq_platform.readers.blocks import Reader, ScanSummary
from dq_platform.readers.csv_file import CsvReader
from dq_platform.readers.json_lines import JsonLinesReader
from dq_platform.readers.parts import PartsReader

_TextReader = CsvReader | JsonLinesReader


class RowPlaces:
    """Turns row numbers, which run through a whole delivery, into places in its files."""

    def __init__(self, reader: PartsReader, summary: ScanSummary) -> None:
        self._reader, self._summary = reader, summary
        self._rows_before = [0, *accumulate(summary.block_rows)]
        self._first_lines: dict[int, list[int]] = {}
        self._row_lines: dict[int, NDArray[np.uint32] | range] = {}

    @property
    def files(self) -> list[tuple[str, int]]:
        """Each file's name and its number of data rows, in the order of reading. Empty files are included."""
        before = [self._rows_before[block] for block in self._reader.starts]
        rows = {part.name: before[at + 1] - before[at] for at, part in enumerate(self._reader.parts)}
        return [(name, rows.get(name, 0)) for name in self._reader.names]

    def of(self, row: int) -> str:
        """Gives the place of a row, counted from 1, such as `part-1.csv line 3` or `part-1.parquet row 2`."""
        if not 1 <= row <= self._rows_before[-1]:
            raise IndexError(f"The delivery has no row {row}.")
        block = bisect_right(self._rows_before, row - 1) - 1
        at, own_block = self._reader.locate(block)
        part = self._reader.parts[at]
        if not isinstance(part.reader, _TextReader) or not part.reader.has_lines:
            return f"{part.name} row {row - self._rows_before[block - own_block]}"
        if block not in self._row_lines:
            self._row_lines[block] = self._lines_of_rows(part.reader, own_block, self._summary.block_rows[block])
        lines_above = int(self._row_lines[block][row - 1 - self._rows_before[block]])
        return f"{part.name} line {self._first_line(at, part.reader, own_block) + lines_above}"

    def _first_line(self, at: int, reader: _TextReader, block: int) -> int:
        """The line on which a block starts. No block's lines are counted twice."""
        if at not in self._first_lines:
            self._first_lines[at] = [text.line_at(reader.file, reader.spans[0].start)]
        known = self._first_lines[at]
        while len(known) <= block:
            known.append(known[-1] + _count_line_ends(_bytes_of(reader, len(known) - 1)))
        return known[block]

    def _lines_of_rows(self, reader: _TextReader, block: int, rows: int) -> NDArray[np.uint32] | range:
        """For each row of a block, how many of the block's lines are above it."""
        data = _bytes_of(reader, block)
        if _count_line_ends(data) + (not data.endswith((b"\n", b"\r"))) == rows:
            return range(rows)  # each line is a row, so nothing need be parsed
        content = np.frombuffer(data, np.uint8)
        is_end, is_return = content == ord("\n"), content == ord("\r")
        is_end[:-1] |= is_return[:-1] & ~is_end[1:]
        offsets = reader.row_offsets(data, self._summary.assumed).to_numpy()
        return np.searchsorted(np.flatnonzero(is_end), offsets).astype(np.uint32)


def places_of(reader: Reader, summary: ScanSummary) -> RowPlaces | None:
    """Gives the places of a scanned delivery's rows, or None for a lone file.

    `reader` is the one that `OpenDelivery` gave, without processors. The scratch folder must outlive the result's use.
    """
    return RowPlaces(reader, summary) if isinstance(reader, PartsReader) and reader.names else None


def _bytes_of(reader: _TextReader, block: int) -> bytes:
    return reader.spans[block].read(reader.file)


def _count_line_ends(data: bytes) -> int:
    return data.count(b"\n") + (data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0)

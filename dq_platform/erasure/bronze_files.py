"""Finds the rows of erased subjects in bronze, and puts placeholders in their places."""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import polars as pl
import pyarrow as pa

from dq_platform.engines.base import Engine
from dq_platform.erasure import placeholders
from dq_platform.lake.delivery import DeliveredFile
from dq_platform.lake.location import Location
from dq_platform.model.columns import MALFORMED_TEXT, ROW
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Unreadable
from dq_platform.model.merge import Merge
from dq_platform.readers import blocks, text
from dq_platform.readers.blocks import Background, FileReader, Reader, ScanSummary
from dq_platform.readers.delivery import OpenDelivery, open_delivery
from dq_platform.readers.parts import PartsReader
from dq_platform.validation.compute import Compute
from dq_platform.validation.erased import Erased, unfiltered


def lenient(dataset: Dataset) -> Dataset:
    """The dataset with every row and no column required, which reads the files of an earlier `schema_v` too."""
    columns = {name: spec.model_copy(update={"required": False}) for name, spec in dataset.columns.items()}
    return unfiltered(dataset).changed(columns=columns, key=[], mode="append", merge=Merge())


@dataclass(frozen=True)
class BronzeCopy:
    """One version's files, opened."""

    dataset: Dataset
    files: Sequence[DeliveredFile]
    background: Background
    engine: Engine
    scratch: Location
    opened: OpenDelivery
    reader: Reader
    summary: ScanSummary

    @classmethod
    def open(
        cls, dataset: Dataset, files: Sequence[DeliveredFile], background: Background, engine: Engine, scratch: Location
    ) -> "BronzeCopy | None":
        """None if they are gone, or cannot be read as the dataset's."""
        if not files or any(file.location.size() is None for file in files):
            return None
        try:
            opened = open_delivery(dataset.as_read, files, scratch)
            reader = opened.reader(engine.map)

            def surveys(assumed: blocks.Assumptions) -> list[blocks.Survey]:
                return engine.map(lambda block: reader.read(block, assumed)[1], range(reader.blocks))

            return cls(
                dataset, files, background, engine, scratch, opened, reader, blocks.settle(reader, background, surveys)
            )
        except Unreadable:
            return None

    def rows_of(self, erased: Erased, compute: Compute) -> list[int]:
        """The numbers of the rows that have a subject's values."""
        return erased.in_delivery(self.engine, self.dataset, compute.processed(self.reader, self.dataset), self.summary)

    def rows_at(self, numbers: Collection[int], compute: Compute) -> Iterator[pl.DataFrame]:
        """The rows with these numbers, as they would be served."""
        reader, starts = compute.processed(self.reader, self.dataset), [0, *accumulate(self.summary.block_rows)]
        for block in sorted({bisect_right(starts, row - 1) - 1 for row in numbers if 0 < row <= self.summary.rows}):
            rows = blocks.numbered(reader.read(block, self.summary.assumed)[0], starts[block])
            yield rows.filter(pl.col(ROW.value).is_in(list(numbers)))

    def _by_file(self, numbers: Collection[int]) -> Iterator[tuple[int, FileReader, placeholders.Doomed]]:
        """The parts that have some of these rows, each by its place among the opened ones."""
        starts, doomed = [0, *accumulate(self.summary.block_rows)], [list[int]() for _ in self.summary.block_rows]
        for row in sorted(row for row in numbers if 0 < row <= self.summary.rows):
            doomed[block := bisect_right(starts, row - 1) - 1].append(row - 1 - starts[block])
        readers: Any = (
            [it.reader for it in self.reader.parts] if isinstance(self.reader, PartsReader) else [self.reader]
        )
        for at, reader in enumerate(readers):
            own, doomed = doomed[: reader.blocks], doomed[reader.blocks :]
            if any(own):
                yield at, reader, own

    def _file_of(self, at: int) -> DeliveredFile | None:
        """None for a part of a zip or of a workbook."""
        if not self.files[1:]:
            return None if self.opened.names else self.files[0]
        return next((file for file in self.files if file.name == self.opened.parts[at].name), None)

    def files_with(self, numbers: Collection[int]) -> list[Location]:
        """The files that have some of these rows."""
        found = []
        for at, _, _ in self._by_file(numbers):
            own, around = (
                self._file_of(at),
                [file for file in self.files if self.opened.parts[at].name.startswith(file.name)],
            )
            found += [file.location for file in ([own] if own else around or self.files)]
        return list(dict.fromkeys(found))

    def without(self, numbers: Collection[int]) -> dict[Location, Location]:
        """For each file that can be written without these rows, such a copy in scratch."""
        copies = {}
        for at, reader, doomed in self._by_file(numbers):
            if (file := self._file_of(at)) and placeholders.can_write(opened := self.opened.parts[at].file):
                codec, copy = text.codec_of(file.location), self.scratch / f"rewritten-{at}"
                try:
                    with (
                        copy.create() as plain,
                        closing(pa.CompressedOutputStream(plain, codec)) if codec else nullcontext(plain) as target,
                    ):
                        placeholders.write(opened, reader, self.summary.assumed, doomed, target)
                except (
                    pa.ArrowInvalid,
                    pa.ArrowNotImplementedError,
                    pa.ArrowTypeError,
                ):  # a type that Arrow cannot write
                    continue
                copies[file.location] = copy
        files = [replace(file, location=copies.get(file.location, file.location)) for file in self.files]
        # What only an erased row settled, such as the order of day and month, stays settled.
        known = {name: set(ways.values()) for name, ways in self.summary.conventions.items()}
        background = replace(self.background, conventions={**self.background.conventions, **known})
        again = copies and self.open(self.dataset, files, background, self.engine, self.scratch / "again")
        return copies if again and again._checksum(numbers) == self._checksum(numbers) else {}

    def _checksum(self, numbers: Collection[int]) -> tuple[int, int]:
        """Of how the other rows read."""
        reader, summary, gone = self.reader, self.summary, list(numbers)
        starts, names = [0, *accumulate(summary.block_rows)], [slot.value.value for slot in reader.dataset.slots]

        def of_block(block: int) -> int:
            rows = blocks.numbered(reader.read(block, summary.assumed)[0], starts[block])
            others = rows.filter(~pl.col(ROW.value).is_in(gone)).select(
                ROW.value, pl.col(MALFORMED_TEXT.value).is_null(), *names
            )
            return int(others.hash_rows().cast(pl.UInt128).sum())

        return summary.rows, sum(self.engine.map(of_block, range(reader.blocks)))

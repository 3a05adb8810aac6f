"""Reads the files of a delivery as one, and fills in the columns that their folders give."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import polars as pl

from dq_platform.model.columns import MALFORMED_TEXT, Slot
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Unreadable
from dq_platform.model.records import Heading
from dq_platform.readers import cells
from dq_platform.readers.blocks import Assumptions, Background, FileReader, Survey
from dq_platform.readers.csv_file import CsvReader
from dq_platform.readers.names import heading_of

_NOTES_SHOWN = 20


@contextmanager
def naming(name: str | None) -> Iterator[None]:
    """Puts a file's name, if one is given, before the message of an Unreadable."""
    try:
        yield
    except Unreadable as error:
        if name is None:
            raise
        error.args = (f"{name}: {error}",)
        raise


@dataclass(frozen=True)
class Part:
    """One file of a delivery, ready to be read."""

    name: str
    reader: FileReader
    filled: Mapping[int, str | None]
    """By slot, what its folders say of the columns that it lacks."""

    @property
    def headings(self) -> list[Heading]:
        """The file's columns, then those that its folders give."""
        return [*self.reader.headings, *(heading_of(slot.name) for slot in self._slots)]

    @property
    def _slots(self) -> list[Slot]:
        return [slot for slot in self.reader.dataset.slots if slot.index in self.filled]

    def read(self, block: int, assumed: Assumptions) -> tuple[pl.DataFrame, Survey]:
        """Reads one of the file's blocks, with its folders' values in every row that is not malformed."""
        rows, survey = self.reader.read(block, assumed)
        if survey.unreadable or not self.filled:
            return rows, survey
        # Each value is typed once, and then spread over the rows.
        spread = rows.select(pl.when(pl.col(MALFORMED_TEXT.value).is_null()).then(pl.lit(0, pl.UInt32))).to_series()
        votes = dict(survey.votes)
        for slot in self._slots:
            cell = pl.Series([self.filled[slot.index]], dtype=pl.String)
            typed = cells.from_text(cell, slot.spec, assumed.conventions[slot.index])
            fields = cell.to_frame().with_columns(typed.columns(slot)).drop(cell.name).select(pl.all().gather(spread))
            rows = rows.with_columns(fields.with_columns(pl.col(slot.unreadable.value).fill_null(False)))
            votes[slot.index] = +Counter({way: count * spread.count() for way, count in typed.votes.items()})
        return rows, replace(survey, votes=votes)


@dataclass(frozen=True)
class PartsReader:
    """A reader whose blocks are those of several files, in order."""

    dataset: Dataset
    parts: tuple[Part, ...]
    names: tuple[str, ...]
    """Of all the delivery's files, the empty ones too. There are none for a lone file, which messages do not name."""

    @cached_property
    def starts(self) -> list[int]:
        """The number of each part's first block, and then the number of blocks."""
        return [0, *accumulate(part.reader.blocks for part in self.parts)]

    @property
    def blocks(self) -> int:
        """The number of blocks in all the files."""
        return self.starts[-1]

    @property
    def drift(self) -> list[str]:
        """The files' notes, each given once. One that only some files have says which."""
        files: dict[str, list[str]] = {}
        for part in self.parts:
            for note in part.reader.drift:
                files.setdefault(note, []).append(part.name)
        notes = [note + _where(names, len(self.parts)) for note, names in files.items()]
        more = [f"further notes on single files: {len(notes) - _NOTES_SHOWN:,}"] if notes[_NOTES_SHOWN:] else []
        return [*notes[:_NOTES_SHOWN], *more, *self._mixed_types()]

    @property
    def headings(self) -> list[Heading]:
        """Every column that some file has, as the first such file has it."""
        first: dict[str, Heading] = {}
        for heading in (heading for part in self.parts for heading in part.headings):
            first.setdefault(heading.identity, heading)
        return list(first.values())

    @property
    def is_export(self) -> bool:
        """Whether the files are quarantine exports."""
        return all(part.reader.is_export for part in self.parts)

    @property
    def section(self) -> str:
        """The names of the sheets or arrays that the rows are in."""
        return "\n".join(filter(None, (part.reader.section for part in self.parts)))

    @property
    def omits_unused(self) -> bool:
        """Whether the files name only the columns that their rows use."""
        return all(part.reader.omits_unused for part in self.parts)

    def _mixed_types(self) -> list[str]:
        stored = {heading for part in self.parts for heading in part.reader.headings if heading.type}
        kinds = Counter(identity for identity, _ in {(heading.identity, heading.type) for heading in stored})
        mixed = [heading.label for heading in self.headings if kinds[heading.identity] > 1]
        return [f"columns that the files store as different types: {', '.join(mixed[:_NOTES_SHOWN])}"] if mixed else []

    def locate(self, block: int) -> tuple[int, int]:
        """Gives the number of the part that a block is in, and the block's number within that part."""
        at = bisect_right(self.starts, block) - 1
        return at, block - self.starts[at]

    def guess(self, background: Background) -> Assumptions:
        """Guesses from the file with the most blocks."""
        reader = max((part.reader for part in self.parts), key=lambda reader: reader.blocks)
        # Its own guess is blind if it is small, but a wrong one would have all the files read twice.
        if isinstance(reader, CsvReader) and self.blocks > 1:
            return reader.guess_from_sample(background)
        return reader.guess(background)

    def surplus_cells(self, survey: Survey) -> int:
        """Gives the number of cells that every row of every file has beyond its own header."""
        return (survey.shape.fewest_cells or 1) - 1 if survey.rows > 1 else 0

    def read(self, block: int, assumed: Assumptions) -> tuple[pl.DataFrame, Survey]:
        """Reads one block of one file."""
        at, own_block = self.locate(block)
        part = self.parts[at]
        rows, survey = part.read(own_block, assumed)
        if survey.unreadable:
            return rows, replace(survey, unreadable=f"{part.name}: {survey.unreadable}") if self.names else survey
        # Headers differ in width, so cells are counted as if each had one column. A lone row counts too, since other
        # files may have more.
        fewest = 1 + part.reader.surplus_cells(replace(survey, rows=2)) if survey.rows else None
        return rows, replace(survey, shape=survey.shape._replace(fewest_cells=fewest))


def _where(names: list[str], files: int) -> str:
    if len(names) == files:
        return ""
    return f" (in {names[0]} and {len(names) - 1:,} more)" if names[1:] else f" (in {names[0]})"

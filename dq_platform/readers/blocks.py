"""Defines what every format gives an engine: blocks of typed rows, and surveys of them that add up."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Protocol

import polars as pl

from dq_platform.expressions.tree import Expr
from dq_platform.model import clock
from dq_platform.model.columns import MALFORMED_TEXT, ROW, ROW_CAUSE
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Unreadable
from dq_platform.model.fields import fingerprint
from dq_platform.model.records import Heading, Numbering
from dq_platform.readers import conventions
from dq_platform.readers.conventions import AMBIGUOUS, Convention, Votes
from dq_platform.readers.names import Match

WHOLE_ROW = (MALFORMED_TEXT.value, ROW_CAUSE.value)
"""The fields that stand in for the cells of a row that has none."""
_ENOUGH_FULL_ROWS = 10


@dataclass(frozen=True)
class Background:
    """What a delivery is read against."""

    conventions: Mapping[str, Collection[str]] = field(default_factory=dict)
    """By column, those of the dataset's promoted versions."""
    year: int = field(default_factory=lambda: clock.now().year)
    """That of its arrival, so that a two-digit year reads the same whenever it is read again."""


class Shape(NamedTuple):
    """Counts the rows of a CSV file by their cells. All but `fewest_cells` leave out rows that are malformed anyway."""

    full: int = 0
    short: int = 0
    padded: int = 0
    """Full rows whose last cell is empty."""
    fewest_cells: int | None = None

    @property
    def lost_separators(self) -> bool:
        """Whether the short rows are a fault, and not the writer's way with empty cells at the end."""
        if self.short == 1:
            return self.padded > 0 or self.full >= _ENOUGH_FULL_ROWS
        return 0 < self.short < self.padded or 0 < 100 * self.short <= self.full


@dataclass(frozen=True)
class Survey:
    """What reading one block found out, besides its rows."""

    rows: int = 0
    votes: dict[int, Votes] = field(default_factory=dict)
    shape: Shape = Shape()  # noqa: RUF009
    unreadable: str | None = None
    filtered: int = 0


@dataclass(frozen=True)
class Assumptions:
    """The conventions and the row width that blocks are read with, which only the whole delivery can settle."""

    conventions: dict[int, Convention]
    surplus_cells: int = 0
    short_rows_fail: bool = True


class Reader(Protocol):
    """Gives a delivery's rows as blocks, which can be read in any order and in any process."""

    @property
    def dataset(self) -> Dataset:
        """The dataset whose columns the rows have."""

    @property
    def blocks(self) -> int:
        """The number of blocks."""

    @property
    def drift(self) -> Sequence[str]:
        """Notes on how the delivery differs from the declaration."""

    @property
    def headings(self) -> Sequence[Heading]:
        """The columns that the delivery has, declared or not."""

    @property
    def is_export(self) -> bool:
        """Whether the rows were set aside before. They get no vote, or dissenters would now be the majority."""

    @property
    def section(self) -> str:
        """The names of the sheets or arrays that the rows are in, if they have any."""

    @property
    def omits_unused(self) -> bool:
        """Whether the format names only the columns that the rows use."""

    def read(self, block: int, assumed: Assumptions) -> tuple[pl.DataFrame, Survey]:
        """Reads one block as rows with the dataset's `fields`, and surveys it.

        ROW is there only after processors, and counts within the block.
        """

    def guess(self, background: Background) -> Assumptions:
        """Gives the assumptions for a first reading."""

    def surplus_cells(self, survey: Survey) -> int:
        """Gives the number of cells that every row has beyond the header, from a survey of all the blocks."""


class FileReader(ABC):
    """The base of the readers of a single file."""

    dataset: Dataset
    omits_unused: ClassVar[bool] = False
    """Whether the format names only the columns that the file's rows use."""

    @property
    @abstractmethod
    def blocks(self) -> int:
        """The number of blocks."""

    @property
    @abstractmethod
    def match(self) -> Match:
        """Where the file has the declared columns."""

    @abstractmethod
    def read(self, block: int, assumed: Assumptions) -> tuple[pl.DataFrame, Survey]:
        """Reads one block as typed rows, and surveys it."""

    @property
    def drift(self) -> Sequence[str]:
        """Notes on how the file differs from the declaration."""
        return self.match.drift

    @property
    def headings(self) -> Sequence[Heading]:
        """The columns that the file has, declared or not."""
        return self.match.headings

    @property
    def is_export(self) -> bool:
        """Whether the file is a quarantine export."""
        return False

    @property
    def section(self) -> str:
        """The name of the sheet or array that the rows are in, if it has one."""
        return ""

    def guess(self, background: Background) -> Assumptions:
        """Guesses the conventions from earlier versions alone."""
        return guessed(self.dataset, background)

    def surplus_cells(self, survey: Survey) -> int:
        """Gives the number of cells that every row has beyond the header, which only CSV can have."""
        return 0


@dataclass(frozen=True)
class ScanSummary:
    """What reading a whole delivery settled and counted."""

    assumed: Assumptions
    block_rows: list[int]
    conventions: dict[str, dict[str, str]]
    drift: list[str]
    filtered: int = 0
    section: str = ""

    @property
    def numbering(self) -> Numbering:
        """How the rows were numbered."""
        return Numbering(self.rows, self.section and fingerprint(self.section))

    @property
    def rows(self) -> int:
        """The number of data rows, including those that a processor filtered out."""
        return sum(self.block_rows)


def value_fields(dataset: Dataset) -> list[Expr]:
    """Lists the fields that hold a row's typed values and its number."""
    return [*(slot.value for slot in dataset.slots), ROW]


def numbered(rows: pl.DataFrame, rows_before: int) -> pl.DataFrame:
    """Numbers a block's rows, going on from the rows before it."""
    if ROW.value in rows:
        return rows.with_columns(pl.col(ROW.value) + rows_before)
    return rows.with_columns(
        pl.int_range(rows_before + 1, rows_before + len(rows) + 1, dtype=pl.Int64).alias(ROW.value)
    )


def guessed(dataset: Dataset, background: Background, sample: Survey | None = None) -> Assumptions:
    """Guesses each column's convention from earlier versions, and from a sample's votes if there is one."""
    votes, earlier = sample.votes if sample else {}, background.conventions
    ways = {
        slot.index: conventions.first_guess(slot, votes.get(slot.index, Counter()), earlier.get(slot.name, ()))
        for slot in dataset.slots
    }
    return Assumptions({index: Convention(way, dataset.files.locale, background.year) for index, way in ways.items()})


def merged(surveys: Sequence[Survey]) -> Survey:
    """Adds up the surveys of several blocks, and raises Unreadable if one of them is."""
    votes: dict[int, Votes] = {}
    for survey in surveys:
        if survey.unreadable:
            raise Unreadable(survey.unreadable)
        for index, cast in survey.votes.items():
            votes.setdefault(index, Counter()).update(cast)
    full, short, padded, fewest = zip(Shape(), *(survey.shape for survey in surveys), strict=True)
    shape = Shape(sum(full), sum(short), sum(padded), min(filter(None, fewest), default=None))
    return Survey(sum(survey.rows for survey in surveys), votes, shape)


def settle(reader: Reader, background: Background, read_all: Callable[[Assumptions], Sequence[Survey]]) -> ScanSummary:
    """Reads a delivery on a guess, and again in the rare case that the whole of it says otherwise."""
    assumed = reader.guess(background)
    while (summary := _conclude(reader, read_all(assumed), assumed, background)).assumed != assumed:
        assumed = summary.assumed
    return summary


def with_shape(reader: Reader, assumed: Assumptions, whole: Survey) -> Assumptions:
    """Corrects what was assumed about the width of rows, by a survey of them."""
    if (surplus := reader.surplus_cells(whole)) != assumed.surplus_cells:
        return replace(assumed, surplus_cells=surplus)
    return replace(assumed, short_rows_fail=whole.shape.lost_separators) if whole.shape.short else assumed


def _conclude(reader: Reader, surveys: Sequence[Survey], assumed: Assumptions, background: Background) -> ScanSummary:
    whole, block_rows = merged(surveys), [survey.rows for survey in surveys]
    if (reshaped := with_shape(reader, assumed, whole)) != assumed:
        return ScanSummary(reshaped, block_rows, {}, [])  # rows taken for malformed have not voted
    settled, reported = dict(assumed.conventions), {}
    for slot in reader.dataset.as_read.slots:
        ballots = conventions.ballots(slot, whole.votes.get(slot.index, Counter()), reader.is_export)
        known = background.conventions.get(slot.name, ())
        if reader.is_export and len(known) == 1:
            ballots = Counter({AMBIGUOUS: ballots.total()})
        if way := conventions.settle(slot, ballots, known):
            settled[slot.index] = settled[slot.index]._replace(way=way)
            reported[slot.name] = {str(conventions.setting_for(slot)): way}
    short = 0 if assumed.short_rows_fail else whole.shape.short
    drift = [*reader.drift, *([f"rows that stop before the last column: {short:,}"] if short else [])]
    filtered = sum(survey.filtered for survey in surveys)
    return ScanSummary(replace(assumed, conventions=settled), block_rows, reported, drift, filtered, reader.section)

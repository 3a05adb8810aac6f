"""Defines what every format gives an engine: blocks of typed rows, and surveys of them that add up."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import polars as pl

from dq_platform.expressions.tree import Expr
from dq_platform.model.columns import ROW
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Unreadable
from dq_platform.model.records import Heading
from dq_platform.readers import conventions
from dq_platform.readers.conventions import AMBIGUOUS, Votes
from dq_platform.readers.numbers import CURRENCY

Earlier = Mapping[str, Collection[str]]
"""By column, the conventions of the dataset's promoted versions."""


@dataclass(frozen=True)
class Survey:
    """What reading one block found out, besides its rows."""

    rows: int = 0
    votes: dict[int, Votes] = field(default_factory=dict)
    short_rows: int = 0
    fewest_cells: int | None = None
    unreadable: str | None = None
    filtered: int = 0


@dataclass(frozen=True)
class Assumptions:
    """The conventions and the row width that blocks are read with, which only the whole delivery can settle."""

    conventions: dict[int, str | None]
    surplus_cells: int = 0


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

    def read(self, block: int, assumed: Assumptions) -> tuple[pl.DataFrame, Survey]:
        """Reads one block as rows with the dataset's `fields`, and surveys it.

        ROW is there only after processors, and counts within the block.
        """

    def guess(self, earlier: Earlier) -> Assumptions:
        """Gives the assumptions for a first reading."""

    def surplus_cells(self, survey: Survey) -> int:
        """Gives the number of cells that every row has beyond the header, from a survey of all the blocks."""


class FileReader(Reader, Protocol):
    """The reader of a single file."""

    @property
    def own_slots(self) -> Collection[int]:
        """The slots of the declared columns that the file itself has."""


@dataclass(frozen=True)
class ScanSummary:
    """What reading a whole delivery settled and counted."""

    assumed: Assumptions
    block_rows: list[int]
    conventions: dict[str, dict[str, str]]
    drift: list[str]
    filtered: int = 0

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


def guessed_conventions(dataset: Dataset, survey: Survey, earlier: Earlier) -> dict[int, str | None]:
    """Guesses each column's convention from a sample's votes and from earlier versions."""
    return {
        slot.index: conventions.first_guess(slot, survey.votes.get(slot.index, Counter()), earlier.get(slot.name, ()))
        for slot in dataset.slots
    }


def merged(surveys: Sequence[Survey]) -> Survey:
    """Adds up the surveys of several blocks, and raises Unreadable if one of them is."""
    votes: dict[int, Votes] = {}
    for survey in surveys:
        if survey.unreadable:
            raise Unreadable(survey.unreadable)
        for index, cast in survey.votes.items():
            votes.setdefault(index, Counter()).update(cast)
    fewest = min((survey.fewest_cells for survey in surveys if survey.fewest_cells), default=None)
    return Survey(sum(s.rows for s in surveys), votes, sum(s.short_rows for s in surveys), fewest)


def settle(reader: Reader, earlier: Earlier, read_all: Callable[[Assumptions], Sequence[Survey]]) -> ScanSummary:
    """Reads a delivery on a guess, and again in the rare case that the whole of it says otherwise."""
    assumed = reader.guess(earlier)
    while (summary := _conclude(reader, read_all(assumed), assumed, earlier)).assumed != assumed:
        assumed = summary.assumed
    return summary


def _conclude(reader: Reader, surveys: Sequence[Survey], assumed: Assumptions, earlier: Earlier) -> ScanSummary:
    whole, block_rows = merged(surveys), [survey.rows for survey in surveys]
    surplus = reader.surplus_cells(whole)
    if surplus != assumed.surplus_cells:
        # Rows taken for malformed have not voted.
        return ScanSummary(Assumptions(assumed.conventions, surplus), block_rows, {}, [])
    settled, reported = dict(assumed.conventions), {}
    for slot in reader.dataset.as_read.slots:
        votes = whole.votes.get(slot.index, Counter())
        signs = sorted(name.removeprefix(CURRENCY) for name in votes if name.startswith(CURRENCY))
        if len(signs) > 1:
            raise Unreadable(
                f"Column {slot.name} mixes currency signs ({', '.join(signs)}). Give the currency its own column."
            )
        ballots = Counter({way: count for way, count in votes.items() if not way.startswith(CURRENCY)})
        known = earlier.get(slot.name, ())
        if reader.is_export and len(known) == 1:
            ballots = Counter({AMBIGUOUS: ballots.total()})
        if way := conventions.settle(slot, ballots, known):
            settled[slot.index] = way
            reported[slot.name] = {str(conventions.setting_for(slot)): way}
    short = [f"rows that stop before the last column: {whole.short_rows:,}"] if whole.short_rows else []
    filtered = sum(survey.filtered for survey in surveys)
    return ScanSummary(Assumptions(settled, surplus), block_rows, reported, [*reader.drift, *short], filtered)

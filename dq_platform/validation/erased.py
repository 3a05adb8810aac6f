"""Tells the rows of erased subjects by keyed digests of their values, and keeps them out of a scan."""

import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import TypeVar

import polars as pl

from dq_platform.engines.base import BatchFrame, DuplicateSearch, Engine, Relation, Scan, StageFunction
from dq_platform.expressions import tree, types
from dq_platform.lake.location import Location
from dq_platform.model.columns import MALFORMED_TEXT, ROW, Slot
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Unreadable
from dq_platform.model.fields import loose_name
from dq_platform.model.processors import Filter
from dq_platform.model.records import DataFile, Numbering
from dq_platform.readers import blocks
from dq_platform.readers.blocks import Reader, ScanSummary

T = TypeVar("T")
SHORTEST_TEXT = 6
"""A shorter value, like a number, is likely to be in other rows by chance."""
CELL = r"""[^,;|"\t\r\n{}\[\]]+"""
_COUNT = tree.column("counted", types.INTEGER)


def slot_named(dataset: Dataset, name: str) -> Slot | None:
    """The column that is served or declared under this name, or that has it as an alias."""
    for slots in (dataset.slots, dataset.as_read.slots):
        for slot in slots:
            if slot.name.lower() == name.lower():
                return slot
    return next((it for it in dataset.as_read.slots if loose_name(name) in map(loose_name, it.spec.aliases)), None)


def _as_text(values: pl.Series) -> pl.Series:
    """The same for a value under any type that its column may be widened to."""
    if values.dtype.is_temporal():
        return values.cast(pl.Datetime("us", getattr(values.dtype, "time_zone", None))).to_physical().cast(pl.String)
    text = values.cast(pl.String)
    return text.str.replace(r"\.0*$|(\.\d*[1-9])0*$", "$1") if values.dtype.is_decimal() else text


def joined(columns: Sequence[pl.Series]) -> pl.Series:
    """One text for each row's values in these columns, or null if one is missing."""
    texts = [pl.lit(_as_text(each)) for each in columns]
    parts = texts if len(texts) == 1 else [part for text in texts for part in (text.str.len_bytes(), pl.lit(":"), text)]
    return pl.select(pl.concat_str(parts)).to_series()


def in_any_case(texts: pl.Series) -> pl.Series:
    """The form in which values are compared where a column has `case`, which it may be given after an erasure."""
    return "\0" + texts.str.to_lowercase()


def digest(key: bytes, text: str) -> str:
    """The keyed digest of a subject's values."""
    return hashlib.blake2b(text.encode(), digest_size=16, key=key).hexdigest()


@dataclass(frozen=True)
class ErasedRows:
    """The rows that one erasure found in a version's files in bronze."""

    numbering: Numbering
    numbers: Collection[int]
    only_by_number: bool
    """Whether some would not be found again by their values."""


@dataclass(frozen=True)
class Erased:
    """A dataset's erased subjects, and the rows of theirs that bronze has had."""

    key: bytes = field(default=b"", repr=False)
    digests: Mapping[tuple[str, ...], Collection[str]] = field(default_factory=dict)
    """By the columns whose values make up a subject."""
    rows: Mapping[str, Sequence[ErasedRows]] = field(default_factory=dict)
    """By version."""
    named_by: Collection[str] = ()
    """The columns by which people have named subjects."""

    def slots_in(self, dataset: Dataset) -> set[int]:
        """The indexes of the columns that subjects are told by."""
        return {slot.index for names in self.digests for name in names if (slot := slot_named(dataset, name))}

    def _is_one(self, texts: pl.Series, digests: Collection[str]) -> pl.Series:
        known = [text for text in texts.drop_nulls().unique().to_list() if digest(self.key, text) in digests]
        return texts.is_in(known).fill_null(False)

    def among(self, dataset: Dataset, values: Callable[[Slot], pl.Series | None], raw: pl.Series) -> pl.Series:
        """Whether each row is a subject's, by its `values`, or else by a cell in the `raw` text of a malformed row."""
        found = pl.repeat(False, len(raw), eager=True)
        for names, digests in self.digests.items():
            slots = [slot_named(dataset, name) for name in names]
            columns = [each for slot in slots if slot and (each := values(slot)) is not None]
            if len(columns) == len(names):
                has_case = any(slot and slot.spec.case for slot in slots)
                found |= self._is_one(in_any_case(joined(columns)) if has_case else joined(columns), digests)
            if len(slots) == 1 and slots[0] and slots[0].spec.type == types.STRING and raw.count():
                cells = raw.str.extract_all(CELL).to_frame("cell").with_row_index().drop_nulls().explode("cell")
                cell = pl.col("cell").str.strip_chars().str.normalize("NFC")
                texts = cells.select(
                    pl.when(cell.str.len_chars() >= SHORTEST_TEXT, cell.str.contains(r"\pL")).then(cell)
                ).to_series()
                texts = in_any_case(texts) if slots[0].spec.case else texts
                found = found.scatter(cells["index"].filter(self._is_one(texts, digests)), True)
        return found

    def in_delivery(self, engine: Engine, dataset: Dataset, reader: Reader, summary: ScanSummary) -> list[int]:
        """The numbers of the subjects' rows. The reader must have the dataset's processors, less its filters."""
        starts = [0, *accumulate(summary.block_rows)]

        def in_block(block: int) -> list[int]:
            rows = blocks.numbered(reader.read(block, summary.assumed)[0], starts[block])
            found = self.among(dataset, lambda slot: rows[slot.value.value], rows[MALFORMED_TEXT.value])
            return list(rows[ROW.value].filter(found))

        return [row for rows in engine.map(in_block, range(reader.blocks)) for row in rows] if reader.blocks else []

    def placeholders(self, version: str, now: Numbering) -> Collection[int]:
        """The numbers of a version's rows that were erased before."""
        erased = self.rows.get(version, ())
        if any(each.only_by_number and not each.numbering.fits(now) for each in erased):
            raise Unreadable(
                "Rows were erased from this file, and it reads as other rows now, so it is not known which those are. "
                "Read it with the earlier `source` settings."
            )
        return {row for each in erased if each.numbering.fits(now) for row in each.numbers}


def unfiltered(dataset: Dataset) -> Dataset:
    """The dataset without the processors that drop rows, which bronze keeps all the same."""
    if not any(isinstance(step, Filter) for step in dataset.flow.steps):
        return dataset
    return dataset.changed(processors=[each for each in dataset.processors if each.type != "filter_rows"])


def _outside(numbers: pl.Series, function: Callable[[pl.DataFrame], T], rows: pl.DataFrame) -> T:
    return function(rows.filter(~pl.col(ROW.value).is_in(numbers.implode())))


class Filtered(Scan):
    """A scan without some rows, which count as filtered."""

    def __init__(self, scan: Scan, numbers: Collection[int], engine: Engine, scratch: Location) -> None:
        self._scan, self._numbers = scan, pl.Series("row", sorted(numbers), pl.Int64)
        (scratch / "erased.parquet").write_parquet(self._numbers.to_frame())
        self._gone = engine.table(Relation("erased", scratch, ["erased.parquet"], {"row": ROW})).stored()
        present = scan.rows().only(ROW).join(self._gone, [ROW], "semi").summary({_COUNT: tree.count_if(tree.TRUE)})
        self.summary = replace(scan.summary, filtered=scan.summary.filtered + int(present[_COUNT]))

    def dropped(self) -> BatchFrame:
        """The rows that are left out."""
        return self._scan.rows().join(self._gone, [ROW], "semi")

    def rows(self, without: BatchFrame | None = None) -> BatchFrame:
        return self._scan.rows(self._gone.union(without) if without else self._gone)

    def duplicate_candidates(self, searches: Sequence[DuplicateSearch]) -> BatchFrame:
        # The scan would index the keys of all its rows. The staged files are indexed on first use instead.
        unindexed = [replace(each, staged_into=None) for each in searches]
        return self._scan.duplicate_candidates(unindexed).join(self._gone, [ROW], "anti")

    def each_block(self, function: Callable[[pl.DataFrame], T]) -> list[T]:
        return self._scan.each_block(partial(_outside, self._numbers, function))

    def stage(self, write: StageFunction[T], without: BatchFrame) -> tuple[list[DataFile], list[T]]:
        return self._scan.stage(write, self._gone.union(without))

"""What the two engines on one machine share: a file held as blocks, and look-ups through the index."""

import operator
from abc import abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl

from dq_platform.engines.base import (
    MAY_BE_DUPLICATE,
    BatchFrame,
    DuplicateSearch,
    Engine,
    Relation,
    Scan,
    StageFunction,
)
from dq_platform.engines.duplicate_candidates import HASH_VERSION, CandidateFinder, among, hashes, known_hashes, rises
from dq_platform.engines.spilling import UNPACKED, Batch, packed, spilled
from dq_platform.engines.threads import FEW_ROWS, in_threads, threaded
from dq_platform.expressions import tree
from dq_platform.expressions.tree import Expr
from dq_platform.lake import hash_index
from dq_platform.lake.hash_index import MOST_GROUPS, Hashes, HashIndex, Segment
from dq_platform.lake.shared_index import SharedIndex
from dq_platform.model.columns import ROW
from dq_platform.model.fields import fingerprint
from dq_platform.model.progress import tracked
from dq_platform.model.records import DataFile
from dq_platform.readers import blocks
from dq_platform.readers.blocks import Assumptions, Background, Reader, Survey

T = TypeVar("T")

_WANTED = tree.flag("wanted")


@dataclass(frozen=True)
class Workspace:
    """The local folders in which an engine spills, and keeps its index."""

    scratch: Path
    index: Path
    read_only: bool = False
    index_folders: Callable[[str, bool], tuple[Path, SharedIndex | None]] | None = None
    """In a project, gives the folders for a relation's indexes, on this machine and in the lake."""

    def index_of(self, relation: str, digest: str) -> HashIndex:
        """The index of the values with this digest in a relation."""
        folders, name = self.index_folders, f"{HASH_VERSION}-{digest}"
        local, shared = folders(relation, self.read_only) if folders else (self.index / relation, None)
        return HashIndex(local / name, self.scratch, self.read_only, shared / name if shared else None)


class LocalEngine(Engine):
    """The part that Polars and DuckDB share."""

    spills: bool

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._indexes: dict[tuple[str, str], HashIndex] = {}
        self._segments: dict[tuple[str, tuple[Expr, ...]], list[Segment]] = {}

    @abstractmethod
    def frame(self, batches: Sequence[Batch], fields: Sequence[Expr]) -> BatchFrame:
        """Makes a frame of batches."""

    def keep(self, rows: pl.DataFrame) -> Batch:
        """Holds a batch for later, in memory or on disk."""
        return spilled(rows, self.workspace.scratch) if self.spills else lambda: rows

    def map(self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        return threaded(function, items)

    def scan(self, reader: Reader, background: Background) -> Scan:
        return LocalScan(self, reader, background)

    def table(self, table: Relation) -> BatchFrame:
        return self.frame([table.read(file).collect for file in table.files], table.fields)

    def index(self, table: Relation, parts: Sequence[Expr]) -> HashIndex:
        """The index of these values in a relation."""
        stored_as = {field.value: name for name, field in table.columns.items()}
        key = table.name, fingerprint([_described(part, stored_as) for part in parts])
        if key not in self._indexes:
            self._indexes[key] = self.workspace.index_of(*key)
        return self._indexes[key]

    def segments(self, table: Relation, parts: Sequence[Expr]) -> list[Segment]:
        """The segments of that index, brought up to date with the relation's files."""

        def hashes_in(file: str) -> Hashes:
            # The index outlives this query, so it takes in the whole file.
            needed = {name for part in parts for name in part.columns()}
            return known_hashes(replace(table, versions=None).read(file).select(needed).collect(), parts)

        key = (table.name + repr(list(table.columns)), tuple(parts))
        if key not in self._segments:
            self._segments[key] = self.index(table, parts).covering(table.files, hashes_in)
        return self._segments[key]

    def matching(self, table: Relation, parts: Sequence[Expr], wanted: BatchFrame) -> BatchFrame:
        segments = self.segments(table, parts)
        candidates: defaultdict[str, list[Hashes]] = defaultdict(list)

        def probe(batch: pl.DataFrame) -> None:
            sought = hash_index.distinct(np.sort(known_hashes(batch, wanted.fields)))
            for segment in segments:
                for group, found in hash_index.by_group(segment.find(sought)):
                    for file in segment.groups[group]:
                        candidates[file].append(found)

        def matches_in(file: str) -> Batch:
            rows = table.read(file).collect()
            return self.keep(rows.filter(among(hashes(rows, parts), np.concatenate(candidates[file]))))

        if segments:
            wanted.each_batch(probe)
        return self.frame(self.map(matches_in, sorted(candidates)), table.fields)


def _described(node: Expr, stored_as: dict[str, str]) -> list[Any]:
    value = stored_as[node.value] if node.op == "column" else repr(node.value)
    return [node.op, str(node.type), value, [_described(arg, stored_as) for arg in node.args]]


class LocalScan(Scan):
    """A delivery, held as blocks on this machine."""

    def __init__(self, engine: LocalEngine, reader: Reader, background: Background) -> None:
        self._engine, self._fields = engine, reader.dataset.fields
        self._values = blocks.value_fields(reader.dataset)
        self._drafts: list[tuple[HashIndex, Path, bool]] = []
        self._batches: list[Batch] = []
        texts = [slot.text.value for slot in reader.dataset.as_read.slots if slot.text in self._fields]

        def read_all(assumed: Assumptions) -> list[Survey]:
            def read(block: int) -> tuple[Batch, Survey]:
                rows, survey = reader.read(block, assumed)
                is_packed = not (engine.spills or survey.unreadable) and reader.blocks > 1
                return engine.keep(packed(rows, texts) if is_packed else rows), survey

            self._batches, surveys = [], []
            for batch, survey in tracked(in_threads(read, range(reader.blocks)), "Reading", reader.blocks):
                self._batches.append(batch)
                surveys.append(survey)
                if survey.unreadable:
                    break
            return surveys

        self.summary = blocks.settle(reader, background, read_all)
        self._starts = [0, *np.cumsum(self.summary.block_rows).tolist()]
        self._numbers = range(len(self._batches))

    def _in_turn(self, function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        """Uses threads only if the delivery is large enough to gain by them."""
        return map(function, items) if self.summary.rows < FEW_ROWS else in_threads(function, items)

    def _block(self, number: int) -> pl.DataFrame:
        return blocks.numbered(self._batches[number](), self._starts[number])

    def _frame(self, flag: Expr, compute: Callable[[int, pl.DataFrame], pl.Series]) -> BatchFrame:
        def batch(number: int) -> Batch:
            def load() -> pl.DataFrame:
                rows = self._block(number)
                return rows.with_columns(compute(number, rows).alias(flag.value))

            return load

        return self._engine.frame([batch(number) for number in self._numbers], [*self._fields, flag])

    def _all_but(self, unwanted: BatchFrame | None) -> Callable[[int, pl.DataFrame], pl.Series]:
        bits = np.zeros(self.summary.rows // 8 + 1, np.uint8)

        def mark(batch: pl.DataFrame) -> None:
            at = batch[ROW.value].to_numpy() - 1
            np.bitwise_or.at(bits, at >> 3, (128 >> (at & 7)).astype(np.uint8))

        def wanted(number: int, rows: pl.DataFrame) -> pl.Series:
            start, count = self._starts[number], self.summary.block_rows[number]
            found = pl.Series(np.unpackbits(bits[start // 8 : (start + count) // 8 + 1])[start % 8 :][:count] == 0)
            return found if len(rows) == count else found.gather(rows[ROW.value] - start - 1)

        if unwanted:
            unwanted.each_batch(mark)
        return wanted

    def rows(self, without: BatchFrame | None = None) -> BatchFrame:
        return self._frame(_WANTED, self._all_but(without)).where(_WANTED).only(*self._fields)

    def _is_indexed(self, search: DuplicateSearch) -> bool:
        return search.staged_into is not None and not self._engine.workspace.read_only

    def _index_for(self, search: DuplicateSearch) -> HashIndex | None:
        into = search.staged_into
        return self._engine.index(into, search.parts) if into and self._is_indexed(search) else None

    def duplicate_candidates(self, searches: Sequence[DuplicateSearch]) -> BatchFrame:
        engine, self._drafts = self._engine, []
        spill = engine.workspace.scratch if engine.spills else None
        history = [[s for table in each.tables for s in engine.segments(table, each.parts)] for each in searches]
        needed = [
            (search, CandidateFinder(search.parts, segments, spill, self.summary.rows))
            for search, segments in zip(searches, history, strict=True)
            if segments or self._is_indexed(search) or not rises(self._batches, search.parts)
        ]
        finders = [each for _, each in needed]

        def add(number: int) -> None:
            rows = self._batches[number]()
            for each in finders:
                each.add(number, rows)

        def find(task: tuple[DuplicateSearch, CandidateFinder, HashIndex | None]) -> None:
            search, each, index = task
            if search.staged_into and index:
                self._drafts.append((index, index.draft(each.find()), search.staged_into.stays_staged))
            else:
                deque(each.find(), maxlen=0)

        def suspects(number: int, rows: pl.DataFrame) -> pl.Series:
            nobody = pl.repeat(False, len(rows), eager=True)
            return reduce(operator.or_, (each.suspects(number, rows) for each in finders), nobody)

        if finders:
            deque(tracked(in_threads(add, self._numbers), "Finding duplicates", len(self._numbers)), maxlen=0)
            tasks = [(search, each, self._index_for(search)) for search, each in needed]
            deque(self._in_turn(find, tasks), maxlen=0)
        return self._frame(MAY_BE_DUPLICATE, suspects)

    def each_block(self, function: Callable[[pl.DataFrame], T]) -> list[T]:
        return self._engine.map(lambda number: function(self._block(number).with_columns(UNPACKED)), self._numbers)

    def stage(self, write: StageFunction[T], without: BatchFrame) -> tuple[list[DataFile], list[T]]:
        wanted = self._all_but(without)
        values = [field.value for field in self._values]

        def stage_block(number: int) -> tuple[list[DataFile], T]:
            rows = self._block(number).select(values)
            return write(rows.filter(wanted(number, rows)))

        written = list(tracked(in_threads(stage_block, self._numbers), "Writing", len(self._numbers)))
        groups = [[file for files, _ in written[n::MOST_GROUPS] for file in files] for n in self._numbers[:MOST_GROUPS]]

        def add(task: tuple[HashIndex, Path, bool]) -> None:
            index, draft, by_path = task
            index.add(draft, [[file.path if by_path else file.name for file in group] for group in groups])

        deque(self._in_turn(add, self._drafts if any(groups) else []), maxlen=0)
        return [file for files, _ in written for file in files], [note for _, note in written]

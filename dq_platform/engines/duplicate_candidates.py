"""Finds the few rows that may be duplicates by sorting hashes, so that only those are compared exactly."""

import operator
import platform
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from dq_platform.engines.polars_expressions import to_polars
from dq_platform.engines.spilling import Batch
from dq_platform.engines.threads import FEW_ROWS, in_threads
from dq_platform.expressions.tree import Expr
from dq_platform.lake import hash_index
from dq_platform.lake.hash_index import GROUP_BITS, MOST_GROUPS, Hashes, Run, Segment

# Polars' hashes may differ between its versions, its builds and processors, so each has an index of its own.
_SAMPLE = pl.DataFrame({"text": ["a", "a longer text" * 30], "number": [1, 2**40]}).hash_rows()
HASH_VERSION = f"polars-{pl.__version__}-{platform.machine()}-{_SAMPLE[0] ^ _SAMPLE[1]:x}"


def hashes(rows: pl.DataFrame, parts: Sequence[Expr]) -> pl.Series:
    """Hashes the values of `parts` to 48 bits for each row, or to null where a part is null."""
    rows = pl.DataFrame([rows[name] for name in {name for part in parts for name in part.columns()} or rows.columns])
    columns = (rows[it.value] if it.op == "column" else rows.with_columns(_=to_polars(it))["_"] for it in parts)
    values = pl.DataFrame({f"part{n}": column for n, column in enumerate(columns)})
    found = values.hash_rows() & int(~GROUP_BITS)
    nulls = [part.is_null() for part in values if part.has_nulls()]
    return found.set(reduce(operator.or_, nulls), None) if nulls else found


def known_hashes(rows: pl.DataFrame, parts: Sequence[Expr]) -> Hashes:
    """The hashes of the rows in which no part is null."""
    found = hashes(rows, parts)
    return (found.drop_nulls() if found.has_nulls() else found).to_numpy()


def among(found: pl.Series, wanted: Hashes) -> pl.Series:
    """Whether each of the hashes in `found` is one of those `wanted`."""
    if len(found) < FEW_ROWS and not found.has_nulls():  # Polars is quicker only once it has started
        return pl.Series(np.isin(found.to_numpy(), wanted))
    return found.is_in(pl.Series(wanted).implode()).fill_null(False)


def rises(blocks: Sequence[Batch], parts: Sequence[Expr]) -> bool:
    """Whether the first part only grows, as ids often do. Then no two rows are alike, and nothing needs sorting."""

    def ends_if_rising(load: Batch) -> list[Any] | None:
        values = load().lazy().with_columns(part=to_polars(parts[0])).select("part").collect()["part"].drop_nulls()
        return [*values.head(1), *values.tail(1)] if (values.tail(-1) > values.head(-1)).all() else None

    last = None
    for ends in in_threads(ends_if_rising, blocks):
        if ends is None or (ends and last is not None and ends[0] <= last):
            return False
        last = ends[-1] if ends else last
    return True


class CandidateFinder:
    """Finds the rows of one file whose `parts` hash like another row's, there or in the table.

    Call `add` for each block, exhaust `find`, and then ask for `suspects`. `spill` is a folder for files that do not
    fit in memory, and `rows` is the number of rows that were read.
    """

    def __init__(self, parts: Sequence[Expr], history: Sequence[Segment], spill: Path | None, rows: int) -> None:
        self._parts, self._history, self._spill = parts, history, spill
        self._entries, self._filled = np.empty(0 if spill else rows, np.uint64), 0
        self._adding = threading.Lock()
        self._runs: list[Run] = []
        self._sizes: dict[int, int] = {}
        self._suspect: defaultdict[int, list[Hashes]] = defaultdict(list)
        self._mostly_suspect: set[int] = set()

    def add(self, block: int, rows: pl.DataFrame) -> None:
        """Takes in the hashes of one block."""
        entries = known_hashes(rows, self._parts) | np.uint64(block % MOST_GROUPS)
        self._sizes[block % MOST_GROUPS] = len(rows)
        if self._spill:
            self._runs.append(hash_index.spilled(entries, self._spill))
        else:
            with self._adding:
                start, self._filled = self._filled, self._filled + len(entries)
            self._entries[start : start + len(entries)] = entries

    def find(self) -> Iterator[Hashes]:
        """Yields all entries in order, which is what the index stores, and notes the suspects on the way."""
        held, self._entries = self._entries[: self._filled], hash_index.NOTHING
        ranges = hash_index.in_order(self._runs) if self._spill else hash_index.sorted_in_place(held)
        for entries in ranges:
            self._note(entries)
            yield entries

    def _note(self, entries: Hashes) -> None:
        twins = np.flatnonzero((entries[1:] ^ entries[:-1]) <= GROUP_BITS)
        suspects = [entries[twins], entries[twins + 1]]
        if self._history:
            plain = entries & ~GROUP_BITS
            known = np.concatenate([segment.find(plain) for segment in self._history]) & ~GROUP_BITS
            suspects.append(entries[among(pl.Series(plain), known).to_numpy()])
        for block, found in hash_index.by_group(np.concatenate(suspects)):
            self._suspect[block].append(found)
            # A re-sent file would otherwise keep every one of its hashes in memory.
            if block in self._mostly_suspect or 4 * sum(map(len, self._suspect[block])) > self._sizes[block] > 1000:
                self._mostly_suspect.add(block)
                del self._suspect[block]

    def suspects(self, block: int, rows: pl.DataFrame) -> pl.Series:
        """Whether each row of a block may be a duplicate."""
        block %= MOST_GROUPS
        if block not in self._suspect:
            return pl.repeat(block in self._mostly_suspect, len(rows), eager=True)
        return among(hashes(rows, self._parts), np.concatenate(self._suspect[block]))

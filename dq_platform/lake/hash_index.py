"""Which files of a table may hold a value, without reading the table.

An entry is 48 bits of a value's hash and, in the low 16, the number of a group of files. Segments are
sorted arrays of entries that never change. The index only names candidates, which the caller compares
exactly, and it is only a cache: files that no segment covers are indexed on first use. So any subset
of segments is a valid index, and writers need no lock. A segment's commit point is the rename of its
list of files. What this machine lacks is first sought in the lake.
"""

import json
import mmap
import os
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dq_platform.lake.shared_index import SharedIndex

Hashes = NDArray[np.uint64]
Run = Callable[[], Hashes]

MOST_GROUPS = 1 << 16
GROUP_BITS = np.uint64(MOST_GROUPS - 1)
ENTRIES_IN_MEMORY = 1_000_000
_ENTRIES_IN_CACHE = 250_000
_SEGMENTS_TO_MERGE, _FILES_JUST_READ = 4, 2
NOTHING: Hashes = np.empty(0, np.uint64)


def spilled(entries: Hashes, folder: Path) -> Run:
    """Writes entries to disk as a run.

    They are in the order of their first byte, which is all that `in_order` needs and far quicker than a sort.
    """
    path = folder / f"{uuid.uuid4().hex}.run"
    folder.mkdir(parents=True, exist_ok=True)
    entries.take(np.argsort((entries >> np.uint64(56)).astype(np.uint8), kind="stable")).tofile(path)
    return lambda: _HeldOpen(path)()


def _cuts(entries: Hashes, ranges: int) -> NDArray[np.intp]:
    return np.searchsorted(entries, np.array([256 * n // ranges << 56 for n in range(1, ranges)], np.uint64))


def sorted_in_place(entries: Hashes) -> list[Hashes]:
    """Sorts the entries, and splits them into ranges small enough to stay in the processor's cache."""
    entries.sort()
    return np.split(entries, _cuts(entries, len(entries) // _ENTRIES_IN_CACHE + 1))


def in_order(runs: Sequence[Run], adjust: Callable[[int, Hashes], Hashes] = lambda _, part: part) -> Iterator[Hashes]:
    """Merges runs, one range of hashes at a time. Each is mapped only briefly, to keep memory flat."""
    ranges = min(256, sum(len(run()) for run in runs) // ENTRIES_IN_MEMORY + 1)
    cuts = [[0, *_cuts(run(), ranges), None] for run in runs]
    for at in range(ranges):
        parts = [
            adjust(number, run()[cuts[number][at] : cuts[number][at + 1]].copy()) for number, run in enumerate(runs)
        ]
        entries = np.concatenate([NOTHING, *parts])
        entries.sort()
        yield entries


def distinct(entries: Hashes) -> Hashes:
    """A sorted array without its repeats."""
    repeats = entries[1:] == entries[:-1]
    return entries[np.concatenate(([True], ~repeats))] if repeats.any() else entries


def by_group(entries: Hashes) -> Iterator[tuple[int, Hashes]]:
    """Yields each group's number with the hashes of its entries."""
    groups = (entries & GROUP_BITS).astype(np.uint16)
    order = np.argsort(groups, kind="stable")
    numbers, starts = np.unique(groups[order], return_index=True)
    return zip(numbers.tolist(), np.split((entries & ~GROUP_BITS)[order], starts[1:]), strict=False)


class _HeldOpen:
    """A run that stays readable when another process merges its file away."""

    def __init__(self, path: Path) -> None:
        self._file = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._file)
        self._count = os.fstat(self._file).st_size // 8
        self._small = self._mapped() if self._count < _ENTRIES_IN_CACHE else None

    def _mapped(self) -> Hashes:
        if not self._count:
            return NOTHING
        return np.frombuffer(mmap.mmap(self._file, 0, access=mmap.ACCESS_READ), np.uint64, self._count)

    def __call__(self) -> Hashes:
        return self._mapped() if self._small is None else self._small


@dataclass(frozen=True)
class Segment:
    """One sorted array of entries, with the files that each group's number stands for."""

    path: Path
    groups: list[list[str]]
    """Only files that are in the table now."""
    entries: Run

    def find(self, hashes: Hashes) -> Hashes:
        """The entries for these sorted hashes."""
        entries = self.entries()
        if not len(entries):
            return NOTHING
        first = np.searchsorted(entries, hashes)
        present = entries[np.minimum(first, len(entries) - 1)] & ~GROUP_BITS == hashes
        if not len(first := first[present]):
            return NOTHING
        counts = np.searchsorted(entries, hashes[present] | GROUP_BITS, "right") - first
        found: Hashes = entries[np.repeat(first - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())]
        is_live = np.array([bool(group) for group in self.groups])
        return found.compress(is_live[found & GROUP_BITS])


class HashIndex:
    """The segments for one set of values in one table. If it is read-only, new ones stay in `scratch`."""

    def __init__(self, folder: Path, scratch: Path, read_only: bool, shared: SharedIndex | None = None) -> None:
        self._folder, self._scratch, self._read_only, self._shared = folder, scratch, read_only, shared

    def covering(self, files: Sequence[str], hashes_in: Callable[[str], Hashes]) -> list[Segment]:
        """Returns segments that cover all these files, after indexing those that none covers yet."""
        uncovered = set(files)

        def claimed(segment: Segment) -> Segment:
            """Each file counts in one segment only, so that a merge drops what two machines have both indexed."""
            groups = [[file for file in group if file in uncovered] for group in segment.groups]
            uncovered.difference_update(*groups)
            return replace(segment, groups=groups)

        segments = [claimed(each) for each in self._load()]
        # A machine that keeps up lacks only the last version's files, and reading them takes fewer requests.
        if self._shared and len(uncovered) > (_FILES_JUST_READ if segments else 0):
            segments += (claimed(self._keep(*each)) for each in self._shared.fetch(uncovered, self._scratch))
        missing, made = [file for file in files if file in uncovered], []
        for start in range(0, len(missing), MOST_GROUPS):
            batch = missing[start : start + MOST_GROUPS]
            entries = (hashes_in(file) | np.uint64(number) for number, file in enumerate(batch))
            ranges = in_order([spilled(it, self._scratch) for it in entries]) if batch[1:] else map(np.sort, entries)
            made.append(self._keep(self.draft(ranges), [[file] for file in batch]))
        known = {segment.path: sum(map(len, segment.groups)) for segment in segments}
        segments = [*segments, *made] if self._read_only else self._compacted([*segments, *made])
        merged_away = known.keys() - {segment.path for segment in segments}
        for segment in (each for each in segments if each.path not in known):
            self._share(segment, files, max((known[path] for path in merged_away), default=0))
        return [segment for segment in segments if any(segment.groups)]

    def draft(self, ranges: Iterable[Hashes]) -> Path:
        """Writes sorted ranges of entries to a scratch file, which `add` can make a segment of."""
        self._scratch.mkdir(parents=True, exist_ok=True)
        path = self._scratch / f"{uuid.uuid4().hex}.entries"
        with path.open("wb") as file:
            for entries in ranges:
                file.write(distinct(entries).data)
        return path

    def add(self, draft: Path, groups: list[list[str]]) -> None:
        """Makes a draft a segment of the index.

        `groups[n]` are the files whose rows are among the entries with the number n.
        """
        self._share(self._keep(draft, groups))

    def _share(self, segment: Segment, live: Sequence[str] | None = None, had: int = 0) -> None:
        if self._shared and not self._read_only:
            self._shared.store(segment.path, segment.groups, live, had)

    def _keep(self, draft: Path, groups: list[list[str]]) -> Segment:
        segment = Segment(draft, groups, _HeldOpen(draft))
        if self._read_only:
            return segment
        self._folder.mkdir(parents=True, exist_ok=True)
        path = draft.replace(self._folder / draft.name)
        listing = draft.with_suffix(".json")
        listing.write_text(json.dumps({"bytes": path.stat().st_size, "groups": groups}))
        listing.replace(path.with_suffix(".json"))
        return Segment(path, groups, segment.entries)

    def _load(self) -> list[Segment]:
        segments = []
        for listing in sorted(self._folder.glob("*.json")):
            try:
                stored = json.loads(listing.read_text())
                path = listing.with_suffix(".entries")
                segment = Segment(path, stored["groups"], _HeldOpen(path))
            except (FileNotFoundError, ValueError):
                continue
            if segment.entries().nbytes == stored["bytes"]:
                segments.append(segment)
        return sorted(segments, key=lambda segment: -len(segment.groups))

    def _compacted(self, segments: list[Segment]) -> list[Segment]:
        """Merges small segments of like size, so that there are only logarithmically many to search."""
        segments = sorted(segments, key=lambda segment: len(segment.entries()))
        for start in range(len(segments)):
            chosen: list[Segment] = []
            size = groups = 0
            for segment in segments[start:]:
                groups += len(segment.groups)
                if chosen and (len(segment.entries()) > 2 * size + 1000 or groups > MOST_GROUPS):
                    break
                chosen.append(segment)
                size += len(segment.entries())
            if len(chosen) >= _SEGMENTS_TO_MERGE:
                return [*segments[:start], self._merged(chosen), *segments[start + len(chosen) :]]
        return segments

    def _merged(self, segments: list[Segment]) -> Segment:
        groups: list[list[str]] = []
        renumbering = []
        for segment in segments:
            is_live = np.array([bool(group) for group in segment.groups], bool)
            renumbering.append((is_live, (len(groups) + np.cumsum(is_live) - is_live).astype(np.uint64)))
            groups += filter(None, segment.groups)

        def renumbered(number: int, entries: Hashes) -> Hashes:
            is_live, numbers = renumbering[number]
            kept = entries[is_live[entries & GROUP_BITS]]
            return np.asarray(kept & ~GROUP_BITS | numbers[kept & GROUP_BITS])

        merged = self._keep(self.draft(in_order([segment.entries for segment in segments], renumbered)), groups)
        for segment in segments:
            segment.path.with_suffix(".json").unlink(missing_ok=True)
            segment.path.unlink(missing_ok=True)
        return merged

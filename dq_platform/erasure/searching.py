"""Looks once more for erased subjects: by their values in columns, and as text anywhere in the dataset's files."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from dq_platform.erasure import row_files
from dq_platform.erasure.finding import Holdings
from dq_platform.erasure.row_files import Doomed
from dq_platform.erasure.subjects import Subjects
from dq_platform.lake.layout import DATASET_FOLDERS
from dq_platform.lake.location import Location
from dq_platform.model.errors import Unreadable
from dq_platform.model.records import SET_ASIDE_LAYERS
from dq_platform.readers import text
from dq_platform.validation.erased import CELL, SHORTEST_TEXT, Erased, slot_named


@dataclass
class Searched:
    """What a search has looked at, and what it has found."""

    checked: dict[str, int] = field(default_factory=dict)
    """The number of files in each place."""
    unwritable: list[Location] = field(default_factory=list)
    """Files that still have a subject's rows, or that may and cannot be read."""
    mentions: list[Location] = field(default_factory=list)
    """Other files that have a subject's value as text, in their name or in some other place than its column."""
    doubts: list[str] = field(default_factory=list)
    deleted: list[Location] = field(default_factory=list)


def _pieces(file: Location, scratch: Location) -> Iterator[str]:
    yield file.uri
    if file.read(0, 4) == b"PAR1":
        cells = file.scan_parquet().select(~(pl.selectors.numeric() | pl.selectors.temporal() | pl.selectors.binary()))
        yield from (rows.write_ndjson() for rows in cells.collect_batches())
        return
    content, rest = text.expanded(file, scratch), b""
    with content.open() as stream:
        for chunk in text.chunks(stream, content.chunk_bytes):
            yield (rest + chunk).decode(errors="replace").replace("\0", "")
            rest = chunk[-1024:]


def is_mentioned(texts: Sequence[str], where: str) -> bool:
    """Whether one of these values is in a text, and is not just a part of a longer word or address."""
    texts, where = [each.lower() for each in texts], where.lower()
    found: Iterable[str] = (
        pl.Series([where]).str.extract_many(list(texts), overlapping=True).explode().drop_nulls().unique()
        if texts
        else []
    )
    return any(re.search(rf"(?<![\w.+-]){re.escape(each)}(?![\w@-])", where) for each in found)


def _mentions(texts: Sequence[str], file: Location, scratch: Location) -> bool:
    try:
        return bool(texts) and any(is_mentioned(texts, piece) for piece in _pieces(file, scratch))
    except (Unreadable, pl.exceptions.PolarsError):
        return True


def _may_have(subjects: Subjects, file: Location, scratch: Location) -> bool:
    """A file that cannot be read is clear only if it is plain text, in which every subject would show."""
    is_plain = not (text.codec_of(file) or b"\0" in file.read(0, 65_536))
    return not is_plain or len(texts := _sought(subjects)) < subjects.count or _mentions(texts, file, scratch)


def _sought(subjects: Subjects) -> list[str]:
    return [each for each in subjects.texts if len(each) >= SHORTEST_TEXT]


def _in_bronze(holdings: Holdings, erased: Erased, subjects: Subjects) -> Iterator[Location]:
    lake, rewritten = holdings.table.lake.root, holdings.table.record.erasures.bronze_sizes()
    for record, version in holdings.versions():
        with holdings.opened((record, version)) as copy:
            files = (lake / file.path for file in version.files)
            if not copy:
                yield from (it for it in files if it.size() and _may_have(subjects, it, holdings.compute.scratch))
                continue
            yield from copy.files_with(copy.rows_of(erased, holdings.compute))
            for each in erased.rows.get(version.id, ()):
                is_alike = each.numbering.fits(copy.summary.numbering)
                had = copy.files_with(each.numbers) if is_alike else [file.location for file in copy.files]
                yield from (it for it in had if it.relative_to(lake) not in rewritten)


def _in_malformed_rows(holdings: Holdings, subjects: Subjects) -> Iterator[Location]:
    """Such a row has no columns, so a short value or a number in it may as well be someone else's."""
    by_any = defaultdict[str, list[set[str]]](list)
    for cells in subjects.cells:
        by_any[min(cells)].append(cells)
    for file in row_files.files_of(holdings.table.lake, holdings.table.dataset.name, *SET_ASIDE_LAYERS):
        texts = file.scan_parquet().select(pl.col("raw_row").drop_nulls().str.to_lowercase().str.extract_all(CELL))
        rows = ({cell.strip() for cell in cells} for cells in texts.collect().to_series())
        if any(subject <= row for row in rows for cell in row for subject in by_any.get(cell, ())):
            yield file


def _under_other_names(holdings: Holdings, subjects: Subjects) -> Iterator[str]:
    dataset = holdings.table.dataset
    wanted = {
        slot.index: slot.name for each in subjects.tables for it in each.columns if (slot := slot_named(dataset, it))
    }
    for table in holdings.tables[1:]:
        slots = {name: slot_named(dataset, name) for name in table.columns()}
        lacked = [name for index, name in wanted.items() if all(not it or it.index != index for it in slots.values())]
        if lacked and (unknown := [name for name, slot in slots.items() if not slot]):
            yield (
                f"{table.dataset.record} has no column {lacked[0]}. If that was called {' or '.join(unknown)} then, "
                "add the name to its `aliases`, and run this again."
            )


def _numbered_otherwise(holdings: Holdings, erased: Erased) -> Iterator[str]:
    """A table that lacks the subjects' columns has only the numbers of their rows to go by."""
    dataset = holdings.table.dataset
    for table in holdings.tables:
        kept = {slot.index for name in table.columns() if (slot := slot_named(dataset, name))}
        for id, numbering in table.record.served_as(() if erased.slots_in(dataset) <= kept else erased.rows).items():
            if not any(each.numbering.fits(numbering) for each in erased.rows[id]):
                yield (
                    f"Table {table.dataset.schema_v} read version {id} as other rows, and may still have theirs. "
                    "Reprocess that table with today's `source` settings, or retract the version."
                )


def search(holdings: Holdings, erased: Erased, subjects: Subjects) -> Searched:
    """Searches the dataset's folders, the insights, the outbox and the logs."""
    project, dataset, lake = holdings.project, holdings.table.dataset, holdings.table.lake
    in_rows = (file for file, _ in row_files.holding(Doomed(dataset, erased), holdings.rows_files()))
    found = Searched(unwritable=list(dict.fromkeys([*in_rows, *_in_bronze(holdings, erased, subjects)])))
    found.doubts = [*_under_other_names(holdings, subjects), *_numbered_otherwise(holdings, erased)]
    sought = _sought(subjects)
    shared = (
        lake.root / "insight",
        lake.root / "outbox",
        lake.logs(),
        Location(str(project.declared.home / "logs")),
    )
    folders = [*zip(DATASET_FOLDERS, lake.folders_of(dataset.name), strict=True), *((it.name, it) for it in shared)]
    for name, folder in folders:
        found.checked[name] = found.checked.get(name, 0) + len(files := folder.walk())
        found.mentions += [it for it in files if _mentions(sought, it, holdings.compute.scratch)]
    mentions = dict.fromkeys([*found.mentions, *_in_malformed_rows(holdings, subjects)])
    found.mentions = [file for file in mentions if file not in found.unwritable]
    return found

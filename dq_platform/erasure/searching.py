"""Looks once more for erased subjects: by their values in columns, and as text anywhere in the dataset's files."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from dq_platform.erasure import row_files
from dq_platform.erasure.finding import Holdings
from dq_platform.erasure.row_files import Doomed
from dq_platform.lake.layout import DATASET_FOLDERS
from dq_platform.lake.location import Location
from dq_platform.model.errors import Unreadable
from dq_platform.readers import text
from dq_platform.validation.erased import Erased

# Anything shorter is likely to be in other rows by chance.
_SHORTEST_TEXT = 6


@dataclass
class Searched:
    """What a search has looked at, and what it has found."""

    checked: dict[str, int] = field(default_factory=dict)
    """The number of files in each place."""
    unwritable: list[Location] = field(default_factory=list)
    """Files that still have a subject's rows, or that may and cannot be read."""
    mentions: list[Location] = field(default_factory=list)
    """Other files that have a subject's value as text, in their name or in some other place than its column."""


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


def search(holdings: Holdings, erased: Erased, texts: Sequence[str]) -> Searched:
    """Searches the dataset's folders, the insights, the outbox and the logs."""
    project, dataset, lake = holdings.project, holdings.table.dataset, holdings.table.lake.root
    found = Searched(unwritable=[file for file, _ in row_files.holding(Doomed(dataset, erased), holdings.rows_files())])
    for id, each in holdings.versions().items():
        with holdings.opened(each) as copy:
            files = [lake / file.path for file in each[1].files]
            if not copy:
                found.unwritable += [file for file in files if file.size()]
            else:
                untouched = {lake / it.path for it in each[1].files if (lake / it.path).size() == it.size}
                rewritten = {lake / path for path in each[0].erasures.bronze_sizes()}
                found.unwritable += copy.files_with(copy.rows_of(erased, holdings.compute))
                found.unwritable += [
                    it for it in copy.files_with(erased.rows.get(id, ())) if it in untouched - rewritten
                ]
    folders = {name: lake / f"{name}/{dataset.name}" for name in DATASET_FOLDERS} | {
        it: lake / it for it in ("insight", "outbox", "logs")
    }
    sought, found.unwritable = (
        [each for each in texts if len(each) >= _SHORTEST_TEXT],
        list(dict.fromkeys(found.unwritable)),
    )
    for name, folder in (*folders.items(), ("logs", Location(str(project.declared.home / "logs")))):
        files = list(folder.walk())
        found.checked[name] = found.checked.get(name, 0) + len(files)
        found.mentions += [
            it for it in files if it not in found.unwritable and _mentions(sought, it, holdings.compute.scratch)
        ]
    return found

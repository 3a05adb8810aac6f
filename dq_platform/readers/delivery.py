"""Opens a delivery, be it one file, a zip or a folder's files, and gives one reader for all of it."""

import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import TypeVar

import polars as pl

from dq_platform import limits
from dq_platform.lake.delivery import DeliveredFile, masked
from dq_platform.lake.location import Location
from dq_platform.model.columns import Column
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Unreadable
from dq_platform.readers import archives, json_lines, text
from dq_platform.readers.blocks import Background, Reader
from dq_platform.readers.files import MAGIC_BYTES, WORKBOOKS, OpenFile, open_content, open_file
from dq_platform.readers.names import Names
from dq_platform.readers.parts import Part, PartsReader, naming
from dq_platform.readers.renames import EarlierHeadings, refuse_renamed
from dq_platform.readers.spans import ParallelMap, one_by_one

T = TypeVar("T")
U = TypeVar("U")
_THREADS, _BYTES_A_TASK = 4, 1024 * limits.MIB


@dataclass(frozen=True)
class OpenPart:
    """One file of a delivery, whose format is known."""

    name: str
    file: OpenFile
    values: Mapping[str, str | None]


@dataclass(frozen=True)
class OpenDelivery:
    """A delivery whose files are unpacked, and whose formats are known."""

    dataset: Dataset
    parts: tuple[OpenPart, ...]
    """Without the empty files, unless there are no others."""
    names: tuple[str, ...] = ()
    """Of all its files. There are none for a lone file, which messages do not name."""
    is_elsewhere: bool = False
    """Other processes have opened the files, and are to find their columns too."""

    @property
    def expanded_size(self) -> int:
        """The bytes of all the files once they are expanded."""
        return sum(part.file.expanded_size for part in self.parts)

    @property
    def encoding(self) -> str | None:
        """The text files' encoding, or their several encodings with commas between, the unusual ones first."""
        found = {part.file.encoding for part in self.parts if part.file.encoding}
        return ", ".join(sorted(found, key=lambda name: (name.startswith("utf"), name))) or None

    def reader(self, parallel: ParallelMap, scale: float = 1, earlier: EarlierHeadings | None = None) -> Reader:
        """Finds each file's columns and blocks. Blocks have `scale` times their usual size, where the format lets them.

        With `earlier`, it refuses a file in which an optional column may have been renamed.
        """
        if not self.names:
            lone = self._prepared(self.parts[0], parallel, scale)
            self._refuse_renamed([lone], earlier)
            return PartsReader(self.dataset, (lone,), ()) if lone.filled else lone.reader

        def if_small(part: OpenPart) -> Part | None:
            """An engine's job for each small file would cost more than the work."""
            is_small = part.file.expanded_size <= (_BYTES_A_TASK if self.is_elsewhere else json_lines.BLOCK_BYTES)
            return self._prepared(part, one_by_one, scale) if is_small else None

        small = (parallel if self.is_elsewhere else _in_threads)(if_small, self.parts)
        parts = [done or self._prepared(part, parallel, scale) for part, done in zip(self.parts, small, strict=True)]
        kinds = {part.reader.is_export: part.name for part in reversed(parts)}
        if len(kinds) > 1:
            raise Unreadable(f"{kinds[True]}: This is a quarantine export, and {kinds[False]} is not. Send them apart.")
        self._refuse_renamed(parts, earlier)
        return PartsReader(self.dataset, tuple(parts), self.names)

    def _refuse_renamed(self, parts: list[Part], earlier: EarlierHeadings | None) -> None:
        """The files of a delivery are also compared with each other."""
        if earlier is None:
            return
        siblings = list(dict.fromkeys(tuple(part.headings) for part in parts))
        deliveries = cache(lambda: [*siblings, *earlier()])
        for part in (part for part in parts if not part.reader.is_export):
            with naming(part.name if self.names else None):
                refuse_renamed(part.reader.match, deliveries, part.reader.omits_unused)

    @cached_property
    def _declared(self) -> Names:
        return Names(self.dataset)

    def _prepared(self, part: OpenPart, parallel: ParallelMap, scale: float) -> Part:
        supplied = {claim.slot: value for name, value in part.values.items() for claim in self._declared.claims(name)}
        with naming(part.name if self.names else None):
            reader = replace(part.file, dataset=self.dataset).reader(parallel, scale, supplied.keys())
        filled = {index: value for index, value in supplied.items() if index not in reader.match.places}
        return Part(part.name, reader, filled)


def open_delivery(
    dataset: Dataset, files: Sequence[DeliveredFile], scratch: Location, elsewhere: ParallelMap | None = None
) -> OpenDelivery:
    """Opens a delivery's files in the order given, expanding zips and compressed files into `scratch`.

    With `elsewhere`, other processes do that, and no byte of the files comes here.
    """
    if not files:
        raise Unreadable("The delivery is empty: it has no data files.")
    opener = _Opener(dataset, files)
    if elsewhere and len(files) == 1:
        opened: OpenDelivery = elsewhere(lambda _: open_delivery(dataset, files, scratch), files)[0]
        return opened
    if elsewhere:
        found = opener.open_elsewhere(scratch, elsewhere)
    elif len(files) > 1:
        found = opener.open_all(files, scratch, is_unpacked=False)
    else:
        (file,) = files
        content, head = opener.expand(file, scratch)
        if not archives.is_archive(content, head):
            tables = opener.open(file, content, head, scratch)
            return OpenDelivery(dataset, tuple(tables), tuple(each.name for each in tables if each.file.sheet))
        found = opener.open_all(opener.unpack(file, content, scratch), scratch, is_unpacked=True)
    parts = [each for each in found if isinstance(each, OpenPart)]
    if not parts and isinstance(first := found[0], DeliveredFile):
        # Whether nothing is no rows or an error depends on the format, as it does for a lone file.
        with naming(first.name):
            parts = [OpenPart(first.name, open_file(dataset, first.location, scratch), first.values)]
    return OpenDelivery(dataset, tuple(parts), tuple(each.name for each in found), bool(elsewhere))


_Opened = list[OpenPart | DeliveredFile]


def _open_alone(dataset: Dataset, task: tuple[DeliveredFile, Location, int]) -> tuple[_Opened, int] | None:
    """Opens one of several files, and tells how far it expanded. None if that is more than it was allowed."""
    file, scratch, most_bytes = task
    opener = _Opener(dataset, [file], is_one_of_several=True)
    opener._most_bytes = most_bytes
    try:
        return opener.open_all([file], scratch, is_unpacked=False), opener._used
    except Unreadable as error:
        if text.EXPANDS_TOO_FAR not in str(error):
            raise
    return None


class _Opener:
    """Opens a delivery's files under one limit on expansion, which small files would otherwise each get in full."""

    def __init__(self, dataset: Dataset, files: Sequence[DeliveredFile], is_one_of_several: bool = False) -> None:
        self._dataset, self._files, self._has_several = dataset, files, is_one_of_several or len(files) > 1
        self._used, self._lock = 0, threading.Lock()

    @cached_property
    def _most_bytes(self) -> int:
        size = sum(_in_threads(lambda file: file.location.size() or 0, self._files))
        return max(limits.EXPANSION_FLOOR, limits.EXPANSION_RATIO * size)

    def _room(self) -> int:
        return max(1, self._most_bytes - self._used)

    def _use(self, size: int) -> None:
        with self._lock:
            self._used += size
            if self._used > self._most_bytes:
                raise Unreadable(text.EXPANDS_TOO_FAR)

    def expand(self, file: DeliveredFile, scratch: Location) -> tuple[Location, bytes]:
        """Gives a file's content without its compression, and the first bytes of that."""
        content = text.expanded(file.location, scratch, self._room)
        if content != file.location:
            self._use(content.size() or 0)
        return content, content.read(0, MAGIC_BYTES)

    def open(self, file: DeliveredFile, content: Location, head: bytes, scratch: Location) -> list[OpenPart]:
        """Finds the format of a file that has been expanded. It is one part, unless several of its sheets are read."""
        opened = open_content(self._dataset, content, head, scratch, self._room)
        if opened.format in WORKBOOKS:
            self._use(opened.expanded_size)
        return [
            OpenPart(f"{file.name} [{each.sheet}]" if each.sheet else file.name, each, file.values)
            for each in opened.tables()
        ]

    def unpack(self, file: DeliveredFile, content: Location, scratch: Location) -> list[DeliveredFile]:
        """Gives a zip's files, which also have the values of the folders that the zip is in."""
        members = archives.unpack(content, scratch, self._room())
        self._use(sum(member.location.size() or 0 for member in members))
        prefix = f"{file.name}/" if self._has_several else ""
        names = masked([each.name for each in members], self._dataset.is_private)
        return [
            DeliveredFile(prefix + name, each.location, {**file.values, **each.values})
            for name, each in zip(names, members, strict=True)
        ]

    def open_elsewhere(self, scratch: Location, parallel: ParallelMap) -> _Opened:
        """Other processes cannot share the limit. So each file gets a part of it, and then in turn all that is left."""
        open_one, share = partial(_open_alone, self._dataset), max(1, self._most_bytes // len(self._files))
        places = [(file, scratch / f"part-{number}") for number, file in enumerate(self._files)]
        results = parallel(open_one, [(*place, share) for place in places])
        self._use(sum(each[1] for each in results if each))
        for at in (at for at, each in enumerate(results) if not each):
            with naming(self._files[at].name):
                (results[at],) = parallel(open_one, [(*places[at], self._room())])
                self._use(results[at][1] if results[at] else self._room() + 1)
        return [part for parts, _ in results for part in parts]

    def open_all(
        self, files: Sequence[DeliveredFile], scratch: Location, is_unpacked: bool
    ) -> list[OpenPart | DeliveredFile]:
        """Opens several files, and those of any zip among them. An empty file is given back as it is."""

        def open_one(number: int) -> Sequence[OpenPart | DeliveredFile]:
            file, own = files[number], scratch / f"part-{number}"
            with naming(file.name):
                content, head = self.expand(file, own)
                if len(head) < MAGIC_BYTES and not head.removeprefix(b"\xef\xbb\xbf").strip():
                    return [file]
                if not archives.is_archive(content, head):
                    return self.open(file, content, head, own)
                if is_unpacked:
                    raise Unreadable("This is a zip archive inside a zip archive. Put its files in the outer one.")
                members = self.unpack(file, content, own)
            return self.open_all(members, own, is_unpacked=True)

        return [each for some in _in_threads(open_one, range(len(files))) for each in some]


def _in_threads(function: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """On S3, opening a file is mostly waiting. Of several errors, the first item's is raised."""
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(function, items))


def undeclared_cells(dataset: Dataset, files: Sequence[DeliveredFile], names: list[str]) -> pl.DataFrame:
    """Reads further columns of a delivery as text, with the rows that reading it as `dataset` gives, in their order."""
    wider = dataset.changed(columns=dataset.columns | dict.fromkeys(names, Column.model_validate({"type": "string"})))
    with tempfile.TemporaryDirectory() as scratch:
        reader = open_delivery(wider, files, Location(scratch)).reader(one_by_one)
        assumed = reader.guess(Background())
        wanted = {wider.slots[name].value.value: name for name in names}
        found = []
        for rows, survey in (reader.read(block, assumed) for block in range(reader.blocks)):
            if survey.unreadable:
                raise Unreadable(survey.unreadable)
            found.append(rows.select(list(wanted)).rename(wanted))
    return pl.concat([pl.DataFrame(schema=dict.fromkeys(names, pl.String)), *found])

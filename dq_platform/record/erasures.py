"""Erasures: the keyed digests of their subjects, the rows that were found, and what has become of bronze's files.

They are notes that hold under every `schema_v`. The notes of one erasure share a token, in the place of an arrival.
"""

import secrets
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace

import sqlalchemy as sa

from dq_platform.model.records import BronzeFile, Numbering, Version
from dq_platform.record.database import Database
from dq_platform.record.notes import Notes
from dq_platform.record.queries import Queries
from dq_platform.record.schema import notes

SUBJECTS, FOUND, DONE, BRONZE_FILE = "erasure_subjects", "erasure_found", "erasure_done", "bronze_file"


@dataclass(frozen=True)
class SubjectDigests:
    """Who is erased. It is plain JSON, and says nothing without the key."""

    token: int
    key_check: str
    digests: list[tuple[list[str], list[str]]]
    """Some columns, each time with the digests of the values that they may not have together."""
    changes: list[tuple[list[str], list[str]]] = field(default_factory=list)
    """The same for the key and order of the other changes to their rows, in merge mode."""
    copy_of: int | None = None
    """The token of the erasure that this repeats, under another name that its dataset has had."""
    keys: list[tuple[list[str], list[str]]] = field(default_factory=list)
    """The same for the keys that went whole where changes have no order. They tell only the rows that came before."""
    dataset_began: str | None = None
    """Tells its dataset from others that have had one of its names."""

    @property
    def request(self) -> int:
        """The number that an erasure and its copies share."""
        return self.copy_of or self.token

    def again(self) -> "SubjectDigests":
        """A copy, which is carried out by itself."""
        return replace(self, token=secrets.randbits(62), copy_of=self.request)


@dataclass(frozen=True)
class Found:
    """The numbers of the rows that an erasure takes, by version. It is plain JSON."""

    rows: dict[str, list[int]] = field(default_factory=dict)
    """In silver and the other layers of rows."""
    bronze: dict[str, list[int]] = field(default_factory=dict)
    read: dict[str, int] = field(default_factory=dict)
    sections: dict[str, str] = field(default_factory=dict)
    """With `read`, the `Numbering` of each version in `bronze`."""
    by_reading: dict[str, list[tuple[int, str, list[int]]]] = field(default_factory=dict)
    """For the versions that have been read as different rows: each `Numbering`, with the numbers in it."""
    only_by_number: list[str] = field(default_factory=list)
    """The versions in `bronze` with a row that no subject's value there gives away."""

    @classmethod
    def of(cls, rows: dict[str, list[int]], bronze: dict[str, list[int]], read: Mapping[str, Numbering]) -> "Found":
        """`read` says how each version in `bronze` was numbered."""
        return cls(rows, bronze, {id: it.rows for id, it in read.items()}, {id: it.section for id, it in read.items()})

    def rows_as(self, numberings: Mapping[str, Numbering]) -> dict[str, list[int]]:
        """The numbers in a file that has these versions numbered so."""
        return self.rows | {
            id: [row for size, of, rows in self.by_reading[id] if numbering.fits(Numbering(size, of)) for row in rows]
            for id, numbering in numberings.items()
            if id in self.by_reading
        }

    def numbering(self, version: str) -> Numbering:
        """How one of those in bronze was numbered."""
        return Numbering(self.read[version], self.sections.get(version, ""))

    @property
    def count(self) -> int:
        """How many delivered rows that is."""
        return sum(max(len(self.rows.get(id, ())), len(self.bronze.get(id, ()))) for id in {*self.rows, *self.bronze})


class Erasures(Queries):
    """Reads and records one dataset's erasures."""

    def __init__(self, database: Database, record: str) -> None:
        super().__init__(database, record.partition("@")[0])
        self._notes = Notes(database, self.record)

    def _steps(self) -> list[tuple[int, str]]:
        if not self._may_have("kinds_of_notes", SUBJECTS, FOUND, DONE):
            return []
        steps = self._of(notes, notes.c.arrival, notes.c.kind).where(notes.c.kind.in_([SUBJECTS, FOUND, DONE]))
        return [(row.arrival, row.kind) for row in self._rows(steps.order_by(notes.c.id))]

    def tokens(self) -> list[int]:
        """Those of the erasures that people have asked for."""
        return [token for token, kind in self._steps() if kind == SUBJECTS]

    def requests(self) -> set[int]:
        """The `request` of each."""
        return {each.request for each in self.all()[0]}

    def unfinished(self) -> list[int]:
        """The tokens of those that have begun and not ended, oldest first."""
        return [token for token, kind in dict(self._steps()).items() if kind != DONE]

    def all(self) -> tuple[list[SubjectDigests], dict[int, Found]]:
        """Every erasure's subjects, and what each has found, by its token."""
        stored = self._notes.of(SUBJECTS, FOUND)
        found = {note.arrival or 0: Found(**note.detail) for note in stored if note.kind == FOUND}
        return [SubjectDigests(**note.detail) for note in stored if note.kind == SUBJECTS], found

    def key_checks(self) -> set[str]:
        """Those of the erasures of all datasets."""
        return {row[0] for row in self._rows(sa.select(notes.c.detail["key_check"]).where(notes.c.kind == SUBJECTS))}

    def add_subjects(self, subjects: SubjectDigests) -> None:
        """Begins an erasure."""
        self._notes.add(SUBJECTS, subjects.token, **asdict(subjects))

    def add_found(self, token: int, found: Found) -> None:
        """Records the rows that an erasure is about to take, or that a later file has brought."""
        self._notes.add(FOUND, token, **asdict(found))

    def end(self, token: int) -> None:
        """Records that they are gone from every file that can be rewritten."""
        self._notes.add(DONE, token)

    def note_bronze(self, path: str, size: int | None) -> None:
        """Records the size that a file in bronze is about to get, or that it is about to be deleted."""
        self._notes.add(BRONZE_FILE, path=path, size=size)

    def bronze_sizes(self) -> dict[str, set[int | None]]:
        """The other sizes that files in bronze may rightly have, by their paths. None stands for no file."""
        found = defaultdict[str, set[int | None]](set)
        for note in self._notes.of(BRONZE_FILE):
            found[note.detail["path"]].add(note.detail["size"])
        return found

    def are_untouched(self, version: Version) -> bool:
        """Whether a version had erased rows, and none of its files in bronze has been rewritten or deleted."""
        had_some = any(version.id in each.bronze for each in self.all()[1].values())
        return had_some and self.bronze_sizes().keys().isdisjoint(file.path for file in version.files)

    def is_readable(self, file: BronzeFile, size: int | None) -> bool:
        """Whether a file in bronze of this size is as it came, or as an erasure has left it."""
        return size == file.size or (size is not None and size in self.bronze_sizes()[file.path])

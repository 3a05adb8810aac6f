"""Versions, their arrivals, and the source files in which they were seen."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from dq_platform.model.errors import NotFound
from dq_platform.model.records import BronzeFile, Version
from dq_platform.record.queries import Queries, all_typed, typed
from dq_platform.record.schema import arrivals, judgements, sightings, versions

SHORTEST_PREFIX = 4


@dataclass(frozen=True)
class Content:
    """What a version consists of. One that has no bytes, such as a watched table's commit, leaves it empty."""

    sha256: str = ""
    bronze: str = ""
    size: int = 0
    files: Sequence[BronzeFile] = ()


@dataclass(frozen=True)
class Arrival:
    """One time that a version came to be judged."""

    version: str
    source: str
    kind: str
    run_id: str
    stored_at: datetime | None = None
    id: int = 0
    at: datetime = datetime.min  # noqa: DTZ901
    """Like `id`, it is given when the arrival is recorded."""


@dataclass(frozen=True)
class Sighting:
    """A file in the source as it was last taken, with the version that it belonged to."""

    stamp: str
    version: str
    origin: str = ""
    id: int = 0


def _files(row: Any, name: str) -> tuple[BronzeFile, ...]:
    if row.files is None:  # a lone file needs no list
        return (BronzeFile(name, row.bronze, row.size),) if row.bronze else ()
    return tuple(BronzeFile(**each) for each in row.files)


class Versions(Queries):
    """Reads and records what has landed."""

    def _with_content(self, *conditions: Any) -> Any:
        same = (versions.c.dataset == arrivals.c.dataset) & (versions.c.version == arrivals.c.version)
        stored = versions.c.bronze, versions.c.size, versions.c.files
        return self._of(arrivals, arrivals, *stored).join(versions, same).where(*conditions)

    def _version(self, row: Any, content: Any) -> Version:
        came, files = (row.id, row.at, row.kind, row.stored_at), _files(content, row.source)
        return Version(self.dataset, row.version, row.source, content.bronze, content.size, *came, files)

    def content(self, id: str) -> Content | None:
        """What the version of this id consists of, if it has ever landed."""
        rows = self._with(versions.c.version, id)
        return next((Content(row.sha256, row.bronze, row.size, _files(row, "")) for row in rows), None)

    def files(self, only_of_several: bool) -> dict[str, tuple[BronzeFile, ...]]:
        """The files of each version, or only of those that came as several."""
        rows = self._all(versions, *[versions.c.files.is_not(None)] * only_of_several)
        return {row.version: _files(row, "") for row in rows}

    def get(self, id: str) -> Version:
        """The version of this id, as it last arrived."""
        for row in self._with(arrivals.c.version, id)[-1:]:
            return self._version(row, *self._with(versions.c.version, id))
        raise NotFound(f"{self.dataset} has no version {id}.")

    def by_arrival(self, wanted: Collection[int]) -> dict[int, Version]:
        """The versions of these arrivals, in one query however many they are."""
        span = arrivals.c.id.between(min(wanted, default=0), max(wanted, default=0))
        return {row.id: self._version(row, row) for row in self._rows(self._with_content(span))}

    def find(self, name: str, prefer: Collection[str] = ()) -> Version:
        """Finds a version by its id, enough of its start, or the name of its file."""
        named = self._of(arrivals, arrivals.c.version).where(arrivals.c.source == name)
        starts = versions.c.version.startswith(name, autoescape=True) if len(name) >= SHORTEST_PREFIX else sa.false()
        query = self._of(versions).where(starts | versions.c.version.in_(named)).order_by(versions.c.id.desc())
        found = [row.version for row in self._rows(query.limit(1000))] if name.isprintable() else []
        found = [each for each in found if each in prefer] or found
        if not found:
            raise NotFound(f"{self.dataset} has no version {name}. `dq verdicts {self.dataset}` lists them.")
        if len(found) > 1:
            raise NotFound(
                f"More than one version of {self.dataset} goes by {name}. The newest: {', '.join(found[:5])}."
            )
        return self.get(found[0])

    def arrivals(self) -> list[Arrival]:
        """Every arrival, oldest first."""
        return self._every(arrivals, lambda *newer: all_typed(Arrival, self._all(arrivals, *newer)))

    def began(self) -> str | None:
        """When the dataset's first version arrived, under any `schema_v`. A rename does not change that."""
        first = sa.select(arrivals.c.at).where(self._of_any_schema(arrivals)).order_by(arrivals.c.id).limit(1)
        return next((row.at.isoformat() for row in self._rows(first)), None)

    def has_any(self) -> bool:
        """Whether anything has arrived."""
        return self._latest(arrivals) is not None

    def is_new_in(self, run_id: str, id: str) -> bool:
        """Whether a version has arrived only once, and in this run."""
        return [row.run_id for row in self._with(arrivals.c.version, id)] == [run_id]

    def first_arrivals(self, *only: str) -> dict[str, int]:
        """The id of each version's first arrival, under any `schema_v`."""
        among = [arrivals.c.version.in_(only)] if only else []
        firsts = sa.select(arrivals.c.version, sa.func.min(arrivals.c.id)).where(self._of_any_schema(arrivals), *among)
        return dict(map(tuple, self._rows(firsts.group_by(arrivals.c.version))))

    def sightings(self) -> dict[str, Sighting]:
        """Each source file as it was when it was last taken, by its address."""
        return {row.origin: Sighting(row.stamp, row.version) for row in self._all(sightings)}

    def last_sighting(self, **equal: str) -> Sighting | None:
        """The newest sighting with this `origin`, `stamp` or `version`, or of all."""
        row = self._latest(sightings, *(sightings.c[name] == value for name, value in equal.items()))
        return typed(Sighting, row) if row else None

    def last_origin(self, id: str) -> str | None:
        """The address of the file, or of one of the files, that a version last came from."""
        return next((row.origin for row in self._with(sightings.c.version, id)[-1:]), None)

    def was_seen_as(self, origin: str, id: str) -> bool:
        """Whether the file at this address has been the version of this id, under any `schema_v`."""
        same = self._of_any_schema(sightings), sightings.c.origin == origin, sightings.c.version == id
        return bool(self._rows(sa.select(sightings.c.id).where(*same).limit(1)))

    def stamps(self, id: str) -> dict[str, str]:
        """The addresses at which a version's files have been seen, each with its last stamp."""
        return {row.origin: row.stamp for row in self._with(sightings.c.version, id)}

    def add(self, id: str, content: Content | None, arrival: Arrival | None, stamps: Mapping[str, str] = {}) -> None:
        """Records a landing: new content, a new arrival, and the stamp of each source file by its address."""
        is_lone = not content or [(each.path, each.values) for each in content.files] in ([], [(content.bronze, {})])
        stored = [asdict(content) | {"version": id} | ({"files": None} if is_lone else {})] if content else []
        came = [{name: value for name, value in asdict(arrival).items() if name not in ("id", "at")}] if arrival else []
        seen = [{"version": id, "origin": origin, "stamp": stamp} for origin, stamp in stamps.items()]
        if content:
            self._is_new(id, arrivals.c.version, sightings.c.version, judgements.c.version)
        self._insert({versions: stored, arrivals: came, sightings: seen})
        memory = self.database.memory(self.dataset)
        if content and memory and (self.record != self.dataset or self._summary().siblings):
            memory.forget()  # the summaries of the other tables may not have this one among their siblings

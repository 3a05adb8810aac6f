"""The record of insight builds, of what was published from them, and of where each message has got to."""

import re
import uuid
from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import sqlalchemy as sa

from dq_platform.model.sinks import SinkSettings
from dq_platform.record.database import Database
from dq_platform.record.notes import RESTORED, Notes
from dq_platform.record.queries import Queries, typed
from dq_platform.record.schema import builds, deliveries, publications, shipments
from dq_platform.record.shipments import SinkPosition

INSIGHTS = "(insights)"
SENT, FAILED, DEAD, REDRIVEN = "sent", "failed", "dead", "redriven"
# The basis of a sink's copy that has no rows.
EMPTIED = "emptied"


def renamed(name: str, old: str, new: str) -> str:
    """A dataset's name, its record or a `dataset.column`, once the dataset `old` is called `new`."""
    return new + name[len(old) :] if re.split("[@.]", name)[0] == old else name


@dataclass(frozen=True)
class Pin:
    """The version of a dataset that a build read."""

    record: str
    version: str
    source: str
    arrival: int
    delta_version: int


@dataclass(frozen=True)
class Built:
    """One table of a build."""

    delta_version: int
    rows: int
    datasets: list[str]
    """Those that it is made from, through any number of models."""
    untraced: list[str] = field(default_factory=list)
    """Its dbt sources that are not datasets."""
    origins: list[list[str]] | None = None
    """For each column in order, the `dataset.column`s that it comes from. A pivot can make a name of a private value,
    so names are not recorded. None for a build of an earlier release."""
    unfollowed: dict[str, list[str]] = field(default_factory=dict)
    """Each reason why its columns cannot all be followed, with the origins that may therefore be in any of them."""
    emptied: str | None = None
    """Why the table was emptied in place of being built. The build's inputs are then those of the rows that went."""


@dataclass(frozen=True)
class Withheld:
    """Says that the last try at a table was not served."""

    why: str
    basis: str
    """A digest of the models and the inputs that were tried."""


@dataclass(frozen=True)
class Build:
    """One run of dbt, with its inputs and the tables that it made, or the emptying of one table."""

    basis: str
    inputs: dict[str, Pin]
    tables: dict[str, Built]
    failure: str | None
    run_id: str
    kept: dict[str, int] = field(default_factory=dict)
    """The tables that are still served from older builds, with those builds' ids."""
    withheld: dict[str, Withheld] = field(default_factory=dict)
    """Every table that is withheld after this build, also by an older one."""
    id: int = 0

    def pins_of(self, table: str) -> dict[str, Pin]:
        """The pins of the datasets that one of its tables is made from."""
        return {name: self.inputs[name] for name in self.tables[table].datasets}

    def with_name(self, old: str, new: str) -> "Build":
        """The same build, had the dataset `old` been called `new`."""

        def all_of(names: Iterable[str]) -> list[str]:
            return sorted(renamed(name, old, new) for name in names)

        inputs = {
            renamed(name, old, new): replace(pin, record=renamed(pin.record, old, new))
            for name, pin in self.inputs.items()
        }
        tables = {
            name: replace(
                built,
                datasets=all_of(built.datasets),
                origins=None if built.origins is None else list(map(all_of, built.origins)),
                unfollowed={why: all_of(reach) for why, reach in built.unfollowed.items()},
            )
            for name, built in self.tables.items()
        }
        return replace(self, inputs=inputs, tables=tables)


@dataclass(frozen=True)
class Published:
    """One publication of an insight table's changes."""

    name: str
    sequence: int
    token: str
    """Names its folder in the lake."""
    build: int
    basis: str
    insights: int
    chunks: int
    id: int = 0

    def message_id(self, chunk: int) -> str:
        """The id of one of its messages, which stays the same when that is sent again."""
        return str(uuid.uuid5(uuid.UUID(self.token), str(chunk)))


def _build(row: Any) -> Build:
    inputs = {name: Pin(**pin) for name, pin in row.inputs.items()}
    tables = {name: Built(**each) for name, each in row.tables.items()}
    withheld = {name: Withheld(**each) for name, each in (row.withheld or {}).items()}
    return Build(row.basis, inputs, tables, row.failure, row.run_id, row.kept or {}, withheld, row.id)


def _published(row: Any) -> Published:
    return Published(row.name, row.sequence, row.token, row.build, row.basis, row.insights, row.chunks, row.id)


class InsightRecord(Queries):
    """Reads and records insight builds, publications and the sending of their messages."""

    def __init__(self, database: Database) -> None:
        super().__init__(database, INSIGHTS)

    def _add(self, table: sa.Table, *rows: dict[str, Any]) -> None:
        with self.database.engine.begin() as connection:
            connection.execute(table.insert(), [{"dataset": INSIGHTS, **row} for row in rows])

    def add(self, fact: Build | Published) -> None:
        row = {name: value for name, value in asdict(fact).items() if name != "id"}
        self._add(builds if isinstance(fact, Build) else publications, row)

    def last_try(self) -> Build | None:
        row = self._latest(builds)
        return _build(row) if row else None

    def served(self) -> dict[str, Build]:
        """Each table that is served, with the build that made it."""
        # A failed build of an earlier release served nothing, and did not list what it kept.
        if not (row := self._latest(builds, builds.c.failure.is_(None) | builds.c.kept.is_not(None))):
            return {}
        last = _build(row)
        older = self._all(builds, builds.c.id.in_(set(last.kept.values()))) if last.kept else []
        by_id = {each.id: _build(each) for each in older}
        found = {name: by_id[id] for name, id in last.kept.items()} | dict.fromkeys(last.tables, last)
        return dict(sorted(found.items()))

    def withheld(self) -> dict[str, Withheld]:
        """The tables whose last try was not served."""
        return last.withheld if (last := self.last_try()) else {}

    def builds(self) -> list[Build]:
        """The builds that made a table, oldest first."""
        return [build for build in map(_build, self._all(builds)) if build.tables]

    def add_copy(self, table: str, sink: SinkSettings, build: int, basis: str, run_id: str) -> None:
        """Records that a sink has a table as this build made it. At build 0 it must be filled afresh."""
        self._add(shipments, vars(SinkPosition(f"{table}/{sink.identity}", sink.label, build, basis, run_id)))

    def last_copied(self, table: str, sink: str) -> SinkPosition | None:
        """Where the sink of this identity stands. Its `decision` is a build, and its `version` the copy's basis."""
        row = self._latest(shipments, shipments.c.sink == f"{table}/{sink}")
        return typed(SinkPosition, row) if row else None

    def forget_copies_but(self, kept: Collection[tuple[str, str]], run_id: str) -> None:
        """Has all sinks filled afresh, except those of these tables and identities."""
        last = self._of(shipments, sa.func.max(shipments.c.id)).group_by(shipments.c.sink).correlate(None)
        rows = self._all(shipments, shipments.c.id.in_(last), shipments.c.decision > 0)
        if others := [row for row in rows if tuple(row.sink.split("/")) not in kept]:
            self._add(shipments, *(vars(SinkPosition(row.sink, row.label, run_id=run_id)) for row in others))

    def last_sent(self, table: str, sink: str, label: str | None = None) -> SinkPosition | None:
        """The last time that the sink of this identity, or any of the table's with this label, was written."""
        was_written = (shipments.c.decision > 0) | (shipments.c.version == EMPTIED)
        is_alike = shipments.c.sink.startswith(f"{table}/", autoescape=True) & (shipments.c.label == label)
        row = self._latest(shipments, (shipments.c.sink == f"{table}/{sink}") | is_alike, was_written)
        return typed(SinkPosition, row) if row else None

    def last_build_copied(self, table: str, sink: str) -> Build | None:
        """The build whose rows the sink of this identity was last sent. None if it has been emptied since."""
        sent = self.last_sent(table, sink)
        row = self._latest(builds, builds.c.id == sent.decision) if sent else None
        return _build(row) if row else None

    def copied(self, table: str) -> dict[tuple[str, str], list[int]]:
        """The builds of a table that each sink has been sent, oldest first, by its identity and label. 0 is no rows."""
        found: dict[tuple[str, str], list[int]] = {}
        for row in self._all(shipments, shipments.c.sink.startswith(f"{table}/", autoescape=True)):
            if row.decision or row.version == EMPTIED:
                found.setdefault((row.sink.partition("/")[2], row.label), []).append(row.decision)
        return found

    def last_published(self, name: str) -> Published | None:
        row = self._latest(publications, publications.c.name == name)
        return _published(row) if row else None

    def first_sequence(self) -> int:
        """The number that the next publication must be above. A restore raises it past all that it has forgotten."""
        note = Notes(self.database, INSIGHTS).last(RESTORED)
        return int(note.detail["sequence"]) if note else 0

    def publications(self) -> list[Published]:
        return list(map(_published, self._rows(self._of(publications).order_by(publications.c.id))))

    def deliver(
        self, publication: Published, chunks: Collection[int], destination: str, outcome: str, why: str = ""
    ) -> None:
        row = {"publication": publication.id, "destination": destination, "outcome": outcome, "detail": why}
        if chunks:
            self._add(deliveries, *({"chunk": chunk, **row} for chunk in chunks))

    def failures(self, destination: str) -> list[Any]:
        """The last delivery of each message that a destination failed to take, or that is dead, oldest first."""
        later, own = deliveries.alias(), deliveries.c
        same = (later.c[name] == own[name] for name in ("publication", "chunk", "destination"))
        is_last = ~sa.exists().where(*same, later.c.id > own.id)
        return list(self._all(deliveries, own.destination == destination, own.outcome.in_((FAILED, DEAD)), is_last))

    def unsent(self, destination: str) -> Iterator[tuple[Published, dict[int, list[str]]]]:
        """The publications that a destination still lacks, oldest first, with what has become of their messages."""
        there = deliveries.c.destination == destination
        last = (
            self._of(deliveries, sa.func.max(deliveries.c.id))
            .where(there)
            .group_by(deliveries.c.publication, deliveries.c.chunk)
        )
        counted = sa.select(deliveries.c.publication, sa.func.count()).where(
            deliveries.c.id.in_(last.correlate(None)), deliveries.c.outcome == SENT
        )
        sent = {id: count for id, count in self._rows(counted.group_by(deliveries.c.publication))}  # noqa: C416
        for publication in self.publications():
            if sent.get(publication.id, 0) < publication.chunks:
                history: dict[int, list[str]] = {chunk: [] for chunk in range(1, publication.chunks + 1)}
                own = self._of(deliveries).where(there, deliveries.c.publication == publication.id)
                for row in self._rows(own.order_by(deliveries.c.id)):
                    history[row.chunk].append(row.outcome)
                yield publication, {chunk: past for chunk, past in history.items() if past[-1:] != [SENT]}

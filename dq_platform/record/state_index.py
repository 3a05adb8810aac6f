"""The current-state index: the one table that is derived, and can be thrown away.

Every write to a dataset's record empties its entry and raises its generation, in the same transaction. An entry is
only stored if that generation is still the one it was worked out under, so a stale one is never read. What can make
other datasets suspect also raises the dataset's reach, and an entry holds only while its upstream's reach is the same.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from dq_platform.model.acts import CONFIRM
from dq_platform.record.database import Database
from dq_platform.record.schema import acts, states

_REACH = "reach of "
_MOST_NAMES = 2000
_HAS_WINDOWS = f"EXISTS (SELECT 1 FROM acts WHERE kind = '{CONFIRM}')"
_SOME = sa.select(states).where(states.c.dataset.in_(sa.bindparam("names", expanding=True)))


def _upsert(dialect: str, **conflict: Any) -> Any:
    insert = sqlite.insert(states) if dialect == "sqlite" else postgresql.insert(states)
    return insert.on_conflict_do_update(index_elements=["dataset"], **conflict)


@cache
def _raising(dialect: str) -> Any:
    """The statement that raises generations. It also tells whether any window has ever been opened."""
    outdated = _upsert(dialect, set_={"generation": states.c.generation + 1, "basis": sa.null()})
    return outdated.returning(states.c.dataset, states.c.generation, sa.text(_HAS_WINDOWS))


def outdate(connection: sa.Connection, record: str, reaches_far: bool = False) -> int:
    """Marks the stored states that a new fact about this record bears on as out of date. Returns its generation."""

    def raised(keys: Collection[str]) -> Sequence[Any]:
        rows = [{"dataset": key, "generation": 1} for key in keys]
        return connection.execute(_raising(connection.dialect.name), rows).all() if rows else []

    name = record.partition("@")[0]
    generation, has_windows = next(it[1:] for it in raised([name, *[_REACH + name] * reaches_far]) if it[0] == name)
    if reaches_far and has_windows:
        # A window goes on marking what was downstream when it opened, whatever the YAML says now.
        opened = connection.execute(sa.select(acts).where(acts.c.dataset == record, acts.c.kind == CONFIRM))
        raised({other for act in opened for other in act.detail["lineage"]} - {name})
    return int(generation)


@dataclass(frozen=True)
class IndexEntry:
    """A dataset's row in the index, with the counters that say whether it is current."""

    generation: int
    reach: int
    row: Any

    def state(self, declaration: str, now: datetime) -> Any:
        """The stored state, if it still holds."""
        row = self.row
        is_same = row and row.basis == f"{self.reach} {declaration}"
        return row.state if is_same and row.since <= now and not (row.until and row.until <= now) else None


class StateIndex:
    """Stores each dataset's current state, so that asking for it reads one row."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def entries(self, upstream: Mapping[str, Collection[str]]) -> dict[str, IndexEntry]:
        """Reads these datasets' rows. `upstream` has, for each, all that it is made from."""
        keys = {*upstream, *(_REACH + each for sources in upstream.values() for each in sources)}
        with self._database.reading() as connection:
            found = connection.execute(_SOME if len(keys) <= _MOST_NAMES else sa.select(states), {"names": list(keys)})
            rows = {row.dataset: row for row in found}

        def generation(key: str) -> int:
            return int(rows[key].generation) if key in rows else 0

        # What is worked out next will be stored under these generations, so it must not come from an older memory.
        for name, memory in self._database.memories().items():
            memory.saw(generation(name) if name in keys else None)
        return {
            name: IndexEntry(generation(name), sum(generation(_REACH + each) for each in sources), rows.get(name))
            for name, sources in upstream.items()
        }

    def store(
        self, name: str, seen: IndexEntry, declaration: str, state: Any, since: datetime, until: datetime | None
    ) -> None:
        """Stores a state, unless a fact has been recorded since `seen` was read."""
        values = {"basis": f"{seen.reach} {declaration}", "state": state, "since": since, "until": until}
        with self._database.engine.begin() as connection:
            if connection.dialect.name == "postgresql":  # losing it in a crash costs nothing
                connection.exec_driver_sql("SET LOCAL synchronous_commit = off")
            is_current = states.c.generation == seen.generation
            upsert = _upsert(connection.dialect.name, set_=values, where=is_current)
            connection.execute(upsert.values(dataset=name, generation=seen.generation, **values))

    def clear(self) -> None:
        """Marks every stored state as out of date."""
        with self._database.writing() as connection:
            connection.execute(states.update().values(generation=states.c.generation + 1, basis=None))

"""What the readers and writers of one dataset's record share."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import fields
from functools import cache, partial
from operator import attrgetter, itemgetter
from typing import Any, TypeVar

import sqlalchemy as sa

from dq_platform.model.records import RETRACTED
from dq_platform.record import summary
from dq_platform.record.database import Database
from dq_platform.record.memory import Memory
from dq_platform.record.schema import decisions
from dq_platform.record.state_index import outdate
from dq_platform.record.summary import of_dataset

T = TypeVar("T")
Rows = Mapping[sa.Table, Sequence[Mapping[str, Any]]]
_LISTS_KEPT = 8
_LATER = decisions.alias()


@cache
def _values_for(kind: Any) -> Callable[[Any], Any]:
    return attrgetter(*(each.name for each in fields(kind)))


def typed(kind: type[T], row: Any) -> T:
    """Makes a dataclass from the row's columns of the same names."""
    return kind(*_values_for(kind)(row))  # type: ignore[arg-type]


def all_typed(kind: type[T], rows: Sequence[Any]) -> list[T]:
    """Does what `typed` does for the rows of one query, and finds their columns only once."""
    if not rows:
        return []
    values = itemgetter(*(rows[0]._fields.index(each.name) for each in fields(kind)))  # type: ignore[arg-type]
    return [kind(*values(row)) for row in rows]


class Queries:
    """The base of each kind's reader and writer. A write is one transaction, and that is its commit point."""

    def __init__(self, database: Database, record: str) -> None:
        self.database, self.record, self.dataset = database, record, record.partition("@")[0]

    def _rows(self, query: Any, **parameters: Any) -> Sequence[Any]:
        with self.database.reading() as connection:
            return connection.execute(query, parameters).all()

    def _read_summary(self, *parts: str) -> Any:
        return self._rows(summary.query(*parts), record=self.record, name=self.dataset)[0]

    def _whole_summary(self, memory: Memory) -> Any:
        def read() -> Any:
            found = self._read_summary()
            memory.saw(found.generation or 0)
            memory.generation = found.generation or 0
            return found

        return memory.answer(("summary", self.record), summary.TABLES, read)

    def _memory(self) -> Memory | None:
        """The lock holder's memory. It must know its generation before anything else is read into it."""
        memory = self.database.memory(self.dataset)
        if memory and memory.generation is None:
            self._whole_summary(memory)
        return memory

    def _summary(self, *parts: str) -> Any:
        """A row with at least these parts of the `summary`."""
        memory = self.database.memory(self.dataset)
        return self._whole_summary(memory) if memory else self._read_summary(*parts)

    def _may_have(self, part: str, *kinds: str) -> bool:
        """False if the lock's holder knows, from this part of the summary, that a query would find nothing."""
        if not (memory := self.database.memory(self.dataset)):
            return True
        found = getattr(self._whole_summary(memory), part)
        return found is not None and not (kinds and set(kinds).isdisjoint(found.split("\n")))

    def _remembered(self, question: Hashable, table: sa.Table, read: Callable[[], Sequence[T]]) -> list[T]:
        """What `read` gives. The lock's holder reads it again only once the table has a new row."""
        memory = self._memory()
        return list(memory.answer((self.record, table, question), [table], read) if memory else read())

    def _with(self, column: sa.Column[Any], value: Any) -> Sequence[Any]:
        """The rows in which a column has a value, oldest first."""
        memory, read = self._memory(), partial(self._all, column.table, column == value)
        return memory.rows(column.table, (self.record, column.name, value), read) if memory else read()

    def _is_new(self, value: Any, *columns: sa.Column[Any]) -> None:
        """Tells the memory that no row has this value yet, so that it never has to read those that get it."""
        if memory := self._memory():
            for column in columns:
                memory.rows(column.table, (self.record, column.name, value), list)

    def _of(self, table: Any, *columns: Any) -> Any:
        return sa.select(*columns or [table]).where(table.c.dataset == self.record)

    def _of_any_schema(self, table: Any) -> Any:
        """A condition for the dataset's rows under every `schema_v`."""
        return of_dataset(table, self.dataset)

    def _all(self, table: sa.Table, *conditions: Any) -> Sequence[Any]:
        return self._rows(self._of(table).where(*conditions).order_by(table.c.id))

    def _every(self, table: sa.Table, read: Callable[..., list[T]]) -> list[T]:
        """All that `read` gives from a table, in the order of ids. Facts never change, so only new ones are read again.

        The last one that is known is read again too, since a dataset may have been dropped, renamed or restored.
        """
        return self._remembered("every", table, lambda: self._with_new_ones(table, read))

    def _with_new_ones(self, table: sa.Table, read: Callable[..., list[T]]) -> list[T]:
        recent, key = self.database.recently_read, (self.record, table.name)
        known: tuple[Any, ...] = recent.pop(key, ())
        new = read(table.c.id >= known[-1].id) if known else []
        found = [*known[:-1], *new] if known and new[:1] == [known[-1]] else read()
        recent[key] = tuple(found)
        for old in list(recent)[:-_LISTS_KEPT]:
            recent.pop(old, None)
        return found

    def _latest(self, table: sa.Table, *conditions: Any) -> Any:
        return next(iter(self._rows(self._of(table).where(*conditions).order_by(table.c.id.desc()).limit(1))), None)

    def _is_promotion(self, before: int | None = None) -> Any:
        """A condition for promotions that have not been retracted, now or before the decision of that id."""
        retracted = self._of(_LATER, _LATER.c.arrival).where(_LATER.c.reason == RETRACTED)
        if before is None:
            return decisions.c.reason.is_(None) & decisions.c.arrival.not_in(retracted)
        return (
            decisions.c.reason.is_(None)
            & (decisions.c.id < before)
            & decisions.c.arrival.not_in(retracted.where(_LATER.c.id < before))
        )

    def _promotions(self, column: Any, before: int | None = None) -> Any:
        return self._of(decisions, column).where(self._is_promotion(before))

    def _insert(self, rows: Rows, bears_on_state: bool = True, reaches_far: bool = False) -> None:
        """`reaches_far` says that the state of other datasets may change too."""
        memory, added, generation = self.database.memory(self.dataset), dict[sa.Table, Sequence[Any]](), 0

        def remember(writes: tuple[int | None, int]) -> None:
            if memory and generation:
                memory.wrote(added, generation, writes)

        with self.database.writing(then=remember) as connection:
            for table, values in ((table, values) for table, values in rows.items() if values):
                insert = table.insert().returning(table if memory and memory.follows(table) else table.c.id)
                stored = connection.execute(insert, [{"dataset": self.record, **row} for row in values])
                added[table] = sorted(stored, key=lambda row: row.id)
            if bears_on_state:
                generation = outdate(connection, self.record, reaches_far)

"""What the holder of a dataset's lock has read from its record, so that it need not ask again.

People act without that lock, so the memory is of one generation of the record (see `state_index`). The holder learns
the generation with each of its own writes and whenever it reads the index. Another one empties the memory, and so does
any write in this process that the memory was not told of.
"""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

import sqlalchemy as sa

T = TypeVar("T")
SECONDS = 1.0
"""How long it lasts. That bounds its size, and how late long work hears of what a person has done."""

_numbers = itertools.count(1)
_last_write: dict[str, int] = {}


def note_write(url: str) -> tuple[int | None, int]:
    """Notes that this process has written to a database. Returns the numbers of the write before and of this one."""
    before, _last_write[url] = _last_write.get(url), (number := next(_numbers))
    return before, number


class Memory:
    """Answers about one dataset, each with the tables that it came from."""

    def __init__(self, url: str) -> None:
        self._url = url
        self.forget()

    def forget(self) -> None:
        """Empties it."""
        self.generation: int | None = None
        self._began, self._write = time.monotonic(), _last_write.get(self._url)
        self._answers: dict[Hashable, tuple[Sequence[sa.Table], Any]] = {}
        self._rows: dict[sa.Table, dict[tuple[str, str, Any], list[Any]]] = defaultdict(dict)

    def checked(self) -> "Memory":
        """The memory, emptied if it is too old or has missed a write."""
        if time.monotonic() - self._began > SECONDS or self._write != _last_write.get(self._url):
            self.forget()
        return self

    def saw(self, generation: int | None) -> None:
        """Takes note of the record's generation, as it has just been read. None is for one that is not known."""
        if generation != self.generation:
            self.forget()

    def answer(self, question: Hashable, tables: Sequence[sa.Table], read: Callable[[], T]) -> T:
        """What `read` gives, which holds until one of these tables gets a row."""
        if question not in self._answers:
            found = read()  # which may empty the memory
            self._answers[question] = tables, found
        return self._answers[question][1]  # type: ignore[no-any-return]

    def rows(self, table: sa.Table, about: tuple[str, str, Any], read: Callable[[], Sequence[Any]]) -> list[Any]:
        """The rows of a record in which a column has a value. Those that the holder adds join them."""
        known = self._rows[table]
        if about not in known:
            known[about] = list(read())
        return list(known[about])

    def follows(self, table: sa.Table) -> bool:
        """Whether it wants the whole of each row that the holder adds to a table."""
        return bool(self._rows[table])

    def wrote(self, added: Mapping[sa.Table, Sequence[Any]], generation: int, writes: tuple[int | None, int]) -> None:
        """Takes in the holder's rows, which gave the record this generation. `writes` is from `note_write`."""
        if self.generation != generation - 1 or self._write != writes[0]:
            return self.forget()
        self.generation, self._write = generation, writes[1]
        self._answers = {key: it for key, it in self._answers.items() if added.keys().isdisjoint(it[0])}
        for table, rows in added.items():
            for (record, column, value), known in self._rows[table].items():
                known += (row for row in rows if (row.dataset, getattr(row, column)) == (record, value))
        return None

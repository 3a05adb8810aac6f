"""Requests that wait at the same time share one query of the index.

Nothing is cached: each request's query starts after the request came.
"""

import asyncio
from collections.abc import Collection
from datetime import datetime

from dq_platform.server.backend import Backend
from dq_platform.status.index import indexed_states
from dq_platform.status.state import State

_Found = tuple[datetime, dict[str, State]]


class Lookups:
    """Answers the requests for states that come together with one query."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._names: set[str] = set()
        self._next: asyncio.Task[_Found] | None = None
        self._turn = asyncio.Lock()

    def _query(self, names: Collection[str]) -> _Found:
        project = self._backend.reading()
        with project.database.reading():
            return project.database.known_until(), indexed_states(
                project, [name for name in set(names) if name in project.datasets]
            )

    async def _in_its_turn(self) -> _Found:
        async with self._turn:
            names, self._names, self._next = self._names, set(), None
            # A local file answers sooner than a thread can be woken. A server may not answer at all.
            is_local = self._backend.declared.settings.state is None
            return self._query(names) if is_local else await asyncio.to_thread(self._query, names)

    async def state(self, name: str) -> tuple[datetime, State | None]:
        """None if it has to be worked out."""
        self._names.add(name)
        self._next = self._next or asyncio.create_task(self._in_its_turn())
        as_of, found = await asyncio.shield(self._next)
        return as_of, found.get(name)

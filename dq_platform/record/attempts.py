"""Attempts: unattended tries at a piece of work, and the sensors' requests for them."""

from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from dq_platform.record.queries import Queries, typed
from dq_platform.record.schema import attempts

TRY, REQUEST, SWEEP = "attempt", "request", "sweep"


@dataclass(frozen=True)
class Attempt:
    """One try, one request for a run, or one sweep."""

    at: datetime
    actor: str
    work: str


class Attempts(Queries):
    """Counts and records attempts."""

    def tries(self, work: str) -> int:
        """How often this work has been started."""
        counted = self._of(attempts, sa.func.count()).where(attempts.c.kind == TRY, attempts.c.work == work)
        return int(self._rows(counted)[0][0])

    def last(self, kind: str) -> Attempt | None:
        """The newest attempt of a kind."""
        row = self._latest(attempts, attempts.c.kind == kind)
        return typed(Attempt, row) if row else None

    def add(self, kind: str, actor: str, work: str = "") -> None:
        """Records an attempt."""
        self._insert({attempts: [{"kind": kind, "actor": actor, "work": work}]}, bears_on_state=False)

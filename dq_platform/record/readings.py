"""Readings: the named consumers that pinned a version, read one, or asked for the state."""

from dataclasses import dataclass
from datetime import datetime

from dq_platform.record.queries import Queries, all_typed, typed
from dq_platform.record.schema import readings

PIN, READ, ASK = "pin", "read", "ask"


@dataclass(frozen=True)
class Reading:
    """One visit of a named consumer."""

    kind: str
    consumer: str
    caller: str | None
    """Who was signed in, so that nobody moves another's pin."""
    version: str | None
    delta_version: int | None
    at: datetime


class Readings(Queries):
    """Reads and records consumers' visits."""

    def of(self, *kinds: str) -> list[Reading]:
        """The readings of these kinds, oldest first."""
        return all_typed(Reading, self._all(readings, readings.c.kind.in_(kinds)))

    def last(self, kind: str, consumer: str, caller: str | None) -> Reading | None:
        """One consumer's newest reading of a kind."""
        same = readings.c.kind == kind, readings.c.consumer == consumer, readings.c.caller == caller
        row = self._latest(readings, *same)
        return typed(Reading, row) if row else None

    def visits(self, since: datetime) -> dict[str, list[datetime]]:
        """When each consumer has come since then, newest first."""
        found: dict[str, list[datetime]] = {}
        for row in reversed(self._all(readings, readings.c.at > since)):
            found.setdefault(row.consumer, []).append(row.at)
        return found

    def add(self, reading: Reading) -> None:
        """Records a visit."""
        self._insert({readings: [vars(reading)]}, bears_on_state=False)

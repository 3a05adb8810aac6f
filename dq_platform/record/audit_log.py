"""The audit log: the acts themselves, each with a hash over its content and the one before it."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from dq_platform.model.acts import DROP, RENAME
from dq_platform.record.database import Database
from dq_platform.record.schema import acts
from dq_platform.record.summary import of_dataset

CHAINED = (
    "sequence",
    "at",
    "dataset",
    "kind",
    "actor",
    "reason",
    "version",
    "arrival",
    "subject",
    "detail",
    "expires_at",
)
_PAGE = 1000


def entry_of(row: Mapping[Any, Any]) -> dict[str, Any]:
    """The part of an act that its hash covers, with its dataset under the name that it had then."""
    row = {**row, "dataset": row.get("recorded_as") or row["dataset"]}
    return {name: value.isoformat() if isinstance(value := row.get(name), datetime) else value for name in CHAINED}


def hash_of(entry: Mapping[str, Any], previous: str) -> str:
    """The hash of an entry, given that of the one before it."""
    return hashlib.sha256((previous + json.dumps(entry, sort_keys=True, separators=(",", ":"))).encode()).hexdigest()


def chained(connection: sa.Connection, row: dict[str, Any]) -> dict[str, Any]:
    """Numbers and hashes an act as the next entry. Call it inside `Database.writing`, which has one writer."""
    newest = (
        sa.select(acts.c.sequence, acts.c.hash).where(acts.c.sequence.is_not(None)).order_by(acts.c.sequence.desc())
    )
    last = connection.execute(newest.limit(1)).first()
    sequence, previous = (last.sequence, last.hash) if last else (0, "")
    numbered = row | {"sequence": sequence + 1}
    return numbered | {"hash": hash_of(entry_of(numbered), previous)}


class AuditLog:
    """Reads the audit log of the whole project."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def _page(self, *conditions: Any, most: int = _PAGE, newest_first: bool = False) -> list[dict[str, Any]]:
        query = sa.select(acts).where(acts.c.sequence.is_not(None), *conditions).limit(most)
        with self._database.engine.connect() as connection:
            rows = connection.execute(query.order_by(acts.c.sequence.desc() if newest_first else acts.c.sequence))
            return [entry_of(row) | {"hash": row["hash"]} for row in rows.mappings()]

    def newest(self, most: int, before: int | None = None, dataset: str | None = None) -> list[dict[str, Any]]:
        """A page of entries, newest first."""
        conditions = [acts.c.sequence < before] if before else []
        if dataset:
            conditions.append(of_dataset(acts, dataset))
        return self._page(*conditions, most=most, newest_first=True)

    def has(self, sequence: int, hash: str) -> bool:
        """Whether the entry of this number has this hash."""
        return bool(self._page(acts.c.sequence == sequence, acts.c.hash == hash))

    def entries(self) -> Iterator[dict[str, Any]]:
        """Every entry, oldest first."""
        after = 0
        while page := self._page(acts.c.sequence > after):
            yield from page
            after = page[-1]["sequence"]

    def unchained(self) -> int:
        """Counts the acts that should be in the log and are not, as one that was slipped into the table would be."""
        first = sa.select(sa.func.min(acts.c.id)).where(acts.c.sequence.is_not(None)).scalar_subquery()
        moves, own = acts.alias(), acts.c.dataset + "@"
        is_moved = sa.exists().where(
            moves.c.kind.in_([RENAME, DROP]), moves.c.id > acts.c.id, own.startswith(moves.c.dataset + "@")
        )
        is_odd = (acts.c.id > first) & acts.c.sequence.is_(None) | acts.c.recorded_as.is_not(None) & ~is_moved
        odd = sa.select(sa.func.count()).select_from(acts).where(is_odd)
        with self._database.engine.connect() as connection:
            return int(connection.scalar(odd) or 0)

"""Acts: the entries of the audit log, by dataset."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import sqlalchemy as sa

from dq_platform.model import acts as kinds
from dq_platform.model.acts import Act
from dq_platform.record.audit_log import chained
from dq_platform.record.database import Database
from dq_platform.record.queries import Queries
from dq_platform.record.schema import acts
from dq_platform.record.state_index import outdate


def _act(row: Any) -> Act:
    about = row.version, row.arrival, row.subject, row.detail or {}, row.expires_at
    return Act(row.kind, row.actor, row.reason, row.at, *about, row.dataset, row.id)


def acts_anywhere(database: Database, *of_kinds: str) -> list[Act]:
    """The acts of these kinds on every dataset, oldest first."""
    with database.reading() as connection:
        return list(map(_act, connection.execute(sa.select(acts).where(acts.c.kind.in_(of_kinds)).order_by(acts.c.id))))


def dropped_as(database: Database, name: str) -> list[str]:
    """The names under which the record keeps the datasets that had this name when they were dropped."""
    return [act.dataset for act in acts_anywhere(database, kinds.DROP) if act.detail["from"] == name]


class Acts(Queries):
    """Reads and records one dataset's acts."""

    def of(self, *of_kinds: str) -> list[Act]:
        """The acts of these kinds, oldest first."""
        return [act for act in self.under_any_schema(*of_kinds) if act.dataset == self.record]

    def under_any_schema(self, *of_kinds: str) -> list[Act]:
        """The acts of these kinds under every `schema_v`, oldest first."""

        def read() -> list[Act]:
            query = sa.select(acts).where(acts.c.kind.in_(of_kinds), self._of_any_schema(acts))
            return list(map(_act, self._rows(query.order_by(acts.c.id))))

        return self._remembered(of_kinds, acts, read) if self._may_have("kinds_of_acts", *of_kinds) else []

    def last(self, *of_kinds: str, **equal: Any) -> Act | None:
        """The newest act of these kinds that has these values."""
        if not self._may_have("kinds_of_acts", *of_kinds):
            return None
        row = self._latest(acts, acts.c.kind.in_(of_kinds), *(acts.c[name] == value for name, value in equal.items()))
        return _act(row) if row else None

    def renames(self) -> list[Act]:
        """The renames of all datasets. One's act is on the record of its new name."""
        return acts_anywhere(self.database, kinds.RENAME) if self._may_have("a_rename") else []

    def halted_by(self) -> str | None:
        """The error code that opened the breaker, if it is open."""
        last = self.last(kinds.HALT, kinds.RESUME)
        return last.reason if last and last.kind == kinds.HALT else None

    def retractions(self) -> dict[str, Act]:
        """The versions that were retracted under any `schema_v` and have not been ingested again, with that act."""
        last = {str(act.version): act for act in self.under_any_schema(kinds.RETRACT, kinds.REINSTATE)}
        return {version: act for version, act in last.items() if act.kind == kinds.RETRACT}

    def add(self, done: Sequence[Act]) -> None:
        """Records acts. Each is its own entry in the audit log, so neither can be there without the other."""
        with self.database.writing() as connection:
            for act in done:
                row = {name: value for name, value in asdict(act).items() if name != "id"} | {"dataset": self.record}
                connection.execute(acts.insert(), chained(connection, row))
                outdate(connection, self.record, act.kind in kinds.FAR_REACHING)

"""What the readers of one dataset's record share."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from dq_platform.model.acts import Act
from dq_platform.model.records import RETRACTED
from dq_platform.record.database import Database
from dq_platform.record.schema import decisions


class Queries:
    def __init__(self, database: Database, record: str) -> None:
        self.database, self.record, self.dataset = database, record, record.partition("@")[0]

    def _rows(self, query: Any) -> Sequence[Any]:
        with self.database.reading() as connection:
            return connection.execute(query).all()

    def _of(self, table: Any, *columns: Any) -> Any:
        return sa.select(*columns or [table]).where(table.c.dataset == self.record)

    def _latest(self, table: sa.Table, *conditions: Any) -> Any:
        return next(iter(self._rows(self._of(table).where(*conditions).order_by(table.c.id.desc()).limit(1))), None)

    def _is_promotion(self, before: int | None = None) -> Any:
        """One that has not been retracted. `before` is a decision's id, for the record as it stood then."""
        later = decisions.alias()
        retracted = self._of(later, later.c.arrival).where(later.c.reason == RETRACTED)
        if before is None:
            return decisions.c.reason.is_(None) & decisions.c.arrival.not_in(retracted)
        return (
            decisions.c.reason.is_(None)
            & (decisions.c.id < before)
            & decisions.c.arrival.not_in(retracted.where(later.c.id < before))
        )

    def _promotions(self, column: Any, before: int | None = None) -> Any:
        return self._of(decisions, column).where(self._is_promotion(before))


def act_of(row: Any) -> Act:
    about = row.version, row.arrival, row.subject, row.detail or {}, row.expires_at
    return Act(row.kind, row.actor, row.reason, row.at, *about, row.dataset, row.id)

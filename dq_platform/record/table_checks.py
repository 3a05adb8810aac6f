"""Table checks: how far silver's Delta log has been compared with the record, and what was found there."""

from dataclasses import dataclass
from datetime import datetime

from dq_platform.record.queries import Queries, all_typed, typed
from dq_platform.record.schema import table_checks

LOST_FILE = "its file "
"""How a change starts that no commit made, and that none can undo."""


@dataclass(frozen=True)
class TableCheck:
    """One comparison that found commits which no decision made."""

    delta_version: int
    """The newest Delta version that holds just the rows which the record says are served."""
    change: str | None = None
    """What another program has done to the table since, if anything."""


class TableChecks(Queries):
    """Reads and records table checks."""

    def all(self) -> list[TableCheck]:
        """Every check, oldest first."""
        rows = self._all(table_checks) if self._may_have("checked_version") else []
        return all_typed(TableCheck, rows)

    def until(self, moment: datetime) -> list[TableCheck]:
        """The checks that had been made by then."""
        return all_typed(TableCheck, self._all(table_checks, table_checks.c.at <= moment))

    def last(self) -> TableCheck | None:
        """The newest check."""
        row = self._latest(table_checks) if self._may_have("checked_version") else None
        return typed(TableCheck, row) if row else None

    def add(self, check: TableCheck) -> None:
        """Records a check."""
        self._insert({table_checks: [vars(check)]}, reaches_far=True)


def ways_to_settle(dataset: str, change: str) -> str:
    """Says what to do about another program's change to a dataset's table."""
    if change.startswith(LOST_FILE):
        return "put that file back, restore a backup, or fill a new `schema_v` from bronze with `dq backfill --from`"
    return f"run `dq table undo {dataset} --reason REASON` or `dq table accept {dataset} --reason REASON`"

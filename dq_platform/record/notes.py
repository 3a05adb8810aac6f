"""Notes: what the platform has found or done by itself, and must remember."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from dq_platform.record.queries import Queries, all_typed, typed
from dq_platform.record.schema import notes

# A hold that later versions have made up for, and one that is open again because they were retracted.
FILLED, REOPENED = "filled", "reopened"
# Set-aside rows that were removed, Delta versions that were vacuumed, and the columns that rules have covered.
EXPIRE, VACUUM, COVER = "expire", "vacuum", "cover"
# A lake whose held files are still inside silver's folder, and one from which they have been moved.
OLD_LAYOUT, NEW_LAYOUT = "old_layout", "new_layout"
# The decision up to which held and missing rows have been looked for in silver.
KEYS_CHECKED = "keys_checked"
# The `delete_when` that the served rows have been compared with.
DELETES_CHECKED = "deletes_checked"
RESTORED = "restored"
# The key and order by which a table is merged, and the rows that it had been given in append mode.
MERGED = "merged"
# A comparison of a cursor's keys with silver's.
COMPARED = "compared"
# The `source.path` in which a replace table has found its snapshots since.
FOUND_IN = "found_in"
# A table that answers for its dataset, although it lacks versions of an earlier `schema_v`.
SWITCHED = "switched"
# The replays of an earlier `schema_v` whose rows a table reads from the files that they came in.
DONE_WITHOUT = "done_without"
# A watched table's pin that its owner has vacuumed.
PIN_GONE = "pin_gone"
# A look at a database table, with the newest decision that may have relied on rows which no look has seen.
RELIED_ON = "relied_on"
# The pii columns of which a watched table's stored results have no values.
RESULTS_CLEARED = "results_cleared"
# Old insight tables and messages that may hold erased rows, and those that hold them no longer.
PURGE_DUE, PURGED = "purge_due", "purged"


@dataclass(frozen=True)
class Note:
    """One thing that the platform has noted, about a version's arrival or about the whole dataset."""

    kind: str
    at: datetime
    arrival: int | None
    detail: dict[str, Any]


class Notes(Queries):
    """Reads and records notes."""

    def of(self, *kinds: str) -> list[Note]:
        """The notes of these kinds, oldest first."""
        if not self._may_have("kinds_of_notes", *kinds):
            return []
        return all_typed(Note, self._all(notes, notes.c.kind.in_(kinds)))

    def last(self, *kinds: str, **equal: Any) -> Note | None:
        """The newest note of these kinds that has these values."""
        if not self._may_have("kinds_of_notes", *kinds):
            return None
        row = self._latest(notes, notes.c.kind.in_(kinds), *(notes.c[name] == value for name, value in equal.items()))
        return typed(Note, row) if row else None

    def with_old_layout(self) -> set[str]:
        """The dataset's records, under any `schema_v`, whose held files may still be in silver's folder."""
        if not self._may_have("kinds_of_notes", OLD_LAYOUT):
            return set()
        about_layout = self._of_any_schema(notes), notes.c.kind.in_([OLD_LAYOUT, NEW_LAYOUT])
        found = self._rows(sa.select(notes.c.dataset, notes.c.kind).where(*about_layout).order_by(notes.c.id))
        return {name for name, kind in dict(map(tuple, found)).items() if kind == OLD_LAYOUT}

    def add(self, kind: str, arrival: int | None = None, **detail: Any) -> None:
        """Records a note."""
        self._insert(
            {notes: [{"kind": kind, "arrival": arrival, "detail": detail}]},
            bears_on_state=kind not in (COVER, KEYS_CHECKED, DELETES_CHECKED, COMPARED, FOUND_IN),
            reaches_far=kind == RELIED_ON,
        )

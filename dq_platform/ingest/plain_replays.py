"""Finds the replays that a reprocess or a new table does without, as it reads their rows from their own files.

A replay that nobody has corrected has each cell as it was first read, so reading it again could mend nothing.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress

from dq_platform.ingest.retroactive import PastVersion, as_promoted
from dq_platform.model.errors import Unreadable, UsageError
from dq_platform.model.records import REPLACED_ROW, REPLAY
from dq_platform.readers import exports
from dq_platform.readers.delivery import undeclared_cells
from dq_platform.record import notes
from dq_platform.tables.base import Table
from dq_platform.validation.delivery import Delivery


def needless(table: Table, past: Sequence[PastVersion]) -> set[str]:
    """The ids of those among these versions. Refuses one that also has rows of a served version before them."""
    return _plain(table, past, {each.version for each in table.record.decisions.promotions()})


def note_for_new_table(table: Table) -> None:
    """Settles, before a table serves its first version, which replays of the other tables it does without."""
    record, found, kept = table.record, set[str](), set[str]()
    if record.decisions.last_change() or record.replays_done_without():
        return
    for old in (each for each in record.siblings() if (mode := each.decisions.mode()) and mode.keeps_rows):
        served, plain = as_promoted(old, old.decisions.promotions()), set[str]()
        if any(each.version.kind == REPLAY for each in served):
            with suppress(Unreadable):  # then the gate will say so
                plain = _plain(table, [each for each in served if not table.lost_from_bronze(each.version)], ())
        found |= plain
        kept |= {each.version.id for each in served} - plain
    if found - kept:
        record.notes.add(notes.DONE_WITHOUT, versions=sorted(found - kept))


def _plain(table: Table, past: Sequence[PastVersion], served: Collection[str]) -> set[str]:
    reports, found, depended_on = {old.version.id: old.judgement.report for old in past}, set(), set[str]()
    earlier = set(served) - reports.keys()
    for old in (each for each in reversed(past) if each.judgement.report.is_export):
        files = Delivery.of(old.version, table.lake.root).files
        cells = undeclared_cells(table.dataset.as_read, files, [exports.VERSION, exports.REPLAY])
        origins = set(cells[exports.VERSION].drop_nulls())
        is_plain = old.version.kind == REPLAY and cells[exports.REPLAY].count() and old.version.id not in depended_on
        if is_plain and origins & reports.keys() and (before := origins & earlier):
            raise UsageError(
                f"The replay {old.version.id} also has rows of version {min(before)}. Give an earlier --since."
            )
        # Rows that a file has lost to a replay before are not read from it again.
        if is_plain and all(id in reports and REPLACED_ROW not in reports[id].errors for id in origins):
            found.add(old.version.id)
        else:
            depended_on |= origins
    return found

"""Removes rows that were set aside longer ago than the dataset's `quarantine_retention`.

Commit point: the note that says they expired. The files go after it, when nothing reads them any more.
"""

from dq_platform.model import clock
from dq_platform.model.records import SET_ASIDE_LAYERS
from dq_platform.project import Project
from dq_platform.quarantine import expired_rows
from dq_platform.quarantine.served_keys import ServedKeys
from dq_platform.record import notes
from dq_platform.status.facts import status_of
from dq_platform.status.timeline import VersionStatus
from dq_platform.tables.base import Table


def _note(project: Project, table: Table, versions: list[VersionStatus]) -> None:
    """Waits while silver lacks rows that the record says it has, since it could not tell which version holds a key."""
    record, name = table.record, table.dataset.name
    if record.unfinished_retractions() or ((check := record.table_checks.last()) and check.change):
        return
    with project.compute(name) as compute:
        keys = ServedKeys.of(table, compute)
        for each in versions:
            holders = expired_rows.holders(keys, each.decision) if keys and each.decision and each.promoted else {}
            record.notes.add(notes.EXPIRE, each.arrival, holders=holders)
            project.log("expired", name, each.id)


def expire(project: Project, name: str) -> None:
    """Removes the rows that are old enough, except those of versions that someone has yet to look at."""
    dataset, record = project.dataset(name), project.record(name)
    if dataset.quarantine_retention is None:
        return
    with record.lock():
        status = status_of(project, name)
        versions = status.timeline.latest
        busy = {each.id for each in status.timeline.held} | {each.promotion.version for each in status.owed}
        busy |= {id for id, each in versions.items() if not each.decision}
        if old := record.files.set_aside_before(clock.now() - dataset.quarantine_retention) - busy:
            _note(project, project.table(name), [versions[id] for id in sorted(old)])
        expired = {note.arrival for note in record.notes.of(notes.EXPIRE)}
        gone = {id for id, each in versions.items() if each.arrival in expired}
        for layer in SET_ASIDE_LAYERS:
            for folder in project.lake.layer(layer, dataset.record).children() if gone else []:
                if folder.name in gone:
                    folder.remove()

"""Removes rows that were set aside longer ago than the dataset's `quarantine_retention`.

Commit point: the note that says they expired. The files go after it, when nothing reads them any more.
"""

from dq_platform.model import clock
from dq_platform.model.records import SET_ASIDE_LAYERS
from dq_platform.project import Project
from dq_platform.record import notes
from dq_platform.status.facts import status_of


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
        for id in sorted(record.files.set_aside_before(clock.now() - dataset.quarantine_retention) - busy):
            record.notes.add(notes.EXPIRE, versions[id].arrival)
            project.log("expired", name, id)
        expired = {note.arrival for note in record.notes.of(notes.EXPIRE)}
        gone = {id for id, each in versions.items() if each.arrival in expired}
        for layer in SET_ASIDE_LAYERS:
            for folder in project.lake.layer(layer, dataset.record).children() if gone else []:
                if folder.name in gone:
                    folder.remove()

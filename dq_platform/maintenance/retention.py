"""Deletes the files in bronze that are older than the dataset's `bronze_retention`.

Commit point: the note that says a file has gone. It goes after that.
"""

from dq_platform.ingest.retracted_rows import retracted_extracts
from dq_platform.model import clock
from dq_platform.model.records import EXTRACT
from dq_platform.project import Project
from dq_platform.status.facts import status_of


def expire_bronze(project: Project, name: str) -> int:
    """Spares what has yet to be judged, carried to a new table or continued from. Returns how many files it deleted."""
    dataset, record, lake, count = project.dataset(name), project.record(name), project.lake.root, 0
    if dataset.bronze_retention is None:
        return 0
    with record.lock():
        status, start = status_of(project, name), clock.now() - dataset.bronze_retention
        if status.unfilled:
            return 0
        needed = {each.id for each in status.timeline.latest.values() if not (each.promoted or each.settled)}
        needed |= {act.version or "" for act in status.overrides}
        needed |= {each.id for each in retracted_extracts(record, *record.siblings())}
        needed.add(record.deliveries.last_promoted(EXTRACT) or "")
        versions, gone = [version for _, version in record.in_bronze()], record.erasures.bronze_sizes()
        present = {file.relative_to(lake) for file in (lake / f"bronze/{name}").walk()}
        # A replay's file says which rows it has dealt with.
        for version in (it for it in versions if it.arrived_at < start and not (it.id in needed or it.is_replay)):
            for path in present.intersection(file.path for file in version.files):
                if None not in gone[path]:
                    record.erasures.note_bronze(path, None)
                (lake / path).delete()
                count += 1
    return count

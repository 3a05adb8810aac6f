"""Finds the new commits of a watched table, and records each that changes the data as a version."""

from datetime import UTC, datetime

from dq_platform.ingest.sources import undecided
from dq_platform.lake.listing import entry_for
from dq_platform.lake.location import Location
from dq_platform.model.errors import DqError
from dq_platform.model.records import COMMIT, Version
from dq_platform.project import Project
from dq_platform.record.versions import Arrival, Content, Sighting
from dq_platform.status.facts import timeline_of
from dq_platform.tables.delta_log import LogEntry, log_file, open_table
from dq_platform.tables.external import version_prefix

# A table that has disappeared gets one more version, which cannot be read.
_GONE = "gone-v"


def _unseen_commits(source: Location, last: Sighting | None) -> tuple[str, range]:
    """A table's past is not judged: watching starts at its current version."""
    table = open_table(source)
    if table is None:
        if last is None:
            raise DqError(f"There is no Delta table at {source}.")
        return _GONE, range(0 if last.version.startswith(_GONE) else 1)
    start = int(last.stamp) + 1 if last and last.version.startswith(version_prefix(table)) else table.version()
    return version_prefix(table), range(start, table.version() + 1)


def _changes_data(source: Location, number: int) -> bool:
    entry = LogEntry.read(source, number)
    return not entry or entry.changes_rows or any("metaData" in action for action in entry.actions)


def discover(project: Project, name: str) -> None:
    """Records new commits. They are versions without a decision until they are judged."""
    source, record = project.table(name).location, project.record(name)
    with record.lock():
        last = record.versions.last_sighting(origin=source.uri)
        (prefix, numbers), current = _unseen_commits(source, last), last.version if last else ""
        for number in numbers:
            content = arrival = None
            if not current.startswith(prefix) or _changes_data(source, number):
                current, file = f"{prefix}{number}", entry_for(log_file(source, number), project.run.s3)
                committed_at = datetime.fromtimestamp(file.modified, UTC) if file else None
                content = None if record.versions.content(current) else Content()
                arrival = Arrival(current, f"commit {number}", COMMIT, project.run.id, committed_at)
            record.versions.add(current, content, arrival, {source.uri: str(number)})


def on_request(project: Project, name: str) -> list[Version]:
    """For `dq run`: the new commits, or else the newest one again if it is held."""
    discover(project, name)
    held = timeline_of(project, name).held[-1:]
    return undecided(project, name) or [project.record(name).versions.get(each.id) for each in held]

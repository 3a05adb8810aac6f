"""Puts a delivery on the record as a version.

Commit point: the arrival's row in the state database, written after the copy in bronze is whole.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import dropwhile, takewhile

from dq_platform.authority import Authority
from dq_platform.ingest import bronze, plain_replays
from dq_platform.ingest.recovery import recover
from dq_platform.lake.location import Location
from dq_platform.model import acts, clock
from dq_platform.model.errors import DqError, UsageError
from dq_platform.model.records import ACCEPTED, LISTED, PLACEHOLDER, RETRACTED, Version
from dq_platform.project import Project
from dq_platform.record import notes
from dq_platform.record.acts import Acts
from dq_platform.record.dataset_record import Record
from dq_platform.record.versions import Arrival, Content
from dq_platform.status.timeline import Timeline
from dq_platform.tables.base import Table


@dataclass(frozen=True)
class Landed:
    """A version that has just come."""

    version: Version
    is_repeat: bool
    """It is being served already, or was retracted, so there is nothing to do."""


def register(
    project: Project, table: Table, content: Content, arrival: Arrival, stamps: Mapping[str, str], is_wanted: bool
) -> Landed:
    """Records that a version has come. `is_wanted` says that a person asked for it, which ends its retraction."""
    record, id, name = table.record, arrival.version, table.dataset.name
    with record.lock():
        if (first := record.versions.content(id)) and first.sha256 != content.sha256:
            raise DqError(
                f"{arrival.source} differs from version {id}, whose hash starts alike. It is kept at {content.bronze}."
            )
        if first:
            recover(project, table)
        copies = [table.lake.root / file.path for file in content.files]
        if None in (table.lake.root / content.bronze).sizes_of(copies):  # an erasure may have come between
            raise DqError(f"The copy of {arrival.source} has gone from bronze. Ingest it again.")
        if is_wanted and id in record.acts.retractions():
            new = Version(name, id, arrival.source, content.bronze, content.size, 0, clock.now(), arrival.kind, None)
            about = record.versions.get(id) if first else new
            Authority.over(project, name).record(acts.REINSTATE, "its file was ingested again", about)
        is_repeat, keeps_its_place = _place_of(table, id, is_wanted) if first else (False, False)
        # An old snapshot that is renamed has not come again. On S3, a stamp cannot tell that from one that has.
        if first and arrival.kind == LISTED and not (table.mode.keeps_rows or arrival.stored_at):
            is_renamed = _were_moved(record, stamps, id) and record.decisions.promotions(versions=[id])
            is_repeat, keeps_its_place = (True, True) if is_renamed else (is_repeat, keeps_its_place)
        if first:
            bronze.keep_one_copy(table.lake.root, record.erasures, content, first, is_repeat)
        _close_placeholder(record, stamps)
        plain_replays.note_for_new_table(table)
        record.versions.add(id, None if first else content, None if keeps_its_place else arrival, stamps)
    project.log("landed", name, id, source=arrival.source, bytes=content.size, repeat=is_repeat)
    return Landed(record.versions.get(id), is_repeat)


def refuse_an_old_name(project: Project, name: str) -> None:
    """Keeps a declaration from starting afresh between `dq rename` and the change to its YAML."""
    for act in Acts(project.database, name).renames():
        if (
            act.detail["from"] == name != act.dataset
            and act.dataset not in project.declared.outlines
            and acts.DROPPED not in act.dataset
        ):
            raise UsageError(f"{name} has been renamed. Set `name: {act.dataset}` in its YAML.")


def _place_of(table: Table, id: str, is_wanted: bool) -> tuple[bool, bool]:
    """For a version that has come before: whether there is nothing to do, and whether it needs no new arrival."""
    mode, timeline = table.mode, Timeline.read(table.record, table.mode)
    if timeline.latest[id].reason == RETRACTED and not is_wanted:
        return True, True
    waiting = [each.id for each in timeline.waiting]
    # A snapshot that is served now will not be once those that wait before it have been judged.
    is_repeat = any(each.id == id for each in timeline.served) and mode.outlasts(id, waiting)
    for held in timeline.held if is_repeat else ():
        if not mode.outlasts(held.id, [id]):  # the source has gone back to the snapshot that is served
            table.record.notes.add(notes.FILLED, held.arrival)
    return is_repeat, is_repeat or id in mode.in_effect(waiting)


def _were_moved(record: Record, stamps: Mapping[str, str], id: str) -> bool:
    """Whether a version's files are at new addresses, with their stamps, and have left the old ones."""
    wanted = set(stamps.values())
    before = {origin: stamp for origin, stamp in record.versions.stamps(id).items() if stamp in wanted}
    has_left = set(before.values()) == wanted and all(Location(it).size() is None for it in before)
    return has_left and not any(record.versions.last_sighting(origin=it) for it in stamps)


def _close_placeholder(record: Record, stamps: Mapping[str, str]) -> None:
    """A delivery that could not be copied is no longer missed once it has been."""
    last = record.versions.last_sighting(origin=next(iter(stamps))) if stamps else None
    if last and (earlier := record.versions.get(last.version)).kind == PLACEHOLDER:
        record.notes.add(notes.FILLED, earlier.arrival)


def register_accepted_changes(table: Table, version: str, run_id: str) -> list[Version]:
    """Puts on the record the changes by other programs that an earlier table accepted after this version.

    Bronze does not have them, so they are held until a person says that this table can do without.
    """
    record, found = table.record, []
    for other in (each for each in record.siblings() if each.deliveries.last_promoted(ACCEPTED)):
        later = list(dropwhile(lambda each: each.version != version, other.decisions.promotions()))[1:]
        # A change to a snapshot ends with the next one.
        later = later if table.mode.keeps_rows else list(takewhile(lambda each: each.rewrites, later))
        for change in (each for each in later if each.rewrites):
            if not record.versions.content(id := change.version):
                record.versions.add(id, Content(), Arrival(id, other.versions.get(id).source, ACCEPTED, run_id))
                found.append(record.versions.get(id))
    return found

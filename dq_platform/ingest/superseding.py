"""Tells whether a snapshot comes too late to be served."""

from dq_platform.ingest.sources import SourceFolder
from dq_platform.lake.listing import S3, entry_for, modified_by
from dq_platform.lake.location import Location
from dq_platform.model.records import LISTED, Version
from dq_platform.project import Project
from dq_platform.record import notes
from dq_platform.tables.base import Table

Stamps = dict[str, str]


def _was_passed_over(own: Stamps, theirs: Stamps, served: Version, s3: S3) -> bool:
    """Whether files on disk are older than the served ones, and lay beside them when those were taken.

    An old file that has been copied here since, or has taken their place, is meant to be served.
    """
    now = {origin: entry_for(Location(origin), s3) for origin in (*own, *theirs)}
    if not (own and any((entry := now[origin]) and entry.stamp == stamp for origin, stamp in theirs.items())):
        return False
    is_older = max(map(modified_by, own.values())) < max(map(modified_by, theirs.values()))
    came = [entry.arrived for origin in own if (entry := now[origin])]
    return is_older and bool(came) and max(came) < served.arrived_at.timestamp()


def _was_found_late(source: SourceFolder, table: Table, version: Version, served: Version) -> bool:
    """That happens when an object's event is lost, or when the source's pattern is widened."""
    stamps = (table.record.versions.stamps(each.id) for each in (version, served))
    own, theirs = ({origin: it for origin, it in each.items() if source.holds(Location(origin))} for each in stamps)
    if not theirs and any(each.at > served.arrived_at for each in table.record.notes.of(notes.FOUND_IN)[1:]):
        return False  # the served one is from the time of an earlier path
    if own.keys() & theirs.keys():
        return False  # it has been written in the served one's place, perhaps with fewer parts
    if version.stored_at:
        return bool(served.stored_at and version.stored_at < served.stored_at)
    return _was_passed_over(own, theirs, served, source.project.run.s3)


def is_superseded(project: Project, table: Table, version: Version) -> bool:
    """Whether a newer snapshot than this version is being served."""
    if table.mode.keeps_rows or not (promotion := table.record.decisions.last_promotion()):
        return False
    if promotion.arrival > version.arrival:
        return True
    source, served = SourceFolder(project, table.dataset), table.record.versions.get(promotion.version)
    return version.kind == LISTED and _was_found_late(source, table, version, served)

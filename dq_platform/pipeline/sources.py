"""Compares what a dataset's source holds with the record, to find what is still to be taken."""

import re
import time

from dq_platform.enforcement.state import open_holds
from dq_platform.model.records import Version
from dq_platform.pipeline.context import Context
from dq_platform.storage.location import Entry, Location

_UNFINISHED = re.compile(r"(^|/)[._~#]|(~|\.(tmp|temp|part|partial|filepart|crdownload|swp|lock|crc))$", re.IGNORECASE)


def source_of(context: Context) -> Location:
    return Location(context.project.resolve(context.dataset.source.path or f"landing/{context.dataset.name}"))


def files_in_source(context: Context) -> list[Entry]:
    """Oldest first, without hidden and temporary files."""
    source = source_of(context)
    return [entry for entry in source.walk() if not _UNFINISHED.search(entry.file.relative_to(source))]


def finished_files(context: Context, quiet_seconds: float = 1.0) -> list[Entry]:
    """Waits briefly if a file is new enough to be still growing, and leaves it if it is."""
    entries = files_in_source(context)
    if not any(time.time() - entry.modified < quiet_seconds for entry in entries):
        return entries
    time.sleep(quiet_seconds)
    unchanged = set(files_in_source(context))
    return [entry for entry in entries if entry in unchanged]


def untaken(context: Context, entries: list[Entry]) -> list[Entry]:
    taken = context.ledger.sightings()
    return [entry for entry in entries if entry.stamp != taken.get(entry.file.uri, ("",))[0]]


def to_try_again(context: Context, entries: list[Entry]) -> list[Version]:
    """Versions without a decision, and held ones whose file is still in the source as it was."""
    ledger = context.ledger
    standings, taken = ledger.standings(), ledger.sightings()
    present = {taken[entry.file.uri][1] for entry in entries if entry.stamp == taken.get(entry.file.uri, ("",))[0]}
    held = {each.id for each in open_holds(standings, context.dataset.appends)} & present
    return [ledger.version(each.id) for each in standings if each.id in held or not (each.decided or each.settled)]

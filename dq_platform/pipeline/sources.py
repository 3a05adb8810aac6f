"""Compares what a dataset's source holds with the record, to find what is still to be taken."""

import re
import time
from collections.abc import Iterable

from dq_platform.enforcement.state import open_holds
from dq_platform.model.records import PLACEHOLDER, Version
from dq_platform.pipeline.context import Context
from dq_platform.storage.listing import Entry, files_under
from dq_platform.storage.location import Location

_UNFINISHED = re.compile(
    r"(^|/)([._~#]|(thumbs\.db|desktop\.ini)$)|(~|/|\$folder\$|\.(tmp|temp|part|partial|filepart|crdownload|swp|lock|crc))$",
    re.IGNORECASE,
)


def source_of(context: Context) -> Location:
    return Location(context.project.resolve(context.dataset.source.path or f"landing/{context.dataset.name}"))


def belongs_to(source: Location, file: Location) -> bool:
    """Inside the source, and neither hidden nor temporary."""
    return file.uri.startswith(f"{source.uri}/") and not _UNFINISHED.search(file.relative_to(source))


def files_in_source(context: Context) -> list[Entry]:
    """Oldest first."""
    source = source_of(context)
    return [entry for entry in files_under(source, context.s3) if belongs_to(source, entry.file)]


def untaken(context: Context, entries: Iterable[Entry]) -> list[Entry]:
    taken = context.ledger.sightings()
    return [entry for entry in entries if entry.stamp != taken.get(str(entry.file), ("",))[0]]


def finished_and_new(context: Context, entries: Iterable[Entry]) -> list[Entry]:
    quiet = context.project.settings.sensors.quiet.total_seconds()
    return [entry for entry in untaken(context, entries) if entry.is_finished(quiet)]


def undecided(context: Context) -> list[Version]:
    ledger = context.ledger
    return [ledger.version(each.id) for each in ledger.standings() if not (each.decided or each.settled)]


def on_request(context: Context, quiet_seconds: float = 1.0) -> tuple[list[Version], list[Location]]:
    """For `dq run`: versions to try again, then files to take. A person is waiting, so a short quiet will do."""
    ledger, entries = context.ledger, files_in_source(context)
    if not all(entry.is_finished(quiet_seconds) for entry in entries):
        time.sleep(quiet_seconds)
        entries = [entry for entry in files_in_source(context) if entry.is_finished(quiet_seconds)]
    new, taken = set(untaken(context, entries)), ledger.sightings()
    present = {taken[str(entry.file)][1]: entry for entry in entries if entry not in new}
    held = [
        ledger.version(each.id)
        for each in open_holds(ledger.standings(), context.dataset.appends)
        if each.id in present
    ]
    new |= {present[version.id] for version in held if version.kind == PLACEHOLDER}
    again = [*undecided(context), *(version for version in held if version.kind != PLACEHOLDER)]
    return sorted(again, key=lambda version: version.arrival), [entry.file for entry in sorted(new)]

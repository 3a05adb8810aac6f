"""Compares what a dataset's source holds with the record, to find what is still to be taken."""

import re
import time
from collections.abc import Callable, Iterable

from fsspec.utils import glob_translate

from dq_platform.gate.state import open_holds
from dq_platform.lake.listing import Entry, entry_for, files_under
from dq_platform.lake.location import Location
from dq_platform.model.assertions.outside import Reconciles
from dq_platform.model.records import PLACEHOLDER, Version
from dq_platform.pipeline.context import Context

_UNFINISHED = re.compile(
    r"(^|/)([._~#]|(thumbs\.db|desktop\.ini)$)|(~|/|\$folder\$|\.(tmp|temp|part|partial|filepart|crdownload|swp|lock|crc))$",
    re.IGNORECASE,
)


def source_of(context: Context) -> Location:
    return Location(context.project.resolve(context.dataset.files.folder_and_pattern(context.dataset.name)[0]))


def _with_control_files(context: Context) -> list[Reconciles]:
    return [rule for rule in context.dataset.assertions if isinstance(rule, Reconciles) and rule.against.file]


def control_file(context: Context, rule: Reconciles, source: str) -> Location:
    # A name that is only dots would lead out of the folder.
    return Location(
        context.project.resolve(rule.against.file_for(source if source.strip(".")[:1] == source[:1] else f"_{source}"))
    )


def belonging(context: Context) -> Callable[[Location], bool]:
    """Whether a file is inside the source, and neither hidden, temporary nor a control file."""
    source, (_, glob) = source_of(context), context.dataset.files.folder_and_pattern(context.dataset.name)
    pattern = re.compile(glob_translate(glob or "**"))
    templates = (context.project.resolve(str(rule.against.file)) for rule in _with_control_files(context))
    controls = [re.compile("[^/]+".join(map(re.escape, re.split(r"\{\w+\}", template)))) for template in templates]

    def belongs(file: Location) -> bool:
        name = file.relative_to(source)
        is_inside = file.uri.startswith(f"{source.uri}/") and pattern.match(name) and not _UNFINISHED.search(name)
        return bool(is_inside or file == source) and not any(control.fullmatch(file.uri) for control in controls)

    return belongs


def files_in_source(context: Context) -> list[Entry]:
    """Oldest first."""
    if not context.dataset.takes_files:
        return []
    source, belongs = source_of(context), belonging(context)
    found = [entry_for(source, context.s3)] if source.size() is not None else files_under(source, context.s3)
    return [entry for entry in found if entry and belongs(entry.file)]


def untaken(context: Context, entries: Iterable[Entry]) -> list[Entry]:
    taken = context.ledger.sightings()
    return [entry for entry in entries if entry.stamp != taken.get(str(entry.file), ("",))[0]]


def finished_and_new(context: Context, entries: Iterable[Entry]) -> list[Entry]:
    """A file waits for its control file, but only for one sweep, so that its absence comes to light."""
    settings = context.project.settings.sensors

    def is_ready(entry: Entry) -> bool:
        controls = (control_file(context, rule, entry.file.name) for rule in _with_control_files(context))
        has_waited = time.time() - entry.arrived > settings.sweep.total_seconds()
        return entry.is_finished(settings.quiet.total_seconds()) and (
            has_waited or all(file.size() for file in controls)
        )

    return list(filter(is_ready, untaken(context, entries)))


def undecided(context: Context) -> list[Version]:
    ledger = context.ledger
    return [ledger.version(each.id) for each in ledger.standings() if each.is_waiting]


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

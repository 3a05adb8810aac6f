"""After an erasure, once the insights are restated or emptied: removes what older builds and messages still hold."""

from urllib.parse import unquote

import polars as pl

from dq_platform.connectors import queues
from dq_platform.insights.copying import copies
from dq_platform.insights.publishing import KNOWN, message_file, publishers
from dq_platform.insights.scrubbing import with_only
from dq_platform.lake.location import Location
from dq_platform.project import Project
from dq_platform.record import notes
from dq_platform.record.insight_record import INSIGHTS, Pin
from dq_platform.record.notes import Note, Notes
from dq_platform.tables.delta_log import open_table
from dq_platform.tables.forgetting import forget_deleted_files


def _due(project: Project) -> tuple[list[Note], int]:
    """The notes that no purge has dealt with, and how many there have been of both kinds."""
    found = Notes(project.database, INSIGHTS).of(notes.PURGE_DUE, notes.PURGED)
    # An erasure does not wait for the insights' lock, so its note may come while a purge is under way.
    seen = max((it.detail.get("seen", at) for at, it in enumerate(found) if it.kind == notes.PURGED), default=0)
    return [note for note in found[seen:] if note.kind == notes.PURGE_DUE], len(found)


def _is_restated(pins: dict[str, Pin], due: Note) -> bool:
    pin = pins.get(due.detail["record"].partition("@")[0])
    if pin and pin.record == due.detail["record"]:
        return bool(pin.delta_version >= due.detail["delta_version"])
    return True


def purge(project: Project) -> bool:
    """Purges each table that has been restated or emptied. Returns whether no insight may have an erased row."""
    with project.database.lock(INSIGHTS):
        due, seen = _due(project)
        if not due:
            return True
        datasets, served = {each.detail["record"].partition("@")[0] for each in due}, project.insights.served()
        built = (pair for each in project.insights.builds() for pair in each.tables.items())
        tables = {name for name, table in built if datasets.intersection(table.datasets)}
        pins = {name: build.pins_of(name) for name, build in served.items()}
        # Nothing says what a killed build read.
        for folder in (each for each in project.lake.insights().children() if each.name not in served):
            folder.remove()
        emptied = {name for name, build in served.items() if build.tables[name].emptied}
        with_rows = (tables & served.keys()) - emptied
        left = {n for n in with_rows if not all(_is_restated(pins[n], it) for it in due)}
        current = {each.name: each for each in publishers(project)}
        for name in tables - left:
            if name in served:
                _keep_only(project.lake.insight(name), served[name].tables[name].delta_version)
            if name in current and name not in emptied and not current[name].is_published:
                left.add(name)
            else:
                _scrub_messages(project, name, name in current, name in emptied)
        if left or any(each.table in tables and each.has_withdrawn_rows() for each in copies(project)):
            return False
        Notes(project.database, INSIGHTS).add(notes.PURGED, seen=seen)
        return True


def former_sinks(project: Project, dataset: str) -> list[str]:
    """The sinks that were sent a table made from this dataset, and that no purge reaches any more."""
    reached = {(each.table, each.sink.identity) for each in copies(project)}
    built = (pair for each in project.insights.builds() for pair in each.tables.items())
    return [
        f"insight.{table}/{label}"
        for table in sorted({name for name, table in built if dataset in table.datasets})
        for identity, label in project.insights.copied(table)
        if (table, identity) not in reached
    ]


def _keep_only(location: Location, served: int) -> None:
    """The newest version stays too. It is not the served one if a later build was killed while it wrote."""
    if not open_table(location):
        location.remove()
        return
    tables = filter(None, (open_table(location, served), open_table(location)))
    used = {
        location / unquote(it) for each in tables for it in pl.DataFrame(each.get_add_actions(flatten=True))["path"]
    }
    for file in (each for each in location.walk() if each not in used and "/_delta_log/" not in each.uri):
        file.delete()
    forget_deleted_files(location)


def _scrub_messages(project: Project, table: str, is_published: bool, is_emptied: bool) -> None:
    """Only the insights that are known to be true stay. Whoever gets the others later also gets what replaced them."""
    published = [each for each in project.insights.publications() if each.name == table]
    if not published:
        return
    known = project.lake.outbox(table, published[-1].token) / KNOWN
    if is_published and is_emptied and known.size():
        # None stays, so the next publication must send them all. It needs the keys, to say which have gone.
        forgotten = known.scan_parquet().with_columns(digest=pl.lit("")).collect()
        with known.replaced() as target:
            forgotten.write_parquet(target)
    digests = set(known.scan_parquet().collect()["digest"]) if is_published and not is_emptied else set()
    if not is_published and known.size():  # it has the key of every insight that was last sent
        known.write_parquet(known.scan_parquet().head(0).collect())
    files = [message_file(project, each, chunk) for each in published for chunk in range(1, each.chunks + 1)]
    for folder in (each for each in project.settings.outbox.destinations if not queues.is_queue(each)):
        files += [
            Location(project.declared.resolve(folder)) / f"{table}-{each.sequence:08}.jsonl" for each in published
        ]
    for file in dict.fromkeys(files):
        if size := file.size():
            before = file.read(0, size).decode()
            if (after := "\n".join(with_only(line, digests) for line in before.split("\n"))) != before:
                with file.replaced() as target:
                    target.write(after.encode())

"""Tells what has happened to silver since the record last knew of it: our own commits, harmless ones, and others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from dq_platform.lake.location import Location
from dq_platform.tables import delta
from dq_platform.tables.delta import DeltaStore
from dq_platform.tables.delta_log import LogEntry


@dataclass(frozen=True)
class Inspection:
    """What a table's log holds beyond the record."""

    intact: int
    """The newest Delta version that has just the rows which we put there."""
    change: str | None = None
    """What another program has done since."""
    published: tuple[int, int] | None = None
    """A promotion's judgement and Delta version, where a crash has kept it off the record."""
    retracted: int | None = None
    """The Delta version of such a retraction."""
    is_half_reprocessed: bool = False
    """The change is only the commit of a `dq reprocess` that was killed before it could record that."""
    is_lost: bool = False
    """The table is gone, or is not the record's, so there is nothing to accept or undo."""


def _shape(store: DeltaStore) -> object:
    return store.schema, store.partitions, store.is_plain


def _checksum(store: DeltaStore, files: Sequence[str]) -> tuple[int, int]:
    """Leaves out the time of ingestion, which is ours, and which some engines round to milliseconds."""
    kinds = {
        name: kind for name, kind in store.schema.items() if name not in (*store.partitions, "ingestion_timestamp")
    }
    rows = total = 0
    for scan in ((store.location / file).scan_parquet() for file in files):
        stored = scan.collect_schema()
        cells = (
            (pl.col(name) if name in stored else pl.lit(None)).cast(kind).alias(name) for name, kind in kinds.items()
        )
        for batch in scan.select(cells).collect_batches():
            rows, total = rows + len(batch), total + int(batch.hash_rows().cast(pl.UInt128).sum())
    return rows, total


def _moves_rows_faithfully(store: DeltaStore, entry: LogEntry, version: int) -> bool:
    """An engine that cannot hold every value changes rows although it only means to compact them."""
    removed, added = entry.paths("remove"), entry.paths("add")
    if not removed:
        return set(added) <= {file.name for file in store.at(version - 1).files}
    if all((store.location / file).size() for file in (*removed, *added)):
        return _checksum(store, removed) == _checksum(store, added)
    # Some have been vacuumed, so only the counts are left to compare.
    return len({sum(file.rows for file in store.at(each).files) for each in (version - 1, version)}) == 1


def _is_harmless(store: DeltaStore, entry: LogEntry, version: int) -> bool:
    if entry.purpose in (delta.UPKEEP, delta.ERASE):  # an erasure is on the record before its commit
        return True
    if entry.changes_rows or (entry.changes_metadata and _shape(store.at(version)) != _shape(store.at(version - 1))):
        return False
    return not (entry.paths("add") or entry.paths("remove")) or _moves_rows_faithfully(store, entry, version)


def _is_back(store: DeltaStore, version: int, intact: int) -> bool:
    then, now = store.at(intact), store.at(version)
    return {file.name for file in then.files} == {file.name for file in now.files} and _shape(then) == _shape(now)


def inspect(store: DeltaStore, known: int, expects_retraction: bool) -> Inspection:
    """Goes through the commits after the Delta version `known`."""
    found = Inspection(known)
    for version in range(known + 1, store.version + 1):
        entry = LogEntry.read(store.location, version)
        if entry and found.change:
            found = replace(found, is_half_reprocessed=False)
            found = replace(found, intact=version, change=None) if _undoes(store, entry, version, found) else found
        elif entry and entry.purpose == delta.REPROCESS:
            found = replace(found, change="it is being read again", is_half_reprocessed=True)
        elif entry and entry.judgement and not found.published:
            found = replace(found, intact=version, published=(entry.judgement, version))
        elif entry and entry.purpose == delta.RETRACT and expects_retraction and found.retracted is None:
            found = replace(found, intact=version, retracted=version)
        elif entry and version and _is_harmless(store, entry, version):
            found = replace(found, intact=version)
        elif not found.change:
            what = entry.operation if entry else "a commit that is no longer in the log"
            found = replace(
                found, change=f"another program changed its rows or columns ({what}, Delta version {version})"
            )
    return found


def _undoes(store: DeltaStore, entry: LogEntry, version: int, found: Inspection) -> bool:
    return entry.operation == "RESTORE" and found.intact >= 0 and _is_back(store, version, found.intact)


def last_with_same_rows(table: Location, version: int) -> int:
    """Follows a Delta version through our own compactions, and others' whose vacuum has taken its files."""
    while (entry := LogEntry.read(table, version + 1)) and not (entry.changes_rows or entry.judgement):
        is_gone = any((table / file).size() is None for file in entry.paths("remove"))
        is_idle = not (entry.paths("remove") or entry.changes_metadata)
        if not (entry.purpose == delta.UPKEEP or is_gone or is_idle):
            break
        version += 1
    return version

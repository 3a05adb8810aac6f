"""Compares the files that a lake has with those that a record, and the Delta logs that it names, refer to."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from deltalake.exceptions import DeltaError

from dq_platform.lake.layout import Lake
from dq_platform.lake.outages import raise_if_outage
from dq_platform.model.acts import DROPPED
from dq_platform.model.modes import External
from dq_platform.model.records import SET_ASIDE_LAYERS, STAGED, Version
from dq_platform.record import notes
from dq_platform.record.database import Database
from dq_platform.record.dataset_record import Record
from dq_platform.record.insight_record import InsightRecord
from dq_platform.record.overview import Overview
from dq_platform.status.timeline import Timeline
from dq_platform.tables.delta import DeltaStore
from dq_platform.tables.delta_log import log_file
from dq_platform.tables.old_layout import has_old_layout

_LOG = re.compile(r"(.+)/_delta_log/([0-9]{20})?[^/]*")


@dataclass
class Lacking:
    """What a lake lacks."""

    served: list[str] = field(default_factory=list)
    """Without one of these, a table cannot be read, or rows could be served twice."""
    bronze: list[str] = field(default_factory=list)
    unserved: list[tuple[str, Version]] = field(default_factory=list)
    """With their records: versions whose held or set-aside rows have gone, as they do when it is judged again."""


def all_records(database: Database) -> Iterator[Record]:
    """The record of every table that has had a version, whether it is still declared or not."""
    return (Record(database, name) for name in Overview(database).first_arrivals() if DROPPED not in name)


def records(database: Database) -> Iterator[Record]:
    """Those of the tables that are our own, and not watched."""
    return (record for record in all_records(database) if not isinstance(record.decisions.mode(), External))


def last_commits(database: Database, lake: Lake) -> dict[str, int]:
    """The newest Delta version that the record knows, by the folder of each table."""
    known = ((lake.silver(record.record), record.known_delta_version()) for record in records(database))
    builds = InsightRecord(database).builds()
    built = ((lake.insight(name), table.delta_version) for build in builds for name, table in build.tables.items())
    return {table.relative_to(lake.root): version for table, version in (*known, *built) if version is not None}


def known_to(database: Database, lake: Lake, paths: Iterable[str]) -> list[str]:
    """These paths, less later Delta commits. A version whose commit is left out meets the gate again."""
    last, logs = last_commits(database, lake), {path: _LOG.fullmatch(path) for path in paths}
    return [path for path, log in logs.items() if not log or (log[2] and int(log[2]) <= last.get(log[1], -1))]


def _lacking_in_tables(database: Database, lake: Lake, sizes: Mapping[str, int]) -> Iterator[str]:
    """A table's own log says which files it needs, whoever wrote or compacted them."""
    current = {lake.insight(name).relative_to(lake.root) for name in InsightRecord(database).served()}
    for folder, version in last_commits(database, lake).items():
        if folder.startswith("insight/") and folder not in current:  # an erasure removes it
            continue
        if (log := log_file(lake.root / folder, version).relative_to(lake.root)) not in sizes:
            yield log
        else:
            try:
                files = DeltaStore(lake.root / folder, version=version).files
            except (DeltaError, OSError) as error:
                raise_if_outage(error)
                yield f"a part of {folder}/_delta_log"
            else:
                yield from (
                    f"{folder}/{file.name}" for file in files if sizes.get(f"{folder}/{file.name}") != file.size
                )


def _change_log(record: Record, timeline: Timeline) -> list[str]:
    merged = {each.judgement for each in timeline.unretracted if each.effect}
    if not (note := merged and record.notes.last(notes.MERGED)):
        return []
    return [*note.detail["files"], *(file.path for id, file in record.files.staged() if id in merged)]


def lacking(database: Database, lake: Lake) -> Lacking:
    """Looks in a lake, or in a copy of one, for every file that the record needs."""
    sizes = {file.relative_to(lake.root): info.size for file, info in lake.root.walk().items()}
    found = Lacking(list(_lacking_in_tables(database, lake, sizes)))
    for record in records(database):
        timeline, ours = Timeline.read(record), record.erasures.bronze_sizes()
        kept = {path for layer in SET_ASIDE_LAYERS for path in record.files.current(layer)}
        is_moved = not has_old_layout(record)  # otherwise they are judged again in any case
        found.served += [path for path in _change_log(record, timeline) if path not in sizes]
        for status in timeline.latest.values():
            version = record.versions.get(status.id)
            found.bronze += [it.path for it in version.files if sizes.get(it.path) not in {it.size, *ours[it.path]}]
            if not (judgement := record.judgements.of(version)):
                continue
            replayed = lake.resolutions(record.record, version.id).relative_to(lake.root)
            found.served += [replayed] * (status.promoted and judgement.report.is_export and replayed not in sizes)
            is_open = is_moved and not (status.promoted or status.settled)
            gone = (each for each in record.files.of(judgement.id, STAGED, *SET_ASIDE_LAYERS) if each.path not in sizes)
            if any(file.path in kept or (file.layer == STAGED and is_open) for file in gone):
                found.unserved.append((record.record, version))
    return found

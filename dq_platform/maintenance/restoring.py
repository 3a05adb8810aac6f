"""Fills an empty state database and an empty lake from a backup. It deletes and overwrites nothing.

Commit point: the one transaction that copies the record, after the lake is in place.
"""

import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

from dq_platform.authority import witness
from dq_platform.erasure import key
from dq_platform.ingest.bronze import sha256_of
from dq_platform.ingest.runner import Runner
from dq_platform.insights import withdrawing
from dq_platform.lake.layout import Lake
from dq_platform.lake.location import Location
from dq_platform.maintenance import inventory, later_names
from dq_platform.maintenance.backup import FORMAT, LAKE, MANIFEST, RECORD, THREADS, Copied, copy_file, worth_keeping
from dq_platform.model import acts, clock
from dq_platform.model.acts import Act
from dq_platform.model.errors import UsageError
from dq_platform.model.records import Version
from dq_platform.project import Project
from dq_platform.record import notes
from dq_platform.record.acts import acts_anywhere
from dq_platform.record.copying import copy_record, is_empty
from dq_platform.record.database import Database
from dq_platform.record.dataset_record import Record
from dq_platform.record.insight_record import INSIGHTS
from dq_platform.record.notes import Notes
from dq_platform.record.shipments import Shipments, SinkPosition
from dq_platform.record.versions import Arrival
from dq_platform.status.timeline import Timeline

_OCCUPIED = "A restore overwrites nothing. Point `state` and `lake` in dq.yaml at empty places."
_FIRST_SECOND = datetime(2020, 1, 1, tzinfo=UTC)


def _judge_again(record: Record, version: Version) -> None:
    """Its files went when it was judged again after the backup. If it is still held, that is done once more."""
    timeline = Timeline.read(record)
    record.notes.add(notes.EXPIRE, version.arrival)
    if any(each.id == version.id for each in (*timeline.held, *timeline.waiting)):
        record.versions.add(version.id, None, Arrival(version.id, version.source, version.kind, "", version.stored_at))


def _forget_what_was_sent(database: Database) -> None:
    """Sinks and the consumers of insights may have been sent more since the backup, and nothing says what."""
    for sent in (*(record.shipments for record in inventory.records(database)), Shipments(database, INSIGHTS)):
        last = {each.sink: each for each in sent.all()}.values()
        if stale := [SinkPosition(each.sink, each.label) for each in last if sent.position(each.sink)]:
            sent.add(*stale)
    # No earlier history can have reached this number, unless it published more than once a second.
    Notes(database, INSIGHTS).add(notes.RESTORED, sequence=int((clock.now() - _FIRST_SECOND).total_seconds()))


def _erase_again(project: Project, database: Database) -> set[str]:
    """Puts the erasures that came after the backup on its record, as unfinished. Returns their datasets."""
    found, ledger = set(), key.remembered(project.declared.root)
    named, renames = {(name, subjects.request) for name, subjects in ledger}, acts_anywhere(database, acts.RENAME)
    for name, subjects in ledger:
        # The ledger has an erasure under each name that its dataset has had, and another may have taken an old one.
        later = {act.dataset.partition(acts.DROPPED)[0] for act in renames if act.detail["from"] == name} - {name}
        if any((each, subjects.request) in named for each in later):
            continue
        if later_names.is_a_successor(project.declared.root, record := Record(database, name), subjects.dataset_began):
            continue
        if subjects.request not in record.erasures.requests():
            record.erasures.add_subjects(subjects)
            record.acts.add([Act(acts.ERASE, acts.PLATFORM, "it was erased after the backup was made", clock.now())])
            found.add(name)
    return found


def _still_to_copy(source: Location, lake: Location, digests: dict[str, str | None]) -> list[str]:
    """Refuses a lake that holds anything but what a stopped restore of this backup has left there."""
    present = set(worth_keeping(lake))
    for path in present:
        if path not in digests or sha256_of(lake / path) != (digests[path] or sha256_of(source / path)):
            raise UsageError(f"{_OCCUPIED} The lake has {path}, which is not from this backup.")
    return [path for path in digests if path not in present]


def restore(project: Project, backup: Location, other_lake: Location | None) -> Copied:
    """Restores a backup. `other_lake` is read in place of the backup's own."""
    lake, size = project.lake.root, (backup / MANIFEST).size()
    if size is None:
        raise UsageError(f"{backup} has no {MANIFEST}, so it is no backup, or one that did not finish.")
    manifest = json.loads((backup / MANIFEST).read(0, size))
    if manifest["format"] > FORMAT:
        raise UsageError("A newer release made this backup. Upgrade dq-platform to restore it.")
    if manifest["lake"] is None and not other_lake:
        raise UsageError("This backup has only the record. Name a copy of the lake with --lake.")
    if not is_empty(project.database) or project.lake.audit_head().exists():
        raise UsageError(_OCCUPIED)
    source = Lake(other_lake or backup / LAKE)
    every = dict.fromkeys(worth_keeping(source.root)) if other_lake else manifest["lake"]
    with tempfile.TemporaryDirectory(prefix="dq-restore-") as folder, ThreadPoolExecutor(THREADS) as pool:
        copy_file(backup / RECORD, Location(str(Path(folder, RECORD))), manifest["record"])
        database = Database.embedded(Path(folder, RECORD), create=True)
        digests = {path: every[path] for path in inventory.known_to(database, source, every)}
        if (lacks := inventory.lacking(database, source)).served:
            raise UsageError(f"{source.root} is behind the record: it lacks {lacks.served[0]}. Use an earlier backup.")
        for name, version in lacks.unserved:
            _judge_again(Record(database, name), version)
        _forget_what_was_sent(database)
        later_names.note_strays(project, database)
        erased_since = _erase_again(project, database)
        paths = _still_to_copy(source.root, lake, digests)
        list(pool.map(lambda path: copy_file(source.root / path, lake / path, digests[path]), paths))
        rows = copy_record(database, project.database)
        database.engine.dispose()
    witness(project)
    for name in sorted(erased_since & project.datasets.keys()):
        Runner(project, name).recover()
    if erased_since:
        withdrawing.withdraw(project)
    return Copied(rows, len(digests), lacks.bronze)

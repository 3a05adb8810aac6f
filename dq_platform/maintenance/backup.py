"""A backup is the record at one moment, as an SQLite file, and the lake as it was just afterwards.

So the lake may be ahead of the record, and a restore leaves out the Delta commits that the record does not know.

Commit points: a backup's manifest, written last; a restore's one transaction, after the lake is in place.
"""

import json
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from dq_platform.gate.state import open_holds
from dq_platform.lake.location import Location
from dq_platform.maintenance import inventory
from dq_platform.model import acts, clock
from dq_platform.model.errors import DqError, UsageError
from dq_platform.model.records import Version
from dq_platform.pipeline.context import Site
from dq_platform.pipeline.landing import sha256_of
from dq_platform.pipeline.stewardship.authority import witness
from dq_platform.record.copying import copy_record, is_empty
from dq_platform.record.database import Database
from dq_platform.record.insight_record import INSIGHTS
from dq_platform.record.ledger import Ledger
from dq_platform.record.recorder import Recorder

FORMAT = 1
MANIFEST, RECORD, LAKE, UNFINISHED = "backup.json", "state.db", "lake", "_restoring"
_THREADS = 8


@dataclass(frozen=True)
class Copied:
    rows: int
    files: int
    lacks_bronze: list[str]


def _copy(source: Location, target: Location, expected: str | None = None) -> str:
    with target.create() as copy:
        digest = sha256_of(source, copy)
    target.sync()
    if expected not in (None, digest):
        raise DqError(f"{source} is not as it was when the backup was made. Use another backup.")
    return digest


def _worth_keeping(lake: Location) -> list[str]:
    paths = (file.relative_to(lake) for file in lake.walk())
    return [path for path in paths if not (path.startswith(("_scratch/", "audit/")) or "/." in path)]


def _copy_lake(lake: Location, target: Location, paths: Iterable[str]) -> dict[str, str]:
    def unless_gone(path: str) -> str | None:
        try:
            return _copy(lake / path, target / path)
        except Exception:
            if (lake / path).size() is not None:
                raise
            (target / path).delete()
            return None

    with ThreadPoolExecutor(_THREADS) as pool:
        chosen = list(paths)
        return {path: digest for path, digest in zip(chosen, pool.map(unless_gone, chosen), strict=True) if digest}


def back_up(site: Site, target: Location, with_lake: bool) -> Copied:
    lake = site.lake.root
    if target.children() or target.size() is not None:
        raise UsageError(f"{target} is not empty. Each backup needs a place of its own.")
    if f"{target.uri}/".startswith(f"{lake.uri}/"):
        raise UsageError("A backup inside the lake would be lost with it.")
    if is_empty(site.database) and (lake / "silver").walk():
        raise DqError("The lake has tables, and the state database is empty. Is `state` right? Nothing was written.")
    with tempfile.TemporaryDirectory(prefix="dq-backup-") as folder:
        copy = Database.embedded(Path(folder, RECORD), create=True)
        # Publishing replaces the list of what consumers know, which the record refers to.
        with site.database.lock(INSIGHTS):
            rows, paths = copy_record(site.database, copy), _worth_keeping(lake) if with_lake else []
            files = _copy_lake(lake, target / LAKE, (path for path in paths if path.startswith("outbox/")))
        files |= _copy_lake(lake, target / LAKE, (path for path in paths if not path.startswith("outbox/")))
        lacks = inventory.lacking(copy, files) if with_lake else inventory.Lacking()
        copy.engine.dispose()
        if lacks.served:
            raise DqError(f"The lake lacks {lacks.served[0]}, so this is no backup. --record-only saves the record.")
        record = _copy(Location(str(Path(folder, RECORD))), target / RECORD)
    manifest = {"format": FORMAT, "at": clock.now().isoformat(), "record": record, "lake": files if with_lake else None}
    (target / MANIFEST).write(json.dumps(manifest, indent=1).encode())
    (target / MANIFEST).sync()
    return Copied(rows, len(files), lacks.bronze)


def _judge_again(database: Database, record: str, version: Version) -> None:
    """Its files went when it was judged again after the backup. If it is still held, that is done once more."""
    ledger, recorder = Ledger(database, record), Recorder(database, record)
    standings = ledger.standings()
    open_ones = [*open_holds(standings, ledger.mode() != "replace"), *(each for each in standings if each.is_waiting)]
    recorder.act(acts.EXPIRE, acts.PLATFORM, "its files were not in the backup", version)
    if any(each.id == version.id for each in open_ones):
        arrival = {"source": version.source, "kind": version.kind, "stored_at": version.stored_at, "run_id": ""}
        recorder.landing(version.id, arrivals=arrival)


def restore(site: Site, backup: Location, other_lake: Location | None) -> Copied:
    """Into a state database and a lake that are both empty. `other_lake` is read in place of the backup's own."""
    lake, size = site.lake.root, (backup / MANIFEST).size()
    if size is None:
        raise UsageError(f"{backup} has no {MANIFEST}, so it is no backup, or one that did not finish.")
    manifest = json.loads((backup / MANIFEST).read(0, size))
    if manifest["format"] > FORMAT:
        raise UsageError("A newer release made this backup. Upgrade dq-platform to restore it.")
    if manifest["lake"] is None and not other_lake:
        raise UsageError("This backup has only the record. Name a copy of the lake with --lake.")
    if not is_empty(site.database) or (lake.walk() and (lake / UNFINISHED).size() is None):
        raise UsageError("A restore overwrites nothing. Point `state` and `lake` in dq.yaml at empty places.")
    source = other_lake or backup / LAKE
    digests = dict.fromkeys(_worth_keeping(source)) if other_lake else manifest["lake"]
    with tempfile.TemporaryDirectory(prefix="dq-restore-") as folder, ThreadPoolExecutor(_THREADS) as pool:
        _copy(backup / RECORD, Location(str(Path(folder, RECORD))), manifest["record"])
        record = Database.embedded(Path(folder, RECORD), create=True)
        paths = inventory.known_to(record, digests)
        if (lacks := inventory.lacking(record, set(paths))).served:
            raise UsageError(f"{source} is behind the record: it lacks {lacks.served[0]}. Use an earlier backup.")
        for name, version in lacks.unserved:
            _judge_again(record, name, version)
        (lake / UNFINISHED).write(b"")
        for stale in (file for file in lake.walk() if file.name != UNFINISHED):
            stale.delete()
        list(pool.map(lambda path: _copy(source / path, lake / path, digests[path]), paths))
        rows = copy_record(record, site.database)
        record.engine.dispose()
    (lake / UNFINISHED).delete()
    witness(site)
    return Copied(rows, len(paths), lacks.bronze)

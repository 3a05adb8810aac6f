"""Bronze: a file's bytes become a version.

Commit point: the arrival's row in the state database, written after the copy is whole.
"""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from dq_platform.gate.state import open_holds
from dq_platform.lake.listing import Entry, entry_for
from dq_platform.lake.location import Location
from dq_platform.model import acts, clock
from dq_platform.model.errors import DqError, UsageError
from dq_platform.model.limits import MIB
from dq_platform.model.progress import tracked
from dq_platform.model.records import EXTRACT, FILE, LISTED, PLACEHOLDER, RETRACTED, Version
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.recovery import open_silver
from dq_platform.pipeline.stewardship.authority import record_act

VERSION_LENGTH = 16
CHUNK = 8 * MIB


@dataclass(frozen=True)
class Copy:
    source: Entry
    bronze: Location
    sha256: str


@dataclass(frozen=True)
class Landed:
    version: Version
    is_repeat: bool
    """These bytes are already being served, or were retracted, so there is nothing to do."""


def sha256_of(source: Location, copy: Any = None) -> str:
    digest = hashlib.sha256()
    with source.open() as stream, ThreadPoolExecutor(1) as helper:
        for chunk in tracked(iter(lambda: stream.read(CHUNK), b""), "Landing", -(-stream.size() // CHUNK)):
            hashing = helper.submit(digest.update, chunk)
            if copy:
                copy.write(chunk)
            hashing.result()
    return digest.hexdigest()


def promotion_of(context: Context, version: str) -> Any:
    """The decision under which these bytes are being served, if they are."""
    ledger = context.ledger
    if not context.dataset.appends:
        served = ledger.last_promotion()
        return served if served and served.version == version else None
    decision = ledger.stored(version) and ledger.decision(ledger.version(version).arrival)
    return decision if decision and decision.reason is None else None


def copy_to_bronze(context: Context, source: Location) -> Copy:
    """Needs no lock, because nothing refers to the copy yet."""
    if context.dataset.is_watched:
        raise UsageError(f"{context.dataset.name} is a watched table, and takes no files. Use `dq run`.")
    context.require_its_mode()
    before = entry_for(source, context.s3)
    if before is None:
        raise DqError(f"{source} is gone.")
    bronze = context.lake.bronze(context.dataset.name, clock.now().date(), context.run_id, source.name)
    try:
        with bronze.create() as copy:
            sha256 = sha256_of(source, copy)
        if entry_for(source, context.s3) != before:
            raise DqError(f"{source} changed while it was being copied. Take it again once it is whole.")
    except BaseException:
        with suppress(OSError):  # the first error is the one to report
            bronze.delete()
        raise
    return Copy(before, bronze, sha256)


def land(context: Context, source: Location, kind: str = FILE) -> Landed:
    return register(context, copy_to_bronze(context, source), kind)


def register(context: Context, copy: Copy, kind: str = FILE) -> Landed:
    lake, ledger, name, id = context.lake, context.ledger, copy.source.file.name, copy.sha256[:VERSION_LENGTH]
    stored_at = None if copy.source.file.is_local else datetime.fromtimestamp(copy.source.modified, UTC)
    arrival = {"source": name, "kind": kind, "stored_at": stored_at, "run_id": context.run_id}
    first_copy = {"sha256": copy.sha256, "bronze": copy.bronze.relative_to(lake.root), "size": copy.bronze.size()}
    with context.lock():
        stored = ledger.stored(id)
        if stored and stored.sha256 != copy.sha256:
            raise DqError(f"{name} differs from version {id}, whose hash starts alike. It is kept at {copy.bronze}.")
        if stored:
            _keep_one_copy(copy.bronze, lake.root / stored.bronze, stored.size)
            open_silver(context)
        is_repeat, keeps_its_place = _place_of(context, id, kind) if stored else (False, False)
        _close_placeholder(context, copy.source.file)
        context.recorder.landing(
            id,
            versions=None if stored else first_copy,
            arrivals=None if keeps_its_place else arrival,
            sightings={"origin": str(copy.source.file), "stamp": copy.source.stamp},
        )
    context.log("landed", id, source=name, bytes=first_copy["size"], repeat=is_repeat)
    return Landed(ledger.version(id), is_repeat)


def _place_of(context: Context, id: str, kind: str) -> tuple[bool, bool]:
    """For bytes that have come before: whether there is nothing to do, and whether they need no new arrival."""
    ledger, appends = context.ledger, context.dataset.appends
    standings = ledger.standings()
    if kind in (LISTED, EXTRACT) and any(each.id == id and each.reason == RETRACTED for each in standings):
        return True, True
    if any(each.id == id and each.reason == RETRACTED for each in standings):
        record_act(context, acts.REINSTATE, "its file was ingested again", ledger.version(id))
    waiting = [each.id for each in standings if each.is_waiting]
    # A snapshot that is served now will not be once those that wait before it have been judged.
    is_repeat = promotion_of(context, id) is not None and (appends or not waiting)
    if is_repeat and not appends:
        for held in open_holds(standings, appends=False):
            why = "the source has gone back to the snapshot that is served"
            context.recorder.act(acts.FILLED, acts.PLATFORM, why, ledger.version(held.id))
    return is_repeat, is_repeat or id in (waiting if appends else waiting[-1:])


def _close_placeholder(context: Context, source: Location) -> None:
    earlier = context.ledger.version_last_seen_in(str(source))
    if earlier and earlier.kind == PLACEHOLDER:
        context.recorder.act(acts.FILLED, acts.PLATFORM, "the file has been copied after all", earlier)


def _keep_one_copy(new: Location, first: Location, size: int) -> None:
    if first.size() != size:
        with first.create() as restored:
            sha256_of(new, restored)
    new.delete()

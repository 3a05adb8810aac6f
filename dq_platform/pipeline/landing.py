"""Bronze: a file's bytes become a version.

Commit point: the arrival's row in the state database, written after the copy is whole.
"""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from dq_platform.model.errors import DqError
from dq_platform.model.limits import MIB
from dq_platform.model.progress import tracked
from dq_platform.model.records import Version
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.recovery import open_silver
from dq_platform.storage.location import Location

VERSION_LENGTH = 16
CHUNK = 8 * MIB


@dataclass(frozen=True)
class Copy:
    source: Location
    stamp: str
    bronze: Location
    sha256: str


@dataclass(frozen=True)
class Landed:
    version: Version
    is_repeat: bool
    """These bytes are already being served, so there is nothing to do."""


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
    # Taken before the copy, so that a file which changes meanwhile is taken again.
    stamp = source.stamp()
    bronze = context.lake.bronze(context.dataset.name, datetime.now(UTC).date(), context.run_id, source.name)
    try:
        with bronze.create() as copy:
            return Copy(source, stamp, bronze, sha256_of(source, copy))
    except BaseException:
        bronze.delete()
        raise


def land(context: Context, source: Location) -> Landed:
    return register(context, copy_to_bronze(context, source))


def register(context: Context, copy: Copy) -> Landed:
    lake, ledger, name, id = context.lake, context.ledger, copy.source.name, copy.sha256[:VERSION_LENGTH]
    first_copy = {"sha256": copy.sha256, "bronze": copy.bronze.relative_to(lake.root), "size": copy.bronze.size()}
    with context.lock():
        stored = ledger.stored(id)
        if stored and stored.sha256 != copy.sha256:
            raise DqError(f"{name} differs from version {id}, whose hash starts alike. It is kept at {copy.bronze}.")
        if stored:
            _keep_one_copy(copy.bronze, lake.root / stored.bronze, stored.size)
            open_silver(context)
        is_repeat = promotion_of(context, id) is not None
        context.recorder.landing(
            id,
            versions=None if stored else first_copy,
            arrivals=None if is_repeat else {"source": name, "run_id": context.run_id},
            sightings={"origin": copy.source.uri, "stamp": copy.stamp},
        )
    context.log("landed", id, source=name, bytes=first_copy["size"], repeat=is_repeat)
    return Landed(ledger.version(id), is_repeat)


def _keep_one_copy(new: Location, first: Location, size: int) -> None:
    if first.size() != size:
        with first.create() as restored:
            sha256_of(new, restored)
    new.delete()

"""Bronze: a file's bytes become a version.

Commit point: the arrival's row in the state database, written after the copy is whole.
"""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from dq_platform.model.errors import DqError
from dq_platform.model.progress import tracked
from dq_platform.model.records import Version
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.recovery import open_silver
from dq_platform.reading.text import CHUNK
from dq_platform.storage.location import Location

VERSION_LENGTH = 16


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


def land(context: Context, source: Location) -> Landed:
    lake, ledger, name = context.lake, context.ledger, source.name
    with context.lock():
        # Taken before the copy, so that a file which changes meanwhile is taken again.
        sighting = {"origin": source.uri, "stamp": source.stamp()}
        bronze = lake.bronze(context.dataset.name, datetime.now(UTC).date(), context.run_id, name)
        try:
            with bronze.create() as copy:
                sha256 = sha256_of(source, copy)
        except BaseException:
            bronze.delete()
            raise
        id = sha256[:VERSION_LENGTH]
        stored = ledger.stored(id)
        if stored and stored.sha256 != sha256:
            raise DqError(f"{name} differs from version {id}, whose hash starts alike. It is kept at {bronze}.")
        first_copy = {"sha256": sha256, "bronze": bronze.relative_to(lake.root), "size": bronze.size()}
        if stored:
            _keep_one_copy(bronze, lake.root / stored.bronze, stored.size)
            open_silver(context)
        is_repeat = promotion_of(context, id) is not None
        arrival = None if is_repeat else {"source": name, "run_id": context.run_id}
        context.recorder.landing(id, versions=None if stored else first_copy, arrivals=arrival, sightings=sighting)
    context.log("landed", id, source=name, bytes=first_copy["size"], repeat=is_repeat)
    return Landed(ledger.version(id), is_repeat)


def _keep_one_copy(new: Location, first: Location, size: int) -> None:
    if first.size() != size:
        with first.create() as restored:
            sha256_of(new, restored)
    new.delete()

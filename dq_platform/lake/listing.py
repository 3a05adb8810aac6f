"""Lists what a source folder or S3 prefix holds."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dq_platform.lake.delivery import TEMPORARY
from dq_platform.lake.location import Location
from dq_platform.lake.outages import reaching

S3 = Callable[[], Any]


@dataclass(frozen=True, order=True)
class Entry:
    """One file in a listing. Entries sort oldest first."""

    modified: float
    file: Location
    stamp: str
    """Changes when the file is written again."""
    size: int
    touched: float = field(default=0, compare=False)
    """On disk, also when it was moved or copied here with its old date."""

    @property
    def arrived(self) -> float:
        """When the file came to be here, as it is now."""
        return self.touched or self.modified

    def is_finished(self, quiet_seconds: float) -> bool:
        """Tells whether the file is no longer being written. An object on S3 only appears once it is whole."""
        return not self.file.is_local or (time.time() - self.touched >= quiet_seconds and not _has_a_writer(self.file))


def modified_by(stamp: str) -> float:
    """When the file on disk that has this stamp was written."""
    return float(stamp.partition("@")[2] or 0) / 1e9


def _has_a_writer(file: Location) -> bool:
    """Linux refuses a read lease on a file that is open for writing. Elsewhere, only time can tell."""
    if sys.platform != "linux":
        return False
    import fcntl

    try:
        with Path(file.uri).open("rb") as opened:
            fcntl.fcntl(opened, fcntl.F_SETSIG, signal.SIGURG)  # a broken lease must not end this process
            fcntl.fcntl(opened, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _on_disk(file: Location) -> Entry | None:
    with suppress(FileNotFoundError):
        found = Path(file.uri).stat()
        return Entry(found.st_mtime, file, f"{found.st_size}@{found.st_mtime_ns}", found.st_size, found.st_ctime)
    return None


def _objects(prefix: str, s3: S3, after: str = "", **paging: int) -> Iterator[Entry]:
    bucket, _, start = prefix.removeprefix("s3://").partition("/")
    asked = {"Bucket": bucket, "Prefix": start} | ({"StartAfter": start + after} if after else {})
    with reaching(prefix):
        for page in s3().get_paginator("list_objects_v2").paginate(**asked, PaginationConfig=paging):
            for found in page.get("Contents", []):
                file, modified = Location(f"s3://{bucket}/{found['Key']}"), found["LastModified"].timestamp()
                yield Entry(modified, file, f"{found['ETag']}@{modified}", found["Size"])


def entry_for(file: Location, s3: S3) -> Entry | None:
    """Gives the entry of one file, or None if it is not there."""
    if file.is_local:
        return _on_disk(file)
    return next((entry for entry in _objects(file.uri, s3, "", MaxItems=1, PageSize=1) if entry.file == file), None)


def files_under(folder: Location, s3: S3, after: str = "") -> list[Entry]:
    """Lists the files in a folder and in all below it, oldest first. On S3, it can start `after` a path in the folder.

    A `_temporary` folder shows that a job is writing even while it is empty, so it is listed too, ending in a slash.
    """
    if not folder.is_local:
        return sorted(
            entry
            for entry in _objects(f"{folder.uri}/", s3, after)
            if not entry.file.uri.endswith("/") or f"/{TEMPORARY}/" in entry.file.uri.removeprefix(folder.uri)
        )

    def unless_gone(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    found: list[Entry | None] = []
    for parent, folders, names in os.walk(folder.uri, onerror=unless_gone):
        if TEMPORARY in folders:
            # Not looked at again: if it goes during the walk, the walk may have missed what was moved out of it.
            found.append(Entry(0, Location(f"{Path(parent, TEMPORARY)}/"), "", 0))
        paths = (Path(parent, name) for name in names)
        found += (_on_disk(Location(str(path))) for path in paths if path.is_file())
    return sorted(filter(None, found))

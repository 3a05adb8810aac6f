"""Copies a delivery's files into bronze, and works out which version they are."""

import hashlib
import json
import re
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from dq_platform.connectors.folders import Listed
from dq_platform.lake.delivery import NULL_FOLDER, DeliveredFile, folder_values, masked
from dq_platform.lake.layout import safe_name
from dq_platform.lake.listing import entry_for, files_under
from dq_platform.lake.location import Location
from dq_platform.limits import MIB
from dq_platform.model import clock
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import DqError
from dq_platform.model.progress import tracked
from dq_platform.model.records import FILE, LISTED, BronzeFile, Version
from dq_platform.project import Project
from dq_platform.readers.spans import one_by_one
from dq_platform.record.erasures import Erasures
from dq_platform.record.versions import Content, Versions

VERSION_LENGTH = 16
CHUNK = 8 * MIB
_CHUNKS_AHEAD = 2  # hashing is the slowest part, so it must never wait for a read
_OUR_FOLDERS = re.compile(r".*\bbronze/[^/]+/ingest_date=[^/]+/run_id=[^/]+/")


def sha256_of(source: Location, copy: Any = None) -> str:
    """Hashes a file, and meanwhile writes it to the open file `copy`."""
    digest = hashlib.sha256()
    with source.open() as stream, ThreadPoolExecutor(1) as helper:
        hashing: deque[Future[None]] = deque()
        for chunk in tracked(iter(lambda: stream.read(CHUNK), b""), "Landing", -(-stream.size() // CHUNK)):
            hashing.append(helper.submit(digest.update, chunk))
            if copy:
                copy.write(chunk)
            if len(hashing) > _CHUNKS_AHEAD:
                hashing.popleft().result()
    return digest.hexdigest()


def _copy(task: tuple[Location, Location, int]) -> tuple[str, int]:
    """Copies a file of some size to a target, and gives the hash and the size of the copy."""
    source, target, size = task
    if target.shares_region_with(source):
        target.link_or_copy(source)
        return sha256_of(target), size
    with target.create(size) as copy:
        return sha256_of(source, copy), copy.tell()


def _copy_all(project: Project, tasks: Sequence[tuple[Location, Location, int]]) -> list[tuple[str, int]]:
    """Spark's executors copy and hash what they are going to judge, if it is where they can reach it."""
    if any(source.is_local for source, _, _ in tasks):
        return one_by_one(_copy, tasks)
    with project.compute(local=True) as compute, compute.executors(sum(size for _, _, size in tasks)) as executors:
        return (executors or one_by_one)(_copy, tasks)


def shown_address(dataset: Dataset, address: str) -> str | None:
    """Where a delivery is, for a command in a message. None if its folders hold a private value."""
    return address if masked([f"{address}/_"], dataset.is_private) == [f"{address}/_"] else None


def address_of(dataset: Dataset, versions: Versions, version: Version) -> str | None:
    """Where a version's file or folder was found. None if it was one of ours, such as a replay's."""
    origin = f"{versions.last_origin(version.id) or ''}/" if version.kind in (FILE, LISTED) else ""
    folder, name, _ = origin.rpartition(f"/{version.source}/")
    return shown_address(dataset, folder + name[:-1]) if name else None


def source_name(dataset: Dataset, listed: Listed) -> str:
    """The name under which a delivery is shown."""
    return masked([listed.place.name], dataset.is_private)[0] if listed.is_folder else listed.place.name


def delivered_files(project: Project, name: str, listed: Listed) -> list[DeliveredFile]:
    """The files of a delivery, with the values of their `name=value` folders. Those above the project do not count."""
    root, files = Location(str(project.declared.root)), [entry.file for entry in listed.files]
    paths = [str(Location(file.relative_to(listed.place))) if listed.is_folder else file.name for file in files]
    return [
        DeliveredFile(shown, file, folder_values(_OUR_FOLDERS.sub("", file.relative_to(root))))
        for file, shown in zip(files, masked(paths, project.dataset(name).is_private), strict=True)
    ]


def _identity(versions: Versions | None, files: Sequence[DeliveredFile], hashes: Sequence[str]) -> str:
    """A digest of the bytes and the folder values. File names are left out, since each export has new ones."""
    # The same bytes in the same place stay the version that they were, whether its folders were counted or not.
    if not files[1:] and (
        not files[0].values or (versions and versions.was_seen_as(str(files[0].location), hashes[0][:VERSION_LENGTH]))
    ):
        return hashes[0]
    parts = sorted(json.dumps([each, file.values], sort_keys=True) for file, each in zip(files, hashes, strict=True))
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()


def version_id(versions: Versions | None, files: Sequence[DeliveredFile]) -> str:
    """The id of the version that these files are. `versions` may be left out if none has ever landed."""
    return _identity(versions, files, [sha256_of(file.location) for file in files])[:VERSION_LENGTH]


def _paths_in_folder(files: Sequence[DeliveredFile]) -> list[str]:
    """They keep their `name=value` folders, so that bronze can be ingested again as it is."""
    paths: dict[str, None] = {}
    for number, file in enumerate(files, 1):
        values = ((name, NULL_FOLDER if value is None else value) for name, value in file.values.items())
        folders, name = "".join(f"{quote(n, '')}={quote(v, '')}/" for n, v in values), safe_name(file.location.name)
        paths[folders + name if folders + name not in paths else f"{folders}{number}/{name}"] = None
    return list(paths)


def copy_to_bronze(project: Project, name: str, listed: Listed) -> Content:
    """Copies a delivery, and hashes the copy. It needs no lock, because nothing refers to the copy yet."""
    files, lake = delivered_files(project, name, listed), project.lake
    place = lake.bronze(name, clock.now().date(), project.run.id, source_name(project.dataset(name), listed))
    is_plain = not (listed.is_folder or files[0].values)
    targets, copies = [place] if is_plain else [place / path for path in _paths_in_folder(files)], []
    try:
        sizes = [entry.size for entry in listed.files]
        copied = _copy_all(project, list(zip([file.location for file in files], targets, sizes, strict=True)))
        unchanged = set(files_under(listed.place, project.run.s3) if listed.files[1:] else ())  # in few requests
        for entry, file, target, (sha256, size) in zip(listed.files, files, targets, copied, strict=True):
            if entry not in unchanged and entry_for(entry.file, project.run.s3) != entry:
                raise DqError(f"{entry.file} changed while it was being copied. Take it again once it is whole.")
            copies.append(BronzeFile(file.name, target.relative_to(lake.root), size, dict(file.values), sha256))
    except BaseException:
        with suppress(OSError):  # the first error is the one to report
            place.delete() if is_plain else place.remove()
        raise
    identity = _identity(project.record(name).versions, files, [each.sha256 for each in copies])
    return Content(identity, place.relative_to(lake.root), sum(each.size for each in copies), copies)


def keep_one_copy(lake: Location, erasures: Erasures, new: Content, first: Content, is_repeat: bool) -> None:
    """Removes the second copy of a version, after mending the first from it where that is damaged.

    A repeat is not judged, and so would not lose its erased rows again. It mends no file that we changed or deleted.
    """
    if new.bronze == first.bronze:
        return
    by_hash = {file.sha256: file for file in new.files}
    for file in (each for each in first.files if not erasures.is_readable(each, (lake / each.path).size())):
        if is_repeat and erasures.bronze_sizes()[file.path]:
            continue
        with (lake / file.path).create(file.size) as restored:
            sha256_of(lake / by_hash[file.sha256 or first.sha256].path, restored)
    (lake / new.bronze).delete() if new.files[0].path == new.bronze else (lake / new.bronze).remove()

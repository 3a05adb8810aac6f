"""Tells cheaply that nothing has come to a folder since it was listed, however many old files it has.

On disk it looks at the folders and at the newest files, and on S3 at the last keys. What that misses, such as an old
file that is written again in place, the next full listing finds.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dq_platform.lake.listing import S3, Entry, files_under
from dq_platform.lake.location import Location
from dq_platform.model.fields import fingerprint

NEWEST_FILES, NEWEST_FOLDERS = 50, 1000
LAST_KEYS = 900  # they fit in one request
# A change in the same tick of a file system's clock as the listing would leave a stamp as it is.
_COARSEST_CLOCK = 2.0


@dataclass(frozen=True)
class Glance:
    """Where to look, and what was seen there. It is plain JSON."""

    paths: list[str]
    """From the folder. On S3 there is at most one, after which to list."""
    seen: str

    def still_holds(self, folder: Location, s3: S3) -> bool:
        """Whether the same is there now."""
        if folder.is_local:
            return self.seen == fingerprint([_changed_at(folder, path) for path in self.paths])
        return self.seen == _digest(files_under(folder, s3, *self.paths))


def glance_at(folder: Location, entries: Sequence[Entry], listed_at: float) -> Glance | None:
    """The glance for a folder whose listing began at that time. None if it has only just changed."""
    if not folder.is_local:
        if [each.file for each in entries] in ([], [folder]):  # it may be a lone object, which is as cheap to list
            return None
        ordered = sorted(entries, key=lambda each: each.file.uri)
        before = ordered[:-LAST_KEYS][-1:]
        return Glance([each.file.relative_to(folder) for each in before], _digest(ordered[-LAST_KEYS:]))
    newest = sorted(entries, key=lambda each: each.arrived)[-NEWEST_FILES:]
    below = (Location(parent) for parent, _, _ in os.walk(folder.uri))
    folders = {path: _changed_at(folder, path) for path in (each.uri.removeprefix(folder.uri) for each in below)}
    chosen = sorted(folders, key=lambda path: folders[path] or 0)[-NEWEST_FOLDERS:]
    paths = list(dict.fromkeys(["", *chosen, *(each.file.uri.removeprefix(folder.uri) for each in newest)]))
    seen = [folders[path] if path in folders else _changed_at(folder, path) for path in paths]
    is_settled = all(moment is None or moment < listed_at - _COARSEST_CLOCK for moment in seen)
    return Glance(paths, fingerprint(seen)) if is_settled else None


def _changed_at(folder: Location, path: str) -> float | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        return Path(folder.uri + path).stat().st_ctime
    return None


def _digest(entries: Sequence[Entry]) -> str:
    return fingerprint(sorted((each.file.uri, each.stamp) for each in entries))

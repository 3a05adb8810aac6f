"""Reads a manifest, and compares the files that it lists with those that are there."""

import json
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from dq_platform import limits
from dq_platform.lake.listing import Entry
from dq_platform.lake.location import Location

MOST_BYTES = 16 * limits.MIB
_NAME_KEYS = ("url", "path", "key", "name")
_SIZE_KEYS = ("size", "bytes", "content_length")
_LONGEST_NAME = 200


@dataclass(frozen=True)
class _Item:
    """One file that a manifest lists."""

    name: str
    size: int | None = None


def check(manifest: Entry, present: Mapping[str, Entry]) -> tuple[set[Location], str | None]:
    """Gives the listed files that are there, and words for what is still missing, if anything is.

    `present` holds the listing's entries by their URI.
    """
    title, folder = manifest.file.name, manifest.file.parent
    if manifest.size > MOST_BYTES:
        return set(), f"{title} to be within the limit of {MOST_BYTES // limits.MIB} MiB"
    try:
        items = _items_in(manifest)
    except OSError:
        return set(), f"{title} to be readable"
    if items is None:
        return set(), f"{title} to be whole: it cannot be read as a list of files"
    shared = posixpath.commonprefix([item.name for item in items]).rpartition("/")[0]
    found, missing = set(), []
    for item in items:
        paths = _paths_for(item.name, folder, shared)
        entry = next(filter(None, (present.get(f"{folder.uri}/{path}") for path in paths)), None)
        shown = ascii(paths[-1])[1:-1] if not paths[-1].isprintable() else paths[-1]
        if entry is None:
            missing.append(f"{shown[-_LONGEST_NAME:]}, which {title} lists")
            continue
        found.add(entry.file)
        if item.size not in (None, entry.size):
            missing.append(f"{shown[-_LONGEST_NAME:]} to have the {item.size:,} bytes that {title} lists")
    more = f", and {len(missing) - 1:,} more" if missing[1:] else ""
    return found, missing[0] + more if missing else None


def _paths_for(name: str, folder: Location, shared: str) -> list[str]:
    """Where below the folder a listed file may be. A full path may date from before the folder was copied here."""
    if name.startswith(f"{folder.uri}/"):
        return [name.removeprefix(f"{folder.uri}/")]
    _, is_named, below = f"/{name}".rpartition(f"/{folder.name}/")
    if "://" in name or name.startswith("/"):
        return [below if is_named else name.removeprefix(f"{shared}/")]
    return [name.removeprefix("./"), *([below] if is_named else [])]


@lru_cache(maxsize=1024)
def _items_in(manifest: Entry) -> tuple[_Item, ...] | None:
    """None if it is no list of files. Each sweep asks again, and an entry changes whenever its file does."""
    content = manifest.file.read(0, MOST_BYTES)
    try:
        written = content.decode("utf-8-sig").strip()
        if not written or "\0" in written:
            return None
        if not written.startswith(("[", "{")) and not manifest.file.name.lower().endswith(".json"):
            lines = (line.strip() for line in written.splitlines())
            return tuple(_Item(line) for line in lines if line and not line.startswith("#")) or None
        listed = json.loads(written)
        if isinstance(listed, dict):
            listed = listed.get("files", listed.get("entries"))
        return tuple(map(_item, listed)) if isinstance(listed, list) else None
    except (ValueError, RecursionError):
        return None


def _item(listed: Any) -> _Item:
    details = listed if isinstance(listed, dict) else {"name": listed}
    if isinstance(details.get("meta"), dict):  # where Redshift puts the size
        details = details["meta"] | details
    name = next((details[key] for key in _NAME_KEYS if key in details), None)
    size = next((details[key] for key in _SIZE_KEYS if key in details), None)
    if not isinstance(name, str) or not name:
        raise ValueError("an item has no name")
    return _Item(name, None if size is None else int(str(size)))

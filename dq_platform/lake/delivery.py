"""A delivery: the files, the extract or the commit that one version is made from."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote_to_bytes

from dq_platform.lake.location import Location

TEMPORARY = "_temporary"
"""The folder in which Spark and Hadoop keep a job's unfinished output."""
NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_MASKED = re.compile(r"^[^=]+=\*\*\*\d+$")
_CLUTTER = re.compile(
    r"(?:^|/)(?:\.(?!\.?/)|~\$|_(?![^/]*=[^/]*/)|(?:thumbs\.db|desktop\.ini)$)|\.crc$|\$folder\$$", re.I
)


@dataclass(frozen=True)
class DeliveredFile:
    """One file of a delivery."""

    name: str
    """Its path inside the delivery's folder, or its own name if it came alone."""
    location: Location
    values: Mapping[str, str | None] = field(default_factory=dict)
    """What its `name=value` folders say, as text."""
    sha256: str = ""
    """Its hash, where bronze has recorded that."""


def is_value_folder(name: str) -> bool:
    """Tells whether a folder's name has the form `name=value`."""
    return name.find("=") > 0


def folder_values(path: str) -> dict[str, str | None]:
    """Gives the values in the `name=value` folders of a file's relative path. Of two with one name, the inner wins."""
    values: dict[str, str | None] = {}
    for folder in filter(is_value_folder, path.split("/")[:-1]):
        name, _, value = folder.partition("=")
        values[_unquoted(name)] = None if value == NULL_FOLDER else _unquoted(value)
    return values


def masks(paths: Sequence[str], is_private: Callable[[str], bool]) -> dict[str, str]:
    """For each `name=value` folder of a private column in these paths, a name with a number in place of the value."""
    parts = dict.fromkeys(part for path in paths for part in path.split("/") if is_value_folder(part))
    names = {part: part.partition("=")[0] for part in parts if not _MASKED.search(part)}
    private = (part for part, name in names.items() if is_private(_unquoted(name)))
    return {part: f"{names[part]}=***{number}" for number, part in enumerate(private, 1)}


def masked(paths: Sequence[str], is_private: Callable[[str], bool]) -> list[str]:
    """Replaces the values of private columns in paths that people will see with numbers, which keep them apart."""
    hidden = masks(paths, is_private)
    return ["/".join(hidden.get(part, part) for part in path.split("/")) for path in paths]


def _unquoted(text: str) -> str:
    """Always valid text, and different for different bytes, although a name on disk need not be UTF-8."""
    return unquote_to_bytes(text.encode(errors="surrogateescape")).decode(errors="backslashreplace")


def is_clutter(path: str) -> bool:
    """Tells whether a relative path is hidden, or is what tools leave beside data, such as `_SUCCESS` or a checksum."""
    return bool(_CLUTTER.search(path))

"""Unpacks a zip archive into the files of a delivery."""

import stat
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from dq_platform.lake.delivery import TEMPORARY, DeliveredFile, folder_values, is_clutter
from dq_platform.lake.location import Location
from dq_platform.model.errors import Unreadable
from dq_platform.readers import text

MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
MOST_MEMBERS = 10_000
DAMAGED = "The workbook or zip archive is damaged or cut short."
ENCRYPTED = "The zip archive is encrypted. Send the file without a password."
_LONGEST_NAME = 300
_OFFICE_PARTS = ({"[Content_Types].xml"}, {"_rels/.rels"}, {"mimetype", "content.xml"})


@contextmanager
def _opened(file: Location) -> Iterator[zipfile.ZipFile]:
    try:
        with file.open() as stream, zipfile.ZipFile(stream) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError):
        raise Unreadable(DAMAGED) from None


def is_archive(file: Location, head: bytes) -> bool:
    """Tells whether a file that starts with `head` is a zip of other files, and not a workbook."""
    if not head.startswith(MAGIC):
        return False
    with _opened(file) as archive:
        names = set(archive.namelist())
    return not any(parts <= names for parts in _OFFICE_PARTS)


def workbook_format(file: Location) -> str:
    """Tells whether a zip that is no archive is an .ods or an .xlsx workbook."""
    with _opened(file) as archive:
        return "ods" if "content.xml" in archive.namelist() else "xlsx"


def expanded_size(file: Location) -> int:
    """Gives the bytes of all that is in a zip."""
    with _opened(file) as archive:
        return sum(member.file_size for member in archive.infolist())


def unpack(file: Location, scratch: Location, most_bytes: int) -> list[DeliveredFile]:
    """Writes an archive's data files to `scratch`, and gives them in the order of their names."""
    files = []
    with _opened(file) as archive:
        members = _data_members(archive)
        _refuse_unsafe(members, file.size() or 0, most_bytes)
        for number, member in enumerate(members):
            # Stored by number, so no name in the archive ever becomes a path.
            target = scratch / f"member-{number}"
            with archive.open(member) as packed, target.create() as out:
                for chunk in text.chunks(packed, file.chunk_bytes):
                    out.write(chunk)
            files.append(DeliveredFile(_shown(member), target, folder_values(_path(member))))
    return files


def _path(member: zipfile.ZipInfo) -> str:
    """Some Windows tools write backslashes."""
    return member.filename.replace("\\", "/").removeprefix("./")


def _shown(member: zipfile.ZipInfo) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in _path(member)[-_LONGEST_NAME:]) or "?"


def _data_members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    files = [member for member in archive.infolist() if not _path(member).endswith("/") and member.filename != "./"]
    if any(TEMPORARY in _path(member).split("/")[:-1] for member in files):
        raise Unreadable(f"The zip archive has files under {TEMPORARY}, so it was made before they were all written.")
    members = sorted((member for member in files if not is_clutter(_path(member))), key=_path)
    if not members:
        raise Unreadable("The zip archive is empty: it has no data files.")
    if len(members) > MOST_MEMBERS:
        raise Unreadable(f"The zip archive has more than the limit of {MOST_MEMBERS:,} files.")
    return members


def _refuse_unsafe(members: list[zipfile.ZipInfo], size: int, most_bytes: int) -> None:
    # zipfile reads no more than a member's stated size, so the sizes can be believed.
    if sum(member.file_size for member in members) > most_bytes:
        raise Unreadable(text.EXPANDS_TOO_FAR)
    times = Counter(map(_path, members))
    for member in members:
        if not 0 <= member.header_offset < size:
            raise Unreadable(DAMAGED)
        if member.flag_bits & 1:
            raise Unreadable(ENCRYPTED)
        # Other methods expand a whole chunk at once, whatever size is stated.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Unreadable(f"{_shown(member)}: The file is packed with a method other than Deflate. Zip it again.")
        if stat.S_ISLNK(member.external_attr >> 16):
            raise Unreadable(f"{_shown(member)}: This is a link. Put the file itself in the zip archive.")
        if times[_path(member)] > 1:
            raise Unreadable(f"{_shown(member)}: The zip archive has two files of this name. Keep one of them.")

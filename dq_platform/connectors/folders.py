"""Groups the listing of a source into deliveries, and says what each is still waiting for."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from dq_platform.connectors import manifests
from dq_platform.lake.delivery import TEMPORARY, is_value_folder
from dq_platform.lake.listing import Entry
from dq_platform.lake.location import Location
from dq_platform.model.sources import FileSource, ReadyWhen

IsData = Callable[[Location], bool]
_SUCCESS = ReadyWhen(marker="_SUCCESS")
_PART = re.compile(r"part-|\d{6}_\d+")  # as Spark and Hive name them
_STILL_WRITING = f"{TEMPORARY} to go"


@dataclass(frozen=True)
class Listed:
    """One delivery in a source."""

    place: Location
    """The lone file, or the folder."""
    files: tuple[Entry, ...]
    """Its data files, sorted by path."""
    is_folder: bool
    waits_for: str | None
    """None when it is complete. Otherwise, words that follow "waits for"."""
    markers: tuple[Entry, ...] = ()
    manifests: tuple[Entry, ...] = ()

    @property
    def modified(self) -> float:
        """When its newest file was written."""
        return max((entry.modified for entry in self.files or self.manifests), default=0)

    def is_finished(self, quiet_seconds: float) -> bool:
        """Tells whether the delivery is complete, and nothing in it is still being written."""
        # Half of a manifest's lines look like a whole manifest.
        if self.waits_for or not all(entry.is_finished(quiet_seconds) for entry in (*self.files, *self.manifests)):
            return False
        marked = max((entry.arrived for entry in (*self.markers, *self.manifests)), default=None)
        newest = max((entry.arrived for entry in self.files), default=0)
        # `aws s3 sync` uploads _SUCCESS first. S3's times are whole seconds, so a tie may hide that order. It does no
        # harm with a manifest, which names what is to come.
        is_early = marked is not None and (newest > marked or (newest == marked and not self.manifests))
        return not is_early or quiet_seconds <= 0 or time.time() - newest >= quiet_seconds


def deliveries_in(root: Location, entries: Sequence[Entry], is_data: IsData, settings: FileSource) -> list[Listed]:
    """Groups the unfiltered listing of a source, or of a folder in it, into deliveries, oldest first."""
    listing = _Listing(root, entries, is_data, settings)
    found: list[Listed] = []
    by_parent: defaultdict[Location, list[Entry]] = defaultdict(list)
    for entry in listing.data:
        if _goes_by_folder(root, entry.file, settings, listing.signs.__contains__):
            by_parent[entry.file.parent].append(entry)
        else:
            found.append(Listed(entry.file, (entry,), False, None))

    # A manifest makes a delivery before any of its files has come.
    by_place: dict[Location, list[Entry]] = {folder: [] for folder in listing.signs if listing.ready.manifest}
    busy = {listing.place_of(folder) for folder in listing.busy}
    for parent, files in by_parent.items():
        place = listing.place_of(parent)
        by_place.setdefault(place, []).extend(files)
        if not listing.busy.isdisjoint([*_up_to(place, parent), *_value_chain(root, place)]):
            busy.add(place)
    folders = (listing.delivery(place, files, place in busy) for place, files in by_place.items())
    found += (folder for folder in folders if folder.files or folder.waits_for)
    return sorted(found, key=lambda each: (each.modified, each.place))


def folder_to_list(root: Location, file: Location, settings: FileSource) -> Location | None:
    """Gives the smallest folder whose listing settles the delivery of one object, or None if it is a lone file."""
    if settings.delivery == "file" or not _is_below(root, file):
        return None
    writing = _being_written(root, file)
    if not writing and _is_sign(file, settings.ready_when or _SUCCESS):
        return _value_chain(root, file.parent)[-1]
    if settings.delivery == "folder":
        return root  # the marker may be in any folder above
    is_part = writing or _goes_by_folder(root, file, settings, lambda folder: (folder / _SUCCESS.name).exists())
    return _value_chain(root, writing or file.parent)[-1] if is_part else None


def named_folder(folder: Location, entries: Sequence[Entry], is_data: IsData, settings: FileSource) -> Listed:
    """Makes one delivery of all the data files below a folder that a person named. It needs no marker."""
    listing = _Listing(folder, entries, is_data, settings)
    signs = tuple(sign for some in listing.signs.values() for sign in some)
    waits_for = _STILL_WRITING if listing.busy else None
    if not listing.ready.manifest:
        return Listed(folder, _by_path(listing.data), True, waits_for, markers=signs)
    return Listed(folder, _by_path(listing.data), True, waits_for or listing.check(signs)[1], manifests=signs)


class _Listing:
    """A listing, sorted into data files, signs (markers or manifests), and the folders that a job is writing to."""

    def __init__(self, root: Location, entries: Sequence[Entry], is_data: IsData, settings: FileSource) -> None:
        self._root, self._settings = root, settings
        self.ready = settings.ready_when or _SUCCESS
        self.data: list[Entry] = []
        self.signs: dict[Location, list[Entry]] = {}
        self.busy: set[Location] = set()
        self._present = {entry.file.uri: entry for entry in entries} if self.ready.manifest else {}
        for entry in entries:
            if writing := _being_written(root, entry.file):
                self.busy.add(writing)
            elif _is_below(root, entry.file) and _is_sign(entry.file, self.ready):
                self.signs.setdefault(entry.file.parent, []).append(entry)
            elif is_data(entry.file):
                self.data.append(entry)

    def place_of(self, parent: Location) -> Location:
        """Gives the folder of the delivery that a file in `parent` belongs to, or is likely to once it has a sign."""
        chain = _value_chain(self._root, parent)
        reach = _up_to(self._root, parent) if self._settings.delivery == "folder" else chain
        return next((folder for folder in reach if folder in self.signs), chain[-1])

    def delivery(self, place: Location, files: list[Entry], is_busy: bool) -> Listed:
        """Makes a folder's delivery from the data files that belong to it."""
        signs = tuple(self.signs.get(place, ()))
        if not signs:
            return Listed(place, _by_path(files), True, self.ready.name)
        waits_for = _STILL_WRITING if is_busy else None
        if not self.ready.manifest:
            return Listed(place, _by_path(files), True, waits_for, markers=signs)
        listed, missing = self.check(signs)
        own = [entry for entry in files if entry.file in listed]
        return Listed(place, _by_path(own), True, waits_for or missing, manifests=signs)

    def check(self, signs: Sequence[Entry]) -> tuple[set[Location], str | None]:
        """Gives the files that some manifests list, and what the first unsatisfied one is missing."""
        results = [manifests.check(sign, self._present) for sign in signs]
        listed = {file for files, _ in results for file in files}
        return listed, next((missing for _, missing in results if missing), None)


def _by_path(files: Sequence[Entry]) -> tuple[Entry, ...]:
    return tuple(sorted(files, key=lambda entry: entry.file.uri))


def _is_below(root: Location, file: Location) -> bool:
    return file.uri.startswith(f"{root.uri}/")


def _is_sign(file: Location, ready: ReadyWhen) -> bool:
    # A pattern such as *.manifest must not take the hidden copy that an upload is still writing.
    is_hidden = file.name.startswith(".") and not ready.name.startswith(".")
    return file.name == ready.name or (fnmatchcase(file.name, ready.name) and not is_hidden)


def _goes_by_folder(
    root: Location, file: Location, settings: FileSource, is_marked: Callable[[Location], bool]
) -> bool:
    if not _is_below(root, file):
        return False
    if settings.delivery:
        return settings.delivery == "folder"
    # Files that are dropped straight into the source go alone, whatever marker lies among them.
    return bool(_PART.match(file.name)) or (
        file.parent != root and any(map(is_marked, _value_chain(root, file.parent)))
    )


def _being_written(root: Location, file: Location) -> Location | None:
    """The folder whose `_temporary` this is, or is in."""
    if TEMPORARY not in file.uri or not _is_below(root, file):
        return None
    path = f"/{file.relative_to(root)}/".replace(f"/{TEMPORARY}_$folder$/", f"/{TEMPORARY}/")
    above, is_inside, _ = path.partition(f"/{TEMPORARY}/")
    return Location(root.uri + above) if is_inside else None


def _up_to(top: Location, folder: Location) -> Iterator[Location]:
    yield folder
    while _is_below(top, folder):
        yield (folder := folder.parent)


def _value_chain(root: Location, folder: Location) -> list[Location]:
    """A folder, and those above it for as long as the way leads out of `name=value` folders."""
    chain = [folder]
    while _is_below(root, chain[-1]) and is_value_folder(chain[-1].name):
        chain.append(chain[-1].parent)
    return chain

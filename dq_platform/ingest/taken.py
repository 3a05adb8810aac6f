"""Tells what is new in a listed delivery, from the files that were taken before."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from dq_platform.connectors.folders import Listed
from dq_platform.lake.listing import Entry
from dq_platform.lake.location import Location
from dq_platform.model.modes import Mode
from dq_platform.model.records import LISTED
from dq_platform.record.dataset_record import Record
from dq_platform.record.versions import Sighting
from dq_platform.status.timeline import Timeline


@dataclass(frozen=True)
class Taken:
    """The source files that a table has taken, and the versions that they became."""

    record: Record
    mode: Mode

    @cached_property
    def _own(self) -> dict[str, Sighting]:
        return self.record.versions.sightings()

    @cached_property
    def _by_any_table(self) -> dict[str, Sighting]:
        earlier = (each.versions.sightings().items() for each in self.record.siblings())
        return {origin: seen for some in earlier for origin, seen in some} | self._own

    @cached_property
    def _timeline(self) -> Timeline:
        return Timeline.read(self.record, self.mode)

    @cached_property
    def _by_stamp(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for origin, seen in self._by_any_table.items():
            found[seen.stamp].append(origin)
        return found

    def _moved(self, listed: Listed, entry: Entry) -> Sighting | None:
        """The sighting of a part whose folder has since been moved, as when the whole source is."""
        tail = f"/{entry.file.relative_to(listed.place.parent)}"
        return next((self._by_any_table[it] for it in self._by_stamp.get(entry.stamp, ()) if it.endswith(tail)), None)

    def _is_new(self, entry: Entry) -> bool:
        last = self._own.get(str(entry.file))
        return not last or last.stamp != entry.stamp

    def last_found(self) -> list[Location]:
        """Where the newest version that was found in the source last lay."""
        found = [each.version for each in self._timeline.arrivals if each.kind == LISTED]
        return [Location(it) for it in map(self.record.versions.last_origin, found[-1:]) if it]

    def to_serve_again(self, listed: Sequence[Listed]) -> Listed | None:
        """The newest of these snapshots that nobody has rejected, if it has been taken and others have since."""
        timeline = self._timeline
        rejected = {*self.record.acts.retractions(), *(id for id, it in timeline.latest.items() if it.dismissed)}
        found = {each.id for each in timeline.arrivals if each.kind == LISTED}
        last = [it.id for it in timeline.versions if it.arrival in found and it.id not in rejected and not it.settled]
        for each in (each for each in reversed(listed) if not each.waits_for):
            if any(map(self._is_new, each.files)):
                return None
            if rejected.isdisjoint(versions := {self._own[str(entry.file)].version for entry in each.files}):
                is_served = versions == set(last[-1:]) and len(each.files) >= len(
                    self.record.versions.get(last[-1]).files
                )
                return None if is_served else each
        return None

    def new_in(self, listed: Listed) -> Iterator[Listed]:
        """The delivery if a file is new or rewritten. Where versions add rows, only the parts that are to be taken."""
        is_new = not listed.files or any(map(self._is_new, listed.files))
        if is_new and listed.files[1:] and self.mode.keeps_rows:
            yield from (replace(listed, files=tuple(files)) for files in self._parts(listed))
        elif is_new or (listed.is_folder and not self.mode.keeps_rows and self._is_another_snapshot(listed)):
            yield listed

    def _parts(self, listed: Listed) -> Iterator[list[Entry]]:
        """Files that were one version stay one, also in a new table, so that a retraction still applies to them."""
        seen = {entry: self._by_any_table.get(str(entry.file)) or self._moved(listed, entry) for entry in listed.files}
        same_names = all(seen.values())
        was = {entry: it.version for entry, it in seen.items() if it and (same_names or it.stamp == entry.stamp)}
        held = {each.id for each in self._timeline.held} if was else set()
        groups: dict[str | None, list[Entry]] = {}
        for entry in listed.files:
            # A new part may be what a held version lacked.
            id = None if was.get(entry) in held and len(was) < len(seen) else was.get(entry)
            groups.setdefault(id, []).append(entry)
        served = {each.id for each in self._timeline.served} if was else set()
        for id, files in sorted(groups.items(), key=lambda group: max(entry.modified for entry in group[1])):
            if new := list(filter(self._is_new, files)):
                yield new if id in served else files

    def _is_another_snapshot(self, listed: Listed) -> bool:
        """Whether the newest snapshot came from this folder and is not what the folder now holds.

        Its parts may have been taken one by one before the marker came, or it was written again with fewer of them.
        """
        versions = {self._own[str(entry.file)].version for entry in listed.files}
        current = [each for each in self._timeline.versions if not each.settled][-1:]
        if listed.waits_for or not current or current[0].id not in versions:
            return False
        newest = self.record.versions.get(current[0].id)
        # Without a new marker, files that go are only being cleared away.
        marked = max(entry.arrived for entry in (*listed.markers, *listed.manifests))
        has_shrunk = len(listed.files) < len(newest.files) and marked > newest.arrived_at.timestamp()
        return len(versions) > 1 or has_shrunk

"""Compares what a dataset's source holds with the record, to find what is still to be taken."""

import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from fsspec.utils import glob_translate

from dq_platform.connectors import folders
from dq_platform.connectors.folders import Listed
from dq_platform.gate.gate import OVERRIDABLE
from dq_platform.ingest.taken import Taken
from dq_platform.lake.listing import Entry, entry_for, files_under
from dq_platform.lake.location import Location
from dq_platform.model.assertions.outside import Reconciles
from dq_platform.model.dataset import Dataset
from dq_platform.model.declarations import Declarations
from dq_platform.model.errors import DqError, UsageError
from dq_platform.model.fields import spoken
from dq_platform.model.records import PLACEHOLDER, TABLE_CHANGED, Version
from dq_platform.model.variables import filled
from dq_platform.project import Project
from dq_platform.record import notes
from dq_platform.status.facts import timeline_of

_UNFINISHED = re.compile(
    r"(^|/)([.~#]|_(?![^/]*=[^/]*/)|(thumbs\.db|desktop\.ini)$)"
    r"|(~|/|\$folder\$|\.(tmp|temp|part|partial|filepart|crdownload|swp|lock|crc))$",
    re.IGNORECASE,
)


def control_file(declared: Declarations, rule: Reconciles, source: str) -> Location:
    """Where a rule expects the control file for a delivery of this name."""
    # A name that is only dots would lead out of the folder.
    name = source if source.strip(".")[:1] == source[:1] else f"_{source}"
    return Location(declared.resolve(rule.against.file_for(name)))


def undecided(project: Project, name: str) -> list[Version]:
    """The versions that have yet to meet the gate, or that were held only while their table was in doubt."""
    record, timeline = project.record(name), timeline_of(project, name)
    stalled = [each for each in timeline.held if each.reason == TABLE_CHANGED]
    if stalled and (check := record.table_checks.last()) and check.change:
        stalled = []
    return [record.versions.get(each.id) for each in sorted([*timeline.waiting, *stalled], key=lambda v: v.arrival)]


def released(project: Project, name: str) -> list[Version]:
    """The versions that were held with a rule unmet which reads another dataset, where that has since changed."""
    dataset, record = project.dataset(name), project.record(name)
    if not (
        changed := max((project.record(each).decisions.last_change() or 0 for each in dataset.consulted), default=0)
    ):
        return []
    reading = {rule.name for rule in dataset.assertions if dataset.changed(assertions=[rule]).consulted}
    held = (each.decision for each in timeline_of(project, name).held if each.reason in OVERRIDABLE)
    earlier = {each.judgement: each.version for each in held if each and each.as_of < changed}
    unmet = (each for each in record.verdicts.on(*earlier) if each.assertion in reading and each.action != "advise")
    waited = {earlier[each.judgement] for each in unmet if each.outcome != "pass"}
    return [record.versions.get(id) for id in earlier.values() if id in waited]


@dataclass(frozen=True)
class SourceFolder:
    """The folder, prefix or file in which a dataset's deliveries land."""

    project: Project
    dataset: Dataset

    @classmethod
    def of(cls, project: Project, name: str) -> "SourceFolder":
        """The source of the dataset of this name."""
        return cls(project, project.dataset(name))

    @cached_property
    def root(self) -> Location:
        """Its path, up to the first wildcard."""
        return Location(self.project.declared.resolve(self.dataset.files.folder_and_pattern(self.dataset.name)[0]))

    @cached_property
    def _with_control_files(self) -> list[Reconciles]:
        return [rule for rule in self.dataset.assertions if isinstance(rule, Reconciles) and rule.against.file]

    @cached_property
    def _controls(self) -> list[re.Pattern[str]]:
        templates = (self.project.declared.resolve(str(rule.against.file)) for rule in self._with_control_files)
        return [re.compile("[^/]+".join(map(re.escape, re.split(r"\{\w+\}", template)))) for template in templates]

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile(glob_translate(filled(self.dataset.files.folder_and_pattern(self.dataset.name)[1] or "**")))

    def _is_data(self, file: Location, folder: Location) -> bool:
        is_control = any(control.fullmatch(file.uri) for control in self._controls)
        return not is_control and (file == folder or not _UNFINISHED.search(file.relative_to(folder)))

    def holds(self, file: Location) -> bool:
        """Whether a file is inside the source, and neither hidden, temporary nor a control file."""
        is_inside = file.uri.startswith(f"{self.root.uri}/") and self._pattern.match(file.relative_to(self.root))
        return bool(is_inside or file == self.root) and self._is_data(file, self.root)

    def _listed(self, folder: Location) -> list[Listed]:
        entries = files_under(folder, self.project.run.s3)
        return folders.deliveries_in(self.root, entries, self.holds, self.dataset.files)

    def listing(self) -> tuple[list[Entry], list[Listed]]:
        """Every file in the source, and the deliveries that they make up, oldest first."""
        if not self.dataset.takes_files:
            return [], []
        if self.root.size() is not None:
            alone = self.around([self.root])
            return [entry for each in alone for entry in each.files], alone
        entries = files_under(self.root, self.project.run.s3)
        return entries, folders.deliveries_in(self.root, entries, self.holds, self.dataset.files)

    def deliveries(self) -> list[Listed]:
        """All that is in the source, oldest first."""
        return self.listing()[1]

    def around(self, files: Iterable[Location]) -> list[Listed]:
        """The deliveries that these files belong to, or complete, as they are now. It lists no more than it must."""
        places = {file: folders.folder_to_list(self.root, file, self.dataset.files) for file in files}
        alone = (entry_for(file, self.project.run.s3) for file in places if not places[file] and self.holds(file))
        found = {entry.file: Listed(entry.file, (entry,), False, None) for entry in alone if entry}
        touched = {Location(file.uri[:end]) for file in places for end, mark in enumerate(file.uri) if mark == "/"}
        for folder in set(filter(None, places.values())):
            listed = (each for each in self._listed(folder) if each.is_folder and each.place in touched)
            found |= {each.place: each for each in listed}
        return sorted(found.values(), key=lambda each: (each.modified, each.place))

    def named(self, place: Location) -> Listed:
        """The file or the folder that a person has named, wherever it is."""
        s3 = self.project.run.s3
        if place.size() is not None:
            if not (entry := entry_for(place, s3)):
                raise DqError(f"{place} is gone.")
            return Listed(place, (entry,), False, None)
        entries = files_under(place, s3)
        found = folders.named_folder(place, entries, lambda file: self._is_data(file, place), self.dataset.files)
        if found.waits_for:
            raise UsageError(f"{place} is not complete. It waits for {found.waits_for}.")
        if not found.files:
            raise UsageError(f"There is no file {place}, and no folder of that name with data files.")
        return found

    def untaken(self, listed: Sequence[Listed]) -> list[Listed]:
        """What is new or has changed among these deliveries, which are oldest first."""
        taken = Taken(self.project.record(self.dataset.name), self.dataset.table_mode)
        new = [part for each in listed for part in taken.new_in(each)]
        if taken.mode.keeps_rows or not listed:
            return new
        last = taken.record.notes.last(notes.FOUND_IN)
        if last and last.detail["path"] == self._path:
            return new
        # 0.1.0 noted no path, but its files show whether that was another.
        if (last or not all(map(self.holds, taken.last_found()))) and (newest := taken.to_serve_again(listed)):
            return [newest, *(each for each in new if each != newest)]
        self.note_path()
        return new

    @property
    def _path(self) -> str:
        return f"{self.root.uri}/{filled(self.dataset.files.folder_and_pattern(self.dataset.name)[1] or '')}"

    def note_path(self) -> None:
        """Records where snapshots are found, if they were last found elsewhere."""
        found_in = self.project.record(self.dataset.name).notes
        if not ((last := found_in.last(notes.FOUND_IN)) and last.detail["path"] == self._path):
            found_in.add(notes.FOUND_IN, path=self._path)

    def waits_for(self, listed: Listed) -> str | None:
        """What a delivery still waits for. It waits for its control file for one sweep, and then its absence shows."""
        settings, declared = self.project.settings.sensors, self.project.declared
        if not listed.is_finished(settings.quiet.total_seconds()):
            return listed.waits_for or f"its writer to finish, and then {spoken(settings.quiet)} without a change"
        has_waited = time.time() - max(entry.arrived for entry in listed.files) > settings.sweep.total_seconds()
        controls = (control_file(declared, rule, listed.place.name) for rule in self._with_control_files)
        return None if has_waited or all(each.size() for each in controls) else "its control file"

    def finished_and_new(self, listed: Sequence[Listed]) -> list[Listed]:
        """What can be taken now."""
        return [each for each in self.untaken(listed) if not self.waits_for(each)]

    def on_request(self, quiet_seconds: float = 1.0) -> tuple[list[Version], list[Listed], list[Listed]]:
        """For `dq run`: versions to try again, deliveries to take, and those that are not complete.

        A person is waiting, so a short quiet will do.
        """
        name, listed = self.dataset.name, self.deliveries()
        if not all(each.waits_for or each.is_finished(quiet_seconds) for each in listed):
            time.sleep(quiet_seconds)
            listed = [each for each in self.deliveries() if each.waits_for or each.is_finished(quiet_seconds)]
        versions, new = self.project.record(name).versions, self.untaken(listed)
        taken, changed = versions.sightings(), {each.place for each in new}
        present: dict[str, Listed] = {}
        for each in (each for each in listed if each.place not in changed):
            by_version: dict[str, list[Entry]] = {}
            for entry in each.files:
                by_version.setdefault(taken[str(entry.file)].version, []).append(entry)
            present |= {id: replace(each, files=tuple(entries)) for id, entries in by_version.items()}
        held = [versions.get(each.id) for each in timeline_of(self.project, name).held if each.id in present]
        again = {each.id: each for each in (*undecided(self.project, name), *held) if each.kind != PLACEHOLDER}
        wanted = [*new, *(present[each.id] for each in held if each.kind == PLACEHOLDER)]
        wanted.sort(key=lambda each: (each.modified, each.place))
        complete, incomplete = ([each for each in wanted if bool(each.waits_for) == waits] for waits in (False, True))
        return sorted(again.values(), key=lambda version: version.arrival), complete, incomplete

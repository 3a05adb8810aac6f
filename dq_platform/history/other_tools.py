"""Follows a corruption window's rows through the runs of other tools, by the OpenLineage events that they sent."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from dq_platform.history.exposure import Exposure, Period, exposures
from dq_platform.history.lineage_names import SqlTable, identity
from dq_platform.model.lineage import Named
from dq_platform.project import Project
from dq_platform.record.lineage_record import LineageRecord, OtherRun
from dq_platform.status.suspicion import Marks
from dq_platform.status.windows import Window

JOB, OUTPUT = "job", "output"
_ENDINGS = {None: ", with no end reported", "FAIL": ", which failed", "ABORT": ", which was aborted"}


@dataclass
class Elsewhere:
    """A job that read marked rows, or a dataset that such a job wrote. Its dicts are sets that keep their order."""

    kind: str
    name: str
    through: dict[str, None] = field(default_factory=dict)
    runs: dict[str, None] = field(default_factory=dict)


def _first_read(run: OtherRun, periods: list[Period]) -> datetime | None:
    """The earliest time in these periods at which the run was going, as events do not say when it read."""
    for start, end in periods:
        if not (run.end and run.end < start) and not (end and end <= run.start):
            return max(start, run.start)
    return None


class _Trail:
    """What has been found so far, and the outputs whose readers have yet to be looked for."""

    def __init__(self, record: LineageRecord, names: list[Named]) -> None:
        self._record, self._identities = record, {each: identity(each) for each in names}
        self._spellings = defaultdict[str, set[Named]](set)
        for each, key in self._identities.items():
            self._spellings[key].add(each)
        self.found: dict[tuple[str, str], Elsewhere] = {}
        self._since: dict[str, datetime] = {}
        self._unfollowed: dict[str, datetime] = {}
        self._ours: set[Named] = set()

    def start(self, seeds: list[tuple[Exposure, set[Named]]]) -> None:
        """Follows the rows from these datasets and sinks, for any number of hops."""
        # The record knows when these were bad, so a job that writes one does not make it so for ever.
        self._ours = {each for _, names in seeds for each in names}
        for exposure, names in seeds:
            self._follow(exposure.name, names, exposure.periods)
        while self._unfollowed:
            # Earliest first, so that none has to be followed again from an earlier time.
            key = min(self._unfollowed, key=self._unfollowed.__getitem__)
            self._follow(self.found[OUTPUT, key].name, self._spellings[key], [(self._unfollowed.pop(key), None)])

    def _follow(self, source: str, names: set[Named], periods: list[Period]) -> None:
        for run in self._record.readers(names, periods[0][0]):
            if not (read_at := _first_read(run, periods)):
                continue
            self._note(JOB, str(run.job), str(run.job), source, run)
            for output in (each for each in run.outputs if each not in self._ours):
                key = self._identities.get(output) or identity(output)  # an event may have just come
                self._note(OUTPUT, key, str(output), str(run.job), run)
                if key not in self._since or read_at < self._since[key]:
                    self._since[key] = self._unfollowed[key] = read_at

    def _note(self, kind: str, key: str, name: str, through: str, run: OtherRun) -> None:
        each = self.found.setdefault((kind, key), Elsewhere(kind, name))
        each.through[through] = None
        each.runs[f"run {run.id} at {run.start:%Y-%m-%d %H:%M}{_ENDINGS.get(run.ending, '')}"] = None


def _gaps(record: LineageRecord, exposure: Exposure, names: list[Named]) -> Iterator[str]:
    for table in (each for each in exposure.places if isinstance(each, SqlTable)):
        if not table.server:
            yield f"The URL of {exposure.name}'s database is not set here, so any table of its name is taken for it."
        for other in (each for each in names if table.has_the_name_of(each) and not table.is_named(each)):
            if any(_first_read(run, exposure.periods) for run in record.readers([other], exposure.periods[0][0])):
                yield f"{other} is named like {exposure.name} but has another address, so its readers are not listed."


def follow(project: Project, window: Window, found: Marks) -> tuple[list[Elsewhere], list[str]]:
    """The jobs and outputs that marked rows reached, each after what it was made from, and the gaps in that."""
    record = LineageRecord(project.database)
    if not (names := record.names()):
        return [], []
    exposed, trail = list(exposures(project, window, found)), _Trail(record, names)
    trail.start([(each, {it for it in names if any(place.is_named(it) for place in each.places)}) for each in exposed])
    return list(trail.found.values()), [gap for each in exposed for gap in _gaps(record, each, names)]

"""Which versions bear on one year or month of a partitioned dataset."""

import re
from dataclasses import dataclass, replace

from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import UsageError
from dq_platform.model.records import ACCEPTED, STAGED
from dq_platform.record.files import DataFiles
from dq_platform.record.findings import MISSING_ROWS, STALE_ROWS
from dq_platform.status.status import Facts, Status
from dq_platform.status.timeline import Timeline, VersionStatus

# One that is held for any other reason may not be all that its file has.
_HELD_WITH_ITS_ROWS_READ = ("blocked", "unknown", "awaiting_approval")


@dataclass(frozen=True)
class Partition:
    """One year or month of a table."""

    arrivals: set[int]
    """Those with rows in it. Every snapshot counts, since it replaces the whole table."""
    placed: set[int]
    """Those whose rows are all valid, so that it is known where each belongs."""
    is_served: bool
    is_past: bool
    """Later months are being served, so data that is overdue is not expected to be its own."""

    @classmethod
    def of(cls, dataset: Dataset, data_files: DataFiles, timeline: Timeline, name: str) -> "Partition":
        """The partition of this name, such as 2026 or 2026-03."""
        if not dataset.partition_by or dataset.is_watched:
            raise UsageError(f"{dataset.name} has no partitions. `partition_by` gives a table of our own some.")
        if not re.fullmatch(r"[0-9]{4}(-(0[1-9]|1[0-2]))?", name):
            raise UsageError("A partition is a year or a month, such as 2026 or 2026-03.")
        wanted, files = tuple(map(int, name.split("-"))), data_files.placements()
        months = [
            (file, (int(file.partition["year"]), int(file.partition["month"]))[: len(wanted)])
            for file in files
            if file.partition.get("year")
        ]
        served = {each.arrival for each in timeline.served}
        own = {file.arrival for file, month in months if month == wanted}
        placed = {file.arrival for file, _ in months} - {file.arrival for file in files if file.layer != STAGED}
        if not timeline.mode.keeps_rows:
            return cls({each.arrival for each in timeline.versions}, placed, bool(own & served), False)
        # A row that is dated after its own delivery is a mistake, and no sign that time has moved on.
        is_past = any(
            wanted < month <= (file.at.year, file.at.month) for file, month in months if file.arrival in served
        )
        # A change may take a row out of any partition.
        anywhere = {each.id for each in timeline.arrivals if each.kind == ACCEPTED or timeline.mode.updates_rows}
        return cls(own | anywhere, placed, bool(own & served), is_past)

    def _concerns(self, version: VersionStatus) -> bool:
        is_elsewhere = version.promoted or (
            version.reason in _HELD_WITH_ITS_ROWS_READ and version.arrival in self.placed
        )
        return version.arrival in self.arrivals or not is_elsewhere

    def marked(self, facts: Facts) -> Facts:
        """The facts with only the suspect marks that reach this partition."""
        return replace(facts, marks=[each for each in facts.marks if each.interval.promotion.arrival in self.arrivals])

    def narrowed(self, status: Status) -> Status:
        """The part of a status that bears on this partition. Condemned rows could belong to any."""
        timeline = status.timeline
        others = {each.arrival for each in timeline.versions if not self._concerns(each)}
        return replace(
            status,
            timeline=replace(timeline, arrivals=[each for each in timeline.arrivals if each.id not in others]),
            owed=[
                each
                for each in status.owed
                if each.promotion.arrival not in others or each.kind in (MISSING_ROWS, STALE_ROWS)
            ],
            overrides=[act for act in status.overrides if act.arrival not in others],
            expired=[act for act in status.expired if act.arrival not in others],
        )

"""Which versions bear on one year or month of a partitioned dataset."""

import re
from dataclasses import dataclass

from dq_platform.gate.exposure import exposures
from dq_platform.model.errors import UsageError
from dq_platform.model.records import STAGED, Standing
from dq_platform.pipeline.context import Context

# One that is held for any other reason may not be all that its file has.
_HELD_WITH_ITS_ROWS_READ = ("blocked", "unknown", "awaiting_approval")


@dataclass(frozen=True)
class Partition:
    arrivals: set[int]
    """Those with rows in it. Every snapshot counts, since it replaces the whole table."""
    placed: set[int]
    """Those whose rows are all valid, so that it is known where each belongs."""
    is_served: bool
    is_past: bool
    """Later months are being served, so data that is overdue is not expected to be its own."""

    @classmethod
    def of(cls, context: Context, name: str) -> "Partition":
        dataset = context.dataset
        if not dataset.partition_by or dataset.is_watched:
            raise UsageError(f"{dataset.name} has no partitions. `partition_by` gives a table of our own some.")
        if not re.fullmatch(r"[0-9]{4}(-(0[1-9]|1[0-2]))?", name):
            raise UsageError("A partition is a year or a month, such as 2026 or 2026-03.")
        wanted = tuple(map(int, name.split("-")))
        files = context.track_record.placements()
        months = [
            (file, (int(file.partition["year"]), int(file.partition["month"]))[: len(wanted)])
            for file in files
            if file.partition.get("year")
        ]
        shown = exposures(context.ledger.commits(), dataset.appends)
        served = {each.promotion.arrival for each in shown if not each.end}
        own = {file.arrival for file, month in months if month == wanted}
        placed = {file.arrival for file, _ in months} - {file.arrival for file in files if file.layer != STAGED}
        # A row that is dated after its own delivery is a mistake, and no sign that time has moved on.
        is_past = any(
            wanted < month <= (file.at.year, file.at.month) for file, month in months if file.arrival in served
        )
        if dataset.appends:
            return cls(own, placed, bool(own & served), is_past)
        return cls({each.arrival for each in context.ledger.standings(True)}, placed, bool(own & served), False)

    def concerns(self, version: Standing) -> bool:
        is_elsewhere = version.promoted or (
            version.reason in _HELD_WITH_ITS_ROWS_READ and version.arrival in self.placed
        )
        return version.arrival in self.arrivals or not is_elsewhere

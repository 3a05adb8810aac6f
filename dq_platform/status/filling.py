"""Whether the table of a new `schema_v` has been filled, and which table answers for the dataset until then."""

from dataclasses import dataclass

from dq_platform.model.dataset import FIRST_SCHEMA, Dataset, schema_of_record
from dq_platform.record import notes
from dq_platform.record.dataset_record import Record
from dq_platform.status.timeline import Timeline


@dataclass(frozen=True)
class Unfilled:
    """Says that an earlier table still answers."""

    schema_v: str
    lacks: int
    """The number of its versions that the new table has yet to serve or do without."""


def _number(record: Record) -> int:
    return int(schema_of_record(record.record)[1:])


def unfilled(dataset: Dataset, record: Record) -> Unfilled | None:
    """The earlier table that answers for this one, if there is one."""
    if schema_of_record(record.record) == FIRST_SCHEMA or record.notes.last(notes.SWITCHED):
        return None
    earlier = sorted((each for each in record.siblings() if _number(each) < _number(record)), key=_number)
    if not (old := next((each for each in reversed(earlier) if each.decisions.last_promotion()), None)):
        return None
    if before := unfilled(dataset, old):
        old = next(each for each in earlier if schema_of_record(each.record) == before.schema_v)
    own = Timeline.read(record, dataset.table_mode)
    done = {each.version for each in own.decisions if each.promoted} | {
        id for id, it in own.latest.items() if it.settled
    }
    done |= record.replays_done_without()
    # One snapshot fills a table, and so does a query, which starts from the beginning.
    if any(each.promoted for each in own.decisions) and not (own.mode.keeps_rows and dataset.takes_files):
        return None
    served = {each.id for each in Timeline.read(old).served if each.decision and not each.decision.repeat}
    return Unfilled(schema_of_record(old.record), len(served - done)) if served - done else None

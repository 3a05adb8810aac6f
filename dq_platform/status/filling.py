"""Whether a table has what the dataset's other tables have served, and which one answers until a new one is filled."""

from dataclasses import dataclass

from dq_platform.model.dataset import FIRST_SCHEMA, Dataset, schema_of_record
from dq_platform.record import notes
from dq_platform.record.dataset_record import Record
from dq_platform.record.decisions import StoredDecision
from dq_platform.status.timeline import Timeline


@dataclass(frozen=True)
class Unfilled:
    """Says that a table lacks versions of another."""

    schema_v: str
    lacks: int
    """The number of its versions that this table has yet to serve or do without."""
    answers: bool = True
    """The other table answers for the dataset meanwhile, since this one is new."""


def _number(record: Record) -> int:
    return int(schema_of_record(record.record)[1:])


def _missing(record: Record, own: Timeline, other: Record) -> list[StoredDecision]:
    """The promotions of the versions that another table serves, and that this one has neither served nor settled."""
    had = (each.version for each in own.decisions if each.promoted)
    done = {*(had if own.mode.keeps_rows else (each.id for each in own.served)), *record.replays_done_without()}
    done |= {id for id, each in own.latest.items() if each.settled}
    served = {each.id: each.decision for each in Timeline.read(other).served if each.id not in done}
    return [decision for decision in served.values() if decision and not decision.repeat]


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
    # One snapshot fills a table, and so does a query, which starts from the beginning.
    if any(each.promoted for each in own.decisions) and not (own.mode.keeps_rows and dataset.takes_files):
        return None
    missing = _missing(record, own, old)
    return Unfilled(schema_of_record(old.record), len(missing)) if missing else None


def lacking(dataset: Dataset, record: Record) -> Unfilled | None:
    """The table whose versions this one lacks: an earlier one, or one that was declared for a while in between."""
    if (old := unfilled(dataset, record)) or not (dataset.takes_files and record.siblings()):
        return old  # a query catches up by itself
    own, switched = Timeline.read(record, dataset.table_mode), record.notes.last(notes.SWITCHED)
    promotions = [each.id for each in own.decisions if each.promoted]
    if not promotions:
        return None
    since = promotions[0 if own.mode.keeps_rows else -1]
    for other in record.siblings():
        later = (each for each in _missing(record, own, other) if each.id > since)
        if missing := [each for each in later if not (switched and each.at < switched.at)]:
            return Unfilled(schema_of_record(other.record), len(missing), answers=False)
    return None

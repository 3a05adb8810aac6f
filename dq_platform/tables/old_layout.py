"""Brings a table that was written in format 1, which staged rows inside silver's folder, to today's layout."""

from dq_platform.lake.layout import Lake
from dq_platform.model.modes import Append
from dq_platform.model.records import STAGED
from dq_platform.record import notes
from dq_platform.record.dataset_record import Record
from dq_platform.tables.delta import DeltaStore


def has_old_layout(record: Record) -> bool:
    """Whether held files may still be in the table's folder."""
    return record.record in record.notes.with_old_layout()


def move_held_files(record: Record, lake: Lake) -> None:
    """Moves what was never promoted out of the table's folder. Call it with the dataset's lock held."""
    old, new = lake.silver(record.record) / "_staged", lake.layer(STAGED, record.record)
    promoted, mode = {f"{id:x}" for id in record.decisions.promoted_judgements()}, record.decisions.mode() or Append()
    # A crash may have kept a promotion off the record.
    served = {file.name for file in DeltaStore(old.parent).files}
    for file in old.walk():
        path = file.relative_to(old)
        is_held = path.split("/")[1] not in promoted and file.relative_to(old.parent) not in served
        if is_held or not mode.keeps_rows:
            (new / path).link_or_copy(file)
        if is_held:
            file.delete()
    record.notes.add(notes.NEW_LAYOUT)

"""Which changes to a declaration the table that it serves can follow."""

from collections.abc import Mapping
from dataclasses import dataclass

from dq_platform.expressions import types
from dq_platform.expressions.types import Type
from dq_platform.model.columns import Slot
from dq_platform.model.dataset import Dataset
from dq_platform.model.row_identity import RowIdentity
from dq_platform.record.dataset_record import Record


@dataclass(frozen=True)
class SchemaChange:
    """One difference between a declaration and its table."""

    what: str
    is_compatible: bool
    rewrites: bool = False


def is_wider(slot: Slot, old: Type) -> bool:
    """Whether every old value stays exactly what it was."""
    new = slot.spec.type
    if old.is_exact and new.kind == "decimal":
        return new.scale >= old.scale and new.precision - new.scale >= old.precision - old.scale
    return (old, new, slot.spec.timezone) == (types.DATE, types.TIMESTAMP, "UTC")


def changes(served: Mapping[str, Type], is_partitioned: bool, dataset: Dataset, keeps_rows: bool) -> list[SchemaChange]:
    """How a declaration differs from a table. `keeps_rows` says whether its rows outlast the next version."""
    declared = {slot.name: slot for slot in dataset.slots}
    # A row that was appended may lack an order, and is then older than any change.
    ordering = dataset.merging.ordered_by if dataset.merging else ()
    found = [SchemaChange(f"{name} is removed", False) for name in served if name not in declared]
    for name, slot in declared.items():
        if name not in served:
            lacked_by_old_rows = slot.required and keeps_rows and slot not in ordering
            found.append(SchemaChange(f"{name} is new{' and required' * lacked_by_old_rows}", not lacked_by_old_rows))
        elif served[name] != slot.spec.type:
            found.append(
                SchemaChange(f"{name} goes from {served[name]} to {slot.spec.type}", is_wider(slot, served[name]), True)
            )
    if is_partitioned != bool(dataset.partition_by):
        found.append(SchemaChange("partition_by has changed", not keeps_rows))
    return found


def identity_changes(record: Record, dataset: Dataset) -> list[SchemaChange]:
    """How a declaration's key, order and partition column differ from those that a table's rows are served by."""
    if not (served := record.other_row_identity(declared := RowIdentity.of(dataset))):
        return []
    found = [f"it {how}"] if (how := served.other_key(declared)) else []
    found += [
        f"{name} tells rows apart or orders them, and has another `case`, `timezone` or derivation, which only "
        f"`dq reprocess {dataset.name}` of all versions applies"
        for name in served.read_otherwise(declared)
    ]
    if served.partition_by and declared.partition_by not in (None, served.partition_by):
        found.append("partition_by has changed")
    return [SchemaChange(what, False) for what in found]

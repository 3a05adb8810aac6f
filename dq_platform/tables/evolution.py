"""Which changes to a declaration the table that it serves can follow."""

from collections.abc import Mapping
from dataclasses import dataclass

from dq_platform.expressions import types
from dq_platform.expressions.types import Type
from dq_platform.model.columns import Slot
from dq_platform.model.dataset import Dataset


@dataclass(frozen=True)
class Change:
    what: str
    is_compatible: bool
    rewrites: bool = False


def _is_wider(slot: Slot, old: Type) -> bool:
    """Whether every old value stays exactly what it was."""
    new = slot.spec.type
    if old.is_exact and new.kind == "decimal":
        return new.scale >= old.scale and new.precision - new.scale >= old.precision - old.scale
    return (old, new, slot.spec.timezone) == (types.DATE, types.TIMESTAMP, "UTC")


def changes(served: Mapping[str, Type], is_partitioned: bool, dataset: Dataset) -> list[Change]:
    declared = {slot.name: slot for slot in dataset.slots}
    found = [Change(f"{name} is removed", False) for name in served if name not in declared]
    for name, slot in declared.items():
        if name not in served:
            lacked_by_old_rows = slot.required and dataset.appends
            found.append(Change(f"{name} is new{' and required' * lacked_by_old_rows}", not lacked_by_old_rows))
        elif served[name] != slot.spec.type:
            found.append(
                Change(f"{name} goes from {served[name]} to {slot.spec.type}", _is_wider(slot, served[name]), True)
            )
    if is_partitioned != bool(dataset.partition_by):
        found.append(Change("partition_by has changed", not dataset.appends))
    return found

"""What a table's rows are told apart, ordered and filed by, which its columns and their types do not show."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dq_platform.model.columns import Slot
from dq_platform.model.dataset import Dataset
from dq_platform.model.fields import fingerprint
from dq_platform.model.processors import Derivation, DeriveColumn, ProcessorSettings


def _made_from(dataset: Dataset, slot: Slot) -> Iterator[tuple[Slot, DeriveColumn | ProcessorSettings | None]]:
    """A column and all that it is computed from, each with its processor if it has one."""
    steps = (each for each in dataset.flow.steps if isinstance(each, Derivation))
    processors = (each for each in dataset.processors if isinstance(each, DeriveColumn | ProcessorSettings))
    makers = {it.index: pair for pair in zip(steps, processors, strict=True) for it in pair[0].outputs}
    step, processor = makers.get(slot.index, (None, None))
    yield slot, processor
    for each in step.inputs if step else ():
        yield from _made_from(dataset, each)


def derivation_of(dataset: Dataset, slot: Slot) -> list[Any]:
    """How a column is computed, apart from the spaces and capitals of its SQL. It is empty for one that is read."""
    return [
        [word if word.startswith("'") else word.lower() for word in re.findall(r"'[^']*'|\w+|\S", it.sql)]
        if isinstance(it, DeriveColumn)
        else it.model_dump(mode="json", exclude_defaults=True)
        for _, it in _made_from(dataset, slot)
        if it
    ]


def _reading(dataset: Dataset, slot: Slot) -> str:
    settings = [[it.spec.case, it.spec.timezone] for it, _ in _made_from(dataset, slot)]
    return fingerprint([settings, derivation_of(dataset, slot)])


@dataclass(frozen=True)
class RowIdentity:
    """A table's key, how that and the order of its changes are read, and its partition column. It is plain JSON."""

    key: list[str]
    readings: dict[str, str]
    """For each column of the key and of the order, a digest of its `case`, its `timezone` and its derivation."""
    partition_by: str | None

    @classmethod
    def of(cls, dataset: Dataset) -> "RowIdentity":
        """The one that a dataset declares."""
        slots = dataset.slots
        readings = {slots[it].name: _reading(dataset, slots[it]) for it in (*dataset.key, *dataset.merge.order_by)}
        key = sorted(slots[name].name for name in dataset.key)
        return cls(key, readings, dataset.partition_by and slots[dataset.partition_by].name)

    def other_key(self, declared: "RowIdentity") -> str | None:
        """Says how the declared key differs, if it has other columns."""
        was, now = (f"`key: [{', '.join(each.key)}]`" if each.key else "no key" for each in (self, declared))
        return None if was == now else f"has been served with {was}, and now has {now}"

    def read_otherwise(self, declared: "RowIdentity") -> list[str]:
        """The columns whose new values cannot be compared with those that are served."""
        return [name for name, reading in declared.readings.items() if self.readings.get(name, reading) != reading]

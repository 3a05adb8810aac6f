"""What a table's rows are told apart, ordered and filed by, which its columns and their types do not show."""

from dataclasses import dataclass
from typing import Any

from dq_platform.model.columns import Slot
from dq_platform.model.dataset import Dataset
from dq_platform.model.fields import fingerprint
from dq_platform.model.processors import Derivation, DeriveColumn, ProcessorSettings


def derivation_of(dataset: Dataset, slot: Slot) -> list[Any]:
    """The processors that compute a column and its inputs, as they are declared. It is empty for one that is read."""
    steps = (each for each in dataset.flow.steps if isinstance(each, Derivation))
    processors = (each for each in dataset.processors if isinstance(each, DeriveColumn | ProcessorSettings))
    return [
        [declared.model_dump(mode="json", exclude_defaults=True), *(derivation_of(dataset, it) for it in step.inputs)]
        for step, declared in zip(steps, processors, strict=True)
        if slot.index in {each.index for each in step.outputs}
    ]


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
        readings = {
            it.name: fingerprint([it.spec.case, it.spec.timezone, derivation_of(dataset, it)])
            for it in (slots[name] for name in (*dataset.key, *dataset.merge.order_by))
        }
        key = sorted(slots[name].name for name in dataset.key)
        return cls(key, readings, dataset.partition_by and slots[dataset.partition_by].name)

    def other_key(self, declared: "RowIdentity") -> str | None:
        """Says how the declared key differs, if it has other columns."""
        was, now = (f"`key: [{', '.join(each.key)}]`" if each.key else "no key" for each in (self, declared))
        return None if was == now else f"has been served with {was}, and now has {now}"

    def read_otherwise(self, declared: "RowIdentity") -> list[str]:
        """The columns whose new values cannot be compared with those that are served."""
        return [name for name, reading in declared.readings.items() if self.readings.get(name, reading) != reading]

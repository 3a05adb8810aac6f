"""Processors: what happens to the declared columns before they are judged. Each only says what it does to the flow."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import Field

from dq_platform.expressions import operators, tree, types
from dq_platform.expressions.tree import Expr
from dq_platform.model.assertions.values import OPERATORS, Operator, refuse_other_case
from dq_platform.model.columns import Column, Slot, Slots
from dq_platform.model.fields import Constant, Strict


@dataclass(frozen=True)
class Filter:
    """A step of a flow that drops the rows for which `keeps` does not hold."""

    inputs: tuple[Slot, ...]
    keeps: Expr


@dataclass(frozen=True)
class Derivation:
    """A step of a flow that computes new columns, by an expression or by a Python processor."""

    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    how: "Expr | ProcessorSettings"


@dataclass(frozen=True)
class Flow:
    """The columns after some processors. A renamed column keeps its slot, and a derived one gets a new one."""

    slots: Slots
    required: Collection[int]
    next_index: int
    steps: tuple[Filter | Derivation, ...] = ()

    @classmethod
    def start(cls, columns: Mapping[str, Column], required: Collection[int] = ()) -> "Flow":
        """The flow before any processor, with a slot for each declared column."""
        slots = [
            Slot(at, name, spec, spec.required or at in required) for at, (name, spec) in enumerate(columns.items())
        ]
        return cls(Slots(slots), required, len(slots))

    def showing(self, slots: Sequence[Slot]) -> "Flow":
        """The flow with these slots as its columns.

        What a step has read is still checked, although it may not be served.
        """
        names = [slot.name.lower() for slot in slots]
        if twice := [slot.name for slot in slots if names.count(slot.name.lower()) > 1]:
            raise ValueError(f"there would be two columns called {twice[0]}")
        return replace(self, slots=Slots(slots, [slot for step in self.steps for slot in step.inputs]))

    def deriving(
        self, kinds: Mapping[str, types.Type], inputs: Sequence[Slot], how: "Expr | ProcessorSettings"
    ) -> "Flow":
        """The flow with a step that computes columns of these names and types.

        A column that has the name of another takes its place.
        """
        is_private = any(slot.spec.pii for slot in inputs)
        made = {
            name.lower(): Slot(at, name, Column(type=kind, pii=is_private), at in self.required, is_derived=True)
            for at, (name, kind) in enumerate(kinds.items(), self.next_index)
        }
        step = Derivation(tuple(inputs), tuple(made.values()), how)
        flow = replace(self, steps=(*self.steps, step), next_index=self.next_index + len(made))
        return flow.showing(list(({slot.name.lower(): slot for slot in self.slots} | made).values()))


class Step(Strict):
    """One entry of a dataset's `processors`."""

    type: str

    def applied(self, flow: Flow) -> Flow:
        """The flow after this processor. Raises ValueError if it does not fit the columns so far."""
        raise NotImplementedError


class SelectColumns(Step):
    """Keeps only these columns, in this order."""

    type: Literal["select_columns"]
    columns: list[str] = Field(min_length=1)

    def applied(self, flow: Flow) -> Flow:
        return flow.showing([flow.slots[name] for name in self.columns])


class RenameColumns(Step):
    """Gives columns new names."""

    type: Literal["rename_columns"]
    mapping: dict[str, Constant] = Field(min_length=1)
    """From the old name to the new."""

    def applied(self, flow: Flow) -> Flow:
        names = {flow.slots[old].index: new for old, new in self.mapping.items()}
        return flow.showing([replace(slot, name=names.get(slot.index, slot.name)) for slot in flow.slots])


class FilterRows(Step):
    """Keeps the rows for which the comparison holds. An empty cell differs from every value."""

    type: Literal["filter_rows"]
    column: str
    operator: Operator
    value: Constant

    def applied(self, flow: Flow) -> Flow:
        slot = flow.slots[self.column]
        refuse_other_case(slot, [self.value])
        holds = operators.compare(OPERATORS[self.operator], slot.value, tree.literal(self.value))
        keeps = holds | slot.value.is_null() if self.operator == "!=" else holds
        return replace(flow, steps=(*flow.steps, Filter((slot,), keeps))).showing(list(flow.slots))


class DeriveColumn(Step):
    """Adds a column that an SQL expression computes, or replaces the column of that name."""

    type: Literal["derive_column"]
    name: Constant
    sql: str

    def applied(self, flow: Flow) -> Flow:
        value = flow.slots.expression(self.sql)
        if value.type == types.NULL:
            raise ValueError("NULL has no type; write CAST(NULL AS TEXT) or the like")
        return flow.deriving({self.name: value.type}, flow.slots.used_by(value), value)


class ProcessorSettings(Step):
    """The settings of a processor that is written in Python."""

    def reads(self) -> Sequence[str]:
        """The columns that it is given."""
        raise NotImplementedError

    def writes(self) -> Mapping[str, str]:
        """The columns that it gives back, with their types as in YAML."""
        raise NotImplementedError

    def applied(self, flow: Flow) -> Flow:
        kinds = {name: types.parse_type(kind) for name, kind in self.writes().items()}
        return flow.deriving(kinds, [flow.slots[name] for name in self.reads()], self)

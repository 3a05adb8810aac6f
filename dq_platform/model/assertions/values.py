"""Rules that judge each row by itself."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from pydantic import Field

from dq_platform import limits
from dq_platform.expressions import formats, operators, patterns, tree, types
from dq_platform.expressions.tree import Expr
from dq_platform.model.assertions.base import Meaning, OnRows, bounds, within
from dq_platform.model.columns import NOW, Slot, Slots
from dq_platform.model.fields import Constant, Duration

Operator = Literal["==", "!=", "<", "<=", ">", ">="]
OPERATORS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_FURTHEST_AHEAD_OF_UTC = timedelta(hours=14)


@dataclass(frozen=True)
class RowTest(Meaning):
    """The meaning of a rule on single rows: the condition under which a row fails."""

    fails: Expr

    @property
    def reads(self) -> tuple[Expr, ...]:
        return (self.fails,)


class RowRule(OnRows):
    """An assertion that judges each row by that row's values alone."""

    def holds(self, slots: Slots) -> Expr:
        """The condition that a row must meet. A row on which it is null is skipped."""
        raise NotImplementedError

    def meaning(self, slots: Slots) -> RowTest:
        holds = self.holds(slots)
        fails = tree.violated(tree.choose(slots.condition(self.where), holds, tree.TRUE) if self.where else holds)
        if fails.steps > limits.EXPRESSION_STEPS:
            raise ValueError("the expression is too complex; split it into several rules")
        return RowTest(fails)


class ColumnRule(RowRule):
    """A row rule about one column."""

    type: str
    column: str

    def value(self, slots: Slots, *kinds: str) -> Expr:
        """The column's value. Raises ValueError unless its type is of one of these kinds."""
        value = slots[self.column].value
        if value.type.kind not in kinds:
            raise ValueError(f"{self.type} needs a {' or '.join(kinds)} column, and {self.column} is a {value.type}")
        return value


def refuse_other_case(slot: Slot, values: list[str]) -> None:
    """Raises ValueError for a value that the column's `case` setting would never let match."""
    if slot.spec.case and (odd := [text for text in values if text != getattr(text, slot.spec.case)()]):
        raise ValueError(f"'{odd[0]}' can never match, because {slot.name} is turned to {slot.spec.case} case")


class InSet(ColumnRule):
    """The value is, or is not, one of a list."""

    type: Literal["in_set", "not_in_set"]
    values: list[Constant] = Field(min_length=1)

    def holds(self, slots: Slots) -> Expr:
        slot = slots[self.column]
        refuse_other_case(slot, self.values)
        listed = operators.is_in(slot.value, [tree.literal(text) for text in self.values])
        return listed if self.type == "in_set" else ~listed


class Between(ColumnRule):
    """The value is within inclusive bounds."""

    type: Literal["between"]
    min: Constant | None = None
    max: Constant | None = None

    def holds(self, slots: Slots) -> Expr:
        value = slots[self.column].value
        if not (value.type.is_number or value.type.is_temporal):
            raise ValueError(f"between needs numbers, dates or timestamps, and {self.column} is a {value.type}")
        return within(value, *bounds(self.min, self.max, value.type))


class Matches(ColumnRule):
    """The whole value matches, or does not match, a regular expression."""

    type: Literal["matches", "not_matches"]
    pattern: Constant = Field(max_length=limits.EXPRESSION_CHARACTERS)

    def holds(self, slots: Slots) -> Expr:
        matches = tree.test("matches", self.value(slots, "string"), value=patterns.portable(self.pattern))
        return matches if self.type == "matches" else ~matches


class Length(ColumnRule):
    """The number of characters is within inclusive bounds."""

    type: Literal["length"]
    min: int | None = Field(None, ge=0)
    max: int | None = Field(None, ge=1)

    def holds(self, slots: Slots) -> Expr:
        least, most = (None if bound is None else str(bound) for bound in (self.min, self.max))
        return within(
            Expr("length", types.INTEGER, (self.value(slots, "string"),)), *bounds(least, most, types.INTEGER)
        )


class Compare(RowRule):
    """Two columns of a row compare as stated."""

    type: Literal["compare"]
    left: str
    operator: Operator
    right: str

    def holds(self, slots: Slots) -> Expr:
        return operators.compare(OPERATORS[self.operator], slots[self.left].value, slots[self.right].value)


class Finite(ColumnRule):
    """The float is neither NaN nor infinite."""

    type: Literal["finite"]

    def holds(self, slots: Slots) -> Expr:
        value = self.value(slots, "float")
        return value.is_null() | Expr("finite", types.FLOAT, (value,)).is_set()


class NotInFuture(ColumnRule):
    """The date or timestamp had come by the time that its version arrived."""

    type: Literal["not_in_future"]
    grace: Duration = timedelta(minutes=5)
    """For clocks that run fast."""

    def holds(self, slots: Slots) -> Expr:
        value = self.value(slots, "date", "timestamp")
        # A date names no zone, so it has come once it is today somewhere.
        ahead = self.grace + (_FURTHEST_AHEAD_OF_UTC if value.type == types.DATE else timedelta())
        return operators.compare("le", value, operators.shifted(NOW, ahead))


class Format(ColumnRule):
    """The text is in a well-known format."""

    type: Literal["format"]
    format: formats.FormatName

    def holds(self, slots: Slots) -> Expr:
        return formats.has_format(self.value(slots, "string"), self.format)


class Expression(RowRule):
    """An SQL condition holds."""

    type: Literal["expression"]
    sql: str

    def holds(self, slots: Slots) -> Expr:
        return slots.condition(self.sql)

"""Assertion types. Each says once, as a tree, what it means; no engine knows any of them by name."""

import hashlib
import json
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from dq_platform.model import limits, types
from dq_platform.model.columns import Slots
from dq_platform.model.expressions import operators, patterns, tree
from dq_platform.model.expressions.tree import Expr
from dq_platform.model.fields import Constant, Name, Strict, shaped

Action = Literal["advise", "quarantine", "block"]


@dataclass(frozen=True)
class RowTest:
    fails: Expr


@dataclass(frozen=True)
class Uniqueness:
    parts: tuple[Expr, ...]
    """Rows where any part is null take no part."""
    across_versions: bool


@dataclass(frozen=True)
class Reference:
    value: Expr
    dataset: str
    column: str


@dataclass(frozen=True)
class Measurement:
    metric: str
    value: Expr
    where: Expr
    group_by: tuple[Expr, ...]
    least: Expr | None
    most: Expr | None


Meaning = RowTest | Uniqueness | Reference | Measurement


class Assertion(Strict):
    judges_rows: ClassVar[bool] = True

    name: Name
    description: str | None = None
    owner: str | None = None
    action: Action | None = None
    """What a failure causes. Row rules default to quarantine, rules on a whole version to block."""
    code: Annotated[str, shaped("[A-Z][A-Z0-9_]{0,62}", "capitals, digits and _")] | None = None
    """The error code of failing rows. Defaults to the name in capitals."""
    where: str | None = None
    """An SQL condition. The assertion looks only at rows that meet it."""

    @property
    def error_code(self) -> str:
        return self.code or self.name.upper()

    @property
    def definition(self) -> dict[str, Any]:
        """What the assertion means, without who owns it or what a failure causes."""
        left_out = {"name", "description", "owner", "action", "code"}
        return self.model_dump(mode="json", exclude=left_out, exclude_defaults=True)

    def meaning(self, slots: Slots) -> Meaning:
        raise NotImplementedError

    def scope(self, slots: Slots) -> Expr:
        return slots.condition(self.where) if self.where else tree.TRUE


def fingerprint(definition: Any) -> str:
    return hashlib.sha256(json.dumps(definition, sort_keys=True).encode()).hexdigest()[:16]


class RowRule(Assertion):
    def holds(self, slots: Slots) -> Expr:
        raise NotImplementedError

    def meaning(self, slots: Slots) -> RowTest:
        holds = self.holds(slots)
        fails = tree.violated(tree.choose(self.scope(slots), holds, tree.TRUE) if self.where else holds)
        if fails.steps > limits.EXPRESSION_STEPS:
            raise ValueError("the expression is too complex; split it into several rules")
        return RowTest(fails)


def _bounds(least: str | None, most: str | None, like: types.Type) -> tuple[Expr | None, Expr | None]:
    if least is None and most is None:
        raise ValueError("give min, max or both")
    low, high = (None if text is None else tree.literal(types.parse_value(text, like)) for text in (least, most))
    if low and high and low.value > high.value:
        raise ValueError("min is greater than max, so nothing could pass")
    return low, high


def within(value: Expr, least: Expr | None, most: Expr | None) -> Expr:
    return tree.all_of([operators.compare(op, value, bound) for op, bound in (("ge", least), ("le", most)) if bound])


class InSet(RowRule):
    """The value is one of a list."""

    type: Literal["in_set"]
    column: str
    values: list[Constant] = Field(min_length=1)

    def holds(self, slots: Slots) -> Expr:
        slot = slots[self.column]
        if slot.spec.case and (odd := [text for text in self.values if text != getattr(text, slot.spec.case)()]):
            raise ValueError(f"'{odd[0]}' can never match, because {slot.name} is turned to {slot.spec.case} case")
        return operators.is_in(slot.value, [tree.literal(text) for text in self.values])


class Between(RowRule):
    """The value is within inclusive bounds."""

    type: Literal["between"]
    column: str
    min: Constant | None = None
    max: Constant | None = None

    def holds(self, slots: Slots) -> Expr:
        value = slots[self.column].value
        if not (value.type.is_number or value.type.is_temporal):
            raise ValueError(f"between needs numbers, dates or timestamps, and {self.column} is a {value.type}")
        return within(value, *_bounds(self.min, self.max, value.type))


class Matches(RowRule):
    """The whole value matches a regular expression."""

    type: Literal["matches"]
    column: str
    pattern: Constant = Field(max_length=limits.EXPRESSION_CHARACTERS)

    def holds(self, slots: Slots) -> Expr:
        value = slots[self.column].value
        if value.type != types.STRING:
            raise ValueError(f"matches needs a string, and {self.column} is a {value.type}")
        return tree.test("matches", value, value=patterns.portable(self.pattern))


class Expression(RowRule):
    """An SQL condition holds."""

    type: Literal["expression"]
    sql: str

    def holds(self, slots: Slots) -> Expr:
        return slots.condition(self.sql)


def _total(expression: Expr, purpose: str) -> Expr:
    if tree.cannot_compute(expression) != tree.FALSE:
        raise ValueError(f"{purpose} must be computable for every row: no division, overflow or float comparison")
    return expression


def identifying(value: Expr) -> Expr:
    if value.type in (types.FLOAT, types.NULL):
        raise ValueError("floats cannot identify rows, because equal values may differ in their last digits")
    return _total(value, "what identifies a row")


class Unique(Assertion):
    """No two valid rows share these values. The first one wins."""

    type: Literal["unique"]
    columns: list[str] = Field(min_length=1)
    """Column names, or expressions such as date(created_at)."""
    across: Literal["silver", "version"] = Field("silver", alias="scope")

    def meaning(self, slots: Slots) -> Uniqueness:
        first, *others = (identifying(slots.expression(text)) for text in self.columns)
        return Uniqueness((first.only_if(self.scope(slots)), *others), self.across == "silver")


class References(Assertion):
    """The value is in a column of another dataset's silver table."""

    type: Literal["references"]
    column: str
    to: Annotated[str, shaped(r"[^.]+\..+", "a dataset and a column, such as customers.id")]

    def meaning(self, slots: Slots) -> Reference:
        dataset, column = self.to.split(".", 1)
        return Reference(identifying(slots[self.column].value).only_if(self.scope(slots)), dataset, column)


class VersionRule(Assertion):
    judges_rows: ClassVar[bool] = False

    min: Constant | None = None
    max: Constant | None = None
    group_by: list[str] = Field(default_factory=list)
    """Column names or expressions. Every group must be within the bounds."""

    def measure(self, slots: Slots, metric: str, value: Expr, like: types.Type) -> Measurement:
        groups = tuple(identifying(slots.expression(text)) for text in self.group_by)
        return Measurement(metric, value, self.scope(slots), groups, *_bounds(self.min, self.max, like))


class RowCount(VersionRule):
    """The number of valid rows is within inclusive bounds."""

    type: Literal["row_count"]

    def meaning(self, slots: Slots) -> Measurement:
        return self.measure(slots, "count", tree.literal(1), types.INTEGER)


class Aggregate(VersionRule):
    """A metric of one column over the valid rows is within inclusive bounds."""

    type: Literal["aggregate"]
    metric: Literal["mean", "sum", "min", "max"]
    column: str

    def meaning(self, slots: Slots) -> Measurement:
        value = slots[self.column].value
        if not (value.type.is_number or (value.type.is_temporal and self.metric in ("min", "max"))):
            raise ValueError(f"there is no {self.metric} of a {value.type} column")
        return self.measure(slots, self.metric, value, value.type)


AnyAssertion = Annotated[
    InSet | Between | Matches | Expression | Unique | References | RowCount | Aggregate, Field(discriminator="type")
]

"""Rules that look a row's values up among other rows."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from dq_platform.expressions import operators, tree, types
from dq_platform.expressions.tree import Expr
from dq_platform.model.assertions.base import Meaning, OnRows, grouping, identifying
from dq_platform.model.columns import Slots
from dq_platform.model.fields import shaped


@dataclass(frozen=True)
class Uniqueness(Meaning):
    """The meaning of a `unique` rule: the values that no two rows may share."""

    parts: tuple[Expr, ...]
    """Rows where any part is null take no part."""
    across_versions: bool

    @property
    def reads(self) -> tuple[Expr, ...]:
        return self.parts


@dataclass(frozen=True)
class Reference(Meaning):
    """The meaning of a `references` rule: a value, and the dataset and column in which it must occur."""

    value: Expr
    dataset: str
    column: str

    @property
    def reads(self) -> tuple[Expr, ...]:
        return (self.value,)


def _never_null(value: Expr) -> tuple[Expr, Expr]:
    """Two values that are equal just where this one is equal or null in both rows."""
    filler = {"boolean": "false", "date": "1970-01-01", "timestamp": "1970-01-01"}.get(value.type.kind, "0")
    constant = operators.convert(tree.literal(types.parse_value(filler, value.type)), value.type)
    return value.is_null(), tree.first_of(value, constant)


class Unique(OnRows):
    """No two valid rows share these values. The first one wins."""

    type: Literal["unique"]
    columns: list[str] = Field(min_length=1)
    """Column names, or expressions such as date(created_at)."""
    across: Literal["silver", "version"] = Field("silver", alias="scope")
    nulls: Literal["distinct", "equal"] = "distinct"
    """With `equal`, two rows that both lack a value share it."""

    def meaning(self, slots: Slots) -> Uniqueness:
        parts = grouping(slots, self.columns)
        first, *others = (each for part in parts for each in _never_null(part)) if self.nulls == "equal" else parts
        return Uniqueness((first.only_if(self.scope(slots)), *others), self.across == "silver")


class References(OnRows):
    """The value is in a column of another dataset's silver table."""

    type: Literal["references"]
    column: str
    to: Annotated[str, shaped(r"[^.]+\..+", "a dataset and a column, such as customers.id")]

    @property
    def parent(self) -> str:
        """The name of the dataset that it looks in."""
        return self.to.split(".")[0]

    def meaning(self, slots: Slots) -> Reference:
        dataset, column = self.to.split(".", 1)
        return Reference(identifying(slots[self.column].value).only_if(self.scope(slots)), dataset, column)

"""Rules that compare a delivery with those before it."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from dq_platform.expressions import types
from dq_platform.expressions.tree import Expr
from dq_platform.model.assertions.base import Assertion, Meaning
from dq_platform.model.assertions.values import NotInFuture
from dq_platform.model.columns import Slots
from dq_platform.model.fields import Constant, Duration, Tolerance, shaped

SchemaChange = Literal["added", "removed", "retyped", "reordered"]


class Schema(Assertion):
    """The columns are those of the last promoted version, or those that are declared."""

    judges_the_delivery: ClassVar[bool] = True

    type: Literal["schema"]
    against: Literal["previous", "declared"] = "previous"
    allow: list[SchemaChange] = ["reordered"]  # noqa: RUF012
    """Kinds of change that are no failure."""
    ignore: list[Constant] = Field(default_factory=list)
    """Columns that may change in any way."""


@dataclass(frozen=True)
class Newest(Meaning):
    """The meaning of a freshness rule on a column: the value whose maximum says how new the data is."""

    value: Expr

    @property
    def reads(self) -> tuple[Expr, ...]:
        return (self.value,)


class Freshness(Assertion):
    """Data has come recently enough. While it has not, the dataset is degraded."""

    type: Literal["freshness"]
    within: Duration
    column: str | None = None
    """A date or timestamp column whose newest value counts, instead of the time of arrival."""

    def meaning(self, slots: Slots) -> Meaning:
        if self.column is None:
            return Meaning()
        slot = slots[self.column]
        if slot.spec.type not in (types.DATE, types.TIMESTAMP) or slot.spec.pii:
            raise ValueError("freshness needs a date or timestamp column that is not pii")
        # One mistyped year must not make the dataset look fresh.
        has_come = NotInFuture(name=self.name, type="not_in_future", column=self.column).holds(slots)
        return Newest(slot.value.only_if(has_come))


class Drift(Assertion):
    """The version looks like the dataset's recent ones."""

    judges_the_delivery: ClassVar[bool] = True

    type: Literal["drift"]
    columns: list[str] | None = None
    """Default: all."""
    false_alarms: Annotated[Tolerance, shaped(r"(?!0*\.?0*%)[0-4]?[0-9](\.[0-9]+)?%", "above 0% and below 50%")] = "1%"
    """The share of ordinary versions that may be flagged."""

    def meaning(self, slots: Slots) -> Meaning:
        for name in self.columns or []:
            slots[name]
        return Meaning()

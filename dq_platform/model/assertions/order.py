"""Rules that put rows in order and compare each with those before it."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from pydantic import Field

from dq_platform.expressions import operators, tree, types
from dq_platform.expressions.operators import compare
from dq_platform.expressions.tree import Expr, highest_before, literal, previous
from dq_platform.model.assertions.base import Conditional, Meaning, computable, grouping, identifying
from dq_platform.model.columns import ROW, Slots
from dq_platform.model.fields import Constant, parse_duration

# Rows that are already served are numbered 0. What is wrong among those alone is not this version's doing.
IS_NEW = tree.test("gt", ROW, literal(0))
_EITHER_IS_NEW = IS_NEW | tree.test("gt", previous(ROW), literal(0))


@dataclass(frozen=True)
class Succession(Meaning):
    """The meaning of a rule on ordered rows: how they are grouped and sorted, and when one `breaks` the rule."""

    breaks: Expr
    complaint: str
    where: Expr
    group_by: tuple[Expr, ...]
    order_by: tuple[tuple[Expr, bool], ...]
    """Each with whether it descends."""
    across_versions: bool

    @property
    def reads(self) -> tuple[Expr, ...]:
        return (self.breaks, self.where, *self.group_by, *(part for part, _ in self.order_by))

    @property
    def reads_silver(self) -> bool:
        return self.across_versions


class InOrder(Conditional):
    """An assertion that sorts rows, and compares each with those before it."""

    across: Literal["silver", "version"] = Field("silver", alias="scope")
    """Whether the rows that are already served take part."""

    def succession(
        self,
        slots: Slots,
        complaint: str,
        holds: Expr,
        needs: list[Expr],
        group_by: tuple[Expr, ...],
        order_by: list[tuple[Expr, bool]],
    ) -> Succession:
        """Builds the rule's meaning from the condition that `holds` on each row in order.

        A row takes part if it has all that the rule `needs`.
        """
        present = (value.is_set() | tree.cannot_compute(value) for value in needs)
        where = tree.all_of([self.scope(slots), *present])
        order = tuple(dict.fromkeys([*order_by, (ROW, False)]))
        return Succession(tree.violated(holds), complaint, where, group_by, order, self.across == "silver")


class Monotonic(InOrder):
    """Values only rise, or only fall."""

    judges_the_delivery: ClassVar[bool] = True

    type: Literal["monotonic"]
    column: str
    direction: Literal["increasing", "decreasing"] = "increasing"
    strict: bool = False
    """Equal neighbours fail too."""
    order_by: list[str] = Field(default_factory=list)
    """Without it, the order in which the rows came."""
    group_by: list[str] = Field(default_factory=list)

    def meaning(self, slots: Slots) -> Succession:
        value, falls = slots[self.column].value, self.direction == "decreasing"
        order = [computable(slots.expression(text), "what orders rows") for text in self.order_by] or [ROW]
        if value in order:
            raise ValueError(f"{self.column} is always in its own order; leave order_by out to use the file's")
        holds = compare(("l" if falls else "g") + ("t" if self.strict else "e"), value, previous(value))
        return self.succession(
            slots,
            f"{self.column} is out of order on",
            tree.choose(_EITHER_IS_NEW, holds, tree.TRUE),
            [value, *order],
            grouping(slots, self.group_by),
            [*((part, False) for part in order), (value, falls)],
        )


class NoGaps(InOrder):
    """In sorted order, no value is more than a step past the one before."""

    judges_the_delivery: ClassVar[bool] = True

    type: Literal["no_gaps"]
    column: str
    """A column's name, or an expression such as date(created_at)."""
    step: Constant | None = None
    """A number or a duration. Default: 1 for integers, 1d for dates."""
    group_by: list[str] = Field(default_factory=list)

    def meaning(self, slots: Slots) -> Succession:
        value = slots.expression(self.column)
        if not (value.type.is_exact or value.type.is_temporal):
            raise ValueError(f"no_gaps needs integers, decimals, dates or timestamps, and found a {value.type} value")
        step = self.step or {types.INTEGER: "1", types.DATE: "1d"}.get(value.type)
        if step is None:
            raise ValueError(f"give a step, such as {'1h' if value.type.is_temporal else '0.5'}")
        if value.type.is_temporal:
            furthest = operators.shifted(previous(value), parse_duration(step))
        elif (size := types.parse_value(step, value.type)) > 0:
            furthest = operators.arithmetic("add", previous(value), literal(size))
        else:
            raise ValueError("the step must be more than 0")
        # A value that is served already opens no gap by coming again.
        follows_a_new_value = ~tree.test("same", previous(value), highest_before(value.only_if(~IS_NEW)))
        holds = tree.choose(IS_NEW | follows_a_new_value, compare("le", value, furthest), tree.TRUE)
        groups = grouping(slots, self.group_by)
        return self.succession(slots, f"{self.column} has a gap next to", holds, [value], groups, [(value, False)])


class NoOverlap(InOrder):
    """No two ranges overlap, and none ends before it starts. A range with no end is open."""

    type: Literal["no_overlap"]
    start: str
    end: str
    end_inclusive: bool = False
    """Whether the end belongs to the range, so that the next one may not start on it."""
    group_by: list[str] = Field(default_factory=list)

    def meaning(self, slots: Slots) -> Succession:
        start, end = slots[self.start].value, slots[self.end].value
        if not all(side.type.is_number or side.type.is_temporal for side in (start, end)):
            raise ValueError("no_overlap needs numbers, dates or timestamps")

        def clear_of(earlier: Expr) -> Expr:
            one_is_open = highest_before(literal(1).only_if(earlier & end.is_null())).is_set()
            return (
                compare("gt" if self.end_inclusive else "ge", start, highest_before(end.only_if(earlier)))
                & ~one_is_open
            )

        holds = tree.choose(IS_NEW, clear_of(tree.TRUE) & compare("le", start, end), clear_of(IS_NEW))
        order = [(start, False), (end.is_null(), False), (end, False)]
        return self.succession(
            slots, "ranges overlap or run backwards on", holds, [start], grouping(slots, self.group_by), order
        )


class Dependency(InOrder):
    """Rows that agree on some columns also agree on another."""

    type: Literal["dependency"]
    column: str
    depends_on: list[str] = Field(min_length=1)

    def meaning(self, slots: Slots) -> Succession:
        value, deciding = identifying(slots[self.column].value), grouping(slots, self.depends_on)
        if value in deciding:
            raise ValueError(f"{self.column} always depends on itself")
        complaint = f"{self.column} changes for the same {' and '.join(self.depends_on)} on"
        # Served rows are sorted by value, so the first and the last of them stand for all.
        agrees = compare("eq", value, previous(value)) & compare("eq", value, Expr("first", value.type, (value,)))
        holds = tree.choose(IS_NEW, agrees, tree.TRUE)
        return self.succession(slots, complaint, holds, [value, *deciding], deciding, [(ROW, False), (value, False)])

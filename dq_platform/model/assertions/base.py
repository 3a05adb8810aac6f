"""The base classes of assertions, and the helpers that turn their settings into expressions."""

from datetime import timedelta
from typing import Annotated, Any, ClassVar, Literal

from dq_platform.expressions import operators, tree, types
from dq_platform.expressions.tree import Expr
from dq_platform.model.columns import Slots
from dq_platform.model.fields import Duration, Name, Strict, Tolerance, fingerprint, shaped

Action = Literal["advise", "quarantine", "block"]
ON_TRIAL = "~"
"""Ends the name of a changed rule while it is judged beside the version that it is to replace."""


class Meaning:
    """What an assertion asks, in terms that an engine can run."""

    @property
    def reads(self) -> tuple[Expr, ...]:
        """The expressions that it evaluates, which show what columns it needs."""
        return ()

    @property
    def reads_silver(self) -> bool:
        """Whether it scans the rows that the dataset already serves."""
        return False


class Assertion(Strict):
    """A named rule about a dataset, with its owner and what its failure causes."""

    judges_rows: ClassVar[bool] = False
    judges_the_delivery: ClassVar[bool] = False
    """It expects a whole delivery, so it says nothing about a few rows that are replayed."""

    name: Name
    description: str | None = None
    owner: str | None = None
    action: Action | None = None
    """What a failure causes. Row rules default to quarantine, rules on a whole version to block."""
    timeout: Duration = timedelta(hours=1)
    """A rule that runs for longer is unknown."""

    @property
    def error_code(self) -> str:
        """The code that its failing rows carry."""
        return self.name.upper()

    @property
    def definition(self) -> dict[str, Any]:
        """What the assertion means, without who owns it or what a failure causes."""
        left_out = {"name", "description", "owner", "action", "code", "timeout"}
        return self.model_dump(mode="json", exclude=left_out, exclude_defaults=True)

    @property
    def version(self) -> str:
        """A hash of the definition, which changes when the meaning does."""
        return fingerprint(self.definition)

    @property
    def known_as(self) -> list[str]:
        """The versions under which the record may have this very rule."""
        return [self.version]

    def meaning(self, slots: Slots) -> Meaning:
        """What the assertion asks of these columns. Raises ValueError if it does not fit them."""
        return Meaning()


def rows_where(slots: Slots, where: str | None) -> Expr:
    """The condition that selects the rows which a `where` setting covers.

    A row for which the condition cannot be computed is not let off.
    """
    condition = slots.condition(where) if where else tree.TRUE
    return condition | tree.cannot_compute(condition)


class Conditional(Assertion):
    """An assertion that `where` can limit to some of the rows."""

    where: str | None = None
    """An SQL condition. The assertion looks only at rows that meet it."""

    def scope(self, slots: Slots) -> Expr:
        """The condition that selects the rows which the assertion looks at."""
        return rows_where(slots, self.where)


class OnRows(Conditional):
    """An assertion that passes or fails each row, so that failing rows can be set aside."""

    judges_rows: ClassVar[bool] = True

    code: Annotated[str, shaped("[A-Z][A-Z0-9_]{0,62}", "capitals, digits and _")] | None = None
    """The error code of failing rows. Defaults to the name in capitals."""
    tolerance: Annotated[Tolerance, shaped(r"[0-9]+|.*%", "a number of rows, or a share such as 1%")] | None = None
    """The rule passes while no more rows than this fail. They are still set aside."""

    @property
    def error_code(self) -> str:
        return self.code or self.name.upper()


Bounds = tuple[Expr | None, Expr | None]


def bounds(least: str | None, most: str | None, like: types.Type) -> Bounds:
    """Parses `min` and `max` as constants of a type. Raises ValueError if both are missing, or they cross."""
    if least is None and most is None:
        raise ValueError("give min, max or both")
    low, high = (None if text is None else tree.literal(types.parse_value(text, like)) for text in (least, most))
    if low and high and low.value > high.value:
        raise ValueError("min is greater than max, so nothing could pass")
    return low, high


def within(value: Expr, least: Expr | None, most: Expr | None) -> Expr:
    """The condition that a value is within inclusive bounds, either of which may be absent."""
    return tree.all_of([operators.compare(op, value, bound) for op, bound in (("ge", least), ("le", most)) if bound])


def computable(expression: Expr, purpose: str) -> Expr:
    """Returns the expression, or raises ValueError if it might not be computable for some row."""
    if tree.cannot_compute(expression) != tree.FALSE:
        raise ValueError(f"{purpose} must be computable for every row: no division, overflow or float comparison")
    return expression


def identifying(value: Expr) -> Expr:
    """Returns the value, or raises ValueError if it cannot serve as a key or a group."""
    if value.type in (types.FLOAT, types.NULL):
        raise ValueError("floats cannot identify rows, because equal values may differ in their last digits")
    return computable(value, "what identifies a row")


def grouping(slots: Slots, texts: list[str]) -> tuple[Expr, ...]:
    """Parses column names or expressions into the values by which rows are grouped."""
    return tuple(identifying(slots.expression(text)) for text in texts)
